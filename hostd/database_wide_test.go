//go:build wide

package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb/pgtest"
)

// mixedFleet has orders in a rollback-mode file that it may not alter, a WAL file
// with triggers, and two PostgreSQL databases, one with triggers. oracle has them all.
type mixedFleet struct {
	*testing.T
	server *pgtest.Server
	hosts  map[string]*hostdtest.Host
	source map[string]string
	oracle string
}

const mixedSchema = `CREATE TABLE orders (id BIGINT PRIMARY KEY, product BIGINT, quantity BIGINT, price NUMERIC(9,2), buyer TEXT);
	CREATE TABLE tally (n BIGINT); INSERT INTO tally VALUES (0); CREATE TABLE secret (pin BIGINT);`

var mixedSites = []string{"till", "shop", "depot", "yard"}

func newMixedFleet(t *testing.T) *mixedFleet {
	t.Parallel()
	need(t, "sqlite3")
	dir := t.TempDir()
	f := &mixedFleet{T: t, server: pgtest.New(t), hosts: map[string]*hostdtest.Host{}, oracle: filepath.Join(dir, "oracle.db")}
	f.source = map[string]string{"till": filepath.Join(dir, "till.db"), "shop": filepath.Join(dir, "shop.db")}
	for _, name := range []string{"depot", "yard", "reports"} {
		url, err := f.server.NewDatabase(name)
		if f.source[name] = url; err != nil {
			t.Fatal(err)
		}
	}
	f.sqlite(f.source["shop"], "PRAGMA journal_mode=WAL")
	const products = "CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT); INSERT INTO products VALUES (0, 'nail'), (1, 'Bolt'), (2, 'écrou')"
	f.sqlite(f.oracle, mixedSchema+products)

	fleet := hostdtest.New(t)
	hq := fleet.Add("hq")
	f.hosts["hq"] = hq
	hq.Run("exec", products)
	flags := map[string][]string{
		"till":  {"--expose", "orders"},
		"shop":  {"--expose", "orders,tally", "--writable", "tally", "--triggers"},
		"depot": {"--expose", "orders,tally", "--writable", "tally", "--triggers"},
		"yard":  {"--writable", "*"},
	}
	for i, name := range mixedSites {
		f.outside(name, mixedSchema)
		f.sell(name, i*1000, 200)
		f.hosts[name] = fleet.Add(name, hostdtest.Flags(append(flags[name], "--database", f.source[name])...))
	}
	hq.Run("tables", "split", "orders", "--on", strings.Join(mixedSites, ","))
	return f
}

func (f *mixedFleet) sqlite(path, sql string) string {
	f.Helper()
	out, err := exec.Command("sqlite3", "-csv", "-cmd", ".timeout 20000", path, sql).CombinedOutput()
	if err != nil {
		f.Fatalf("sqlite3 %s: %v: %s", sql, err, out)
	}
	return string(out)
}

// outside writes as a site's own application.
func (f *mixedFleet) outside(site, sql string) {
	f.Helper()
	if !strings.HasPrefix(f.source[site], "postgres:") {
		f.sqlite(f.source[site], sql)
	} else if err := f.server.Exec(f.source[site], sql); err != nil {
		f.Fatal(err)
	}
}

func (f *mixedFleet) sell(site string, first, count int) {
	var rows []string
	for id := first; id < first+count; id++ {
		rows = append(rows, fmt.Sprintf("(%d, %d, %d, %.2f, %s)", id, id%3, id%7, float64(id%40)/4, []string{"'Bob'", "'bob'", "'Zoe'", "'al'", "NULL"}[id%5]))
	}
	sql := "INSERT INTO orders VALUES " + strings.Join(rows, ",")
	f.outside(site, sql)
	f.sqlite(f.oracle, sql)
}

// agree compares a fleet query with the oracle's answer to want.
func (f *mixedFleet) agree(sql, want string) {
	f.Helper()
	f.same(sql, f.hosts["hq"].Run("query", "--format", "csv", sql), want)
}

func (f *mixedFleet) same(what, csv, want string) {
	f.Helper()
	plain := strings.NewReplacer(`"`, "", "\r", "")
	_, got, _ := strings.Cut(plain.Replace(csv), "\n")
	if want := plain.Replace(f.sqlite(f.oracle, want)); got != want || got == "" {
		f.Errorf("%s\n got %q\nwant %q", what, got, want)
	}
}

