// Package share is a view's mergeable state: the deltas that sources make, each branch's share at
// the warehouse, and the rows of the view that follow from the union of the shares.
package share

import (
	"cmp"
	"io"
	"math/big"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/agents/internal/batch"
	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// A delta is a batch with four columns. The first is a key: the exact values of the join's Keys.
//
//	key, NULL, tally, NULL        adds an encoded tally to the key's
//	key, measure, value, count    adds to how often a Values measure has that value
//
// A key may recur, and sums may be negative part of the way through.
const deltaColumns = 4

// A Writer holds at most this many keys and values, or bytes of them, before it writes them out.
const maxHeld, maxHeldBytes = 1 << 16, 16 << 20

// A Writer aggregates weighted rows into a delta.
type Writer struct {
	out      *batch.Writer
	keys     int
	measures []join.Measure

	groups      map[string]*group
	order       []*group
	held, bytes int
	spilled     bool
	buffer      []byte
	scratch     big.Int
}

type group struct {
	tally
	key    string
	values map[member]int64
}

type member struct {
	measure int
	value   sitedb.Value
}

// NewWriter starts a delta for a join with that many keys and these measures.
func NewWriter(w io.Writer, keys int, measures []join.Measure) *Writer {
	return &Writer{out: batch.NewWriter(w, deltaColumns), keys: keys, measures: measures, groups: map[string]*group{}}
}

// Add takes the current row of a final leg: a number whose sign is the weight, keys, arguments.
func (w *Writer) Add(s *sqlite3.Stmt) error {
	weight := int64(cmp.Compare(s.ColumnInt64(0), 0))
	w.buffer = w.buffer[:0]
	for i := range w.keys {
		w.buffer = sitedb.ColumnValue(s, 1+i).Append(w.buffer)
	}
	g := w.group()
	g.rows += weight
	for i, m := range w.measures {
		column, sum := 1+w.keys+i, &g.sums[i]
		switch kind := s.ColumnType(column); {
		case kind == sqlite3.NULL:
		case m.Kind == join.Count:
			sum.count += weight
		case m.Kind == join.Values:
			w.count(g, member{i, sitedb.ColumnValue(s, column)}, weight)
		case kind == sqlite3.INTEGER:
			sum.addInt(s.ColumnInt64(column), weight)
		case kind == sqlite3.FLOAT:
			sum.addFloat(s.ColumnFloat(column), weight, &w.scratch)
		default: // As in SQLite's sum(), '12' is an integer and '12 eggs' is 12.0.
			if v := s.ColumnValue(column); v.NumericType() == sqlite3.INTEGER {
				sum.addInt(v.Int64(), weight)
			} else {
				sum.addFloat(v.Float(), weight, &w.scratch)
			}
		}
	}
	return w.spill()
}

// AddRow adds one row to a delta that has no measures.
func (w *Writer) AddRow(row []sitedb.Value) error {
	w.buffer = lite.AppendRow(w.buffer[:0], row)
	w.group().rows++
	return w.spill()
}

// group returns the group of the key in the buffer.
func (w *Writer) group() *group {
	g := w.groups[string(w.buffer)]
	if g == nil {
		g = &group{key: string(w.buffer)}
		g.reset(len(w.measures))
		w.groups[g.key], w.order = g, append(w.order, g)
		w.held, w.bytes = w.held+1, w.bytes+len(g.key)
	}
	return g
}

func (w *Writer) count(g *group, m member, weight int64) {
	if g.values == nil {
		g.values = map[member]int64{}
	}
	before := len(g.values)
	if g.values[m] += weight; len(g.values) > before {
		w.held, w.bytes = w.held+1, w.bytes+len(m.value.Text())
	}
}

// Crowded reports whether there are so many keys that the Writer will not hold them all, though it has
// written none yet. The warehouse takes in such a delta far faster if it is made again, in order.
func (w *Writer) Crowded() bool {
	return !w.spilled && (len(w.order) >= maxHeld/2 || w.bytes >= maxHeldBytes/2)
}

// Reset forgets the rows that the Writer holds.
func (w *Writer) Reset() {
	clear(w.groups)
	w.order, w.held, w.bytes = w.order[:0], 0, 0
}

func (w *Writer) spill() error {
	if w.held < maxHeld && w.bytes < maxHeldBytes {
		return nil
	}
	return w.flush()
}

func (w *Writer) flush() (err error) {
	for _, g := range w.order {
		key := sitedb.Blob([]byte(g.key))
		if !g.zero() {
			w.buffer = g.appendTo(w.buffer[:0], w.measures)
			err = w.out.Write([]sitedb.Value{key, {}, sitedb.Blob(w.buffer), {}})
		}
		for m, count := range g.values {
			if count != 0 {
				err = w.out.Write([]sitedb.Value{key, sitedb.Int(int64(m.measure)), m.value, sitedb.Int(count)})
			}
		}
	}
	w.Reset()
	w.spilled = true
	return err // A batch writer's error sticks, so the last will do.
}

// Close ends the delta.
func (w *Writer) Close() error { return cmp.Or(w.flush(), w.out.Close()) }
