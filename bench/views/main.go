// Views measures live views against PostgreSQL's bare insert rate, an agent's hop, and a warehouse
// that asks each source in turn, and times views of several shapes and sizes.
package main

import (
	"context"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

var (
	baseRows = flag.Int("rows", 1_000_000, "rows in the table of orders; its dimensions have a tenth and a two-hundredth")
	sizeRows = flag.Int("size", 200_000, "orders in the larger view of each shape; the smaller has a tenth")
	duration = flag.Duration("time", 3*time.Second, "how long each writer writes")
	filter   = flag.String("run", "", "run the parts that match: rate, latency, warehouse, arms, sizes")
	sizes    = flag.String("sizes", "", "of the sizes, run the lines that match")
	indexed  = flag.Bool("indexed", false, "give the shop's own table indexes on its join keys")
	verbose  = flag.Bool("v", false, "also report set-up times and each host's CPU")

	background = context.Background()
	t          hostdtest.TB
)

func main() {
	role := flag.String("role", "", "internal: be this host of the baseline")
	flag.Parse()
	hostdtest.Main(func(tb hostdtest.TB) {
		if t = tb; *role != "" {
			serveBaseline(*role)
			return
		}
		fmt.Println("| | ours | peer | ratio | target |\n|---|---|---|---|---|")
		wanted := regexp.MustCompile(*filter).MatchString
		if wanted("rate") || wanted("latency") {
			s := newStar(2, *baseRows, nil)
			s.createView(2)
			if wanted("latency") {
				measureLatency(s)
			}
			if wanted("rate") {
				measureRates(s)
			}
			s.stop()
		}
		if wanted("warehouse") {
			measureWarehouse()
		}
		if wanted("arms") {
			measureArms()
		}
		if wanted("sizes") {
			measureSizes(regexp.MustCompile(*sizes).MatchString)
		}
	})
}

func report(what, ours, peer string, ratio float64, target string) {
	fmt.Printf("| %s | %s | %s | %.2f | %s |\n", what, ours, peer, ratio, target)
}

func check(err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func median(samples []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

func ms(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }
