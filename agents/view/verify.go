package view

import (
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"math"
	"slices"

	"github.com/sojourn-agents/sojourn/agents/view/internal/share"
	"github.com/sojourn-agents/sojourn/agents/view/internal/target"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

const (
	verifyAttempts = 3
	// tolerance allows for the rounding in SQLite's sums. The view's own are exact.
	tolerance = 1e-9
)

var errRestless = errors.New("the view's sources changed during each comparison; verify it when they are quiet")

// A Verdict compares a view's table with a recomputation.
type Verdict struct {
	Columns []string
	Rows    int64            // in the table
	Extra   [][]sitedb.Value // only in the table
	Missing [][]sitedb.Value // only in the recomputation
}

// Equal reports whether the two agree.
func (v Verdict) Equal() bool { return len(v.Extra)+len(v.Missing) == 0 }

// Verify syncs a view and compares its table with the answer to its query.
func (v *Views) Verify(ctx context.Context, name string) (Verdict, error) {
	k, err := v.find(name)
	if err != nil {
		return Verdict{}, err
	}
	w := v.warehouse
	var verdict Verdict
	var before []uint64
	var compared bool
	for attempt := 0; ; attempt++ {
		if err := v.Sync(ctx, name); err != nil {
			return verdict, err
		}
		w.mu.Lock()
		now := w.protocol.Changed(k.Name)
		w.mu.Unlock()
		// A difference counts only if no source changed between the syncs on either side of it.
		if compared && slices.Equal(now, before) {
			return verdict, nil
		}
		if before = now; attempt == verifyAttempts {
			return verdict, errRestless
		}
		verdict, err = k.compare(ctx)
		if compared = !errors.Is(err, errRestless); compared && (err != nil || verdict.Equal()) {
			return verdict, err
		}
	}
}

func (k *keeper) compare(ctx context.Context) (verdict Verdict, err error) {
	k.warehouse.mu.Lock()
	plan := k.plan
	k.warehouse.mu.Unlock()
	db, release, err := k.openTarget(k.Into)
	if err != nil {
		return verdict, err
	}
	defer release()
	// Of the table's rows only hashes are kept. Those that the query lacks are then read again.
	d := difference{columns: plan.Columns, rows: map[string]*surplus{}}
	table, seed, unmatched := target.New(db, k.Name, k.ID, plan.Columns, nil), maphash.MakeSeed(), map[uint64]int{}
	match := func(row []sitedb.Value) bool {
		hash := maphash.Bytes(seed, d.keyOf(row))
		n := unmatched[hash]
		if n > 1 {
			unmatched[hash]--
		} else {
			delete(unmatched, hash)
		}
		return n > 0
	}
	err = table.Read(ctx, func(row []sitedb.Value) error {
		verdict.Rows++
		unmatched[maphash.Bytes(seed, d.keyOf(row))]++
		return nil
	})
	if err == nil {
		err = k.query(ctx, plan, 0, func(row []sitedb.Value) error {
			if !match(row) {
				d.add(row, -1)
			}
			return nil
		})
	}
	if err == nil && len(unmatched) > 0 {
		err = table.Read(ctx, func(row []sitedb.Value) error {
			if match(row) {
				d.add(row, 1)
			}
			return nil
		})
	}
	if err == nil && len(unmatched) > 0 {
		err = errRestless
	}
	for _, column := range plan.Columns {
		verdict.Columns = append(verdict.Columns, column.Name)
	}
	verdict.Extra, verdict.Missing = d.sides()
	return verdict, err
}

// A difference holds the rows that one side has more often than the other. Rows are the same if SQL
// holds them equal, since either of 'a' and 'A' may stand for a NOCASE group.
type difference struct {
	columns []target.Column
	rows    map[string]*surplus
	key     []byte
}

type surplus struct {
	row   []sitedb.Value
	count int
}

// keyOf is valid until the next call.
func (d *difference) keyOf(row []sitedb.Value) []byte {
	d.key = d.key[:0]
	// Numbers go last, so that rows that differ only by rounding sort together.
	for _, numbers := range [...]bool{false, true} {
		for i, v := range row {
			if numeric(v) == numbers {
				d.key = share.AppendRank(append(d.key, byte(i)), v, d.columns[i].Collation)
			}
		}
	}
	return d.key
}

func (d *difference) add(row []sitedb.Value, count int) {
	s := d.rows[string(d.keyOf(row))]
	if s == nil {
		s = &surplus{row: slices.Clone(row)}
		d.rows[string(d.key)] = s
	}
	s.count += count
}

func numeric(v sitedb.Value) bool { return v.Kind() == sitedb.KindFloat || v.Kind() == sitedb.KindInt }

// sides returns what is left after pairing the rows that differ only by rounding.
func (d *difference) sides() (extra, missing [][]sitedb.Value) {
	const lookBack = 256
	for _, key := range slices.Sorted(maps.Keys(d.rows)) {
		s := d.rows[key]
		own, other := &extra, &missing
		if s.count < 0 {
			own, other = other, own
		}
		for range max(s.count, -s.count) {
			from := max(len(*other)-lookBack, 0)
			if i := slices.IndexFunc((*other)[from:], func(row []sitedb.Value) bool { return d.near(row, s.row) }); i >= 0 {
				*other = slices.Delete(*other, from+i, from+i+1)
			} else {
				*own = append(*own, s.row)
			}
		}
	}
	return extra, missing
}

func (d *difference) near(a, b []sitedb.Value) bool {
	for i := range a {
		x, y := a[i].Float(), b[i].Float()
		inexact := numeric(a[i]) && numeric(b[i]) && (a[i].Kind() == sitedb.KindFloat || b[i].Kind() == sitedb.KindFloat)
		if inexact && math.Abs(x-y) <= tolerance*min(math.Abs(x), math.Abs(y)) {
			continue
		}
		collation := d.columns[i].Collation
		if string(share.AppendRank(nil, a[i], collation)) != string(share.AppendRank(nil, b[i], collation)) {
			return false
		}
	}
	return true
}
