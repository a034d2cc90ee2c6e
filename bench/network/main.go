// Network measures the transport: CAN look-ups, a relay's cost, restarts, idle
// links and streams.
//
//	go run ./network [-only can|overlay|relay|crowd|restart|stream|idle] [-hosts 200] [-idle 1m]
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime/pprof"
	"time"
)

var (
	only      = flag.String("only", "", "run the parts that match this regular expression")
	zones     = flag.Int("zones", 1024, "simulated hosts in the CAN")
	visitors  = flag.Int("hosts", 200, "dial-out hosts on one relay")
	listeners = flag.Int("listeners", 128, "real listening hosts in the overlay")
	crowdSize = flag.Int("crowd", 500, "hosts in the fleet whose commands are timed")
	idleFor   = flag.Duration("idle", time.Minute, "how long to watch an idle link")
	profile   = flag.String("cpuprofile", "", "write a profile of this process there")
	serveDir  = flag.String("serve", "", "be the host in this directory (the benchmark starts itself so)")
)

func main() {
	flag.Parse()
	if *serveDir != "" {
		serve(*serveDir)
		return
	}
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	filter := regexp.MustCompile(*only)
	fmt.Print("| measure | Sojourn | peer | ratio | target |\n|---|---|---|---|---|\n")
	if filter.MatchString("idle") {
		// Its links take two minutes to settle, which the other parts use.
		f := newFleet()
		defer f.close()
		defer idleLinks(f)()
	}
	for _, part := range []struct {
		name string
		run  func(*fleet)
	}{
		{"can", lookUps}, {"overlay", overlay}, {"relay", relay}, {"crowd", crowdedCommands},
		{"restart", restarts}, {"daemon restart", daemonRestarts}, {"stream", streams},
	} {
		if filter.MatchString(part.name) {
			func() {
				f := newFleet()
				defer f.close()
				part.run(f)
			}()
		}
	}
}

func row(measure, ours, target string) { fmt.Printf("| %s | %s | | | %s |\n", measure, ours, target) }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
