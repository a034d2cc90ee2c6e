//go:build wide

package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

type viewLine struct {
	Name, Maintenance, State, Source, Why, Problem string
	SourceState                                    string `json:"source_state"`
	Behind                                         int
}

// listed is the line of view list for one view and source.
func listed(warehouse *hostdtest.Host, view, source string) viewLine {
	lines := hostdtest.Rows[viewLine](warehouse, "view", "list")
	if i := slices.IndexFunc(lines, func(l viewLine) bool { return l.Name == view && l.Source == source }); i >= 0 {
		return lines[i]
	}
	return viewLine{}
}

// outsideTool runs SQL on a file with a SQLite that is not hostd's.
func outsideTool(t *testing.T, path, sql string) string {
	t.Helper()
	return strings.TrimSpace(output(t, exec.Command(need(t, "sqlite3"), "-bail", "-cmd", ".timeout 20000", path, sql)))
}

func siteFile(h *hostdtest.Host) string { return filepath.Join(h.Dir, "site.db") }

// wantViewRight syncs a view, which must then have some rows, and those that its query gives.
func wantViewRight(t *testing.T, warehouse *hostdtest.Host, name, sql string, flags ...string) {
	t.Helper()
	rows := func(args ...string) []string {
		return slices.Sorted(strings.Lines(warehouse.Run(append(args, "--format", "csv")...)))
	}
	warehouse.Run("view", "sync", name, "--timeout", "1m")
	got, want := rows("exec", "SELECT * FROM "+name), rows(append([]string{"query", sql}, flags...)...)
	if !slices.Equal(got, want) || len(got) < 2 {
		t.Errorf("%s has %q\nand its query gives %q", name, got, want)
	}
}

