package plan

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strings"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// A fold says how one column of several rows is combined. The numbers are a stored format.
type fold uint8

const (
	foldKey   fold = iota // rows combine only if they have the same bytes here
	foldCount             // of the values that are not NULL
	foldSum
	foldMin // by the BINARY collation
	foldMax
	foldKinds
)

func (f fold) String() string { return [...]string{"key", "count", "sum", "min", "max"}[f] }

// maxFolderBytes bounds a folder's memory, roughly.
const maxFolderBytes = 48 << 20

// A folder shrinks rows on their way to an aggregate. SQLite groups by sorting,
// which is several times slower than this hashing. A folder need not be
// thorough, for the merge aggregates its output again by SQL's rules: when it is
// full it starts afresh, and a value it cannot add passes through in a row of its own.
type folder struct {
	folds []fold
	keys  []int // the columns that are keys
	rest  []int
	emit  func([]sitedb.Value) error

	index  map[string]int
	values []sitedb.Value // per group and column: the key, or the least or greatest so far
	totals []total        // per group and column of rest
	bytes  int
	key    []byte
	row    []sitedb.Value
}

// A total is a count or a sum. Floats are summed as SQLite does, keeping what
// rounding loses; both halves are sent, so the merge loses nothing either.
type total struct {
	integer             int64
	float, lost         float64
	hasInteger, hasReal bool
}

func newFolder(folds []fold, emit func([]sitedb.Value) error) *folder {
	f := &folder{folds: folds, emit: emit, index: map[string]int{}, row: make([]sitedb.Value, len(folds))}
	for i, how := range folds {
		if how == foldKey {
			f.keys = append(f.keys, i)
		} else {
			f.rest = append(f.rest, i)
		}
	}
	return f
}

// A row is read a column at a time, so that keys seen before cost no allocation.
type row interface {
	appendKey(key []byte, column int) []byte
	isNull(column int) bool
	value(column int) sitedb.Value
}

type valueRow []sitedb.Value

func (r valueRow) appendKey(key []byte, column int) []byte { return r[column].Append(key) }
func (r valueRow) isNull(column int) bool                  { return r[column].IsNull() }
func (r valueRow) value(column int) sitedb.Value           { return r[column] }

type statementRow struct{ *sqlite3.Stmt }

func (r statementRow) appendKey(key []byte, column int) []byte {
	v := r.ColumnValue(column)
	switch kind := v.Type(); kind {
	case sqlite3.TEXT, sqlite3.BLOB:
		raw := r.ColumnRawBlob
		if kind == sqlite3.TEXT {
			raw = r.ColumnRawText
		}
		bytes := raw(column)
		return append(binary.AppendUvarint(append(key, 0x80|byte(kind)), uint64(len(bytes))), bytes...)
	}
	return sitedb.ArgValue(v).Append(key)
}

func (r statementRow) isNull(column int) bool        { return r.ColumnType(column) == sqlite3.NULL }
func (r statementRow) value(column int) sitedb.Value { return sitedb.ColumnValue(r.Stmt, column) }

func (f *folder) groups() int { return len(f.index) }

func (f *folder) add(r row) error {
	f.key = f.key[:0]
	for _, column := range f.keys {
		f.key = r.appendKey(f.key, column)
	}
	group, found := f.index[string(f.key)]
	if !found {
		if f.bytes > maxFolderBytes {
			if err := f.flush(); err != nil {
				return err
			}
		}
		group = f.open(r)
	}
	totals := f.totals[group*len(f.rest):]
	for i, column := range f.rest {
		switch how := f.folds[column]; how {
		case foldCount:
			if !r.isNull(column) {
				totals[i].integer++
			}
		case foldSum:
			if v := r.value(column); !totals[i].add(v) {
				if err := f.emitAlone(group, column, v); err != nil {
					return err
				}
			}
		default:
			best, v := &f.values[group*len(f.folds)+column], r.value(column)
			if order := compare(v, *best); !v.IsNull() && (best.IsNull() || order < 0 && how == foldMin || order > 0 && how == foldMax) {
				f.bytes += len(v.Text()) - len(best.Text())
				*best = v
			}
		}
	}
	return nil
}

