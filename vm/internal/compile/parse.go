package compile

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/yuin/gopher-lua/ast"
	"github.com/yuin/gopher-lua/parse"

	"github.com/sojourn-agents/sojourn/vm/internal/numeral"
)

// Error is a fault in the source.
type Error struct {
	Name    string
	Line    int
	Message string
	AtEnd   bool // more source might have made it right
}

func (e *Error) Error() string { return fmt.Sprintf("%s:%d: %s", e.Name, e.Line, e.Message) }

// chainFactor times the nesting limit bounds chains such as a..b..c and a.b.c, which nest in
// the syntax tree though not to the eye.
const chainFactor = 50

func parseSource(name, source string, nesting int) ([]ast.Stmt, error) {
	if strings.HasPrefix(source, "\xff\xfe") || strings.HasPrefix(source, "\xfe\xff") {
		return nil, &Error{Name: name, Line: 1, Message: "this is UTF-16; save it as UTF-8"}
	}
	s := screen{name: name, text: []byte(strings.TrimPrefix(source, "\ufeff")), nesting: nesting}
	if err := s.run(); err != nil {
		return nil, err
	}
	// The parser loses the line of a token that touches the end of the input.
	block, err := parse.Parse(bytes.NewReader(append(s.text, ' ')), name)
	var fault *parse.Error
	if !errors.As(err, &fault) {
		return block, err
	}
	message := strings.NewReplacer("parse error", "syntax error", "Invalid token", "unexpected symbol").Replace(fault.Message)
	if fault.Pos.Line == parse.EOF {
		return nil, s.unfinished(message)
	}
	return nil, &Error{Name: name, Line: fault.Pos.Line, Message: fmt.Sprintf("%s near '%.80s'", message, s.asWritten(fault))}
}

// asWritten gives a string back the quotes that the parser took off.
func (s *screen) asWritten(fault *parse.Error) string {
	if lines := bytes.SplitN(s.text, []byte("\n"), fault.Pos.Line+1); len(lines) >= fault.Pos.Line && fault.Pos.Line > 0 {
		line := lines[fault.Pos.Line-1]
		for _, quoted := range []string{"'%s'", `"%s"`, "[[%s]]"} {
			if quoted = fmt.Sprintf(quoted, fault.Token); bytes.HasSuffix(line[:min(len(line), fault.Pos.Column)], []byte(quoted)) {
				return quoted
			}
		}
	}
	return fault.Token
}

// A screen goes over the source before the parser does. It bounds nesting, which the parser
// would follow until memory ran out, refuses the numbers and escapes that the parser lets
// through, and blanks the comments and spaces that the parser wrongly refuses.
type screen struct {
	name    string
	text    []byte
	at      int
	nesting int
	open    []opener
	chain   int // operators that may still be waiting for their right side
	operand bool
}

type opener struct {
	at, chain   int
	word, match string
}

var closers = map[string]string{
	"(": ")", "[": "]", "{": "}", "do": "end", "if": "end", "function": "end", "repeat": "until",
}

func (s *screen) run() error {
	if s.peek(0) == '#' {
		s.blankLine()
	}
	for s.at < len(s.text) {
		if err := s.token(); err != nil {
			return err
		}
		if len(s.open) > s.nesting || s.chain > s.nesting*chainFactor {
			return s.fail(tooDeep(s.nesting))
		}
	}
	return nil
}

func tooDeep(nesting int) string {
	return fmt.Sprintf("chunk has too many syntax levels; limits.nesting is %d", nesting)
}

func (s *screen) token() error {
	switch c := s.peek(0); {
	case c == '\f' || c == '\v':
		s.text[s.at] = ' '
	case c == ' ' || c == '\t' || c == '\n' || c == '\r':
		s.at++
	case c == '-' && s.peek(1) == '-':
		if level, ok := s.longBracket(2); ok {
			return s.skipLong(level, "comment")
		}
		s.blankLine()
	case c == '"' || c == '\'':
		s.operand = true
		return s.skipString(c)
	case isDigit(c) || c == '.' && isDigit(s.peek(1)):
		s.operand = true
		return s.skipNumber()
	case isWord(c):
		start := s.at
		s.skipWhile(isWord)
		s.symbol(string(s.text[start:s.at]))
	case c == '.':
		start := s.at
		s.skipWhile(func(c byte) bool { return c == '.' && s.at-start < 3 })
		s.symbol(string(s.text[start:s.at]))
	default:
		if level, ok := s.longBracket(0); ok {
			s.operand = true
			return s.skipLong(level, "string")
		}
		s.at++
		s.symbol(string(s.text[s.at-1 : s.at]))
	}
	return nil
}

