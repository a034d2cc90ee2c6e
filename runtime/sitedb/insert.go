package sitedb

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/ncruces/go-sqlite3"
)

// insertBatch is the number of rows per INSERT in bulk loads, which halves the cost of each.
const insertBatch = 64

func (c *conn) insert(table string, columns []string, rows iter.Seq[[]Value], p *policy) error {
	width := len(columns)
	batch := make([]Value, 0, width*min(insertBatch, MaxParams/width))
	tuple := "(" + strings.Repeat("?,", width-1) + "?)"
	one := &inserter{conn: c, policy: p, sql: fmt.Sprintf("INSERT INTO %s (%s) VALUES %s", table, quoteNames(columns), tuple)}
	many := &inserter{conn: c, policy: p, sql: one.sql + strings.Repeat(","+tuple, cap(batch)/width-1)}
	defer one.close()
	defer many.close()
	var done int64
	flush := func() error {
		if len(batch) == cap(batch) {
			err := many.run(batch)
			if err == nil {
				done += int64(len(batch) / width)
				return nil
			}
			if !errors.Is(err, sqlite3.CONSTRAINT) && !errors.Is(err, sqlite3.MISMATCH) || c.GetAutocommit() {
				return err
			}
			// One by one, to find the row at fault.
		}
		for row := range slices.Chunk(batch, width) {
			if err := one.run(row); err != nil {
				return &rowError{index: done, error: err}
			}
			done++
		}
		return nil
	}
	for row := range rows {
		if len(row) != width {
			return fmt.Errorf("a row of %d values does not fit the %d columns of %s", len(row), width, table)
		}
		if batch = append(batch, row...); len(batch) == cap(batch) {
			if err := flush(); err != nil {
				return err
			}
			batch = batch[:0]
		}
	}
	return flush()
}

// An inserter holds its statement for a whole load. Parameters keep their values
// between runs, and columns repeat themselves, so it binds only those that differ.
type inserter struct {
	conn   *conn
	policy *policy
	sql    string

	statement *statement
	bound     []Value
}

func (in *inserter) run(args []Value) (err error) {
	if in.statement == nil {
		if in.statement, err = in.conn.prepare(in.sql, in.policy); err != nil {
			return err
		}
		in.bound = make([]Value, len(args))
	}
	for i, v := range args {
		if v != in.bound[i] {
			if err := v.Bind(in.statement.Stmt, i+1); err != nil {
				return Explain(err)
			}
			in.bound[i] = v
		}
	}
	_, err = (&sqliteCursor{conn: in.conn, statement: in.statement, policy: in.policy}).next()
	_ = in.statement.Reset() // it only repeats err
	return err
}

func (in *inserter) close() {
	if in.statement != nil {
		in.conn.release(in.statement)
	}
}

// rowError blames one row of a bulk insert, counted from 0.
type rowError struct {
	error
	index int64
}

func (e *rowError) Unwrap() error { return e.error }