func TestViewsOfEveryShapeFollowEveryKindOfWrite(t *testing.T) {
	t.Parallel()
	hosts := viewFleet(t)
	hq, depot, shop, other := hosts[0], hosts[1], hosts[2], hosts[3]
	other.Run("exec", "CREATE TABLE labels(n INTEGER, label TEXT); INSERT INTO labels VALUES (2, 'pair'), (2, 'pair'), (3, 'trio'), (7, NULL)")
	views := map[string]string{
		"plain":   "SELECT o.quantity, p.kind FROM orders o JOIN products p ON p.id = o.product WHERE o.quantity > 1",
		"chain":   "SELECT DISTINCT o._host AS shop, s.shelf FROM orders o JOIN products p ON p.id = o.product JOIN stock s ON s.product = p.id",
		"star":    "SELECT o.id, p.kind, s.shelf, l.label FROM orders o, products p, stock s, labels l WHERE p.id = o.product AND s.product = o.product AND l.n = o.quantity",
		"cycle":   "SELECT o.id, s.shelf FROM orders o, products p, stock s WHERE p.id = o.product AND s.product = p.id AND s.product = o.product",
		"pairs":   "SELECT a.product, count(*) AS n FROM orders a JOIN orders b ON a.product = b.product GROUP BY 1",
		"grouped": "SELECT product, avg(quantity) AS mean, min(quantity) AS low, max(quantity) AS high, count(DISTINCT quantity) AS sizes FROM orders GROUP BY 1 HAVING count(*) > 1",
		"joined":  "SELECT count(*) AS n FROM orders WHERE quantity > 5 UNION ALL SELECT product FROM stock",
		"outer_":  "SELECT p.kind, count(o.id) AS n FROM products p LEFT JOIN orders o ON o.product = p.id GROUP BY 1",
	}
	wantFailure(t, hq.Try("view", "create", "pairs", views["pairs"]), 1, "--across-hosts")
	wantFailure(t, depot.Try("view", "create", "plain", views["plain"]), 1, "only an admin")
	for name, sql := range views {
		hq.Run("view", "create", name, sql, "--across-hosts", "--detach")
	}
	for _, writes := range []map[*hostdtest.Host]string{{
		hq:    "INSERT INTO products VALUES (2, 'cake', 4), (3, NULL, 1)",
		depot: "INSERT INTO stock VALUES (1, 'a'), (2, 'b'), (NULL, 'c'), (3, NULL)",
		shop:  "INSERT INTO orders VALUES (2, 2, 3), (3, NULL, 7), (4, NULL, 1), (5, 3, 7), (6, 1, 9)",
	}, {
		hq:    "UPDATE products SET id = 4 WHERE id = 3",
		depot: "DELETE FROM stock WHERE rowid = 1; VACUUM; UPDATE stock SET product = 4 WHERE product = 3",
		shop:  "REPLACE INTO orders VALUES (6, 4, 2); UPDATE orders SET product = 1 WHERE id = 2; DELETE FROM orders WHERE id = 4",
	}, {
		depot: "DROP TABLE stock; CREATE TABLE stock(shelf TEXT, product INTEGER); INSERT INTO stock VALUES ('z', 1)",
		shop:  "ALTER TABLE orders ADD COLUMN note; DELETE FROM orders; INSERT INTO orders VALUES (1, 1, 3, NULL)",
		other: "BEGIN; UPDATE orders SET quantity = 7; UPDATE labels SET label = 'week' WHERE n = 7; COMMIT",
	}} {
		for h, sql := range writes {
			outsideTool(t, siteFile(h), sql)
		}
		for name, sql := range views {
			wantViewRight(t, hq, name, sql, "--across-hosts")
		}
	}
	for name := range views {
		line := listed(hq, name, "shop-1")
		if recomputed := name == "outer_"; line.State != "fresh" || recomputed != (line.Maintenance == "recomputed") || recomputed != (line.Why != "") {
			t.Errorf("%s is listed as %+v", name, line)
		}
	}

	t.Log("a periodic view waits for its time, or for a sync")
	hq.Run("view", "create", "hourly", "SELECT count(*) AS n FROM stock", "--every", "1h")
	hq.Run("view", "create", "often", "SELECT count(*) AS n FROM stock", "--every", "100ms")
	depot.Run("exec", "INSERT INTO stock VALUES ('y', 2)")
	hostdtest.Eventually(t, "the short period ends", func() bool { return outsideTool(t, siteFile(hq), "SELECT n FROM often") == "2" })
	wantText(t, outsideTool(t, siteFile(hq), "SELECT n FROM hourly"), "1")
	if line := listed(hq, "hourly", "depot"); line.State != "behind" || line.Behind == 0 {
		t.Errorf("before its time, the view is listed as %+v", line)
	}
	wantViewRight(t, hq, "hourly", "SELECT count(*) AS n FROM stock")

	for _, name := range []string{"sales", "hourly", "often"} {
		views[name] = ""
	}
	for name := range views {
		hq.Run("view", "drop", name)
	}
	for _, h := range hosts {
		wantText(t, outsideTool(t, siteFile(h), "SELECT name FROM sqlite_master WHERE name GLOB '_sojourn_marks*' OR name GLOB '*view*'"), "")
		if left, _ := filepath.Glob(filepath.Join(h.Dir, "views", "*.db*")); left != nil {
			t.Errorf("%s still has %s", h.Name, left)
		}
	}
}

