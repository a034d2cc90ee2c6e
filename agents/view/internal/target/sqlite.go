package target

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

type sqlite struct{ delete string }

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

func (d *sqlite) remove(tx *sitedb.Tx, t *Table, rows []counted) error {
	if d.delete == "" {
		var terms []string
		for i, c := range t.columns {
			term := "%[1]s IS ?%[2]d AND typeof(%[1]s) = typeof(?%[2]d)"
			if c.Collation != "" {
				term += " AND %[1]s IS ?%[2]d COLLATE BINARY"
			}
			terms = append(terms, "("+fmt.Sprintf(term, sitedb.QuoteName(c.Name), i+1)+")")
		}
		names := slices.DeleteFunc([]string{"_rowid_", "rowid", "oid"}, func(name string) bool {
			return slices.ContainsFunc(t.columns, func(c Column) bool { return sitedb.FoldName(c.Name) == name })
		})
		if len(names) == 0 {
			return errDiverged
		}
		d.delete = fmt.Sprintf("DELETE FROM %[1]s WHERE %[2]s = (SELECT %[2]s FROM %[1]s WHERE %[3]s)", t.name, names[0], strings.Join(terms, " AND "))
	}
	for _, c := range rows {
		for range c.count {
			if n, err := tx.Exec(d.delete, c.row...); err != nil {
				return err
			} else if n != 1 {
				return errDiverged
			}
		}
	}
	return nil
}
