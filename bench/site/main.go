// Site times a host's database against the database's own tools: import and exec against
// sqlite3, the db functions against SQLite called from Go, and a PostgreSQL site against psql.
package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

var (
	rows = flag.Int("rows", 1_000_000, "rows in the large table; the other sizes follow it")
	runs = flag.Int("runs", 3, "timed runs of each side; the median counts")
	only = flag.String("only", "", "the parts that match this regular expression: commands, lua, postgres")
)

type bench struct {
	hostdtest.TB
	dir    string
	orders string // a CSV file of the large table
}

func main() {
	flag.Parse()
	hostdtest.Main(func(t hostdtest.TB) {
		b := &bench{TB: t}
		var err error
		b.dir, err = os.MkdirTemp("", "bench-site-")
		b.check(err)
		t.Cleanup(func() { _ = os.RemoveAll(b.dir) })
		b.orders = b.ordersCSV(*rows)

		fmt.Print("| | target | hostd | peer | ratio |\n|---|---|---|---|---|\n")
		wanted := regexp.MustCompile(*only).MatchString
		if wanted("commands") {
			b.timeCommands()
		}
		if wanted("lua") {
			b.timeLua()
		}
		if wanted("postgres") {
			b.timePostgres()
		}
	})
}

func (b *bench) check(err error) {
	if err != nil {
		b.Fatalf("%v", err)
	}
}

func (b *bench) output(program string, args ...string) string {
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		b.Fatalf("%s: %v: %s", program, err, out)
	}
	return string(out)
}

// compare runs the two sides in turn, and prints a row of the table. Each side gives its answer.
func (b *bench) compare(name, target string, ours, peer func(run int) string) {
	var times [2][]time.Duration
	for run := range *runs {
		var answers [2]string
		for side, fn := range []func(int) string{ours, peer} {
			start := time.Now()
			answers[side] = fn(run)
			times[side] = append(times[side], time.Since(start))
		}
		if answers[0] != answers[1] {
			b.Fatalf("%s: hostd gave\n%.500s\nand the peer\n%.500s", name, answers[0], answers[1])
		}
	}
	median := func(side int) time.Duration { return slices.Sorted(slices.Values(times[side]))[*runs/2] }
	fmt.Printf("| %s | %s | %d ms | %d ms | %.2f |\n", name, target, median(0).Milliseconds(), median(1).Milliseconds(),
		median(0).Seconds()/median(1).Seconds())
}
