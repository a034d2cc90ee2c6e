// Package sqltext reads SQL text: it splits scripts, numbers parameters and
// finds the tables that a statement names.
package sqltext

import (
	"iter"
	"strconv"
	"strings"
)

// Dialect decides how text is quoted.
type Dialect uint8

// The dialects.
const (
	SQLite Dialect = iota
	Postgres
)

// Statement is one statement of a script.
type Statement struct {
	SQL  string // without the closing semicolon
	Verb string // its first word, in upper case
	Line int    // where it starts, from 1
}

// Split cuts a script into statements. It leaves syntax errors to the database.
func Split(script string, d Dialect) []Statement {
	var (
		all        []Statement
		current    Statement
		start      = -1
		line, seen = 1, 0
		depth      int
		hasBody    bool      // a trigger or function whose own statements end in semicolons
		last       [2]string // the tokens before this one, latest first
		count      int
	)
	finish := func(end int) {
		if start >= 0 {
			current.SQL = script[start:end]
			all = append(all, current)
		}
		start, depth, hasBody, count = -1, 0, false, 0
	}
	for at, token := range tokens(script, d) {
		bodyEnded := last[1] == ";" && strings.EqualFold(last[0], "END")
		switch {
		case token == ";" && depth <= 0 && (!hasBody || bodyEnded):
			finish(at)
			continue
		case start < 0:
			line += strings.Count(script[seen:at], "\n")
			start, seen = at, at
			current = Statement{Verb: strings.ToUpper(token), Line: line}
		case token == "(" && d == Postgres: // the actions of a rule
			depth++
		case token == ")":
			depth--
		case current.Verb != "CREATE":
		case d == SQLite && count <= 2 && strings.EqualFold(token, "TRIGGER"),
			d == Postgres && strings.EqualFold(token, "ATOMIC") && strings.EqualFold(last[0], "BEGIN"):
			hasBody = true
		}
		last = [2]string{token, last[0]}
		count++
	}
	finish(len(script))
	return all
}

// NumberParameters rewrites ? and ?N as PostgreSQL's $N. A statement that already
// uses $N is left alone, so that it can use the ? operators of jsonb.
func NumberParameters(sql string) string {
	var out strings.Builder
	copied, highest := 0, 0
	for at, token := range tokens(sql, Postgres) {
		if len(token) > 1 && token[0] == '$' && isDigit(token[1]) {
			return sql
		}
		if token[0] != '?' {
			continue
		}
		n, err := strconv.Atoi(token[1:])
		if err != nil {
			n = highest + 1
		}
		highest = max(highest, n)
		out.WriteString(sql[copied:at] + " $" + strconv.Itoa(n) + " ")
		copied = at + len(token)
	}
	return out.String() + sql[copied:]
}

// CountParameters returns the highest number among a statement's ?, ?N and $N.
func CountParameters(sql string, d Dialect) int {
	var marks, dollars int
	for _, token := range tokens(sql, d) {
		if token[0] != '?' && token[0] != '$' {
			continue
		}
		switch n, err := strconv.Atoi(token[1:]); {
		case token[0] == '$':
			dollars = max(dollars, n)
		case err != nil:
			marks++
		default:
			marks = max(marks, n)
		}
	}
	if dollars > 0 {
		return dollars
	}
	return marks
}

// Words yields the keywords and names of a PostgreSQL statement, without quotes.
// A name spelled with Unicode escapes is yielded as "U&".
func Words(sql string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for at, token := range tokens(sql, Postgres) {
			switch {
			case token[0] == '"' && at >= 2 && strings.EqualFold(sql[at-2:at], "U&"):
				token = "U&"
			case token[0] == '"':
				token = strings.Trim(token, `"`)
			case !isLetter(token[0]):
				continue
			}
			if !yield(token) {
				return
			}
		}
	}
}

// tokens yields each token with its offset, skipping space and comments.
func tokens(sql string, d Dialect) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for at := 0; at < len(sql); {
			n, blank := tokenLength(sql[at:], d)
			if !blank && !yield(at, sql[at:at+n]) {
				return
			}
			at += n
		}
	}
}

func tokenLength(s string, d Dialect) (n int, blank bool) {
	switch c := s[0]; {
	case c == ' ' || '\t' <= c && c <= '\r':
		return 1, true
	case d == SQLite && strings.HasPrefix(s, "\uFEFF"):
		return len("\uFEFF"), true
	case strings.HasPrefix(s, "--"):
		return span(s, 2, func(c byte) bool { return c != '\n' && (c != '\r' || d == SQLite) }), true
	case strings.HasPrefix(s, "/*"):
		return commentLength(s, d), true
	case c == '\'' || c == '"' || c == '`' && d == SQLite:
		return through(s, 1, s[:1]), false // a doubled quote reads as two adjacent tokens
	case c == '[' && d == SQLite:
		return through(s, 1, "]"), false
	case d == Postgres && (strings.HasPrefix(s, "E'") || strings.HasPrefix(s, "e'")):
		return escapedLength(s), false
	case c == '$' && d == Postgres && len(s) > 1 && !isDigit(s[1]):
		n := span(s, 1, func(c byte) bool { return isLetter(c) || isDigit(c) })
		if n < len(s) && s[n] == '$' {
			return through(s, n+1, s[:n+1]), false
		}
	case c == '?' || c == '$' || isDigit(c):
		return span(s, 1, isDigit), false
	case isLetter(c):
		return span(s, 1, func(c byte) bool { return isLetter(c) || isDigit(c) || c == '$' }), false
	}
	return 1, false
}

func commentLength(s string, d Dialect) int {
	depth := 1
	for i := 2; i+1 < len(s); i++ {
		switch {
		case s[i:i+2] == "*/":
			i++
			if depth--; depth == 0 {
				return i + 1
			}
		case s[i:i+2] == "/*" && d == Postgres:
			i++
			depth++
		}
	}
	return len(s)
}

func escapedLength(s string) int {
	for i := 2; i < len(s); i++ {
		switch {
		case s[i] == '\\' || strings.HasPrefix(s[i:], "''"):
			i++
		case s[i] == '\'':
			return i + 1
		}
	}
	return len(s)
}

func through(s string, from int, closing string) int {
	if i := strings.Index(s[from:], closing); i >= 0 {
		return from + i + len(closing)
	}
	return len(s)
}

func span(s string, from int, accept func(byte) bool) int {
	for from < len(s) && accept(s[from]) {
		from++
	}
	return from
}

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' || c == '_' || c >= 0x80 }
