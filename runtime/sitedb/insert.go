package sitedb

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/ncruces/go-sqlite3"
)

// insertBatch is the number of rows per INSERT in bulk loads.
const insertBatch = 64

// insert adds rows many to a statement, which halves the cost of each.
func (c *conn) insert(table string, columns []string, rows iter.Seq[[]Value], p *policy) error {
	width := len(columns)
	batch := make([]Value, 0, width*min(insertBatch, MaxParams/width))
	tuple := "(" + strings.Repeat("?,", width-1) + "?)"
	head := fmt.Sprintf("INSERT INTO %s (%s) VALUES %s", table, quoteNames(columns), tuple)
	full := head + strings.Repeat(","+tuple, cap(batch)/width-1)
	// Held for the whole load, since the cache would clear every parameter after each use.
	held := map[string]*statement{}
	defer func() {
		for _, s := range held {
			c.release(s)
		}
	}()
	run := func(sql string, args []Value) (err error) {
		s := held[sql]
		if s == nil {
			if s, err = c.prepare(sql, p); err != nil {
				return err
			}
			held[sql] = s
		}
		if err := BindAll(s.Stmt, args); err != nil {
			return Explain(err)
		}
		_, err = (&sqliteCursor{conn: c, statement: s, policy: p}).next()
		_ = s.Reset() // it only repeats err
		return err
	}
	var done int64
	flush := func() error {
		if len(batch) == cap(batch) {
			err := run(full, batch)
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
			if err := run(head, row); err != nil {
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

// rowError blames one row of a bulk insert, counted from 0.
type rowError struct {
	error
	index int64
}

func (e *rowError) Unwrap() error { return e.error }
