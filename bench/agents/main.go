// Agents times the Lua API and the commands on agents, at one size and at ten times that, beside bare Badger where that does the same work.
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
		lua := func(code string) []string {
			return []string{"run", "-e", "local n = tonumber((...)) " + code, strconv.Itoa(n)}
		}
		timed := func(command []string) time.Duration {
			began := time.Now()
			a.Run(command...)
			return time.Since(began)
		}
		a.Run(lua(`agent.go("b") agent.go("a")`)...)
		empty := timed(lua(""))
		a.Run(lua(c.prepare)...)
		if c.command == nil {
			c.command = lua(c.timed)
		}
		cost = each(timed(c.command)-empty, n)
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
