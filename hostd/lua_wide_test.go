//go:build wide

package main

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// Each script calls hop, which takes it to the other of two hosts.
const hopper = `local function hop() assert(agent.go(host.name() == "a" and "b" or "a")) end `

func TestTheLanguageAcrossHosts(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	a, _ := f.Add("a"), f.Add("b")
	for name, c := range map[string]struct{ lua, want string }{
		"goto": {`local n = 0 ::again:: hop() n = n + 1 if n < 3 then goto again end print(n, host.name())`, "3\tb"},
		"a coroutine yields anywhere": {`
			local function pause(where) coroutine.yield(where) return where end
			for where in coroutine.wrap(function()
				pcall(pause, "pcall")
				local _ = setmetatable({}, { __index = function(_, key) return pause(key) end }).metamethod
				for _ in function() pause("iterator") end do end
				table.sort({ 1, 2 }, function() return not pause("sort") end)
				string.gsub("gsub", "%a+", pause)
			end) do hop() print(where, host.name()) end`,
			"pcall\tb\nmetamethod\ta\niterator\tb\nsort\ta\ngsub\tb"},
		"pairs keeps its order": {`
			local t, keys = { "x", "y", z = 1, m = 2 }, {}
			t.a, t[100], t[3] = 3, 4, "w"
			t.z = nil t.z = 5
			for key in pairs(t) do hop() keys[#keys + 1] = key end
			print(unpack(keys, 1, 4)) print(keys[7])`, "1\t2\t3\tm\nz"},
		"whole numbers have every digit": {`print(2^53, -2^53 + 1, 1e15 .. "", 0.1 + 0.2)`, "9007199254740992\t-9007199254740991\t1000000000000000\t0.3"},
		"os": {`local began = os.clock() hop()
			print(os.date("!%F %T", 86400), os.time(os.date("*t", 1e9)), os.time() > 1.7e9, os.clock() >= began)`,
			"1970-01-02 00:00:00\t1000000000\ttrue\ttrue"},
		"no files, processes or sockets": {`print(io, dofile, loadfile, os.execute, os.getenv, os.remove, os.exit, package.loadlib, (pcall(require, "socket")))`,
			strings.Repeat("nil\t", 8) + "false"},
		"globals are the agent's own, and travel": {`
			count, string.shout = 1, string.upper
			agent.join(agent.spawn(function() count = 100 end))
			hop() print(count, ("hi"):shout())`, "1\tHI"},
		"json": {`local text = json.encode({ id = 2^53, tags = { "é", true }, price = 0.1 }) hop()
			print(text, json.decode(text).tags[1], json.decode('{"id": 9007199254740993, "gone": null}').id)`,
			`{"id":9007199254740992,"tags":["é",true],"price":0.1}` + "\té\t9007199254740993"},
	} {
		t.Run(name, func(t *testing.T) { wantText(t, a.Run("run", "-e", hopper+c.lua), c.want+"\n") })
	}
	wantText(t, a.Run("run", "-e", "print(count, string.shout)"), "nil\tnil\n")
}

func TestTheDatabaseFromLua(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	a, b := f.Add("a"), f.Add("b")
	run := func(lua string) string { return a.Run("run", "-e", hopper+lua) }
	a.Run("exec", "CREATE TABLE t (id INTEGER PRIMARY KEY, v)")

	wantText(t, run(`
		print(db.exec("INSERT INTO t VALUES (1, ?), (2, ?), (3, ?), (4, ?)", nil, 6 / 2, 0.5, "7"))
		print(db.transaction{ { "INSERT INTO t VALUES (5, ?)", 2^53 }, { "INSERT INTO t SELECT 6, v + 1 FROM t WHERE id = 5" }, { "INSERT INTO t VALUES (?, ?)", 7, nil } })
		for _, row in ipairs(db.query("SELECT v, typeof(v) AS kind FROM t WHERE id > ?", 0)) do print(row.kind, type(row.v), row.v) end`),
		"4\n3\nnull\tnil\tnil\ninteger\tnumber\t3\nreal\tnumber\t0.5\ntext\tstring\t7\n"+
			"integer\tnumber\t9007199254740992\ninteger\tstring\t9007199254740993\nnull\tnil\tnil\n")

	for lua, want := range map[string]string{
		`db.transaction{ { "DELETE FROM t WHERE id > 1" }, { "INSERT INTO t VALUES (1, 0)" } }`: "statement 2: UNIQUE",
		`db.query("DELETE FROM t")`:                 "only a SELECT",
		`db.query("SELECT 1 AS n, 2 AS n")`:         `two columns named "n"`,
		`fleet.query("SELECT 1 AS n, 2 AS n")`:      `two columns named "n"`,
		`db.exec("DELETE FROM t WHERE id > ?", {})`: "parameter 1 is a table",
	} {
		wantFailure(t, a.Try("run", "-e", lua), 1, want)
	}
	wantText(t, run(`return #db.query("SELECT * FROM t")`), "7\n")

	t.Run("a write waits out a lock", func(t *testing.T) {
		outsider, err := sitedb.OpenScratch(filepath.Join(a.Dir, sitedb.EmbeddedFile))
		check(t, err)
		check(t, outsider.Exec("BEGIN IMMEDIATE; INSERT INTO t VALUES (8, 8)"))
		id := strings.TrimSpace(a.Run("run", "--detach", "-e", `print("begun") return db.exec("DELETE FROM t")`))
		hostdtest.Eventually(t, "it has begun", func() bool { return a.Run("logs", id) != "" })
		time.Sleep(1500 * time.Millisecond) // longer than one attempt waits
		check(t, errors.Join(outsider.Exec("COMMIT"), outsider.Close()))
		wantText(t, a.Run("wait", id), "begun\n8\n")
	})

	t.Run("db.rows reads the same result after a write, a move and a restart", func(t *testing.T) {
		a.Run("exec", "CREATE TABLE many AS WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT 20000) SELECT n FROM c")
		id := strings.TrimSpace(a.Run("run", "--detach", "-e", hopper+`
			local sum = 0
			for row in db.rows("SELECT n FROM many") do
				sum = sum + row.n
				if row.n == 10 then db.exec("DELETE FROM many") hop() end
				if row.n == 15000 then print("waiting") agent.receive() end
			end
			return sum, host.name()`))
		hostdtest.Eventually(t, "it waits at b", func() bool { return a.Run("logs", id) != "" })
		b.Kill()
		b.Start()
		a.Run("send", id, "true")
		wantText(t, a.Run("wait", id), "waiting\n200010000\n\"b\"\n")
	})
}

func TestMembersWriteOnlyWhereASiteSaysSo(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	hq, member := f.Add("hq"), f.Add("member")
	for _, site := range []*hostdtest.Host{hq, f.Add("open", hostdtest.Flags("--members-write", "--writable", "notes"))} {
		site.Run("exec", "CREATE TABLE notes (n); CREATE TABLE prices (n)")
	}
	const write = `local site, name = ... agent.go(site) return db.exec("INSERT INTO " .. name .. " VALUES (1)")`
	wantText(t, member.Run("run", "-e", write, "open", "notes"), "1\n")
	wantFailure(t, member.Try("run", "-e", write, "open", "prices"), 1, "prices is not writable")
	wantFailure(t, hq.Try("run", "-e", write, "open", "prices"), 1, "prices is not writable")
	wantFailure(t, member.Try("run", "-e", write, "hq", "notes"), 1, "members_write")
	wantText(t, hq.Run("exec", "--format", "csv", "SELECT count(*) AS n FROM notes"), "n\n0\n")
}
