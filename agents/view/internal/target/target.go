// Package target keeps a view's rows in an ordinary table, in SQLite or PostgreSQL.
//
// The table has the view's columns and nothing else, so a row is found by its values. The view's
// state is the authority: whenever the table may disagree with it, the table is written afresh.
package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/share"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// A Column of a view. AffinityBlob means that its type is not known.
type Column struct {
	Name      string
	Affinity  sitedb.Affinity
	Collation string
}

// Rows calls its argument on each row of a view.
type Rows func(func([]sitedb.Value) error) error

// A Table is a view's table. It is not safe for concurrent use.
type Table struct {
	db      *sitedb.DB
	dialect dialect
	name    string // quoted
	plain   string
	marker  string // the name of its index, which also shows that the table is ours
	columns []Column
	index   []int
}

type dialect interface {
	// exists reports whether there is anything with the table's name, and whether it has the marker.
	exists(tx *sitedb.Tx, t *Table) (found, ours bool, err error)
	// fits reports whether the table has the right columns, of types that hold these rows unchanged.
	fits(tx *sitedb.Tx, t *Table, rows Rows) (bool, error)
	// create makes the table, for the rows last given to fits.
	create(t *Table) (table, index string)
	// admits reports whether the table's types hold a row unchanged.
	admits(row []sitedb.Value) bool
	// remove deletes so many of each row, or returns errDiverged. It may overwrite some with rows that
	// are to be added, and returns the rest of those.
	remove(tx *sitedb.Tx, t *Table, rows, added []counted) ([]counted, error)
}

type counted struct {
	row   []sitedb.Value
	count int64
}

var errDiverged = errors.New("the table is not as it was left")

// New describes a view's table in db. id is the view's own.
func New(db *sitedb.DB, name, id string, columns []Column, index []int) *Table {
	t := &Table{db: db, dialect: &sqlite{}, name: sitedb.QuoteName(name), plain: name, marker: "_sojourn_view_" + id, columns: columns, index: index}
	if db.Postgres() {
		t.dialect = &postgres{}
	}
	return t
}

func (t *Table) columnNames() []string {
	names := make([]string, len(t.columns))
	for i, c := range t.columns {
		names[i] = c.Name
	}
	return names
}

func (t *Table) claim(tx *sitedb.Tx) (found bool, err error) {
	found, ours, err := t.dialect.exists(tx, t)
	if err == nil && found && !ours {
		err = fmt.Errorf("there is already a table %s, which no view made", t.plain)
	}
	return found, err
}

// Apply makes some changes to the table, in one transaction. all gives the rows that result.
func (t *Table) Apply(ctx context.Context, changes share.Changes, all Rows) error {
	if changes.Overflow {
		return t.Restore(ctx, all)
	}
	if len(changes.Rows) == 0 {
		return nil
	}
	var removed, added []counted
	for encoded, count := range changes.Rows {
		row, err := lite.ReadRow(make([]sitedb.Value, 0, len(t.columns)), []byte(encoded))
		switch {
		case err != nil || !t.dialect.admits(row):
			return t.Restore(ctx, all)
		case count < 0:
			removed = append(removed, counted{row, -count})
		default:
			added = append(added, counted{row, count})
		}
	}
	err := t.db.UpdateUnsynced(ctx, func(tx *sitedb.Tx) error {
		tx.Notify()
		added, err := t.dialect.remove(tx, t, removed, added)
		if err != nil || len(added) == 0 {
			return err
		}
		return tx.Insert(t.name, t.columnNames(), func(yield func([]sitedb.Value) bool) {
			for _, c := range added {
				for range c.count {
					if !yield(c.row) {
						return
					}
				}
			}
		})
	})
	if err == nil || errors.Is(err, sitedb.ErrLocked) || ctx.Err() != nil {
		return err
	}
	return t.Restore(ctx, all)
}

