package runtime_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
	"github.com/sojourn-agents/sojourn/vm"
)

func TestAnAgentTravelsWithItsStack(t *testing.T) {
	f := fleet(t, "a", "b")
	id := f.Launch("hq", `
		local t = { 3, 1, 2 }
		table.sort(t, function(x, y) agent.go(host.name() == "a" and "b" or "a") return x < y end)
		local visit = coroutine.wrap(function()
			for _, name in ipairs{ "b", "a", "hq", "b" } do agent.go(name) print("here") coroutine.yield() end
		end)
		for _ = 1, 4 do assert(pcall(visit)) end
		return t`)
	equal(t, output(t, f.Host("hq"), id), "b: here\na: here\nhq: here\nb: here")
	equal(t, result(t, f, "hq", id), "[1,2,3]")

	var failure *runtime.AgentError
	err := runError(f, "hq", "agent.go('a')\nlocal function f() local t return t.x end\nf()")
	if !errors.As(err, &failure) || failure.Host != "a" || !strings.HasPrefix(failure.Message, "test.lua:2:") ||
		!strings.Contains(failure.Traceback, "test.lua:3") {
		t.Fatalf("got %#v", err)
	}
	failsWith(t, runError(f, "hq", `agent.go("hqq")`), `did you mean "hq"`)
	failsWith(t, runError(f, "hq", `agent.go("a", {timout = 1})`), `unknown option "timout"`)
	failsWith(t, runError(f, "hq", `return print`), "not plain data")

	// Past the size of a blob, and with code made on the way.
	equal(t, f.Run("hq", `
		local big = {} for i = 1, 50000 do big[i] = i end
		agent.go("a") local made = loadstring("return 7") agent.go("b") agent.go("hq")
		return #big + made()`), "50007")
}

func TestAnAgentWaitsForAStoppedHost(t *testing.T) {
	f := fleet(t, "a")
	f.Run("hq", `agent.go("a")`)
	f.Stop("a")
	equal(t, f.Run("hq", `local ok, why = agent.go("a", {timeout = 0.2}) return ok, why, host.name()`),
		"null\n\"a did not answer in time\"\n\"hq\"")
	id := f.Launch("hq", `agent.go("a") return host.name()`)
	reaches(t, f.Host("hq"), id, "hq leaving waiting for a")
	f.Stop("hq")
	f.Start("hq")
	f.Start("a")
	equal(t, result(t, f, "hq", id), `"a"`)
}

func TestADetachedAgentOutlivesItsLauncher(t *testing.T) {
	f := fleet(t, "a")
	laptop := f.Add("laptop", fleettest.DialOut())
	launch := runtime.Launch{Script: runtime.Script{Source: `agent.go("a") return agent.receive()`}, Detach: true, Key: "once"}
	id, err := laptop.Launch(patient(t), launch)
	must(t, err)
	again, err := laptop.Launch(patient(t), launch)
	must(t, err)
	equal(t, string(again), string(id))
	reaches(t, laptop, id, "a waiting")
	f.Stop("laptop")
	must(t, f.Host("hq").Send(patient(t), id, vm.Number(4)))
	equal(t, result(t, f, "hq", id), "4\n\"hq\"")
	f.Start("laptop")
	equal(t, result(t, f, "laptop", id), "4\n\"hq\"")
}

func TestADetachedAgentDoesNotTakeItsHomeForItsLauncher(t *testing.T) {
	f := fleet(t)
	id, err := f.Add("laptop", fleettest.DialOut()).Launch(patient(t), runtime.Launch{Detach: true, Script: runtime.Script{Source: `
		local _, why = pcall(store.put, "k", 1)
		agent.go(agent.launcher())
		store.put("k", 1)
		return why:match("moved from %w+ to %w+"), host.name()`}})
	must(t, err)
	equal(t, result(t, f, "laptop", id), `"moved from laptop to hq"`+"\n"+`"laptop"`)
}

func TestModulesTravel(t *testing.T) {
	f := fleet(t, "a")
	script, err := runtime.ReadScript("testdata/modules/main.lua")
	must(t, err)
	id, err := f.Host("hq").Launch(t.Context(), runtime.Launch{Script: script})
	must(t, err)
	equal(t, result(t, f, "hq", id), "120")
}

func TestADirectoryOpensOnce(t *testing.T) {
	f := fleet(t)
	if _, err := runtime.Open(f.Dir("hq"), runtime.DefaultConfig()); !errors.Is(err, runtime.ErrInUse) {
		t.Fatalf("got %v", err)
	}
}
