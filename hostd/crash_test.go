//go:build wide

package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// Each child adds to both counters wherever it goes, until it is told to stop, and returns how often it did.
const adders = `
local hosts = { "a", "b", "c" }
local function add()
  local added = { a = 0, b = 0, c = 0 }
  repeat
    local here = hosts[math.random(3)]
    agent.go(here)
    store.put("n", (store.get("n") or 0) + 1)
    db.exec("update counter set n = n + 1")
    added[here] = added[here] + 1
  until store.get("stop")
  print("done")
  return added
end
local children, total = {}, { a = 0, b = 0, c = 0 }
for i = 1, 200 do children[i] = agent.spawn(add) end
for _, child in ipairs(children) do
  local ok, added = agent.join(child)
  assert(ok, added)
  for name, n in pairs(added) do total[name] = total[name] + n end
end
for _, name in ipairs(hosts) do
  agent.go(name)
  local stored, written = store.get("n"), db.query("select n from counter")[1].n
  assert(stored == total[name] and written == stored, ("%s: %d additions, %d in the store, %d in the database"):format(name, total[name], stored, written))
end
return total.a + total.b + total.c`

func TestCountersAreExactThroughAHundredKills(t *testing.T) {
	fleet := hostdtest.New(t)
	hosts := []*hostdtest.Host{fleet.Add("a"), fleet.Add("b", hostdtest.Admin()), fleet.Add("c", hostdtest.Admin())}
	for _, h := range hosts {
		h.Run("exec", "create table counter(n); insert into counter values (0)")
	}
	id := strings.TrimSpace(hosts[0].Run("run", "--detach", "-e", adders))
	random := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
		victim := hosts[random.IntN(len(hosts))]
		victim.Kill()
		victim.Start()
	}
	for _, h := range hosts {
		h.Run("run", "-e", `store.put("stop", true)`)
	}
	result := hosts[0].Try("wait", id)
	total, _ := strings.CutPrefix(result.Stdout, strings.Repeat("done\n", 200))
	var additions int
	if _, err := fmt.Sscan(total, &additions); err != nil || result.Status != 0 || additions < 1000 {
		t.Fatalf("%+v", result)
	}
	t.Logf("%d additions", additions)
}

func TestLargeStepsAreWholeThroughKills(t *testing.T) {
	hq := hostdtest.New(t).Add("hq")
	id := detach(hq, `
		for round = 1, math.huge do
			local keys = 0
			for _, value in store.scan("k/") do keys = keys + 1 assert(value == round - 1) end
			assert(round == 1 or keys == 20000 and store.get("large") == ("%8d"):format(round - 1):rep(1e5 * (round % 5)))
			for i = 1, 20000 do store.put("k/" .. i, round) end
			store.put("large", ("%8d"):format(round):rep(1e5 * ((round + 1) % 5)))
			agent.checkpoint()
			if round > 1 and agent.receive(0) then return "whole" end
		end`)
	random := rand.New(rand.NewPCG(1, 1))
	// Few enough that the host does not take the agent for the cause.
	for range 4 {
		for range 2 {
			time.Sleep(time.Duration(100+random.IntN(300)) * time.Millisecond)
			hq.Kill()
			hq.Start()
		}
		hq.Stop()
		hq.Start()
	}
	hq.Run("send", id, "true")
	wantText(t, hq.Run("wait", id), "\"whole\"\n")
}
