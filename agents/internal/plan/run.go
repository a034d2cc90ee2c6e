package plan

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/sojourn-agents/sojourn/agents/internal/batch"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// ErrLacks means that a site does not have a table or column that is declared
// for it. That makes it a missing site; it is no error in the query.
var ErrLacks = errors.New("the site lacks")

// Task.Work is this byte, and then a work in msgpack.
const workVersion = 1

type work struct {
	Subqueries []subquery
	Sent       []sentTable
}

type subquery struct {
	SQL     string
	Params  []sitedb.Value
	Host    int // the parameter, from 1, that takes the site's name; or 0
	Folds   []fold
	Grouped string // the same with its folding in SQL, if a PostgreSQL server could do that
	MaxRows int64  // if not 0, answer a larger result with a batch of no columns
	Reads   []read

	AsStored bool // the site answers by itself, so its columns keep their own types
}

// A read is the columns of one table that a subquery uses, as they are declared.
type read struct {
	Table   string
	Columns []column
	RowID   string // the name by which it reads the rowid, if it does
}

type column struct {
	Name      string
	Affinity  sitedb.Affinity
	Collation string // "" for BINARY
}

type sentTable struct {
	Name    string
	Columns []column
	Lookup  sitedb.Lookup
	Batch   []byte
}

func columnOf(c sitedb.Column) column {
	collation := strings.ToUpper(c.Collation)
	if collation == "BINARY" {
		collation = ""
	}
	return column{c.Name, c.Affinity, collation}
}

// behavesLike reports whether the two columns store and compare values alike.
func (c column) behavesLike(other column) bool {
	whole := func(a sitedb.Affinity) bool { return a == sitedb.AffinityInteger || a == sitedb.AffinityNumeric }
	return c.Collation == other.Collation && (c.Affinity == other.Affinity || whole(c.Affinity) && whole(other.Affinity))
}

func siteColumns(columns []column) (list []sitedb.Column) {
	for _, c := range columns {
		list = append(list, sitedb.Column{Name: c.Name, Type: c.Affinity.String(), Affinity: c.Affinity, Collation: cmp.Or(c.Collation, "BINARY")})
	}
	return list
}

func (w work) encode() []byte { return append([]byte{workVersion}, wire.Marshal(w)...) }

func decodeWork(encoded []byte) (work, error) {
	if len(encoded) == 0 || encoded[0] != workVersion {
		return work{}, fmt.Errorf("a task is not in format %d, which this hostd reads; run the same version on every host", workVersion)
	}
	w, err := wire.Unmarshal[work](encoded[1:])
	valid := func(columns []column) bool {
		return len(columns) <= maxColumns && all(columns, func(c column) bool { return c.Affinity <= sitedb.AffinityReal })
	}
	if err == nil && (!all(w.Sent, func(t sentTable) bool {
		return len(t.Columns) > 0 && valid(t.Columns) && all(t.Lookup.Columns, func(i int) bool { return 0 <= i && i < len(t.Columns) })
	}) ||
		!all(w.Subqueries, func(s subquery) bool {
			return 0 <= s.Host && s.Host <= len(s.Params) && 0 <= s.MaxRows &&
				all(s.Folds, func(f fold) bool { return f < foldKinds }) && all(s.Reads, func(r read) bool { return valid(r.Columns) })
		})) {
		err = errors.New("a field is out of range")
	}
	if err != nil {
		return work{}, fmt.Errorf("a task is corrupt: %w", err)
	}
	return w, nil
}

// maxColumns is SQLite's limit for a table.
const maxColumns = 2000

// Run does a task's work at the site called host, and writes a batch for each
// subquery to w. It returns how many rows they hold.
func Run(ctx context.Context, snapshot *sitedb.Snapshot, host string, encoded []byte, w io.Writer) (rows int64, err error) {
	task, err := decodeWork(encoded)
	if err != nil {
		return 0, err
	}
	site := &site{Snapshot: snapshot, sent: task.Sent}
	for _, table := range task.Sent {
		if err := site.receive(table); err != nil {
			return 0, err
		}
	}
	for _, sub := range task.Subqueries {
		if sub.Host > 0 {
			sub.Params[sub.Host-1] = sitedb.Text(host)
		}
		if sub.Grouped != "" && snapshot.Postgres() {
			sub.SQL, sub.Folds = sub.Grouped, nil
		}
		n, err := site.answer(sub, w)
		if err != nil {
			return 0, err
		}
		rows += n
	}
	return rows, context.Cause(ctx)
}

type site struct {
	*sitedb.Snapshot
	sent   []sentTable
	recast int // tables copied so far to give them their declared types
}

// stream is a batch.Reader or a sitedb.Rows.
type stream interface {
	Next() bool
	Row() []sitedb.Value
	Err() error
}

func (s *site) load(name string, columns []column, by sitedb.Lookup, from stream) error {
	var rows iter.Seq[[]sitedb.Value] = func(yield func([]sitedb.Value) bool) {
		for from.Next() && yield(from.Row()) {
		}
	}
	if err := s.LookupTable(name, siteColumns(columns), by, rows); err != nil {
		return err
	}
	return from.Err()
}

func (s *site) receive(table sentTable) error {
	r, err := batch.NewReader(bytes.NewReader(table.Batch))
	if err != nil {
		return err
	}
	return s.load(table.Name, table.Columns, table.Lookup, r)
}

func (s *site) answer(sub subquery, to io.Writer) (int64, error) {
	sql, err := s.conform(sub)
	if err != nil {
		return 0, err
	}
	rows, err := s.Query(sql, sub.Params...)
	if err != nil {
		return 0, err
	}
	defer func() { _ = rows.Close() }()
	if sub.MaxRows > 0 {
		return probe(rows, sub.MaxRows, to)
	}
	width := rows.Stmt().ColumnCount()
	w := batch.NewWriter(to, width)
	switch len(sub.Folds) {
	case 0:
		for err == nil && rows.Next() {
			err = w.Write(rows.Row())
		}
	case width:
		folder, current := newFolder(sub.Folds, w.Write), statementRow{rows.Stmt()}
		for err == nil && rows.Next() {
			err = folder.add(current)
		}
		if err == nil {
			err = folder.flush()
		}
	default:
		err = fmt.Errorf("a task is corrupt: %d folds for %d columns", len(sub.Folds), width)
	}
	if err = cmp.Or(err, rows.Err()); err != nil {
		return 0, err
	}
	return w.Rows(), w.Close()
}

// probe writes the rows only if they are few.
func probe(rows *sitedb.Rows, most int64, to io.Writer) (int64, error) {
	var held bytes.Buffer
	w := batch.NewWriter(&held, rows.Stmt().ColumnCount())
	for rows.Next() {
		if w.Rows() == most || held.Len() > maxInputBytes {
			return 0, batch.NewWriter(to, 0).Close()
		}
		if err := w.Write(rows.Row()); err != nil {
			return 0, err
		}
	}
	if err := cmp.Or(rows.Err(), w.Close()); err != nil {
		return 0, err
	}
	_, err := held.WriteTo(to)
	return w.Rows(), err
}
