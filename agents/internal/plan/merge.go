package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/sojourn-agents/sojourn/agents/internal/batch"
	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// evaluate runs l over the results, and gives its rows to emit.
func (x *execution) evaluate(l *local, emit func([]sitedb.Value) error) error {
	for _, r := range l.runs {
		picked := make([]sitedb.Value, len(r.columns))
		err := x.eachRow(r.fragment, func(row []sitedb.Value) error {
			for i, column := range r.columns {
				picked[i] = row[column]
			}
			return emit(picked)
		})
		if err != nil {
			return err
		}
	}
	if l.runs != nil {
		return nil
	}
	return withScratch(x.ctx, func(db *scratch) error {
		for _, f := range l.fragments {
			if err := x.load(db, f); err != nil {
				return err
			}
		}
		if err := db.organize(l); err != nil {
			return err
		}
		return db.query(l.sql, l.values(x.request), emit)
	})
}

// evaluateAlone runs a SELECT that reads no fragment.
func evaluateAlone(l *local, r Request, emit func([]sitedb.Value) error) error {
	return (&Plan{request: r}).execution(context.Background(), nil).evaluate(l, emit)
}

func (x *execution) eachRow(f *fragment, fn func([]sitedb.Value) error) error {
	return x.eachBatch(f, func(r *batch.Reader) error {
		if r.Columns() != len(f.table.Columns) {
			return fmt.Errorf("a site answered with %d columns in place of %d", r.Columns(), len(f.table.Columns))
		}
		for r.Next() {
			if err := cmp.Or(x.ctx.Err(), fn(r.Row())); err != nil {
				return err
			}
		}
		return r.Err()
	})
}

func (x *execution) load(db *scratch, f *fragment) error {
	table, err := db.create(f.table)
	if err != nil {
		return err
	}
	if f.folds == nil || len(f.shares) < 2 {
		return cmp.Or(x.eachRow(f, table.insert), table.flush())
	}
	// Sites mostly have the same groups, and folding is cheaper than storing and sorting.
	folds := slices.Clone(f.folds)
	for i, how := range folds {
		if how == foldCount {
			folds[i] = foldSum
		}
	}
	folder := newFolder(folds, table.insert)
	folder.final = f.final
	var current valueRow
	err = x.eachRow(f, func(row []sitedb.Value) error {
		current = row
		return folder.add(&current)
	})
	if err != nil {
		return err
	}
	return cmp.Or(folder.flush(), table.flush())
}

// validate has SQLite compile the query, so that it reports what it alone checks.
func validate(q *sqlast.Query) error {
	used := usedColumns(q.Select)
	st := render(q.Select, func(source *sqlast.Source, _ func(int) string) string {
		nulls := columnList(source.Table, used[source], func(_ int, name string) string { return "NULL AS " + name })
		return "(SELECT " + cmp.Or(nulls, "NULL") + ")"
	})
	return withScratch(context.Background(), func(db *scratch) error {
		stmt, _, err := db.Prepare(st.sql)
		if err != nil {
			return err
		}
		return stmt.Close()
	})
}
