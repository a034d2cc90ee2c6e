package plan

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// A fold says how one column of several rows is combined. The numbers are a stored format.
type fold uint8

const (
	foldKey   fold = iota // rows combine only if they have the same bytes here
	foldCount             // of the values that are not NULL
	foldSum
	foldTotal // a sum that goes on in floating point where integers would overflow
	foldMin   // by the BINARY collation
	foldMax
	foldKinds
)

func (f fold) String() string { return [...]string{"key", "count", "sum", "total", "min", "max"}[f] }

func (f fold) adds() bool { return f == foldSum || f == foldTotal }

// maxFolderBytes bounds a folder's memory, roughly.
const maxFolderBytes = 48 << 20

// A folder shrinks rows on their way to an aggregate. SQLite groups by sorting,
// which is several times slower than this hashing. A folder need not be
// thorough, for the merge aggregates its output again by SQL's rules: when it is
// full it starts afresh, and a value it cannot add passes through in a row of its own.
type folder struct {
	folds []fold
	emit  func([]sitedb.Value) error
	final bool // nothing will be added to its sums, so they can be rounded
	// The columns that are keys, counts or sums, and least or greatest.
	keyColumns, totalColumns, bestColumns []int

	// Groups are numbered as they are met. Most keys fit in a word, which is quicker to find.
	short  map[uint64]int32
	long   map[string]int32
	keys   []byte // each group's values, encoded, end to end
	starts []int  // and where in keys they begin
	totals []total
	best   []sitedb.Value
	bytes  int

	key []byte
	row []sitedb.Value
}

func newFolder(folds []fold, emit func([]sitedb.Value) error) *folder {
	f := &folder{folds: folds, emit: emit, short: map[uint64]int32{}, long: map[string]int32{}, row: make([]sitedb.Value, len(folds))}
	for i, how := range folds {
		switch how {
		case foldKey:
			f.keyColumns = append(f.keyColumns, i)
		case foldMin, foldMax:
			f.bestColumns = append(f.bestColumns, i)
		default:
			f.totalColumns = append(f.totalColumns, i)
		}
	}
	return f
}

// A row is read a column at a time, so that keys cost no allocation.
type row interface {
	appendKey(key []byte, column int) []byte // as Value.Append does
	isNull(column int) bool
	value(column int) sitedb.Value
}

type valueRow []sitedb.Value

func (r valueRow) appendKey(key []byte, column int) []byte { return r[column].Append(key) }
func (r valueRow) isNull(column int) bool                  { return r[column].IsNull() }
func (r valueRow) value(column int) sitedb.Value           { return r[column] }

type statementRow struct{ *sqlite3.Stmt }

func (r statementRow) appendKey(key []byte, column int) []byte {
	var bytes []byte
	switch v := r.ColumnValue(column); v.Type() {
	case sqlite3.INTEGER:
		return sitedb.Int(v.Int64()).Append(key)
	case sqlite3.TEXT:
		key, bytes = append(key, byte(sitedb.KindText)), v.RawText()
	case sqlite3.BLOB:
		key, bytes = append(key, byte(sitedb.KindBlob)), v.RawBlob()
	default:
		return sitedb.ArgValue(v).Append(key)
	}
	return append(binary.AppendUvarint(key, uint64(len(bytes))), bytes...)
}

func (r statementRow) isNull(column int) bool        { return r.ColumnType(column) == sqlite3.NULL }
func (r statementRow) value(column int) sitedb.Value { return sitedb.ColumnValue(r.Stmt, column) }

func (f *folder) groups() int { return len(f.starts) }

