// Package capture finds the rows of a site's tables that may have changed.
//
// Triggers record only which keys are dirty, since triggers that log rows miss changes. The reader
// gets those keys and their present rows from one snapshot, and finds the difference by comparing
// them with its own copy. Whenever the marks cannot be trusted, every key counts as dirty.
package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

const (
	// prefix starts the name of everything that capture puts in a site's database.
	prefix = "_sojourn_marks"
	// installRetry spaces the attempts to install triggers. Comparison stands in meanwhile.
	installRetry = 2 * time.Second
)

// A Feed reads changes from one database. It is not safe for concurrent use.
type Feed struct {
	db      *sitedb.DB
	dialect dialect
	outside map[string]func() string

	file    os.FileInfo
	tables  []string           // those of the last pass
	cursors map[string]*cursor // by folded name
	version string             // of the data at the last pass
	audited string             // of the data when every table was last read in full

	armedAt    string // the schema version at which the triggers were last in order
	armedFor   []string
	armAfter   time.Time
	installErr error
}

// A cursor is how far a table's marks have been read.
type cursor struct {
	epoch    string // changes when keys are renumbered or the triggers may have been absent
	armed    bool   // the triggers are in place
	position string // in the dialect's terms
	layout   layout
}

type dialect interface {
	// repair returns the statements that leave capture triggers on exactly these tables.
	repair(tx *sitedb.Tx, tables []*sitedb.Table) ([]string, error)
	// locate returns a table's cursor as of tx, given its previous one, which may be nil.
	locate(tx *sitedb.Tx, table *sitedb.Table, last *cursor) (*cursor, error)
	// dirty fills in c.Keys with the marks between two cursors, or sets c.All.
	dirty(c *Changes, last *cursor) error
	// rows yields the rows at c.Keys, or all rows.
	rows(c *Changes, columns string, all bool, yield func(key sitedb.Value, row []sitedb.Value) error) error
	// tidy clears the marks that are behind every cursor.
	tidy(ctx context.Context, db *sitedb.DB, cursors map[string]*cursor) error
}

// A layout says how a table's rows are identified.
type layout struct {
	key     []string // SQL for the parts of the key; none if the rows have no identity but their content
	ordered bool     // the key is one integer, and rows come in its order
	recount bool     // a row can be displaced without a mark, which only counting reveals
}

// New returns a feed whose first pass reads everything. Tables that queries see but db lacks can be
// watched through outside, which gives each one's version.
func New(db *sitedb.DB, outside map[string]func() string) *Feed {
	f := &Feed{db: db, dialect: sqlite{}, outside: outside}
	if db.Postgres() {
		f.dialect = &postgres{}
	}
	return f
}

// Reset makes the next pass read everything.
func (f *Feed) Reset() { f.cursors, f.version, f.audited = nil, "", "" }

// InstallError says why triggers that the site allows are not in place.
func (f *Feed) InstallError() error { return f.installErr }

// Version is that of the database when the last pass began.
func (f *Feed) Version() string { return f.version }

// Comparing reports whether some table has no triggers, so that any write means reading all of it.
func (f *Feed) Comparing() bool {
	for name, c := range f.cursors {
		if !c.armed && f.outside[name] == nil {
			return true
		}
	}
	return len(f.cursors) < len(f.tables)
}

// Effort is how hard a pass looks.
type Effort int

const (
	// IfChanged skips the pass when the database has not been written since the last one.
	IfChanged Effort = iota
	// Always makes a pass.
	Always
	// Audit does not trust the marks, since a writer can go around triggers.
	Audit
)

