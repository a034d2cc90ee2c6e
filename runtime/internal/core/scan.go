package core

import (
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/runtime/internal/journal"
)

// A scan reads the journal a page at a time. Pages start small, since many scans want only the first key.
const (
	firstPage   = 16
	largestPage = 4096
	pageBytes   = 4 << 20
	maxPages    = 16
	maxStarts   = 32
)

// page is the committed entries of a prefix from some key on. A commit that would change it drops the step.
type page struct {
	from    string
	entries []journal.Entry
	last    bool
}

func (p *page) covers(key string) bool {
	return p != nil && key >= p.from && (p.last || key <= p.entries[len(p.entries)-1].Key)
}

// first is the first entry that is not before from, or has no value if there is none.
func (p *page) first(from string) journal.Entry {
	i, _ := slices.BinarySearchFunc(p.entries, from, func(e journal.Entry, key string) int { return strings.Compare(e.Key, key) })
	if i == len(p.entries) {
		return journal.Entry{}
	}
	return p.entries[i]
}

// seek returns the first entry with the prefix that is not before from, as the step sees the store.
func (s *Step) seek(prefix, from string) (entry journal.Entry, err error) {
	fromTheStart := from == prefix
	if fromTheStart {
		if from, err = s.startOf(prefix); err != nil {
			return entry, err
		}
	}
	for {
		p, err := s.pageAt(prefix, from)
		if err != nil {
			return entry, err
		}
		entry = p.first(from)
		own, written := s.txn.writes.First(prefix, from)
		if !written || entry.Value != nil && entry.Key < own.Key {
			break
		}
		if entry = own; own.Value != nil {
			break
		}
		s.call.Spend(20)
		from = own.Key + "\x00"
	}
	if fromTheStart && entry.Value == nil {
		s.txn.starts.set(prefix, prefix+"\xff")
	} else if fromTheStart {
		s.txn.starts.set(prefix, entry.Key)
	}
	return entry, nil
}

func (s *Step) startOf(prefix string) (from string, err error) {
	err = s.read(func(t *storeTxn) {
		t.notePrefix(prefix)
		if from = t.starts[prefix]; from == "" {
			from = lowered(max(prefix, s.host.storeStarts[prefix]), prefix, &t.writes)
		}
	})
	return from, err
}

func (s *Step) pageAt(prefix, from string) (*page, error) {
	size := firstPage
	if s.txn != nil {
		if p := s.txn.pages[prefix]; p.covers(from) {
			return p, nil
		} else if p != nil {
			size = min(max(size, 4*len(p.entries)), largestPage)
		}
	}
	if err := s.read(func(t *storeTxn) { t.notePrefix(prefix) }); err != nil {
		return nil, err
	}
	p, bytes := &page{from: from, last: true}, 0
	for key, value := range s.host.journal.Scan(prefix, from) {
		if len(p.entries) == size || bytes > pageBytes {
			p.last = false
			break
		}
		p.entries = append(p.entries, journal.Entry{Key: key, Value: value})
		bytes += len(value)
	}
	s.call.Spend(500)
	if s.txn.pages == nil || len(s.txn.pages) >= maxPages {
		s.txn.pages = map[string]*page{}
	}
	s.txn.pages[prefix] = p
	return p, nil
}

// starts gives, for a few prefixes, a key before which the store has none with that prefix.
// Without it, each look at a queue would step over all the keys that were ever deleted from it.
type starts map[string]string

func (known *starts) set(prefix, start string) {
	if _, kept := (*known)[prefix]; *known == nil || !kept && len(*known) >= maxStarts {
		*known = starts{}
	}
	(*known)[prefix] = start
}

// admit makes room for a key that is put.
func (known starts) admit(key string) {
	for prefix, start := range known {
		if key < start && strings.HasPrefix(key, prefix) {
			known[prefix] = key
		}
	}
}

// learn takes in a step that commits.
func (known *starts) learn(t *storeTxn) {
	for prefix, start := range *known {
		(*known)[prefix] = lowered(start, prefix, &t.writes)
	}
	for prefix, start := range t.starts {
		known.set(prefix, start)
	}
}

func lowered(start, prefix string, writes *journal.Writes) string {
	if own, written := writes.First(prefix, ""); written {
		return min(start, own.Key)
	}
	return start
}
