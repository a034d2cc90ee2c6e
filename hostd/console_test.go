package main

import (
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

func TestConsoleEntries(t *testing.T) {
	want := []string{
		"x\n", "x +\n1\n", "function f()\n  return 1\nend\n", "s = [[\n]]\n", "x = = 1\n", ".ps --all\n",
		"SELECT 1\n", "select('#', 1)\n", "select a\nfrom t\nwhere b =\n2\n", "limit = 3\n",
		"t = {\n1,\n} -- a,\n", ".run f.lua a,\n", "SELECT 1" + strings.Repeat(" + 1", 600) + ";\n",
		"WITH t AS (\nSELECT 'a\nb')\nSELECT * FROM t;\n", "if x then",
	}
	var got []string
	for read := readPipe(t.Context(), strings.NewReader(strings.Join(want, ""))); ; {
		entry, err := read()
		if err != nil {
			break
		}
		got = append(got, entry)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	for entry, want := range map[string]bool{
		"select * from t": true, "Select (1)": true, "select(2, f())": false, "with = 1": false, "selection": false,
	} {
		if isSQL(entry) != want {
			t.Errorf("isSQL(%q) is not %v", entry, want)
		}
	}
}

func TestConsoleFromAPipe(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	hq, shop := f.Add("hq", hostdtest.Set("limits.agent_size", `"1 MiB"`), hostdtest.Set("limits.agent_memory", `"16 MiB"`)), f.Add("shop")
	shop.Run("exec", "CREATE TABLE t (a, b); INSERT INTO t VALUES (1, 'x'), (22, NULL)")

	got := hq.Pipe(`local n = 41
co = coroutine.wrap(function()
  for i = 1, 3 do coroutine.yield(i) end
end)
co()
agent.send(agent.id(), "mail")
agent.go("shop")
n + 1, co(), host.name()
error("oops")
db.query("SELECT * FROM t")
{1, "two", k = {n}}
type, pairs, next = nil
(agent.receive())
.nonsense
.exec
DELETE FROM t
= {{name = "a", tags = {"b", "c"}}}
.home
host.name()
.quit
"never"
`, "console")
	wantText(t, got.Stdout, "1\ntrue\n42\t2\tshop\n a  b\n--  -\n 1  x\n22\n{1, \"two\", k = {41}}\nmail\nname  tags\n----  ----\na     b,c\nhq\n")
	wantFailure(t, got, 1, "oops", "no command .nonsense", "is the console's", "db.exec", "4 lines failed")
	wantParts(t, hq.Pipe(".hosts --format csv\n.help\n", "console").Stdout, "shop,true", ".inspect")
	hostdtest.Eventually(t, "the consoles' agents are gone", func() bool { return len(hostdtest.Rows[agentRow](hq, "ps")) == 0 })

	t.Run("its variables outgrow the limits", func(t *testing.T) {
		got := hq.Pipe(`n, t = 1, {}
big = ("x"):rep(2e6)
n, big
huge = {} while true do huge[#huge + 1] = {"item " .. #huge, 0.1, 0.2, 0.3, 0.4} end
n, huge
t.big = ("x"):rep(2e6)
n
`, "console")
		wantText(t, got.Stdout, "1\tnil\n1\tnil\nnil\n")
		wantFailure(t, got, 1, "limits.agent_size", "dropped: big\n", "limits.agent_memory", "dropped: huge\n", "dropped: n, t\n")

		id := detach(hq, `agent.receive() big = ("x"):rep(2e6) while true do pcall(agent.sleep, 1) end`)
		hq.Run("send", id, "true")
		awaitAgent(t, hq, id, "hq", "running")
		hq.Run("kill", id, "--timeout", "30s")
	})

	t.Run("its host is drained, and goes away", func(t *testing.T) {
		cmd := hq.Command("console")
		keys, err := cmd.StdinPipe()
		check(t, err)
		console := startJob(t, cmd)
		enter := func(lines string) {
			_, err := io.WriteString(keys, lines)
			check(t, err)
		}
		enter("n = 7 agent.go('shop') print('arrived')\n")
		console.await("arrived")
		shop.Run("drain")
		hostdtest.Eventually(t, "the console has left", func() bool { return !strings.Contains(hq.Run("ps"), "shop") })
		enter("n .. ' at ' .. host.name()\n")
		console.await("7 at hq\n")
		shop.Run("drain", "--cancel")
		enter("agent.go('shop')\n")
		console.await("true")
		shop.Stop()
		enter("1\n")
		console.await("shop is out of reach")
		enter(".home\ntostring(n) .. ' at ' .. host.name()\n")
		console.await("nil at hq\n")
	})
}
