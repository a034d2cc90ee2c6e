package main

// A trial does something n times on host a, beside a host b. It is Lua that checks its outcome, or a command.
type trial struct {
	name    string
	n       int
	prepare string // not timed
	timed   string
	command []string
	floor   floor
}

const fillStore = `
for i = 1, n do
  store.put(("part/%09d"):format(i), { name = "part " .. i, price = i })
  if i % 100000 == 0 then agent.checkpoint() end
end`

const family = `for _ = 1, n do agent.spawn(agent.receive) end`

var trials = []trial{
	{name: "store.put", n: 100_000, timed: fillStore, floor: badgerPuts},
	{name: "store.get, at random", n: 100_000, prepare: fillStore, floor: badgerGets, timed: `
		for _ = 1, n do
		  local i = math.random(n)
		  assert(store.get(("part/%09d"):format(i)).price == i)
		end`},
	{name: "store.scan, each key", n: 100_000, prepare: fillStore, floor: badgerScan, timed: `
		local sum = 0
		for _, part in store.scan("part/") do sum = sum + part.price end
		assert(sum == n * (n + 1) / 2)`},
	{name: "store.delete in a scan", n: 30_000, prepare: fillStore, floor: badgerPuts, timed: `
		for key in store.scan("part/") do store.delete(key) end
		assert(store.scan("part/")() == nil)`},
	{name: "store.put, then a scan of its prefix, in one step", n: 10_000, timed: `
		for i = 1, n do
		  store.put("order/" .. i .. "/line", i)
		  assert(select(2, store.scan("order/" .. i .. "/")()) == i)
		end`},
	{name: "a queue in the store: put, take the first, delete", n: 10_000, timed: `
		for i = 1, n do
		  store.put(("queue/%09d"):format(i), i)
		  local key, value = store.scan("queue/")()
		  assert(value == i)
		  store.delete(key)
		  if i % 100 == 0 then agent.checkpoint() end
		end`},
	{name: "store.put of 100 KB", n: 300, timed: `
		for i = 1, n do
		  store.put("scan/" .. i, ("%10d"):format(i):rep(10000))
		  if i % 100 == 0 then agent.checkpoint() end
		end`},
	{name: "100 agents add to one counter", n: 10_000, timed: `
		store.put("count", 0)
		local children = {}
		for i = 1, 100 do
		  children[i] = agent.spawn(function()
		    for _ = 1, n / 100 do store.put("count", store.get("count") + 1) agent.sleep(0) end
		  end)
		end
		for _, child in ipairs(children) do assert(agent.join(child)) end
		assert(store.get("count") == n)`},
	{name: "agent.checkpoint", n: 500, floor: badgerSyncs, timed: `for _ = 1, n do agent.checkpoint() end`},
	{name: "spawn all, then join all", n: 10_000, timed: `
		local children = {}
		for i = 1, n do children[i] = agent.spawn(function() return i end) end
		for i, child in ipairs(children) do assert(select(2, agent.join(child)) == i) end`},
	{name: "spawn and join in turn", n: 10_000, timed: `
		for i = 1, n do assert(select(2, agent.join(agent.spawn(function() return i end))) == i) end`},
	{name: "spawn, then kill", n: 10_000, timed: `
		local children = {}
		for i = 1, n do children[i] = agent.spawn(agent.receive) end
		agent.checkpoint()
		for _, child in ipairs(children) do agent.kill(child) end
		for _, child in ipairs(children) do assert(agent.join(child) == false) end`},
	{name: "help, then resume", n: 10_000, timed: `
		local child = agent.spawn(function() for i = 1, n do assert(agent.help("stuck") == i) end end)
		for i = 1, n do agent.resume(select(2, agent.receive()), { value = i }) end
		assert(agent.join(child))`},
	{name: "mail on one host", n: 100_000, timed: stream("a")},
	{name: "mail to another host", n: 100_000, timed: stream("b")},
	{name: "mail and its reply, on one host", n: 10_000, timed: rally("a")},
	{name: "mail and its reply, between hosts", n: 500, floor: badgerSyncs, timed: rally("b")},
	{name: "mail from as many senders", n: 10_000, timed: `
		local counter = agent.spawn(function() for i = 1, n do agent.send(select(2, agent.receive()), i) end end)
		for i = 1, n do
		  local client = agent.spawn(function() agent.send(counter, "next") return (agent.receive()) end)
		  assert(select(2, agent.join(client)) == i)
		end`},
	{name: "a child visits another host", n: 3_000, timed: `
		local children = {}
		for i = 1, n do children[i] = agent.spawn(function() agent.go("b") return host.name() end) end
		for _, child in ipairs(children) do assert(select(2, agent.join(child)) == "b") end`},
	{name: "a family is killed beside as many sleepers", n: 10_000,
		prepare: family, timed: `
		for _ = 1, n / 10 do
		  local child = agent.spawn(function() agent.spawn(agent.receive) agent.send(agent.parent(), 1) agent.receive() end)
		  agent.kill(select(2, agent.receive()))
		  assert(agent.join(child) == false)
		end`},
	{name: "host.list", n: 30_000, timed: `for _ = 1, n do assert(#host.list() == 2) end`},
	{name: "100 waits, for each record that the agent holds", n: 10_000, timed: `
		local parts = {}
		for i = 1, n do parts[i] = { id = i, name = "part " .. i } end
		for _ = 1, 100 do agent.sleep(0) end`},
	{name: "a result, for each record", n: 20_000, timed: `
		local parts = {}
		for i = 1, n do parts[i] = { id = i, name = "part " .. i } end
		return parts`},
	{name: "`ps`, for each agent", n: 10_000, prepare: family, command: []string{"ps"}},
	{name: "`drain`, for each agent", n: 10_000, prepare: family, command: []string{"drain"}},
	{name: "`backup`, for each key", n: 100_000, prepare: fillStore, command: []string{"backup", "-"}, floor: badgerScan},
	{name: "`query` of `_store`, for each key", n: 100_000, prepare: fillStore, floor: badgerScan,
		command: []string{"query", "SELECT sum(value ->> 'price') FROM _store"}},
}

func stream(to string) string {
	return `
	local child = agent.spawn(function()
	  agent.go("` + to + `")
	  for i = 1, n do assert(agent.receive().seq == i) end
	end)
	for i = 1, n do agent.send(child, { seq = i, item = "bolt" }) end
	assert(agent.join(child))`
}

func rally(to string) string {
	return `
	local child = agent.spawn(function()
	  agent.go("` + to + `")
	  for _ = 1, n do agent.send(agent.parent(), (agent.receive())) end
	end)
	for i = 1, n do agent.send(child, i) assert(agent.receive() == i) end`
}
