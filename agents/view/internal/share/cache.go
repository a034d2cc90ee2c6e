package share

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// Most changes fall in groups that changed lately, so their tallies stay in memory, up to about this
// many bytes. Each transaction still writes all that it changed.
const (
	maxCached    = 8 << 20
	cellOverhead = 160
)

// A place is the key of a row in the table of tallies.
type place struct {
	share      int64
	class, key string
}

func (p place) values() [3]sitedb.Value {
	return [...]sitedb.Value{sitedb.Int(p.share), blob([]byte(p.class)), blob([]byte(p.key))}
}

type cell struct {
	place
	tally   []byte // empty if it is zero, and so not stored
	unsaved bool
}

type cache struct {
	cells   map[place]*cell
	unsaved []*cell
	bytes   int
}

func newCache() cache { return cache{cells: map[place]*cell{}} }

const atTally = " WHERE share = ? AND class = ? AND key = ?"

func (s *State) cell(at place) (*cell, error) {
	if c := s.cached.cells[at]; c != nil {
		return c, nil
	}
	if s.cached.bytes > maxCached {
		if err := s.evict(); err != nil {
			return nil, err
		}
	}
	key := at.values()
	stored, err := s.conn.Value("SELECT tally FROM tallies"+atTally, key[:]...)
	c := &cell{place: at, tally: stored.Blob()}
	s.cached.cells[at] = c
	s.cached.bytes += cellOverhead + len(at.class) + len(at.key)
	return c, err
}

// addTally adds an encoded tally, times sign, to a stored one. The file has it after save.
func (s *State) addTally(at place, encoded []byte, sign int64, measures []join.Measure) error {
	c, err := s.cell(at)
	if err != nil {
		return err
	}
	t := &s.tally
	if t.reset(len(measures)); len(c.tally) > 0 {
		err = t.add(c.tally, 1, measures, &s.scratch)
	}
	if err := cmp.Or(err, t.add(encoded, sign, measures, &s.scratch)); err != nil {
		return err
	}
	if c.tally = c.tally[:0]; !t.zero() {
		c.tally = t.appendTo(c.tally, measures)
	}
	if !c.unsaved {
		c.unsaved, s.cached.unsaved = true, append(s.cached.unsaved, c)
	}
	return nil
}

// save writes the cells that have changed, in the order of the table.
func (s *State) save() (err error) {
	slices.SortFunc(s.cached.unsaved, func(a, b *cell) int {
		if a.share != b.share {
			return cmp.Compare(a.share, b.share)
		}
		return cmp.Or(strings.Compare(a.class, b.class), strings.Compare(a.key, b.key))
	})
	tallies := s.conn.Inserter("INSERT OR REPLACE INTO tallies", 4)
	for _, c := range s.cached.unsaved {
		key := c.values()
		if c.unsaved = false; len(c.tally) > 0 {
			err = cmp.Or(err, tallies.Add(key[0], key[1], key[2], blob(c.tally)))
		} else {
			err = cmp.Or(err, s.conn.Run("DELETE FROM tallies"+atTally, key[:]...))
		}
	}
	s.cached.unsaved = nil
	return cmp.Or(err, tallies.Flush())
}

func (s *State) evict() error {
	defer func() { s.cached = newCache() }()
	return s.save()
}
