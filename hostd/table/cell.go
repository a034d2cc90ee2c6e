package table

import (
	"math"
	"strconv"
	"strings"
	"time"
)

type kind uint8

const (
	null kind = iota
	integer
	float
	text
	blob
	boolean
	list
	instant
	duration
	size
)

// A Cell is one value of a row. The zero Cell is Null.
type Cell struct {
	kind   kind
	number int64
	bytes  []byte
	text   string
}

// Null is the absent value.
var Null Cell

// Int is a whole number.
func Int(n int64) Cell { return Cell{kind: integer, number: n} }

// Float is a real number. It is written with a point or an exponent, so that it reads back as one.
func Float(f float64) Cell {
	if math.IsNaN(f) {
		return Null // as in SQLite
	}
	return Cell{kind: float, number: int64(math.Float64bits(f))}
}

// Text is a string.
func Text(s string) Cell { return Cell{kind: text, text: s} }

// Blob is binary data.
func Blob(b []byte) Cell { return Cell{kind: blob, bytes: b} }

// Bool is true or false; people read it as yes or no.
func Bool(b bool) Cell {
	if b {
		return Cell{kind: boolean, number: 1}
	}
	return Cell{kind: boolean}
}

// List is an array of names in JSON, and the names with commas between them elsewhere.
func List(names []string) Cell {
	return Cell{kind: list, text: strings.Join(names, listSeparator), number: int64(len(names))}
}

const listSeparator = "\x00"

// Time is a moment; the zero time is Null.
func Time(t time.Time) Cell {
	if t.IsZero() {
		return Null
	}
	return Cell{kind: instant, number: t.UnixMilli()}
}

// Duration is a number of seconds in CSV and JSON, and reads "1.5ms" in a table.
func Duration(d time.Duration) Cell { return Cell{kind: duration, number: int64(d)} }

// Size is a number of bytes in CSV and JSON, and reads "1.5 MiB" in a table.
func Size(bytes int64) Cell { return Cell{kind: size, number: bytes} }

func (c *Cell) float() float64 { return math.Float64frombits(uint64(c.number)) }

func (c *Cell) numeric() bool {
	return c.kind == integer || c.kind == float || c.kind == duration || c.kind == size
}

func (c *Cell) commaList() string { return strings.ReplaceAll(c.text, listSeparator, ",") }

// appendScalar writes a number, truth value or time exactly, as CSV and JSON both spell it.
func (c *Cell) appendScalar(out []byte) []byte {
	switch c.kind {
	case float:
		return appendFloat(out, c.float(), -1)
	case boolean:
		return strconv.AppendBool(out, c.number != 0)
	case duration:
		return strconv.AppendFloat(out, float64(c.number)/float64(time.Second), 'f', -1, 64)
	case instant:
		return time.UnixMilli(c.number).UTC().AppendFormat(out, "2006-01-02T15:04:05.000Z")
	default:
		return strconv.AppendInt(out, c.number, 10)
	}
}

// appendFloat rounds f to that many significant digits, or with -1 to the fewest that read back as f.
func appendFloat(out []byte, f float64, digits int) []byte {
	switch {
	case math.IsInf(f, 1):
		return append(out, "9e999"...) // SQLite's spelling, and valid JSON
	case math.IsInf(f, -1):
		return append(out, "-9e999"...)
	}
	notation := byte('g')
	if magnitude := math.Abs(f); digits < 0 && magnitude >= 1e-4 && magnitude < 1e15 {
		notation = 'f'
	}
	start := len(out)
	out = strconv.AppendFloat(out, f, notation, digits, 64)
	for _, b := range out[start:] {
		if b == '.' || b == 'e' {
			return out
		}
	}
	return append(out, ".0"...)
}
