package journal

import (
	"iter"
	"strings"

	"github.com/tidwall/btree"
)

// Entry is a key with its value. In a write, a nil value deletes.
type Entry struct {
	Key   string
	Value []byte
}

// Writes are changes that are not on disk yet, in key order. The zero value has none.
type Writes struct{ btree.Map[string, []byte] }

// Within yields the writes to keys with the prefix that are not before from.
func (w *Writes) Within(prefix, from string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		w.Ascend(max(prefix, from), func(key string, value []byte) bool {
			return strings.HasPrefix(key, prefix) && yield(key, value)
		})
	}
}

// First is the first write that Within would yield.
func (w *Writes) First(prefix, from string) (Entry, bool) {
	for key, value := range w.Within(prefix, from) {
		return Entry{key, value}, true
	}
	return Entry{}, false
}

func (w *Writes) batch() Batch {
	batch := make(Batch, 0, w.Len())
	for key, value := range w.Scan {
		batch = append(batch, Entry{key, value})
	}
	return batch
}

// over lays the writes, as they are now, over a cursor.
func (w *Writes) over(under Cursor, prefix, from string) Cursor {
	first, found := w.First(prefix, from)
	if !found {
		return under
	}
	o := &overlay{Cursor: under, prefix: prefix, pending: w.Copy().Iter()}
	o.more = o.pending.Seek(first.Key)
	return o
}

type overlay struct {
	Cursor
	prefix          string
	pending         btree.MapIter[string, []byte]
	more            bool // pending is at a key with the prefix
	stored          Entry
	peeked, drained bool
}

func (o *overlay) Next() (string, []byte, bool) {
	for {
		if !o.peeked && !o.drained {
			o.stored.Key, o.stored.Value, o.peeked = o.Cursor.Next()
			o.drained = !o.peeked
		}
		if !o.more || o.peeked && o.stored.Key < o.pending.Key() {
			o.peeked = false
			return o.stored.Key, o.stored.Value, !o.drained
		}
		key, value := o.pending.Key(), o.pending.Value()
		o.more = o.pending.Next() && strings.HasPrefix(o.pending.Key(), o.prefix)
		o.peeked = o.peeked && o.stored.Key != key
		if value != nil {
			return key, value, true
		}
	}
}
