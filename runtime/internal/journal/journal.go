// Package journal is a host's durable key-value state with group commit.
//
// Writes are visible at once and gather in an open batch. The owner seals the
// batch, writes it to the Disk in one atomic, synced commit, and retires it.
// A crash therefore loses a suffix of the batches and never part of one.
package journal

import (
	"iter"
	"slices"
	"strings"
	"sync"
)

// Disk is the durable half of a Journal. After a failed read it must fail
// every Write, so that nothing decided on missing data is ever committed.
type Disk interface {
	Get(key string) ([]byte, bool)
	// Cursor reads, as of now, the keys with the prefix that are not before from.
	Cursor(prefix, from string) Cursor
	// Write applies the whole batch or none of it, and syncs.
	Write(Batch) error
}

// Cursor yields entries in key order.
type Cursor interface {
	Next() (key string, value []byte, ok bool)
	Close()
}

// Batch maps keys to their new values; nil deletes.
type Batch map[string][]byte

// Journal is safe for concurrent use. Values must not be changed once put or got.
type Journal struct {
	disk Disk

	mu     sync.RWMutex
	open   Batch
	sealed Batch
	size   int
}

// New returns a journal over disk.
func New(disk Disk) *Journal {
	return &Journal{disk: disk, open: Batch{}}
}

// Put sets a key.
func (j *Journal) Put(key string, value []byte) {
	if value == nil {
		value = []byte{}
	}
	j.set(key, value)
}

// Delete removes a key.
func (j *Journal) Delete(key string) { j.set(key, nil) }

func (j *Journal) set(key string, value []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.open[key] = value
	j.size += len(key) + len(value)
}

// Get returns the latest value of a key, durable or not.
func (j *Journal) Get(key string) ([]byte, bool) {
	j.mu.RLock()
	value, pending := j.open[key]
	if !pending {
		value, pending = j.sealed[key]
	}
	j.mu.RUnlock()
	if pending {
		return value, value != nil
	}
	return j.disk.Get(key)
}

// Scan yields one snapshot of the keys with the prefix that are not before from.
func (j *Journal) Scan(prefix, from string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		cursor := j.Cursor(prefix, from)
		defer cursor.Close()
		for {
			if key, value, ok := cursor.Next(); !ok || !yield(key, value) {
				return
			}
		}
	}
}

// Cursor is Scan with the snapshot taken at the call.
func (j *Journal) Cursor(prefix, from string) Cursor {
	j.mu.RLock()
	defer j.mu.RUnlock()
	var pending []entry
	for _, batch := range []Batch{j.open, j.sealed} {
		for key, value := range batch {
			if key >= from && strings.HasPrefix(key, prefix) {
				pending = append(pending, entry{key, value})
			}
		}
	}
	slices.SortStableFunc(pending, compareKeys)
	pending = slices.CompactFunc(pending, func(a, b entry) bool { return a.key == b.key })
	return &overlay{Cursor: j.disk.Cursor(prefix, max(prefix, from)), pending: pending}
}

type entry struct {
	key   string
	value []byte
}

func compareKeys(a, b entry) int { return strings.Compare(a.key, b.key) }

// overlay lays the writes that are not yet on disk over a cursor of the disk.
type overlay struct {
	Cursor
	pending         []entry
	stored          entry
	peeked, drained bool
}

func (o *overlay) Next() (string, []byte, bool) {
	for {
		if !o.peeked && !o.drained {
			o.stored.key, o.stored.value, o.peeked = o.Cursor.Next()
			o.drained = !o.peeked
		}
		if len(o.pending) == 0 || o.peeked && o.stored.key < o.pending[0].key {
			o.peeked = false
			return o.stored.key, o.stored.value, !o.drained
		}
		next := o.pending[0]
		o.pending = o.pending[1:]
		o.peeked = o.peeked && o.stored.key != next.key
		if next.value != nil {
			return next.key, next.value, true
		}
	}
}

// Backlog is the number of bytes written since the last Seal.
func (j *Journal) Backlog() int {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return j.size
}

// Seal closes the open batch. Commit must follow before the next Seal.
func (j *Journal) Seal() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.sealed, j.open, j.size = j.open, make(Batch, min(len(j.open), 1024)), 0
}

// Commit makes the sealed batch durable. After an error its fate is unknown
// and the journal must not be used again.
func (j *Journal) Commit() error {
	if err := j.disk.Write(j.sealed); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.sealed = nil
	return nil
}
