package plan

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/batch"
	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func series(from, to int) string {
	return fmt.Sprintf("WITH RECURSIVE n(i) AS (SELECT %d UNION ALL SELECT i + 1 FROM n WHERE i < %d) ", from, to)
}

// shops has 3,000 orders and their 6,000 items at three shops, 300 customers at
// hq, and 10 products everywhere.
func shops(t testing.TB) (*fleet, oracle) {
	const (
		orders    = `CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, product INTEGER, total REAL, day TEXT, doc TEXT); CREATE TABLE items (order_id INTEGER, qty INTEGER);`
		customers = `CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT COLLATE NOCASE, region TEXT);`
		products  = `CREATE TABLE products (id INTEGER PRIMARY KEY, price REAL);`
	)
	fill := func(from, to int) string {
		return series(from, to) + `INSERT INTO orders SELECT i, i * 7 % 301, i % 10, i * 7919 % 10007 / 100.0, date('2026-01-01', (i % 90) || ' days'), iif(i % 2, json_object('n', i % 3), 'no JSON') FROM n;` +
			series(2*from, 2*to+1) + `INSERT INTO items SELECT i / 2, i % 5 FROM n;`
	}
	everywhere := products + series(0, 9) + `INSERT INTO products SELECT i, i + 0.99 FROM n;`
	atHQ := customers + series(1, 300) + `INSERT INTO customers SELECT i, 'c' || i, 'r' || (i % 30) FROM n;`
	f := newFleet(t, "hq", "s1", "s2", "s3")
	f.exec("hq", everywhere+atHQ)
	for i, shop := range []string{"s1", "s2", "s3"} {
		f.exec(shop, everywhere+orders+fill(1000*i+1, 1000*i+1000))
	}
	f.declare("orders", sqlast.Split, "s1", "s2", "s3").Rows = 3000
	f.declare("items", sqlast.Split, "s1", "s2", "s3").Rows = 6000
	f.declare("customers", sqlast.Single, "hq").Rows = 300
	f.declare("products", sqlast.Copied, "hq", "s1", "s2", "s3").Rows = 10
	return f, newOracle(t, everywhere+atHQ+orders+fill(1, 3000))
}

// Each rewrite must spare rows or sites, or it is not doing its job.
func TestRewritesPay(t *testing.T) {
	f, _ := shops(t)
	for _, c := range []struct {
		rewrite     Rewrites
		sql         string
		rows, tasks int
	}{
		{Flatten, `WITH o AS (SELECT * FROM orders) SELECT count(*) FROM o WHERE product = 3`, 3, 3},
		{Flatten, `SELECT * FROM (SELECT customer, count(*) FROM orders GROUP BY 1 UNION ALL SELECT id, 0 FROM customers) WHERE customer = 14`, 3 + 1, 4},
		{Prune, `SELECT id FROM orders WHERE _host LIKE 'S2' AND id % 100 = 0`, 10, 1},
		{Prune, `SELECT count(*) FROM orders o JOIN items i ON o._host = i._host AND id = order_id WHERE o._host IN ('s1', 's3')`, 2, 2},
		{Whole, `SELECT max(r) FROM (SELECT rank() OVER (ORDER BY region) AS r FROM customers)`, 1, 1},
		{Filters, `SELECT * FROM orders WHERE id = 1500`, 1, 3},
		{Joins, `SELECT sum(qty * price) FROM orders o JOIN items i ON o._host = i._host AND o.id = order_id JOIN products p ON p.id = product`, 6, 3},
		{Joins, `SELECT id FROM orders o WHERE NOT EXISTS (SELECT 1 FROM items i WHERE i._host = o._host AND order_id = id AND qty < 9)`, 0, 3},
		{Joins, `SELECT id FROM orders WHERE (_host, id) IN (SELECT _host, order_id FROM items WHERE order_id % 1000 = 0)`, 3, 3},
		{Aggregates, `SELECT substr(day, 1, 7), count(*), avg(product), max(total) FROM orders GROUP BY 1`, 9, 3},
		{Aggregates, `SELECT c.id, count(o.id) FROM customers c LEFT JOIN orders o ON customer = c.id GROUP BY 1`, 300 + 903, 4},
		{Aggregates, `SELECT (SELECT count(*) FROM orders WHERE product = p.id) FROM products p`, 10 + 30, 4},
		{Distinct, `SELECT DISTINCT product FROM orders`, 30, 3},
		{TopK, `SELECT id FROM orders ORDER BY total DESC LIMIT 5 OFFSET 5`, 30, 3},
		{TopK, `SELECT _host, order_id FROM items GROUP BY 1, 2 HAVING count(*) > 1 ORDER BY sum(qty), 2 LIMIT 2`, 6, 3},
		{Keys, `SELECT name, total FROM customers c JOIN orders ON customer = c.id WHERE region = 'r1'`, 10 + 100, 4},
		{Keys, `SELECT name FROM orders o LEFT JOIN customers c ON customer = c.id WHERE o.id = 5`, 2, 4},
		{Keys, `SELECT name FROM orders a JOIN customers c ON c.id = a.id + 1 WHERE a.id = 5`, 2, 4},
		{Ship, `SELECT region, count(*) FROM customers c JOIN orders ON customer = c.id GROUP BY 1`, 300 + 90, 4},
		{Ship, `SELECT id FROM orders WHERE total = (SELECT max(total) FROM orders)`, 3 + 1, 6},
	} {
		with, without := f.mustAsk(Request{SQL: c.sql}), f.mustAsk(Request{SQL: c.sql, Disable: c.rewrite})
		if with.moved > int64(c.rows) || len(with.asked) != c.tasks || without.moved <= with.moved && len(without.asked) <= c.tasks {
			t.Errorf("%s\n%smoved %d rows in %d tasks, and %d without the rewrite; want %d in %d",
				c.sql, with.plan.Explain(), with.moved, len(with.asked), without.moved, c.rows, c.tasks)
		}
		if !slices.Equal(with.lines(false, 0), without.lines(false, 0)) {
			t.Errorf("%s: the rewrite changes the answer", c.sql)
		}
	}
}

