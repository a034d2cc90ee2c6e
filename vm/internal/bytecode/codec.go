package bytecode

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// The format. Numbers are signed varints unless marked as bytes; a text or a list starts
// with its length.
//
//	chunk       = "SJC" version:byte name [require] [constant] [[key]] [function]
//	constant    = kind:byte (bits:8 bytes | text)?
//	function    = name line params:byte registers:byte vararg:byte [instruction] [capture] [local]
//	instruction = op:byte a:byte b:byte c:byte live:byte d? k? line-previousLine
//	capture     = name upvalue:byte index:byte
//	local       = name register:byte start end
const (
	magic   = "SJC"
	version = 1
)

// Encode returns the stored form of c.
func (c *Chunk) Encode() []byte {
	w := &writer{append([]byte(magic), version)}
	w.text(c.Name)
	writeList(w, c.Requires, w.text)
	writeList(w, c.Constants, w.constant)
	writeList(w, c.Records, func(keys []string) { writeList(w, keys, w.text) })
	writeList(w, c.Functions, w.function)
	return w.data
}

type writer struct{ data []byte }

func writeList[T any](w *writer, list []T, write func(T)) {
	w.number(int32(len(list)))
	for _, item := range list {
		write(item)
	}
}

func (w *writer) bytes(b ...byte) { w.data = append(w.data, b...) }
func (w *writer) number(n int32)  { w.data = binary.AppendVarint(w.data, int64(n)) }

func (w *writer) flag(on bool) {
	if on {
		w.bytes(1)
	} else {
		w.bytes(0)
	}
}

func (w *writer) text(s string) {
	w.number(int32(len(s)))
	w.data = append(w.data, s...)
}

func (w *writer) constant(k Constant) {
	w.bytes(byte(k.Kind))
	switch k.Kind {
	case Number:
		w.data = binary.LittleEndian.AppendUint64(w.data, k.Bits)
	case String:
		w.text(k.Text)
	}
}

func (w *writer) function(f *Function) {
	w.text(f.Name)
	w.number(f.Line)
	w.bytes(f.Params, f.Registers)
	w.flag(f.Vararg)
	line := f.Line
	writeList(w, f.Code, func(in Instruction) {
		w.bytes(byte(in.Op), in.A, in.B, in.C, in.Live)
		if in.Op.Operands()&HasD != 0 {
			w.number(in.D)
		}
		if in.Op.Operands()&HasK != 0 {
			w.number(in.K)
		}
		w.number(in.Line - line)
		line = in.Line
	})
	writeList(w, f.Captures, func(c Capture) {
		w.text(c.Name)
		w.flag(c.Upvalue)
		w.bytes(c.Index)
	})
	writeList(w, f.Locals, func(l Local) {
		w.text(l.Name)
		w.bytes(l.Register)
		w.number(l.Start)
		w.number(l.End)
	})
}

// Decode reads and verifies a chunk from anywhere.
func Decode(data []byte) (*Chunk, error) {
	if len(data) <= len(magic) || string(data[:len(magic)]) != magic {
		return nil, errors.New("not compiled Lua")
	}
	if v := data[len(magic)]; v != version {
		return nil, fmt.Errorf("its format is version %d, and this host reads version %d", v, version)
	}
	r := &reader{data: data[len(magic)+1:]}
	c := &Chunk{
		Name:      r.text(),
		Requires:  readList(r, leastInstruction, r.text),
		Constants: readList(r, leastInstruction, r.constant),
		Records:   readList(r, leastInstruction, func() []string { return readList(r, 1, r.text) }),
		Functions: readList(r, leastInstruction, r.function),
	}
	if r.failed || len(r.data) > 0 {
		return nil, errors.New("it is damaged")
	}
	return c, c.Verify()
}

// A reader that has failed yields zeros.
type reader struct {
	data   []byte
	failed bool
}

// leastInstruction is the size of the shortest. Each constant, record and function needs one.
const leastInstruction = 6

// readList refuses a count that the rest of the data cannot back with least bytes each.
func readList[T any](r *reader, least int, read func() T) []T {
	n := int(r.number())
	if r.failed = r.failed || n < 0 || n > len(r.data)/least; r.failed || n == 0 {
		return nil
	}
	list := make([]T, 0, n)
	for len(list) < n && !r.failed {
		list = append(list, read())
	}
	return list
}

func (r *reader) take(n int) []byte {
	if n < 0 || n > len(r.data) {
		r.failed = true
		return make([]byte, 8)
	}
	taken := r.data[:n]
	r.data = r.data[n:]
	return taken
}

func (r *reader) byte() byte   { return r.take(1)[0] }
func (r *reader) text() string { return string(r.take(int(r.number()))) }

func (r *reader) number() int32 {
	n, size := binary.Varint(r.data)
	if size <= 0 || n != int64(int32(n)) {
		r.failed = true
		return 0
	}
	r.data = r.data[size:]
	return int32(n)
}

func (r *reader) constant() Constant {
	k := Constant{Kind: Kind(r.byte())}
	switch k.Kind {
	case Nil, False, True:
	case Number:
		k.Bits = binary.LittleEndian.Uint64(r.take(8))
	case String:
		k.Text = r.text()
	default:
		r.failed = true
	}
	return k
}

func (r *reader) function() *Function {
	f := &Function{Name: r.text(), Line: r.number(), Params: r.byte(), Registers: r.byte(), Vararg: r.byte() != 0}
	line := f.Line
	f.Code = readList(r, leastInstruction, func() Instruction {
		in := Instruction{Op: Op(r.byte()), A: r.byte(), B: r.byte(), C: r.byte(), Live: r.byte()}
		if in.Op >= OpCount {
			r.failed = true
			return in
		}
		if in.Op.Operands()&HasD != 0 {
			in.D = r.number()
		}
		if in.Op.Operands()&HasK != 0 {
			in.K = r.number()
		}
		line += r.number()
		in.Line = line
		return in
	})
	f.Captures = readList(r, 3, func() Capture { return Capture{r.text(), r.byte() != 0, r.byte()} })
	f.Locals = readList(r, 4, func() Local { return Local{r.text(), r.byte(), r.number(), r.number()} })
	return f
}
