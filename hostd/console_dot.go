package main

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/transport"
)

// A dotCommand stands for a command line, unless the console answers it itself.
type dotCommand struct{ name, arguments, help, command string }

var dotCommands = []dotCommand{
	{".hosts", "", "list the fleet's hosts", "hosts"},
	{".ps", "[--all]", "list agents", "ps"},
	{".tables", "", "list tables, with their holders and columns", "tables"},
	{".views", "", "list this host's views", "view list"},
	{".query", "[FLAGS] 'SQL'", "query with flags, such as --explain", "query"},
	{".exec", "--on HOSTS 'SQL'", "write at each of those hosts", "exec"},
	{".run", "FILE [ARG...]", "launch an agent and follow it", "run"},
	{".inspect", "ID", "show an agent's stack and locals", "inspect"},
	{".logs", "ID", "print an agent's output", "logs"},
	{".resume", "ID", "wake an agent", "resume"},
	{".kill", "ID", "end an agent", "kill"},
	{".home", "", "come back; if this host is out of reach, start afresh", ""},
	{".help", "", "show this", ""},
	{".quit", "", "leave, as Ctrl-D does", ""},
}

func dotNames() (names []string) {
	for _, d := range dotCommands {
		names = append(names, d.name)
	}
	return names
}

// isDotCommand leaves ".5 + 1" to Lua.
var isDotCommand = regexp.MustCompile(`^\.[A-Za-z]`).MatchString

var quotedWord = regexp.MustCompile(`'([^']*)'|"([^"]*)"|(\S+)`)

func (c *console) dotCommand(line string) error {
	var words []string
	for _, match := range quotedWord.FindAllStringSubmatch(line, -1) {
		words = append(words, match[1]+match[2]+match[3])
	}
	name, args := words[0], words[1:]
	switch name {
	case ".quit", ".exit":
		return io.EOF
	case ".help":
		return c.help()
	case ".home":
		return c.goHome()
	}
	i := slices.Index(dotNames(), name)
	if i < 0 {
		return fmt.Errorf("no command %s (.help lists them)%s", name, transport.Suggest(name, dotNames()))
	}
	return c.command(append(strings.Fields(dotCommands[i].command), args...)...)
}

func (c *console) help() error {
	var text strings.Builder
	text.WriteString("Lua runs in an agent: agent.go(\"HOST\") takes this prompt there, with its variables.\n")
	text.WriteString("A line that starts with SELECT or WITH queries the fleet. Tab completes; Ctrl-C stops a line.\n")
	for _, d := range dotCommands {
		fmt.Fprintf(&text, "\n  %-24s %s", d.name+" "+d.arguments, d.help)
	}
	return c.s.printf("%s", text.String())
}

func (c *console) goHome() error {
	if c.idle && c.offline == "" {
		if err := c.evaluate("do agent.go(agent.home()) end"); c.offline == "" {
			return err
		}
	}
	c.s.notef("Starting afresh at %s, without the old variables.", c.home)
	return c.launch()
}
