package core

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/internal/journal"
)

// Steps on the store are optimistic. Each records what it reads, and a commit
// drops the running steps that read what it writes. A step that keeps losing
// gets a lease, during which the writers of what it has read wait instead.
const (
	lossesUntilLease = 3
	firstLease       = 100 * time.Millisecond
	maxLeaseDoubling = 9 // so the longest is about 51 s
)

type storeState struct {
	readers      []*Step
	leased       *Step
	nextLease    int64   // no lease is given before then, so writers get half the time
	parked       []*Step // finished, and waiting for the lease to end
	storeCommits uint64
	storeStarts  starts
}

// storeTxn is a step's use of the store. Its keys are the journal's, with prefixStore.
type storeTxn struct {
	reads    map[string]struct{} // guarded by the host's mutex, like prefixes
	prefixes []string
	writes   journal.Writes
	pages    map[string]*page // by prefix
	starts   starts
}

// Past this many keys or prefixes, remembering them costs more than conflicting with every write.
const (
	maxReads    = 1 << 18
	maxPrefixes = 64
)

func (t *storeTxn) noteKey(key string) {
	if len(t.reads) < maxReads {
		t.reads[key] = struct{}{}
	} else {
		t.prefixes = []string{prefixStore}
	}
}

func (t *storeTxn) notePrefix(prefix string) {
	if len(t.prefixes) >= maxPrefixes {
		t.prefixes = []string{prefixStore}
	}
	if !slices.ContainsFunc(t.prefixes, func(noted string) bool { return strings.HasPrefix(prefix, noted) }) {
		t.prefixes = append(t.prefixes, prefix)
	}
}

// read records, under the mutex, what the step is about to read.
func (s *Step) read(note func(*storeTxn)) error {
	if err := s.Here(); err != nil {
		return err
	}
	h := s.host
	return h.try(func() error {
		if s.txn == nil {
			s.txn = &storeTxn{reads: map[string]struct{}{}}
			h.readers = append(h.readers, s)
			h.offerLease(s)
			h.interruptIfWanted(s)
		}
		note(s.txn)
		return nil
	})
}

func (h *Host) offerLease(s *Step) {
	losses := int(s.agent.losses)
	if losses < lossesUntilLease || h.leased != nil || h.now() < h.nextLease {
		return
	}
	term := firstLease << min(losses-lossesUntilLease, maxLeaseDoubling)
	h.leased, s.hadLease = s, true
	h.after(term, func() {
		if h.leased == s {
			h.nextLease = h.now() + int64(term)
			h.endLease()
		}
	})
}

func (h *Host) endLease() {
	parked := h.parked
	h.leased, h.parked = nil, nil
	for _, s := range parked {
		h.Machinery.Compute(func() { h.locked(func() { h.settleStep(s) }) })
	}
}

func (t *storeTxn) readsAny(writes *journal.Writes) bool {
	for key := range writes.Scan {
		if _, read := t.reads[key]; read {
			return true
		}
	}
	return slices.ContainsFunc(t.prefixes, func(prefix string) bool {
		_, written := writes.First(prefix, "")
		return written
	})
}

// commitStore applies a step's writes, or parks the step and reports false.
func (h *Host) commitStore(s *Step) bool {
	if s.txn == nil {
		return true
	}
	if s.txn.writes.Len() == 0 {
		h.storeStarts.learn(s.txn)
		return true
	}
	if h.leased != nil && h.leased != s && h.leased.txn.readsAny(&s.txn.writes) {
		h.parked = append(h.parked, s)
		return false
	}
	for _, other := range h.readers {
		if other != s && other.txn.readsAny(&s.txn.writes) && !other.dropped.Swap(true) {
			h.stats.Conflicts++
			// Losing to a lease, or while another lease cools off, is only waiting for a turn.
			if h.leased == nil && (h.now() >= h.nextLease || other.hadLease) {
				other.agent.losses = min(other.agent.losses, 100) + 1
			}
		}
	}
	for key, value := range s.txn.writes.Scan {
		if value == nil {
			h.delete(key)
		} else {
			h.put(key, value)
		}
	}
	h.storeStarts.learn(s.txn)
	h.storeCommits++
	return true
}

func (h *Host) releaseStore(s *Step) {
	if s.txn == nil {
		return
	}
	h.readers = slices.DeleteFunc(h.readers, func(other *Step) bool { return other == s })
	if h.leased == s {
		h.endLease()
	}
}

// ScanStore yields one snapshot of the store from a key on, with packed values.
func (h *Host) ScanStore(from string) iter.Seq2[string, []byte] { return h.scan(prefixStore, "", from) }

// StoreVersion changes with every write to the store and every start.
func (h *Host) StoreVersion() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return fmt.Sprintf("%x.%x", h.boot, h.storeCommits)
}