func TestCorners(t *testing.T) {
	f, o := shops(t)
	for _, sql := range []string{
		`SELECT 1 + 1, NULL`,
		`SELECT sum(total), avg(total), total(total), sum(total * 1e15 - 5e16) FROM orders`,
		`SELECT sum(CASE id WHEN 1 THEN 1e18 WHEN 2 THEN 0.1 WHEN 3000 THEN -1e18 END), sum(CASE id WHEN 1 THEN 9e999 WHEN 2 THEN -9e999 ELSE 1.0 END) FROM orders`,
		`SELECT total(id + 9000000000000000000), avg(id + 9000000000000000000), sum(day), sum(doc) FROM orders`,
		`SELECT count(*), sum(total), min(day), avg(id), count(DISTINCT id) FROM orders WHERE id < 0`,
		`SELECT id, day, max(total) FROM orders GROUP BY product`,
		`SELECT product, group_concat(id ORDER BY id) FROM orders WHERE id % 97 = 0 GROUP BY 1`,
		`SELECT product, sum(count(*)) OVER (ORDER BY product) FROM orders GROUP BY 1`,
		`SELECT doc ->> 'n', count(*) FROM orders WHERE id % 2 GROUP BY 1`,
		`SELECT sum(doc ->> 'n') FILTER (WHERE id % 2), count(DISTINCT doc ->> 'n') FILTER (WHERE id % 2) FROM orders`,
		`SELECT DISTINCT doc ->> 'n' FROM orders o JOIN customers c ON c.id = o.id WHERE c.id % 2`,
		`SELECT json_object('all', (SELECT json_group_array(json_object('id', id)) FROM customers WHERE id < 3), 'one', json(doc)) FROM orders WHERE id = 1`,
		`SELECT key, sum(value) FROM orders, json_each(doc) WHERE orders.id % 2 GROUP BY 1`,
		`SELECT count(*) FROM customers WHERE name IN (SELECT 'C' || product FROM orders)`,
		`WITH RECURSIVE chain(id) AS (VALUES (1) UNION SELECT customer FROM orders JOIN chain USING (id)) SELECT count(*) FROM chain`,
		`SELECT (SELECT count(o.id) FROM customers) FROM orders o`,
		`SELECT count(*) < 3000 AND count(*) > 0 FROM orders WHERE random() % 2 + 0 * id = 0`,
		`SELECT EXISTS (SELECT DISTINCT product FROM orders LIMIT 1 OFFSET 20), count(DISTINCT 1) FROM orders WHERE id < 0`,
		`SELECT o.id FROM products p LEFT JOIN customers c ON c.id = p.id JOIN orders o ON o.id = coalesce(c.id, 77) WHERE p.id < 2`,
		`SELECT o.id FROM customers c JOIN orders o ON o.id = substr(c.name, 2) WHERE c.id < 9`,
		`SELECT rowid, * FROM orders ORDER BY total, id LIMIT 3`,
	} {
		f.agree(o, sql)
	}
	averages := make([]string, maxColumns/2+1) // each needs a sum and a count
	for i := range averages {
		averages[i] = fmt.Sprintf("avg(product + %d)", i)
	}
	sql := "SELECT " + strings.Join(averages, ", ") + " FROM orders WHERE id IN (1, 1500)"
	want, err := o.ask(sql)
	must(t, err)
	expect(t, f.mustAsk(Request{SQL: sql}), want.lines(false, 0)...)
	f.agree(o, `SELECT id, :tag FROM orders WHERE product = ? AND day > :tag ORDER BY id LIMIT ? OFFSET ?`,
		sitedb.Text("2026-02"), sitedb.Text("3"), sitedb.Int(1<<63-1), sitedb.Text("190"))
}