func (s *screen) symbol(word string) {
	afterOperand := s.operand
	s.operand = false
	switch word {
	case "(", "[", "{", "do", "if", "function", "repeat":
		s.open = append(s.open, opener{s.at, s.chain, word, closers[word]})
	case ")", "]", "}", "end", "until":
		if last := len(s.open) - 1; last >= 0 {
			s.chain, s.open = s.open[last].chain, s.open[:last]
		}
		s.operand = word != "until"
	case "..", "^", "-", "#", "not":
		s.chain++
	case ",", "=", ";", "and", "or":
		s.endChain()
	default:
		s.operand = isWord(word[0])
		if s.operand && afterOperand {
			s.endChain()
		}
	}
}

func (s *screen) endChain() {
	s.chain = 0
	if len(s.open) > 0 {
		s.chain = s.open[len(s.open)-1].chain
	}
}

func isDigit(c byte) bool { return c-'0' < 10 }
func isWord(c byte) bool  { return isDigit(c) || c|0x20-'a' < 26 || c == '_' }

func (s *screen) peek(ahead int) byte {
	if s.at+ahead < len(s.text) {
		return s.text[s.at+ahead]
	}
	return 0
}

func (s *screen) skipWhile(accept func(byte) bool) {
	for s.at < len(s.text) && accept(s.text[s.at]) {
		s.at++
	}
}

func (s *screen) blankLine() {
	for ; s.at < len(s.text) && s.text[s.at] != '\n' && s.text[s.at] != '\r'; s.at++ {
		s.text[s.at] = ' '
	}
}

func (s *screen) longBracket(ahead int) (level int, ok bool) {
	if s.peek(ahead) != '[' {
		return 0, false
	}
	for s.peek(ahead+1+level) == '=' {
		level++
	}
	return level, s.peek(ahead+1+level) == '['
}

func (s *screen) skipLong(level int, what string) error {
	closer := "]" + strings.Repeat("=", level) + "]"
	length := bytes.Index(s.text[s.at:], []byte(closer))
	if length < 0 {
		s.open = nil
		return s.unfinished("unfinished long " + what)
	}
	s.at += length + len(closer)
	return nil
}

func (s *screen) skipString(quote byte) error {
	start := s.at
	for s.at++; s.at < len(s.text); s.at++ {
		switch s.text[s.at] {
		case quote:
			s.at++
			return nil
		case '\n', '\r':
			return s.fail(fmt.Sprintf("unfinished string near '%.80s'", s.text[start:s.at]))
		case '\\':
			s.at++
			if isDigit(s.peek(0)) && isDigit(s.peek(1)) && isDigit(s.peek(2)) && string(s.text[s.at:s.at+3]) > "255" {
				return s.fail(fmt.Sprintf("escape sequence too large near '%.80s'", s.text[start:s.at+3]))
			}
			if s.peek(0) == '\r' && s.peek(1) == '\n' || s.peek(0) == '\n' && s.peek(1) == '\r' {
				s.at++
			}
		}
	}
	s.open = nil
	return s.unfinished("unfinished string")
}

func (s *screen) skipNumber() error {
	start := s.at
	s.skipWhile(func(c byte) bool { return isDigit(c) || c == '.' })
	if s.peek(0)|0x20 == 'e' && (s.peek(1) == '+' || s.peek(1) == '-') {
		s.at += 2
	}
	s.skipWhile(isWord)
	if _, ok := numeral.Parse(string(s.text[start:s.at])); !ok {
		return s.fail(fmt.Sprintf("malformed number near '%.80s'", s.text[start:s.at]))
	}
	return nil
}

func (s *screen) lineAt(offset int) int {
	before := s.text[:min(offset, len(s.text))]
	return 1 + max(bytes.Count(before, []byte("\n")), bytes.Count(before, []byte("\r")))
}

func (s *screen) fail(message string) *Error {
	return &Error{Name: s.name, Line: s.lineAt(s.at), Message: message}
}

func (s *screen) unfinished(message string) *Error {
	if len(s.open) > 0 {
		last := s.open[len(s.open)-1]
		message = fmt.Sprintf("'%s' expected (to close '%s' at line %d)", last.match, last.word, s.lineAt(last.at))
	}
	return &Error{Name: s.name, Line: s.lineAt(len(s.text)), Message: message + " near '<eof>'", AtEnd: true}
}
