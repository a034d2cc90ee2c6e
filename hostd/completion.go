package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/sojourn-agents/sojourn/hostd/control"
)

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

// Each script passes the line so far to hostd complete, and falls back on file names.
var completionScripts = map[string]string{
	"bash": `_hostd() {
  mapfile -t COMPREPLY < <("$1" complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _hostd hostd
`,
	"zsh": `#compdef hostd
_hostd() {
  local -a found
  found=(${(f)"$(hostd complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _hostd ]]; then _hostd; else compdef _hostd hostd; fi
`,
	"fish": `function __hostd_complete
  set -l last (commandline -ct)
  hostd complete (commandline -opc)[2..] "$last" 2>/dev/null
end
complete -c hostd -a '(__hostd_complete)'
`,
}

func (c *completionCommand) Run(s *session) error {
	_, err := fmt.Fprint(s.stdout, completionScripts[c.Shell])
	return err
}

// completeCommand lists what the last of its words could become.
type completeCommand struct {
	Words []string `arg:"" optional:""`
}

func (c *completeCommand) Run(s *session) error {
	for _, word := range s.completions(c.Words) {
		if err := s.printf("%s", word); err != nil {
			return err
		}
	}
	return nil
}

func (s session) completions(words []string) []string {
	if len(words) == 0 {
		words = []string{""}
	}
	partial := words[len(words)-1]
	node := s.grammar(&globalFlags{}, subcommands).Model.Node
	var flag *kong.Flag // the one whose value comes next
	position := 0
	for _, word := range words[:len(words)-1] {
		child := slices.IndexFunc(node.Children, func(n *kong.Node) bool { return n.Name == word })
		switch {
		case word == "=": // bash splits --flag=value
		case flag != nil:
			if flag.Name == "dir" {
				s.dir = word
			}
			flag = nil
		case strings.HasPrefix(word, "-"):
			flag = valueFlag(node, word)
		case child >= 0:
			node = node.Children[child]
		default:
			position++
		}
	}

	var candidates []string
	switch {
	case flag != nil:
		candidates = s.valuesFor(flag.Value, flag.PlaceHolder)
	case strings.HasPrefix(partial, "-"):
		for _, f := range slices.Concat(node.AllFlags(true)...) {
			candidates = append(candidates, "--"+f.Name)
		}
	case position < len(node.Positional):
		candidates = s.valuesFor(node.Positional[position], node.Positional[position].Name)
	default:
		for _, child := range node.Children {
			if !child.Hidden {
				candidates = append(candidates, child.Name)
			}
		}
	}
	return startingWith(partial, candidates)
}

func startingWith(prefix string, words []string) []string {
	words = slices.DeleteFunc(slices.Clone(words), func(w string) bool { return w == "" || !strings.HasPrefix(w, prefix) })
	slices.Sort(words)
	return slices.Compact(words)
}

// valueFlag finds the flag that word names, if it takes a value.
func valueFlag(node *kong.Node, word string) *kong.Flag {
	for _, f := range slices.Concat(node.AllFlags(false)...) {
		if (word == "--"+f.Name || word == "-"+string(f.Short)) && !f.IsBool() {
			return f
		}
	}
	return nil
}

func (s *session) valuesFor(value *kong.Value, kind string) []string {
	switch strings.ToLower(kind) {
	case "host", "hosts":
		return s.names(control.HostNames)
	case "id":
		return s.names(control.AgentNames)
	default:
		return value.EnumSlice()
	}
}

// completionLimit is how long a person will wait for the Tab key.
const completionLimit = time.Second

// names gives nothing when the daemon does not, since completion has nowhere to show an error.
func (s *session) names(kind control.NameKind) []string {
	names, _ := control.Names.First(s.ctx, s.dir, kind)
	return names
}

func (d *daemon) names(ctx context.Context, kind control.NameKind, send func([]string) error) error {
	ctx, cancel := context.WithTimeout(ctx, completionLimit)
	defer cancel()
	var names []string
	switch kind {
	case control.HostNames:
		for _, member := range d.host.Node().Members() {
			names = append(names, member.Name)
		}
	case control.AgentNames:
		for _, agent := range d.host.Agents() {
			names = append(names, string(agent.ID))
		}
	case control.LuaNames:
		names = d.host.Library().Names()
	case control.SQLNames:
		names = d.sqlNames(ctx)
	}
	return send(names)
}

func (d *daemon) sqlNames(ctx context.Context) []string {
	names := []string{"_host", "_store"}
	tables, _ := d.agents.Catalog.List(ctx) // if time runs out, those of the hosts that answered
	for _, t := range tables {
		names = append(names, t.Name)
		for _, column := range t.Columns {
			names = append(names, column.Name)
		}
	}
	return names
}
