// Package wire is the encoding of everything that hosts store or send: msgpack
// with structs as arrays, in length-prefixed frames.
//
// A struct's field order is therefore its format.
package wire

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
)

// maxPooled keeps one huge value from pinning its buffer for good.
const maxPooled = 1 << 20

type encoder struct {
	buffer bytes.Buffer
	*msgpack.Encoder
}

var encoders = sync.Pool{New: func() any {
	e := new(encoder)
	e.Encoder = msgpack.NewEncoder(&e.buffer)
	e.UseArrayEncodedStructs(true)
	e.UseCompactInts(true)
	return e
}}

// encode appends v to the buffer. Only a type that msgpack cannot express
// fails, and that is a fault in the program.
func (e *encoder) encode(v any) {
	if err := e.Encode(v); err != nil {
		panic(fmt.Sprintf("wire: cannot encode %T: %v", v, err))
	}
}

func (e *encoder) release() {
	if e.buffer.Cap() <= maxPooled {
		e.buffer.Reset()
		encoders.Put(e)
	}
}

// Marshal encodes v.
func Marshal[T any](v T) []byte {
	e := encoders.Get().(*encoder)
	defer e.release()
	e.encode(v)
	return bytes.Clone(e.buffer.Bytes())
}

type decoder struct {
	reader bytes.Reader
	*msgpack.Decoder
}

var decoders = sync.Pool{New: func() any {
	d := new(decoder)
	d.Decoder = msgpack.NewDecoder(&d.reader)
	return d
}}

// Unmarshal decodes one value, which shares no memory with data. It is safe on
// bytes from anywhere.
func Unmarshal[T any](data []byte) (T, error) {
	var v T
	err := check(data)
	if err == nil {
		err = decode(data, &v)
	}
	if err != nil {
		var zero T
		return zero, fmt.Errorf("malformed %T: %w", v, err)
	}
	return v, nil
}

func decode(data []byte, into any) (err error) {
	// msgpack lets reflect panic on some mismatches of type.
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%v", p)
		}
	}()
	d := decoders.Get().(*decoder)
	d.reader.Reset(data)
	err = d.Decode(into)
	d.reader.Reset(nil)
	if len(data) <= maxPooled {
		decoders.Put(d)
	}
	return err
}
