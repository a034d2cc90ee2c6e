package core

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/internal/journal"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	// lazyCommitDelay is how long a write that nobody waits for may stay in memory.
	// It is what lets an arrival, a short step and the next departure share one sync.
	lazyCommitDelay = 20 * time.Millisecond
	// maxBacklog holds new steps back while the disk is behind.
	maxBacklog = 16 << 20
)

// committer is the one writer that groups all commits.
type committer struct {
	durable    uint64 // commits finished since this start
	sealed     uint64 // commits begun
	written    bool   // the open batch has something in it
	urgent     bool   // and someone waits for it
	lazyTimer  bool
	broken     bool
	unsaved    []saver
	afterwards []func()
	keySerial  uint64 // numbers letters and early reports in the journal
}

// saver is state that is encoded once per batch, however often it changes.
type saver interface{ save(*Host) }

// dirty marks a saver that is on the unsaved list.
type dirty bool

func (h *Host) touch(d *dirty, s saver) {
	h.written = true
	if !*d {
		*d = true
		h.unsaved = append(h.unsaved, s)
	}
}

func (h *Host) put(key string, value []byte) {
	h.journal.Put(key, value)
	h.written = true
}

func (h *Host) delete(key string) {
	h.journal.Delete(key)
	h.written = true
}

// whenDurable runs fn, under the mutex, once all that was written so far is on disk.
func (h *Host) whenDurable(fn func()) {
	h.written = true
	h.afterwards = append(h.afterwards, fn)
}

// soonDurable is whenDurable for someone who is waiting.
func (h *Host) soonDurable(fn func()) {
	h.urgent = true
	h.whenDurable(fn)
}

func (h *Host) scheduleCommit() {
	switch {
	case !h.written || h.sealed > h.durable || h.ctx.Err() != nil:
	case h.urgent:
		afterwards := h.seal()
		h.Machinery.Commit(func() { h.commit(afterwards) })
	case !h.lazyTimer:
		h.lazyTimer = true
		sealed := h.sealed
		h.after(lazyCommitDelay, func() {
			h.lazyTimer = false
			h.urgent = h.urgent || h.written && h.sealed == sealed
		})
	}
}

func (h *Host) saveAll() {
	for _, s := range h.unsaved {
		s.save(h)
	}
	h.unsaved = nil
}

func (h *Host) seal() (afterwards []func()) {
	h.saveAll()
	h.sealed++
	h.journal.Put(numbered(prefixBoot, h.boot), wire.Marshal(h.sealed))
	h.journal.Seal()
	afterwards = h.afterwards
	h.afterwards, h.written, h.urgent = nil, false, false
	return afterwards
}

func (h *Host) commit(afterwards []func()) {
	if err := h.journal.Commit(); err != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.fail(fmt.Errorf("writing the journal: %w", err))
		return
	}
	h.locked(func() {
		h.durable++
		for _, fn := range afterwards {
			fn()
		}
	})
}

// commitNow is for when nothing else runs.
func (h *Host) commitNow() error {
	h.seal()
	h.durable = h.sealed
	return h.journal.Commit()
}

// fail stops the host: after a failed commit nobody knows what is on disk.
func (h *Host) fail(err error) {
	if !h.broken {
		h.broken = true
		h.halt()
		h.Failed(err)
	}
}

// Sync returns once all that was written before the call is on disk.
func (h *Host) Sync(ctx context.Context) error {
	done := make(chan struct{})
	h.locked(func() { h.soonDurable(func() { close(done) }) })
	return h.await(ctx, done)
}

func (h *Host) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-h.ctx.Done():
		return ErrStopped
	}
}

// scan yields a snapshot, taken between steps, of the keys under a space, without the space's prefix.
func (h *Host) scan(space, prefix, from string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		h.mu.Lock()
		cursor := h.journal.Cursor(space+prefix, space+from)
		h.mu.Unlock()
		defer cursor.Close()
		for {
			if key, value, ok := cursor.Next(); !ok || !yield(key[len(space):], value) {
				return
			}
		}
	}
}

// Dump returns a cursor over the whole journal as a commit would leave it now,
// and the blobs that it refers to, which stay until unpin is called.
func (h *Host) Dump() (cursor journal.Cursor, blobs []BlobID, unpin func(), err error) {
	err = h.try(func() error {
		h.saveAll()
		blobs, unpin = h.pinBlobs()
		cursor = h.journal.Cursor("", "\x01")
		return nil
	})
	return cursor, blobs, unpin, err
}