func TestViewsTakeInHoldersAndReadEachOther(t *testing.T) {
	t.Parallel()
	fleet := hostdtest.New(t)
	hq, annex, shop := fleet.Add("hq"), fleet.Add("annex", hostdtest.Admin()), fleet.Add("shop-1", hostdtest.Tags("shop"))
	shop.Run("exec", viewOrders)
	hq.Run("tables", "split", "orders", "--on", "tag:shop")
	const totals, top = "SELECT product, sum(quantity) AS total FROM orders GROUP BY 1", "SELECT max(total) AS most FROM totals"
	hq.Run("view", "create", "totals", totals, "--every", "1h")
	annex.Run("view", "create", "top", top)
	report := filepath.Join(t.TempDir(), "report.db")
	hq.Run("view", "create", "report", "SELECT most FROM top", "--into", report)
	wantReport := func(want string) {
		t.Helper()
		hq.Run("view", "sync", "report", "--timeout", "1m")
		wantText(t, outsideTool(t, report, "SELECT most FROM report"), want)
	}

	t.Log("a sync goes up through both warehouses, though the first view would wait an hour")
	shop.Run("exec", "INSERT INTO orders VALUES (2, 1, 0.1), (3, 1, 1e18)")
	wantReport("1.0e+18")
	shop.Run("exec", "DELETE FROM orders WHERE id = 3")
	wantReport("2.1")
	wantText(t, outsideTool(t, report, `SELECT "view", source, state FROM _view_sources`), "report|annex|fresh")
	wantParts(t, shop.Run("query", "SELECT * FROM top"), "2.1")

	t.Log("a new shop joins, and holds up a sync while it is away")
	second := fleet.Add("shop-2", hostdtest.Tags("shop"), hostdtest.DialOut())
	second.Run("exec", strings.Replace(viewOrders, "(1, 1, 2)", "(1, 2, 40)", 1))
	wantReport("40")
	second.Stop()
	hostdtest.Eventually(t, "the sync names the shop", func() bool {
		r := annex.Try("view", "sync", "top", "--timeout", "1s")
		return r.Status == 1 && strings.Contains(r.Stderr, "hq (its view totals waits for shop-2 (offline))")
	})
	waiting := startJob(t, annex.Command("view", "sync", "top"))
	hq.Kill()
	hq.Start()
	hq.Run("revoke", "shop-2")
	if r := waiting.wait(); r.Status != 0 {
		t.Errorf("the sync ended with %+v", r)
	}
	wantText(t, outsideTool(t, siteFile(annex), "SELECT most FROM top"), "2.1")

	t.Log("verify finds a row that was tampered with")
	wantReport("2.1")
	outsideTool(t, report, "UPDATE report SET most = 5")
	r := hq.Try("view", "verify", "report")
	wantFailure(t, r, 1, "differs")
	wantParts(t, r.Stdout, "extra: most = 5", "missing: most = 2.1")

	t.Log("a broken view breaks its readers, and no view can come to read itself")
	shop.Run("exec", "ALTER TABLE orders RENAME quantity TO amount")
	wantFailure(t, hq.Try("view", "sync", "report"), 1, "shop-1: orders has no column quantity")
	shop.Run("exec", "ALTER TABLE orders RENAME amount TO quantity; DELETE FROM orders WHERE id = 2")
	wantReport("2")
	hq.Run("view", "drop", "totals")
	wantFailure(t, hq.Try("view", "create", "totals", "SELECT most AS total FROM top"), 1, "totals would read itself, by way of the view top")
}

func TestSourcesDoAViewsWorkAmongThemselves(t *testing.T) {
	t.Parallel()
	fleet := hostdtest.New(t)
	hq, shops := fleet.Add("hq"), []*hostdtest.Host{fleet.Add("shop-1"), fleet.Add("shop-2")}
	var peers []*hostdtest.Host
	for _, name := range []string{"a", "b", "c"} {
		peers = append(peers, fleet.Add("peer-"+name))
		peers[len(peers)-1].Run("exec", "CREATE TABLE "+name+"(id INTEGER, x INTEGER); INSERT INTO "+name+" VALUES (1, 2), (1, 3)")
	}
	for _, shop := range shops {
		shop.Run("exec", viewOrders)
	}
	hq.Run("tables", "split", "orders")
	const star = "SELECT count(*) AS n, sum(quantity % 1000 * a.x * b.x * c.x) AS total FROM orders, a, b, c WHERE a.id = product AND b.id = product AND c.id = product"
	hq.Run("view", "create", "star", star)
	hq.Run("view", "create", "aside", "SELECT sum(x) AS total FROM c")

	t.Log("the warehouse gets only the change to the view, and keeps no copy of a table")
	received := func() (bytes int) {
		for _, peer := range hostdtest.Rows[struct {
			In int `json:"bytes_in"`
		}](hq, "hosts") {
			bytes += peer.In
		}
		return bytes
	}
	before := received()
	shops[0].Run("exec", "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i <= 20000) INSERT INTO orders SELECT i, 1, random() FROM n")
	hq.Run("view", "sync", "star")
	if bytes := received() - before; bytes > 80_000 {
		t.Errorf("160,000 random bytes at a shop brought the warehouse %d", bytes)
	}
	if copies, _ := filepath.Glob(filepath.Join(hq.Dir, "views", "shadow*")); copies != nil {
		t.Errorf("the warehouse has %s", copies)
	}

	t.Log("with two peers away, both shops have an agent waiting for each at once")
	peers[0].Stop()
	peers[1].Stop()
	for _, shop := range shops {
		shop.Run("exec", "INSERT INTO orders VALUES (0, 1, 7)")
	}
	for _, shop := range shops {
		hostdtest.Eventually(t, shop.Name+" has both arms under way", func() bool {
			agents := shop.Run("ps", "--format", "csv")
			return strings.Contains(agents, "peer-a") && strings.Contains(agents, "peer-b")
		})
	}
	hostdtest.Eventually(t, "the list says why", func() bool { return listed(hq, "star", "shop-2").SourceState == "waiting for peer-a, peer-b" })

	t.Log("a view that reads none of them goes on")
	peers[2].Run("exec", "UPDATE c SET x = x + 1")
	wantViewRight(t, hq, "aside", "SELECT sum(x) AS total FROM c")
	peers[0].Start()
	peers[1].Start()
	wantViewRight(t, hq, "star", star)
}

