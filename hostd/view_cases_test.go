//go:build wide

package main

import (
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
