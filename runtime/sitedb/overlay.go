package sitedb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
)

// overlay is what views lay over a site's own tables. It is replaced, never modified.
type overlay struct {
	edition uint64
	mounts  map[string]*mount // by folded name
	faults  map[string]error

	elsewhere []*mount // the mounts that are in another database, in a fixed order
}

type mount struct {
	name  string
	from  *DB
	table atomic.Pointer[Table] // once it has been found
}

// Mount makes a table of another database, which a view maintains, readable as
// one of db's own. Nobody can write it through db. If from is db, that is all
// it does. Mount the table again after changing its columns.
func (db *DB) Mount(table string, from *DB) {
	db.editOverlay(func(o *overlay) { o.mounts[FoldName(table)] = &mount{name: table, from: from} })
}

// Unmount undoes Mount and SetFault.
func (db *DB) Unmount(table string) {
	db.editOverlay(func(o *overlay) {
		delete(o.mounts, FoldName(table))
		delete(o.faults, FoldName(table))
	})
}

// SetFault makes every untrusted read of a table fail with err, until err is nil.
func (db *DB) SetFault(table string, err error) {
	if err == nil && db.overlay.Load().faults[FoldName(table)] == nil {
		return
	}
	db.editOverlay(func(o *overlay) { o.faults[FoldName(table)] = err })
}

// Fault returns what SetFault last set.
func (db *DB) Fault(table string) error { return db.overlay.Load().faults[FoldName(table)] }

func (db *DB) editOverlay(edit func(*overlay)) {
	db.mu.Lock()
	defer db.mu.Unlock()
	old := db.overlay.Load()
	o := &overlay{edition: old.edition + 1, mounts: maps.Clone(old.mounts), faults: maps.Clone(old.faults)}
	edit(o)
	for _, name := range slices.Sorted(maps.Keys(o.mounts)) {
		if m := o.mounts[name]; m.from != db {
			o.elsewhere = append(o.elsewhere, m)
		}
	}
	db.overlay.Store(o)
}

func (o *overlay) checkWrite(c Config, table string) error {
	switch {
	case isOwn(table):
		return errReserved(table)
	case o.mounts[FoldName(table)] != nil:
		return fmt.Errorf("%s is maintained by a view; write to its sources, or remove it with hostd view drop", table)
	case !c.mayWrite(table):
		return errNotWritable(table)
	}
	return nil
}

// describe returns the mounted table, or nil while it is missing or out of
// reach: a view's target that is down must not take the site with it.
func (m *mount) describe(ctx context.Context) (*Table, error) {
	if t := m.table.Load(); t != nil {
		return t, nil
	}
	schema, err := m.from.Schema(ctx)
	if errors.Is(err, ErrLocked) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	t := schema.Table(m.name)
	m.table.Store(t)
	return t, nil
}
