package plan

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

var generatedHosts = []string{"h1", "h2", "h3", "h4"}

type dice struct{ *rand.Rand }

func (d dice) chance(percent int) bool     { return d.IntN(100) < percent }
func (d dice) of(choices ...string) string { return choices[d.IntN(len(choices))] }

// A world is a random schema, placement and data.
type world struct {
	dice
	tables []*generatedTable
	down   []string
}

type generatedTable struct {
	name    string
	kind    sqlast.Kind
	holders []string
	columns []string
	types   []string
	rows    []generatedRow
	untyped string // a holder whose own table has no types
}

type generatedRow struct{ host, values string }

func newWorld(d dice) *world {
	w := &world{dice: d}
	types := []string{"INTEGER", "INTEGER", "INTEGER", "TEXT", "REAL", "NUMERIC", "BLOB"}
	if d.chance(40) {
		types = append(types, "TEXT COLLATE NOCASE", "TEXT COLLATE NOCASE")
	}
	everywhere := d.chance(50)
	for i := range 4 {
		t := &generatedTable{name: fmt.Sprint("t", i), kind: []sqlast.Kind{sqlast.Split, sqlast.Split, sqlast.Copied, sqlast.Single}[d.IntN(4)]}
		for _, at := range d.Perm(len(generatedHosts)) {
			if t.holders == nil || t.kind != sqlast.Single && (everywhere || d.chance(60)) {
				t.holders = append(t.holders, generatedHosts[at])
			}
		}
		if len(t.holders) > 1 && d.chance(20) {
			t.untyped = t.holders[1]
		}
		t.columns, t.types = []string{"k", "a", d.of("b", "c"), fmt.Sprint("x", i)}, []string{"INTEGER"}
		for range t.columns[1:] {
			t.types = append(t.types, d.of(types...))
		}
		for range d.IntN(14) {
			var values []string
			for _, declared := range t.types {
				values = append(values, w.value(declared))
			}
			t.rows = append(t.rows, generatedRow{d.of(t.holders...), strings.Join(values, ", ")})
		}
		// A site refuses to give these a type that would change them, where the oracle would not.
		if slices.ContainsFunc(t.rows, func(row generatedRow) bool {
			return (t.kind == sqlast.Copied || row.host == t.untyped) && (strings.Contains(row.values, longID) || strings.Contains(row.values, partNumber))
		}) {
			t.untyped = ""
		}
		w.tables = append(w.tables, t)
	}
	if d.chance(15) {
		w.down = []string{d.of(generatedHosts...)}
	}
	return w
}

const longID, partNumber = "9007199254740993", "'1e0'"

// value mostly suits the type, and comes from few, so that rows match.
func (w *world) value(declared string) string {
	if w.chance(12) {
		declared = w.of("INTEGER", "TEXT", "REAL", "odd", "NULL", "NULL", "NULL")
	}
	switch declared {
	case "INTEGER":
		return fmt.Sprint(w.IntN(5))
	case "REAL", "NUMERIC":
		return w.of("0.5", "1.0", "2", "2.25", "-1.5", "3.0")
	case "NULL":
		return "NULL"
	case "odd":
		return w.of(longID, "x'61'", "x''", "''", "'2x'", "' 1'", partNumber, "-7", "'é'")
	case "BLOB":
		return w.of("1", "2", "'1'", "'a'", "2.0", "x'31'")
	}
	return w.of("'a'", "'A'", "'b'", "'B'", "'1'", "'2'", "'2.5'", "'h1'")
}

func (t *generatedTable) create(name string, typed bool, extra string) string {
	var columns []string
	for i, column := range t.columns {
		if typed {
			column += " " + t.types[i]
		}
		columns = append(columns, column)
	}
	return fmt.Sprintf("DROP TABLE IF EXISTS %s; CREATE TABLE %[1]s (%s%s);", name, strings.Join(columns, ", "), extra)
}

