package table

import (
	"encoding/base64"
	"fmt"
	"strings"
	"unicode/utf8"
)

// jsonEncoder writes an array of objects, one to a line.
type jsonEncoder struct {
	keys    [][]byte // each with the punctuation around it
	started bool
}

func newJSONEncoder(columns []string) *jsonEncoder {
	e := &jsonEncoder{}
	taken := map[string]bool{}
	for _, name := range columns {
		taken[name] = true
	}
	seen := map[string]bool{}
	for i, name := range columns {
		// Readers keep only one of two equal keys, so repeats are numbered, as in SQLite's subqueries.
		key := name
		for n := 1; seen[name] && taken[key]; n++ {
			key = fmt.Sprintf("%s:%d", name, n)
		}
		seen[name], taken[key] = true, true
		var prefix []byte
		if i > 0 {
			prefix = []byte{','}
		}
		e.keys = append(e.keys, append(appendString(prefix, strings.ToValidUTF8(key, "\uFFFD")), ':'))
	}
	return e
}

func (e *jsonEncoder) row(out []byte, cells []Cell) []byte {
	if e.started {
		out = append(out, ",\n{"...)
	} else {
		out = append(out, "[\n{"...)
		e.started = true
	}
	for i := range cells {
		out = append(out, e.keys[i]...)
		switch c := &cells[i]; c.kind {
		case null:
			out = append(out, "null"...)
		case text:
			out = appendString(out, c.text)
		case blob:
			out = appendBase64(out, c.bytes)
		case list:
			out = appendList(out, c)
		case instant:
			out = append(c.appendScalar(append(out, '"')), '"')
		default:
			out = c.appendScalar(out)
		}
	}
	return append(out, '}')
}

func (e *jsonEncoder) release(out []byte, last bool) []byte {
	switch {
	case !last:
		return out
	case e.started:
		return append(out, "\n]\n"...)
	default:
		return append(out, "[]\n"...)
	}
}

func appendList(out []byte, c *Cell) []byte {
	out = append(out, '[')
	for i, name := range strings.SplitN(c.text, listSeparator, int(c.number)) {
		if i > 0 {
			out = append(out, ',')
		}
		out = appendString(out, name)
	}
	return append(out, ']')
}

func appendBase64(out, data []byte) []byte {
	out = append(out, `{"base64":"`...)
	return append(base64.StdEncoding.AppendEncode(out, data), `"}`...)
}

// appendString writes s as a JSON string that is safe on a terminal. JSON has no exact string
// for bytes that are not UTF-8, so those go as a blob does.
func appendString(out []byte, s string) []byte {
	start := len(out)
	out = append(out, '"')
	copied := 0
	for i := 0; i < len(s); {
		b := s[i]
		if b >= ' ' && b < 0x7f && b != '"' && b != '\\' {
			i++
			continue
		}
		r, width := utf8.DecodeRuneInString(s[i:])
		if r == utf8.RuneError && width == 1 {
			return appendBase64(out[:start], []byte(s))
		}
		out = append(out, s[copied:i]...)
		switch {
		case b == '"' || b == '\\':
			out = append(out, '\\', b)
		case b == '\n':
			out = append(out, `\n`...)
		case b == '\t':
			out = append(out, `\t`...)
		case isControl(r):
			out = fmt.Appendf(out, `\u%04x`, r)
		default:
			out = append(out, s[i:i+width]...)
		}
		i += width
		copied = i
	}
	return append(append(out, s[copied:]...), '"')
}
