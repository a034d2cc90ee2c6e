package core

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/vm"
)

// Steps on the store are optimistic. Each records what it reads, and a commit
// drops the running steps that read what it writes. A step that keeps losing
// gets a lease, during which the writers of what it has read wait instead.
const (
	lossesUntilLease = 3
	firstLease       = 100 * time.Millisecond
	maxLeaseDoubling = 9 // so the longest is about 51 s
	maxKeySize       = 4096
	firstPage        = 32
	largestPage      = 4096
	pageBytes        = 4 << 20
	storeNextName    = "store.next"
)

type storeState struct {
	readers      []*Step
	leased       *Step
	nextLease    int64   // no lease is given before then, so writers get half the time
	parked       []*Step // finished, and waiting for the lease to end
	storeCommits uint64
}

type storeTxn struct {
	reads    map[string]struct{} // guarded by the host's mutex, like prefixes
	prefixes []string
	writes   map[string][]byte // nil deletes
	pages    map[string]*page  // by prefix
}

// page is the keys of a scan from some point on. Their values may be overridden by the step's writes.
type page struct {
	from    string
	entries []storeEntry
	last    bool
}

type storeEntry struct {
	key   string
	value []byte
}

func (p *page) search(key string) (int, bool) {
	return slices.BinarySearchFunc(p.entries, key, func(e storeEntry, key string) int { return strings.Compare(e.key, key) })
}

func (p *page) covers(key string) bool {
	return key >= p.from && (p.last || key <= p.entries[len(p.entries)-1].key)
}

