package runtime_test

import (
	"testing"

	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
	"github.com/sojourn-agents/sojourn/vm"
)

func TestLimitsNameThemselves(t *testing.T) {
	t.Parallel()
	f := fleettest.New(t, func() []runtime.Module {
		return []runtime.Module{runtime.Funcs{"buggy": func(*runtime.Step, *vm.Call) error { panic("oops") }}}
	})
	f.Add("hq")
	f.Add("small", fleettest.Configure(func(c *runtime.Config) {
		l := &c.Limits
		l.AgentMemory, l.AgentSize, l.Output, l.MessageSize, l.StepWrites, l.Spawns = 4<<20, 100<<10, 50<<10, 10<<10, 1<<20, 50
	}))
	const ballast = `local t = {} for i = 1, 1e5 do t[i] = i + 0.5 end `
	for lua, want := range map[string]string{
		`local s = "x" while true do s = s .. s end`:                                                "limits.agent_memory",
		`local function f() return 1 + f() end f()`:                                                 "limits.",
		ballast + `agent.sleep(0) return #t`:                                                        "limits.agent_size",
		`while true do print("chatter") end`:                                                        "limits.output",
		`while true do agent.spawn(function() end) end`:                                             "limits.spawns",
		`agent.send(agent.id(), ("x"):rep(2e4))`:                                                    "limits.message_size",
		`for i = 1, 1e9 do store.put(tostring(i), i) end`:                                           "limits.step_writes",
		`db.query("with recursive n(i) as (select 1 union all select i+1 from n) select * from n")`: "limits.agent_memory",
		`buggy()`: "panicked: oops",
	} {
		failsWith(t, runError(f, "small", lua), want)
	}
	failsWith(t, runError(f, "hq", ballast+`agent.go("small") return #t`), "small refused the agent: it is")
	equal(t, f.Run("small", `
		agent.join(agent.spawn(function() `+ballast+` pcall(agent.help, "too large to wait") return #t end))
		return agent.receive(0)`), "null")
	equal(t, f.Run("small", `for i = 1, 1e5 do store.put("same", i) end return store.get("same")`), "100000")
}

func TestBusyAgentsShareTheHost(t *testing.T) {
	f := fleet(t)
	hogs := f.Launch("hq", `
		for _ = 1, 4 do agent.spawn(function() ("a"):rep(40):find(("a?"):rep(40) .. ("a"):rep(40) .. "b") end) end
		print("flows")
		while true do end`)
	equal(t, f.Run("hq", `for _ = 1, 5 do agent.sleep(0) end return "served"`), `"served"`)
	for event, err := range f.Host("hq").Follow(patient(t), hogs) {
		must(t, err)
		equal(t, event.Text, "flows")
		break
	}
	must(t, f.Host("hq").Kill(patient(t), hogs))
	noAgentsLeft(t, f.Host("hq"))
}

func TestSizesReadBack(t *testing.T) {
	for _, size := range []runtime.Size{1, 1023, 1536, 64 << 20, 3<<30 + 1024} {
		text, _ := size.MarshalText()
		var back runtime.Size
		if err := back.UnmarshalText(text); err != nil || back != size {
			t.Errorf("%d was written %q and read %d, %v", size, text, back, err)
		}
	}
}
