package main

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

const salesView = `SELECT p.kind, s.shelf, count(*) AS n, sum(o.quantity * p.price) AS revenue, min(o.quantity) AS least
	FROM orders o JOIN products p ON p.id = o.product JOIN stock s ON s.product = o.product GROUP BY 1, 2`

// viewFleet is hq, with products and the view; a depot, with stock; and two shops, with orders.
func viewFleet(t *testing.T) []*hostdtest.Host {
	fleet := hostdtest.New(t)
	return withSalesView(fleet.Add("hq"), fleet.Add("depot"), fleet.Add("shop-1"), fleet.Add("shop-2", hostdtest.DialOut()))
}

const viewOrders = "CREATE TABLE orders(id INTEGER PRIMARY KEY, product INTEGER, quantity INTEGER); INSERT INTO orders VALUES (1, 1, 2)"

func withSalesView(hosts ...*hostdtest.Host) []*hostdtest.Host {
	hosts[0].Run("exec", "CREATE TABLE products(id INTEGER PRIMARY KEY, kind TEXT, price REAL); INSERT INTO products VALUES (1, 'tea', 2.5)")
	hosts[1].Run("exec", "CREATE TABLE stock(product INTEGER, shelf TEXT); INSERT INTO stock VALUES (1, 'a')")
	for _, shop := range hosts[2:] {
		shop.Run("exec", viewOrders)
	}
	hosts[0].Run("tables", "split", "orders")
	hosts[0].Run("view", "create", "sales", salesView)
	return hosts
}

// wantSalesRight syncs the view, which must then have the rows that its query gives.
func wantSalesRight(t *testing.T, hq *hostdtest.Host) {
	t.Helper()
	hq.Run("view", "sync", "sales", "--timeout", "1m")
	got := hq.Run("exec", "SELECT * FROM sales ORDER BY 1, 2", "--format", "csv")
	if want := hq.Run("query", salesView+" ORDER BY 1, 2", "--format", "csv"); got != want || strings.Count(got, "\n") < 2 {
		t.Errorf("the view is\n%s\nand its query gives\n%s", got, want)
	}
}

func TestViewCommands(t *testing.T) {
	t.Parallel()
	hosts := viewFleet(t)
	hq, shop := hosts[0], hosts[2]
	fails := func(want string, args ...string) {
		t.Helper()
		if r := hq.Try(args...); r.Status != 1 || !strings.Contains(r.Stderr, want) {
			t.Errorf("hostd %q: %+v; want status 1 and %q", args, r, want)
		}
	}
	if got := hq.Run("exec", "SELECT * FROM sales", "--format", "csv"); !strings.Contains(got, "tea,a,2,10") {
		t.Errorf("the view is %s", got)
	}
	hq.Run("view", "verify", "sales")

	shop.Stop()
	type line struct {
		Name, Maintenance, State, Source string
		SourceState                      string `json:"source_state"`
	}
	hostdtest.Eventually(t, "the list names the shop", func() bool {
		return slices.Contains(hostdtest.Rows[line](hq, "view", "list"), line{"sales", "incremental", "behind", "shop-1", "offline"})
	})
	fails("shop-1 (offline)", "view", "sync", "sales", "--timeout", "1s")
	shop.Start()

	shop.Run("exec", "ALTER TABLE orders DROP COLUMN quantity")
	fails("orders has no column quantity", "view", "sync", "sales")
	fails("orders has no column quantity", "query", "SELECT * FROM sales")
	hq.Run("view", "drop", "sales")
	fails(`no view "sales"`, "view", "sync", "sales")
}

// writeEverywhere has an application write each host's database until finish is called.
func writeEverywhere(t *testing.T, hosts []*hostdtest.Host) (finish func()) {
	orders := []string{"REPLACE INTO orders VALUES (%d, %d %% 5, %d)", "UPDATE orders SET product = %d %% 5, quantity = %d WHERE id = %d", "DELETE FROM orders WHERE id = %d AND %d < %d"}
	stop := make(chan struct{})
	var writers sync.WaitGroup
	for i, statements := range [][]string{
		{"REPLACE INTO products VALUES (%d %% 5, 'kind ' || (%d %% 3), %d / 4.0)"},
		{"INSERT INTO stock VALUES (%d %% 5, nullif(%d %% 3, %d))", "DELETE FROM stock WHERE rowid > 1 AND product = %d %% 5 AND %d < %d"},
		orders, orders,
	} {
		writers.Go(func() {
			app, err := sqlite3.Open(filepath.Join(hosts[i].Dir, "site.db"))
			if err != nil {
				t.Error(err)
				return
			}
			defer func() { _ = app.Close() }()
			_ = app.BusyTimeout(time.Minute)
			for r := rand.New(rand.NewPCG(uint64(i), 0)); ; {
				if err := app.Exec(fmt.Sprintf(statements[r.IntN(len(statements))], r.IntN(40), r.IntN(40), r.IntN(40))); err != nil {
					t.Errorf("at %s: %v", hosts[i].Name, err)
				}
				select {
				case <-stop:
					return
				case <-time.After(3 * time.Millisecond):
				}
			}
		})
	}
	finish = sync.OnceFunc(func() { close(stop); writers.Wait() })
	t.Cleanup(finish)
	return finish
}

// viewKills is raised by the wide tests.
var viewKills = 4

func TestViewSurvivesKills(t *testing.T) {
	t.Parallel()
	hosts := viewFleet(t)
	finish := writeEverywhere(t, hosts)
	for i := range viewKills {
		victim := hosts[i*3%len(hosts)]
		victim.Kill()
		victim.Start()
		if i%2 == 1 {
			hosts[0].Run("view", "sync", "sales", "--timeout", "1m")
		}
	}
	finish()
	wantSalesRight(t, hosts[0])
}
