//go:build wide

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

func TestHeavyAgentsTakeTurnsAtMemory(t *testing.T) {
	hq := hostdtest.New(t).Add("hq", hostdtest.Set("limits.host_memory", `"64 MiB"`))
	wantText(t, hq.Run("run", "-e", `
		local children, sum = {}, 0
		for i = 1, 40 do
			children[i] = agent.spawn(function()
				local parts = {}
				for n = 1, 25 do parts[n] = ("%8d"):format(n):rep(2^17) end
				for _ = 1, 3e6 do end
				store.put("done", (store.get("done") or 0) + 1)
				return #parts
			end)
		end
		for _, child in ipairs(children) do sum = sum + select(2, agent.join(child)) end
		return sum, store.get("done")`), "1000\n40\n")
	if peak := hq.Usage().Peak >> 20; peak >= 500 {
		t.Errorf("agents of 1,000 MiB in all took %d MiB at once", peak)
	}
}

func TestRunawayAgentsEndAndOthersAreServed(t *testing.T) {
	hq := hostdtest.New(t).Add("hq", hostdtest.Set("limits.agent_memory", `"32 MiB"`))
	var endless []string
	for _, lua := range []string{
		`while true do pcall(function() while true do end end) end`,
		`pcall(string.find, ("a"):rep(60), ("a?"):rep(60) .. ("a"):rep(60) .. "b")`,
	} {
		endless = append(endless, strings.TrimSpace(hq.Run("run", "--detach", "-e", lua)))
	}
	script := filepath.Join(t.TempDir(), "script.lua")
	for lua, want := range map[string]string{
		`local s = "x" while true do s = s .. s end`:    "limits.agent_memory is 32 MiB",
		`return ("x"):rep(1e10)`:                        "limits.agent_memory is 32 MiB",
		`local t = {} for i = 1, 1/0 do t[i] = i end`:   "limits.agent_memory is 32 MiB",
		`local function f() return 1 + f() end f()`:     "limits.call_depth",
		"return " + strings.Repeat("(", 1<<20):          "limits.nesting",
		"\ufeff#!/bin/hostd\r\n\r\nerror('served')\r\n": "script.lua:3: served",
	} {
		if err := os.WriteFile(script, []byte(lua), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := hq.Try("run", script); !strings.Contains(got.Stderr, want) {
			t.Errorf("%.50s: %+v", lua, got)
		}
	}
	for _, id := range endless {
		hq.Run("kill", id)
		if got := hq.Try("wait", id); !strings.Contains(got.Stderr, "killed") {
			t.Errorf("%+v", got)
		}
	}
}