// Restore makes the table hold exactly these rows, and makes the table if need be.
func (t *Table) Restore(ctx context.Context, all Rows) error {
	var same bool
	err := t.db.Inspect(ctx, func(tx *sitedb.Tx) error {
		found, err := t.claim(tx)
		if err != nil || !found {
			return err
		}
		if fits, err := t.dialect.fits(tx, t, all); err != nil || !fits {
			return err
		}
		have, err := digest(t.rows(tx))
		if err != nil || have == 0 { // An empty table is quicker to fill than to compare.
			return err
		}
		want, err := digest(all)
		same = want == have
		return err
	})
	if err != nil || same {
		return err
	}
	return t.db.Update(ctx, func(tx *sitedb.Tx) error {
		tx.Notify()
		found, err := t.claim(tx)
		if err != nil {
			return err
		}
		fits, err := t.dialect.fits(tx, t, all)
		if err != nil {
			return err
		}
		// Emptying the table, rather than making it again, keeps what users have added to it.
		create, index := t.dialect.create(t)
		prepare := "DELETE FROM " + t.name
		switch {
		case !found:
			prepare = create
		case !fits:
			prepare = "DROP TABLE " + t.name + "; " + create
		case t.db.Postgres(): // Dropping the index would lock its readers out.
			index = ""
		default: // Sorting once beats a million scattered inserts.
			prepare = "DROP INDEX " + sitedb.QuoteName(t.marker) + "; " + prepare
		}
		if _, err := tx.Exec(prepare); err != nil {
			return err
		}
		var unread error
		err = tx.Insert(t.name, t.columnNames(), func(yield func([]sitedb.Value) bool) {
			unread = all(func(row []sitedb.Value) error {
				if !yield(row) {
					return errDiverged // Insert has the reason.
				}
				return nil
			})
		})
		if err = cmp.Or(err, unread); err == nil && index != "" {
			_, err = tx.Exec(index)
		}
		return err
	})
}

var seed = maphash.MakeSeed()

// digest sums a hash of each row, so that order does not matter.
func digest(rows Rows) (sum uint64, err error) {
	var buffer []byte
	err = rows(func(row []sitedb.Value) error {
		buffer = buffer[:0]
		for _, v := range row {
			buffer = share.AppendRank(buffer, v, "")
		}
		sum += maphash.Bytes(seed, buffer)
		return nil
	})
	return sum, err
}

func (t *Table) rows(tx *sitedb.Tx) Rows {
	return func(fn func([]sitedb.Value) error) error {
		names := t.columnNames()
		for i, name := range names {
			names[i] = sitedb.QuoteName(name)
		}
		return lite.EachRow(tx, fn, "SELECT "+strings.Join(names, ", ")+" FROM "+t.name)
	}
}

// Read calls fn on each row that the table has.
func (t *Table) Read(ctx context.Context, fn func([]sitedb.Value) error) error {
	return t.db.Inspect(ctx, func(tx *sitedb.Tx) error { return t.rows(tx)(fn) })
}

// SourcesTable is beside the views in their database, and says how far behind each is.
const SourcesTable = "_view_sources"

var sourceColumns = []string{"view", "source", "state", "behind", "behind_since", "problem"}

// SetSources replaces the view's rows in SourcesTable. They have all its columns but the first.
func (t *Table) SetSources(ctx context.Context, rows [][]sitedb.Value) error {
	return t.db.UpdateUnsynced(ctx, func(tx *sitedb.Tx) error {
		tx.Notify()
		if err := t.clearSources(tx); err != nil {
			return err
		}
		return tx.Insert(SourcesTable, sourceColumns, func(yield func([]sitedb.Value) bool) {
			for _, row := range rows {
				if !yield(slices.Concat([]sitedb.Value{sitedb.Text(t.plain)}, row)) {
					return
				}
			}
		})
	})
}

func (t *Table) clearSources(tx *sitedb.Tx) error {
	_, err := tx.Exec("CREATE TABLE IF NOT EXISTS " + SourcesTable + ` ("view" TEXT, source TEXT, state TEXT, behind BIGINT, behind_since TEXT, problem TEXT)`)
	if err == nil {
		_, err = tx.Exec("DELETE FROM "+SourcesTable+` WHERE "view" = ?`, sitedb.Text(t.plain))
	}
	return err
}

// Drop removes the table, if it is ours, and SourcesTable with the last view.
func (t *Table) Drop(ctx context.Context) error {
	return t.db.Update(ctx, func(tx *sitedb.Tx) error {
		tx.Notify()
		_, ours, err := t.dialect.exists(tx, t)
		if err == nil && ours {
			_, err = tx.Exec("DROP TABLE " + t.name)
		}
		if err != nil {
			return err
		}
		if err := t.clearSources(tx); err != nil {
			return err
		}
		left, err := lite.QueryRow(tx, "SELECT count(*) FROM "+SourcesTable)
		if err == nil && left[0].Int() == 0 {
			_, err = tx.Exec("DROP TABLE " + SourcesTable)
		}
		return err
	})
}
