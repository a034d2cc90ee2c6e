//go:build wide

package view_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/agents/view"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

func series(n int) string {
	return fmt.Sprintf("WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < %d) ", n)
}

func TestViewsFollowTheirSources(t *testing.T) {
	f := newChain(t)
	f.exec("shop-2", "CREATE TABLE labels(id INTEGER, label); INSERT INTO labels VALUES (1, 'one'), (2, 'two'), (2, 'pair')")
	views := map[string]string{
		"sales": sales,
		"lines": "SELECT o._host AS shop, o.id, p.kind FROM orders o JOIN products p ON p.id = o.product",
		"pairs": "SELECT a.id, b.id AS other FROM orders a JOIN orders b ON a._host = b._host AND a.product = b.product AND a.id < b.id",
		"star":  "SELECT o.id, p.kind, s.shelf, l.label FROM orders o, products p, stock s, labels l WHERE p.id = o.product AND s.product = o.product AND l.id = o.quantity",
		"best":  "SELECT p.kind, count(o.id) AS n FROM products p LEFT JOIN orders o ON o.product = p.id GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 1",
	}

	// The views are made while every source is being written.
	stop := make(chan struct{})
	var writers sync.WaitGroup
	for host, sql := range map[string]string{
		"shop-1": "REPLACE INTO orders VALUES (%[1]d %% 9, %[1]d %% 4, %[1]d %% 7, NULL)",
		"shop-2": "UPDATE orders SET product = %[1]d %% 4 WHERE id = %[1]d %% 5",
		"depot":  "DELETE FROM stock WHERE product = %[1]d %% 4; INSERT INTO stock VALUES (%[1]d %% 3 + 1, %[1]d %% 2)",
		"hq":     "UPDATE products SET price = %[1]d * 0.25 WHERE id = %[1]d %% 4",
	} {
		writers.Go(func() {
			for i := 0; ; i++ {
				if _, err := f.Host(host).Site().Exec(f.ctx, fmt.Sprintf(sql, i), nil); err != nil {
					t.Errorf("at %s: %v", host, err)
				}
				select {
				case <-stop:
					return
				case <-time.After(5 * time.Millisecond):
				}
			}
		})
	}
	for name, sql := range views {
		f.create(name, sql)
	}
	close(stop)
	writers.Wait()
	for name, sql := range views {
		f.agrees(name, sql)
		if s := f.status(name); s.Incremental != (name != "best") || s.Incremental != (s.Why == "") {
			t.Errorf("%s: %+v", name, s)
		}
	}

	// An outside writer's change arrives with no sync, and the fleet can query the view.
	f.check(f.app(f.siteFile("shop-2")).Exec("INSERT INTO orders VALUES (77, 3, 1000, 'outside')"))
	f.becomes("SELECT shop, kind FROM lines WHERE id = 77", "'shop-2' 'cake'")
	if got := f.answer("SELECT shop FROM lines WHERE id = 77"); got != "'shop-2'" {
		t.Errorf("the fleet reads %s", got)
	}
	f.exec("shop-1", series(50)+"INSERT INTO orders SELECT 100 + i, 3, 1, NULL FROM n")
	f.becomes("SELECT kind FROM best", "'cake'")
	_, err := f.Host("hq").Site().Exec(f.ctx, "DELETE FROM lines", nil)
	f.refuses(err, "lines")

	for name := range views {
		if verdict, err := f.views().Verify(f.ctx, name); err != nil || !verdict.Equal() {
			t.Errorf("verify %s: %+v, %v", name, verdict, err)
		}
		if left, err := f.views().Drop(f.ctx, name); err != nil || left.Table != nil || left.Sources != nil {
			t.Errorf("drop %s: %+v, %v", name, left, err)
		}
	}
	for _, host := range []string{"hq", "depot", "shop-1", "shop-2"} {
		if left := f.traces(host); left != "" {
			t.Errorf("%s still has %s", host, left)
		}
		fleettest.Eventually(t, host+" has no agents", func() bool { return len(f.Host(host).Agents()) == 0 })
	}
}

