package sitedb

import (
	"cmp"
	"context"
	"errors"
	"slices"
)

// Snapshot is one state of the database, for untrusted SELECTs in SQLite's
// dialect. It is not safe for concurrent use.
type Snapshot struct {
	ctx    context.Context
	db     *DB
	tx     transaction
	conn   *conn // where its statements run: tx's own, or one whose tables are all foreign
	policy *policy
	schema *Schema

	version  string // from before it began
	volatile bool
	open     openRows
	others   map[*DB]*Snapshot // of mounted tables, opened when first read
	spool    spool
	temps    []string
}

// mergedSchema remembers a site's schema with its mounted tables.
type mergedSchema struct {
	own     *Schema
	mounted []*Table
	all     *Schema
}

// Read calls fn with a snapshot. If it fails, discard the rows that fn saw.
func (db *DB) Read(ctx context.Context, fn func(*Snapshot) error) error {
	version, _ := db.Version(ctx)
	return db.read(ctx, glancing, func(s *Snapshot) error {
		s.version = version
		return fn(s)
	})
}

// Select is Read for one SELECT, at half the cost. It may call consume a second time, to start afresh.
func (db *DB) Select(ctx context.Context, statement Statement, consume func(*Rows) error) error {
	attempt := func(s *Snapshot) error {
		rows, err := s.Query(statement.SQL, statement.Args...)
		if err != nil {
			return err
		}
		return cmp.Or(consume(rows), rows.Close())
	}
	if err := db.read(ctx, glancing, attempt); !errors.Is(err, errChanged) {
		return err
	}
	return db.read(ctx, reading, attempt)
}

// Query is Select for a small result, which it collects.
func (db *DB) Query(ctx context.Context, sql string, args ...Value) (columns []string, all [][]Value, err error) {
	err = db.Select(ctx, Statement{sql, args}, func(rows *Rows) error {
		for columns, all = rows.Columns(), nil; rows.Next(); {
			all = append(all, slices.Clone(rows.Row()))
		}
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	return columns, all, nil
}

func (db *DB) read(ctx context.Context, mode txMode, fn func(*Snapshot) error) (err error) {
	ctx, cancel := withDeadline(ctx)
	defer cancel()
	if err := acquire(ctx, db.readers, statementDeadline); err != nil {
		return err
	}
	defer func() { <-db.readers }()

	defer Guard(&err)
	s, err := db.snapshot(ctx, mode)
	if err != nil {
		return err
	}
	intact := false
	defer func() { s.end(intact && !errors.Is(err, ErrMemory)) }()
	err = fn(s)
	s.open.close()
	err = cmp.Or(s.verify(), err)
	intact = true
	return Explain(err)
}

// Schema describes the tables that Read can see.
func (db *DB) Schema(ctx context.Context) (schema *Schema, err error) {
	own := emptyCatalog.schema
	if !db.unborn() {
		err = db.Glance(ctx, func(tx *Tx) (err error) {
			own, err = tx.Schema()
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	schema, _, err = db.withMounts(ctx, own, db.overlay.Load())
	return schema, err
}

// withMounts adds mounted tables to a site's own, and says where each comes from.
func (db *DB) withMounts(ctx context.Context, own *Schema, o *overlay) (*Schema, map[*Table]*DB, error) {
	var mounted []*Table
	origins := map[*Table]*DB{}
	for _, m := range o.elsewhere {
		t, err := m.describe(ctx)
		if err != nil {
			return nil, nil, err
		}
		if t != nil && own.Table(t.Name) == nil {
			mounted, origins[t] = append(mounted, t), m.from
		}
	}
	if len(mounted) == 0 {
		return own, nil, nil
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.merged.own != own || !slices.Equal(db.merged.mounted, mounted) {
		db.merged = mergedSchema{own, mounted, newSchema(slices.Concat(own.Tables, mounted))}
	}
	return db.merged.all, origins, nil
}

func (db *DB) snapshot(ctx context.Context, mode txMode) (_ *Snapshot, err error) {
	s := &Snapshot{ctx: ctx, db: db}
	o := db.overlay.Load()
	if s.tx, err = db.engine.begin(ctx, mode, lockPatience); err != nil {
		return nil, err
	}
	if err := s.connect(o); err != nil {
		s.end(false)
		return nil, err
	}
	return s, nil
}

// connect finds the snapshot a SQLite connection that has all its tables.
func (s *Snapshot) connect(o *overlay) error {
	own, err := s.tx.schema()
	if err != nil {
		return err
	}
	schema, origins, err := s.db.withMounts(s.ctx, own, o)
	if err != nil {
		return err
	}
	s.schema = schema
	switch tx := s.tx.(type) {
	case *sqliteTx:
		s.conn = tx.conn
	case *postgresTx:
		if s.conn, err = tx.frontEnd(); err != nil {
			return err
		}
	}
	s.conn.foreign.snapshot = s
	s.policy = s.conn.policyFor(caller{reader, o}, s.db.config)
	return s.conn.offerForeign(schema, func(t *Table) *DB {
		if origins[t] == nil && s.db.Postgres() {
			return s.db
		}
		return origins[t]
	})
}

func (s *Snapshot) verify() error {
	err := s.tx.verify()
	for _, other := range s.others {
		err = cmp.Or(err, other.verify())
	}
	return err
}

// end rolls back, which also drops the temporary tables.
func (s *Snapshot) end(intact bool) {
	if intact {
		s.open.close()
	}
	if c := s.conn; c != nil {
		c.foreign.snapshot = nil
		if tx, ok := s.tx.(*postgresTx); ok {
			c.broken = !intact
			tx.server.frontEnds.give(c)
		}
	}
	s.tx.end(intact)
	for _, other := range s.others {
		other.end(intact)
	}
	s.spool.close()
}

// of returns the snapshot in which to read the tables of db.
func (s *Snapshot) of(db *DB) (*Snapshot, error) {
	if db == s.db {
		return s, nil
	}
	if s.others[db] == nil {
		other, err := db.snapshot(s.ctx, reading)
		if err != nil {
			return nil, err
		}
		if s.others == nil {
			s.others = map[*DB]*Snapshot{}
		}
		s.others[db] = other
	}
	return s.others[db], nil
}

// Query starts one SELECT. Several may be open at once.
func (s *Snapshot) Query(sql string, args ...Value) (*Rows, error) {
	rows, err := s.conn.query(sql, args, s.policy)
	if err != nil {
		return nil, err
	}
	if !rows.stmt.ReadOnly() || rows.stmt.ColumnCount() == 0 {
		_ = rows.Close()
		return nil, errNotSelect
	}
	s.volatile = s.volatile || rows.stmt.volatile
	if len(s.conn.foreign.origins) > 0 {
		rows, err = s.planForeign(rows, sql, args)
	}
	return s.open.add(rows, err)
}

// Schema describes the tables that the snapshot has.
func (s *Snapshot) Schema() (*Schema, error) { return s.schema, nil }

// Postgres reports whether the site's own tables are in PostgreSQL, which does the
// filtering, joining and grouping of an aggregate faster than its caller could.
func (s *Snapshot) Postgres() bool { return s.db.Postgres() }

// Version returns what DB.Version gave for exactly this state. It is not proved
// if the database has changed since, or a query read a Volatile table.
func (s *Snapshot) Version() (version string, proved bool) {
	if now, proved := s.db.Version(s.ctx); proved && now == s.version && !s.volatile {
		return now, true
	}
	return "", false
}

// Volatile reports whether a query has read a Volatile table.
func (s *Snapshot) Volatile() bool { return s.volatile }
