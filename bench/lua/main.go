// Lua measures the VM: programs beside gopher-lua and lua5.1, the library, snapshots, and a new machine.
//
//	go run ./lua [-only fib|library|snapshot] [-runs 2] [-gopher=false]
package main

import (
	"flag"
	"io"
	"os"
	"regexp"
	"runtime/pprof"

	"github.com/sojourn-agents/sojourn/vm"
)

var (
	only       = flag.String("only", "", "run the programs, \"library\" or \"snapshot\" that match this regular expression")
	runs       = flag.Int("runs", 2, "take the best of this many")
	cases      = flag.String("cases", "", "run the library's cases that match this Lua pattern")
	slowest    = flag.Int("slowest", 8, "list this many of the library's cases")
	withGopher = flag.Bool("gopher", true, "run gopher-lua too, once, which takes most of the time")
	engine     = flag.String("engine", "", "run standard input on sojourn or gopher (the benchmark starts itself so)")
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
		engines[*engine](string(must(io.ReadAll(os.Stdin))))
		return
	}
	filter := regexp.MustCompile(*only)
	comparePrograms(filter)
	if filter.MatchString("library") {
		compareLibrary()
	}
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
