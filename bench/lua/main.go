// Lua measures the VM: programs beside gopher-lua and lua5.1, snapshots, and a new machine.
//
//	go run ./lua [-only fib|snapshot] [-runs 3] [-gopher=false]
package main

import (
	"flag"
	"os"
	"regexp"
	"runtime/pprof"

	"github.com/sojourn-agents/sojourn/vm"
)

var (
	only       = flag.String("only", "", "run the programs, or \"snapshot\", that match this regular expression")
	runs       = flag.Int("runs", 3, "take the best of this many")
	withGopher = flag.Bool("gopher", true, "run gopher-lua too, once, which takes most of the time")
	engine     = flag.String("engine", "", "run the named programs on sojourn or gopher (the benchmark starts itself so)")
	profile    = flag.String("cpuprofile", "", "write a profile of this process there")
)

func main() {
	flag.Parse()
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	if *engine != "gopher" {
		vm.PaceCollector()
	}
	if *engine != "" {
		for _, name := range flag.Args() {
			engines[*engine](source(name))
		}
		return
	}
	filter := regexp.MustCompile(*only)
	comparePrograms(filter)
	if filter.MatchString("snapshot") {
		compareSnapshots()
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
