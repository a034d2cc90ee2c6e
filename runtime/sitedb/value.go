package sitedb

import (
	"encoding/hex"
	"math"
	"strconv"
)

// Kind is the storage class of a Value. The numbers are a stored format.
type Kind uint8

// The kinds of Value.
const (
	KindNull Kind = iota
	KindInt
	KindFloat
	KindText
	KindBlob
)

// Value is one SQL value. The zero Value is NULL. Values compare with == by
// kind and bits, so 1 and 1.0 differ.
type Value struct {
	bytes string
	bits  uint64
	kind  Kind
}

// Int returns an INTEGER.
func Int(n int64) Value { return Value{kind: KindInt, bits: uint64(n)} }

// Float returns a REAL, or NULL for NaN, as SQLite does.
func Float(f float64) Value {
	if math.IsNaN(f) {
		return Value{}
	}
	return Value{kind: KindFloat, bits: math.Float64bits(f)}
}

// Text returns a TEXT.
func Text(s string) Value { return Value{kind: KindText, bytes: s} }

// Blob returns a BLOB that holds a copy of b.
func Blob(b []byte) Value { return Value{kind: KindBlob, bytes: string(b)} }

// Kind returns v's storage class.
func (v Value) Kind() Kind { return v.kind }

// IsNull reports whether v is NULL.
func (v Value) IsNull() bool { return v.kind == KindNull }

// Int returns a number as an integer, and 0 for anything else.
func (v Value) Int() int64 {
	if v.kind == KindFloat {
		return int64(v.Float())
	}
	return int64(v.bits)
}

// Float returns a number as a float, and 0 for anything else.
func (v Value) Float() float64 {
	if v.kind == KindInt {
		return float64(int64(v.bits))
	}
	return math.Float64frombits(v.bits)
}

// Text returns the bytes of a TEXT or BLOB.
func (v Value) Text() string { return v.bytes }

// Blob returns a copy of the bytes of a TEXT or BLOB.
func (v Value) Blob() []byte { return []byte(v.bytes) }

// String renders v for display. NULL is empty.
func (v Value) String() string {
	if v.kind == KindNull || v.kind == KindText {
		return v.bytes
	}
	return v.Literal()
}

// Literal renders v as a SQLite expression with exactly that value.
func (v Value) Literal() string {
	switch v.kind {
	case KindInt:
		return strconv.FormatInt(v.Int(), 10)
	case KindFloat:
		return formatFloat(v.Float())
	case KindText:
		return QuoteText(v.bytes)
	case KindBlob:
		return "x'" + hex.EncodeToString(v.Blob()) + "'"
	}
	return "NULL"
}

func formatFloat(f float64) string {
	switch size := math.Abs(f); {
	case math.IsInf(f, 1):
		return "9e999"
	case math.IsInf(f, -1):
		return "-9e999"
	case size >= 1e17 || size < 1e-6 && size != 0:
		return strconv.FormatFloat(f, 'e', -1, 64)
	case f == math.Trunc(f):
		return strconv.FormatFloat(f, 'f', 1, 64)
	}
	return strconv.FormatFloat(f, 'f', -1, 64)
}
