package sim

import (
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/vm"
)

func compile(t *testing.T, source string) *vm.Code {
	t.Helper()
	code, err := vm.Compile("test.lua", source, vm.DefaultLimits())
	if err != nil {
		t.Fatal(err)
	}
	return code
}

func TestAnAgentThatCrashesItsHostIsQuarantined(t *testing.T) {
	culprit, innocent := compile(t, `agent.go("h1") crash()`), compile(t, `agent.go("h1") for _ = 1, 20 do for _ = 1, 3e5 do end agent.sleep(0) end`)
	for seed := range uint64(5) {
		w := newWorld(seed, sound)
		crashes := 0
		crashHost = func() {
			crashes++
			w.hosts[1].crash()
		}
		for _, m := range w.hosts {
			m.start()
		}
		home := w.hosts[0].process.host
		for i := range uint64(5) {
			launch(home, core.NewID(i+1, "h0"), innocent)
		}
		launch(home, core.NewID(0, "h0"), culprit)
		w.runFor(5 * time.Minute)
		if live := home.List(""); len(live) != 1 || live[0].ID != core.NewID(0, "h0") || live[0].State != "quarantined" || crashes > 10 {
			t.Fatalf("seed %d: after %d crashes: %+v", seed, crashes, live)
		}
	}
}

// FuzzFrames replaces one frame of a run. Agents may then be lost, but no host may panic, hang or stop.
func FuzzFrames(f *testing.F) {
	run := func(tamper func(n uint16, frame []byte) []byte) error {
		w, n := newWorld(1, sound), uint16(0)
		w.tamper = func(frame []byte) []byte {
			n++
			return tamper(n, frame)
		}
		w.startWorkload(1)
		w.runFor(300 * time.Millisecond)
		return w.fatal
	}
	if err := run(func(n uint16, frame []byte) []byte {
		if n%5 == 0 && n < 300 {
			f.Add(n, frame)
		}
		return frame
	}); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, which uint16, replacement []byte) {
		if err := run(func(n uint16, frame []byte) []byte {
			if n == which%300 {
				return replacement
			}
			return frame
		}); err != nil {
			t.Fatal(err)
		}
	})
}
