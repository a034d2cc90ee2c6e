//go:build wide

package sitedb

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/pgtest"
)

// oracleColumns gives each column's type in both dialects, and literals that both read alike.
var oracleColumns = []struct{ name, postgres, sqlite, values string }{
	{"i", "int", "INTEGER", "0|1|2|5|-3|7|100"},
	{"big", "bigint", "INTEGER", "0|5|9007199254740993|-4611686018427387904|3"},
	{"b", "boolean", "INTEGER", "true|false"},
	{"r", "real", "REAL", "0.1|2.5|-1|5"},
	{"f", "float8", "REAL", "0.1|0.2|5|-2.75|1234.56|0"},
	{"wild", "float8", "REAL", "1e18|-1e18|0.1|1e-9|3"},
	{"n", "numeric(12,2)", "NUMERIC", "0|5|0.1|19.99|-2.5|2"},
	{"s", `text COLLATE "en-x-icu"`, "TEXT", `'Bob'|'bob'|'Émile'|'émile'|''|'5'|'05'|'a\b'|'a%'|'Z'|'it''s'|'bob '`},
	{"loose", "text COLLATE loose", "TEXT", "'a'|'A'|'b'"},
	{"c", "char(3)", "TEXT", "'a'|'ab'|'B'|'5'"},
	{"d", "date", "TEXT", "'2024-01-01'|'2024-01-02'|'2023-12-31'"},
	{"ts", "timestamptz", "TEXT", "'2024-01-01 00:00:00'|'2024-01-01 10:30:00.25'|'2024-01-02 00:00:00'"},
	{"u", "uuid", "TEXT", "'00000000-0000-0000-0000-00000000000a'|'f0000000-0000-0000-0000-000000000001'"},
	{"span", "interval", "TEXT", "'1 day'|'24:00:00'"},
}

type queryMaker struct {
	*rand.Rand
	args []Value
}

func (m *queryMaker) pick(choices string) string {
	list := strings.Split(choices, "|")
	return list[m.IntN(len(list))]
}

func (m *queryMaker) column() string { return oracleColumns[m.IntN(len(oracleColumns))].name }

func (m *queryMaker) constant(near int) string {
	switch m.IntN(8) {
	case 0:
		return m.pick(oracleColumns[m.IntN(len(oracleColumns))].values)
	case 1:
		return m.pick("NULL|'2024-01-01'|'2024'|'5'|'2.5'|5.0|x'35'|'!'|'F0000000-0000-0000-0000-000000000001'")
	case 2:
		params := []Value{{}, Int(5), Float(0.1), Float(2), Text("5"), Text("bob"), Text("a\x00"), Text("2024-01-02"), Float(1 << 53)}
		m.args = append(m.args, params[m.IntN(len(params))])
		return "?"
	}
	return m.pick(oracleColumns[near].values)
}

func (m *queryMaker) number() string {
	if m.IntN(3) > 0 {
		return m.pick("i|b|r|f|n|n|wild|i|f")
	}
	return "(" + m.pick("i|big|r|f|n|b") + m.pick(" + | - | * | / | % ") + m.pick("i|f|n|2|0.5|0") + ")"
}

func (m *queryMaker) condition(alias string) string {
	k := m.IntN(len(oracleColumns))
	c, op := alias+oracleColumns[k].name, m.pick(" = | <> | < | <= | > | >= | = ")
	switch m.IntN(14) {
	case 0:
		return "(" + m.condition(alias) + m.pick(" OR | AND | OR NOT ") + m.condition(alias) + ")"
	case 1:
		return c + m.pick(" IN (| NOT IN (") + m.constant(k) + ", " + m.constant(k) + ")"
	case 2:
		return c + m.pick(" BETWEEN | NOT BETWEEN ") + m.constant(k) + " AND " + m.constant(k)
	case 3:
		return c + m.pick(" IS NULL| IS NOT NULL| NOTNULL| IS DISTINCT FROM NULL|| IS TRUE")
	case 4:
		return alias + m.pick("s|c|d|ts|loose|i") + m.pick(" LIKE | NOT LIKE | GLOB ") + m.pick(`'b%'|'É%'|'_'|'a\%'|'%01%'|'B*'|'a'`)
	case 5:
		return c + op + alias + m.column()
	case 6:
		return m.constant(k) + op + c
	case 7:
		return m.pick("+|-") + c + m.pick("| COLLATE NOCASE") + op + m.constant(k)
	}
	return c + op + m.constant(k)
}