func TestAggregatesAreExact(t *testing.T) {
	f := newFleet(t)
	f.exec("hq", "CREATE TABLE m(g TEXT, x)")
	f.create("whole", "SELECT count(*) n, sum(x) s, total(x) t, avg(x) a, min(x) low, max(x) high FROM m")
	f.create("groups", "SELECT g, sum(x) s, count(DISTINCT x) d FROM m GROUP BY g")
	f.create("holder", "SELECT g, max(x) high FROM m")
	for _, step := range []struct{ sql, whole, groups, holder string }{
		{"SELECT 1", "0 NULL 0.0 NULL NULL NULL", "", "NULL NULL"},
		{"INSERT INTO m VALUES ('a', 0.1), (NULL, 1e18), ('a', 1e18)", "3 2e+18 2e+18 6.666666666666666e+17 0.1 1e+18", "'a' 1e+18 2; NULL 1e+18 1", ""},
		{"DELETE FROM m WHERE x = 1e18", "1 0.1 0.1 0.1 0.1 0.1", "'a' 0.1 1", "'a' 0.1"},
		{"UPDATE m SET x = 3; INSERT INTO m VALUES ('b', 5), ('b', '4')", "3 12 12.0 4.0 3 '4'", "'a' 3 1; 'b' 9 2", "'b' '4'"},
		{"INSERT INTO m VALUES ('a', 9e999), ('b', -9e999)", "5 NULL NULL NULL -9e999 '4'", "'a' 9e999 2; 'b' -9e999 3", "'b' '4'"},
		{"DELETE FROM m WHERE x <> 3", "1 3 3.0 3.0 3 3", "'a' 3 1", "'a' 3"},
		{"DELETE FROM m", "0 NULL 0.0 NULL NULL NULL", "", "NULL NULL"},
	} {
		f.exec("hq", step.sql)
		for name, want := range map[string]string{"whole": step.whole, "groups": step.groups, "holder": step.holder} {
			f.check(f.views().Sync(f.ctx, name))
			if got := f.local("SELECT * FROM " + name); got != want && (want != "" || name != "holder") {
				t.Errorf("after %s, %s has %s; want %s", step.sql, name, got, want)
			}
		}
	}
}

func TestBrokenViewsSaySoAndMend(t *testing.T) {
	f := newFleet(t)
	f.addShop("shop")
	const sql = "SELECT json_extract(coalesce(note, '{}'), '$.a') AS a, sum(quantity) AS total FROM orders GROUP BY 1"
	f.exec("shop", `UPDATE orders SET note = '{"a": 1}'`)
	f.create("totals", sql)
	for _, fault := range []struct{ cause, symptom, cure string }{
		{"ALTER TABLE orders DROP COLUMN quantity", "shop: orders has no column quantity", "ALTER TABLE orders ADD COLUMN quantity INTEGER DEFAULT 3"},
		{"ALTER TABLE orders RENAME TO old", "shop: there is no table orders", ordersTable + "INSERT INTO orders SELECT id, product, 2, note FROM old"},
		{"UPDATE orders SET note = '{' WHERE id = 1", "malformed JSON", "UPDATE orders SET note = NULL WHERE id = 1"},
		{"UPDATE orders SET quantity = 9223372036854775807", "integer overflow", "UPDATE orders SET quantity = 1"},
	} {
		f.exec("shop", fault.cause)
		f.refuses(f.views().Sync(f.ctx, "totals"), fault.symptom)
		if strings.Contains(fault.symptom, "no column") { // It is remembered while the source is away.
			f.Stop("shop")
			f.Stop("hq")
			f.Start("hq")
		}
		if s := f.status("totals"); s.State != view.Broken || !strings.Contains(s.Problem, fault.symptom) {
			t.Errorf("after %s: %+v", fault.cause, s)
		}
		_, err := f.ask("SELECT * FROM totals")
		f.refuses(err, fault.symptom)
		_, _, err = f.Host("hq").Site().Query(f.ctx, "SELECT count(*) FROM totals")
		f.refuses(err, fault.symptom)
		f.becomes("SELECT state FROM _view_sources", "'broken'")
		if f.Host("shop") == nil {
			f.Start("shop")
		}

		f.exec("shop", fault.cure)
		f.agrees("totals", sql)
		if got, want := f.answer("SELECT * FROM totals"), f.answer(sql); got != want {
			t.Errorf("after %s, the fleet reads %s; want %s", fault.cure, got, want)
		}
	}
}

