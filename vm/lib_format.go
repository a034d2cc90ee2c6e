package vm

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// A directive is one % item of a format.
type directive struct {
	flags     string
	width     int
	precision int // -1 if there is none
	verb      byte
}

// longestItem bounds the text of a number, with the widest precision.
const longestItem = 420

func stringFormat(c *Call) error {
	format, err := c.String(1)
	if err != nil {
		return err
	}
	var text []byte
	for i := 2; ; {
		plain, rest, found := strings.Cut(format, "%")
		if text, err = c.m.grow(text, len(plain)+1); err != nil {
			return err
		}
		if text = append(text, plain...); !found {
			return c.giveOne(c.m.finishText(text))
		}
		c.Spend(4)
		if strings.HasPrefix(rest, "%") {
			text, format = append(text, '%'), rest[1:]
			continue
		}
		if i > c.args {
			return c.badArgument(i, "no value")
		}
		var d directive
		if format, err = d.parse(rest); err != nil {
			return err
		}
		if text, err = c.format(text, &d, i); err != nil {
			return err
		}
		i++
	}
}

func (d *directive) parse(format string) (rest string, err error) {
	at := 0
	for at < len(format) && format[at] <= '0' && strings.IndexByte("-+ #0", format[at]) >= 0 {
		at++
	}
	if d.flags, d.precision = format[:at], -1; at > 5 {
		return "", errors.New("invalid format (repeated flags)")
	}
	digits := func() (n int) {
		for end := min(at+2, len(format)); at < end && format[at]-'0' < 10; at++ {
			n = 10*n + int(format[at]-'0')
		}
		return n
	}
	if d.width = digits(); at < len(format) && format[at] == '.' {
		at++
		d.precision = digits()
	}
	if at == len(format) {
		return "", errors.New("invalid option '%' to 'format'")
	}
	if d.verb = format[at]; d.verb-'0' < 10 {
		return "", errors.New("invalid format (width or precision too long)")
	}
	return format[at+1:], nil
}

func (d *directive) has(flag byte) bool {
	return d.flags != "" && strings.IndexByte(d.flags, flag) >= 0
}

func (c *Call) format(text []byte, d *directive, i int) ([]byte, error) {
	if d.verb == 's' || d.verb == 'q' {
		s, err := c.String(i)
		if err != nil {
			return nil, err
		}
		if d.verb == 'q' {
			return c.m.quote(text, s)
		}
		if d.precision >= 0 {
			s = s[:min(len(s), d.precision)]
		}
		if text, err = c.m.grow(text, max(len(s), d.width)); err != nil {
			return nil, err
		}
		return d.pad(append(text, s...), len(text), false), nil
	}
	if strings.IndexByte("dfgixXcoueEG", d.verb) < 0 {
		return nil, fmt.Errorf("invalid option '%%%c' to 'format'", d.verb)
	}
	n, err := c.Number(i)
	if err != nil {
		return nil, err
	}
	var room [longestItem]byte
	item := d.number(room[:0], n)
	if text, err = c.m.grow(text, len(item)); err != nil {
		return nil, err
	}
	return append(text, item...), nil
}

// pad widens the item that begins at start. Zeros go there; spaces to the side that the flags say.
func (d *directive) pad(text []byte, start int, zeros bool) []byte {
	end := len(text)
	missing := d.width - (end - start)
	if missing <= 0 {
		return text
	}
	for range missing {
		text = append(text, ' ')
	}
	if d.has('-') {
		return text
	}
	filler := byte(' ')
	if zeros && d.has('0') {
		filler = '0'
		if strings.IndexByte("+- ", text[start]) >= 0 {
			start++
		} else if end-start > 1 && text[start+1]|0x20 == 'x' {
			start += 2
		}
	}
	copy(text[start+missing:], text[start:end])
	for i := range missing {
		text[start+i] = filler
	}
	return text
}

func (d *directive) sign(item []byte, negative bool) []byte {
	switch {
	case negative:
		return append(item, '-')
	case d.has('+'):
		return append(item, '+')
	case d.has(' '):
		return append(item, ' ')
	}
	return item
}

func (d *directive) number(item []byte, n float64) []byte {
	whole := int64(math.MinInt64) // what C makes of a number that does not fit
	if -1<<63 <= n && n < 1<<63 {
		whole = int64(n)
	}
	unsigned := uint64(whole)
	if 1<<63 <= n && n < 1<<64 {
		unsigned = uint64(n)
	}
	switch d.verb {
	case 'c':
		return d.pad(append(item, byte(whole)), 0, false)
	case 'd', 'i':
		item = d.digits(d.sign(item, whole < 0), uint64(max(whole, -whole)), 10)
	case 'u':
		item = d.digits(item, unsigned, 10)
	case 'o':
		if item = d.digits(item, unsigned, 8); d.has('#') && (len(item) == 0 || item[0] != '0') {
			item = append([]byte{'0'}, item...)
		}
	case 'x', 'X':
		if d.has('#') && unsigned != 0 {
			item = append(item, "0x"...)
		}
		item = d.digits(item, unsigned, 16)
	default:
		finite := !math.IsNaN(n) && !math.IsInf(n, 0)
		return d.pad(d.capitalize(d.float(d.sign(item, math.Signbit(n) && !math.IsNaN(n)), math.Abs(n))), 0, finite)
	}
	return d.pad(d.capitalize(item), 0, d.precision < 0)
}

func (d *directive) capitalize(item []byte) []byte {
	for i := 0; d.verb < 'a' && i < len(item); i++ {
		if item[i]-'a' < 26 {
			item[i] -= 'a' - 'A'
		}
	}
	return item
}

func (d *directive) digits(item []byte, n uint64, base int) []byte {
	if d.precision < 0 {
		return strconv.AppendUint(item, n, base)
	}
	digits := strings.TrimLeft(strconv.FormatUint(n, base), "0")
	return append(append(item, strings.Repeat("0", max(0, d.precision-len(digits)))...), digits...)
}

func (d *directive) float(item []byte, n float64) []byte {
	verb, precision := d.verb|0x20, d.precision
	if precision < 0 {
		precision = 6
	} else if verb == 'g' {
		precision = max(1, precision)
	}
	switch {
	case math.IsNaN(n) || math.IsInf(n, 0):
		return number(n).appendText(item)
	case d.has('#'):
		return append(item, fmt.Sprintf("%#.*"+string(verb), precision, n)...)
	}
	return strconv.AppendFloat(item, n, verb, precision, 64)
}

var quoted = strings.NewReplacer(`"`, `\"`, `\`, `\\`, "\n", "\\\n", "\r", `\r`, "\x00", `\000`)

func (m *Machine) quote(text []byte, s string) ([]byte, error) {
	size := len(s) + 2 + 3*strings.Count(s, "\x00")
	for _, special := range []string{`"`, `\`, "\n", "\r"} {
		size += strings.Count(s, special)
	}
	text, err := m.grow(text, size)
	if err != nil {
		return nil, err
	}
	m.fuel -= len(s) / 8
	return append(append(append(text, '"'), quoted.Replace(s)...), '"'), nil
}
