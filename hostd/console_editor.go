package main

import (
	"errors"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/reeflective/readline"

	"github.com/sojourn-agents/sojourn/hostd/control"
)

// editor reads entries from the terminal, with history and completion.
func (c *console) editor() lineReader {
	shell := readline.NewShell()
	for option, on := range map[string]bool{
		"cursor-position-probe":  false, // not every terminal answers, and the prompt is plain
		"enable-bracketed-paste": true,
		"convert-meta":           false, // or the editor takes é for Alt-i, and drops it
	} {
		_ = shell.Config.Set(option, on)
	}
	shell.Prompt.Primary(func() string { return c.host + "> " })
	shell.AcceptMultiline = func(entry []rune) bool { return !unfinished(string(entry)) }
	shell.Completer = c.complete
	// The editor's own versions of these count columns or bytes where they should count characters.
	listCandidates := shell.Keymap.Commands()["possible-completions"]
	shell.Keymap.Register(map[string]func(){
		"self-insert": func() {
			shell.History.SkipSave()
			shell.Cursor().InsertAt(shell.Keys.Caller()[0])
		},
		"complete": func() {
			if more := c.continuation(string((*shell.Line())[:shell.Cursor().Pos()])); len(more) > 0 {
				shell.Cursor().InsertAt(more...)
			} else {
				listCandidates()
			}
		},
	})
	history, _ := readline.NewHistoryFromFile(filepath.Join(c.s.dir, "console_history")) // absent at first
	shell.History.Add("history", history)
	pasted := func() (string, error) { return "", io.EOF }
	return func() (string, error) {
		if entry, err := pasted(); err == nil {
			return entry, nil
		}
		entry, err := shell.Readline()
		if errors.Is(err, readline.ErrInterrupt) {
			return "", nil
		}
		if err != nil || !isMixture(entry) {
			return entry, err
		}
		pasted = readPipe(c.s.ctx, strings.NewReader(entry))
		return pasted()
	}
}

var (
	openString = regexp.MustCompile(`(?:[(,={]|go)\s*(["'])[\w.-]*$`)
	luaWord    = regexp.MustCompile(`[\w.]*$`)
	sqlWord    = regexp.MustCompile(`[\pL\pN_]*$`)
	sqlInLua   = regexp.MustCompile(`(?i)(["']|\[\[)\s*(select|with|insert|update|delete)\s[^"]*$`)
)

// continuation is what all the candidates would add to the text.
func (c *console) continuation(text string) (shared []rune) {
	prefix, candidates := c.candidates(text)
	for i, candidate := range startingWith(prefix, candidates) {
		rest := candidate[len(prefix):]
		if i == 0 {
			shared = []rune(rest)
		}
		for !strings.HasPrefix(rest, string(shared)) {
			shared = shared[:len(shared)-1]
		}
	}
	return shared
}

func (c *console) complete(line []rune, cursor int) readline.Completions {
	prefix, candidates := c.candidates(string(line[:cursor]))
	completions := readline.CompleteValues(startingWith(prefix, candidates)...)
	completions.PREFIX = prefix
	return completions
}

// candidates finds the word that ends the text, and the names that may stand there.
func (c *console) candidates(text string) (prefix string, names []string) {
	trimmed := strings.TrimLeft(text, " \t")
	switch {
	case strings.HasPrefix(trimmed, "."):
		words := strings.Split(trimmed, " ")
		prefix = words[len(words)-1]
		if i := slices.Index(dotNames(), words[0]); i >= 0 && len(words) > 1 {
			return prefix, c.s.completions(append(strings.Fields(dotCommands[i].command), words[1:]...))
		}
		return prefix, dotNames()
	case isSQL(trimmed) || sqlInLua.MatchString(text):
		return sqlWord.FindString(text), c.s.names(control.SQLNames)
	case openString.MatchString(text):
		// The quote is part of the prefix, because the editor guesses when a prefix is empty.
		quote := openString.FindStringSubmatchIndex(text)[2]
		for _, host := range c.s.names(control.HostNames) {
			names = append(names, text[quote:quote+1]+host+text[quote:quote+1])
		}
		return text[quote:], names
	default:
		return luaWord.FindString(text), append(c.s.names(control.LuaNames), c.globals...)
	}
}