// Read hands fn one snapshot of the tables, or another if the first is not confirmed. The feed moves
// on only if fn returns nil.
func (f *Feed) Read(ctx context.Context, tables []string, effort Effort, fn func(*Pass) error) error {
	version, proved := f.db.Version(ctx)
	if err := f.dialect.tidy(ctx, f.db, f.cursors); err != nil && !errors.Is(err, sitedb.ErrLocked) {
		f.Reset()
	}
	unchanged := proved && version == f.version && slices.Equal(tables, f.tables)
	for name, version := range f.outside {
		if c := f.cursors[name]; c != nil && c.epoch != version() {
			effort = max(effort, Always)
		}
	}
	retry := f.installErr != nil && time.Now().After(f.armAfter)
	if unchanged && effort == IfChanged && !retry {
		return nil
	}
	if f.db.MayInstallTriggers() && f.arm(ctx, tables) {
		version, proved = f.db.Version(ctx)
	}
	if file, err := os.Stat(f.db.Config().Source); err == nil && !os.SameFile(file, f.file) {
		f.file, f.cursors = file, nil // Another file's marks say nothing about ours.
	}
	pass := &Pass{
		feed: f, unchanged: unchanged, audit: effort == Audit, audited: proved && version == f.audited,
	}
	err := f.db.Glance(ctx, func(tx *sitedb.Tx) (err error) {
		pass.tx, pass.changes = tx, map[string]*Changes{}
		if pass.schema, err = tx.Schema(); err != nil {
			return err
		}
		return fn(pass)
	})
	if err != nil {
		return err
	}
	f.tables, f.version, f.cursors = tables, version, map[string]*cursor{}
	complete := true
	for name, c := range pass.changes {
		f.cursors[name] = c.cursor
		complete = complete && c.All
		if !c.cursor.armed && len(c.cursor.layout.key) > 0 && f.installErr == nil {
			f.armedAt = "" // On PostgreSQL a trigger can go without a change to the schema version.
		}
	}
	if complete {
		f.audited = version
	}
	return nil
}

// arm puts the triggers in order after a change to the schema or to the set of tables. It reports
// whether it wrote to the database.
func (f *Feed) arm(ctx context.Context, names []string) bool {
	schema, err := f.db.Schema(ctx)
	if err != nil {
		return false // The pass will meet the same error.
	}
	if slices.Equal(names, f.armedFor) && (schema.Version == f.armedAt && f.armedAt != "" || time.Now().Before(f.armAfter)) {
		return false
	}
	repair := func(tx *sitedb.Tx) ([]string, error) {
		schema, err := tx.Schema()
		if err != nil {
			return nil, err
		}
		var tables []*sitedb.Table
		for _, name := range names {
			if t := schema.Table(name); t != nil && !t.View && !t.Virtual {
				tables = append(tables, t)
			}
		}
		return f.dialect.repair(tx, tables)
	}
	// Look before taking the write lock, which could get in the way of the site's own writers.
	var statements []string
	err = f.db.Glance(ctx, func(tx *sitedb.Tx) (err error) {
		statements, err = repair(tx)
		return err
	})
	if err == nil && len(statements) > 0 {
		err = f.db.Update(ctx, func(tx *sitedb.Tx) error {
			statements, err := repair(tx)
			if err == nil && len(statements) > 0 {
				_, err = tx.Exec(strings.Join(statements, ";\n"))
			}
			return err
		})
	}
	f.armedAt, f.armedFor, f.armAfter, f.installErr = schema.Version, names, time.Time{}, err
	if err != nil {
		f.armedAt, f.armAfter = "", time.Now().Add(installRetry)
	}
	return err == nil && len(statements) > 0
}

// A Pass is one snapshot of a site.
type Pass struct {
	feed    *Feed
	tx      *sitedb.Tx
	schema  *sitedb.Schema
	changes map[string]*Changes

	unchanged bool // nothing was written since the last pass
	audit     bool
	audited   bool // nothing was written since the last audit
}

// Confirm fails unless the pass read one state of the site. Call it last, before acting on the rows.
func (p *Pass) Confirm() error { return p.tx.Confirm() }

// A Problem is a reason why one table cannot be read, though the database can.
type Problem struct{ Reason string }

func (p Problem) Error() string { return p.Reason }