func (f *folder) add(r row) error {
	if f.bytes > maxFolderBytes {
		f.final = false
		if err := f.flush(); err != nil {
			return err
		}
	}
	f.key = f.key[:0]
	for _, column := range f.keyColumns {
		f.key = r.appendKey(f.key, column)
	}
	group := f.group(f.key)

	totals := f.totals[group*len(f.totalColumns):]
	for i, column := range f.totalColumns {
		if how := f.folds[column]; how == foldCount {
			if !r.isNull(column) {
				totals[i].integer++
			}
		} else if v := r.value(column); !totals[i].add(v, how) {
			f.final = false
			f.blank(group)
			f.row[column] = v
			if err := f.emit(f.row); err != nil {
				return err
			}
		}
	}
	for i, column := range f.bestColumns {
		best, v := &f.best[group*len(f.bestColumns)+i], r.value(column)
		order := compare(v, *best)
		if f.folds[column] == foldMin {
			order = -order
		}
		if !v.IsNull() && (best.IsNull() || order > 0) {
			f.bytes += len(v.Text()) - len(best.Text())
			*best = v
		}
	}
	return nil
}

// group returns the number of key's group, which it opens if need be.
func (f *folder) group(key []byte) int {
	next := f.groups()
	if len(key) <= 8 {
		var padded [8]byte // no key is the start of another, so padding confuses none
		copy(padded[:], key)
		word := binary.LittleEndian.Uint64(padded[:])
		if group, found := f.short[word]; found {
			return int(group)
		}
		f.short[word] = int32(next)
	} else {
		if group, found := f.long[string(key)]; found {
			return int(group)
		}
		f.long[string(key)] = int32(next)
	}
	f.starts, f.keys = append(f.starts, len(f.keys)), append(f.keys, key...)
	f.totals = append(f.totals, make([]total, len(f.totalColumns))...)
	f.best = append(f.best, make([]sitedb.Value, len(f.bestColumns))...)
	const entry, cell = 48, 32
	f.bytes += entry + 2*len(key) + cell*(len(f.totalColumns)+len(f.bestColumns))
	return next
}

// blank sets f.row to a group's keys, and otherwise to what changes no aggregate.
func (f *folder) blank(group int) {
	clear(f.row)
	key := f.keys[f.starts[group]:]
	for _, column := range f.keyColumns {
		f.row[column], key, _ = sitedb.ReadValue(key) // we wrote it
	}
	for _, column := range f.totalColumns {
		if f.folds[column] == foldCount {
			f.row[column] = sitedb.Int(0)
		}
	}
}

// flush emits all the groups and forgets them.
func (f *folder) flush() error {
	for _, ranked := range f.order() {
		if err := f.emitGroup(ranked.group); err != nil {
			return err
		}
	}
	clear(f.short)
	clear(f.long)
	f.keys, f.starts, f.totals, f.best, f.bytes = f.keys[:0], f.starts[:0], f.totals[:0], f.best[:0], 0
	return nil
}

// emitGroup emits one row, and more while any sum has a remainder.
func (f *folder) emitGroup(group int) error {
	totals := f.totals[group*len(f.totalColumns):]
	f.blank(group)
	for i, column := range f.bestColumns {
		f.row[column] = f.best[group*len(f.bestColumns)+i]
	}
	for {
		more := false
		for i, column := range f.totalColumns {
			t := &totals[i]
			if f.folds[column] == foldCount {
				f.row[column], t.integer = sitedb.Int(t.integer), 0
				continue
			}
			f.row[column] = t.next()
			t.hasReal = t.hasReal && (t.hasInteger || !f.final)
			more = more || t.hasReal || t.hasInteger
		}
		if err := f.emit(f.row); err != nil || !more {
			return err
		}
	}
}

type rankedGroup struct {
	rank  int64
	group int
}

// order sorts groups whose first key is a number, for they then compress well.
func (f *folder) order() []rankedGroup {
	order := make([]rankedGroup, f.groups())
	for group, start := range f.starts {
		first, _, _ := sitedb.ReadValue(f.keys[start:])
		order[group] = rankedGroup{first.Int(), group}
	}
	slices.SortFunc(order, func(a, b rankedGroup) int { return cmp.Or(cmp.Compare(a.rank, b.rank), a.group-b.group) })
	return order
}
