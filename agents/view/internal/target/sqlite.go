package target

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

type sqlite struct{ delete, update string }

func (*sqlite) exists(tx *sitedb.Tx, t *Table) (found, ours bool, err error) {
	row, err := lite.QueryRow(tx, `SELECT EXISTS (SELECT 1 FROM main.sqlite_master WHERE name = ?1 COLLATE NOCASE),
		EXISTS (SELECT 1 FROM main.sqlite_master WHERE name = ?2 AND tbl_name = ?1)`, sitedb.Text(t.plain), sitedb.Text(t.marker))
	if err != nil {
		return false, false, err
	}
	return row[0].Int() != 0, row[1].Int() != 0, nil
}

func (d *sqlite) fits(tx *sitedb.Tx, t *Table, _ Rows) (bool, error) {
	create, _ := d.create(t)
	row, err := lite.QueryRow(tx, "SELECT EXISTS (SELECT 1 FROM main.sqlite_master WHERE sql = ?)", sitedb.Text(create))
	return err == nil && row[0].Int() != 0, err
}

func (*sqlite) create(t *Table) (table, index string) {
	var columns, terms []string
	for _, c := range t.columns {
		definition := sitedb.QuoteName(c.Name)
		if c.Affinity != sitedb.AffinityBlob {
			definition += " " + c.Affinity.String()
		}
		if c.Collation != "" {
			definition += " COLLATE " + c.Collation
		}
		columns = append(columns, definition)
	}
	for _, i := range t.index {
		terms = append(terms, sitedb.QuoteName(t.columns[i].Name))
	}
	return fmt.Sprintf("CREATE TABLE %s (%s)", t.name, strings.Join(columns, ", ")),
		fmt.Sprintf("CREATE INDEX %s ON %s (%s)", sitedb.QuoteName(t.marker), t.name, strings.Join(terms, ", "))
}

func (*sqlite) admits([]sitedb.Value) bool { return true }

// prepare writes the statements that change one row. Its values are their first parameters.
func (d *sqlite) prepare(t *Table) error {
	var equal, identical, assignments []string
	for i, c := range t.columns {
		name := sitedb.QuoteName(c.Name)
		equal = append(equal, fmt.Sprintf("%s IS ?%d", name, i+1))
		identical = append(identical, fmt.Sprintf("(%s AND typeof(%s) = typeof(?%d) AND %[1]s COLLATE BINARY)", equal[i], name, i+1))
		if !slices.Contains(t.index, i) {
			assignments = append(assignments, fmt.Sprintf("%s = ?%d", name, len(t.columns)+len(assignments)+1))
		}
	}
	names := slices.DeleteFunc([]string{"_rowid_", "rowid", "oid"}, func(name string) bool {
		return slices.ContainsFunc(t.columns, func(c Column) bool { return sitedb.FoldName(c.Name) == name })
	})
	if len(names) == 0 {
		return errDiverged
	}
	d.delete = fmt.Sprintf("DELETE FROM %[1]s WHERE %[2]s = (SELECT %[2]s FROM %[1]s WHERE %[3]s)", t.name, names[0], strings.Join(identical, " AND "))
	// The index is of the groups, so it finds one row. With no function to fail, SQLite keeps no journal for it.
	if assignments != nil {
		d.update = fmt.Sprintf("UPDATE OR FAIL %s SET %s WHERE %s", t.name, strings.Join(assignments, ", "), strings.Join(equal, " AND "))
	}
	return nil
}

// remove updates a group's row where it lies, which leaves the index alone.
func (d *sqlite) remove(tx *sitedb.Tx, t *Table, rows, added []counted) ([]counted, error) {
	if d.delete == "" {
		if err := d.prepare(t); err != nil {
			return nil, err
		}
	}
	group := func(row []sitedb.Value) string {
		var key []byte
		for _, i := range t.index {
			key = row[i].Append(key)
		}
		return string(key)
	}
	successors := map[string]*counted{}
	if d.update != "" {
		for i, c := range added {
			successors[group(c.row)] = &added[i]
		}
	}
	for _, c := range rows {
		sql, args := d.delete, c.row
		if next := successors[group(c.row)]; next != nil && next.count == 1 && c.count == 1 {
			sql, next.count = d.update, 0
			for i, v := range next.row {
				if !slices.Contains(t.index, i) {
					args = append(args, v)
				}
			}
		}
		for range c.count {
			if err := lite.EachRow(tx, nil, sql, args...); err != nil {
				return nil, err
			}
			if tx.SQLite().Changes() != 1 {
				return nil, errDiverged
			}
		}
	}
	return slices.DeleteFunc(added, func(c counted) bool { return c.count == 0 }), nil
}
