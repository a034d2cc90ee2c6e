package vm

import (
	"bytes"
	"errors"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/sojourn-agents/sojourn/vm/internal/numeral"
)

// A tokenWriter writes msgpack to memory, which cannot fail.
type tokenWriter struct {
	buffer  bytes.Buffer
	encoder *msgpack.Encoder
}

func (w *tokenWriter) reset() {
	if w.buffer.Reset(); w.encoder == nil {
		w.encoder = msgpack.NewEncoder(&w.buffer)
	}
}

func (w *tokenWriter) int(n int)     { _ = w.encoder.EncodeInt(int64(n)) }
func (w *tokenWriter) text(s string) { _ = w.encoder.EncodeString(s) }
func (w *tokenWriter) list(n int)    { _ = w.encoder.EncodeArrayLen(n) }
func (w *tokenWriter) pairs(n int)   { _ = w.encoder.EncodeMapLen(n) }

// scalar writes a value that is not an object.
func (w *tokenWriter) scalar(v Value) {
	switch {
	case v.isString():
		w.text(v.text())
	case v.IsNil():
		_ = w.encoder.EncodeNil()
	case !v.isNumber():
		_ = w.encoder.EncodeBool(v.Truthy())
	default:
		if i, whole := numeral.Whole(v.float()); whole {
			_ = w.encoder.EncodeInt(i)
		} else if short := float32(v.float()); float64(short) == v.float() {
			_ = w.encoder.EncodeFloat32(short)
		} else {
			_ = w.encoder.EncodeFloat64(v.float())
		}
	}
}

var errDamaged = errors.New("it is damaged")

// A tokenReader reads msgpack from anyone, a token at a time, and believes no length that the
// bytes cannot back. After an error it yields zeros.
type tokenReader struct {
	data    []byte
	reader  bytes.Reader
	decoder msgpack.Decoder
	err     error
}

func (r *tokenReader) reset(data []byte) {
	r.data, r.err = data, nil
	r.reader.Reset(data)
	r.decoder.Reset(&r.reader)
}

func (r *tokenReader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
	r.reader.Reset(nil)
}

func (r *tokenReader) check(ok bool) bool {
	if !ok {
		r.fail(errDamaged)
	}
	return ok
}

func (r *tokenReader) left() int { return r.reader.Len() }

func (r *tokenReader) peek() byte {
	if !r.check(r.left() > 0) {
		return msgpcode.Nil
	}
	return r.data[len(r.data)-r.left()]
}

func (r *tokenReader) atList() bool {
	code := r.peek()
	return msgpcode.IsFixedArray(code) || code == msgpcode.Array16 || code == msgpcode.Array32
}

func (r *tokenReader) atPairs() bool {
	code := r.peek()
	return msgpcode.IsFixedMap(code) || code == msgpcode.Map16 || code == msgpcode.Map32
}

func (r *tokenReader) int(least, most int) int {
	n, err := r.decoder.DecodeInt64()
	if !r.check(err == nil && int64(least) <= n && n <= int64(most)) {
		return max(0, least)
	}
	return int(n)
}

// count reads how many tokens follow.
func (r *tokenReader) count() int { return r.int(0, r.left()) }

func (r *tokenReader) length(n int, err error) int {
	if !r.check(err == nil && 0 <= n && n <= r.left()) {
		return 0
	}
	return n
}

func (r *tokenReader) list() int  { return r.length(r.decoder.DecodeArrayLen()) }
func (r *tokenReader) pairs() int { return r.length(r.decoder.DecodeMapLen()) }

// bytes returns a string's part of the data.
func (r *tokenReader) bytes() []byte {
	n := r.length(r.decoder.DecodeBytesLen())
	rest := r.data[len(r.data)-r.left():]
	r.reader.Reset(rest[n:])
	return rest[:n]
}

func (r *tokenReader) scalar() Value {
	switch code := r.peek(); {
	case msgpcode.IsString(code):
		text := r.bytes()
		if len(text) == 1 {
			return oneByte[text[0]]
		}
		return String(string(text[:min(len(text), maxString)]))
	case code == msgpcode.Nil || code == msgpcode.False || code == msgpcode.True:
		_, _ = r.reader.ReadByte()
		if code == msgpcode.Nil {
			return Nil
		}
		return Bool(code == msgpcode.True)
	}
	n, err := r.decoder.DecodeFloat64()
	r.check(err == nil)
	return Number(n)
}
