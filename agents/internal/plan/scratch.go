package plan

import (
	"context"
	"slices"
	"strings"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// A scratch is a private database. It spills to a temporary file, which has no
// name and so vanishes with the connection or the process.
type scratch struct {
	*sqlite3.Conn
	stored int // bytes, roughly
}

const (
	maxIdleScratches = 4
	// A scratch that has held more than this is closed, to give back its memory and its file.
	maxReusedBytes = 1 << 20
	// Rows are inserted about this many values at a time.
	valuesPerInsert = 256
)

var idleScratches = make(chan *sqlite3.Conn, maxIdleScratches)

func withScratch(ctx context.Context, fn func(*scratch) error) (err error) {
	db := &scratch{}
	select {
	case db.Conn = <-idleScratches:
	default:
		if db.Conn, err = sitedb.OpenScratch(""); err != nil {
			return err
		}
	}
	reusable := false
	defer func() {
		if err = sitedb.Explain(err); err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		db.release(reusable)
	}()
	defer sitedb.Guard(&err)
	db.SetInterrupt(ctx)
	err = fn(db)
	reusable = db.stored <= maxReusedBytes
	return err
}

func (db *scratch) release(reusable bool) {
	var failed error
	defer func() {
		if reusable {
			select {
			case idleScratches <- db.Conn:
				return
			default:
			}
		}
		_ = sitedb.CloseConn(db.Conn)
	}()
	defer sitedb.Guard(&failed)
	clean := reusable
	reusable = false
	db.SetInterrupt(context.Background())
	for _, stmt := range slices.Collect(db.Stmts()) {
		_ = stmt.Close()
	}
	reusable = clean && (db.GetAutocommit() || db.Exec("ROLLBACK") == nil)
}

func (db *scratch) query(sql string, params []sitedb.Value, emit func([]sitedb.Value) error) error {
	stmt, _, err := db.Prepare(sql)
	if err != nil {
		return err
	}
	if err := sitedb.BindAll(stmt, params); err != nil {
		return err
	}
	row := make([]sitedb.Value, stmt.ColumnCount())
	for stmt.Step() {
		for i := range row {
			row[i] = sitedb.ColumnValue(stmt, i)
		}
		if err := emit(row); err != nil {
			return err
		}
	}
	return stmt.Err()
}

// A loader fills one scratch table.
type loader struct {
	db      *scratch
	table   *sqlast.Table
	pending []sitedb.Value
	bytes   int
	stmt    *sqlite3.Stmt // for as many values as it has parameters
}

// create makes a table that lasts until the scratch is released.
func (db *scratch) create(table *sqlast.Table) (*loader, error) {
	var sql strings.Builder
	if db.GetAutocommit() {
		sql.WriteString("BEGIN; ")
	}
	sql.WriteString("CREATE TABLE " + table.Name + " (")
	for i, c := range table.Columns {
		if i > 0 {
			sql.WriteString(", ")
		}
		sql.WriteString(c.Name + " " + c.Affinity.String())
		if collation := columnOf(c).Collation; collation != "" {
			sql.WriteString(" COLLATE " + sqlast.Quote(collation))
		}
	}
	return &loader{db: db, table: table}, db.Exec(sql.String() + ")")
}

func (l *loader) insert(row []sitedb.Value) error {
	l.pending = append(l.pending, row...)
	for _, v := range row {
		l.bytes += 8 + len(v.Text())
	}
	if len(l.pending) < valuesPerInsert && l.bytes < maxReusedBytes {
		return nil
	}
	return l.flush()
}

func (l *loader) flush() (err error) {
	if len(l.pending) == 0 {
		return nil
	}
	if l.stmt == nil || l.stmt.BindCount() != len(l.pending) {
		_ = l.stmt.Close()
		width := len(l.table.Columns)
		tuple := ",(?" + strings.Repeat(",?", width-1) + ")"
		if l.stmt, _, err = l.db.Prepare("INSERT INTO " + l.table.Name + " VALUES " + strings.Repeat(tuple, len(l.pending)/width)[1:]); err != nil {
			return err
		}
	}
	if err := sitedb.BindAll(l.stmt, l.pending); err != nil {
		return err
	}
	l.db.stored += l.bytes
	l.pending, l.bytes = l.pending[:0], 0
	return l.stmt.Exec()
}