func TestSQLThatExhaustsSQLiteBreaksOnlyItsView(t *testing.T) {
	f := newFleet(t)
	f.addShop("shop")
	const greedy, deep = "quantity = 900000000", "note = replace(printf('%.*c', 20000, 'x'), 'x', '%a')"
	const harmless = "quantity = 1, note = 'a'"
	f.exec("shop", "UPDATE orders SET "+harmless)
	// An expression over an aggregate is worked out at the warehouse, and any other at the source.
	for _, c := range []struct{ value, cause, symptom string }{
		{"length(zeroblob(quantity) || 'x')", greedy, "MiB of memory"},
		{"length(zeroblob(max(quantity)) || 'x')", greedy, "MiB of memory"},
		{"replace(note, '%', '') LIKE note", deep, "nested too deeply"},
		{"replace(min(note), '%', '') LIKE min(note)", deep, "nested too deeply"},
	} {
		sql := "SELECT " + c.value + " AS n FROM orders"
		f.create("v", sql)
		f.exec("shop", "UPDATE orders SET "+c.cause+" WHERE id = 1")
		fleettest.Eventually(t, sql+" is broken", func() bool { return strings.Contains(f.status("v").Problem, c.symptom) })
		f.exec("shop", "UPDATE orders SET "+harmless)
		f.agrees("v", sql)
		_, err := f.views().Drop(f.ctx, "v")
		f.check(err)
	}
}

func TestOfflineShopHoldsBackOnlyItself(t *testing.T) {
	f := newChain(t)
	const sql = "SELECT o._host AS shop, sum(o.quantity * p.price) AS revenue FROM orders o JOIN products p ON p.id = o.product GROUP BY 1"
	f.create("revenue", sql)
	f.Stop("shop-1")
	f.check(f.app(f.siteFile("shop-1")).Exec("DELETE FROM orders WHERE id > 1"))
	f.exec("hq", series(1000)+"INSERT INTO products SELECT 100 + i, 'spare', 0 FROM n")
	for price := 1; price <= 100; price++ {
		f.exec("hq", fmt.Sprintf("UPDATE products SET price = %d", price))
		if price%10 == 0 {
			f.becomes("SELECT revenue FROM revenue WHERE shop = 'shop-2'", fmt.Sprintf("%d.0", 11*price))
		}
	}
	fleettest.Eventually(t, "the list names the shop", func() bool {
		return f.sourceState("revenue", "shop-1") == "offline" && f.sourceState("revenue", "hq") == "waiting for shop-1" && f.sourceState("revenue", "shop-2") == view.Fresh
	})
	f.becomes("SELECT source FROM _view_sources WHERE state = 'offline' AND behind_since IS NOT NULL", "'shop-1'")
	ctx, cancel := context.WithTimeout(f.ctx, 300*time.Millisecond)
	defer cancel()
	if err := f.views().Sync(ctx, "revenue"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("sync gave %v", err)
	}

	// Of 100,000 changes, hq keeps the states that the shop's two tickets need, and the newest.
	shadow := f.app(filepath.Join(f.Dir("hq"), "views", "shadow.db"))
	f.check(shadow.BusyTimeout(time.Minute))
	count := func(sql string) (n int, name string) {
		s, _, err := shadow.Prepare(sql)
		f.check(err)
		s.Step()
		n, name = s.ColumnInt(0), s.ColumnText(0)
		f.check(s.Close())
		return n, name
	}
	_, copied := count("SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'copy_*'")
	fleettest.Eventually(t, "the log is merged", func() bool { n, _ := count("SELECT count(*) FROM " + copied); return n <= 3*1003+3 })

	f.Start("shop-1")
	f.becomes("SELECT revenue FROM revenue WHERE shop = 'shop-1'", "200.0")
	f.agrees("revenue", sql)
}

