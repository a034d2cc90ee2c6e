package sitedb

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/ext/fts5"
	"github.com/ncruces/go-sqlite3/ext/rtree"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/sqltext"
)

const (
	heapLimit = 256 << 20 // per connection

	// lockPatience is how long one attempt waits before it gives ErrLocked.
	lockPatience = time.Second

	maxCachedStatements = 128
	maxCachedSQL        = 128 << 10

	// MaxParams is the most parameters that SQLite takes in one statement.
	MaxParams = 32766
)

// OpenScratch opens a private SQLite database. With no path it is temporary: it
// spills to disk as it grows and vanishes when closed. Otherwise it is a WAL
// file whose last commits a power cut may undo.
func OpenScratch(path string) (*sqlite3.Conn, error) {
	if path == "" {
		return openSQLite("", "PRAGMA synchronous=OFF; PRAGMA cache_size=-32768")
	}
	return openSQLite(fileURI(path, "mode=rwc"), "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA cache_size=-16384")
}

func fileURI(path, query string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	path = "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")
	return (&url.URL{Scheme: "file", Path: path, RawQuery: query}).String()
}

func openSQLite(uri, pragmas string) (*sqlite3.Conn, error) {
	c, err := sqlite3.OpenContext(sqlite3.WithMaxMemory(context.Background(), heapLimit), uri)
	if err != nil {
		return nil, Explain(err)
	}
	// The library departs from SQLite's defaults in these two.
	const standard = "PRAGMA foreign_keys=OFF; PRAGMA trusted_schema=ON;"
	if err := cmp.Or(c.BusyTimeout(lockPatience), c.Exec(standard+pragmas)); err != nil {
		_ = c.Close()
		return nil, Explain(err)
	}
	return c, nil
}

// CloseConn closes a connection and its statements, even one that has run out of memory.
func CloseConn(c *sqlite3.Conn) error {
	for _, s := range slices.Collect(c.Stmts()) {
		_ = closeStatement(s) // it only repeats the statement's last error
	}
	return c.Close()
}

// A statement that panicked does so again as it closes. If that left the others open, the connection
// would stay open too, with its locks.
func closeStatement(s *sqlite3.Stmt) (err error) {
	defer Guard(&err)
	return s.Close()
}

// conn is a SQLite connection with a statement cache and an authorizer.
type conn struct {
	*sqlite3.Conn
	key        string // what it was opened for; a pool hands it out for that alone
	statements map[statementKey]*statement
	broken     bool // it must not be used again

	catalog *catalog // the schema that its statements were checked against
	overlay *overlay // likewise
	policy  *policy  // applies to the statement now being compiled or run; nil trusts it
	refusal error    // why the authorizer, or a foreign table, last said no
	foreign foreignTables
}

type statementKey struct {
	sql   string
	actor actor
}

type statement struct {
	*sqlite3.Stmt
	key      statementKey
	volatile bool
}

func openConn(key, uri, pragmas string) (*conn, error) {
	raw, err := openSQLite(uri, "")
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: raw, key: key, statements: map[statementKey]*statement{}}
	_, err = c.Config(sqlite3.DBCONFIG_DEFENSIVE, true)
	_, legacyErr := c.Config(sqlite3.DBCONFIG_DQS_DDL, true) // ALTER TABLE parses old definitions again
	err = errors.Join(err, legacyErr, fts5.Register(raw), rtree.Register(raw), c.SetAuthorizer(c.authorize))
	if err == nil {
		err = c.Exec(pragmas) // last: these read the schema, whose shadow tables only their modules know
	}
	if err != nil {
		c.close()
		return nil, Explain(err)
	}
	return c, nil
}

func (c *conn) close() { _ = CloseConn(c.Conn) }

// policyFor returns the policy for a caller's statements, or nil if it is trusted.
func (c *conn) policyFor(who caller, config Config) *policy {
	if who.overlay == nil {
		return nil
	}
	if c.overlay != who.overlay {
		c.overlay = who.overlay
		c.forgetStatements()
	}
	return &policy{actor: who.actor, config: config.appliedTo(who.actor), overlay: who.overlay, catalog: c.catalog}
}

