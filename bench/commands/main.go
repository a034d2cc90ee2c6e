// Commands times hostd as a person or a shell script meets it, from the start of the process to its exit.
package main

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

var runs = flag.Int("runs", 3, "timed runs of each side; the median counts")

const (
	printing = "for i = 1, 1e6 do print(i) end"
	filling  = `CREATE TABLE t AS WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 500000)
		SELECT i AS id, 'customer ' || i % 977 AS name, i * 0.25 AS total FROM n`
	reading = "SELECT * FROM t"
)

// A trial is a command line with its standard input, and a peer's if it has one.
type trial struct {
	name, input string
	hostd, peer []string
}

func main() {
	flag.Parse()
	hostdtest.Main(func(t hostdtest.TB) {
		fleet := hostdtest.New(t)
		hq := fleet.Add("hq")
		fleet.Add("shop")
		hq.Run("exec", filling)
		database := filepath.Join(hq.Dir, "site.db")
		lines := strings.Repeat("x = 1\n", 500)

		fmt.Print("| | hostd | peer |\n|---|---|---|\n")
		for _, c := range []trial{
			{name: "the demo, without its pauses", hostd: []string{"demo"}},
			{name: "`run -e return`", hostd: []string{"run", "-e", "return"}},
			{name: "`run --local -e return`", hostd: []string{"run", "--local", "-e", "return"}},
			{name: "500 lines at the console", input: lines, hostd: []string{"console"}},
			{name: "the same at another host", input: "agent.go('shop')\n" + lines, hostd: []string{"console"}},
			{name: "an agent prints 1M lines", hostd: []string{"run", "-e", printing}, peer: []string{"lua5.1", "-e", printing}},
			{name: "`exec` writes 500k rows as CSV", hostd: []string{"exec", "--format", "csv", reading}, peer: []string{"sqlite3", "-csv", database, reading}},
			{name: "the same as JSON", hostd: []string{"exec", "--format", "json", reading}, peer: []string{"sqlite3", "-json", database, reading}},
		} {
			ours, theirs := median(t, c.input, func() *exec.Cmd { return hq.Command(c.hostd...) }), ""
			if c.peer != nil {
				theirs = c.peer[0] + " " + median(t, c.input, func() *exec.Cmd { return exec.Command(c.peer[0], c.peer[1:]...) })
			}
			fmt.Printf("| %s | %s | %s |\n", c.name, ours, theirs)
		}
	})
}

func median(t hostdtest.TB, input string, command func() *exec.Cmd) string {
	var times []time.Duration
	for range max(*runs, 1) {
		var complaints strings.Builder
		cmd := command()
		cmd.Stdin, cmd.Stderr = strings.NewReader(input), &complaints
		start := time.Now()
		if err := cmd.Run(); err != nil {
			t.Fatalf("%q: %v\n%s", cmd.Args, err, complaints.String())
		}
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return fmt.Sprintf("%d ms", times[len(times)/2].Milliseconds())
}
