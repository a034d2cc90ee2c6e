package sitedb

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/sqltext"
)

type txMode uint8

const (
	reading  txMode = iota
	glancing        // reading, by a caller that discards what it saw if verify fails
	writing
	writingUnsynced
	autocommit // no transaction: a script brings its own
)

// transaction is an engine's side of Tx.
type transaction interface {
	// run executes one statement and gives its rows, if it has columns, to result
	// unless that is nil. Untrusted statements come with their actor and overlay.
	run(ctx context.Context, s sqltext.Statement, args []Value, who caller, result func(*Rows) error) (changed int64, err error)
	query(sql string, args []Value) (*Rows, error)
	insert(table string, columns []string, rows iter.Seq[[]Value], who caller) error
	estimateRows(t *Table) (int64, error)
	schema() (*Schema, error)
	// audit reports a breach of the policy that could not be seen beforehand.
	audit(who caller) error
	// verify fails with ErrLocked if what was read may not have been one state.
	verify() error
	// active is false once the database has ended the transaction.
	active() bool
	commit() error
	// end rolls back what was not committed, and releases the connection. After a
	// panic the connection is not intact.
	end(intact bool)
}

// caller is whoever supplied a statement. The zero caller is trusted.
type caller struct {
	actor   actor
	overlay *overlay
}

func (m txMode) reads() bool { return m < writing }

func (db *DB) caller(a actor) caller { return caller{a, db.overlay.Load()} }

// Tx is a trusted transaction: its SQL is in the database's own dialect, with ?
// for parameters, and no policy applies.
type Tx struct {
	ctx       context.Context
	inner     transaction
	dialect   sqltext.Dialect
	open      openRows
	notify    bool
	confirmed bool
}

// Inspect runs fn on one snapshot of the database. It holds up no writer.
func (db *DB) Inspect(ctx context.Context, fn func(*Tx) error) error {
	return db.transact(ctx, reading, lockPatience, fn)
}

// Glance is Inspect for an fn that can run twice, or that calls Confirm before it has
// any effect. It may spare a file in rollback mode from being copied.
func (db *DB) Glance(ctx context.Context, fn func(*Tx) error) error {
	if err := db.transact(ctx, glancing, lockPatience, fn); !errors.Is(err, errChanged) {
		return err
	}
	return db.transact(ctx, reading, lockPatience, fn)
}

// Update runs fn in a write transaction, and commits it unless fn fails.
func (db *DB) Update(ctx context.Context, fn func(*Tx) error) error {
	return db.update(ctx, writing, lockPatience, fn)
}

// UpdateUnsynced is Update without the wait for the disk: a power cut may undo it.
func (db *DB) UpdateUnsynced(ctx context.Context, fn func(*Tx) error) error {
	return db.update(ctx, writingUnsynced, lockPatience, fn)
}

func (db *DB) update(ctx context.Context, mode txMode, patience time.Duration, fn func(*Tx) error) error {
	if !db.Postgres() {
		if err := acquire(ctx, db.writer, patience); err != nil {
			return err
		}
		defer func() { <-db.writer }()
	}
	return db.transact(ctx, mode, patience, fn)
}

func (db *DB) transact(ctx context.Context, mode txMode, patience time.Duration, fn func(*Tx) error) (err error) {
	defer Guard(&err)
	inner, err := db.engine.begin(ctx, mode, patience)
	if err != nil {
		return err
	}
	tx := &Tx{ctx: ctx, inner: inner, dialect: db.dialect()}
	intact := false
	defer func() {
		inner.end(intact && !errors.Is(err, ErrMemory))
		if tx.notify && (err == nil || mode == autocommit) {
			db.notify()
		}
	}()
	err = fn(tx)
	tx.open.close()
	if !tx.confirmed {
		if err = cmp.Or(inner.verify(), err); err == nil {
			err = inner.commit()
		}
	}
	intact = true
	return Explain(err)
}

func (db *DB) dialect() sqltext.Dialect {
	if db.Postgres() {
		return sqltext.Postgres
	}
	return sqltext.SQLite
}

// PadWithNulls gives a statement NULL for each parameter after its last value.
func (db *DB) PadWithNulls(s *Statement) {
	missing := min(sqltext.CountParameters(s.SQL, db.dialect()), MaxParams) - len(s.Args)
	s.Args = append(s.Args, make([]Value, max(0, missing))...)
}

// Exec runs a statement, or several that have no parameters, and returns the rows changed.
func (tx *Tx) Exec(sql string, args ...Value) (changed int64, err error) {
	return tx.runAll(tx.ctx, Statement{sql, args}, caller{})
}

func (tx *Tx) runAll(ctx context.Context, s Statement, who caller) (changed int64, err error) {
	parts := sqltext.Split(s.SQL, tx.dialect)
	if len(parts) > 1 && len(s.Args) > 0 {
		return 0, errSeveralStatements
	}
	for _, part := range parts {
		n, err := tx.inner.run(ctx, part, s.Args, who, nil)
		if err != nil {
			return 0, err
		}
		changed += n
	}
	return changed, nil
}

// Query runs a statement that gives rows. On PostgreSQL, close them before the next call.
func (tx *Tx) Query(sql string, args ...Value) (*Rows, error) {
	return tx.open.add(tx.inner.query(sql, args))
}

func (tx *Tx) each(sql string, args []Value, fn func(row []Value)) error {
	rows, err := tx.inner.query(sql, args)
	if err != nil {
		return err
	}
	return rows.each(fn)
}

// Insert adds rows in bulk to a table, whose name is already quoted.
func (tx *Tx) Insert(nativeTable string, columns []string, rows iter.Seq[[]Value]) error {
	return tx.inner.insert(nativeTable, columns, rows, caller{})
}

// Schema describes the exposed tables as this transaction sees them.
func (tx *Tx) Schema() (*Schema, error) { return tx.inner.schema() }

// SQLite returns the connection, or nil on PostgreSQL.
func (tx *Tx) SQLite() *sqlite3.Conn {
	if t, ok := tx.inner.(*sqliteTx); ok {
		return t.conn.Conn
	}
	return nil
}

// Postgres returns the connection, or nil on SQLite.
func (tx *Tx) Postgres() *pgx.Conn {
	if t, ok := tx.inner.(*postgresTx); ok {
		return t.conn.Conn()
	}
	return nil
}

// Confirm ends a reading transaction, and fails unless all that it read was of one state.
func (tx *Tx) Confirm() error {
	tx.open.close()
	err := tx.inner.verify()
	if err == nil {
		err = tx.inner.commit()
	}
	tx.confirmed = err == nil
	return err
}

// Notify has the commit close the channel that DB.Changed returns.
func (tx *Tx) Notify() { tx.notify = true }