func (c *conn) authorize(action sqlite3.AuthorizerActionCode, first, second, schema, within string) sqlite3.AuthorizerReturnCode {
	if c.policy != nil {
		if err := c.policy.authorize(action, first, second, schema, within); err != nil {
			c.refusal = err
			return sqlite3.AUTH_DENY
		}
	}
	return sqlite3.AUTH_OK
}

// explain prefers our own reason for a failure to SQLite's account of it.
func (c *conn) explain(err error) error {
	if err != nil && c.refusal != nil {
		err = c.refusal
	}
	c.refusal = nil
	return explainIn(c.GetInterrupt(), err)
}

// prepare takes a statement from the cache or compiles it, under p unless p is
// nil. The caller hands it back with release.
func (c *conn) prepare(sql string, p *policy) (*statement, error) {
	key := statementKey{sql: sql}
	if p != nil {
		key.actor = p.actor
	}
	if s := c.statements[key]; s != nil {
		delete(c.statements, key)
		return s, nil
	}
	if strings.Contains(sql, "\x00") {
		return nil, errors.New("the SQL contains a NUL character; pass such text as a parameter")
	}
	if p != nil {
		p.readVolatile = false
	}
	c.policy = p
	stmt, tail, err := c.Prepare(sql)
	c.policy = nil
	switch {
	case err != nil:
		return nil, c.explain(err)
	case stmt == nil:
		return nil, errors.New("the SQL is empty")
	case len(sqltext.Split(tail, sqltext.SQLite)) > 0:
		err = errSeveralStatements
	case p != nil:
		err = p.checkNames(sql)
	}
	if err != nil {
		_ = stmt.Close()
		return nil, err
	}
	return &statement{Stmt: stmt, key: key, volatile: p != nil && p.readVolatile}, nil
}

var errSeveralStatements = errors.New("give one statement at a time here")

func (c *conn) release(s *statement) {
	_ = s.Reset()
	if len(s.key.sql) > maxCachedSQL || c.statements[s.key] != nil {
		_ = s.Close()
		return
	}
	if len(c.statements) >= maxCachedStatements {
		for key, victim := range c.statements { // any will do
			_ = victim.Close()
			delete(c.statements, key)
			break
		}
	}
	_ = s.ClearBindings()
	c.statements[s.key] = s
}

func (c *conn) forgetStatements() {
	for _, s := range c.statements {
		_ = s.Close()
	}
	clear(c.statements)
}

func (c *conn) query(sql string, args []Value, p *policy) (*Rows, error) {
	s, err := c.prepare(sql, p)
	if err != nil {
		return nil, err
	}
	if err := bindExactly(s.Stmt, args); err != nil {
		c.release(s)
		return nil, Explain(err)
	}
	return &Rows{cursor: &sqliteCursor{conn: c, statement: s, policy: p}, stmt: s}, nil
}

// each runs trusted SQL and calls fn, unless it is nil, for every row.
func (c *conn) each(sql string, args []Value, fn func(row []Value)) error {
	rows, err := c.query(sql, args, nil)
	if err != nil {
		return err
	}
	return rows.each(fn)
}

func (c *conn) do(sql string) error { return c.each(sql, nil, nil) }

// integer runs trusted SQL that gives one number.
func (c *conn) integer(sql string) (n int64, err error) {
	err = c.each(sql, nil, func(row []Value) { n = row[0].Int() })
	return n, err
}

type sqliteCursor struct {
	conn      *conn
	statement *statement
	policy    *policy
	hints     scanHints
}

func (c *sqliteCursor) columns() []string {
	names := make([]string, c.statement.ColumnCount())
	for i := range names {
		names[i] = c.statement.ColumnName(i)
	}
	return names
}

func (c *sqliteCursor) next() (bool, error) {
	c.conn.policy = c.policy // a step may compile the statement again
	c.conn.foreign.hints = &c.hints
	more := c.statement.Step()
	c.conn.policy = nil
	if more {
		return true, nil
	}
	return false, c.conn.explain(c.statement.Err())
}

func (c *sqliteCursor) read(row []Value) []Value {
	for i := range c.statement.DataCount() {
		row = append(row, ColumnValue(c.statement.Stmt, i))
	}
	return row
}

func (c *sqliteCursor) close() error {
	c.conn.release(c.statement)
	return nil
}
