//go:build wide

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

func TestDeclaringAndMatchingTables(t *testing.T) {
	t.Parallel()
	fleet := hostdtest.New(t)
	hq, a, b := fleet.Add("hq"), fleet.Add("a", hostdtest.Tags("shop")), fleet.Add("b", hostdtest.Tags("shop"))
	csv := func(args ...string) string {
		_, rows, _ := strings.Cut(hq.Run(append([]string{"query", "--format", "csv"}, args...)...), "\n")
		return strings.Join(strings.Fields(rows), " ")
	}
	const tables = `CREATE TABLE orders(id); CREATE TABLE items(order_id); CREATE TABLE rates(n);
		INSERT INTO orders VALUES (17); INSERT INTO items VALUES (17); INSERT INTO rates VALUES (1)`
	hq.Run("exec", "--on", "tag:shop", tables)
	wantFailure(t, hq.Try("query", "SELECT * FROM orders"), 1, "held by 2 hosts", "hostd tables split orders", "hostd tables copied orders")
	wantParts(t, hq.Run("tables", "--format", "csv"), `orders,undeclared,"a,b"`)
	wantText(t, csv("--each", "--on", "b", "SELECT _host, id FROM orders"), "b,17")

	hq.Run("tables", "split", "orders", "items", "--on", "tag:shop")
	const join = "SELECT count(*) FROM orders o JOIN items i ON order_id = id"
	for _, sql := range []string{
		join, "SELECT * FROM orders o WHERE id IN (SELECT order_id FROM items i)",
		"SELECT (SELECT count(*) FROM items i WHERE order_id = id) FROM orders o",
	} {
		wantFailure(t, hq.Try("query", sql), 1, "o._host", "i._host", "--across-hosts")
	}
	wantText(t, csv(join+" AND o._host = i._host"), "2")
	wantText(t, csv(join, "--across-hosts"), "4")
	hq.Run("tables", "split", "orders", "--on", "tag:shop", "--across-hosts")
	wantText(t, csv(join), "4")

	hq.Run("tables", "copied", "rates", "--primary", "b")
	wantText(t, csv("SELECT n FROM rates"), "1")
	b.Run("exec", "UPDATE rates SET n = 2")
	wantText(t, a.Run("query", "--format", "csv", "SELECT n FROM rates"), "n\n2\n")
	wantText(t, csv("SELECT _host, n FROM rates ORDER BY 1"), "a,1 b,2")

	c := fleet.Add("c")
	c.Run("exec", "CREATE TABLE orders(id, extra); INSERT INTO orders VALUES (18, 0)")
	wantText(t, csv("SELECT count(*) FROM orders"), "2")
	hq.Run("tag", "c", "shop")
	wantText(t, csv("SELECT _host, id FROM orders ORDER BY 1"), "a,17 b,17 c,18")
	wantParts(t, hq.Run("tables"), "schema differs at c: extra column extra", "copy differs from the primary, not read: a", "missing at c")
	wantFailure(t, hq.Try("query", "SELECT * FROM items"), 1, "c (the site lacks the table items)", "or add what they lack")
	wantFailure(t, hq.Try("tables", "split", "orders"), 0, "orders is split over a, b, c.", "schema differs at c")
	hostdtest.Eventually(t, "host.holding names the holders", func() bool {
		return a.Run("run", "-e", `return host.holding("Orders"), host.holding("nothing")`) == "[\"a\",\"b\",\"c\"]\n[]\n"
	})

	a.Run("run", "-e", `store.put("till", {open = true}) agent.go("b") store.put("till", 5)`)
	wantText(t, csv("SELECT _host, key, json_type(value), value ->> 'open' FROM _store ORDER BY 1"), "a,till,object,1 b,till,integer,")
	wantFailure(t, hq.Try("exec", "--on", "a", "DELETE FROM _store"), 1, "_store")
	wantText(t, c.Run("run", "-e", `return fleet.query("SELECT id, ? AS t, ? AS absent FROM orders WHERE id > ?", "x", nil, 17)`), `[{"id":18,"t":"x"}]`+"\n")
	wantFailure(t, c.Try("run", "-e", `fleet.query("SELECT json(key) FROM _store WHERE _host = 'a'")`), 1, "-e:1: a: malformed JSON")
	wantFailure(t, c.Try("query", "SELECT id FROM orders"+strings.Repeat(" UNION ALL SELECT 1", 400)), 1, "nested too deeply")

	b.Kill()
	wantText(t, c.Run("run", "-e", `return fleet.query{"SELECT sum(id) AS n FROM orders", timeout = 2, partial = true}`), `[{"n":35}]`+"\n"+`["b"]`+"\n")
	wantFailure(t, c.Try("run", "-e", `fleet.query{"SELECT * FROM orders", timeout = 0.5}`), 1, "no answer from", "b (")
}

