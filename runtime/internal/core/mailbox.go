package core

import (
	"cmp"
	"maps"
	"slices"
)

// mailbox indexes a resident's letters, whose bodies stay in the journal.
type mailbox struct {
	ready     []slot // in order of delivery; a running step reads, and only its commit removes
	farewells map[ID]slot
	early     map[ID]map[uint64]slot // those whose predecessors have not come
	arrived   map[ID]uint64          // per sender, the number up to which all have come
}

// slot is a letter, of which the numbers first to last are unread.
type slot struct {
	key         string
	from        ID
	first, last uint64
	kind        letterKind
}

// file indexes a letter. It reports false for a repeat, which only a recovered host sends.
func (a *agent) file(key string, l *letter) bool {
	if a.box == nil {
		a.box = &mailbox{arrived: map[ID]uint64{}}
	}
	b := a.box
	arrived := max(b.arrived[l.From], a.Got[l.From])
	if l.N == anyNumber {
		l.N = arrived + 1
	}
	s := slot{key, l.From, max(l.N, arrived+1), l.N + l.count() - 1, l.Kind}
	if _, repeat := b.early[s.from][s.first]; repeat || s.last <= arrived {
		return false
	}
	if s.first == arrived+1 {
		b.accept(s)
		return true
	}
	if b.early == nil {
		b.early = map[ID]map[uint64]slot{}
	}
	if b.early[s.from] == nil {
		b.early[s.from] = map[uint64]slot{}
	}
	b.early[s.from][s.first] = s
	return true
}

// accept makes a letter available, and those that waited for it.
func (b *mailbox) accept(s slot) {
	for more := true; more; s, more = b.early[s.from][s.last+1] {
		b.arrived[s.from] = s.last
		delete(b.early[s.from], s.first)
		if len(b.early[s.from]) == 0 {
			delete(b.early, s.from)
		}
		if s.kind != farewell {
			b.ready = append(b.ready, s)
			continue
		}
		if b.farewells == nil {
			b.farewells = map[ID]slot{}
		}
		b.farewells[s.from] = s
	}
}

// giveUpOnGaps delivers the letters whose predecessors went down with a host. It reports whether there were any.
func (b *mailbox) giveUpOnGaps() bool {
	if b == nil || len(b.early) == 0 {
		return false
	}
	for _, from := range slices.Sorted(maps.Keys(b.early)) {
		for len(b.early[from]) > 0 {
			b.accept(b.early[from][slices.Min(slices.Collect(maps.Keys(b.early[from])))])
		}
	}
	return true
}

func (b *mailbox) farewell(child ID) (s slot, ok bool) {
	if b != nil {
		s, ok = b.farewells[child]
	}
	return s, ok
}

// slots lists all the letters in the order in which they came.
func (b *mailbox) slots() []slot {
	if b == nil {
		return nil
	}
	all := slices.AppendSeq(slices.Clone(b.ready), maps.Values(b.farewells))
	for _, early := range b.early {
		all = slices.AppendSeq(all, maps.Values(early))
	}
	slices.SortFunc(all, func(x, y slot) int { return cmp.Compare(x.key, y.key) })
	return all
}
