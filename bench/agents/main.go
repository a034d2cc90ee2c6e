// Agents times the Lua API through hostd run, at one size and at ten times that, beside bare Badger where that does the same work.
package main

import (
	"flag"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

var only = flag.String("only", "", "run the trials whose names match")

func main() {
	flag.Parse()
	wanted := regexp.MustCompile(*only)
	fmt.Print("| µs each | n | at n | at 10 n | bare Badger, at 10 n |\n|---|--:|--:|--:|--:|\n")
	for _, c := range trials {
		if !wanted.MatchString(c.name) {
			continue
		}
		bare := ""
		if c.floor != nil {
			hostdtest.Main(func(t hostdtest.TB) { bare = each(c.floor.time(t, 10*c.n), 10*c.n) })
		}
		fmt.Printf("| %s | %d | %s | %s | %s |\n", c.name, c.n, c.measure(c.n), c.measure(10*c.n), bare)
	}
}

// measure uses new hosts, and leaves out what an empty run costs.
func (c trial) measure(n int) (cost string) {
	hostdtest.Main(func(t hostdtest.TB) {
		fleet := hostdtest.New(t)
		a := fleet.Add("a")
		fleet.Add("b")
		run := func(lua string) time.Duration {
			began := time.Now()
			a.Run("run", "-e", "local n = tonumber((...)) "+lua, strconv.Itoa(n))
			return time.Since(began)
		}
		run(`agent.go("b") agent.go("a")`)
		empty := run("")
		run(c.prepare)
		cost = each(run(c.timed)-empty, n)
	})
	return cost
}

func each(took time.Duration, n int) string {
	return fmt.Sprintf("%.1f", float64(took.Nanoseconds())/1000/float64(n))
}

func check(t hostdtest.TB, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}
