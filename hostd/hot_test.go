package main

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

type hotRow struct {
	Frequency   float64
	Query, Site string
	Hits        int
}

func TestAClientAnswersOfflineFromWhatItHeard(t *testing.T) {
	t.Parallel()
	const total = "SELECT sum(total) AS total FROM orders"
	fleet := hostdtest.New(t)
	hq := fleet.Add("hq", hostdtest.Set("broadcast.period", `"100ms"`))
	laptop := fleet.Add("laptop", hostdtest.DialOut())
	hq.Run("exec", "CREATE TABLE orders(total); INSERT INTO orders VALUES (5), (7)")
	for range 3 {
		wantText(t, hq.Run("query", "--format", "csv", total), "total\n12\n")
	}
	if hot := hostdtest.Rows[hotRow](hq, "hot"); len(hot) != 1 || hot[0] != (hotRow{Frequency: 3, Query: total, Hits: 2}) {
		t.Errorf("hot: %+v", hot)
	}
	if hot := hostdtest.Rows[hotRow](hq, "hot", "--subqueries"); len(hot) != 1 || hot[0].Site != "hq" {
		t.Errorf("hot --subqueries: %+v", hot)
	}
	hostdtest.Eventually(t, "the laptop hears it", func() bool { return len(hostdtest.Rows[hotRow](laptop, "hot")) == 1 })

	hq.Kill()
	laptop.Stop()
	laptop.Start()
	aged := laptop.Try("query", "--format", "csv", "--max-age", "1h", total)
	wantText(t, aged.Stdout, "total\n12\n")
	wantParts(t, aged.Stderr, " old")
	wantText(t, laptop.Run("run", "-e", `return fleet.query{..., max_age = 3600}[1].total`, total), "12\n")

	hq.Start()
	hq.Run("exec", "DELETE FROM orders WHERE total = 7")
	wantText(t, laptop.Run("query", "--format", "csv", total), "total\n5\n")
}

func TestATableThatIsHiddenLaterIsNotServedFromTheCache(t *testing.T) {
	t.Parallel()
	const wages = "SELECT sum(pay) FROM wages"
	path := filepath.Join(t.TempDir(), "shop.db")
	output(t, exec.Command(need(t, "sqlite3"), path, "CREATE TABLE orders(total); CREATE TABLE wages(pay); INSERT INTO wages VALUES (31337)"))
	fleet := hostdtest.New(t)
	hq, shop := fleet.Add("hq"), fleet.Add("shop", hostdtest.Flags("--database", path))
	hq.Run("tables", "split", "wages")
	wantParts(t, hq.Run("query", wages), "31337")

	shop.Stop()
	shop.Configure(`database.expose = ["orders"]`)
	shop.Start()
	wantFailure(t, hq.Try("query", wages), 1, "shop", "wages")
}