func (m *queryMaker) aggregate() string {
	var call string
	switch m.IntN(6) {
	case 0:
		call = "count(" + m.pick("*|DISTINCT "+m.column()+"|"+m.column()) + ")"
	case 1:
		call = m.pick("min|max") + "(" + m.pick(m.column()+"|"+m.number()) + ")"
	case 2:
		call = "sum(CASE WHEN " + m.condition("") + " THEN " + m.pick("1|n|f|i") + m.pick("| ELSE 0") + " END)"
	default:
		call = m.pick("sum|sum|avg|total") + "(" + m.number() + ")"
	}
	if m.IntN(6) == 0 {
		call += " FILTER (WHERE " + m.condition("") + ")"
	}
	return call
}

// query returns a SELECT, and whether it fixes the order of its rows.
func (m *queryMaker) query() (string, bool) {
	m.args = nil
	from := m.pick("t|t|t AS x|(SELECT id, i, big, b, r, f, wild, n, s, loose, c, d, ts, u, span, CAST('here' AS TEXT) AS _host FROM t) AS t")
	switch m.IntN(9) {
	case 8:
		return fmt.Sprintf("SELECT y.%s, x._host, sum(x.i * y.n), count(y.%s) AS i, max(y.%s) FROM (SELECT i, s, id AS n, CAST(%s AS TEXT) AS _host FROM t) x %s WHERE %s GROUP BY 1, _host ORDER BY (i) COLLATE BINARY",
			m.column(), m.column(), m.column(), m.constant(0), m.pick("JOIN t y ON x.n = y.i|LEFT JOIN t AS y ON y.id = x.i AND y.b|, t y|JOIN t y ON y.c = x.s JOIN t z ON z.id = y.id"), m.condition("y.")), false
	case 0:
		return fmt.Sprintf("SELECT id, %s FROM %s WHERE %s AND %s", m.column(), from, m.condition(""), m.condition("")), false
	case 1:
		return fmt.Sprintf("SELECT id FROM %s WHERE %s ORDER BY %s%s, 1 LIMIT %s", from, m.condition(""), m.column(),
			m.pick("| DESC| NULLS LAST| DESC NULLS FIRST"), m.pick("3|5 OFFSET 2|2, 4|0")), true
	case 2:
		a, b := m.column(), m.column()
		return fmt.Sprintf("SELECT count(*), total(x.id), total(y.id + %s) FROM t x %s JOIN t y ON %s AND %s WHERE %s", m.pick("0|length(y.s)"), m.pick("|LEFT|RIGHT|FULL|CROSS"),
			m.pick(fmt.Sprintf("x.%s = y.%[1]s|x.%[1]s = y.%s|x.i = y.id|x.%[1]s < y.%[2]s|(x.i = y.id OR x.big = y.i)", a, b)), m.condition("y."), m.condition("x.")), false
	case 3:
		a := m.column()
		return fmt.Sprintf("SELECT id FROM t WHERE %s", m.pick(fmt.Sprintf("%s IN (SELECT %s FROM t WHERE id < 4)|(%[1]s, i) IN (SELECT %[1]s, i FROM t WHERE id < 9)|"+
			"EXISTS (SELECT 1 FROM t y WHERE y.%[1]s = t.%[2]s AND y.id < 5)", a, m.pick(a+"|"+m.column())))), false
	case 4:
		return fmt.Sprintf("SELECT %s, %s FROM %s WHERE %s", m.aggregate(), m.aggregate(), from, m.condition("")), false
	case 5:
		return fmt.Sprintf("SELECT DISTINCT %s, %s FROM %s WHERE %s", m.column(), m.column(), from, m.condition("")), false
	}
	return fmt.Sprintf("SELECT %s AS k, %s, %s AS v FROM %s WHERE %s GROUP BY k %s", m.pick(m.column()+"|"+m.column()+"|upper(s)|strftime('%Y', ts)|1"),
		m.aggregate(), m.aggregate(), from, m.condition(""), m.pick("|HAVING count(*) > 2|ORDER BY v")), false
}

