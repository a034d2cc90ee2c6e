package tabular

import (
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Kind is the type of a Cell, or of a column.
type Kind uint8

// The kinds.
const (
	Null Kind = iota
	Integer
	Real
	Numeric // of a column: integers that a float cannot hold, beside fractions
	Text
)

// Cell is a value.
type Cell struct {
	Kind  Kind
	Int   int64
	Float float64
	Text  string
}

// The ways to write numbers, named by their decimal mark.
const (
	pointDecimal = iota
	commaDecimal
)

// number is text that a number stands for without loss. Its kind is Null otherwise.
type number struct {
	kind    Kind
	spaced  bool // grouped by ordinary spaces, as telephone numbers also are
	integer int64
	real    float64
}

// FitsFloat reports whether n is among the integers of which a float skips none.
func FitsFloat(n int64) bool { return -1<<53 <= n && n <= 1<<53 }

func (n number) cell() Cell { return Cell{Kind: n.kind, Int: n.integer, Float: n.real} }

// PlainNumber reads a number as programs write it. Anything else, a code too, is Null.
func PlainNumber(s string) Cell { return readPlain(s).cell() }

func digitsAt(s string, at int) int {
	for at < len(s) && s[at]-'0' <= 9 {
		at++
	}
	return at
}

// readPlain reads a number as programs write it. A leading zero or plus sign, or
// more digits than SQLite keeps, marks a code.
func readPlain(s string) number {
	start := 0
	if strings.HasPrefix(s, "-") {
		start = 1
	}
	if len(s) > start+1 && s[start] == '0' && s[start+1]-'0' <= 9 {
		return number{}
	}
	if n := readShort(s, start); n.kind != Null {
		return n
	}
	at := digitsAt(s, start)
	whole := at - start
	if at == len(s) {
		n, err := strconv.ParseInt(s, 10, 64)
		if err != nil {
			return number{}
		}
		return number{kind: Integer, integer: n}
	}
	pointed := s[at] == '.'
	if pointed {
		if at = digitsAt(s, at+1); s[at-1] == '.' {
			return number{}
		}
	} else if whole == 0 {
		return number{}
	}
	mantissa := s[start:at]
	if at < len(s) {
		exponent := strings.TrimLeft(s[at+1:], "+-")
		signed := len(exponent) < len(s[at+1:])
		if s[at]|0x20 != 'e' || !pointed && !signed { // 12E45 is a part number
			return number{}
		}
	}
	f, err := strconv.ParseFloat(s, 64)
	if err != nil || !keeps(f, mantissa) {
		return number{}
	}
	return number{kind: Real, real: f}
}

// shortDigits is how many digits a float always keeps.
const shortDigits = 15

// readShort reads digits with at most a point, from start, which is after any minus.
// Most numbers are such, and one division of exact floats rounds as strconv would.
func readShort(s string, start int) number {
	if len(s) == start || len(s)-start > shortDigits {
		return number{}
	}
	var digits int64
	decimals := 0
	for at := start; at < len(s); at++ {
		if digit := s[at] - '0'; digit <= 9 {
			digits = 10*digits + int64(digit)
		} else if s[at] == '.' && decimals == 0 && at+1 < len(s) {
			decimals = len(s) - at - 1
		} else {
			return number{}
		}
	}
	sign := int64(1 - 2*start)
	if decimals == 0 {
		return number{kind: Integer, integer: sign * digits}
	}
	return number{kind: Real, real: float64(sign) * float64(digits) / math.Pow10(decimals)}
}

// keeps reports whether a float has every digit of the mantissa that it was read from.
func keeps(f float64, mantissa string) bool {
	digits := strings.Trim(strings.Replace(mantissa, ".", "", 1), "0")
	if digits == "" {
		return true
	}
	for _, precision := range []int{-1, len(digits) - 1} {
		kept, _, _ := strings.Cut(strconv.FormatFloat(f, 'e', precision, 64), "e")
		if strings.Trim(strings.Replace(kept, ".", "", 1), "-") == digits {
			return true
		}
	}
	return false
}

var grouped = [...]*regexp.Regexp{
	pointDecimal: regexp.MustCompile(`^-?[1-9]\d{0,2}([,' \x{a0}\x{202f}]\d{3})+(\.\d+)?$`),
	commaDecimal: regexp.MustCompile(`^-?[1-9]\d{0,2}([.' \x{a0}\x{202f}]\d{3})+(,\d+)?$`),
}

// readNumber reads a number as people write it, with the given decimal mark.
func readNumber(s string, style int) number {
	mark, other := ".", ","
	if style == commaDecimal {
		mark, other = other, mark
	}
	if s == "" || s[0] > '9' && s[0] != "−"[0] {
		return number{}
	}
	if magnitude, ok := strings.CutPrefix(s, "−"); ok {
		s = "-" + magnitude
	} else if last := len(s) - 1; strings.Contains(s, mark) { // as accountants write debts
		if s[0] == '(' && s[last] == ')' {
			s = "-" + s[1:last]
		} else if s[last] == '-' {
			s = "-" + s[:last]
		}
	}
	spaced := strings.Contains(s, " ")
	if strings.ContainsFunc(s, func(r rune) bool {
		return r == rune(other[0]) || r == '\'' || r == ' ' || r == '\u00a0' || r == '\u202f'
	}) {
		if !grouped[style].MatchString(s) {
			return number{}
		}
		s = strings.Map(func(r rune) rune {
			if r == '-' || '0' <= r && r <= '9' || r == rune(mark[0]) {
				return r
			}
			return -1
		}, s)
	}
	n := readPlain(strings.Replace(s, mark, ".", 1))
	n.spaced = spaced
	return n
}
