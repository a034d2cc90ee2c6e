package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

const joined = " FROM orders o JOIN dim0 t ON t.id = o.d0"

// shapes are views that stress different parts of the warehouse.
var shapes = []struct{ name, sql string }{
	{"1,000 groups", viewSQL(2)},
	{"a group for every two rows", "SELECT o.id / 2 AS pair, count(*) AS n, sum(o.amount * t.factor) AS total" + joined + " GROUP BY 1"},
	{"extremes and distinct counts", "SELECT t.label, min(o.id) AS first, max(o.amount) AS most, count(DISTINCT o.d1) AS kinds" + joined + " GROUP BY 1"},
	{"the latest row of 3 groups", "SELECT t.factor, o.id, max(o.id) AS latest" + joined + " GROUP BY 1"},
	{"no aggregation", "SELECT o.id, o.amount, t.label" + joined},
	{"rows of 200 bytes", "SELECT o.id, printf('%.190c', t.label) AS filler" + joined},
	{"recomputed", "SELECT t.label, count(o.id) AS n FROM orders o LEFT JOIN dim0 t ON t.id = o.d0 GROUP BY 1"},
}

func timed(fn func()) time.Duration {
	start := time.Now()
	fn()
	return time.Since(start)
}

func command(h *hostdtest.Host, args ...string) time.Duration {
	return timed(func() { h.Run(args...) })
}

func memory(h *hostdtest.Host) string { return fmt.Sprint(h.Usage().Peak>>20, " MiB") }

func brief(d time.Duration) string { return d.Round(time.Millisecond).String() }

// A scaled is one line of the table of sizes.
type scaled struct {
	what                             string
	create, peer                     time.Duration
	change, sync, list, verify, drop time.Duration
}

func (s scaled) print(warehouse, source *hostdtest.Host) {
	fmt.Printf("| %s | %s | %.1f | %s | %s | %s | %s | %s | %s, %s |\n", s.what, brief(s.create), float64(s.create)/float64(s.peer),
		brief(s.change), brief(s.sync), brief(s.list), brief(s.verify), brief(s.drop), memory(warehouse), memory(source))
}

// life times some views from their making to their end. write changes a row of each.
func (s *scaled) life(hq, source *hostdtest.Host, write func(), queries ...string) {
	each := func(verb string, sql bool) (total time.Duration) {
		for i, query := range queries {
			args := []string{"view", verb, fmt.Sprint("v", i)}
			if sql {
				args = append(args, query)
			}
			total += command(hq, args...)
		}
		return total
	}
	s.create = each("create", true)
	var changes []time.Duration
	for range 3 {
		time.Sleep(300 * time.Millisecond)
		changes = append(changes, changeShows(hq, fmt.Sprint("v", len(queries)-1), write))
	}
	s.change = median(changes)
	s.sync, s.list = command(hq, "view", "sync", "v0"), command(hq, "view", "list")
	s.verify = command(hq, "view", "verify", "v0") // It fails on a wrong view.
	s.drop = each("drop", false)
	s.print(hq, source)
}

// changeShows is the time from a write until the view has it, as a trigger on the view's table tells.
func changeShows(hq *hostdtest.Host, view string, write func()) time.Duration {
	conn := openSQLite(filepath.Join(hq.Dir, "site.db"))
	defer func() { check(conn.Close()) }()
	check(conn.Exec("CREATE TABLE IF NOT EXISTS seen(x); DELETE FROM seen"))
	for _, event := range []string{"INSERT", "UPDATE"} {
		check(conn.Exec(fmt.Sprintf("CREATE TRIGGER IF NOT EXISTS %s_%s AFTER %[2]s ON %[1]s BEGIN INSERT INTO seen VALUES (1); END", view, event)))
	}
	seen := prepare(conn, "SELECT count(*) FROM seen")
	defer func() { check(seen.Close()) }()
	start := time.Now()
	for write(); integer(seen) == 0; nap(200 * time.Microsecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("the change never showed:\n%s", hq.Run("view", "list"))
		}
	}
	return time.Since(start)
}

// oneDatabase is how long SQLite takes to store the answers to some queries, with every table at hand.
func oneDatabase(setUp string, queries ...string) (total time.Duration) {
	dir := must(os.MkdirTemp("", "peer"))
	conn := openSQLite(filepath.Join(dir, "all.db"))
	check(conn.Exec(setUp))
	for i, sql := range queries {
		total += timed(func() { check(conn.Exec(fmt.Sprintf("CREATE TABLE v%d AS %s", i, sql))) })
	}
	check(conn.Close())
	check(os.RemoveAll(dir))
	return total
}

func measureStar(what string, orders int, queries ...string) {
	s := newStar(2, orders, nil)
	defer s.stop()
	line := scaled{what: fmt.Sprintf("%s, %d orders", what, orders)}
	line.peer = oneDatabase(s.ordersSQL()+";"+s.dimensionSQL(0)+";"+s.dimensionSQL(1), queries...)
	line.life(s.hosts[0], s.hosts[1], func() {
		s.last++
		check(s.till.Exec(fmt.Sprintf("INSERT INTO orders VALUES (%d, 100 + %[1]d, 1, 1)", s.last)))
	}, queries...)
}

func measureShops(shops, orders int) {
	shape, fleet := schema{1, orders / shops}, hostdtest.New(t)
	hosts := []*hostdtest.Host{fleet.Add("hq"), fleet.Add("dim-0")}
	hosts[1].Run("exec", shape.dimensionSQL(0))
	for i := range shops {
		hosts = append(hosts, fleet.Add(fmt.Sprint("shop-", i), hostdtest.DialOut()))
		hosts[2+i].Run("exec", shape.ordersSQL())
	}
	hosts[0].Run("tables", "split", "orders")
	line := scaled{what: fmt.Sprintf("%d shops, %d orders", shops, orders)}
	line.peer = time.Duration(shops) * oneDatabase(shape.ordersSQL()+";"+shape.dimensionSQL(0), viewSQL(1))
	till := openSQLite(filepath.Join(hosts[2].Dir, "site.db"))
	line.life(hosts[0], hosts[2], func() { check(till.Exec("INSERT INTO orders VALUES (NULL, 1, 1)")) }, viewSQL(1))
	for _, host := range hosts {
		host.Kill()
	}
}

func measureSizes(wanted func(string) bool) {
	fmt.Println("\n| view | create | × one SQLite | a change shows | sync | list | verify | drop | memory: warehouse, source |\n|---|---|---|---|---|---|---|---|---|")
	for _, shape := range shapes {
		for _, orders := range []int{*sizeRows / 10, *sizeRows} {
			if wanted(shape.name) {
				measureStar(shape.name, orders, shape.sql)
			}
		}
	}
	if wanted("50 views") {
		var queries []string
		for i := range 50 { // Between them they read four sets of columns.
			sum := []string{"o.amount", "o.id", "o.d1", "o.amount * t.factor + o.d1"}[i%4]
			queries = append(queries, fmt.Sprintf("SELECT t.label, sum(%s + %d) AS total%s GROUP BY 1", sum, i, joined))
		}
		measureStar("50 views", *sizeRows/2, queries...)
	}
	if wanted("32 shops") {
		measureShops(32, *sizeRows)
	}
}
