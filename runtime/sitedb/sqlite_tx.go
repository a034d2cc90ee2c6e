package sitedb

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/sqltext"
)

type sqliteTx struct {
	file *sqliteFile
	mode txMode
	pool *pool
	conn *conn

	glimpse *glimpse // if it reads the file with no lock
	spoiled bool     // a script changed the connection's settings
}

func (t *sqliteTx) start(state fileState, patience time.Duration) error {
	steps := []string{"BEGIN"}
	if !t.mode.reads() {
		if err := t.conn.BusyTimeout(patience); err != nil {
			return err
		}
		steps = []string{"PRAGMA synchronous=EXTRA", "BEGIN IMMEDIATE"}
		if t.mode == writingUnsynced && state == direct { // without WAL that would risk the file
			steps[0] = "PRAGMA synchronous=NORMAL"
		}
		if t.mode == autocommit {
			steps = steps[:1]
		}
	}
	for _, sql := range steps {
		if err := t.conn.do(sql); err != nil {
			return err
		}
	}
	return t.loadCatalog(true) // the first read also pins the snapshot
}

func (t *sqliteTx) schema() (*Schema, error) {
	if !t.mode.reads() {
		if err := t.loadCatalog(false); err != nil {
			return nil, err
		}
	}
	return t.conn.catalog.schema, nil
}

var changingVerbs = []string{"INSERT", "UPDATE", "DELETE", "REPLACE", "WITH"}

func (t *sqliteTx) run(ctx context.Context, s sqltext.Statement, args []Value, who caller, result func(*Rows) error) (int64, error) {
	c := t.conn
	defer c.SetInterrupt(c.SetInterrupt(ctx))
	p := c.policyFor(who, t.file.config)
	if s.Verb == "VACUUM" && who.actor == owner && t.file.config.unrestricted() {
		p = nil // it copies Sojourn's tables too
	}
	defer func() { t.spoiled = t.spoiled || p != nil && p.alteredConn }()
	before := c.TotalChanges()
	rows, err := c.query(s.SQL, args, p)
	if err == nil {
		err = deliver(rows, result)
	}
	if err != nil || c.TotalChanges() == before || !slices.Contains(changingVerbs, s.Verb) {
		return 0, err
	}
	return c.Changes(), nil // which leaves out the work of triggers
}

func (t *sqliteTx) query(sql string, args []Value) (*Rows, error) {
	return t.conn.query(sql, args, nil)
}

func (t *sqliteTx) insert(table string, columns []string, rows iter.Seq[[]Value], who caller) error {
	return t.conn.insert(table, columns, rows, t.conn.policyFor(who, t.file.config))
}

func (t *sqliteTx) estimateRows(table *Table) (int64, error) {
	if table.View || table.Virtual {
		return 0, nil
	}
	// A small table is counted, since its rowids may be sparse.
	const small = 1000
	n, err := t.conn.integer(fmt.Sprintf("SELECT count(*) FROM (SELECT 1 FROM %s LIMIT %d)", table.Native, small))
	if err != nil || n < small {
		return n, err
	}
	pages, err := t.conn.integer("PRAGMA page_count")
	if err != nil || !table.RowID {
		return max(small, pages*20), err
	}
	n, err = t.conn.integer(fmt.Sprintf("SELECT (SELECT max(_rowid_) FROM %[1]s) - (SELECT min(_rowid_) FROM %[1]s) + 1", table.Native))
	return max(small, min(n, pages*400)), err
}

func (t *sqliteTx) audit(caller) error { return nil }

func (t *sqliteTx) verify() error {
	if t.glimpse != nil && !t.glimpse.holds() {
		t.spoiled = true
		t.file.catalog.Store(nil)
		t.file.replica.noteConflict()
		return errChanged
	}
	return nil
}

func (t *sqliteTx) active() bool { return !t.conn.GetAutocommit() }

func (t *sqliteTx) commit() error {
	if t.mode == autocommit {
		return nil
	}
	// Once it has begun, a commit must report what it did, not that its caller left.
	defer t.conn.SetInterrupt(t.conn.SetInterrupt(context.Background()))
	return t.conn.do("COMMIT")
}

func (t *sqliteTx) end(intact bool) {
	t.conn.broken = !intact || t.spoiled
	t.pool.give(t.conn)
	t.glimpse.close()
}
