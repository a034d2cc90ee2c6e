package runtime_test

import (
	"context"
	"errors"
	"testing"

	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
	"github.com/sojourn-agents/sojourn/vm"
)

func TestMailFollowsAMovingAgentInOrder(t *testing.T) {
	f := fleet(t, "a", "b")
	equal(t, f.Run("hq", `
		local hosts = { "a", "b", "hq" }
		local reader = agent.spawn(function()
			for i = 1, 300 do
				assert(agent.receive().n == i)
				if i % 7 == 0 then agent.go(hosts[i % 3 + 1]) end
			end
			return agent.receive(0.01) == nil
		end)
		for i = 1, 300 do
			agent.send(reader, { n = i, ballast = ("x"):rep(5000) })
			if i % 110 == 0 then agent.go(hosts[i % 3 + 1]) end
		end
		return agent.join(reader)`), "true\ntrue")
	equal(t, f.Run("hq", `
		local child = agent.spawn(function() agent.sleep(0.05) error("no", 0) end)
		return agent.join(child, 0), { agent.join(child) }, (pcall(agent.join, child))`), "null\n[false,\"no\"]\nfalse")
}

func TestHelp(t *testing.T) {
	f := fleet(t, "a", "b")
	equal(t, f.Run("hq", `
		local child = agent.spawn(function()
			agent.go("a")
			local answer = agent.help("locked", 7)
			return answer, select(2, pcall(store.get, "k")):match("moved from a to b"), host.name()
		end)
		local help = agent.receive()
		agent.resume(child, { at = "b", value = "go on" })
		return help, { agent.join(child) }`),
		`{"kind":"help","host":"a","reason":"locked","progress":7}`+"\n"+`[true,"go on","moved from a to b","b"]`)

	id := f.Launch("hq", `agent.go("a") return agent.help("what now?")`)
	reaches(t, f.Host("hq"), id, "a suspended help: what now?")
	f.Stop("a")
	f.Start("a")
	must(t, f.Host("hq").Resume(patient(t), id, "", vm.Number(3)))
	equal(t, output(t, f.Host("hq"), id), "a: what now?")
	equal(t, result(t, f, "hq", id), "3")
}

func TestOrdersReachAnEndlessLoop(t *testing.T) {
	f := fleet(t, "a", "b")
	hq, ctx := f.Host("hq"), patient(t)
	id := f.Launch("hq", `local answer = 42 agent.go("a") while true do pcall(function() while true do end end) end`)
	reaches(t, hq, id, "a running")
	must(t, hq.Suspend(ctx, id))
	reaches(t, hq, id, "a suspended by hq")
	seen, err := hq.Inspect(ctx, id)
	must(t, err)
	if main := seen.Stack[len(seen.Stack)-1]; main.Locals[0] != (vm.Local{Name: "answer", Value: "42"}) {
		t.Errorf("the stack is %+v", seen.Stack)
	}
	if seen.Hops != 1 {
		t.Errorf("one hop was counted as %d", seen.Hops)
	}
	must(t, hq.Resume(ctx, id, "", vm.Nil))
	failsWith(t, hq.Resume(ctx, id, "", vm.Nil), "not suspended")
	must(t, hq.Move(ctx, id, "b"))
	reaches(t, f.Host("b"), id, "b running")
	must(t, hq.Kill(ctx, id))
	equal(t, output(t, hq, id), "b: killed by hq")
	failsWith(t, hq.Suspend(ctx, id), "has ended")
	failsWith(t, hq.Kill(ctx, "0000000000@hq"), "no such agent")
	failsWith(t, hq.Kill(ctx, "nonsense"), "not an agent id")

	// Half a step on the store is never seen.
	id = f.Launch("hq", `store.put("half", 1) while true do end`)
	must(t, hq.Suspend(ctx, id))
	must(t, hq.Kill(ctx, id))
	equal(t, f.Run("hq", `return store.get("half")`), "null")
}

func TestKillCatchesDescendantsThatNeverRest(t *testing.T) {
	f := fleet(t, "a", "b")
	id := f.Launch("hq", `
		local function roam(depth)
			if depth < 3 then agent.spawn(roam, depth + 1) end
			while true do agent.go("a") agent.go("b") end
		end
		roam(1)`)
	fleettest.Eventually(t, "they roam", func() bool { return f.Host("b").Stats().HopsIn > 30 })
	must(t, f.Host("hq").Kill(patient(t), id))
	noAgentsLeft(t, f.Host("hq"))
}

func TestAnOrderWaitsForAnOfflineHost(t *testing.T) {
	f := fleet(t, "a")
	id := f.Launch("hq", `agent.go("a") agent.sleep(3600)`)
	reaches(t, f.Host("hq"), id, "a sleeping")
	f.Stop("a")
	gaveUp, cancel := context.WithCancel(t.Context())
	cancel()
	failsWith(t, f.Host("hq").Kill(gaveUp, id), "canceled")
	f.Stop("hq")
	f.Start("hq")
	f.Start("a")
	equal(t, output(t, f.Host("hq"), id), "a: killed by hq")
}

func TestDrain(t *testing.T) {
	f := fleet(t, "a", "b")
	hq := f.Host("hq")
	mover := f.Launch("hq", `
		agent.on_help(function(reason) print(reason) agent.go("b") end)
		agent.go("a")
		return agent.receive(), select(2, pcall(store.get, "k")):match("moved from a to b")`)
	stayer := f.Launch("hq", `agent.go("a") agent.receive() return host.name()`)
	reaches(t, hq, mover, "a waiting")
	reaches(t, hq, stayer, "a waiting")
	must(t, f.Host("a").Drain(true))
	reaches(t, hq, mover, "b waiting")
	must(t, hq.Send(patient(t), mover, vm.Number(1)))
	must(t, hq.Send(patient(t), stayer, vm.Number(1)))
	equal(t, result(t, f, "hq", mover), "1\n\"moved from a to b\"")
	failsWith(t, runError(f, "hq", `agent.go("a")`), "a refused the agent: draining")

	f.Stop("a")
	reaches(t, f.Start("a"), stayer, "a suspended help: draining")
	must(t, f.Host("a").Drain(false))
	equal(t, output(t, hq, stayer), "a: draining")
	equal(t, result(t, f, "hq", stayer), `"a"`)
}

func TestForgetLeavesNothing(t *testing.T) {
	f := fleet(t, "a")
	hq := f.Host("hq")
	id, err := hq.Launch(t.Context(), runtime.Launch{Transient: true, Script: runtime.Script{Source: `
		agent.spawn(function() agent.go("a") agent.send(agent.parent(), true) agent.sleep(3600) end)
		return agent.receive()`}})
	must(t, err)
	result(t, f, "hq", id)
	hq.Forget(id)
	noAgentsLeft(t, hq)
	if _, err := hq.Wait(patient(t), id); !errors.Is(err, runtime.ErrUnknownAgent) {
		t.Fatalf("got %v", err)
	}
}
