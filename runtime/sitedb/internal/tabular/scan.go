package tabular

import (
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

// A source gives the records of a file, one after another.
type source interface {
	// next returns io.EOF after the last record.
	next(r *record) error
	// offset is about how many bytes it has read.
	offset() int64
}

var errEncoding = errors.New("this is not UTF-8; save the file as UTF-8, or name its encoding, as in --encoding windows-1252")

// scanner is the source for CSV and TSV. It differs from encoding/csv in taking a quote inside a
// cell, as in 5" nail, while still refusing a quoted cell that never ends. It cuts its cells out
// of large strings, so that they need no copies.
type scanner struct {
	input     io.Reader
	delimiter byte
	stops     [256]bool

	text   string
	buffer []byte
	final  bool
	read   int64
	line   int // of the start of text
}

func newScanner(input io.Reader, delimiter byte) *scanner {
	s := &scanner{input: input, delimiter: delimiter, line: 1}
	s.stops[delimiter], s.stops['\n'], s.stops['\r'] = true, true, true
	return s
}

func (s *scanner) offset() int64 { return s.read }

func (s *scanner) next(r *record) error {
	for {
		r.line = s.line
		n, err := s.cut(r)
		switch {
		case err == nil && !utf8.ValidString(s.text[:n]):
			err = errEncoding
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
		return fmt.Errorf("line %d: %w", r.line, err)
	}
}

func (s *scanner) fill() error {
	size := len(s.text) + max(chunkSize, len(s.text))
	if cap(s.buffer) < size {
		s.buffer = make([]byte, size+chunkSize/4)
	}
	kept := copy(s.buffer, s.text)
	n, err := io.ReadFull(s.input, s.buffer[kept:size])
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

// cut reads the record at the start of the text, and returns its length.
func (s *scanner) cut(r *record) (int, error) {
	text, final, stops := s.text, s.final, &s.stops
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
			cell, n, err := cutQuoted(text[at:], final, stops)
			if err == nil {
				r.cells, at = append(r.cells, cell), at+n
				start = -1
			} else if s.delimiter != '\t' || !errors.Is(err, errAfterQuote) { // many TSV files quote nothing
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
		case text[at] == s.delimiter:
		case strings.HasPrefix(text[at:], "\r\n"):
			return at + 2, nil
		default:
			return at + 1, nil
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
