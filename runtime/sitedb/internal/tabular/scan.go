package tabular

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

const (
	chunkSize = 256 << 10
	maxRecord = 64 << 20
)

// errShort means that the text so far ends inside a record.
var errShort = errors.New("the file ends in the middle of this row")

// record is one row as it is spelled. An empty cell is NULL, unless it is literal.
type record struct {
	line    int
	cells   []string
	literal []bool // JSON only: the cell is text whatever it looks like
}

func (r *record) filled() (n int) {
	for _, cell := range r.cells {
		if strings.TrimSpace(cell) != "" {
			n++
		}
	}
	return n
}

func (r *record) blank() bool {
	for _, cell := range r.cells {
		if cell != "" && strings.TrimSpace(cell) != "" {
			return false
		}
	}
	return true
}

// cutter reads the record at the start of text, and returns its length. It may
// move r.line on to where the record really starts.
type cutter func(text string, final bool, r *record) (n int, err error)

// scanner feeds a cutter with large strings, so that cells need no copies.
type scanner struct {
	source io.Reader
	cut    cutter
	text   string
	buffer []byte
	final  bool
	read   int64
	line   int // of the start of text
	record
}

func newScanner(source io.Reader, cut cutter) *scanner {
	return &scanner{source: source, cut: cut, line: 1}
}

// next returns io.EOF after the last record.
func (s *scanner) next() error {
	for {
		s.record.line = s.line
		n, err := s.cut(s.text, s.final, &s.record)
		switch {
		case err == nil && !utf8.ValidString(s.text[:n]):
			err = errors.New("this is not UTF-8; save the file as UTF-8, or name its encoding, as in --encoding windows-1252")
		case err == nil:
			s.line += countLines(s.text[:n])
			s.text = s.text[n:]
			return nil
		case errors.Is(err, io.EOF):
			return err
		case errors.Is(err, errShort) && len(s.text) > maxRecord:
			err = fmt.Errorf("the row is longer than %d MiB; is a closing quote missing?", maxRecord>>20)
		case errors.Is(err, errShort) && !s.final:
			if err := s.fill(); err != nil {
				return err
			}
			continue
		}
		return fmt.Errorf("line %d: %w", s.record.line, err)
	}
}

func (s *scanner) fill() error {
	size := len(s.text) + max(chunkSize, len(s.text))
	if cap(s.buffer) < size {
		s.buffer = make([]byte, size+chunkSize/4)
	}
	kept := copy(s.buffer, s.text)
	n, err := io.ReadFull(s.source, s.buffer[kept:size])
	s.text, s.read = string(s.buffer[:kept+n]), s.read+int64(n)
	if s.final = errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF); s.final {
		return nil
	}
	return err
}

func countLines(s string) int {
	if n := strings.Count(s, "\n"); n > 0 {
		return n
	}
	return strings.Count(s, "\r")
}

// cutDelimited differs from encoding/csv in taking a quote inside a cell, as in
// 5" nail, while still refusing a quoted cell that never ends.
func cutDelimited(delimiter byte) cutter {
	var stops [256]bool
	stops[delimiter], stops['\n'], stops['\r'] = true, true, true
	return func(text string, final bool, r *record) (int, error) {
		if text == "" && final {
			return 0, io.EOF
		}
		r.cells = r.cells[:0]
		for at := 0; ; at++ {
			start := at
			for at < len(text) && text[at] == ' ' {
				at++
			}
			if at < len(text) && text[at] == '"' {
				cell, n, err := cutQuoted(text[at:], final, &stops)
				if err == nil {
					r.cells, at = append(r.cells, cell), at+n
					start = -1
				} else if delimiter != '\t' || !errors.Is(err, errAfterQuote) { // many TSV files quote nothing
					return 0, err
				}
			}
			if start >= 0 {
				for at < len(text) && !stops[text[at]] {
					at++
				}
				r.cells = append(r.cells, text[start:at])
			}
			switch {
			case !final && at+1 >= len(text):
				return 0, errShort
			case at == len(text):
				return at, nil
			case text[at] == delimiter:
			case strings.HasPrefix(text[at:], "\r\n"):
				return at + 2, nil
			default:
				return at + 1, nil
			}
		}
	}
}

var errAfterQuote = errors.New(`text follows a closing quote; inside quotes, write a quote as ""`)

func cutQuoted(text string, final bool, stops *[256]bool) (cell string, n int, err error) {
	doubled := false
	for n = 1; ; n++ {
		i := strings.IndexByte(text[n:], '"')
		if i < 0 && final {
			return "", 0, errors.New("a quote is never closed")
		} else if i < 0 {
			return "", 0, errShort
		}
		if n += i + 1; n == len(text) || text[n] != '"' {
			break
		}
		doubled = true
	}
	if cell = text[1 : n-1]; doubled {
		cell = strings.ReplaceAll(cell, `""`, `"`)
	}
	for n < len(text) && text[n] == ' ' {
		n++
	}
	if n < len(text) && !stops[text[n]] {
		return "", 0, errAfterQuote
	}
	return cell, n, nil
}

const jsonSpace = " \t\r\n"

// cutObject reads JSON objects, one to a line or in an array. column places a key.
func cutObject(column func(key string, position int) (int, error), validate bool) cutter {
	var seen []bool
	var depth int // of the array around the objects
	return func(text string, final bool, r *record) (int, error) {
		body := strings.TrimLeft(text, jsonSpace+"[],")
		gap := text[:len(text)-len(body)]
		r.line += countLines(gap)
		nesting := depth + strings.Count(gap, "[") - strings.Count(gap, "]")
		switch {
		case body == "" && final && nesting == 0:
			return 0, io.EOF
		case body == "":
			return 0, errShort
		case body[0] != '{':
			return 0, errors.New("each row must be a JSON object")
		}
		size := jsonLength(body)
		if size < 0 {
			return 0, errShort
		}
		if validate && !json.Valid([]byte(body[:size])) {
			return 0, json.Unmarshal([]byte(body[:size]), new(json.RawMessage))
		}
		depth = nesting
		r.cells, r.literal, seen = r.cells[:0], r.literal[:0], seen[:0]
		rest := body[1:size]
		take := func() string {
			rest = strings.TrimLeft(rest, jsonSpace+",:")
			token := rest[:max(0, jsonLength(rest))]
			rest = rest[len(token):]
			return token
		}
		for position, key := 0, take(); key != ""; position, key = position+1, take() {
			i, err := column(unquote(key), position)
			if err != nil {
				return 0, err
			}
			for len(r.cells) <= i {
				r.cells, r.literal, seen = append(r.cells, ""), append(r.literal, false), append(seen, false)
			}
			if seen[i] {
				return 0, fmt.Errorf("the key %s appears twice", key)
			}
			seen[i] = true
			r.cells[i], r.literal[i] = jsonCell(take())
		}
		return len(gap) + size, nil
	}
}

func jsonCell(token string) (cell string, literal bool) {
	switch token[0] {
	case '"':
		return unquote(token), true
	case '{', '[':
		var compact bytes.Buffer
		_ = json.Compact(&compact, []byte(token)) // it has been validated
		return compact.String(), true
	case 'n':
		return "", false
	case 't':
		return "1", false
	case 'f':
		return "0", false
	}
	return token, false
}

func unquote(token string) (s string) {
	if !strings.Contains(token, `\`) {
		return token[1 : len(token)-1]
	}
	_ = json.Unmarshal([]byte(token), &s) // it has been validated
	return s
}

// jsonLength measures the value at the start of s, or gives -1 if it does not end.
func jsonLength(s string) int {
	depth := 0
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '"':
			for i++; i < len(s) && s[i] != '"'; i++ {
				if s[i] == '\\' {
					i++
				}
			}
			if depth == 0 && i < len(s) {
				return i + 1
			}
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth == 0 {
				return i + 1
			} else if depth < 0 {
				return i
			}
		case ',', ' ', '\t', '\r', '\n':
			if depth == 0 {
				return i
			}
		}
	}
	return -1
}
