package query_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

const (
	everyOrder = `SELECT * FROM orders ORDER BY id` // too large for mail
	sales      = `SELECT name, count(*), sum(total) FROM orders JOIN products p ON p.id = product GROUP BY 1 ORDER BY 1`
)

func TestAnswersEqualOneDatabase(t *testing.T) {
	f := newShops(t)
	f.add("laptop", fleettest.DialOut())
	f.exec(`CREATE TABLE returns(order_id INTEGER, why TEXT); INSERT INTO returns VALUES (3, 'late'), (7001, NULL), (99999, 'lost')`, "b", "oracle")
	for _, sql := range []string{
		`SELECT 1 + 1 AS two`,
		`SELECT count(*), avg(total), max(note) FROM orders`,
		`SELECT * FROM orders WHERE id = 7000`,
		`SELECT * FROM orders WHERE id < 0`,
		`SELECT * FROM products ORDER BY big`,
		`SELECT why, total FROM returns LEFT JOIN orders ON id = order_id ORDER BY order_id`,
		`SELECT why, total FROM returns JOIN orders ON id = order_id ORDER BY order_id`,
		`SELECT id, rank() OVER (ORDER BY total DESC, id) r FROM orders ORDER BY r LIMIT 5`,
		`SELECT id FROM products EXCEPT SELECT product FROM orders ORDER BY 1`,
		sales, everyOrder,
	} {
		for _, asker := range []string{"hq", "laptop"} {
			f.agree(asker, sql)
		}
	}
	got, _ := f.ask("a", query.Request{SQL: sales, Plain: true})
	f.same("with no rewrites", got, f.local("oracle", sales))
	got, _ = f.ask("a", query.Request{SQL: `SELECT _host, id FROM orders WHERE id = ?`, Params: []sitedb.Value{sitedb.Int(5001)}})
	f.same("a parameter", got, `_host,id; 'b',5001`)
	f.tidy()
}

func TestErrorsGiveTheFix(t *testing.T) {
	f := newShops(t)
	f.exec(`CREATE TABLE stock(n)`, "a", "b")
	f.exec(`ALTER TABLE orders ADD COLUMN paid`, "a", "b")
	for sql, want := range map[string]string{
		`DELETE FROM orders`:      `exec`,
		`SELECT * FROM ordres`:    `did you mean "orders"`,
		`SELECT totl FROM orders`: `total`,
		`SELECT paid FROM orders`: `hostd tables split orders`,
		`SELECT * FROM stock`:     `hostd tables split stock, or hostd tables copied stock`,
		`SELECT count(*) FROM orders x JOIN orders y ON x.id = y.id`:          `--across-hosts`,
		`SELECT id FROM orders WHERE abs(-9223372036854775807 - id / id) > 0`: `integer overflow`,
	} {
		f.refuse("hq", query.Request{SQL: sql}, want)
	}
	got, _ := f.ask("hq", query.Request{SQL: `SELECT json(note) FROM orders WHERE _host = 'b'`})
	f.same("an error at a site", got, "error: b: malformed JSON")
	f.tidy()
}

func TestASiteThatLacksAColumnIsMissing(t *testing.T) {
	f := newShops(t)
	f.exec(`ALTER TABLE orders DROP COLUMN note`, "b")
	const sql = `SELECT count(note) n FROM orders`
	f.refuse("hq", query.Request{SQL: sql, Timeout: time.Hour}, "no answer from b", "note")
	got, outcome := f.ask("hq", query.Request{SQL: sql, Partial: true, Timeout: time.Hour})
	f.same("partial", got, `n; 5000`)
	if len(outcome.Missing) != 1 || outcome.Missing[0].Site != "b" {
		t.Errorf("missing: %v", outcome.Missing)
	}
	f.agree("hq", `SELECT count(total) FROM orders`)
}

func TestUndeclaredTablesFollowChanges(t *testing.T) {
	f := newFleet(t, "a", "b")
	const sql = `SELECT * FROM notes`
	f.exec(`CREATE TABLE notes(x); INSERT INTO notes VALUES (1)`, "a", "oracle")
	f.agree("hq", sql)
	f.exec(`ALTER TABLE notes ADD COLUMN y DEFAULT 2`, "a", "oracle")
	f.agree("hq", sql)
	f.exec(`ALTER TABLE notes ADD COLUMN z DEFAULT 3`, "a", "oracle")
	f.agree("hq", `SELECT z FROM notes`)

	f.exec(`CREATE TABLE notes(moved); INSERT INTO notes VALUES (4)`, "b")
	fleettest.Eventually(t, "the second holder is noticed", func() bool {
		got, _ := f.ask("hq", query.Request{SQL: sql})
		return strings.Contains(got, "held by 2 hosts")
	})
	f.exec(`DROP TABLE notes`, "a")
	got, _ := f.ask("hq", query.Request{SQL: sql})
	f.same("after the move", got, `moved; 4`)
	f.tidy()
}

