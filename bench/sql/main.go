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

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

var (
	orders   = flag.Int("orders", 1_000_000, "rows of the split table")
	parts    = flag.String("parts", "loopback,link,point,hosts", "what to measure")
	only     = flag.String("only", "", "a pattern for the names of the queries to run")
	runs     = flag.Int("runs", 3, "runs of each query on loopback, of which the best counts")
	maxHosts = flag.Int("hosts", 100, "the largest fleet for count(*)")
)

var sites = append([]string{"hq"}, shops...)

// An engine answers a query in CSV, without a header.
type engine interface {
	ask(sql string, patience time.Duration) (csv []byte, err error)
}

const longPatience = 5 * time.Minute

func main() {
	flag.Parse()
	wants := func(part string) bool { return slices.Contains(strings.Split(*parts, ","), part) }
	hostdtest.Main(func(t hostdtest.TB) {
		pattern, err := regexp.Compile(*only)
		must(t, err)
		chosen := slices.DeleteFunc(queries, func(q query) bool { return !pattern.MatchString(q.name) })
		star := tables(*orders)
		var peer *postgres
		if wants("loopback") || wants("link") {
			peer = startPostgres(t, star)
		}
		if wants("loopback") || wants("point") {
			ours := startFleet(t, star, nil)
			if wants("loopback") {
				onLoopback(t, chosen, ours, peer.coordinators(peer.Port()))
			}
			if wants("point") {
				pointQuery(ours)
			}
			ours.stop()
		}
		if wants("link") {
			l := &links{t: t}
			ours := startFleet(t, star, l)
			onLinks(t, chosen, l, ours, peer.coordinators(l.tcp(fmt.Sprint("127.0.0.1:", peer.Port()))))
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
	took   time.Duration
	bytes  int64
	answer []byte
}

// best runs a query on each engine, and returns the fastest run with the fewest bytes of any.
// A run is given up once it cannot be the fastest.
func best(t hostdtest.TB, q query, engines []engine, runs int, l *links) (fastest trial) {
	fastest = trial{took: longPatience, bytes: math.MaxInt64}
	for range runs {
		for _, e := range engines {
			l.bytes.Store(0)
			start := time.Now()
			answer, err := e.ask(q.sql, fastest.took+100*time.Millisecond)
			took := time.Since(start)
			if err != nil && took > fastest.took {
				continue
			}
			must(t, err)
			fastest = trial{min(fastest.took, took), min(fastest.bytes, l.bytes.Load()), answer}
		}
	}
	return fastest
}

func compare(t hostdtest.TB, q query, ours engine, peers []engine, runs int, l *links) (our, their trial) {
	our, their = best(t, q, []engine{ours}, runs, l), best(t, q, peers, runs, l)
	if !slices.EqualFunc(sortedCells(our.answer), sortedCells(their.answer), sameCell) {
		t.Fatalf("%s: the answers differ:\n%.300s\n%.300s", q.name, our.answer, their.answer)
	}
	return our, their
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

// warm opens every connection, and reads every table once.
func warm(t hostdtest.TB, ours engine, peers []engine) {
	for _, e := range append([]engine{ours}, peers...) {
		for _, table := range []string{"orders", "customers"} {
			_, err := e.ask("SELECT * FROM "+table+" WHERE id < 9", longPatience)
			must(t, err)
		}
	}
}

func onLoopback(t hostdtest.TB, queries []query, ours engine, peers []engine) {
	warm(t, ours, peers)
	fmt.Println("| on loopback | Sojourn, ms | postgres_fdw, ms | times faster | target |\n|---|--:|--:|--:|---|")
	var ratios []float64
	for _, q := range queries {
		our, their := compare(t, q, ours, peers, *runs, &links{})
		ratios = append(ratios, ms(their.took)/ms(our.took))
		fmt.Printf("| %s | %.1f | %.1f | %.1f | 0.77 |\n", q.name, ms(our.took), ms(their.took), ratios[len(ratios)-1])
	}
	fmt.Printf("| **geometric mean** | | | **%.1f** | 2 |\n\n", geometricMean(ratios))
}

func onLinks(t hostdtest.TB, queries []query, l *links, ours engine, peers []engine) {
	l.slow.Store(true)
	warm(t, ours, peers)
	fmt.Println("| at 10 Mbit/s and 50 ms | Sojourn, ms | postgres_fdw, ms | times faster | Sojourn, kB | postgres_fdw, kB | times fewer |\n|---|--:|--:|--:|--:|--:|--:|")
	var faster, fewer []float64
	for i, q := range queries {
		our, their := compare(t, q, ours, peers, 1, l)
		faster, fewer = append(faster, ms(their.took)/ms(our.took)), append(fewer, float64(their.bytes)/float64(our.bytes))
		fmt.Printf("| %s | %.0f | %.0f | %.1f | %.1f | %.0f | %.0f |\n",
			q.name, ms(our.took), ms(their.took), faster[i], float64(our.bytes)/1e3, float64(their.bytes)/1e3, fewer[i])
	}
	fmt.Printf("| **geometric mean** | | | **%.1f** (target 10) | | | **%.0f** (target 100) |\n\n", geometricMean(faster), geometricMean(fewer))
}

func ms(d time.Duration) float64 { return d.Seconds() * 1e3 }

func geometricMean(values []float64) float64 {
	var logs float64
	for _, v := range values {
		logs += math.Log(v)
	}
	return math.Exp(logs / float64(len(values)))
}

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
