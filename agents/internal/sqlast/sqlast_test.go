package sqlast

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

const schema = `
	CREATE TABLE a (id INTEGER PRIMARY KEY, x TEXT COLLATE NOCASE, "order" REAL);
	CREATE TABLE b (id INTEGER, y);
	CREATE TABLE c (id INTEGER, x TEXT, doc TEXT);
	INSERT INTO a VALUES (1, 'p', 1.5), (2, 'Q', NULL), (3, 'q', 2), (5, NULL, 2);
	INSERT INTO b VALUES (2, 'two'), (3, 3), (3, x'03'), (4, NULL), (NULL, 0);
	INSERT INTO c VALUES (1, 'P', '[1,2]'), (4, 'q', '{"k":[3]}'), (6, 'r', 'null');`

func catalog(name string) (*Table, error) {
	columns := func(definitions ...string) (list []sitedb.Column) {
		for _, definition := range definitions {
			words := append(strings.Fields(definition), "", "")
			list = append(list, sitedb.Column{Name: words[0], Type: words[1], Affinity: sitedb.AffinityOf(words[1]), Collation: words[2]})
		}
		return list
	}
	switch name = strings.ToLower(name); name {
	case "a":
		return &Table{Name: name, Kind: Split, Columns: columns("id INTEGER", "x TEXT NOCASE", "order REAL"), Key: []string{"id"}}, nil
	case "b":
		return &Table{Name: name, Kind: Split, Columns: columns("id INTEGER", "y")}, nil
	case "c", "wide":
		return &Table{Name: name, Kind: map[string]Kind{"c": Copied, "wide": Split}[name], AcrossHosts: name == "wide", Columns: columns("id INTEGER", "x TEXT", "doc TEXT")}, nil
	}
	return nil, fmt.Errorf("no table %q", name)
}

func open(t testing.TB) *sqlite3.Conn {
	db, err := sitedb.OpenScratch("")
	if err == nil {
		t.Cleanup(func() { _ = db.Close() })
		err = db.Exec(schema)
	}
	if err != nil {
		t.Fatal(err)
	}
	return db
}

func run(db *sqlite3.Conn, sql string, ordered bool) (names, rows []string, err error) {
	stmt, _, err := db.Prepare(sql)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = stmt.Close() }()
	for i := range stmt.ColumnCount() {
		names = append(names, stmt.ColumnName(i))
	}
	for stmt.Step() {
		var row string
		for i := range names {
			row += sitedb.ColumnValue(stmt, i).Literal() + " "
		}
		rows = append(rows, row)
	}
	if !ordered {
		slices.Sort(rows)
	}
	return names, rows, stmt.Err()
}

var meanings = []string{
	`SELECT *, ID, (x), a."order", x COLLATE BINARY, id  +  1, rowid, A.oid, true, 'it''s', 1_000, 0x10, x'0a' FROM main.A`,
	`SELECT rowid, _rowid_, * FROM b`,
	`SELECT - -id, -id || 'a', -(id || '1'), NOT id = 1, (NOT id) = 1, ~id + 1, 1 - (id - 1), 8 / (id * 2), id = 1 = 0, id < 2 = id < 3, id | 1 << 2, id & (1 | 2) FROM a`,
	`SELECT id ISNULL, id NOT NULL, NOT id NOTNULL, id IS DISTINCT FROM 3, id IS NOT DISTINCT FROM NULL, y IS NOT TRUE, y NOT LIKE 't!%' ESCAPE '!', y GLOB 't*' FROM b`,
	`SELECT id BETWEEN 1 AND 2 AND 0, id NOT BETWEEN (1 AND 1) AND 3, id IN (), id NOT IN (2, NULL), id IN ((SELECT id FROM a)), (id, y) = (3, 3), (id, y) IN (VALUES (3, 3)) FROM b`,
	`SELECT CASE id WHEN 1 THEN 'one' END, CASE WHEN id > 1 THEN 1 WHEN 1 THEN 2 ELSE 3 END, CAST(id AS VARCHAR(3)), CAST('1.0' AS decimal), CAST(id AS BLOB), replace(x, 'p', 'z'), like('p', x), if(id, 1, 2) FROM a`,
	`SELECT * FROM a JOIN b USING (id)`,
	`SELECT * FROM a NATURAL JOIN c`,
	`SELECT id, b.*, * FROM a LEFT JOIN b USING (id) LEFT JOIN c USING (id)`,
	`SELECT id, a.*, * FROM a RIGHT JOIN b USING (id)`,
	`SELECT id, a.id, * FROM a FULL JOIN b USING (id) FULL JOIN c USING (id) ORDER BY id, y`,
	`SELECT a.id, b.y, c.doc FROM a LEFT JOIN (b JOIN c ON b.id = c.id) ON a.id + 1 = b.id`,
	`SELECT y, j.doc FROM a JOIN (b JOIN c USING (id)) AS j ON a.id < j.id`,
	`SELECT * FROM (a JOIN b USING (id)) CROSS JOIN c`,
	`SELECT id + 1 AS n, 7 AS seven, count(*) AS many FROM b WHERE n > 2 GROUP BY n, seven, 2 HAVING many > 0 ORDER BY seven, -n`,
	`SELECT -id AS id FROM a WHERE id > 1 ORDER BY id`,
	`SELECT -id AS id FROM a ORDER BY id + 0`,
	`SELECT x, id FROM a ORDER BY 1 COLLATE BINARY DESC NULLS FIRST, (2) LIMIT 1, 2`,
	`SELECT b.* FROM a JOIN b ON a.id < b.id ORDER BY id DESC, y`,
	`VALUES (1, 'p') UNION SELECT id, x FROM a EXCEPT SELECT id + 1 AS n, y FROM b ORDER BY n DESC, a.x COLLATE BINARY`,
	`SELECT * FROM (SELECT id, id, ID, x COLLATE BINARY, id + 1, true FROM a)`,
	`SELECT * FROM (VALUES (1, 2), (3, 4)) WHERE column1 > 1`,
	`WITH a AS (SELECT id FROM b), unused AS (SELECT nothing_here FROM nowhere), z(p) AS MATERIALIZED (SELECT * FROM a) SELECT * FROM z, a, main.a AS real_a WHERE p IN a`,
	`WITH early AS (SELECT * FROM late), late AS (VALUES (1)) SELECT * FROM early`,
	`WITH RECURSIVE n(i) AS (SELECT min(id) FROM a UNION ALL SELECT i + 1 FROM n WHERE i < 4) SELECT * FROM n`,
	`SELECT id, (WITH t AS (SELECT y FROM b WHERE b.id = a.id) SELECT count(*) FROM t) FROM a`,
	`SELECT id FROM a WHERE EXISTS (SELECT 1 FROM (SELECT * FROM b WHERE b.id = a.id) AS a)`,
	`SELECT (SELECT count(a.id) FROM c) FROM a`,
	`SELECT id, count(*) AS n FROM b GROUP BY id HAVING EXISTS (SELECT 1 FROM c WHERE c.id < n)`,
	`SELECT rank() OVER w, sum(id) FILTER (WHERE id > 1) OVER (w ROWS 1 PRECEDING EXCLUDE CURRENT ROW), lag(id, 1, 0) OVER (v ORDER BY id), count(*) OVER () FROM a WINDOW v AS (PARTITION BY x), w AS (v ORDER BY id DESC)`,
	`SELECT group_concat(DISTINCT x ORDER BY x DESC), sum(id) FILTER (WHERE x = 'q') FROM a`,
	`SELECT c.id, e.key, value, doc -> '$.k' ->> 0 FROM c, json_each(c.doc) e`,
	`SELECT json_array(j) FROM (SELECT json_array(id) AS j FROM a)`,
	`SELECT t.v = a.x, a.x = t.v FROM (SELECT upper(x) AS v FROM c) t, a`,
	`SELECT a.id, one, y FROM a LEFT JOIN (SELECT 1 AS one, * FROM b) USING (id)`,
	`SELECT a.id, y FROM a LEFT JOIN (SELECT * FROM b WHERE y > 2) USING (id)`,
	`SELECT id IS yes, five FROM (SELECT id, true AS yes, 5 AS five FROM b) ORDER BY five + 0, 1`,
	`SELECT count(*) FROM (SELECT id, y FROM b UNION ALL SELECT id, doc FROM c)`,
	`SELECT sum(value) FROM generate_series(1, 4)`,
}

func TestPrintedTreeMeansTheSame(t *testing.T) {
	db := open(t)
	for _, sql := range meanings {
		ordered := strings.Contains(sql, "ORDER BY") && !strings.Contains(sql, "OVER")
		names, want, err := run(db, sql, ordered)
		if err != nil {
			t.Errorf("%s: SQLite: %v", sql, err)
			continue
		}
		q, err := Parse(sql, catalog)
		if err != nil {
			t.Errorf("%s: %v", sql, err)
			continue
		}
		if !slices.Equal(q.Columns, names) {
			t.Errorf("%s: names %q, want %q", sql, q.Columns, names)
		}
		for range 2 {
			printed := q.Select.SQL(Style{})
			if _, got, err := run(db, printed, ordered); err != nil || !slices.Equal(got, want) {
				t.Errorf("%s\nas %s\ngives %q, %v\nwant  %q", sql, printed, got, err, want)
			}
			q.Flatten()
		}
	}
}

func TestErrorsGiveTheFix(t *testing.T) {
	for sql, want := range map[string]string{
		``:                                   "empty",
		`SELECT 1; SELECT 2`:                 "one at a time",
		`DELETE FROM a`:                      "hostd exec",
		`EXPLAIN SELECT 1`:                   "--explain",
		`SELECT FROM a`:                      `1:8: near "FROM"`,
		`SELECT * FROM nowhere`:              `no table "nowhere"`,
		`SELECT odrer FROM a`:                `did you mean "order"?`,
		`SELECT nonesuch FROM b`:             "the columns are id, y, _host",
		`SELECT a.id FROM a AS p`:            "the tables here are called p",
		`SELECT 1 FROM a WHERE x = "Bobbie"`: "single quotes: 'Bobbie'",
		`SELECT _host FROM a, b`:             "write a._host or b._host",
		`SELECT id FROM a ORDER BY 2`:        "between 1 and 1",
		`SELECT 1 FROM a JOIN b USING (x)`:   "not present in both",
		`SELECT 1 FROM a LEFT INNER JOIN b`:  "unknown join type",
		`SELECT * FROM pragma_table_info(1)`: "json_each",
		`WITH t AS (SELECT * FROM t) VALUES (1) UNION SELECT * FROM t`:                  "circular",
		`SELECT 1` + strings.Repeat("+1", 2000):                                         "nested more than",
		`SELECT '` + strings.Repeat("x", maxLength) + `'`:                               "parameters",
		strings.Repeat("SELECT (", 30) + "1" + strings.Repeat(") AS v WHERE v + v", 30): "parts",
	} {
		if _, err := Parse(sql, catalog); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %q", sql, err, want)
		}
	}
}

func parse(t *testing.T, sql string) *Query {
	t.Helper()
	q, err := Parse(sql, catalog)
	if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return q
}

func TestAmbiguity(t *testing.T) {
	for sql, ambiguous := range map[string]bool{
		`SELECT 1 FROM a JOIN b USING (id)`:                                                       true,
		`SELECT 1 FROM a, a AS again WHERE a.x = again.x`:                                         true,
		`SELECT 1 FROM a JOIN c USING (id) JOIN b USING (id)`:                                     true,
		`SELECT 1 FROM a WHERE id IN (SELECT id FROM b)`:                                          true,
		`SELECT (SELECT count(*) FROM b WHERE b.id = a.id) FROM a`:                                true,
		`SELECT 1 FROM a JOIN (SELECT id, count(*) FROM b GROUP BY id) USING (id)`:                true,
		`WITH t AS (SELECT * FROM a) SELECT 1 FROM t, t AS u WHERE t.id = u.id`:                   true,
		`SELECT 1 FROM a JOIN b USING (id) WHERE a._host = 'h1'`:                                  true,
		`SELECT 1 FROM a JOIN b USING (id) WHERE a._host LIKE 'h%' AND b._host LIKE 'h%'`:         true,
		`SELECT 1 FROM a JOIN b USING (_host, id) JOIN b AS more ON more.id = a.id`:               true,
		`SELECT 1 FROM a JOIN b USING (_host, id)`:                                                false,
		`SELECT 1 FROM a JOIN b ON a.id = b.id AND a._host <> b._host`:                            false,
		`SELECT 1 FROM a JOIN b USING (id) WHERE a._host = 'h1' AND b._host = ?`:                  false,
		`SELECT 1 FROM a, b, c WHERE a._host = c.x AND b._host = c.x`:                             false,
		`SELECT 1 FROM a WHERE id IN (SELECT id FROM b WHERE b._host = a._host)`:                  false,
		`SELECT 1 FROM a WHERE (_host, id) IN (SELECT _host, id FROM b)`:                          false,
		`SELECT 1 FROM a JOIN (SELECT _host AS h, id FROM b GROUP BY 1, 2) t ON h = a._host`:      false,
		`SELECT 1 FROM a WHERE id > (SELECT avg(id) FROM b)`:                                      false,
		`SELECT 1 FROM a, (SELECT max(id) AS top FROM b) WHERE id = top`:                          false,
		`SELECT (SELECT count(*) FROM a WHERE a.id = c.id), (SELECT 1 FROM b WHERE y = x) FROM c`: false,
		`SELECT id FROM a UNION SELECT id FROM b`:                                                 false,
		`SELECT 1 FROM a JOIN wide USING (id)`:                                                    false,
	} {
		if err := parse(t, sql).Ambiguity(); (err != nil) != ambiguous {
			t.Errorf("%s: %v", sql, err)
		}
	}
	err := parse(t, `SELECT 1 FROM a p JOIN b q USING (id)`).Ambiguity()
	for _, fix := range []string{"p._host = q._host", "hostd tables split a b --across-hosts"} {
		if !strings.Contains(err.Error(), fix) {
			t.Errorf("%q does not offer %q", err, fix)
		}
	}
}