// Table returns what may have changed in a table since the last pass that asked for it.
func (p *Pass) Table(name string, columns []string) (*Changes, error) {
	if version := p.feed.outside[sitedb.FoldName(name)]; version != nil {
		return p.outsider(sitedb.FoldName(name), version()), nil
	}
	table := p.schema.Table(name)
	if table == nil {
		return nil, Problem{fmt.Sprintf("there is no table %s", name)}
	}
	if err := p.feed.db.Fault(name); err != nil { // It is a view, and broken.
		return nil, Problem{err.Error()}
	}
	for _, column := range columns {
		if table.Column(column) == nil {
			return nil, Problem{fmt.Sprintf("%s has no column %s", name, column)}
		}
	}
	folded := sitedb.FoldName(name)
	if c := p.changes[folded]; c != nil {
		return c, nil
	}
	last := p.feed.cursors[folded]
	now, err := p.feed.dialect.locate(p.tx, table, last)
	if err != nil {
		return nil, err
	}
	c := &Changes{dialect: p.feed.dialect, tx: p.tx, table: table, cursor: now}
	switch {
	case last == nil || last.epoch != now.epoch || p.audit && (!p.audited || table.Volatile):
		c.All = true
	case !now.armed:
		c.All = !p.unchanged
	case now.position != last.position:
		if err := c.dialect.dirty(c, last); err != nil {
			return nil, err
		}
		slices.SortFunc(c.Keys, CompareKeys)
		c.Keys = slices.Compact(c.Keys)
	}
	p.changes[folded] = c
	return c, nil
}

// outsider describes a table that is not in the database. Its rows cannot be read.
func (p *Pass) outsider(name, version string) *Changes {
	if p.changes[name] == nil {
		last := p.feed.cursors[name]
		p.changes[name] = &Changes{All: last == nil || last.epoch != version, cursor: &cursor{epoch: version}}
	}
	return p.changes[name]
}

// Changes are the rows of one table that may differ from what was last read.
type Changes struct {
	All  bool           // any row may
	Keys []sitedb.Value // else those with these keys, in order

	dialect dialect
	tx      *sitedb.Tx
	table   *sitedb.Table
	cursor  *cursor
}

// Table is the table as the site has it.
func (c *Changes) Table() *sitedb.Table { return c.table }

// Ordered reports whether Rows yields in the order of the keys.
func (c *Changes) Ordered() bool { return c.cursor.layout.ordered }

// Rows yields the rows that now have the dirty keys, or all rows. Several may share a key, and the
// key is NULL if the table has none. The row is valid only during the call.
func (c *Changes) Rows(columns []string, all bool, yield func(key sitedb.Value, row []sitedb.Value) error) error {
	var list strings.Builder
	for _, name := range columns {
		list.WriteString(", t." + sitedb.QuoteName(c.table.Column(name).Name))
	}
	var theirs error
	err := c.dialect.rows(c, list.String(), all, func(key sitedb.Value, row []sitedb.Value) error {
		theirs = yield(key, row)
		return theirs
	})
	if err == nil || theirs != nil || errors.Is(err, sitedb.ErrLocked) || errors.Is(err, context.Canceled) {
		return err
	}
	return Problem{fmt.Sprintf("reading %s: %v", c.table.Name, err)}
}

// Complete reports whether the marks told the whole story, given how many rows they led to.
func (c *Changes) Complete(rows int64) (bool, error) {
	if !c.cursor.layout.recount {
		return true, nil
	}
	count, err := lite.QueryRow(c.tx, "SELECT count(*) FROM "+c.table.Native)
	return err == nil && count[0].Int() == rows, err
}

// CompareKeys orders keys as SQLite does. They are integers or blobs.
func CompareKeys(a, b sitedb.Value) int {
	if a.Kind() == sitedb.KindInt && b.Kind() == sitedb.KindInt {
		return cmp.Compare(a.Int(), b.Int())
	}
	return cmp.Or(cmp.Compare(a.Kind(), b.Kind()), strings.Compare(a.Text(), b.Text()))
}

// Runs gives the first and last of each stretch of consecutive keys, so that rows that were
// appended together cost one look-up.
func Runs(keys []sitedb.Value) [][2]sitedb.Value {
	var runs [][2]sitedb.Value
	for i, key := range keys {
		if i > 0 && key.Kind() == sitedb.KindInt && key.Int() == keys[i-1].Int()+1 {
			runs[len(runs)-1][1] = key
		} else {
			runs = append(runs, [2]sitedb.Value{key, key})
		}
	}
	return runs
}

func objectName(identity string) string {
	h := fnv.New64a()
	h.Write([]byte(identity))
	return fmt.Sprintf("%s_%016x", prefix, h.Sum64())
}
