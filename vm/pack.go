package vm

import (
	"bytes"
	"fmt"
	"sync"
)

// Plain data is nil, booleans, numbers, strings, and tables of them. Metatables are left behind.
const (
	maxPlainDepth = 200
	maxPlainSize  = 128 << 20
)

var errPlainDepth = fmt.Errorf("a table holds itself, or tables nest more than %d deep", maxPlainDepth)

type packer struct {
	tokenWriter
	skipped int // empty places count as bytes, since a table may be met any number of times
}

var packers = sync.Pool{New: func() any { return new(packer) }}

// keptBuffer is the largest buffer that is worth pooling.
const keptBuffer = 1 << 20

// Pack writes plain data as a run of msgpack values.
func Pack(values ...Value) ([]byte, error) {
	w := packers.Get().(*packer)
	w.reset()
	w.skipped = 0
	for _, v := range values {
		if err := w.pack(v, 0); err != nil {
			return nil, err
		}
	}
	if w.buffer.Cap() > keptBuffer {
		return w.buffer.Bytes(), nil
	}
	defer packers.Put(w)
	return bytes.Clone(w.buffer.Bytes()), nil
}

func (w *packer) pack(v Value, depth int) error {
	switch {
	case w.buffer.Len()+w.skipped > maxPlainSize || v.isString() && v.length() > maxPlainSize:
		return fmt.Errorf("it takes more than %s", sizeText(maxPlainSize))
	case !v.isObject():
		w.scalar(v)
		return nil
	case !v.isTable():
		return fmt.Errorf("it has a %s in it", v.TypeName())
	case depth == maxPlainDepth:
		return errPlainDepth
	}
	t := v.table()
	keys, holes := t.count()
	if w.skipped += holes; keys == 0 {
		w.list(t.Len())
		for _, item := range t.array {
			if err := w.pack(item, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	w.pairs(len(t.array) + len(t.entries) - holes)
	for key, value := range t.All() {
		if err := w.pack(key, depth+1); err != nil {
			return err
		}
		if err := w.pack(value, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// count returns the keys outside the array, and the empty places that a traversal passes over.
func (t *Table) count() (keys, holes int) {
	for i := range t.entries {
		if !t.entries[i].value.IsNil() {
			keys++
		}
	}
	for i := 0; keys > 0 && i < len(t.array); i++ {
		if t.array[i].IsNil() {
			holes++
		}
	}
	return keys, holes + len(t.entries) - keys
}

// Unpack reads what Pack wrote, from anywhere.
func Unpack(data []byte) (values []Value, err error) {
	if len(data) == 0 {
		return nil, nil
	}
	r := &unpacker{unclaimed: len(data)}
	for r.reset(data); r.left() > 0; {
		values = append(values, r.unpack(0))
	}
	if r.err != nil {
		return nil, fmt.Errorf("cannot read the data: %w", r.err)
	}
	return values, nil
}

type unpacker struct {
	tokenReader
	unclaimed int // bytes that no table has yet claimed for its contents
}

// claim keeps nested tables from each reserving room for all the data.
func (r *unpacker) claim(tokens int) int {
	if r.unclaimed -= tokens; !r.check(r.unclaimed >= 0) {
		return 0
	}
	return tokens
}

func (r *unpacker) unpack(depth int) Value {
	switch {
	case !r.check(depth <= maxPlainDepth):
		return Nil
	case r.atList():
		n := r.claim(r.list())
		t := NewTable(n, 0)
		for range n {
			t.array = append(t.array, r.unpack(depth+1))
		}
		t.trim()
		return t.Value()
	case r.atPairs():
		n := r.claim(2*r.pairs()) / 2
		t := NewTable(0, n)
		for range n {
			key := r.unpack(depth + 1)
			t.Set(key, r.unpack(depth+1))
		}
		return t.Value()
	}
	return r.scalar()
}
