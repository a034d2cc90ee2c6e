// Package journal is a host's durable key-value state with group commit.
//
// Writes are visible at once and gather in an open batch. The owner seals the
// batch, writes it to the Disk in one atomic, synced commit, and retires it.
// A crash therefore loses a suffix of the batches and never part of one.
package journal

import (
	"iter"
	"sync"
)

// Disk is the durable half of a Journal. After a failed read it must fail
// every Write, so that nothing decided on missing data is ever committed.
type Disk interface {
	Get(key string) ([]byte, bool)
	// Cursor reads, as of now, the keys with the prefix that are not before from.
	Cursor(prefix, from string) Cursor
	// Write applies the whole batch or none of it, and syncs. It may change the batch.
	Write(Batch) error
}

// A Store is a Disk on a real machine. Holding Badger as one keeps its generic types from being
// compiled again in every package that mentions a host.
type Store interface {
	Disk
	Err() error
	Close() error
}

// Cursor yields entries in key order.
type Cursor interface {
	Next() (key string, value []byte, ok bool)
	Close()
}

// Batch is writes to distinct keys. Badger takes them fastest in key order.
type Batch []Entry

// Journal is safe for concurrent use. Values must not be changed once put or got.
type Journal struct {
	disk Disk

	mu     sync.RWMutex
	open   *Writes
	sealed *Writes
	size   int
}

// New returns a journal over disk.
func New(disk Disk) *Journal {
	return &Journal{disk: disk, open: new(Writes), sealed: new(Writes)}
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
	j.open.Set(key, value)
	j.size += len(key) + len(value)
}

// Get returns the latest value of a key, durable or not.
func (j *Journal) Get(key string) ([]byte, bool) {
	j.mu.RLock()
	value, pending := j.open.Get(key)
	if !pending {
		value, pending = j.sealed.Get(key)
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
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.open.over(j.sealed.over(j.disk.Cursor(prefix, max(prefix, from)), prefix, from), prefix, from)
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
	j.sealed, j.open, j.size = j.open, new(Writes), 0
}

// Commit makes the sealed batch durable. After an error its fate is unknown
// and the journal must not be used again.
func (j *Journal) Commit() error {
	if err := j.disk.Write(j.sealed.batch()); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.sealed = new(Writes)
	return nil
}