func TestMixedDatabasesAnswerAsOne(t *testing.T) {
	f := newMixedFleet(t)
	for round := range 2 { // the second must not come from the cache
		before, _ := os.ReadFile(f.source["till"])
		for _, sql := range []string{
			"SELECT buyer, count(*), sum(price), max(quantity) FROM orders WHERE quantity > 1 GROUP BY buyer ORDER BY 1",
			"SELECT count(*), min(buyer) FROM orders WHERE buyer LIKE 'b%' OR buyer > 'Z'",
			"SELECT name, sum(price * quantity) FROM orders JOIN products p ON p.id = product GROUP BY name ORDER BY 1",
			"SELECT id, price FROM orders ORDER BY buyer, price DESC, id DESC LIMIT 7",
			"SELECT count(*) FROM orders WHERE product IN (SELECT id FROM products WHERE name = 'Bolt')",
		} {
			f.agree(sql, sql)
		}
		if after, _ := os.ReadFile(f.source["till"]); !bytes.Equal(before, after) {
			t.Error("reading changed the till's file")
		}
		for i, site := range mixedSites {
			f.sell(site, i*1000+200+round*10, 10)
		}
	}
	for _, site := range []string{"till", "shop", "depot"} {
		if r := f.hosts["hq"].Try("run", "-e", `agent.go(...) return db.query("SELECT * FROM secret")`, site); !strings.Contains(r.Stderr, "no such table") {
			t.Errorf("reading a hidden table at %s gave %+v", site, r)
		}
	}
	for name, host := range f.hosts {
		if shown := host.Log() + host.Run("status") + host.Run("hosts") + host.Run("tables"); strings.Contains(shown, pgtest.Password) {
			t.Errorf("%s shows the password:\n%s", name, shown)
		}
	}
}

func TestMixedDatabasesWriteOnce(t *testing.T) {
	f := newMixedFleet(t)
	hq, writable := f.hosts["hq"], []string{"shop", "depot", "yard"}
	const adder = `local children = {}
		for _, site in ipairs{...} do for _ = 1, 4 do
			children[#children + 1] = agent.spawn(function()
				agent.go(site)
				for _ = 1, 150 do assert(db.exec("UPDATE tally SET n = n + ?", 1) == 1) agent.sleep(0.01) end
			end)
		end end
		for _, child in ipairs(children) do assert(agent.join(child)) end`
	id := strings.TrimSpace(hq.Run(append([]string{"run", "--detach", "-e", adder}, writable...)...))
	tally := func(site string) int {
		return hostdtest.Rows[struct{ N int }](f.hosts[site], "exec", "SELECT n FROM tally")[0].N
	}
	for round := range 9 {
		site := writable[round%3]
		hostdtest.Eventually(t, "writes reach "+site, func() bool { return tally(site) > round*10 })
		f.hosts[site].Kill()
		if round%4 == 1 {
			if err := f.server.Restart(); err != nil {
				t.Fatal(err)
			}
		}
		f.hosts[site].Start()
	}
	hq.Run("wait", id)
	for range 2 {
		hq.Run("exec", "--on", strings.Join(writable, ","), "--key", "bonus", "UPDATE tally SET n = n + 1000")
	}
	for _, site := range writable {
		if n := tally(site); n != 1600 {
			t.Errorf("%s counted %d, want 1600", site, n)
		}
	}
	if r := hq.Try("exec", "--on", "till", "DELETE FROM orders"); r.Status != 1 || !strings.Contains(r.Stdout+r.Stderr, "--writable") {
		t.Errorf("writing a read-only site gave %+v", r)
	}
}

func TestMixedDatabasesKeepViews(t *testing.T) {
	f := newMixedFleet(t)
	hq := f.hosts["hq"]
	const sales = "SELECT name, buyer, count(*) AS n, sum(quantity) AS units, max(id) AS latest FROM orders JOIN (SELECT id AS product, name FROM products) USING (product) GROUP BY 1, 2"
	hq.Run("view", "create", "here", sales)
	hq.Run("view", "create", "there", sales, "--into", f.source["reports"])
	verify := func() {
		t.Helper()
		hq.Run("view", "sync", "here")
		f.agree("SELECT * FROM here ORDER BY 1, 2", sales+" ORDER BY 1, 2")
		hq.Run("view", "sync", "there")
		f.same("the view in PostgreSQL", output(t, exec.Command(f.server.Program("psql"), "-X", "--csv", f.source["reports"], "-c",
			`SELECT * FROM there ORDER BY name COLLATE "C", buyer COLLATE "C" NULLS FIRST`)), sales+" ORDER BY 1, 2")
	}
	verify()

	const change = "UPDATE orders SET product = 2, buyer = 'al' WHERE id % 10 = 1; DELETE FROM orders WHERE id % 1000 > 190"
	f.sqlite(f.oracle, change)
	for i, site := range mixedSites {
		f.outside(site, change)
		f.sell(site, i*1000+100000, 30)
	}
	verify()

	if err := f.server.Restart(); err != nil {
		t.Fatal(err)
	}
	f.outside("depot", "TRUNCATE orders")
	f.outside("yard", "TRUNCATE orders")
	f.sqlite(f.oracle, "DELETE FROM orders WHERE id % 100000 >= 2000")
	f.sell("depot", 2000, 5)
	verify()

	if shown := hq.Log() + hq.Run("view", "list"); strings.Contains(shown, pgtest.Password) {
		t.Errorf("the password is shown:\n%s", shown)
	}
}
