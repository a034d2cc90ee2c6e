package sitedb

import (
	"cmp"
	"iter"
	"slices"

	"github.com/ncruces/go-sqlite3"
)

// cursor is a database's side of Rows.
type cursor interface {
	columns() []string
	next() (bool, error)
	read(row []Value) []Value // appends the current row
	close() error
}

// Rows streams the result of a statement. It closes itself after the last row,
// and at the latest with its snapshot or transaction.
type Rows struct {
	cursor cursor     // nil once closed
	stmt   *statement // nil for PostgreSQL's own rows
	names  []string
	row    []Value
	err    error
	quiet  bool // nobody will ask for the names
}

// Columns returns the names of the result's columns.
func (r *Rows) Columns() []string {
	if r.names == nil && r.cursor != nil {
		r.names = r.cursor.columns()
	}
	return r.names
}

// Next moves to the next row. After it returns false, check Err.
func (r *Rows) Next() bool {
	if r.cursor == nil {
		return false
	}
	more, err := r.cursor.next()
	if !more {
		r.err = err
		_ = r.Close()
	}
	return more
}

// Row returns the current row, in a slice that the next call reuses.
func (r *Rows) Row() []Value {
	r.row = r.cursor.read(r.row[:0])
	return r.row
}

// Stmt gives access to the current row without copies. It is nil in a
// transaction on PostgreSQL, and never in a Snapshot.
func (r *Rows) Stmt() *sqlite3.Stmt {
	if r.stmt == nil {
		return nil
	}
	return r.stmt.Stmt
}

// Err returns what ended the rows early, if anything did.
func (r *Rows) Err() error { return r.err }

// Close releases the rows and returns Err.
func (r *Rows) Close() error {
	if r.cursor != nil {
		if !r.quiet {
			r.Columns()
		}
		r.err = cmp.Or(r.err, r.cursor.close())
		r.cursor = nil
	}
	return r.err
}

// each calls fn, unless it is nil, for every remaining row.
func (r *Rows) each(fn func(row []Value)) error {
	r.quiet = true
	for r.Next() {
		if fn != nil {
			fn(r.Row())
		}
	}
	return r.err
}

// all yields the remaining rows.
func (r *Rows) all() iter.Seq[[]Value] {
	return func(yield func([]Value) bool) {
		for r.Next() && yield(r.Row()) {
		}
	}
}

// openRows remembers Rows that their user may leave open.
type openRows []*Rows

func (o *openRows) add(r *Rows, err error) (*Rows, error) {
	if err == nil {
		*o = append(slices.DeleteFunc(*o, func(r *Rows) bool { return r.cursor == nil }), r)
	}
	return r, err
}

func (o *openRows) close() {
	for _, r := range *o {
		_ = r.Close()
	}
	*o = nil
}