func TestViewsKeepTheMeaningOfTheirSQL(t *testing.T) {
	t.Parallel()
	fleet := hostdtest.New(t)
	hq, shop := fleet.Add("hq"), fleet.Add("shop")
	for _, h := range []*hostdtest.Host{hq, shop} {
		h.Run("exec", "CREATE TABLE rates(k INTEGER, rate REAL); INSERT INTO rates VALUES (1, 0.5), (2, 4)")
	}
	hq.Run("tables", "copied", "rates")
	shop.Run("exec", `CREATE TABLE m(id INTEGER PRIMARY KEY, k INTEGER, word TEXT COLLATE RTRIM, mixed, n NUMERIC, "a ""b""" BLOB);
		INSERT INTO m VALUES (1, 1, 'a', 1, '1e2', x''), (2, 2, 'b', '1', 'x', x'00ff'), (3, NULL, '', x'31', 0.5, NULL), (4, 2, 'b', 2.5, -3, x'ffff')`)
	queries := []string{
		`SELECT mixed, "a ""b""", n FROM m`,
		`SELECT "a ""b""" AS bytes, max(mixed) AS high, min("a ""b""") AS low FROM m GROUP BY 1`,
		"SELECT k, id, max(id * 7 % 11) AS high FROM m GROUP BY k",
		"SELECT k, count(DISTINCT word) FILTER (WHERE id > 1) AS words, sum(n) AS total FROM m GROUP BY k HAVING k IS NOT '1'",
		"SELECT count(*) AS n, max(k) + 1 AS next FROM m WHERE id > 100",
		"SELECT CAST(n AS TEXT) AS spelt, k > '1' AS big, json_array(k, json('[]')) AS list FROM m",
		"SELECT word AS what FROM m UNION ALL SELECT k FROM m",
		"SELECT m.id, r.rate FROM m JOIN rates r USING (k)",
		"SELECT r._host AS site, sum(r.rate) AS total FROM rates r GROUP BY 1",
		"WITH big AS (SELECT k FROM m WHERE id > 1) SELECT k, count(*) AS n FROM big GROUP BY k",
		"SELECT id FROM m WHERE k IN (SELECT k FROM rates WHERE rate > 1)",
		"SELECT rowid AS r, k FROM m ORDER BY id DESC LIMIT 2",
	}
	for i, sql := range queries {
		hq.Run("view", "create", fmt.Sprint("v", i), sql, "--into", siteFile(hq))
	}
	for _, write := range []string{
		"INSERT INTO m VALUES (5, 1, 'a  ', 1.5, 7, x'ff'), (6, 2, 'c', -0.0, NULL, x''), (9, 1, 'd', 9007199254740993, 1, 'text')",
		"UPDATE m SET mixed = 1.0 WHERE id = 1; DELETE FROM m WHERE id IN (3, 6); UPDATE m SET k = 2 WHERE id = 9",
	} {
		shop.Run("exec", write)
		hq.Run("exec", "--on", "hq,shop", "UPDATE rates SET rate = rate * 3")
		for i, sql := range queries {
			wantViewRight(t, hq, fmt.Sprint("v", i), sql)
		}
	}
	wantFailure(t, hq.Try("exec", "DELETE FROM v0"), 1, "maintained by a view")
}
