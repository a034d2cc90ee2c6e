// Network measures the transport: CAN look-ups, a relay's cost, restarts, idle
// links and streams.
//
//	go run ./network [-only can|relay|restart|idle|stream|overlay] [-hosts 200] [-idle 2m]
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
	listeners = flag.Int("listeners", 64, "real listening hosts in the overlay")
	idleFor   = flag.Duration("idle", 2*time.Minute, "how long to watch an idle link")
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
	for _, part := range []struct {
		name string
		run  func(*fleet)
	}{
		{"can", lookUps}, {"overlay", overlay}, {"relay", relay}, {"restart", restarts}, {"daemon restart", daemonRestarts},
		{"stream", streams}, {"idle", idleLink},
	} {
		if filter.MatchString(part.name) {
			func() {
				f := &fleet{root: must(os.MkdirTemp("", "sojourn-network"))}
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
