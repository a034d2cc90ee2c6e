package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/reeflective/readline"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/vm"
)

var (
	sqlOpening = regexp.MustCompile(`(?i)^(select|with)\b`)
	// Lua has a select too, and either word may be a variable.
	luaOpening = regexp.MustCompile(`^(select|with)(\s*[=,]|[.:\[]|\(|\s*\(\s*("#"|'#'))`)
	// sqlSequel is a line that can only be more of the query above it.
	sqlSequel = regexp.MustCompile(`(?i)^\s*([,;)]|(from|where|group|having|window|order|limit|offset|union|intersect|except|` +
		`join|left|right|full|inner|cross|natural|on|using|and|or)(\s*$|\s+[^=,\s]))`)
)

func isSQL(entry string) bool { return sqlOpening.MatchString(entry) && !luaOpening.MatchString(entry) }

// unfinished asks the parser of the entry's language whether it ran out of input.
func unfinished(entry string) bool {
	switch trimmed := strings.TrimSpace(entry); {
	case trimmed == "" || isDotCommand(trimmed):
		return false
	case isSQL(trimmed):
		return unfinishedSQL(trimmed)
	default:
		return vm.Incomplete("return "+entry) || vm.Incomplete(entry) && !isExpression(entry)
	}
}

// isExpression holds for "x", which is only the start of a statement but has a value.
func isExpression(entry string) bool {
	_, err := vm.Compile("console", "return "+entry, vm.DefaultLimits())
	return err == nil
}

func unfinishedSQL(sql string) bool {
	db, err := sitedb.OpenScratch("")
	if err != nil {
		return false
	}
	defer func() { _ = db.Close() }()
	statement, _, err := db.Prepare(sql)
	if err == nil {
		_ = statement.Close()
		return false
	}
	return strings.Contains(err.Error(), "incomplete input") || strings.Contains(err.Error(), `unrecognized token: "'`)
}

// sequelWait is how long a piped query with no semicolon waits to see if the next line continues it.
const sequelWait = 100 * time.Millisecond

// readPipe reads entries with no prompt or editing.
func readPipe(ctx context.Context, input io.Reader) lineReader {
	lines := make(chan string)
	var failure error
	go func() {
		defer close(lines)
		for r := bufio.NewReader(input); failure == nil; {
			var line string
			if line, failure = r.ReadString('\n'); line != "" {
				lines <- line
			}
		}
	}()
	var next string // read ahead, and not part of the last entry
	return func() (string, error) {
		entry := next
		for next = ""; ; {
			var enough <-chan time.Time
			if entry != "" && !unfinished(entry) {
				if trimmed := strings.TrimSpace(entry); !isSQL(trimmed) || strings.HasSuffix(trimmed, ";") {
					return entry, nil
				}
				enough = time.After(sequelWait)
			}
			select {
			case line, open := <-lines:
				if !open && entry == "" {
					return "", failure
				}
				if !open || enough != nil && !sqlSequel.MatchString(line) {
					next = line
					return entry, nil
				}
				entry += line
			case <-enough:
				return entry, nil
			case <-ctx.Done():
				return "", ctx.Err()
			}
		}
	}
}

// editor reads entries from the terminal, with history and completion.
func (c *console) editor() lineReader {
	shell := readline.NewShell()
	_ = shell.Config.Set("cursor-position-probe", false) // not every terminal answers, and the prompt is plain
	_ = shell.Config.Set("enable-bracketed-paste", true)
	shell.Prompt.Primary(func() string { return c.host + "> " })
	shell.AcceptMultiline = func(entry []rune) bool { return !unfinished(string(entry)) }
	shell.Completer = c.complete
	history, _ := readline.NewHistoryFromFile(filepath.Join(c.s.dir, "console_history")) // absent at first
	shell.History.Add("history", history)
	return func() (string, error) {
		entry, err := shell.Readline()
		if errors.Is(err, readline.ErrInterrupt) {
			return "", nil
		}
		return entry, err
	}
}

var (
	openString = regexp.MustCompile(`(?:[(,={]|go)\s*(["'])[\w.-]*$`)
	luaWord    = regexp.MustCompile(`[\w.]*$`)
	sqlWord    = regexp.MustCompile(`[\pL\pN_]*$`)
	sqlInLua   = regexp.MustCompile(`(?i)(["']|\[\[)\s*(select|with|insert|update|delete)\s[^"]*$`)
)

func (c *console) complete(line []rune, cursor int) readline.Completions {
	prefix, candidates := c.candidates(string(line[:cursor]))
	completions := readline.CompleteValues(startingWith(prefix, candidates)...).NoSpace()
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
