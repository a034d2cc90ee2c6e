//go:build wide

package main

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb/pgtest"
)

// Each kind of site is written in each way, and must be scanned again just then.
func TestTheCacheIsUsedAndNeverStale(t *testing.T) {
	t.Parallel()
	const (
		create = "CREATE TABLE stock(n BIGINT); INSERT INTO stock VALUES (0)"
		total  = "SELECT sum(n) AS n FROM stock"
	)
	server, file := pgtest.New(t), filepath.Join(t.TempDir(), "till.db")
	url, err := server.NewDatabase("depot")
	check(t, err)
	sqlite := func(path, sql string) {
		output(t, exec.Command(need(t, "sqlite3"), "-cmd", ".timeout 60000", path, sql))
	}
	sqlite(file, create)
	check(t, server.Exec(url, create))
	fleet := hostdtest.New(t)
	hq, shop := fleet.Add("hq"), fleet.Add("shop")
	shop.Run("exec", create)
	sites := []struct {
		*hostdtest.Host
		outside func(sql string)
	}{
		{shop, func(sql string) { sqlite(filepath.Join(shop.Dir, "site.db"), sql) }},
		{fleet.Add("till", hostdtest.Flags("--database", file, "--writable", "stock")), func(sql string) { sqlite(file, sql) }},
		{fleet.Add("depot", hostdtest.Flags("--database", url, "--writable", "*")), func(sql string) { check(t, server.Exec(url, sql)) }},
	}
	hq.Run("tables", "split", "stock")
	askers := []*hostdtest.Host{hq, fleet.Add("laptop", hostdtest.DialOut())}

	scanned := func(asker *hostdtest.Host) (names []string) {
		for _, task := range hostdtest.Rows[taskRow](asker, "query", "--explain", "--analyze", total) {
			if !task.Cached {
				names = append(names, task.Site)
			}
		}
		return names
	}
	random, sum := rand.New(rand.NewPCG(1, 2)), 0
	for _, site := range sites {
		const add = "UPDATE stock SET n = n + 1"
		for how, write := range map[string]func(){
			"exec":            func() { site.Run("exec", add) },
			"exec --on":       func() { hq.Run("exec", "--on", site.Name, add) },
			"an agent":        func() { site.Run("run", "-e", "db.exec(...)", add) },
			"another program": func() { site.outside(add) },
			"a new table": func() {
				site.outside("BEGIN; CREATE TABLE next AS SELECT n + 1 AS n FROM stock; DROP TABLE stock; ALTER TABLE next RENAME TO stock; COMMIT")
			},
			"another program, while hostd was down": func() { site.Kill(); site.outside(add); site.Start() },
		} {
			asker := askers[random.IntN(len(askers))]
			hostdtest.Eventually(t, "no site is scanned", func() bool { return scanned(asker) == nil })
			write()
			sum++
			for _, asker := range askers {
				if got := asker.Run("query", "--format", "csv", total); got != fmt.Sprintf("n\n%d\n", sum) {
					t.Fatalf("after a write at %s by %s, %s answers %q, not %d", site.Name, how, asker.Name, got, sum)
				}
			}
		}
	}
	hostdtest.Eventually(t, "only the site that changed is scanned", func() bool {
		scanned(hq)
		shop.Run("exec", "UPDATE stock SET n = n + 1")
		return strings.Join(scanned(hq), ",") == "shop"
	})
}
