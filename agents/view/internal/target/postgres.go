package target

import (
	"context"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// PostgreSQL's columns have types and the view's values need not. A column gets the first type that
// holds all its values unchanged, and keeps it until one comes that it does not hold.
type postgres struct{ types []*pgType }

type pgType struct {
	name  string
	hash  string // SQL for an integer that equal values share
	holds func(sitedb.Value) bool
}

func is(kinds ...sitedb.Kind) func(sitedb.Value) bool {
	return func(v sitedb.Value) bool { return slices.Contains(kinds, v.Kind()) }
}

var (
	bigint  = &pgType{"bigint", "hashint8(%s)", is(sitedb.KindInt)}
	numeric = &pgType{"numeric", "hash_numeric(%s)", is(sitedb.KindInt, sitedb.KindFloat)}
	text    = &pgType{"text", "hashtext(%s)", is(sitedb.KindText)}
	bytea   = &pgType{"bytea", "hashtext(md5(%s))", is(sitedb.KindBlob)}
	double  = &pgType{"double precision", "hashfloat8(%s)", is(sitedb.KindFloat)}

	// A column of unknown type starts as numeric, which is what sums and most expressions need.
	pgTypes    = []*pgType{numeric, text, bytea, bigint, double}
	byAffinity = map[sitedb.Affinity]*pgType{sitedb.AffinityInteger: bigint, sitedb.AffinityReal: double, sitedb.AffinityText: text}
)

func (*postgres) exists(tx *sitedb.Tx, t *Table) (found, ours bool, err error) {
	row, err := lite.QueryRow(tx, `SELECT to_regclass(?1) IS NOT NULL,
		EXISTS (SELECT FROM pg_index WHERE indrelid = to_regclass(?1) AND indexrelid = to_regclass(?2))`,
		sitedb.Text(t.name), sitedb.Text(sitedb.QuoteName(t.marker)))
	if err != nil {
		return false, false, err
	}
	return row[0].Int() != 0, row[1].Int() != 0, nil
}

func (d *postgres) fits(tx *sitedb.Tx, t *Table, rows Rows) (bool, error) {
	const maxName = 63
	have, err := lite.QueryAll(tx, `SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
		WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped ORDER BY attnum`, sitedb.Text(t.name))
	if err != nil {
		return false, err
	}
	fits := len(have) == len(t.columns)
	candidates := make([][]*pgType, len(t.columns))
	for i, c := range t.columns {
		if len(c.Name) > maxName {
			return false, fmt.Errorf("PostgreSQL would cut the column name %s short; give it another with AS", c.Name)
		}
		if fits = fits && have[i][0].Text() == c.Name; fits {
			candidates[i] = slices.DeleteFunc(slices.Clone(pgTypes), func(p *pgType) bool { return p.name != have[i][1].Text() })
		}
		if hint := byAffinity[c.Affinity]; hint != nil {
			candidates[i] = append(candidates[i], hint)
		}
		candidates[i] = append(candidates[i], pgTypes...)
	}
	err = rows(func(row []sitedb.Value) error {
		for i, v := range row {
			if v.IsNull() {
				continue
			}
			before := candidates[i][0]
			if candidates[i] = slices.DeleteFunc(candidates[i], func(p *pgType) bool { return !p.holds(v) }); len(candidates[i]) == 0 {
				return fmt.Errorf("no PostgreSQL type holds column %s, which has both %s values and %.60s; CAST it in the view", t.columns[i].Name, before.name, v.Literal())
			}
		}
		return nil
	})
	if err != nil {
		return false, err
	}
	d.types = nil
	for i, left := range candidates {
		d.types = append(d.types, left[0])
		fits = fits && have[i][1].Text() == left[0].name
	}
	return fits, nil
}

// locator hashes the indexed columns. Unlike an index on the columns themselves, it takes values of
// any length, and finds NULLs with the same statement.
func (d *postgres) locator(t *Table, spell func(column int) string) string {
	var terms []string
	for n, i := range t.index {
		terms = append(terms, fmt.Sprintf("coalesce(%s, 0)::bigint * %d", fmt.Sprintf(d.types[i].hash, spell(i)), 2*n+1))
	}
	return "(" + strings.Join(terms, " + ") + ")"
}

func (d *postgres) create(t *Table) (table, index string) {
	name := func(i int) string { return sitedb.QuoteName(t.columns[i].Name) }
	var columns []string
	for i := range t.columns {
		columns = append(columns, name(i)+" "+d.types[i].name)
	}
	return fmt.Sprintf("CREATE TABLE %s (%s)", t.name, strings.Join(columns, ", ")),
		fmt.Sprintf("CREATE INDEX %s ON %s (%s)", sitedb.QuoteName(t.marker), t.name, d.locator(t, name))
}

func (d *postgres) admits(row []sitedb.Value) bool {
	for i, v := range row {
		if d.types == nil || !v.IsNull() && !d.types[i].holds(v) {
			return false
		}
	}
	return true
}

// remove sends the rows as one array of text for each column, and the counts as another.
func (d *postgres) remove(tx *sitedb.Tx, t *Table, rows, added []counted) ([]counted, error) {
	if len(rows) == 0 {
		return added, nil
	}
	arrays, want := make([][]*string, len(t.columns)+1), int64(0)
	for _, c := range rows {
		for i, v := range append(c.row, sitedb.Int(c.count)) {
			arrays[i] = append(arrays[i], pgText(v))
		}
		want += c.count
	}
	have := func(i int) string { return "v." + sitedb.QuoteName(t.columns[i].Name) }
	gone := func(i int) string { return fmt.Sprintf("gone.c%d::%s", i, d.types[i].name) }
	where := d.locator(t, have) + " = " + d.locator(t, gone)
	var params, names []string
	var args []any
	for i, array := range arrays {
		params, names, args = append(params, fmt.Sprintf("$%d::text[]", i+1)), append(names, fmt.Sprint("c", i)), append(args, array)
		if i < len(t.columns) {
			where += " AND " + have(i) + " IS NOT DISTINCT FROM " + gone(i)
		}
	}
	tag, err := tx.Postgres().Exec(context.Background(), fmt.Sprintf(`DELETE FROM %[1]s WHERE ctid = ANY (ARRAY(
		SELECT found.ctid FROM unnest(%[2]s) AS gone(%[3]s),
		LATERAL (SELECT v.ctid FROM %[1]s AS v WHERE %[4]s LIMIT gone.c%[5]d::bigint) AS found))`,
		t.name, strings.Join(params, ", "), strings.Join(names, ", "), where, len(t.columns)), args...)
	if err == nil && tag.RowsAffected() != want {
		err = errDiverged
	}
	return added, err
}

func pgText(v sitedb.Value) *string {
	var s string
	switch v.Kind() {
	case sitedb.KindNull:
		return nil
	case sitedb.KindBlob:
		s = `\x` + hex.EncodeToString(v.Blob())
	case sitedb.KindFloat:
		if s = strconv.FormatFloat(v.Float(), 'g', -1, 64); math.IsInf(v.Float(), 0) {
			s += "inity"
		}
	default:
		s = v.String()
	}
	return &s
}
