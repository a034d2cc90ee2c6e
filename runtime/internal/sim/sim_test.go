package sim

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/runtime/internal/journal"
	"github.com/sojourn-agents/sojourn/vm"
)

var (
	seeds   = flag.Uint64("seeds", 200, "how many seeds to run")
	oneSeed = flag.Uint64("seed", 0, "run only this seed")

	//go:embed testdata/workload.lua
	workloadSource string
	workload, _    = vm.Compile("workload.lua", workloadSource, vm.DefaultLimits())
)

const workers, rounds = 3, 6

func TestExactlyOnce(t *testing.T) {
	first, last := uint64(1), *seeds
	if *oneSeed != 0 {
		first, last = *oneSeed, *oneSeed
	}
	for seed := first; seed <= last; seed++ {
		if _, err := simulate(seed, sound); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestASeedRepeats(t *testing.T) {
	for seed := range uint64(10) {
		first, _ := simulate(seed, sound)
		if second, _ := simulate(seed, sound); first != second {
			t.Errorf("seed %d ran differently the second time", seed)
		}
	}
}

func TestABrokenProtocolIsCaught(t *testing.T) {
flaws:
	for _, broken := range []flaw{ackBeforeSync, storeApartFromStep, unrecordedWrites, mailNotDeleted} {
		for seed := range uint64(50) {
			if _, err := simulate(seed, broken); err != nil {
				t.Logf("flaw %d, seed %d: %.200v", broken, seed, err)
				continue flaws
			}
		}
		t.Errorf("flaw %d went unnoticed", broken)
	}
}

func newWorld(seed uint64, broken flaw) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), cut: map[[2]string]bool{}, flaw: broken}
	for i := range 2 + w.IntN(3) {
		w.hosts = append(w.hosts, &machine{
			world: w, name: fmt.Sprint("h", i), skew: time.Duration(w.IntN(1000)) * time.Hour, onStart: func(*core.Host) {},
			disk: journal.Memory{}, blobs: map[core.BlobID][]byte{}, written: map[string]int{}, records: map[string]uint64{},
		})
	}
	return w
}

// startWorkload starts the hosts, and has the first launch the workload whenever it starts.
// A launch that a crash undoes is thus made again; one that it does not is known by its id.
func (w *world) startWorkload(seed uint64) core.ID {
	names := vm.NewTable(0, 0)
	for _, m := range w.hosts {
		names.Append(vm.String(m.name))
	}
	root := core.NewID(seed, w.hosts[0].name)
	w.hosts[0].onStart = func(h *core.Host) {
		launch(h, root, workload, names.Value(), vm.Number(workers), vm.Number(rounds))
	}
	for _, m := range w.hosts {
		m.start()
	}
	return root
}

func launch(h *core.Host, id core.ID, code *vm.Code, args ...vm.Value) {
	m := vm.New(library, vm.DefaultLimits())
	m.Seed(uint64(crc32.ChecksumIEEE([]byte(id))))
	m.Start(code, nil, args...)
	_ = h.Launch(context.Background(), core.Launch{ID: id, Machine: m}, false) // refused while draining
}

// simulate runs the workload through faults, heals them, and checks how it ends.
func simulate(seed uint64, broken flaw) (trace uint64, err error) {
	w := newWorld(seed, broken)
	root, home := w.startWorkload(seed), w.hosts[0]
	w.faulty = true
	for range 10 + w.IntN(50) {
		w.runFor(w.delay(25 * time.Millisecond))
		w.injectFault()
	}
	w.faulty = false
	clear(w.cut)
	for round := 0; w.fatal == nil; round++ {
		w.runFor(time.Second)
		live := w.release()
		home.onStart(home.process.host)
		if len(live) == 0 && round > 0 {
			break
		}
		if round == 60 {
			return w.trace, fmt.Errorf("not finished: %+v", live)
		}
	}
	w.runFor(10 * time.Second)
	if w.fatal != nil {
		return w.trace, w.fatal
	}
	return w.trace, errors.Join(w.checkOutcome(root), w.checkNothingLeft())
}

