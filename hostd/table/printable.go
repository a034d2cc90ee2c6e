package table

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable spells out, as Go would, whatever in s could drive a terminal. Line feeds and tabs stay.
func Printable(s string) string {
	var out []byte
	copied := 0
	for i, r := range s {
		invalid := r == utf8.RuneError && !strings.HasPrefix(s[i:], "\uFFFD")
		if r == '\n' || r == '\t' || !invalid && !isControl(r) {
			continue
		}
		out = append(out, s[copied:i]...)
		switch {
		case r == '\r':
			out, copied = append(out, `\r`...), i+1
		case invalid || r < utf8.RuneSelf:
			out, copied = fmt.Appendf(out, `\x%02x`, s[i]), i+1
		default:
			out, copied = fmt.Appendf(out, `\u%04x`, r), i+utf8.RuneLen(r)
		}
	}
	if out == nil {
		return s
	}
	return string(append(out, s[copied:]...))
}

// isControl includes the overrides and isolates, which reorder the text around them.
func isControl(r rune) bool {
	return unicode.IsControl(r) || r >= '\u202a' && r <= '\u202e' || r >= '\u2066' && r <= '\u2069'
}