func TestHoldersAndWarehousesComeAndGo(t *testing.T) {
	f := newChain(t)
	f.create("sales", sales)
	f.Add("annex", fleettest.Admin())
	f.check(f.builtin["annex"].Views.Create(f.ctx, view.Definition{Name: "counts", SQL: "SELECT count(*) n FROM orders"}))

	f.Add("shop-3", fleettest.Tags("shop"))
	f.refuses(f.views().Sync(f.ctx, "sales"), "shop-3: there is no table orders")
	f.answer("SELECT * FROM sales") // The other shops' rows can still be read.
	f.exec("shop-3", ordersTable+"INSERT INTO orders VALUES (1, 1, 2, 'x')")
	f.agrees("sales", sales)
	f.Stop("hq")
	f.exec("shop-1", "DELETE FROM orders WHERE product = 2")
	f.Start("hq")
	f.agrees("sales", sales)

	// A shop goes back to last week's files.
	f.Stop("shop-1")
	backup := t.TempDir()
	f.check(os.CopyFS(filepath.Join(backup, "views"), os.DirFS(filepath.Join(f.Dir("shop-1"), "views"))))
	old, err := os.ReadFile(f.siteFile("shop-1"))
	f.check(err)
	f.Start("shop-1")
	f.exec("shop-1", "INSERT INTO orders VALUES (50, 1, 50, NULL)")
	f.agrees("sales", sales)
	f.Stop("shop-1")
	f.check(errors.Join(os.RemoveAll(filepath.Join(f.Dir("shop-1"), "views")), os.CopyFS(f.Dir("shop-1"), os.DirFS(backup)), os.WriteFile(f.siteFile("shop-1"), old, 0o600)))
	f.check(f.app(f.siteFile("shop-1")).Exec("INSERT INTO orders VALUES (51, 2, 51, NULL)"))
	f.Start("shop-1")
	f.agrees("sales", sales)

	f.check(f.Host("hq").Node().Revoke("shop-2"))
	f.agrees("sales", sales)
	f.check(f.builtin["annex"].Views.Sync(f.ctx, "counts"))
	if got, want := f.read(f.Host("annex").Site(), "SELECT * FROM counts"), f.answer("SELECT count(*) FROM orders"); got != want {
		t.Errorf("the second warehouse has %s; want %s", got, want)
	}

	// A source that is away at the drop, and one whose warehouse is revoked, clean up by themselves.
	f.Stop("depot")
	fleettest.Eventually(t, "the depot is missed", func() bool { return f.sourceState("sales", "depot") == "offline" })
	left, err := f.views().Drop(f.ctx, "sales")
	if err != nil || fmt.Sprint(left.Sources) != "[depot]" {
		t.Errorf("drop: %+v, %v", left, err)
	}
	f.Stop("hq")
	f.Start("hq")
	f.Start("depot")
	f.check(f.Host("hq").Node().Revoke("annex"))
	fleettest.Eventually(t, "nothing is left", func() bool { return f.traces("depot")+f.traces("shop-1")+f.traces("shop-3") == "" })
}

func TestPeriodicViewWaitsForItsTime(t *testing.T) {
	f := newFleet(t)
	f.exec("hq", ordersTable)
	const sql = "SELECT count(*) n FROM orders"
	f.define(view.Definition{Name: "hourly", SQL: sql, Every: time.Hour})
	f.define(view.Definition{Name: "often", SQL: sql, Every: 50 * time.Millisecond})
	f.exec("hq", "INSERT INTO orders(id) VALUES (1)")
	f.becomes("SELECT * FROM often", "1")
	if got, s := f.local("SELECT * FROM hourly"), f.status("hourly"); got != "0" || s.State != view.Behind || s.Sources[0].Behind == 0 {
		t.Errorf("before its time, the view has %s and is %+v", got, s)
	}
	f.agrees("hourly", sql)
}

