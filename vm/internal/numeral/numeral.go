// Package numeral converts between Lua's numbers and their text.
package numeral

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

// MaxExact is the last whole number before which a float64 skips none.
const MaxExact = 1 << 53

// Space is what C's isspace accepts.
const Space = " \t\n\v\f\r"

// Parse reads a decimal or hexadecimal number with optional space around it.
func Parse(s string) (float64, bool) {
	if n, ok := parseDigits(s); ok {
		return n, true
	}
	s = strings.Trim(s, Space)
	digits := strings.TrimLeft(s, "+-")
	if digits == "" || digits[0] > '9' || strings.Contains(s, "_") {
		return 0, false
	}
	if len(digits) > 2 && digits[1]|0x20 == 'x' && !strings.ContainsAny(digits, "pP") {
		s += "p0"
	}
	n, err := strconv.ParseFloat(s, 64)
	return n, err == nil || errors.Is(err, strconv.ErrRange)
}

func parseDigits(s string) (float64, bool) {
	if s == "" || len(s) > 15 {
		return 0, false
	}
	var n int64
	for i := range len(s) {
		if s[i]-'0' > 9 {
			return 0, false
		}
		n = n*10 + int64(s[i]-'0')
	}
	return float64(n), true
}

// Whole returns n as an integer if that loses nothing, not even the sign of a zero.
func Whole(n float64) (int64, bool) {
	i := int64(n)
	return i, math.Float64bits(float64(i)) == math.Float64bits(n) && -MaxExact <= i && i <= MaxExact
}

// Append writes n as tostring does: whole numbers in full, others to 14 digits.
func Append(b []byte, n float64) []byte {
	if i, ok := Whole(n); ok {
		return strconv.AppendInt(b, i, 10)
	}
	switch {
	case math.IsNaN(n):
		return append(b, "nan"...)
	case math.IsInf(n, 1):
		return append(b, "inf"...)
	case math.IsInf(n, -1):
		return append(b, "-inf"...)
	}
	return strconv.AppendFloat(b, n, 'g', 14, 64)
}