// read records, under the mutex, what the step is about to read.
func (s *Step) read(note func(*storeTxn)) error {
	if err := s.Here(); err != nil {
		return err
	}
	h := s.host
	return h.try(func() error {
		if s.txn == nil {
			s.txn = &storeTxn{reads: map[string]struct{}{}, writes: map[string][]byte{}, pages: map[string]*page{}}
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

func (t *storeTxn) readsAny(writes map[string][]byte) bool {
	for key := range writes {
		if _, read := t.reads[key]; read {
			return true
		}
		for _, prefix := range t.prefixes {
			if strings.HasPrefix(key, prefix) {
				return true
			}
		}
	}
	return false
}

// commitStore applies a step's writes, or parks the step and reports false.
func (h *Host) commitStore(s *Step) bool {
	if s.txn == nil || len(s.txn.writes) == 0 {
		return true
	}
	if h.leased != nil && h.leased != s && h.leased.txn.readsAny(s.txn.writes) {
		h.parked = append(h.parked, s)
		return false
	}
	for _, other := range h.readers {
		if other != s && other.txn.readsAny(s.txn.writes) && !other.dropped.Swap(true) {
			h.stats.Conflicts++
			// Losing to a lease, or while another lease cools off, is only waiting for a turn.
			if h.leased == nil && (h.now() >= h.nextLease || other.hadLease) {
				other.agent.losses = min(other.agent.losses, 100) + 1
			}
		}
	}
	for key, value := range s.txn.writes {
		if value == nil {
			h.delete(prefixStore + key)
		} else {
			h.put(prefixStore+key, value)
		}
	}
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

func keyAt(c *vm.Call, i int) (string, error) {
	key, err := c.String(i)
	if err == nil && len(key) > maxKeySize {
		err = fmt.Errorf("the key is %d bytes; the most is %d", len(key), maxKeySize)
	}
	c.Spend(50)
	return key, err
}

func storeGet(s *Step, c *vm.Call) error {
	key, err := keyAt(c, 1)
	if err != nil {
		return err
	}
	const maxReads = 1 << 18
	err = s.read(func(t *storeTxn) {
		// Past this many keys, remembering them costs more than conflicting with every write.
		if len(t.reads) < maxReads {
			t.reads[key] = struct{}{}
		} else {
			t.prefixes = []string{""}
		}
	})
	if err != nil {
		return err
	}
	data, written := s.txn.writes[key]
	if !written {
		data, _ = s.host.journal.Get(prefixStore + key)
	}
	value, err := UnpackOne(data)
	if err != nil {
		return err
	}
	return c.Return(value)
}

// UnpackOne decodes one packed value; no data is nil.
func UnpackOne(data []byte) (vm.Value, error) {
	if len(data) == 0 {
		return vm.Nil, nil
	}
	values, err := vm.Unpack(data)
	if err != nil || len(values) == 0 {
		return vm.Nil, err
	}
	return values[0], nil
}

func storePut(s *Step, c *vm.Call) error { return s.write(c, c.Arg(2)) }

func storeDelete(s *Step, c *vm.Call) error { return s.write(c, vm.Nil) }

func (s *Step) write(c *vm.Call, value vm.Value) error {
	key, err := keyAt(c, 1)
	if err != nil {
		return err
	}
	var data []byte
	if !value.IsNil() {
		if data, err = s.pack("the value", value); err != nil {
			return err
		}
	}
	if s.txn == nil || s.record.Displaced != "" {
		if err := s.read(func(*storeTxn) {}); err != nil {
			return err
		}
	}
	if old, rewritten := s.txn.writes[key]; rewritten {
		s.size -= len(key) + len(old) + chargeOverhead
	}
	if err := s.charge(len(key) + len(data)); err != nil {
		return err
	}
	c.Spend(len(data) / 16)
	s.txn.writes[key] = data
	for prefix, p := range s.txn.pages {
		if strings.HasPrefix(key, prefix) && p.covers(key) {
			if i, found := p.search(key); !found {
				p.entries = slices.Insert(p.entries, i, storeEntry{key: key})
			}
		}
	}
	return nil
}

func storeScan(s *Step, c *vm.Call) (err error) {
	prefix := ""
	if !c.Arg(1).IsNil() {
		if prefix, err = keyAt(c, 1); err != nil {
			return err
		}
	}
	if err := s.Here(); err != nil {
		return err
	}
	return c.Return(c.Closure(storeNextName, vm.String(prefix), vm.String(prefix), vm.String(s.host.Name)))
}

// storeNext has as upvalues the prefix, the least key that may come next, and the host being scanned.
func storeNext(s *Step, c *vm.Call) error {
	prefix, from, host := c.Upvalue(1).String(), c.Upvalue(2).String(), c.Upvalue(3).String()
	if host != s.host.Name {
		return fmt.Errorf("this scan began on %s and the agent is now on %s", host, s.host.Name)
	}
	for {
		p, err := s.pageAt(prefix, from)
		if err != nil {
			return err
		}
		i, _ := p.search(from)
		if i == len(p.entries) {
			return c.Return(vm.Nil)
		}
		key, data := p.entries[i].key, p.entries[i].value
		if own, written := s.txn.writes[key]; written {
			data = own
		}
		from = key + "\x00"
		c.Spend(20 + len(data)/16)
		if data == nil {
			continue
		}
		value, err := UnpackOne(data)
		if err != nil {
			return err
		}
		c.SetUpvalue(2, vm.String(from))
		return c.Return(vm.String(key), value)
	}
}

func (s *Step) pageAt(prefix, from string) (*page, error) {
	size := firstPage
	if s.txn != nil && s.txn.pages[prefix] != nil {
		p := s.txn.pages[prefix]
		if p.covers(from) {
			return p, nil
		}
		size = min(max(size, 4*len(p.entries)), largestPage)
	}
	err := s.read(func(t *storeTxn) {
		const maxPrefixes = 64
		if len(t.prefixes) >= maxPrefixes {
			t.prefixes = []string{""}
		}
		if !slices.ContainsFunc(t.prefixes, func(p string) bool { return strings.HasPrefix(prefix, p) }) {
			t.prefixes = append(t.prefixes, prefix)
		}
	})
	if err != nil {
		return nil, err
	}
	p := &page{from: from, last: true}
	bytes := 0
	for key, value := range s.host.journal.Scan(prefixStore+prefix, prefixStore+from) {
		if len(p.entries) == size || bytes > pageBytes {
			p.last = false
			break
		}
		p.entries = append(p.entries, storeEntry{key[len(prefixStore):], value})
		bytes += len(value)
	}
	var own []storeEntry
	for key := range s.txn.writes {
		if strings.HasPrefix(key, prefix) && p.covers(key) {
			if _, found := p.search(key); !found {
				own = append(own, storeEntry{key: key})
			}
		}
	}
	p.entries = append(p.entries, own...)
	slices.SortFunc(p.entries, func(a, b storeEntry) int { return strings.Compare(a.key, b.key) })
	const maxPages = 16
	if len(s.txn.pages) >= maxPages {
		clear(s.txn.pages)
	}
	s.txn.pages[prefix] = p
	return p, nil
}

// ScanStore yields one snapshot of the store, with packed values.
func (h *Host) ScanStore() iter.Seq2[string, []byte] { return h.scan(prefixStore, "") }

// StoreVersion changes with every write to the store and every start.
func (h *Host) StoreVersion() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return fmt.Sprintf("%x.%x", h.boot, h.storeCommits)
}