func TestLargeChangesTravelInFiles(t *testing.T) {
	f := newChain(t)
	f.exec("shop-1", series(4000)+"INSERT INTO orders SELECT 10 + i, 1, i, hex(randomblob(100)) FROM n")
	const sql = "SELECT o.note, p.price, s.shelf FROM products p, orders o, stock s WHERE p.id = o.product AND s.product = p.id"
	f.create("notes", sql)
	f.exec("hq", "UPDATE products SET price = 9")
	f.agrees("notes", sql)

	// So many groups come sorted.
	f.exec("hq", "CREATE TABLE many(i); "+series(9)+"INSERT INTO many SELECT i FROM n")
	const grouped = "SELECT o.id * 10 + m.i AS g, count(*) AS n FROM orders o, many m GROUP BY 1"
	f.create("grouped", grouped)
	f.agrees("grouped", grouped)
	fleettest.Eventually(t, "the files are gone", func() bool { return !strings.Contains(f.traces("hq")+f.traces("shop-1"), "parcels") })
}

func TestVerifyFindsTampering(t *testing.T) {
	f := newFleet(t)
	f.exec("hq", "CREATE TABLE m(g, x); "+series(300)+"INSERT INTO m SELECT i % 3, 1.0 / i FROM n")
	into := filepath.Join(t.TempDir(), "report.db")
	f.define(view.Definition{Name: "sums", SQL: "SELECT g, sum(x) s FROM m GROUP BY g", Into: into})
	report := f.app(into)
	f.check(errors.Join(report.BusyTimeout(time.Minute), report.Exec("UPDATE sums SET s = s + 1e-6 WHERE g = 1; UPDATE sums SET s = s + 1e-14 WHERE g = 2")))
	verdict, err := f.views().Verify(f.ctx, "sums")
	if err != nil || verdict.Rows != 3 || len(verdict.Extra) != 1 || len(verdict.Missing) != 1 || verdict.Extra[0][0] != sitedb.Int(1) {
		t.Errorf("%+v, %v", verdict, err)
	}
	// The next change to the row finds it altered, and the table is written afresh.
	f.exec("hq", "INSERT INTO m VALUES (1, 1)")
	if verdict, err := f.views().Verify(f.ctx, "sums"); err != nil || !verdict.Equal() {
		t.Errorf("%+v, %v", verdict, err)
	}
}

func TestRecomputedViews(t *testing.T) {
	f := newFleet(t)
	f.addShop("shop")
	views := []string{
		"SELECT 1 AS one",
		"SELECT id, rank() OVER (ORDER BY quantity) AS place FROM orders",
		"SELECT sum(DISTINCT quantity) AS s FROM orders",
		"SELECT product FROM orders EXCEPT SELECT quantity FROM orders",
		"SELECT * FROM orders WHERE quantity > (SELECT avg(quantity) FROM orders)",
		"SELECT _host AS host, key, value FROM _store",
	}
	for i, sql := range views {
		f.create(fmt.Sprint("v", i), sql)
	}
	f.exec("shop", "UPDATE orders SET quantity = quantity * id")
	f.Run("shop", `store.put("k", 1)`)
	f.becomes("SELECT * FROM v5", "'shop' 'k' '1'")
	for i, sql := range views {
		name := fmt.Sprint("v", i)
		if f.agrees(name, sql); f.status(name).Why == "" {
			t.Errorf("no reason is given for recomputing %s", sql)
		}
	}
	f.exec("shop", "ALTER TABLE orders ADD COLUMN extra; UPDATE orders SET quantity = 100 WHERE id = 1")
	f.agrees("v4", "SELECT id, product, quantity, note FROM orders WHERE id = 1")
}

