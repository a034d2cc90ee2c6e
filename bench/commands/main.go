// Commands times hostd as a person or a shell script meets it, from the start of the process to its exit.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

var only = flag.String("only", "", "run the trials that match this regular expression")

// Each side runs at least minRuns times, and until it has taken enough or run maxRuns times.
const (
	minRuns, maxRuns = 3, 31
	enough           = 300 * time.Millisecond
)

const (
	printing = "for i = 1, 1e6 do print(i) end"
	counting = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT %d) "
	long     = "SELECT * FROM long"
	wide     = "SELECT * FROM wide"
)

// A trial is a command line with its standard input and the lines that it must print, and a peer's if it has one.
type trial struct {
	name, input string
	lines       int // or unchecked, if negative
	hostd, peer []string
}

func trials(database string) []trial {
	sums := strings.Repeat("1 + 1\n", 500)
	ballast := "t = {} for i = 1, 1e5 do t[i] = {id = i, name = 'item ' .. i} end\n"
	console := []string{"console"}
	return []trial{
		{name: "the demo, without its pauses", lines: -1, hostd: []string{"demo"}},
		{name: "`version`", lines: 1, hostd: []string{"version"}, peer: []string{"sqlite3", "-version"}},
		{name: "`status`", lines: 3, hostd: []string{"status"}},
		{name: "`invite`", lines: 1, hostd: []string{"invite"}},
		{name: "`run -e return`", hostd: []string{"run", "-e", "return"}},
		{name: "`run --local -e return`", hostd: []string{"run", "--local", "-e", "return"}},
		{name: "500 lines at the console", input: sums, lines: 500, hostd: console},
		{name: "the same at another host", input: "agent.go('shop')\n" + sums, lines: 501, hostd: console},
		{name: "10 console lines beside a table of 100k records", input: ballast + strings.Repeat("#t\n", 10), lines: 10, hostd: console},
		{name: "the console shows those records", input: ballast + "t\n", lines: 100_002, hostd: console},
		{name: "the console reads one entry of 5,000 lines", input: "t = {\n" + strings.Repeat("{1, 'x'},\n", 5000) + "}\n#t\n", lines: 1, hostd: console},
		{name: "an agent prints 1M lines", lines: 1e6, hostd: []string{"run", "-e", printing}, peer: []string{"lua5.1", "-e", printing}},
		{name: "`exec` writes 500k rows as CSV", lines: 500_001, hostd: []string{"exec", "--format", "csv", long}, peer: []string{"sqlite3", "-csv", database, long}},
		{name: "the same as JSON", lines: 500_002, hostd: []string{"exec", "--format", "json", long}, peer: []string{"sqlite3", "-json", database, long}},
		{name: "the same as a table", lines: 500_002, hostd: []string{"exec", long}, peer: []string{"sqlite3", "-column", database, long}},
		{name: "a table of 300 columns of accented text, 5k rows", lines: 5002, hostd: []string{"exec", wide}, peer: []string{"sqlite3", "-column", database, wide}},
	}
}

func main() {
	flag.Parse()
	hostdtest.Main(func(t hostdtest.TB) {
		fleet := hostdtest.New(t)
		hq := fleet.Add("hq")
		fleet.Add("shop")
		hq.Run("exec", "CREATE TABLE long AS "+fmt.Sprintf(counting, 500_000)+"SELECT i AS id, 'customer ' || i % 977 AS name, i * 0.25 AS total FROM n")
		hq.Run("exec", "CREATE TABLE wide AS "+fmt.Sprintf(counting, 5000)+"SELECT i"+strings.Repeat(", 'crème brûlée ' || i", 299)+" FROM n")

		fmt.Print("| | hostd | peer |\n|---|---|---|\n")
		report := func(name string, ours func(), peer string, theirs func()) {
			if !regexp.MustCompile(*only).MatchString(name) {
				return
			}
			if theirs != nil {
				peer += " " + median(theirs)
			}
			fmt.Printf("| %s | %s | %s |\n", name, median(ours), peer)
		}
		for _, c := range trials(filepath.Join(hq.Dir, "site.db")) {
			ours := func() { run(t, hq.Command(c.hostd...), c.input, c.lines) }
			if c.peer == nil {
				report(c.name, ours, "", nil)
			} else {
				report(c.name, ours, c.peer[0], func() { run(t, exec.Command(c.peer[0], c.peer[1:]...), "", -1) })
			}
		}

		report("`init`", func() { fleet.Blank("new").Run("init", "new") }, "", nil)
		token, joined := strings.TrimSpace(hq.Run("invite", "--uses", fmt.Sprint(maxRuns))), 0
		report("`join`", func() { joined++; fleet.Blank("new").Run("join", fmt.Sprint("new-", joined), token) }, "", nil)
		laptop := fleet.Enrol("laptop", hostdtest.DialOut())
		report("`serve` until ready, and a clean stop", func() { laptop.Start(); laptop.Stop() }, "", nil)
	})
}

type lineCounter int

func (c *lineCounter) Write(p []byte) (int, error) {
	*c += lineCounter(bytes.Count(p, []byte{'\n'}))
	return len(p), nil
}

func run(t hostdtest.TB, cmd *exec.Cmd, input string, lines int) {
	var complaints strings.Builder
	var printed lineCounter
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &printed, &complaints
	if err := cmd.Run(); err != nil || lines >= 0 && int(printed) != lines {
		t.Fatalf("%q printed %d lines, and ended with %v\n%s", cmd.Args, printed, err, complaints.String())
	}
}

func median(do func()) string {
	var times []time.Duration
	for began := time.Now(); len(times) < minRuns || len(times) < maxRuns && time.Since(began) < enough; {
		start := time.Now()
		do()
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return fmt.Sprintf("%.1f ms", times[len(times)/2].Seconds()*1000)
}
