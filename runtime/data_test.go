package runtime_test

import (
	"testing"

	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
)

func TestStoreEqualsATable(t *testing.T) {
	f := fleet(t)
	equal(t, f.Run("hq", `
		math.randomseed(1)
		local model = {}
		local function change()
			local key = math.random(3) .. "/" .. math.random(300)
			model[key] = math.random(4) > 1 and math.random(1000) or nil
			store.put(key, model[key] and { n = model[key] })
		end
		local function after(prefix, last)
			local least
			for key in pairs(model) do
				if key:sub(1, #prefix) == prefix and key > last and (not least or key < least) then least = key end
			end
			return least
		end
		for round = 1, 6 do
			for _ = 1, 200 do change() end
			if round % 2 == 0 then agent.checkpoint() end
			local prefix, last = math.random(3) .. "/", ""
			for key, value in store.scan(prefix) do
				assert(key == after(prefix, last) and value.n == model[key] and store.get(key).n == value.n, key)
				last = key
				change()
				if math.random(100) == 1 then agent.sleep(0) end
			end
			assert(after(prefix, last) == nil)
		end
		for _ = 1, 1500 do -- as a queue is used: the first key goes, and others come before and after it
			local prefix = math.random(4) == 1 and "" or math.random(3) .. "/"
			local first = store.scan(prefix)()
			assert(first == after(prefix, ""), first)
			if first then store.delete(first) model[first] = nil end
			if math.random(2) == 1 then change() end
			if math.random(10) == 1 then agent.sleep(0) end
		end
		return "same"`), `"same"`)
}

func TestConcurrentStepsLoseNoUpdate(t *testing.T) {
	f := fleet(t)
	equal(t, f.Run("hq", `
		local function add(times, work)
			for _ = 1, times do
				local n = store.get("n") or 0
				for _ = 1, work do end
				store.put("n", n + 1)
				agent.sleep(0)
			end
		end
		local children = { agent.spawn(add, 2, 2e6) }
		for i = 1, 20 do children[i + 1] = agent.spawn(add, 100, 10) end
		for _, child in ipairs(children) do assert(agent.join(child)) end
		return store.get("n")`), "2002")
}

func TestDatabase(t *testing.T) {
	f := fleet(t, "a")
	equal(t, f.Run("hq", `
		db.exec("create table t(id integer primary key, v)")
		local changed = db.transaction{
			{ "insert into t values(?, ?)", 1, nil }, { "insert into t values(?, ?)", 2, 1.5 },
			{ "insert into t values(3, 9007199254740993)" }, { "insert into t values(4, typeof(?))", 4 } }
		local ok, why = pcall(db.transaction, { { "insert into t values(5, 5)" }, { "insert into t values(1, 1)" } })
		assert(not ok and why:find("UNIQUE"), why)
		return changed, db.query("select * from t")`),
		"4\n"+`[{"id":1},{"id":2,"v":1.5},{"id":3,"v":"9007199254740993"},{"id":4,"v":"integer"}]`)
	equal(t, f.Run("hq", `
		local sum = 0
		for row in db.rows("with recursive n(i) as (select 1 union all select i+1 from n where i < ?) select i, 'x' || i x from n", 20000) do
			if row.i % 5000 == 0 then agent.go(host.name() == "a" and "hq" or "a") end
			assert(row.x == "x" .. row.i)
			sum = sum + row.i
		end
		return sum`), "200010000")
	failsWith(t, runError(f, "hq", `db.query("select 1 a, 2 a")`), "two columns named")
	failsWith(t, runError(f, "hq", `db.query("select ?", {})`), "parameter 1 is a table")
	fleettest.Eventually(t, "the directory has the table", func() bool { return f.Run("a", `return host.holding("T")`) == `["hq"]` })
}

func TestRightsDropInTransit(t *testing.T) {
	f := fleet(t, "a", "b")
	f.Add("open", fleettest.Configure(func(c *runtime.Config) { c.Database.MembersWrite = true }))
	const write = `db.exec("create table if not exists t(x)")`
	for _, c := range []struct {
		launcher, route string
		allowed         bool
	}{
		{"hq", `agent.go("a")`, true},
		{"hq", `agent.go("a") agent.go("b")`, false},
		{"hq", `agent.go("a") agent.go("hq")`, false},
		{"a", ``, true},
		{"a", `agent.go("hq")`, false},
		{"a", `agent.go("hq") agent.go("a")`, true},
		{"a", `agent.go("b") agent.go("a")`, false},
		{"a", `agent.go("open")`, true},
	} {
		// Through a child, which inherits.
		err := runError(f, c.launcher, c.route+` assert(agent.join(agent.spawn(function() `+write+` end)))`)
		if c.allowed {
			must(t, err)
		} else {
			failsWith(t, err, "member's rights")
		}
	}

	id := f.Launch("a", `agent.go("b") agent.receive()`)
	reaches(t, f.Host("a"), id, "b waiting")
	failsWith(t, f.Host("b").Kill(patient(t), id), "only that host or an admin")
	_, err := f.Wait("b", id)
	failsWith(t, err, "only that host or an admin")
	_, err = f.Host("b").Inspect(patient(t), id)
	failsWith(t, err, "only that host or an admin")
	failsWith(t, runError(f, "b", `agent.kill("`+string(id)+`")`), "does not descend")
	must(t, f.Host("hq").Kill(patient(t), id))
}
