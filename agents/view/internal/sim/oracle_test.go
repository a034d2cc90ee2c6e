package sim

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/share"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// The oracle is one SQLite database with every site's rows at every version.
type oracle struct {
	*world
	conn *lite.Conn
}

// live is the version under which a site's present rows are recorded.
var live = ticket.Version{N: 1, Nonce: 1}

var placeholder = regexp.MustCompile(`\{[a-z ]+\}`)

func newOracle(w *world, schema *sitedb.Schema) *oracle {
	o := &oracle{w, must(lite.Open("", 8))}
	w.t.Cleanup(func() { check(o.conn.Close()) })
	for _, t := range tables {
		columns := "_host TEXT, _version INTEGER"
		for _, c := range schema.Table(t.name).Columns {
			columns += fmt.Sprintf(", %s %s COLLATE %s", c.Name, c.Type, c.Collation)
		}
		check(o.conn.Exec(fmt.Sprintf("CREATE TABLE %s (%s); CREATE INDEX %[1]s_at ON %[1]s (_host, _version)", t.name, columns)))
	}
	return o
}

// record notes a site's rows as those of a version. A table that is gone for now is as it was before.
func (o *oracle) record(s *site, before, v ticket.Version) {
	host, version := sitedb.Text(s.name), sitedb.Int(int64(v.Nonce))
	for _, t := range s.tables {
		columns := strings.Join(t.columns, ", ")
		if s.dropped == t.name {
			if before != v {
				check(o.conn.Run(fmt.Sprintf("INSERT INTO %s SELECT ?1, ?2, %s FROM %[1]s WHERE _host = ?1 AND _version = ?3", t.name, columns),
					host, version, sitedb.Int(int64(before.Nonce))))
			}
			continue
		}
		check(o.conn.Run("DELETE FROM "+t.name+" WHERE _host = ? AND _version = ?", host, version))
		check(s.app.Each(func(row *sqlite3.Stmt) error {
			return o.conn.Run("INSERT INTO "+t.name+" VALUES (?, ?"+strings.Repeat(", ?", len(t.columns))+")", append([]sitedb.Value{host, version}, values(row)...)...)
		}, "SELECT "+columns+" FROM "+t.name))
	}
}

func values(row *sqlite3.Stmt) []sitedb.Value {
	list := make([]sitedb.Value, row.ColumnCount())
	for i := range list {
		list[i] = sitedb.ColumnValue(row, i)
	}
	return list
}

// expect fails the test unless a view's state is the union of these branches at their versions.
func (o *oracle) expect(v *view, branches []ticket.Branch, when string) {
	part := 0
	sql := placeholder.ReplaceAllStringFunc(v.template, func(aliases string) string {
		condition, each := "0", ""
		for alias, name := range strings.Fields(strings.Trim(aliases, "{}")) {
			versions := "0"
			for _, b := range branches {
				if b.Join == v.plan.Shapes[part].Join && b.At != nil {
					versions += fmt.Sprint(", ", int64(b.At[alias].Nonce))
				}
			}
			each += fmt.Sprintf("%s._host IN ('hq', 'depot', 'shop-1', 'shop-2', 'shop-3') AND %[1]s._version IN (%s) AND ", name, versions)
		}
		for _, b := range branches {
			if b.Join != v.plan.Shapes[part].Join || b.At == nil {
				continue
			}
			condition += " OR 1"
			for alias, name := range strings.Fields(strings.Trim(aliases, "{}")) {
				condition += fmt.Sprintf(" AND +%s._host = '%s' AND +%[1]s._version = %[3]d", name, b.Sites[alias], int64(b.At[alias].Nonce))
			}
		}
		part++
		return each + "(" + condition + ")"
	})

	spell := func(row []sitedb.Value) string {
		var rank []byte
		for i, value := range row {
			rank = share.AppendRank(rank, value, v.plan.Columns[i].Collation)
		}
		return string(rank)
	}
	var want, got [][]sitedb.Value
	stmt, _, err := o.conn.Prepare(sql)
	check(err)
	for stmt.Step() {
		want = append(want, values(stmt))
	}
	check(stmt.Close())
	for encoded, count := range v.table {
		if count < 0 {
			o.fatalf("%s, the changes to %s removed a row that it lacked", when, v.template)
		}
		for range count {
			got = append(got, must(lite.ReadRow(nil, []byte(encoded))))
		}
	}
	order := func(a, b []sitedb.Value) int { return strings.Compare(spell(a), spell(b)) }
	slices.SortFunc(want, order)
	slices.SortFunc(got, order)
	if slices.CompareFunc(want, got, order) != 0 {
		o.fatalf("%s, %s\n got %v\nwant %v\n  at %v", when, v.template, got, want, branches)
	}
	o.comparisons++
	o.rowsCompared += len(want)
}