func (w *world) install(f *fleet) {
	f.down = w.down
	scripts := map[string]string{}
	for _, t := range w.tables {
		for _, host := range t.holders {
			scripts[host] += t.create(t.name, host != t.untyped, "")
			for _, row := range t.rows {
				if t.kind == sqlast.Copied || row.host == host {
					scripts[host] += fmt.Sprintf("INSERT INTO %s VALUES (%s);", t.name, row.values)
				}
			}
		}
	}
	for host, script := range scripts {
		f.exec(host, script)
	}
	for _, t := range w.tables {
		// Sizes that have nothing to do with the data bring out every kind of plan.
		f.declare(t.name, t.kind, t.holders...).Rows = []int64{0, 5, 5, 500, 1e5, 1e7}[w.IntN(6)]
	}
}

// script makes the oracle, with rows in an order of its own. For each table t
// there is t_host, with a real _host column and the rows of every holder.
func (w *world) script(order *rand.Rand) string {
	var b strings.Builder
	for _, t := range w.tables {
		b.WriteString(t.create(t.name, true, "") + t.create(t.name+"_host", true, ", _host TEXT"))
		up := without(t.holders, w.down)
		var inserts []string
		for _, row := range t.rows {
			hosts := up
			if t.kind != sqlast.Copied {
				hosts = without([]string{row.host}, w.down)
			}
			for i, host := range hosts {
				inserts = append(inserts, fmt.Sprintf("INSERT INTO %s_host VALUES (%s, '%s');", t.name, row.values, host))
				if i == 0 {
					inserts = append(inserts, fmt.Sprintf("INSERT INTO %s VALUES (%s);", t.name, row.values))
				}
			}
		}
		order.Shuffle(len(inserts), func(i, j int) { inserts[i], inserts[j] = inserts[j], inserts[i] })
		b.WriteString(strings.Join(inserts, ""))
	}
	return b.String()
}

// withHost marks a table whose _host the query uses; the oracle reads its twin.
const withHost = "/*_host*/"

// A writer makes up one query.
type writer struct {
	*world
	aliases int
	params  []sitedb.Value
	ctes    []relation
	depth   int
}

type relation struct {
	name    string
	columns []string
	hosted  bool
}

type visible []relation

func (w *writer) column(in visible) string {
	r := in[w.IntN(len(in))]
	if r.hosted && w.chance(12) {
		return r.name + "._host"
	}
	return r.name + "." + w.of(r.columns...)
}

func (w *writer) constant() string {
	if w.chance(12) {
		w.params = append(w.params, []sitedb.Value{sitedb.Int(1), sitedb.Int(2), sitedb.Text("a"), sitedb.Text("1"), sitedb.Float(2), {}}[w.IntN(6)])
		return fmt.Sprint("?", len(w.params))
	}
	return w.value(w.of("INTEGER", "INTEGER", "TEXT", "REAL"))
}

func (w *writer) expr(in visible) string {
	if w.chance(68) {
		return w.column(in)
	}
	switch x := w.expr(in); w.IntN(13) {
	case 0:
		return w.constant()
	case 1, 2:
		return fmt.Sprintf("(%s %s %s)", x, w.of("+", "-", "*", "/", "%", "||"), w.expr(in))
	case 3:
		return fmt.Sprintf("(%s %s %s)", x, w.of("+", "*", "||"), w.constant())
	case 4:
		return fmt.Sprintf("%s(%s)", w.of("upper", "length", "typeof", "abs", "+", "-", "hex"), x)
	case 5:
		return fmt.Sprintf("CAST(%s AS %s)", x, w.of("TEXT", "INTEGER", "REAL", "NUMERIC"))
	case 6:
		return fmt.Sprintf("(%s COLLATE %s)", x, w.of("NOCASE", "BINARY"))
	case 7, 8:
		return fmt.Sprintf("%s(%s, %s)", w.of("coalesce", "nullif", "max", "ifnull"), x, w.expr(in))
	case 9:
		return fmt.Sprintf("CASE WHEN %s THEN %s ELSE %s END", w.condition(in), x, w.constant())
	case 10:
		return "(" + w.condition(in) + ")"
	}
	if w.depth > 2 {
		return w.column(in)
	}
	return "(" + w.subquery(in, 1, true) + ")"
}

func (w *writer) comparison() string { return w.of("=", "=", "=", "<", ">=", "<>", "IS", "IS NOT") }

