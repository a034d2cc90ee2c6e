// Cache measures the result cache and the broadcast against their targets.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"regexp"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/hostd/table"
)

var (
	rows    = flag.Int("rows", 1_000_000, "of the repeated aggregate")
	queries = flag.Int("queries", 750, "of each shape without repeats")
	only    = flag.String("only", "", "run just the parts that match: repeat, unique, wait, listener")
)

const sites = 3

func main() {
	flag.Parse()
	hostdtest.Main(func(t hostdtest.TB) {
		wanted, err := regexp.Compile(*only)
		if err != nil {
			t.Fatalf("%v", err)
		}
		fmt.Print("| | ours | beside | ratio | target |\n|---|---:|---:|---:|---|\n")
		for _, part := range []struct {
			name string
			run  func(hostdtest.TB)
		}{{"repeat", repeat}, {"unique", unique}, {"wait", wait}, {"listener", listener}} {
			if wanted.MatchString(part.name) {
				part.run(t)
			}
		}
	})
}

// newShops returns hq, and then the sites over which orders is split.
func newShops(t hostdtest.TB, rows int, options ...hostdtest.Option) []*hostdtest.Host {
	fleet := hostdtest.New(t)
	hosts := []*hostdtest.Host{fleet.Add("hq", options...)}
	for i := range sites {
		site := fleet.Add(fmt.Sprint("shop-", i+1), options...)
		site.Run("exec", fmt.Sprintf(`CREATE TABLE orders(id INTEGER PRIMARY KEY, product INTEGER, total REAL, note TEXT);
			WITH RECURSIVE n(i) AS (SELECT %d UNION ALL SELECT i + %d FROM n WHERE i + %[2]d < %d)
			INSERT INTO orders SELECT i, i * 7 %% 100, i %% 997 / 4.0, 'note ' || (i * 2654435761 %% 1000003) FROM n`, i, sites, rows))
		hosts = append(hosts, site)
	}
	hosts[0].Run("tables", "split", "orders")
	return hosts
}

func kill(hosts []*hostdtest.Host) {
	for _, h := range hosts {
		h.Kill()
	}
}

// ask times a query from the daemon's socket.
func ask(t hostdtest.TB, h *hostdtest.Host, request control.QueryRequest) time.Duration {
	began := time.Now()
	err := control.Query.Call(context.Background(), h.Dir, request, control.Terminal{Output: io.Discard, Style: table.Style{Format: table.CSV}})
	if err != nil {
		t.Fatalf("%s: %v", request.SQL, err)
	}
	return time.Since(began)
}

func median(n int, measure func() time.Duration) time.Duration {
	times := make([]time.Duration, n)
	for i := range times {
		times[i] = measure()
	}
	slices.Sort(times)
	return times[n/2]
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.3g ms", d.Seconds()*1000) }

func traffic(h *hostdtest.Host) (bytes int) {
	for _, peer := range hostdtest.Rows[struct {
		In  int `json:"bytes_in"`
		Out int `json:"bytes_out"`
	}](h, "hosts") {
		bytes += peer.In + peer.Out
	}
	return bytes
}

func repeat(t hostdtest.TB) {
	const repeats = 500
	hosts := newShops(t, *rows)
	defer kill(hosts)
	hq, request := hosts[0], control.QueryRequest{SQL: "SELECT product, count(*), sum(total) FROM orders GROUP BY product"}
	afterWritesAt := func(written []*hostdtest.Host) time.Duration {
		return median(5, func() time.Duration {
			for _, site := range written {
				site.Run("exec", "UPDATE orders SET total = total + 1 WHERE id < 3")
			}
			return ask(t, hq, request)
		})
	}
	cold, oneChanged := afterWritesAt(hosts[1:]), afterWritesAt(hosts[1:2])
	before := traffic(hq)
	confirmed := median(repeats, func() time.Duration { return ask(t, hq, request) })
	bytes := (traffic(hq) - before) / repeats / sites
	if kept, fresh := hq.Run("query", request.SQL), hq.Run("query", "--no-cache", request.SQL); kept != fresh {
		t.Fatalf("the cache gave\n%s\nand a scan\n%s", kept, fresh)
	}
	timed := func(args ...string) time.Duration {
		began := time.Now()
		hq.Run(args...)
		return time.Since(began)
	}
	command := median(30, func() time.Duration { return timed("query", request.SQL) })
	lua := timed("run", "-e", fmt.Sprintf("for _ = 1, %d do fleet.query((...)) end", repeats), request.SQL) / repeats
	request.MaxAge = time.Hour
	aged := median(repeats, func() time.Duration { return ask(t, hq, request) })

	line := func(what string, took time.Duration, target string) {
		fmt.Printf("| %s | %s | %s cold | %.1f× faster | %s |\n", what, milliseconds(took), milliseconds(cold), float64(cold)/float64(took), target)
	}
	line(fmt.Sprintf("an aggregate over %d rows, repeated", *rows), confirmed, "100×")
	fmt.Printf("| its traffic, both ways | %d bytes a site | | | under 500 |\n", bytes)
	line("the same from Lua", lua, "")
	line("the same as a command, starting the process included", command, "")
	line("the same after a write at one site of three", oneChanged, "")
	line("the same with --max-age", aged, "")
}

// unique takes turns between two fleets, in short runs, so that drift falls on both.
func unique(t hostdtest.TB) {
	const size, run = 300_000, 25
	on, off := newShops(t, size), newShops(t, size, hostdtest.Set("cache.off", "true"))
	defer kill(slices.Concat(on, off))
	for _, shape := range []struct {
		name, sql string
		queries   int
	}{
		{"point queries", "SELECT * FROM orders WHERE id = %d", *queries},
		{"sums of 3,000 rows", "SELECT product, sum(total) FROM orders WHERE id BETWEEN %d AND %[1]d + 2999 GROUP BY product", *queries / 2},
		{"answers of 1,000 rows", "SELECT * FROM orders WHERE id BETWEEN %d AND %[1]d + 999", *queries / 2},
		{"answers of 30,000 rows", "SELECT * FROM orders WHERE id BETWEEN %d AND %[1]d + 29999", *queries / 10},
	} {
		var took [2]time.Duration
		for first := 0; first < shape.queries; first += run {
			for turn := range 2 {
				which := (turn + first/run) % 2
				for i := first; i < first+run; i++ {
					took[which] += ask(t, [][]*hostdtest.Host{on, off}[which][0], control.QueryRequest{SQL: fmt.Sprintf(shape.sql, i*97%(size/2))})
				}
			}
		}
		asked := time.Duration((shape.queries + run - 1) / run * run)
		fmt.Printf("| no repeats: %s | %s | %s with the cache off | %+.1f%% | within 5%% |\n",
			shape.name, milliseconds(took[0]/asked), milliseconds(took[1]/asked), 100*(float64(took[0])/float64(took[1])-1))
	}
}
