package sim

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/vm"
)

func TestAServerKeepsNothingOfClientsThatHaveEnded(t *testing.T) {
	w, id := newWorld(1, sound), core.NewID(1, "h0")
	for _, m := range w.hosts {
		m.start()
	}
	launch(w.hosts[0].process.host, id, compile(t, `
		local server = agent.id()
		agent.spawn(function()
			for i = 1, 200 do
				assert(agent.join(agent.spawn(function()
					agent.go(i % 2 == 0 and "h1" or "h0")
					agent.send(server, i)
					assert(agent.receive() == -i)
				end)))
			end
		end)
		for i = 1, 200 do
			local n, client = agent.receive()
			agent.send(client, -n)
		end
		for i = 1, 50 do -- and of children that are joined before their mail is read
			assert(agent.join(agent.spawn(function() agent.send(server, i) end)))
			agent.checkpoint()
			assert(agent.receive() == i)
		end
		for i = 1, 100 do -- and of those that it writes to after their end
			local child = agent.spawn(function() end)
			agent.sleep(0.01)
			agent.send(child, "stop")
			agent.join(child)
			if i % 2 == 0 then agent.checkpoint() agent.send(child, "late") end
		end
		agent.help("done")`))
	w.runFor(time.Minute)
	live := w.hosts[0].process.host.List("")
	if size := len(w.hosts[0].disk["a/"+string(id)]); len(live) != 1 || live[0].Why != "help: done" || size > 600 {
		t.Errorf("the server takes %d bytes: %+v", size, live)
	}
}

func TestOutputIsKeptForItsTimeAndThenLeavesNothing(t *testing.T) {
	w, id := newWorld(1, sound), core.NewID(1, "h0")
	home := w.hosts[0]
	home.start()
	launch(home.process.host, id, compile(t, `agent.kill(agent.spawn(agent.receive)) print("kept")`))
	keys := func() (n int) {
		for key := range home.disk {
			if strings.Contains(key, string(id[:10])) {
				n++
			}
		}
		return n
	}
	if w.runFor(home.process.host.Limits.Keep - time.Minute); keys() == 0 {
		t.Error("the output went early")
	}
	if w.runFor(15 * time.Minute); keys() > 0 {
		t.Errorf("%d keys are left", keys())
	}
}

func TestNewCodeCrossesALinkOnceAndCostsNoRefusal(t *testing.T) {
	w, copies := newWorld(1, sound), 0
	w.tamper = func(frame []byte) []byte {
		copies += bytes.Count(frame, []byte("only in the code"))
		return frame
	}
	for _, m := range w.hosts {
		m.start()
	}
	home := w.hosts[0].process.host
	launch(home, core.NewID(1, "h0"), compile(t, `
		for _ = 1, 3 do agent.go("h1") agent.go("h0") end
		agent.receive()
		return "only in the code"`))
	w.runFor(time.Second)
	if live := home.List(""); copies != 1 || live[0].Hops != 6 || live[0].Recency != 6 {
		t.Errorf("the code was sent %d times: %+v", copies, live)
	}
}

// heavyWork holds more than a simulated host's memory, in a step that cannot commit halfway.
const heavyWork = `
	local ballast = ("x"):rep(10e6)
	store.get("k")
	for _ = 1, ... do work() end
	return #ballast`

func TestHeavyStepsRunAloneAndAllFinish(t *testing.T) {
	for name, c := range map[string]struct{ crashes, slices int }{
		"at a wary host":     {3, 5},
		"longer than a turn": {0, 80_000},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(1, sound)
			home := w.hosts[0]
			for range c.crashes {
				home.start()
				home.crash()
			}
			home.start()
			for i := range uint64(3) {
				launch(home.process.host, core.NewID(i, "h0"), compile(t, heavyWork), vm.Number(float64(c.slices)))
			}
			for began := w.now; len(home.process.host.List("")) > 0; {
				w.runFor(time.Second)
				running := slices.DeleteFunc(home.process.host.List(""), func(l core.Listing) bool { return l.State != "running" })
				if len(running) > 1 || w.now-began > 3*time.Duration(c.slices)*time.Millisecond+2*time.Second {
					t.Fatalf("after %v: %+v", w.now-began, running)
				}
			}
		})
	}
}