func (w *writer) condition(in visible) string {
	x := w.expr(in)
	switch choice := w.IntN(14); {
	case choice < 4:
		return fmt.Sprint(x, " ", w.comparison(), " ", w.constant())
	case choice < 6:
		return fmt.Sprint(x, " ", w.comparison(), " ", w.expr(in))
	case choice == 6:
		return x + w.of(" IS NULL", " NOTNULL", " LIKE 'a%'", " BETWEEN 1 AND 3", " NOT BETWEEN 1 AND '2'", " IS TRUE")
	case choice == 7:
		return fmt.Sprintf("%s %s (%s, %s)", x, w.of("IN", "NOT IN"), w.constant(), w.constant())
	case choice == 8:
		return fmt.Sprintf("%s(%s %s %s)", w.of("", "NOT "), w.condition(in), w.of("OR", "OR", "AND"), w.condition(in))
	case choice == 9 || w.depth > 2:
		if r := in[w.IntN(len(in))]; r.hosted {
			return r.name + "._host " + w.of("= 'h1'", "= 'h2'", "IN ('h1', 'h3')", "<> 'h4'", "LIKE 'H2'", "IS NULL", "= 'nowhere'")
		}
		return x + " > 0"
	case choice == 10:
		return fmt.Sprintf("%s (%s)", w.of("EXISTS", "NOT EXISTS"), w.subquery(in, 1, false))
	case choice == 11:
		return fmt.Sprintf("%s %s (%s)", x, w.comparison(), w.subquery(in, 1, true))
	case choice == 12 && in[0].hosted:
		w.depth++
		defer func() { w.depth-- }()
		sql, r := w.table(true)
		return fmt.Sprintf("(%s._host, %s) %s (SELECT %s._host, %s FROM %s)", in[0].name, x, w.of("IN", "NOT IN"), r.name, w.column(visible{r}), sql)
	}
	return fmt.Sprintf("%s %s (%s)", x, w.of("IN", "IN", "NOT IN"), w.subquery(in, 1, false))
}

func (w *writer) subquery(outer visible, width int, oneRow bool) string {
	if w.chance(50) {
		outer = nil
	}
	return w.query(outer, width, oneRow)
}

func (w *writer) alias() string {
	w.aliases++
	return fmt.Sprint("r", w.aliases)
}

func (w *writer) table(hosted bool) (string, relation) {
	t := w.tables[w.IntN(len(w.tables))]
	r := relation{w.alias(), append([]string{"k"}, t.columns...), hosted}
	if hosted {
		return t.name + withHost + " " + r.name, r
	}
	return t.name + " " + r.name, r
}

func (w *writer) source() (string, relation) {
	switch {
	case w.ctes != nil && w.chance(40):
		cte, name := w.ctes[w.IntN(len(w.ctes))], w.alias()
		return cte.name + " " + name, relation{name: name, columns: cte.columns}
	case w.depth < 3 && w.chance(15):
		name := w.alias()
		return "(" + w.query(nil, 3, false) + ") " + name, relation{name: name, columns: []string{"k", "a", "b"}}
	}
	return w.table(w.chance(40))
}

// link matches two relations, as a join or a correlation would.
func (w *writer) link(a, b relation) string {
	side := func(r relation) string {
		if w.chance(15) {
			return w.expr(visible{r})
		}
		return w.column(visible{r})
	}
	link := fmt.Sprint(side(a), " ", w.of("=", "=", "=", "=", "=", "<"), " ", side(b))
	if a.hosted && b.hosted && w.chance(80) {
		link += fmt.Sprintf(" AND %s._host = %s._host", a.name, b.name)
	}
	return link
}

func (w *writer) from(outer visible) (from string, own visible, where []string) {
	from, first := w.source()
	own = visible{first}
	for w.chance(50-10*w.depth) && len(own) < 4 {
		sql, r := w.source()
		link := w.link(own[w.IntN(len(own))], r)
		own = append(own, r)
		if w.chance(25) {
			link += " AND " + w.condition(own)
		}
		switch join := w.of(",", "JOIN", "JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "nested"); join {
		case ",":
			from, where = from+", "+sql, append(where, link)
		case "nested":
			inner, other := w.table(false)
			from += fmt.Sprintf(" LEFT JOIN (%s JOIN %s ON %s) ON %s", sql, inner, w.link(r, other), link)
			own = append(own, other)
		default:
			from += fmt.Sprintf(" %s %s ON %s", join, sql, link)
		}
	}
	for _, r := range own {
		if r.hosted { // for a copied table, the mention is what makes it mean every copy
			where = append(where, fmt.Sprintf("%s._host IS NOT 'h0'", r.name))
		}
	}
	if outer != nil {
		where = append(where, w.link(own[0], outer[w.IntN(len(outer))]))
	}
	for w.chance(45) {
		where = append(where, w.condition(slices.Concat(own, outer)))
	}
	return from, own, where
}

