package sitedb

import (
	"encoding/binary"
	"errors"
	"math"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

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
