// Hops measures what an agent's hop costs, beside a bare quic-go and Badger
// ring (the floor) and Restate, and what agents at rest cost.
//
// Restate is measured if -restate names its server (npm: @restatedev/restate-server).
// That needs root, unshare and ip, since it runs in a namespace that has only loopback.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

const (
	stateSize = 1 << 10
	bulkSize  = 10 << 20
	crowd     = 1000
)

var (
	only          = flag.String("only", "one,many,big,sleep,idle", "the parts to run; level is also one")
	seconds       = flag.Float64("seconds", 2, "how long each rate is measured")
	rounds        = flag.Int("rounds", 3, "rates are the median of this many rounds, taken in turn")
	restateServer = flag.String("restate", "", "the path of restate-server")
	role          = flag.String("role", "", "internal: what this child process is")
)

func main() {
	flag.Parse()
	hostdtest.Main(func(t hostdtest.TB) {
		switch *role {
		case "floor":
			serveFloor(t)
		case "restate":
			serveRestate(t)
		default:
			fmt.Println("| | Sojourn | beside | ratio | target |\n|---|---|---|---|---|")
			for part := range strings.SplitSeq(*only, ",") {
				run := map[string]func(hostdtest.TB){
					"one":  func(t hostdtest.TB) { compareRates(t, "one agent", 1, "65%", "2.5×") },
					"many": func(t hostdtest.TB) { compareRates(t, "1,000 agents", crowd, "25%", "8×") },
					"big":  bigAgent, "sleep": sleepers, "idle": idleHost, "level": stayingLevel,
				}[part]
				if run == nil {
					t.Fatalf("there is no part %q", part)
				}
				hostdtest.Main(run)
			}
		}
	})
}

func row(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

func check(t hostdtest.TB, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// A ring takes that many travellers round its three stops, that many laps each, and returns the seconds it took.
type ring func(travellers, laps int) float64

// calibrate finds the laps that take about the time asked for, which also warms the ring up.
func (r ring) calibrate(travellers int) int {
	for laps := 1; ; laps *= 3 {
		if took := r(travellers, laps); took > *seconds/6 && (laps > 1 || took > *seconds/2) {
			return max(1, int(float64(laps)**seconds/took))
		}
	}
}

func compareRates(t hostdtest.TB, label string, travellers int, floorTarget, restateTarget string) {
	rings := []ring{sojournRing(t), startFloor(t).ring}
	if *restateServer != "" {
		rings = append(rings, startChild(t, "restate", "unshare", "--net").ring)
	}
	laps, rates := make([]int, len(rings)), make([][]float64, len(rings))
	for range *rounds {
		for i, r := range rings {
			if laps[i] == 0 {
				laps[i] = r.calibrate(travellers)
			}
			rates[i] = append(rates[i], float64(3*travellers*laps[i])/r(travellers, laps[i]))
		}
	}
	ours, floor := median(rates[0]), median(rates[1])
	rate := fmt.Sprintf("%.0f hops/s", ours)
	row(label, rate, fmt.Sprintf("floor %.0f", floor), fmt.Sprintf("%.0f%%", 100*ours/floor), floorTarget)
	if len(rings) > 2 {
		peer := median(rates[2])
		row(label, rate, fmt.Sprintf("Restate %.0f", peer), fmt.Sprintf("%.1f×", ours/peer), restateTarget)
	}
}

// child is this program in another role. It answers each line of input with a line.
type child struct {
	t   hostdtest.TB
	in  *os.File
	out *bufio.Scanner
}

func startChild(t hostdtest.TB, role string, via ...string) *child {
	self, err := os.Executable()
	check(t, err)
	args := slices.Concat(via, []string{self, "-role", role, "-restate", *restateServer})
	command := exec.Command(args[0], args[1:]...)
	reader, writer, err := os.Pipe()
	check(t, err)
	command.Stdin, command.Stderr = reader, os.Stderr
	out, err := command.StdoutPipe()
	check(t, err)
	check(t, command.Start())
	t.Cleanup(func() {
		_ = writer.Close()
		_ = command.Wait()
	})
	return &child{t, writer, bufio.NewScanner(out)}
}

func (c *child) ask(words ...any) string {
	if _, err := fmt.Fprintln(c.in, words...); err != nil || !c.out.Scan() {
		c.t.Fatalf("a child process has ended")
	}
	return c.out.Text()
}

func (c *child) seconds(words ...any) (took float64) {
	_, err := fmt.Sscan(c.ask(words...), &took)
	check(c.t, err)
	return took
}

func (c *child) ring(travellers, laps int) float64 { return c.seconds("ring", travellers, laps) }

// answer serves the parent's lines until it closes them.
func answer(reply func(command string, args string) any) {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		command, args, _ := strings.Cut(lines.Text(), " ")
		fmt.Println(reply(command, args))
	}
}

func tempDir(t hostdtest.TB) string {
	dir, err := os.MkdirTemp("", "hops-")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