func TestDeterministic(t *testing.T) {
	for expr, want := range map[string]bool{
		`date(x), strftime('%Y', x, '+1 day'), 'now'`: true,
		`random()`: false, `date()`: false, `date('NOW')`: false, `strftime('%s')`: false, `CURRENT_TIME`: false, `unixepoch('subsec')`: false,
		`timediff(x, 'now')`: false, `date(coalesce(x, 'now'))`: false, `time(x, 'localtime')`: false,
	} {
		if got := parse(t, "SELECT "+expr+" FROM a").Deterministic(); got != want {
			t.Errorf("%s: %v", expr, got)
		}
	}
	q := parse(t, `SELECT date(?)`)
	if q.ReadTimeParams([]sitedb.Value{sitedb.Text("now")}); q.Deterministic() {
		t.Error("a parameter of 'now' went unnoticed")
	}
}

// A new SQLite may bring functions that the planner would take for plain scalars.
func TestEveryFunctionIsClassified(t *testing.T) {
	stmt, _, err := open(t).Prepare(`SELECT name, type, flags & 2048 FROM pragma_function_list WHERE builtin`)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = stmt.Close() }()
	windowOnly := strings.Fields("row_number rank dense_rank percent_rank cume_dist ntile lag lead first_value last_value nth_value")
	seen := 0
	for ; stmt.Step(); seen++ {
		name, scalar, deterministic := stmt.ColumnText(0), stmt.ColumnText(1) == "s", stmt.ColumnBool(2)
		call := Apply(name, Raw("1"))
		if !scalar && !call.IsAggregate() && !slices.Contains(windowOnly, name) {
			t.Errorf("%s is an aggregate", name)
		}
		if scalar && !deterministic && !call.IsVolatile() {
			t.Errorf("%s is not deterministic", name)
		}
	}
	if seen < 50 {
		t.Fatalf("only %d functions: %v", seen, stmt.Err())
	}
}

func TestBranches(t *testing.T) {
	for sql, want := range map[string]string{
		`WITH t AS (SELECT * FROM a JOIN c USING (id)) SELECT x, sum(id) FROM t GROUP BY 1 UNION ALL SELECT y, id FROM b`: "",
		`SELECT 1 FROM a LEFT JOIN b USING (id)`: "outer join",
		`SELECT group_concat(x) FROM a`:          "group_concat",
		`SELECT (SELECT 1) FROM a`:               "subquery",
		`SELECT x FROM a LIMIT 1`:                "LIMIT",
		`SELECT x FROM a UNION SELECT y FROM b`:  "UNION",
	} {
		if branches, why := parse(t, sql).Branches(); !strings.Contains(why, want) || (want == "") != (len(branches) == 2) {
			t.Errorf("%s: %d branches, %q", sql, len(branches), why)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, sql := range meanings {
		f.Add(sql)
	}
	f.Fuzz(func(t *testing.T, sql string) {
		q, err := Parse(sql, catalog)
		if err != nil {
			return
		}
		_ = q.Ambiguity()
		q.Flatten()
		if printed := q.Select.SQL(Style{}); len(printed) < maxLength {
			if _, err := parseSelect(printed); err != nil {
				t.Fatalf("%s\nprints as %s: %v", sql, printed, err)
			}
		}
	})
}