func (f *folder) open(r row) (group int) {
	group = len(f.index)
	f.index[string(f.key)] = group
	clear(f.row)
	for _, column := range f.keys {
		f.row[column] = r.value(column)
	}
	f.values = append(f.values, f.row...)
	f.totals = append(f.totals, make([]total, len(f.rest))...)
	const entry, cell = 48, 32
	f.bytes += entry + 2*len(f.key) + cell*(len(f.folds)+len(f.rest))
	return group
}

// add reports whether t could take v.
func (t *total) add(v sitedb.Value) bool {
	switch v.Kind() {
	case sitedb.KindNull:
	case sitedb.KindInt:
		sum := t.integer + v.Int()
		if (sum > t.integer) != (v.Int() > 0) {
			return false
		}
		t.integer, t.hasInteger = sum, true
	case sitedb.KindFloat:
		x := v.Float()
		sum := t.float + x
		switch {
		case math.IsInf(sum, 0):
			return false
		case math.Abs(t.float) > math.Abs(x):
			t.lost += t.float - sum + x
		default:
			t.lost += x - sum + t.float
		}
		t.float, t.hasReal = sum, true
	default:
		return false
	}
	return true
}

// next takes one of the values that add up to t, or NULL if none is left.
func (t *total) next() (v sitedb.Value) {
	switch {
	case t.hasReal:
		// Adding the halves first often leaves nothing for the second.
		sum := t.float + t.lost
		v, t.float, t.lost = sitedb.Float(sum), t.float-sum+t.lost, 0
		t.hasReal = t.float != 0
	case t.hasInteger:
		v, t.hasInteger = sitedb.Int(t.integer), false
	}
	return v
}

// blank sets f.row to a group's keys, and otherwise to what changes no aggregate.
func (f *folder) blank(group int) {
	copy(f.row, f.values[group*len(f.folds):])
	for _, column := range f.rest {
		if f.row[column] = (sitedb.Value{}); f.folds[column] == foldCount {
			f.row[column] = sitedb.Int(0)
		}
	}
}

func (f *folder) emitAlone(group, column int, v sitedb.Value) error {
	f.blank(group)
	f.row[column] = v
	return f.emit(f.row)
}

// flush emits all the groups, sorted by their first key so that they compress well.
func (f *folder) flush() error {
	for _, group := range f.sortedGroups() {
		copy(f.row, f.values[group*len(f.folds):])
		totals := f.totals[group*len(f.rest):]
		for first, more := true, true; more; first = false {
			more = false
			for i, column := range f.rest {
				if t := &totals[i]; f.folds[column] == foldSum {
					f.row[column] = t.next()
					more = more || t.hasReal || t.hasInteger
				} else if f.folds[column] == foldCount && first {
					f.row[column] = sitedb.Int(t.integer)
				}
			}
			if err := f.emit(f.row); err != nil {
				return err
			}
			f.blank(group)
		}
	}
	clear(f.index)
	f.values, f.totals, f.bytes = f.values[:0], f.totals[:0], 0
	return nil
}

func (f *folder) sortedGroups() []int {
	order := make([]int, f.groups())
	for i := range order {
		order[i] = i
	}
	if f.keys != nil {
		keys, width := f.values[min(f.keys[0], len(f.values)):], len(f.folds)
		slices.SortFunc(order, func(a, b int) int { return compare(keys[a*width], keys[b*width]) })
	}
	return order
}

// compare orders values as SQLite does under the BINARY collation.
func compare(a, b sitedb.Value) int {
	switch x, y := a.Kind(), b.Kind(); {
	case x == sitedb.KindInt && y == sitedb.KindInt:
		return cmp.Compare(a.Int(), b.Int())
	case x == sitedb.KindFloat && y == sitedb.KindFloat:
		return cmp.Compare(a.Float(), b.Float())
	case x == sitedb.KindInt && y == sitedb.KindFloat:
		return compareExactly(a.Int(), b.Float())
	case x == sitedb.KindFloat && y == sitedb.KindInt:
		return -compareExactly(b.Int(), a.Float())
	case x != y:
		return cmp.Compare(x, y)
	}
	return strings.Compare(a.Text(), b.Text())
}

func compareExactly(n int64, x float64) int {
	if order := cmp.Compare(float64(n), x); order != 0 {
		return order
	}
	if x >= 1<<63 {
		return -1
	}
	return cmp.Compare(n, int64(x))
}
