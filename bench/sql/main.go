// Sql measures queries across a fleet of hostd processes, beside PostgreSQL with
// postgres_fdw on the same rows. Both are asked at a coordinator that holds none.
package main

import (
	"flag"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

var (
	orders   = flag.Int("orders", 1_000_000, "rows of the split table")
	parts    = flag.String("parts", "loopback,bytes,link,point,sizes,hosts", "what to measure")
	only     = flag.String("only", "", "a pattern for the names of the queries to run")
	runs     = flag.Int("runs", 3, "runs of each query on loopback, of which the best counts")
	maxHosts = flag.Int("hosts", 100, "the largest fleet for count(*)")
)

var sites = append([]string{"hq"}, shops...)

// An engine answers a query in CSV, without a header.
type engine interface {
	ask(sql string) (csv []byte, err error)
}

func main() {
	flag.Parse()
	wants := func(these ...string) bool {
		return slices.ContainsFunc(strings.Split(*parts, ","), func(part string) bool { return slices.Contains(these, part) })
	}
	hostdtest.Main(func(t hostdtest.TB) {
		pattern, err := regexp.Compile(*only)
		must(t, err)
		chosen := slices.DeleteFunc(queries, func(q query) bool { return !pattern.MatchString(q.name) })
		star := tables(*orders)
		var peer *postgres
		if wants("loopback", "bytes", "link") {
			peer = startPostgres(t, star)
		}
		if wants("loopback", "point", "sizes") {
			ours := startFleet(t, star, nil)
			if wants("loopback") {
				onLoopback(t, chosen, ours, peer.coordinators(peer.Port(), nearSites))
			}
			if wants("point") {
				pointQuery(ours)
			}
			if wants("sizes") {
				sizes(ours, star[0])
			}
			ours.stop()
		}
		if wants("bytes", "link") {
			l := &links{t: t}
			ours, port := startFleet(t, star, l), l.tcp(fmt.Sprint("127.0.0.1:", peer.Port()))
			near := peer.coordinators(port, nearSites)
			if wants("bytes") {
				bytesMoved(t, chosen, l, ours, near)
			}
			if wants("link") {
				onSlowLinks(t, chosen, l, ours, peer, append(near, peer.coordinators(port, farSites)...))
			}
			ours.stop()
		}
		if wants("hosts") {
			manyHosts(t)
		}
	})
}

func must(t hostdtest.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// A trial is one run of a query.
type trial struct {
	engine engine
	cost   float64
	answer []byte
}

// cheapest runs a query once on each engine, and returns the run during which the gauge rose least.
func cheapest[E engine](t hostdtest.TB, q query, gauge func() float64, engines ...E) trial {
	best := trial{cost: math.Inf(1)}
	for _, e := range engines {
		before := gauge()
		answer, err := e.ask(q.sql)
		must(t, err)
		if cost := gauge() - before; cost < best.cost {
			best = trial{e, cost, answer}
		}
	}
	return best
}

var started = time.Now()

func milliseconds() float64 { return ms(time.Since(started)) }

// compare prints a table of the queries' costs, having checked that the answers agree.
func compare(t hostdtest.TB, heading, target string, queries []query, run func(query) (our, their trial)) {
	fmt.Printf("| %s | Sojourn | postgres_fdw | ratio |\n|---|--:|--:|--:|\n", heading)
	var logs float64
	for _, q := range queries {
		our, their := run(q)
		if !slices.EqualFunc(sortedCells(our.answer), sortedCells(their.answer), sameCell) {
			t.Fatalf("%s: the answers differ:\n%.300s\n%.300s", q.name, our.answer, their.answer)
		}
		logs += math.Log(their.cost / our.cost)
		fmt.Printf("| %s | %.1f | %.1f | %.1f |\n", q.name, our.cost, their.cost, their.cost/our.cost)
	}
	fmt.Printf("| **geometric mean** (target: %s) | | | **%.1f** |\n\n", target, math.Exp(logs/float64(len(queries))))
}

func sortedCells(csv []byte) []string {
	lines := strings.Fields(string(csv))
	slices.Sort(lines)
	return strings.Split(strings.Join(lines, ","), ",")
}

// sameCell allows for PostgreSQL's rounding of sums.
func sameCell(a, b string) bool {
	x, errA := strconv.ParseFloat(a, 64)
	y, errB := strconv.ParseFloat(b, 64)
	return a == b || errA == nil && errB == nil && math.Abs(x-y) <= 1e-9*math.Abs(y)
}

// warm opens every connection.
func warm(t hostdtest.TB, ours engine, peers []coordinator) {
	for _, table := range []string{"orders", "customers"} {
		q := query{sql: "SELECT * FROM " + table + " WHERE id < 9"}
		cheapest(t, q, milliseconds, ours)
		cheapest(t, q, milliseconds, peers...)
	}
}

func onLoopback(t hostdtest.TB, queries []query, ours engine, peers []coordinator) {
	warm(t, ours, peers)
	compare(t, "on loopback, ms", "2, and none under 0.77", queries, func(q query) (our, their trial) {
		first := cheapest(t, q, milliseconds, peers...)
		their = cheapest(t, q, milliseconds, slices.Repeat([]engine{first.engine}, *runs-1)...)
		if first.cost < their.cost {
			their = first
		}
		return cheapest(t, q, milliseconds, slices.Repeat([]engine{ours}, *runs)...), their
	})
}

func bytesMoved(t hostdtest.TB, queries []query, l *links, ours engine, peers []coordinator) {
	warm(t, ours, peers)
	// The pause takes in what follows an answer: acknowledgements, and the end of the agents.
	kilobytes := func() float64 {
		time.Sleep(50 * time.Millisecond)
		return float64(l.bytes.Load()) / 1e3
	}
	compare(t, "moved, kB", "100", queries, func(q query) (our, their trial) {
		return cheapest(t, q, kilobytes, ours, ours), cheapest(t, q, kilobytes, peers...)
	})
}

func onSlowLinks(t hostdtest.TB, queries []query, l *links, ours engine, peer *postgres, peers []coordinator) {
	warm(t, ours, peers)
	l.slow.Store(true)
	// The races only choose the peer's settings, and mostly wait for the links, so several run at once.
	winners := make([]coordinator, len(queries))
	var races errgroup.Group
	races.SetLimit(5)
	for i, q := range queries {
		races.Go(func() error { winners[i] = peer.race(q.sql, peers); return nil })
	}
	must(t, races.Wait())
	compare(t, "at 10 Mbit/s and 50 ms, ms", "10", queries, func(q query) (our, their trial) {
		return cheapest(t, q, milliseconds, ours, ours), cheapest(t, q, milliseconds, winners[slices.Index(queries, q)])
	})
}

func ms(d time.Duration) float64 { return d.Seconds() * 1e3 }

// medians times some actions in turn, so that drift touches all alike.
func medians(times int, actions ...func(i int)) (list []time.Duration) {
	samples := make([][]time.Duration, len(actions))
	for i := range times {
		for a, action := range actions {
			start := time.Now()
			action(i)
			samples[a] = append(samples[a], time.Since(start))
			time.Sleep(time.Since(start)) // the tidying after one action must not slow the next
		}
	}
	for _, s := range samples {
		slices.Sort(s)
		list = append(list, s[len(s)/2])
	}
	return list
}
