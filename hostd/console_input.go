package main

import (
	"bufio"
	"context"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/vm"
)

var (
	sqlOpening = regexp.MustCompile(`(?i)^(select|with)\b`)
	// Lua has a select too, and either word may be a variable.
	luaOpening = regexp.MustCompile(`^(select|with)(\s*[=,]|[.:\[]|\(|\s*\(\s*("#"|'#'))`)
	sqlWrite   = regexp.MustCompile(`(?i)^(insert|replace|update|delete|create|drop|alter)\s+\w`)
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
		// "x" is only the start of a statement, but it has a value.
		return vm.Incomplete("return "+entry) || vm.Incomplete(entry) && !compiles("return "+entry)
	}
}

func compiles(lua string) bool {
	_, err := vm.Compile("console", lua, vm.DefaultLimits())
	return err == nil
}

// isMixture holds for pasted lines that make sense only one entry at a time.
func isMixture(entry string) bool {
	if trimmed := strings.TrimSpace(entry); isSQL(trimmed) {
		return strings.Contains(trimmed, ";\n")
	}
	return strings.Contains(entry, "\n") && !compiles(entry) && !compiles("return "+entry)
}

func unfinishedSQL(sql string) bool {
	db, err := sitedb.OpenScratch("")
	if err != nil {
		return false
	}
	defer func() { _ = sitedb.CloseConn(db) }()
	defer sitedb.Guard(&err) // Only a whole statement gets far enough to panic.
	if _, _, err = db.Prepare(sql); err == nil {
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
		var entry strings.Builder
		entry.WriteString(next)
		next = ""
		for mayEnd := entry.Len() > 0; ; {
			var enough <-chan time.Time
			if text := entry.String(); mayEnd && !unfinished(text) {
				if trimmed := strings.TrimSpace(text); !isSQL(trimmed) || strings.HasSuffix(trimmed, ";") {
					return text, nil
				}
				enough = time.After(sequelWait)
			}
			select {
			case line, open := <-lines:
				if !open && entry.Len() == 0 {
					return "", failure
				}
				if !open || enough != nil && !sqlSequel.MatchString(line) {
					next = line
					return entry.String(), nil
				}
				mayEnd = entry.Len() == 0 || !isListItem(line)
				entry.WriteString(line)
			case <-enough:
				return entry.String(), nil
			case <-ctx.Done():
				return "", ctx.Err()
			}
		}
	}
}

// isListItem spares a long list of data from being parsed again at each of its lines.
func isListItem(line string) bool {
	return strings.HasSuffix(strings.TrimSpace(line), ",") && !strings.Contains(line, "--")
}
