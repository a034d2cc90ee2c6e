package sitedb

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/ncruces/go-sqlite3"
	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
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

// QuoteText renders s as a SQLite string.
func QuoteText(s string) string {
	quoted := "'" + strings.ReplaceAll(s, "'", "''") + "'"
	if strings.Contains(s, "\x00") {
		return "(" + strings.ReplaceAll(quoted, "\x00", "'||char(0)||'") + ")"
	}
	return quoted
}

// QuoteName renders an identifier for SQLite or PostgreSQL.
func QuoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func quoteNames(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = QuoteName(name)
	}
	return strings.Join(quoted, ", ")
}

// FoldName lowers the ASCII letters of a name, which is how SQLite compares names.
func FoldName(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, name)
}

// Append adds v's encoding to b: its kind, then a varint, eight bytes, or a
// length and bytes. Equal values, and only those, have equal encodings.
func (v Value) Append(b []byte) []byte {
	b = append(b, byte(v.kind))
	switch v.kind {
	case KindInt:
		return binary.AppendVarint(b, v.Int())
	case KindFloat:
		return binary.LittleEndian.AppendUint64(b, v.bits)
	case KindText, KindBlob:
		return append(binary.AppendUvarint(b, uint64(len(v.bytes))), v.bytes...)
	}
	return b
}

var errDamagedValue = errors.New("damaged SQL value")

// ReadValue decodes what Append wrote at the start of b.
func ReadValue(b []byte) (v Value, rest []byte, err error) { return cutValue(b) }

// CutValue is ReadValue for a string. The value does not share its memory.
func CutValue(s string) (v Value, rest string, err error) { return cutValue(s) }

func cutValue[T string | []byte](b T) (v Value, rest T, err error) {
	var head [1 + binary.MaxVarintLen64]byte
	size := copy(head[:], b)
	if size == 0 {
		return Value{}, rest, errDamagedValue
	}
	switch kind, body := Kind(head[0]), head[1:size]; kind {
	case KindNull:
		return Value{}, b[1:], nil
	case KindInt:
		if n, size := binary.Varint(body); size > 0 {
			return Int(n), b[1+size:], nil
		}
	case KindFloat:
		if len(body) >= 8 {
			return Float(math.Float64frombits(binary.LittleEndian.Uint64(body))), b[9:], nil
		}
	case KindText, KindBlob:
		if n, size := binary.Uvarint(body); size > 0 && n <= uint64(len(b)-1-size) {
			b = b[1+size:]
			return Value{kind: kind, bytes: strings.Clone(string(b[:n]))}, b[n:], nil
		}
	}
	return Value{}, rest, errDamagedValue
}

// EncodeMsgpack writes v as the msgpack value of the same type.
func (v Value) EncodeMsgpack(e *msgpack.Encoder) error {
	switch v.kind {
	case KindInt:
		return e.EncodeInt(v.Int())
	case KindFloat:
		return e.EncodeFloat64(v.Float())
	case KindText:
		return e.EncodeString(v.bytes)
	case KindBlob:
		return e.EncodeBytes(v.Blob())
	}
	return e.EncodeNil()
}

// DecodeMsgpack reads what EncodeMsgpack wrote.
func (v *Value) DecodeMsgpack(d *msgpack.Decoder) error {
	code, err := d.PeekCode()
	if err != nil {
		return err
	}
	switch {
	case code == msgpcode.Nil:
		*v = Value{}
		return d.DecodeNil()
	case code == msgpcode.Double:
		f, err := d.DecodeFloat64()
		*v = Float(f)
		return err
	case msgpcode.IsString(code), msgpcode.IsBin(code):
		s, err := d.DecodeString()
		if *v = Text(s); msgpcode.IsBin(code) {
			v.kind = KindBlob
		}
		return err
	}
	n, err := d.DecodeInt64()
	*v = Int(n)
	return err
}

// MarshalJSON writes numbers with every digit, and a BLOB in base64.
func (v Value) MarshalJSON() ([]byte, error) {
	switch v.kind {
	case KindNull:
		return []byte("null"), nil
	case KindText:
		return json.Marshal(v.bytes)
	case KindBlob:
		return json.Marshal(v.Blob())
	}
	return []byte(v.Literal()), nil
}

// Bind sets a parameter, counted from 1, to v.
func (v Value) Bind(s *sqlite3.Stmt, param int) error {
	switch v.kind {
	case KindInt:
		return s.BindInt64(param, v.Int())
	case KindFloat:
		return s.BindFloat(param, v.Float())
	case KindText:
		return s.BindText(param, v.bytes)
	case KindBlob:
		return s.BindBlob(param, v.Blob())
	}
	return s.BindNull(param)
}

// BindAll sets the first parameters of s to args.
func BindAll(s *sqlite3.Stmt, args []Value) error {
	for i, v := range args {
		if err := v.Bind(s, i+1); err != nil {
			return err
		}
	}
	return nil
}

// bindExactly is BindAll for SQL that a user wrote, who may have miscounted.
func bindExactly(s *sqlite3.Stmt, args []Value) error {
	if want := s.BindCount(); want != len(args) {
		return fmt.Errorf("the statement has %d parameters, but %d values were given", want, len(args))
	}
	return BindAll(s, args)
}

// ColumnValue copies a column, counted from 0, of the current row.
func ColumnValue(s *sqlite3.Stmt, col int) Value { return ArgValue(s.ColumnValue(col)) }

// ArgValue copies an argument of a SQL function.
func ArgValue(v sqlite3.Value) Value {
	switch v.Type() {
	case sqlite3.INTEGER:
		return Int(v.Int64())
	case sqlite3.FLOAT:
		return Float(v.Float())
	case sqlite3.TEXT:
		return Text(v.Text())
	case sqlite3.BLOB:
		return Blob(v.RawBlob())
	}
	return Value{}
}

// Result makes v the result of a SQL function.
func (v Value) Result(ctx sqlite3.Context) {
	switch v.kind {
	case KindInt:
		ctx.ResultInt64(v.Int())
	case KindFloat:
		ctx.ResultFloat(v.Float())
	case KindText:
		ctx.ResultText(v.bytes)
	case KindBlob:
		ctx.ResultBlob(v.Blob())
	default:
		ctx.ResultNull()
	}
}