func TestErrors(t *testing.T) {
	f, _ := shops(t)
	f.tables["stale"] = &sqlast.Table{Name: "stale", Kind: sqlast.Copied, Columns: f.tables["products"].Columns, Holders: []string{"hq"}, Stale: []string{"hq"}}
	for sql, want := range map[string]string{
		`SELECT nope(id) FROM orders`:                         "no such function: nope",
		`SELECT id FROM orders WHERE count(*) > 1`:            "misuse of aggregate",
		`SELECT id FROM orders WHERE id = ?`:                  "takes 1 parameter but was given 0",
		`SELECT 1 FROM orders JOIN items ON id = order_id`:    "orders._host = items._host",
		`SELECT sum(id + 9000000000000000000) FROM orders`:    "integer overflow",
		`SELECT doc ->> 'n' FROM orders`:                      "malformed JSON",
		`SELECT * FROM stale`:                                 "no host has a copy of stale",
		`SELECT * FROM orders ORDER BY day COLLATE esperanto`: "no such collation",
	} {
		if _, err := f.ask(Request{SQL: sql}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", sql, err, want)
		}
	}
	f.exec("s2", `ALTER TABLE orders DROP COLUMN day; DROP TABLE items`)
	f.mustAsk(Request{SQL: `SELECT id FROM orders`})
	for _, sql := range []string{`SELECT day FROM orders`, `SELECT count(*) FROM items`} {
		if _, err := f.ask(Request{SQL: sql}); !errors.Is(err, ErrLacks) {
			t.Errorf("%s: %v", sql, err)
		}
	}
}

func expect(t *testing.T, a answer, want ...string) {
	t.Helper()
	if got := a.lines(false, 0); !slices.Equal(got, want) {
		t.Errorf("%s\ngot %q, want %q", a.plan.request.SQL, got, want)
	}
}

func TestCopies(t *testing.T) {
	f, _ := shops(t)
	f.exec("s2", `DELETE FROM products`)
	f.tables["products"].Stale = []string{"s2"}
	expect(t, f.mustAsk(Request{SQL: `SELECT count(*) FROM orders JOIN products p ON p.id = product`}), "3000")
	expect(t, f.mustAsk(Request{SQL: `SELECT _host, count(*) FROM products GROUP BY 1`}), "'hq'|10", "'s1'|10", "'s3'|10")

	p, err := New(Request{SQL: `SELECT * FROM products`}, f.resolve)
	must(t, err)
	tasks, err := p.Next(t.Context(), nil)
	if err != nil || len(tasks) != 1 || !slices.Equal(tasks[0].Hosts, []string{"hq", "s1", "s3"}) || !slices.Equal(tasks[0].Copies, []string{"products"}) {
		t.Errorf("tasks %+v, %v", tasks, err)
	}
}

func TestSiteWithOtherTypes(t *testing.T) {
	f, o := shops(t)
	f.exec("s2", `ALTER TABLE orders RENAME TO old;
		CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, product INTEGER, total TEXT, day TEXT COLLATE NOCASE, doc TEXT);
		INSERT INTO orders SELECT * FROM old`)
	f.agree(o, `SELECT customer, sum(total) FROM orders WHERE total > 9 AND product = ? AND customer < 20 GROUP BY 1`, sitedb.Int(3))
	f.agree(o, `SELECT name, total FROM orders o JOIN customers c ON c.id + 1000 = o.id WHERE region = 'r1'`)

	// Only the rows that pass the conditions on well-typed columns are copied.
	p, err := New(Request{SQL: `SELECT _host, total FROM orders WHERE id = ? AND total > 0 AND _host = 's2'`, Params: []sitedb.Value{sitedb.Int(1500)}}, f.resolve)
	must(t, err)
	tasks, err := p.Next(t.Context(), nil)
	must(t, err)
	must(t, f.sites["s2"].Read(t.Context(), func(s *sitedb.Snapshot) error {
		_, err := Run(t.Context(), s, "s2", tasks[0].Work, io.Discard)
		must(t, err)
		copied, err := s.Query(`SELECT count(*) FROM _declared1`)
		if err == nil && (!copied.Next() || copied.Row()[0].Int() != 1) {
			t.Errorf("copied %v rows", copied.Row())
		}
		return err
	}))
}