func TestCreateRefuses(t *testing.T) {
	f := newChain(t)
	f.create("taken", "SELECT id FROM products")
	for _, c := range []struct{ name, sql, want string }{
		{"Taken", "SELECT 1", "already a view"},
		{"products", "SELECT id FROM orders", "already a table"},
		{"stock", "SELECT product FROM stock", "a table that it reads"},
		{"_sojourn_x", "SELECT 1", "reserved"},
		{"", "SELECT 1", "printable"},
		{"v", "DELETE FROM products", "SELECT"},
		{"v", "SELECT * FROM prodcts", "products"},
		{"v", "SELECT nothing FROM products", "nothing"},
		{"v", "SELECT nosuch(id) FROM products", "nosuch"},
		{"v", "SELECT random() FROM products", "same rows"},
		{"v", "SELECT id FROM products WHERE kind < date('now')", "same rows"},
		{"v", "SELECT id FROM products WHERE id = ?", "parameters"},
		{"v", "SELECT p.id, o.id FROM products p, orders o", "two columns named id"},
		{"v", "SELECT a.id FROM orders a JOIN orders b ON a.id = b.product", "--across-hosts"},
	} {
		f.refuses(f.views().Create(f.ctx, view.Definition{Name: c.name, SQL: c.sql}), c.want)
	}
	f.refuses(f.views().Create(f.ctx, view.Definition{Name: "v", SQL: "SELECT 1", Into: filepath.Join(t.TempDir(), "no", "such.db")}), "no such file")
	const greedy = "SELECT a.id FROM orders a, orders b WHERE length(zeroblob(900000000) || a._host || b._host)"
	f.refuses(f.views().Create(f.ctx, view.Definition{Name: "v", SQL: greedy, AcrossHosts: true}), "MiB of memory")
	f.refuses(f.builtin["depot"].Views.Create(f.ctx, view.Definition{Name: "v", SQL: "SELECT 1"}), "admin")
	f.refuses(f.views().Sync(f.ctx, "takn"), `did you mean "taken"`)
	if n := len(f.views().List()); n != 1 {
		t.Errorf("there are %d views", n)
	}

	// Holding the agent's functions grants nothing.
	got := f.Run("hq", `local site = require("view.site")
		return (pcall(site.join, "", "", 1, 1)), (pcall(site.merge, "\149\1\1\144\144\146\0\0", "\146\0\194")), (pcall(site.deliver, "\149\1\1\144\144\146\0\0", "depot"))`)
	if got != "false\nfalse\ntrue" {
		t.Errorf("got %q", got)
	}
}

func TestDrainedSourceSaysWhyItIsBehind(t *testing.T) {
	f := newFleet(t)
	f.addShop("shop")
	const sql = "SELECT count(*) n FROM orders"
	f.create("counted", sql)
	f.check(f.Host("shop").Drain(true))
	f.exec("shop", "DELETE FROM orders")
	fleettest.Eventually(t, "the list has the reason", func() bool {
		return strings.Contains(f.status("counted").Sources[0].Problem, "takes no agents")
	})
	f.check(f.Host("shop").Drain(false))
	f.agrees("counted", sql)
}

func TestOldRowsStayWhileLostStateIsMadeAgain(t *testing.T) {
	f := newChain(t)
	const sql = "SELECT _host AS shop, count(*) n FROM orders GROUP BY 1"
	f.create("counted", sql)
	before := f.local("SELECT * FROM counted")
	f.Stop("hq")
	f.Stop("shop-1")
	f.check(os.RemoveAll(filepath.Join(f.Dir("hq"), "views")))
	restarted := time.Now()
	f.Start("hq")
	fleettest.Eventually(t, "one branch is filled", func() bool { return f.sourceState("counted", "shop-2") == view.Fresh })
	if got := f.local("SELECT * FROM counted"); got != before && time.Since(restarted) < 10*time.Second {
		t.Errorf("the view has %s; it had %s", got, before)
	}
	f.Start("shop-1")
	f.exec("shop-1", "DELETE FROM orders")
	f.agrees("counted", sql)
}
