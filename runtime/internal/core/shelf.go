package core

import (
	"context"
	"iter"
)

// Shelf is a module's own keys in the journal. Writes are visible at once,
// become durable in order, and are on disk within 50 ms or after Sync.
type Shelf struct {
	host  *Host
	space string
}

// Shelf returns the shelf of that name.
func (h *Host) Shelf(name string) *Shelf { return &Shelf{h, prefixShelf + name + "/"} }

// Get returns a value, which the caller must not change.
func (s *Shelf) Get(key string) ([]byte, bool) { return s.host.journal.Get(s.space + key) }

// Put stores a value, which the caller must not change afterwards.
func (s *Shelf) Put(key string, value []byte) { s.write(func() { s.host.put(s.space+key, value) }) }

// Delete removes a key.
func (s *Shelf) Delete(key string) { s.write(func() { s.host.delete(s.space + key) }) }

// write works on a stopped host too, whose modules close before its last commit.
func (s *Shelf) write(change func()) {
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	change()
	if s.host.serving {
		s.host.scheduleCommit()
	}
}

// Scan yields a snapshot of the keys with the prefix, in order.
func (s *Shelf) Scan(prefix string) iter.Seq2[string, []byte] {
	return s.host.scan(s.space, prefix, "")
}

// Sync returns once all earlier writes are on disk.
func (s *Shelf) Sync(ctx context.Context) error { return s.host.Sync(ctx) }