func (w *writer) aggregate(in visible) string {
	call := "count(*)"
	if w.chance(75) {
		call = fmt.Sprintf("%s(%s%s)", w.of("count", "sum", "sum", "avg", "total", "min", "max"), w.of("", "", "", "", "DISTINCT "), w.expr(in[:1+w.IntN(len(in))]))
	}
	if w.chance(10) {
		call += " FILTER (WHERE " + w.condition(in) + ")"
	}
	return call
}

func (w *writer) core(outer visible, width int, oneRow bool) string {
	from, own, where := w.from(outer)
	var outputs, keys []string
	var tail string
	grouped := oneRow || w.chance(40)
	for grouped && !oneRow && len(keys) < 2 && w.chance(65) {
		// Under +0 and COLLATE, SQLite would still read a constant as a column's number.
		if key := w.expr(own); strings.Contains(key, own[0].name+".") || len(own) > 1 && strings.Contains(key, own[1].name+".") {
			keys = append(keys, key)
		}
	}
	if keys != nil && own[0].hosted && w.chance(40) {
		keys = append(keys, own[0].name+"._host")
	}
	for i := range width {
		var output string
		switch {
		case grouped && i < len(keys) && w.chance(85):
			output = keys[i]
		case grouped:
			output = w.aggregate(own)
		case w.chance(4):
			output = fmt.Sprintf("%s OVER (PARTITION BY %s ORDER BY %s)", w.of("rank()", "count(*)", "sum("+w.column(own)+")"), w.column(own), w.column(own))
		default:
			output = w.expr(own)
		}
		outputs = append(outputs, output+" AS "+[]string{"k", "a", "b"}[i])
	}
	if where != nil {
		tail += " WHERE " + strings.Join(where, " AND ")
	}
	if keys != nil {
		if tail += " GROUP BY " + strings.Join(keys, ", "); w.chance(30) {
			tail += fmt.Sprint(" HAVING ", w.aggregate(own), " ", w.comparison(), " ", w.constant())
		}
	}
	return "SELECT " + w.of("", "", "", "", "DISTINCT ") + strings.Join(outputs, ", ") + " FROM " + from + tail
}

func (w *writer) query(outer visible, width int, oneRow bool) string {
	w.depth++
	defer func() { w.depth-- }()
	sql := w.core(outer, width, oneRow && w.chance(70))
	if !oneRow && w.chance(12) {
		sql += " " + w.of("UNION", "UNION ALL", "UNION ALL", "EXCEPT", "INTERSECT") + " " + w.core(outer, width, false)
	}
	if oneRow || w.chance(35) {
		var terms []string
		for _, i := range w.Perm(width) {
			terms = append(terms, fmt.Sprint(i+1, w.of("", "", " DESC", " NULLS LAST")))
		}
		sql += " ORDER BY " + strings.Join(terms, ", ") + w.of("", " LIMIT 1", " LIMIT 3", " LIMIT 2 OFFSET 2", " LIMIT -1 OFFSET 1", " LIMIT 1 + 1, '2'")
	}
	return sql
}

func (w *world) statement() (string, []sitedb.Value) {
	writer := &writer{world: w}
	var with string
	if w.chance(15) {
		with = "WITH w AS (" + writer.query(nil, 3, false) + ") "
		writer.ctes = []relation{{name: "w", columns: []string{"k", "a", "b"}}}
	}
	sql := with + writer.query(nil, 1+w.IntN(3), false)
	// The generator drops some of what it makes up, parameters included.
	for len(writer.params) > 0 && !strings.Contains(sql, fmt.Sprint("?", len(writer.params))) {
		writer.params = writer.params[:len(writer.params)-1]
	}
	return sql, writer.params
}
