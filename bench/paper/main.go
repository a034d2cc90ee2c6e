// Paper repeats the experiment of the query paper: one server holds student
// grades, four clients ask about them, and a query succeeds if it is answered
// within a window. The load rises and the cache starts empty.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/hostd/table"
)

var (
	students  = flag.Int("students", 2000, "students, with ten grades each")
	window    = flag.Duration("window", 250*time.Millisecond, "a query succeeds if answered within this")
	duration  = flag.Duration("duration", 2*time.Second, "of each load")
	firstLoad = flag.Int("load", 100, "queries a second at first; it doubles at each step")
	steps     = flag.Int("steps", 5, "loads to try")
	only      = flag.String("only", "", "run just the scenario/system pairs that match")
	chartFile = flag.String("chart", "", "write the chart to this SVG file")
)

const (
	clients      = 4
	maxAge       = 10 * time.Second
	writePeriod  = time.Second
	outagePeriod = 2 * time.Second
	outageShare  = 0.3
)

type scenario struct {
	name, title     string
	demand          func() demand
	writes, outages bool
}

var scenarios = []scenario{
	{"paper", "10% repeats", mostlyNew, false, false},
	{"zipf", "Zipf, a write each second", zipf, true, false},
	{"offline", "The same, offline 30% of the time", zipf, true, true},
}

// Each system adds to the one before.
type system struct {
	name, title, colour, dashes string
	pushdown, cache, broadcast  bool
}

var systems = []system{
	{"plain", "plain", "#5f6b79", "2 3", false, false, false},
	{"pushdown", "with pushdown", "#b96a00", "7 3", true, false, false},
	{"cache", "and the cache (the default)", "#1f66c1", "none", true, true, false},
	{"broadcast", fmt.Sprintf("and broadcast, with --max-age %v", maxAge), "#1c7c4a", "10 3 2 3", true, true, true},
}

type point struct {
	Scenario, System      string
	Load, Asked, Answered int
}

func (p point) share() float64 { return float64(p.Answered) / float64(max(1, p.Asked)) }

func main() {
	flag.Parse()
	hostdtest.Main(func(t hostdtest.TB) {
		if err := run(t); err != nil {
			t.Fatalf("%v", err)
		}
	})
}

func run(t hostdtest.TB) error {
	wanted, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	var points []point
	for _, sc := range scenarios {
		for _, sys := range systems {
			if wanted.MatchString(sc.name + "/" + sys.name) {
				t.Logf("%s/%s", sc.name, sys.name)
				points = append(points, measure(t, sc, sys)...)
			}
		}
	}
	report(points)
	if *chartFile == "" {
		return nil
	}
	return os.WriteFile(*chartFile, []byte(chart(points, *window)), 0o644)
}

// measure runs one system, in a new fleet, through every load.
func measure(t hostdtest.TB, sc scenario, sys system) (points []point) {
	settings := []hostdtest.Option{
		hostdtest.Set("cache.off", fmt.Sprint(!sys.cache)),
		hostdtest.Set("broadcast.off", fmt.Sprint(!sys.broadcast)),
		hostdtest.Set("broadcast.period", `"1s"`),
	}
	link := newRadio(t)
	fleet := hostdtest.New(t)
	server := fleet.Add("server", append(settings, hostdtest.Flags("--listen", link.server.String(), "--advertise", link.address()))...)
	defer server.Kill()
	server.Run("exec", schema(*students))
	server.Run("tables", "copied", "students", "grades")
	var askers []*hostdtest.Host
	for i := range clients {
		client := fleet.Add(fmt.Sprint("client-", i+1), append(settings, hostdtest.DialOut())...)
		defer client.Kill()
		client.Run("query", "SELECT count(*) FROM students")
		askers = append(askers, client)
	}
	for n := range 4 { // one of each kind
		sql := nthQuery(n, *students)
		got := askers[n%clients].Run("query", "--no-cache", "--format", "csv", fmt.Sprint("--plain=", !sys.pushdown), sql)
		if want := server.Run("exec", "--format", "csv", sql); got != want {
			t.Fatalf("%s gave\n%s\nand not\n%s", sql, got, want)
		}
	}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if sc.writes {
		go regrade(ctx, server)
	}
	link.setOutages(sc.outages)
	next, random := sc.demand(), rand.New(rand.NewPCG(1, 2))
	for step := range *steps {
		p := point{Scenario: sc.name, System: sys.name, Load: *firstLoad << step}
		p.Asked, p.Answered = offer(t, p.Load, random, func() (*hostdtest.Host, control.QueryRequest) {
			request := control.QueryRequest{SQL: nthQuery(next(random), *students), Plain: !sys.pushdown}
			if sys.broadcast {
				request.MaxAge = maxAge
			}
			return askers[random.IntN(clients)], request
		})
		points = append(points, p)
	}
	return points
}

// offer asks at random moments, whether or not earlier queries have been
// answered. A client gives up at the end of the window.
func offer(t hostdtest.TB, load int, random *rand.Rand, next func() (*hostdtest.Host, control.QueryRequest)) (asked, answered int) {
	var inTime atomic.Int64
	var pending sync.WaitGroup
	var complain sync.Once
	began := time.Now()
	for due := began; due.Sub(began) < *duration; asked++ {
		time.Sleep(time.Until(due))
		client, request := next()
		ctx, cancel := context.WithDeadline(context.Background(), due.Add(*window))
		pending.Go(func() {
			defer cancel()
			err := control.Query.Call(ctx, client.Dir, request, control.Terminal{Output: io.Discard, Style: table.Style{Format: table.CSV}})
			switch {
			case ctx.Err() != nil:
			case err == nil:
				inTime.Add(1)
			default:
				complain.Do(func() { t.Logf("at %d a second, a query failed: %v", load, err) })
			}
		})
		due = due.Add(time.Duration(random.ExpFloat64() / float64(load) * float64(time.Second)))
	}
	pending.Wait()
	return asked, int(inTime.Load())
}

func regrade(ctx context.Context, server *hostdtest.Host) {
	for id := 0; ctx.Err() == nil; id++ {
		server.Try("exec", fmt.Sprintf("UPDATE grades SET score = 140 - score WHERE id = %d", id))
		time.Sleep(writePeriod)
	}
}

func report(points []point) {
	fmt.Printf("The share of queries answered within %v:\n\n| scenario | queries a second |", *window)
	for _, sys := range systems {
		fmt.Printf(" %s |", sys.name)
	}
	fmt.Print("\n|---|---:|---:|---:|---:|---:|\n")
	for _, sc := range scenarios {
		for step := range *steps {
			load := *firstLoad << step
			fmt.Printf("| %s | %d |", sc.name, load)
			for _, sys := range systems {
				if i := slices.IndexFunc(points, func(p point) bool { return p.Scenario == sc.name && p.System == sys.name && p.Load == load }); i >= 0 {
					fmt.Printf(" %.0f%%", 100*points[i].share())
				}
				fmt.Print(" |")
			}
			fmt.Println()
		}
	}
}