func TestATagTakesInLaterHosts(t *testing.T) {
	f := newShops(t)
	f.check(f.at("hq").Catalog.Split(t.Context(), []string{"orders"}, catalog.SplitOptions{On: "tag:shop"}))
	f.add("c")
	const extra = `CREATE TABLE IF NOT EXISTS orders(id INTEGER PRIMARY KEY, product INTEGER, total REAL, note TEXT COLLATE NOCASE, tag BLOB);
		INSERT INTO orders(id) VALUES (20000)`
	f.exec(extra, "c")
	f.agree("hq", `SELECT count(*) FROM orders`)
	f.check(f.Host("hq").Node().Tag("c", "shop"))
	f.exec(extra, "oracle")
	f.agree("hq", `SELECT count(*) FROM orders`)
	f.check(f.Host("hq").Node().Revoke("c"))
	f.exec(`DELETE FROM orders WHERE id = 20000`, "oracle")
	f.agree("hq", `SELECT count(*) FROM orders`)
}

func TestACopyIsReadOnlyWhileItMatchesItsPrimary(t *testing.T) {
	f := newShops(t)
	const names = `SELECT name FROM products ORDER BY id`
	site := func(o query.Outcome) string { return o.Trace.Tasks[len(o.Trace.Tasks)-1].Site }
	f.same("the nearest copy", site(f.agree("a", names)), "a")

	f.exec(`UPDATE products SET name = 'wrong' WHERE id = 1`, "a")
	f.same("a copy that was changed", site(f.agree("a", names)), "hq")
	f.agree("hq", sales)
	got, _ := f.ask("hq", query.Request{SQL: `SELECT _host, name FROM products WHERE id = 1 ORDER BY 1`})
	f.same("every copy", got, `_host,name; 'a','wrong'; 'b','tea'; 'hq','tea'`)

	const rename = `UPDATE products SET name = 'chai' WHERE id = 1`
	f.exec(rename, "hq", "oracle")
	f.agree("b", names)
	f.agree("b", sales)
	f.exec(rename, "b")
	f.same("a copy that caught up", site(f.agree("b", names)), "b")

	f.Stop("hq")
	f.same("the primary is down", site(f.agree("a", names)), "b")
}

func TestEach(t *testing.T) {
	f := newShops(t)
	f.add("laptop", fleettest.DialOut())
	f.exec(`CREATE TABLE stock(n); INSERT INTO stock VALUES (1)`, "a", "b")
	for _, asker := range []string{"hq", "laptop"} {
		for _, c := range []struct{ sql, on, want string }{
			{`SELECT _host, count(*), min(id) FROM orders`, "", `'a',5000,1 'b',5000,5001`},
			{`SELECT _host, n FROM stock`, "", `'a',1 'b',1`},
			{`SELECT _host, count(*) FROM products`, "hq,b", `'b',4 'hq',4`},
		} {
			got, _ := f.ask(asker, query.Request{SQL: c.sql, Each: true, On: c.on})
			f.same(c.sql+": "+got, strings.Join(slices.Sorted(slices.Values(strings.Split(got, "; ")[1:])), " "), c.want)
		}
		got, _ := f.ask(asker, query.Request{SQL: everyOrder, Each: true})
		f.same("rows", fmt.Sprint(strings.Count(got, "; ")), "10000")
	}
	f.refuse("hq", query.Request{SQL: `SELECT * FROM stock`, Each: true, On: "a,hq"}, "no answer from hq (", "stock")
	f.tidy()
}

type firstRow struct {
	query.Rows
	seen func()
}

func (s *firstRow) Flush() error { s.seen(); return nil }

func TestEachDoesNotWaitForTheSlowestSite(t *testing.T) {
	f := newShops(t)
	f.Stop("b")
	ctx, cancel := context.WithCancel(f.context())
	sink := &firstRow{seen: cancel}
	_, _ = f.at("hq").Queries.Query(ctx, query.Request{SQL: `SELECT _host FROM orders LIMIT 1`, Each: true, Timeout: time.Hour}, sink)
	f.same("before b is back", render(sink.Rows), `_host; 'a'`)
}

func TestFleetQueryAndTheStore(t *testing.T) {
	f := newShops(t)
	f.Run("a", `store.put("till", {open = true})`)
	f.Run("b", `store.put("till", {open = false})`)
	f.same("_store", f.Run("hq", `
		agent.send(agent.id(), "mine")
		agent.go("a")
		local rows, missing = fleet.query{"SELECT _host, value ->> 'open' AS open FROM _store WHERE key = ? ORDER BY 1", "till", partial = true, timeout = 60}
		return {rows, #missing, (agent.receive())}`),
		`[[{"_host":"a","open":1},{"_host":"b","open":0}],0,"mine"]`)
	f.same("values", f.Run("hq", `return fleet.query{"SELECT big, ? IS NULL AS absent FROM products WHERE id = ?", nil, 1, timeout = 60}`),
		`[{"big":"9007199254740993","absent":1}]`)
	if got := f.Run("hq", `return select(2, pcall(fleet.query, {"SELECT 1", parital = true}))`); !strings.Contains(got, `did you mean`) {
		t.Errorf("a misspelt option: %s", got)
	}
	f.exec(`DROP TABLE orders`, "b")
	f.same("partial", f.Run("hq", `return {fleet.query{"SELECT count(*) n FROM orders", partial = true, timeout = 60}}`), `[[{"n":5000}],["b"]]`)
}