// alike allows sums of floats their last digits, and the least or greatest of
// 0 and 0.0 to be either.
func alike(sql string, a, b Value) bool {
	if strings.Contains(sql, "min((") || strings.Contains(sql, "max((") {
		a, b = asFloat(a), asFloat(b)
	}
	return a == b || a.kind == KindFloat && b.kind == KindFloat && math.Abs(a.Float()-b.Float()) <= 1e-13*max(1, math.Abs(a.Float()))
}

func TestPostgresAnswersAsSQLiteDoes(t *testing.T) {
	m := &queryMaker{Rand: rand.New(rand.NewPCG(7, 7))}
	theirs, ours, insert := "", "", "INSERT INTO t VALUES "
	for _, c := range oracleColumns {
		theirs, ours = theirs+", "+c.name+" "+c.postgres, ours+", "+c.name+" "+c.sqlite
	}
	for id := range 90 {
		insert += fmt.Sprint("(", id)
		for _, c := range oracleColumns {
			insert += ", " + m.pick(c.values+"|NULL")
		}
		insert += "),"
	}
	insert = strings.TrimSuffix(insert, ",")
	url := newDatabase(t, pgtest.New(t), `SET TimeZone = 'UTC';
		CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		CREATE TABLE t (id int PRIMARY KEY`+theirs+");"+insert)
	site, oracle := open(t, Config{Source: url, Writable: []string{"*"}}), open(t, Config{})
	run(t, oracle, "CREATE TABLE t (id INT"+ours+");"+insert)

	const queries = 8000
	failures, grouped := 0, 0
	for range queries {
		sql, ordered := m.query()
		wantNames, want, wantErr := oracle.Query(t.Context(), sql, m.args...)
		var names []string
		var got [][]Value
		err := site.Read(t.Context(), func(s *Snapshot) error {
			rows, err := s.Query(sql, m.args...)
			if err != nil {
				return err
			}
			if names = rows.Columns(); strings.Contains(rows.Stmt().SQL(), "_partials_") {
				grouped++
			}
			return rows.each(func(row []Value) { got = append(got, slices.Clone(row)) })
		})
		if !ordered {
			order := func(a, b []Value) int { return strings.Compare(render([][]Value{a}), render([][]Value{b})) }
			slices.SortFunc(got, order)
			slices.SortFunc(want, order)
		}
		same := slices.EqualFunc(got, want, func(a, b []Value) bool {
			return slices.EqualFunc(a, b, func(a, b Value) bool { return alike(sql, a, b) })
		})
		if (err == nil) != (wantErr == nil) || err == nil && (!same || !slices.Equal(names, wantNames)) {
			t.Errorf("%s %v\n got %.300s, %v\nwant %.300s, %v", sql, m.args, render(got), err, render(want), wantErr)
			if failures++; failures == 10 {
				t.FailNow()
			}
		}
	}
	if grouped < queries/3 {
		t.Errorf("the server aggregated only %d of %d queries", grouped, queries)
	}
}

func asFloat(v Value) Value {
	if v.kind == KindInt && math.Abs(v.Float()) < 1<<53 {
		return Float(v.Float())
	}
	return v
}
