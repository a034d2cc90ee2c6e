package view

import (
	"context"
	"fmt"
	"slices"

	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/agents/view/internal/compile"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// record is what the warehouse stores of a view. Everything else can be worked out again.
type record struct {
	Definition
	ID      string
	Tables  []catalog.Table // with the columns that they had when the view was made
	Problem string          // the last one known, which stands until the sources have been heard
}

func (r *record) compile(tables []catalog.Table) (*compile.Plan, error) {
	return compile.New(r.SQL, true, r.ID, func(name string) (*sqlast.Table, error) {
		if t := tableNamed(tables, name); t != nil {
			return t.ForPlanner(), nil
		}
		return nil, fmt.Errorf("no such table: %s", name)
	})
}

func tableNamed(tables []catalog.Table, name string) *catalog.Table {
	for i, t := range tables {
		if sitedb.FoldName(t.Name) == sitedb.FoldName(name) {
			return &tables[i]
		}
	}
	return nil
}

// tables is Tables, for other goroutines than the keeper's.
func (k *keeper) tables() []catalog.Table {
	k.warehouse.mu.Lock()
	defer k.warehouse.mu.Unlock()
	return k.Tables
}

// sitesOf reads a copied table from its primary, which is the one copy that is sure to be right.
func sitesOf(tables []catalog.Table) compile.Sites {
	return func(name string, every bool) []string {
		t := tableNamed(tables, name)
		if t.Kind == catalog.Copied && !every {
			return []string{t.Primary}
		}
		return t.Holders
	}
}

// refresh returns the view's tables as they are declared now, or as a sync has just found them. They
// keep the columns that they had, so that a new one does not change what * means, and retyped says
// whether any of those has a new affinity or collation.
func (k *keeper) refresh(resolved []catalog.Table) (tables []catalog.Table, retyped bool) {
	for _, old := range k.Tables {
		now, ok := k.catalog.Declared(old.Name)
		if !ok {
			now = old
			if found := tableNamed(resolved, old.Name); found != nil {
				now = *found
			}
		}
		current := sitedb.Table{Columns: now.Columns}
		now.Name, now.Columns = old.Name, slices.Clone(old.Columns)
		for i, column := range now.Columns {
			if c := current.Column(column.Name); c != nil && (c.Affinity != column.Affinity || c.Collation != column.Collation) {
				now.Columns[i].Affinity, now.Columns[i].Collation, retyped = c.Affinity, c.Collation, true
			}
		}
		tables = append(tables, now)
	}
	return tables, retyped
}

// holders returns a table's holders, unless the one that the view depends on has left the fleet.
func (k *keeper) holders(t catalog.Table) ([]string, error) {
	switch t.Kind {
	case catalog.Copied:
		if _, err := k.host.Node().Member(t.Primary); err != nil {
			return nil, fmt.Errorf("%s has lost its primary: %w. Name another: hostd tables copied %[1]s --primary HOST", t.Name, err)
		}
	case catalog.Single:
		if _, err := k.host.Node().Member(t.Holders[0]); err != nil {
			return nil, fmt.Errorf("%s has lost its only holder: %w", t.Name, err)
		}
	}
	return t.Holders, nil
}

// resolve looks again for those of a view's tables that nobody has declared. Where that fails, the
// view goes on with the holder that it has.
func (v *Views) resolve(ctx context.Context, tables []catalog.Table) (resolved []catalog.Table) {
	for _, t := range tables {
		if t.Kind == catalog.Single {
			if now, err := v.catalog.Resolve(ctx, t.Name); err == nil {
				resolved = append(resolved, now)
			}
		}
	}
	return resolved
}
