// Package lite runs statements for the rest of view: on its private SQLite files, and in a site's
// trusted transactions.
package lite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// Conn is a connection that keeps its statements prepared.
type Conn struct {
	*sqlite3.Conn
	statements map[string]*sqlite3.Stmt
	inserters  map[string]*Inserter
	inside     bool // of Transact
}

// Open opens or makes the file at path, with a page cache of that many MiB.
func Open(path string, cache int) (*Conn, error) {
	conn, err := sitedb.OpenScratch(path)
	if err != nil {
		return nil, err
	}
	c := &Conn{Conn: conn, statements: map[string]*sqlite3.Stmt{}, inserters: map[string]*Inserter{}}
	if err := c.Exec(fmt.Sprintf("PRAGMA cache_size = -%d; PRAGMA journal_size_limit = %d", cache<<10, 64<<20)); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Remove deletes a closed database.
func Remove(path string) error {
	var errs []error
	for _, suffix := range []string{"-wal", "-shm", ""} {
		if err := os.Remove(path + suffix); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// Damaged reports whether err says that a file is not a sound database.
func Damaged(err error) bool {
	return errors.Is(err, sqlite3.CORRUPT) || errors.Is(err, sqlite3.NOTADB)
}

// Forget drops the prepared statements.
func (c *Conn) Forget() {
	for _, s := range c.statements {
		_ = s.Close() // It only repeats the statement's last error.
	}
	clear(c.statements)
	clear(c.inserters)
}

// Close closes the connection.
func (c *Conn) Close() error {
	clear(c.statements)
	return sitedb.CloseConn(c.Conn)
}

// Statement returns sql prepared, with args bound. Arguments that sql has no place for are ignored.
func (c *Conn) Statement(sql string, args ...sitedb.Value) (*sqlite3.Stmt, error) {
	// Some errors end the transaction, and what followed would then commit by itself.
	if c.inside && c.GetAutocommit() {
		return nil, sqlite3.ABORT
	}
	s := c.statements[sql]
	if s == nil {
		var err error
		if s, _, err = c.Prepare(sql); err != nil {
			return nil, err
		}
		c.statements[sql] = s
	}
	for i, v := range args[:min(len(args), s.BindCount())] {
		if err := v.Bind(s, i+1); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Run runs a statement that returns nothing.
func (c *Conn) Run(sql string, args ...sitedb.Value) error {
	s, err := c.Statement(sql, args...)
	if err != nil {
		return err
	}
	return s.Exec()
}

// Alone is Run outside Transact.
func (c *Conn) Alone(sql string, args ...sitedb.Value) (err error) {
	defer sitedb.Guard(&err)
	return c.Run(sql, args...)
}

// Each calls fn on each row of a query.
func (c *Conn) Each(fn func(*sqlite3.Stmt) error, sql string, args ...sitedb.Value) error {
	s, err := c.Statement(sql, args...)
	if err != nil {
		return err
	}
	for err == nil && s.Step() {
		err = fn(s)
	}
	return cmp.Or(err, s.Err(), s.Reset())
}

// Value returns the first column of a query's only row, or NULL if there is none.
func (c *Conn) Value(sql string, args ...sitedb.Value) (v sitedb.Value, err error) {
	err = c.Each(func(s *sqlite3.Stmt) error {
		v = sitedb.ColumnValue(s, 0)
		return nil
	}, sql, args...)
	return v, err
}

// Transact runs fn in a transaction, which it commits unless fn fails.
func (c *Conn) Transact(fn func() error) (err error) {
	defer sitedb.Guard(&err)
	if err := c.Run("BEGIN"); err != nil {
		return err
	}
	c.inside = true
	defer func() { c.inside = false }()
	if err = fn(); err == nil {
		err = c.Run("COMMIT")
	}
	if err != nil && !c.GetAutocommit() {
		defer c.SetInterrupt(c.SetInterrupt(context.Background()))
		err = errors.Join(err, c.Run("ROLLBACK"))
	}
	return err
}

// AppendRow appends the exact encoding of some values.
func AppendRow(b []byte, row []sitedb.Value) []byte {
	for _, v := range row {
		b = v.Append(b)
	}
	return b
}

// ReadRow appends to row the values that AppendRow encoded.
func ReadRow(row []sitedb.Value, b []byte) ([]sitedb.Value, error) {
	for len(b) > 0 {
		v, rest, err := sitedb.ReadValue(b)
		if err != nil {
			return nil, err
		}
		row, b = append(row, v), rest
	}
	return row, nil
}