func (w *world) injectFault() {
	m, other := w.anyHost(), w.anyHost()
	if m.process == nil {
		return
	}
	host := m.process.host
	switch w.IntN(10) {
	case 0, 1, 2:
		m.crash()
	case 3, 4:
		w.partition(m, other, true)
		w.after(w.delay(150*time.Millisecond), func() { w.partition(m, other, false) })
	case 5:
		_ = host.Drain(host.Trouble() == "" && w.IntN(2) == 0)
	default:
		if live := host.List(""); len(live) > 0 && other.process != nil {
			order := core.Order{Kind: core.Move, At: w.anyHost().name}
			if w.IntN(4) == 0 {
				order = core.Order{Kind: core.Suspend}
			}
			_ = other.process.host.Post(live[w.IntN(len(live))].ID, order)
		}
	}
}

// release does what an operator would for agents that the faults left waiting, and lists those that live.
func (w *world) release() (live []core.Listing) {
	for _, m := range w.hosts {
		m.start()
		host := m.process.host
		_ = host.Drain(false)
		for _, a := range host.List("") {
			if live = append(live, a); !a.Hearsay && (a.State == "quarantined" || strings.HasPrefix(a.Why, "by ")) {
				freed, _ := vm.Pack(vm.String("freed"))
				_ = host.Post(a.ID, core.Order{Kind: core.Resume, Value: freed})
			}
		}
	}
	return live
}

func (w *world) checkOutcome(root core.ID) error {
	// All is on disk by now, so there is no need to wait for the sync that ReadLog asks for.
	noWaiting, cancel := context.WithCancel(context.Background())
	cancel()
	page, _ := w.hosts[0].process.host.ReadLog(noWaiting, root.Home(), core.LogRequest{ID: root})
	if !page.Ended {
		return fmt.Errorf("the log has no end: %+v", page)
	}
	end := page.Events[len(page.Events)-1]
	if end.Kind != core.Returned {
		return fmt.Errorf("the workload failed on %s: %s", end.Host, end.Text)
	}

	printed := map[string][]string{}
	for _, e := range page.Events {
		if e.Kind == core.Printed {
			for line := range e.Lines() {
				printed[string(line[:2])] = append(printed[string(line[:2])], string(line))
			}
		}
	}
	wantWritten, written := map[string]int{}, map[string]int{}
	for worker := 1; worker <= workers; worker++ {
		var want []string
		for round := 1; round <= rounds; round++ {
			if want = append(want, fmt.Sprintf("w%d %d", worker, round)); round%2 == 0 {
				wantWritten[want[round-1]] = 1
			}
		}
		if got := printed[want[0][:2]]; !slices.Equal(got, want) {
			return fmt.Errorf("printed %q, want %q", got, want)
		}
	}

	result, _ := core.UnpackOne(end.Values)
	added, _ := result.AsTable()
	for _, m := range w.hosts {
		count, _ := core.UnpackOne(maps.Collect(m.process.host.ScanStore(""))["count"])
		if want := added.Field(m.name); count.String() != want.String() {
			return fmt.Errorf("the counter on %s is %s after %s additions", m.name, count, want)
		}
		for statement, times := range m.written {
			written[statement] += times
		}
	}
	if !maps.Equal(written, wantWritten) {
		return fmt.Errorf("the databases ran %v", written)
	}
	return nil
}

func (w *world) checkNothingLeft() error {
	for _, m := range w.hosts {
		for _, key := range slices.Sorted(maps.Keys(m.disk)) {
			// Agents, writers, ledgers, held letters, mail, the outbox and early reports.
			if strings.Contains("adghmor", key[:1]) {
				return fmt.Errorf("%s still has %q", m.name, key)
			}
		}
		if len(m.records) > 0 {
			return fmt.Errorf("the database of %s still has records of %v", m.name, m.records)
		}
		if trouble := m.process.host.Trouble(); trouble != "" {
			return fmt.Errorf("%s: %s", m.name, trouble)
		}
	}
	return nil
}
