package table

import (
	"encoding/hex"
	"regexp"
)

// csvEncoder writes RFC 4180 with bare line feeds. NULL is an empty field and the empty string is "".
type csvEncoder Style

func (e csvEncoder) row(out []byte, cells []Cell) []byte {
	for i := range cells {
		if i > 0 {
			out = append(out, ',')
		}
		switch c := &cells[i]; c.kind {
		case null:
		case text:
			out = e.appendField(out, c.text)
		case list:
			out = e.appendField(out, c.commaList())
		case blob:
			out = hex.AppendEncode(append(out, `\x`...), c.bytes)
		default:
			out = c.appendScalar(out)
		}
	}
	return append(out, '\n')
}

func (csvEncoder) release(out []byte, _ bool) []byte { return out }

// Semicolons and tabs separate fields for some spreadsheets, so they are quoted too.
var needsQuotes = [256]bool{',': true, '"': true, '\n': true, '\r': true, ';': true, '\t': true}

func (e csvEncoder) appendField(out []byte, s string) []byte {
	if e.Screen && !e.Verbatim {
		s = Printable(s)
	}
	quoted := len(s) == 0
	for i := 0; i < len(s) && !quoted; i++ {
		quoted = needsQuotes[s[i]]
	}
	if quoted {
		out = append(out, '"')
	}
	if !e.Verbatim && isFormula(s) {
		out = append(out, '\'')
	}
	if !quoted {
		return append(out, s...)
	}
	for i := range len(s) {
		if s[i] == '"' {
			out = append(out, '"')
		}
		out = append(out, s[i])
	}
	return append(out, '"')
}

var signedNumber = regexp.MustCompile(`^[+-][0-9]*\.?[0-9]*$`)

// isFormula reports whether a spreadsheet would evaluate s.
func isFormula(s string) bool {
	for i := range len(s) {
		switch s[i] {
		case ' ', '\t', '\r', '\n':
		case '=', '@':
			return true
		case '+', '-':
			return !signedNumber.MatchString(s[i:])
		default:
			return false
		}
	}
	return false
}
