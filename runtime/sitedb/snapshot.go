package sitedb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"unsafe"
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
	return db.read(ctx, glancing, fn)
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

// Query runs one SELECT and collects its rows.
func (db *DB) Query(ctx context.Context, sql string, args ...Value) (columns []string, rows [][]Value, err error) {
	collect := func(s *Snapshot) error {
		rows = nil
		result, err := s.Query(sql, args...)
		if err != nil {
			return err
		}
		columns = result.Columns()
		for size := 0; result.Next(); {
			row := slices.Clone(result.Row())
			for _, v := range row {
				size += int(unsafe.Sizeof(v)) + len(v.bytes)
			}
			if size > heapLimit {
				return ErrMemory
			}
			rows = append(rows, row)
		}
		return result.Err()
	}
	if err = db.read(ctx, glancing, collect); errors.Is(err, errChanged) {
		err = db.read(ctx, reading, collect)
	}
	if err != nil {
		return nil, nil, err
	}
	return columns, rows, nil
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

// EstimateRows guesses the size of a table without reading it. It gives 0 if it cannot.
func (db *DB) EstimateRows(ctx context.Context, table string) (rows int64) {
	if m := db.overlay.Load().mounts[FoldName(table)]; m != nil && m.from != db {
		return m.from.EstimateRows(ctx, table)
	}
	_ = db.Glance(ctx, func(tx *Tx) error {
		schema, err := tx.Schema()
		if err != nil {
			return err
		}
		if t := schema.Table(table); t != nil {
			rows, err = tx.inner.estimateRows(t)
		}
		return err
	})
	return rows
}

// withMounts adds mounted tables to a site's own, and says where each comes from.
func (db *DB) withMounts(ctx context.Context, own *Schema, o *overlay) (*Schema, map[*Table]*DB, error) {
	var mounted []*Table
	origins := map[*Table]*DB{}
	for _, m := range o.elsewhere(db) {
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
	s.version, _ = db.Version(ctx)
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

// TempTable gives the snapshot a table of its own.
func (s *Snapshot) TempTable(name string, columns []Column, rows iter.Seq[[]Value]) error {
	return s.LookupTable(name, columns, Lookup{}, rows)
}

// IsTemp reports whether the snapshot has been given a table of that name.
func (s *Snapshot) IsTemp(name string) bool { return listed(s.temps, name) }

// Lookup says how a temporary table will be searched.
type Lookup struct {
	Columns []int // by these, for equality
	Unique  bool  // the one column holds distinct integers, so it can be the rowid
	// Small lets SQLite know how few the rows are, so that it may start a join from
	// them. Otherwise it scans the other side and looks rows up here.
	Small bool
}

// LookupTable is TempTable with an index.
func (s *Snapshot) LookupTable(name string, columns []Column, by Lookup, rows iter.Seq[[]Value]) error {
	table, definition := "temp."+QuoteName(name), declareColumns(columns)
	var key []string
	for _, i := range by.Columns {
		key = append(key, columns[i].Name)
	}
	var finish string
	if by.Unique {
		definition += ", PRIMARY KEY (" + quoteNames(key) + ")"
	} else if key != nil {
		finish = fmt.Sprintf("CREATE INDEX temp.%s ON %s (%s);", QuoteName(name+" lookup"), QuoteName(name), quoteNames(key))
	}
	if by.Small {
		finish += "ANALYZE " + table
	}
	if err := s.conn.explain(s.conn.Exec(fmt.Sprintf("CREATE TABLE %s (%s)", table, definition))); err != nil {
		return err
	}
	s.temps = append(s.temps, name)
	if err := s.conn.insert(table, columnNames(columns), rows, nil); err != nil || finish == "" {
		return err
	}
	return s.conn.explain(s.conn.Exec(finish))
}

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
