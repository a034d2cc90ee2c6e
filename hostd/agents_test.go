//go:build wide

package main

import (
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

func childOf(id, ordinal string) string { return strings.Replace(id, "@", "."+ordinal+"@", 1) }

func TestTheLuaAPI(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	hq := f.Add("hq")
	f.Add("shop", hostdtest.Tags("shop"), hostdtest.DialOut())
	f.Enrol("shut", hostdtest.Tags("shop"), hostdtest.DialOut())
	for name, c := range map[string]struct{ lua, want string }{
		"go returns true, with globals and coroutines": {`
			visits = 0
			local tour = coroutine.wrap(function() while true do coroutine.yield(agent.go("shop")) end end)
			visits = visits + 1
			return tour(), host.name(), visits`, `true "shop" 1`},
		"go refuses an unknown host": {`return select(2, pcall(agent.go, "shpo")):match("did you mean.*")`, `"did you mean \"shop\"?"`},
		"go gives up, still here": {`
			local ok, why = agent.go("shut", { timeout = 0.1 })
			return ok, why, host.name()`, `null "shut did not answer in time" "hq"`},
		"ids": {`
			local child = agent.spawn(function() agent.go("shop") return agent.id(), agent.parent(), agent.home() end)
			local _, id, parent, home = agent.join(child)
			return id == child, parent == agent.id(), home, agent.parent()`, `true true "hq" null`},
		"a child has a copy": {`
			local box = { n = 1 }
			local _, theirs = agent.join(agent.spawn(function(more) box.n = box.n + more return box.n end, 5))
			return theirs, box.n`, `6 1`},
		"a child outlives its parent": {`
			local me = agent.id()
			local _, orphan = agent.join(agent.spawn(function()
				return agent.spawn(function() agent.send(me, agent.receive() + 1) end)
			end))
			agent.send(orphan, 1)
			return (agent.receive())`, `2`},
		"join gives an error, or nil in time": {`
			local slow, bad = agent.spawn(agent.receive), agent.spawn(function() error("boom", 0) end)
			local late = agent.join(slow, 0.05)
			agent.kill(slow)
			return late, agent.join(slow), agent.join(bad)`, `null false false "boom"`},
		"mail follows in order, past what an agent carries": {`
			local child = agent.spawn(function()
				for i = 1, 3000 do
					local mail, sender = agent.receive()
					assert(mail.n == i and sender == agent.parent())
					if i % 250 == 1 then agent.go(host.name() == "hq" and "shop" or "hq") end
				end
				return agent.receive(0.05)
			end)
			for i = 1, 3000 do
				agent.send(child, { n = i, padding = ("x"):rep(200) })
				if i % 2000 == 0 then agent.checkpoint() end
			end
			return agent.join(child)`, `true null`},
		"help is answered elsewhere": {`
			local child = agent.spawn(function() agent.go("shop") return agent.help("stuck", { rows = 3 }), host.name() end)
			local help, sender = agent.receive()
			agent.resume(sender, { at = "hq", value = "go on" })
			return help, agent.join(child)`, `{"kind":"help","host":"shop","reason":"stuck","progress":{"rows":3}} true "go on" "hq"`},
		"data is refused after an unasked move": {`
			local child = agent.spawn(function()
				agent.help("move me")
				local _, fromStore = pcall(store.put, "k", 1)
				local _, fromDB = pcall(db.query, "select 1")
				return fromStore:match("moved from %w+ to %w+"), fromDB:match("moved from"), host.name(), store.get("k")
			end)
			agent.resume(select(2, agent.receive()), { at = "shop" })
			return agent.join(child)`, `true "moved from hq to shop" "moved from" "shop" null`},
		"host.list": {`
			agent.go("shop") agent.go("hq")
			local shops = host.list{ tag = "shop" }
			local up, down = shops[1], shops[2]
			return #host.list(), #shops, up.name, up.online, up.tags, type(up.rtt), type(up.load), down.online`,
			`3 2 "shop" true ["shop"] "number" "number" false`},
		"each host has its store": {`
			for _, key in ipairs{ "p/b", "q", "p/a", "p/c" } do store.put(key, { key }) end
			store.delete("p/c")
			agent.go("shop")
			local there, found = store.get("q"), {}
			agent.go("hq")
			for key, value in store.scan("p/") do found[#found + 1] = key .. "=" .. value[1] end
			return there, found, (pcall(store.put, "f", print))`, `null ["p/a=p/a","p/b=p/b"] false`},
	} {
		t.Run(name, func(t *testing.T) {
			wantText(t, strings.ReplaceAll(strings.TrimSpace(hq.Run("run", "-e", c.lua)), "\n", " "), c.want)
		})
	}
}

func TestAgentsOnBadDays(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	hq, shop, laptop := f.Add("hq"), f.Add("shop"), f.Add("laptop", hostdtest.DialOut())

	t.Run("a detached agent outlives its laptop, and only it or an admin may look", func(t *testing.T) {
		id := strings.TrimSpace(laptop.Run("run", "--detach", "--name", "audit", "-e", `agent.go("shop") print("here") return agent.receive() * 2`))
		awaitAgent(t, laptop, id, "shop", "for mail")
		wantParts(t, laptop.Run("ps"), "audit")
		laptop.Kill()
		wantParts(t, hq.Run("inspect", id), "laptop > hq > shop")
		hq.Run("send", id, "21")
		wantText(t, hq.Run("wait", id), "here\n42\n")
		wantFailure(t, shop.Try("wait", id), 1, "admin")
		laptop.Start()
		wantText(t, laptop.Run("wait", id), "here\n42\n")
	})

	t.Run("sleep and checkpoint survive a crash", func(t *testing.T) {
		id := detach(hq, `
			local began = os.time()
			store.put("starts", (store.get("starts") or 0) + 1)
			agent.checkpoint()
			agent.sleep(2)
			return store.get("starts"), os.time() - began >= 2`)
		awaitAgent(t, hq, id, "hq", "sleeping")
		hq.Kill()
		hq.Start()
		wantText(t, hq.Run("wait", id), "1\ntrue\n")
	})

	t.Run("kill takes descendants on other hosts", func(t *testing.T) {
		id := detach(hq, `agent.spawn(function() agent.go("shop") agent.spawn(function() while true do end end) end) agent.receive()`)
		grandchild := childOf(id, "1.1")
		awaitAgent(t, hq, grandchild, "shop", "running")
		hq.Run("kill", id)
		wantFailure(t, hq.Try("wait", grandchild), 1, "killed")
	})

	t.Run("a draining host raises help", func(t *testing.T) {
		leaver := detach(hq, `
			agent.go("shop")
			agent.on_help(function(reason) print(reason) agent.go("hq") end)
			return agent.receive(), host.name()`)
		stayer := detach(hq, `
			local child = agent.spawn(function() agent.go("shop") return (agent.receive()) end)
			print(agent.receive().reason)
			return agent.join(child)`)
		child := childOf(stayer, "1")
		awaitAgent(t, hq, leaver, "shop", "for mail")
		awaitAgent(t, hq, child, "shop", "for mail")
		shop.Run("drain")
		awaitAgent(t, hq, leaver, "hq", "for mail")
		hq.Run("send", leaver, "1")
		wantText(t, hq.Run("wait", leaver), "draining\n1\n\"hq\"\n")
		hq.Run("send", child, "2")
		awaitAgent(t, hq, child, "shop", "suspended help: draining")
		shop.Run("drain", "--cancel")
		wantText(t, hq.Run("wait", stayer), "draining\ntrue\n2\n")
	})

	t.Run("an agent whose step never survives is quarantined", func(t *testing.T) {
		id := detach(shop, `store.get("k") while true do end`)
		for crashes := 0; !strings.Contains(shop.Run("ps"), "quarantined"); crashes++ {
			if crashes > 20 {
				t.Fatal(shop.Run("ps"))
			}
			shop.Run("run", "--detach", "-e", "return") // its strike is then on disk
			shop.Kill()
			shop.Start()
		}
		shop.Run("resume", id)
		awaitAgent(t, shop, id, "shop", "running")
		shop.Run("kill", id)
	})
}