// Each shop's import sees only its own rows, so the same column gets different types.
func TestShopsImportedApartAnswerAsOneFileWould(t *testing.T) {
	t.Parallel()
	fleet := hostdtest.New(t)
	hq, a, b, c := fleet.Add("hq"), fleet.Add("a"), fleet.Add("b"), fleet.Add("c")
	load := func(h *hostdtest.Host, table, rows string) {
		file := filepath.Join(t.TempDir(), "rows.csv")
		if err := os.WriteFile(file, []byte("id,discount,price,code\n"+rows), 0o600); err != nil {
			t.Fatal(err)
		}
		h.Run("import", table, file)
	}
	rows := []string{"1,,5,12\n", "2,,7,13\n", "3,5,0.5,007\n"}
	for i, shop := range []*hostdtest.Host{a, b, c} {
		load(shop, "sales", rows[i])
	}
	load(hq, "together", strings.Join(rows, ""))
	sameAsOneFile := func(sql string) {
		t.Helper()
		wantText(t, hq.Run("query", "--format", "json", fmt.Sprintf(sql, "sales")), hq.Run("exec", "--format", "json", fmt.Sprintf(sql, "together")))
	}
	const each = "SELECT code FROM sales WHERE id = 3"
	wantText(t, hq.Run("query", "--format", "csv", "--each", each), "code\n007\n")

	hq.Run("tables", "split", "sales")
	sameAsOneFile("SELECT id FROM %s WHERE discount = '5'")
	sameAsOneFile("SELECT id, price / 2 AS half FROM %s ORDER BY id")
	wantFailure(t, hq.Try("query", "SELECT code FROM sales"), 1, "c: ", "'007'", "--type code=TEXT")
	wantFailure(t, hq.Try("view", "create", "refused", "SELECT code FROM sales"), 1, "'007'", "--type code=TEXT")
	wantFailure(t, hq.Try("tables", "split", "sales", "--type", "kode=TEXT"), 1, `no column "kode"`)
	wantFailure(t, hq.Try("tables", "split", "sales", "--type", "code=words"), 1, `"words" is not TEXT`)

	c.Run("exec", "UPDATE sales SET code = '14'")
	hq.Run("view", "create", "codes", "SELECT id, code FROM sales")
	c.Run("exec", "UPDATE sales SET code = '007'")
	wantFailure(t, hq.Try("view", "sync", "codes"), 1, "'007'")

	hq.Run("tables", "split", "sales", "--type", "code=text")
	sameAsOneFile("SELECT * FROM %s ORDER BY code")
	hq.Run("view", "sync", "codes")
	wantText(t, hq.Run("exec", "--format", "csv", "SELECT code FROM codes ORDER BY id"), "code\n12\n13\n007\n")

	for _, as := range []string{"real", "text"} { // the second must not come from the cache
		hq.Run("tables", "split", "sales", "--type", "code=text", "--type", "price="+as)
		wantText(t, hq.Run("query", "--format", "csv", "SELECT DISTINCT typeof(price) AS t FROM sales"), "t\n"+as+"\n")
	}

	b.Run("exec", "ALTER TABLE sales RENAME COLUMN price TO PRICE")
	wantText(t, b.Run("run", "-e", `local sql = "SELECT Price FROM sales WHERE id = 2"
		return db.query(sql), db.rows(sql)(), fleet.query(sql)`), `[{"Price":7}]`+"\n"+`{"Price":7}`+"\n"+`[{"Price":"7"}]`+"\n")

	// A sole holder's types are remembered, and may be out of date.
	load(a, "parts", rows[0])
	hq.Run("view", "create", "part_codes", "SELECT code FROM parts")
	wantText(t, hq.Run("query", "--format", "csv", "SELECT code FROM parts"), "code\n12\n")
	a.Run("exec", "DROP TABLE parts; CREATE TABLE parts(id INTEGER, discount, price INTEGER, code TEXT); INSERT INTO parts(code) VALUES ('007')")
	wantText(t, hq.Run("query", "--format", "csv", "SELECT code FROM parts"), "code\n007\n")
	hq.Run("view", "sync", "part_codes")
	wantText(t, hq.Run("exec", "--format", "csv", "SELECT code FROM part_codes"), "code\n007\n")
}

func TestWorkForAnOfflineSiteOutlivesItsClientAndRestarts(t *testing.T) {
	t.Parallel()
	fleet := hostdtest.New(t)
	hq, a, b := fleet.Add("hq"), fleet.Add("a"), fleet.Add("b", hostdtest.DialOut())
	laptop := fleet.Add("laptop", hostdtest.DialOut(), hostdtest.Admin())
	laptop.Run("attach", "hq")
	hq.Run("exec", "--on", "a,b", fmt.Sprintf(shopOrders, 1)+"; CREATE TABLE log AS SELECT '' AS text")
	hq.Run("tables", "split", "orders", "log")
	b.Stop()
	asked := strings.TrimSpace(laptop.Run("query", "--detach", "SELECT note FROM orders"))
	laptop.Stop()
	hostdtest.Eventually(t, "a has answered", func() bool { return strings.Contains(hq.Run("progress", "--format", "csv", asked), "a,done,10000") })

	var last, want string
	for i := range 20 {
		if i%4 == 3 {
			hq.Stop()
			hq.Start()
		}
		want += fmt.Sprint(i, "x")
		for range 2 {
			last = strings.TrimSpace(hq.Run("exec", "--on", "a,b", "--detach", "--key", fmt.Sprint(i), fmt.Sprintf("UPDATE log SET text = text || '%dx'", i)))
		}
	}
	hostdtest.Eventually(t, "only b is pending", func() bool {
		return strings.HasSuffix(hq.Run("progress", "--format", "csv", last), "a,done,1,the key had been applied already\nb,pending,0,offline\n")
	})
	b.Start()
	hq.Run("wait", last)
	wantText(t, a.Run("query", "--format", "csv", "SELECT text FROM log"), "text\n"+want+"\n"+want+"\n")

	laptop.Start()
	laptop.Run("attach", "a")
	if rows := strings.Count(laptop.Run("wait", "--format", "csv", asked), "\nno. "); rows != 20000 {
		t.Errorf("the detached query has %d rows", rows)
	}

	hq.Kill()
	a.Kill()
	hostdtest.Eventually(t, "a client that is cut off says so", func() bool {
		return strings.Contains(laptop.Try("query", "--timeout", "500ms", "SELECT * FROM log").Stderr, "no answer from a, b: this host is attached to no listening host")
	})
}