func TestSuppliedTable(t *testing.T) {
	f := newFleet(t, "s1")
	columns := []sitedb.Column{{Name: "key", Affinity: sitedb.AffinityText}}
	f.tables["_store"] = &sqlast.Table{Name: "_store", Kind: sqlast.Split, Columns: columns, Holders: []string{"s1"}}
	p, err := New(Request{SQL: `SELECT _host, key FROM _store`}, f.resolve)
	must(t, err)
	tasks, err := p.Next(t.Context(), nil)
	must(t, err)
	must(t, f.sites["s1"].Read(t.Context(), func(s *sitedb.Snapshot) error {
		must(t, s.TempTable(tasks[0].Tables[0], columns, slices.Values(rows{{sitedb.Text("a")}, {sitedb.Text("b")}})))
		n, err := Run(t.Context(), s, "s1", tasks[0].Work, io.Discard)
		if n != 2 {
			t.Errorf("%d rows", n)
		}
		return err
	}))
}

func TestPartial(t *testing.T) {
	f, _ := shops(t)
	f.down = []string{"hq", "s2"}
	expect(t, f.mustAsk(Request{SQL: `SELECT count(*), (SELECT count(*) FROM customers), (SELECT count(*) FROM products) FROM orders`}), "2000|0|10")
	if a := f.mustAsk(Request{SQL: `SELECT count(*) FROM orders`}); len(a.asked) != 2 {
		t.Errorf("asked %v; no site should be asked twice", a.asked)
	}
}

func TestEach(t *testing.T) {
	f, _ := shops(t)
	expect(t, f.mustAsk(Request{Each: true, SQL: `SELECT o._host, count(*) FROM orders o JOIN items ON id = order_id WHERE id <= 1001`}), "'s1'|2000", "'s2'|2", "'s3'|0")
	expect(t, f.mustAsk(Request{Each: true, On: []string{"s3", "hq"}, SQL: `SELECT count(*) FROM products`}), "10", "10")
	if _, err := f.ask(Request{Each: true, SQL: `SELECT 1 FROM orders, customers`}); err == nil || !strings.Contains(err.Error(), "orders and customers") {
		t.Error(err)
	}
}

func TestEverySiteSeesOneNow(t *testing.T) {
	f, _ := shops(t)
	now := time.Date(2026, 3, 31, 23, 30, 0, 0, time.FixedZone("", -3600))
	a := f.mustAsk(Request{Now: now, Params: []sitedb.Value{sitedb.Text("now")},
		SQL: `SELECT count(*), CURRENT_TIMESTAMP FROM orders WHERE day = date(?, '-1 day')`})
	if expect(t, a, "33|'2026-04-01 00:30:00'"); a.moved != 3 || a.plan.Deterministic() {
		t.Errorf("moved %d rows; deterministic: %v", a.moved, a.plan.Deterministic())
	}
}

func TestRememberedPlansFollowTheirInputs(t *testing.T) {
	f, _ := shops(t)
	ask := func(host string) answer {
		return f.mustAsk(Request{SQL: `SELECT min(id) FROM orders WHERE _host >= ?`, Params: []sitedb.Value{sitedb.Text(host)}})
	}
	expect(t, ask("s3"), "2001")
	expect(t, ask("s1"), "1")
	if first, second := ask("s1"), ask("s1"); first.plan.prepared != second.plan.prepared {
		t.Error("the plan was not remembered")
	}
	f.tables["orders"].Holders = []string{"s2", "s3"}
	expect(t, ask("s1"), "1001")
}

func TestLostBets(t *testing.T) {
	f, o := shops(t)
	// The catalog has it backwards: orders is far too large to send to hq.
	f.tables["orders"].Rows, f.tables["customers"].Rows = 3, 500
	for _, sql := range []string{
		`SELECT region, sum(o.id) FROM customers c JOIN orders o ON o.id = c.id GROUP BY 1`,
		`SELECT name FROM customers WHERE id IN (SELECT id * 2 FROM orders)`,
	} {
		f.agree(o, sql)
		a := f.mustAsk(Request{SQL: sql})
		if !strings.Contains(a.plan.Explain().String(), "_sent") || a.moved != 3300 {
			t.Errorf("%s\n%smoved %d rows; want each table once", sql, a.plan.Explain(), a.moved)
		}
	}
	// It was counted long ago, and has since outgrown the other side.
	f.tables["items"].Rows = 3
	if a := f.mustAsk(Request{SQL: `SELECT name, qty FROM customers JOIN items ON order_id = id WHERE region = 'r1'`}); a.moved != 10+20 {
		t.Errorf("moved %d rows", a.moved)
	}
	// A filter on the large side is tried first, and given up if it passes many rows.
	f.tables["orders"].Rows, f.tables["customers"].Rows = 1e6, 10_000
	const sql = `SELECT name FROM customers c JOIN orders o ON customer = c.id WHERE total < ?`
	few, many := f.mustAsk(Request{SQL: sql, Params: []sitedb.Value{sitedb.Int(1)}}), f.mustAsk(Request{SQL: sql, Params: []sitedb.Value{sitedb.Int(99)}})
	if few.moved > 70 || many.moved > 3300 {
		t.Errorf("moved %d and %d rows", few.moved, many.moved)
	}
	f.agree(o, sql, sitedb.Int(1))
	f.agree(o, sql, sitedb.Int(99))
}

func TestMergeStopsWhenCancelled(t *testing.T) {
	p, err := New(Request{SQL: `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n WHERE i = 1`}, nil)
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err = p.Merge(ctx, nil, func([]sitedb.Value) error {
		time.AfterFunc(time.Millisecond, cancel)
		return nil
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}

func goldenWork(t testing.TB) []byte {
	const path = "testdata/v1.work"
	if *update {
		must(t, os.WriteFile(path, work{
			Subqueries: []subquery{{
				SQL:    `SELECT ?2, 1, total FROM orders WHERE id IN (SELECT id FROM _sent1) AND id > ?1`,
				Params: []sitedb.Value{sitedb.Int(1), {}}, Host: 2, Folds: []fold{foldKey, foldCount, foldMax},
				Reads: []read{{Table: "orders", Columns: []column{{"id", sitedb.AffinityInteger, ""}, {"total", sitedb.AffinityText, "NOCASE"}}}},
			}},
			Sent: []sentTable{{"_sent1", []column{{Name: "id", Affinity: sitedb.AffinityInteger}}, sitedb.Lookup{Columns: []int{0}, Unique: true, Small: true}, batch.Encode(1, rows{{sitedb.Int(1)}, {sitedb.Int(2)}, {sitedb.Int(3)}})}},
		}.encode(), 0o644))
	}
	stored, err := os.ReadFile(path)
	must(t, err)
	return stored
}

func (f *fleet) run(ctx context.Context, work []byte, w io.Writer) error {
	return f.sites["s1"].Read(ctx, func(s *sitedb.Snapshot) error {
		_, err := Run(ctx, s, "s1", work, w)
		return err
	})
}

func TestGoldenWork(t *testing.T) {
	f, _ := shops(t)
	stored := goldenWork(t)
	var out bytes.Buffer
	must(t, f.run(t.Context(), stored, &out))
	got, err := batch.Decode(out.Bytes())
	if want := []sitedb.Value{sitedb.Text("s1"), sitedb.Int(2), sitedb.Text("58.31")}; err != nil || len(got) != 1 || !slices.Equal(got[0], want) {
		t.Errorf("got %v, %v", got, err)
	}
	stored[0]++
	if err := f.run(t.Context(), stored, &out); err == nil || !strings.Contains(err.Error(), "same version") {
		t.Errorf("an unknown version gives %v", err)
	}
}

func FuzzRun(fuzz *testing.F) {
	f, _ := shops(fuzz)
	fuzz.Add(goldenWork(fuzz))
	fuzz.Fuzz(func(t *testing.T, work []byte) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var out bytes.Buffer
		if f.run(ctx, work, &out) != nil {
			return
		}
		for out.Len() > 0 {
			r, err := batch.NewReader(&out)
			must(t, err)
			must(t, r.Skip())
		}
	})
}

func BenchmarkPointQuery(b *testing.B) {
	f, _ := shops(b)
	for name, request := range map[string]func(i int) Request{
		"parameter": func(i int) Request {
			return Request{SQL: `SELECT * FROM orders WHERE id = ?`, Params: []sitedb.Value{sitedb.Int(int64(i % 3000))}}
		},
		"literal": func(i int) Request { return Request{SQL: fmt.Sprint(`SELECT * FROM orders WHERE id = `, i)} },
		"count":   func(int) Request { return Request{SQL: `SELECT count(*) FROM orders`} },
	} {
		b.Run(name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				f.mustAsk(request(i))
			}
		})
	}
}
