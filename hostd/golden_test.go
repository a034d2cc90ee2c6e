package main

import (
	"archive/zip"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// goldenHost is the directory of a host that was stopped with work in hand. Every later release must finish that work.
const goldenHost = "testdata/host-v1.zip"

var newGoldenHost = flag.Bool("new-golden-host", false, "write "+goldenHost+" again; never for a format that has been released")

// Each of these agents is suspended at its call for help, which is answered with 7.
var goldenAgents = map[string]struct{ source, want string }{
	"sort": {`
		local list, calls = {5, 3, 9, 1, 8, 2}, 0
		table.sort(list, function(a, b)
		  calls = calls + 1
		  if calls == 4 then print(agent.help("in sort")) end
		  return a < b
		end)
		return list`, "7\n[1,2,3,5,8,9]\n"},
	"pairs": {`
		local t, seen = {10, 20, z = 1, y = 2, x = 3}, {}
		for key in pairs(t) do
		  t[key], seen[#seen + 1] = nil, key
		  if key == "z" then seen[#seen + 1] = agent.help("in pairs") end
		end
		return seen, next(t)`, "[1,2,\"z\",7,\"y\",\"x\"]\nnull\n"},
	"rows": {`
		print("before")
		return pcall(coroutine.wrap(function()
		  local sum = 0
		  for row in db.rows("SELECT n FROM sales ORDER BY n") do
		    sum = sum + (row.n == 2 and agent.help("in a query") or row.n)
		  end
		  return sum, (agent.receive())
		end))`, "before\ntrue\n11\n{\"unread\":true}\n"},
}

const goldenSales = "CREATE TABLE sales (n INTEGER); INSERT INTO sales VALUES (1), (2), (3)"

func TestAHostOfFormatOneFinishesItsWork(t *testing.T) {
	t.Parallel()
	if *newGoldenHost {
		writeGoldenHost(t)
	}
	f := hostdtest.New(t)
	hq := f.Blank("hq")
	archive, err := zip.OpenReader(goldenHost)
	check(t, err)
	check(t, errors.Join(os.CopyFS(hq.Dir, archive), archive.Close()))
	hq.Configure(fmt.Sprintf("network.listen = %q", freeAddress(t)))
	hq.Start()

	stored := func(key string) string {
		return strings.TrimSpace(hq.Run("run", "-e", "print(store.get(...))", key))
	}
	for name, agent := range goldenAgents {
		id := stored(name)
		hq.Run("resume", id, "--value", "7")
		wantText(t, hq.Run("wait", id), agent.want)
	}

	viewed := func() string { return hq.Run("exec", "SELECT * FROM takings ORDER BY 1", "--format", "csv") }
	wantText(t, viewed(), "site,total\nhq,6\nshop,6\n")

	// The query has hq's part, and waits for the shop. Its successor is tagged as it was.
	shop := f.Enrol("shop", hostdtest.DialOut(), hostdtest.Replace("shop"))
	site, err := sitedb.Open(shop.Dir, sitedb.Config{})
	check(t, err)
	_, err = site.Exec(t.Context(), goldenSales+", (100)", func(*sitedb.Rows) error { return nil })
	check(t, errors.Join(err, site.Close()))
	shop.Start()
	wantText(t, hq.Run("wait", stored("query"), "--format", "csv"), "total\n112\n")
	wantText(t, hq.Run("run", "-e", `return host.list{tag = "north"}[1].name`), "\"shop\"\n")

	hq.Run("exec", "DELETE FROM sales WHERE n = 1")
	hq.Run("view", "sync", "takings")
	wantText(t, viewed(), "site,total\nhq,5\nshop,106\n")
}

func writeGoldenHost(t *testing.T) {
	f := hostdtest.New(t)
	hq, shop := f.Add("hq"), f.Add("shop", hostdtest.DialOut(), hostdtest.Tags("north"))
	hq.Run("exec", goldenSales)
	shop.Run("exec", goldenSales)
	hq.Run("tables", "split", "sales")
	hq.Run("view", "create", "takings", "SELECT _host AS site, sum(n) AS total FROM sales GROUP BY 1")
	shop.Stop()

	remember := func(key, id string) { hq.Run("run", "-e", "store.put(...)", key, id) }
	for name, agent := range goldenAgents {
		id := detach(hq, agent.source)
		awaitAgent(t, hq, id, "hq", "suspended")
		hq.Run("send", id, `{"unread": true}`)
		remember(name, id)
	}
	query := strings.TrimSpace(hq.Run("query", "--detach", "SELECT sum(n) AS total FROM sales"))
	hostdtest.Eventually(t, "hq has done its part", func() bool { return strings.Contains(hq.Run("progress", query), "done") })
	remember("query", query)
	hq.Stop()

	file, err := os.Create(goldenHost)
	check(t, err)
	archive := zip.NewWriter(file)
	check(t, errors.Join(archive.AddFS(os.DirFS(hq.Dir)), archive.Close(), file.Close()))
}

func freeAddress(t *testing.T) string {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	check(t, socket.Close())
	return socket.LocalAddr().String()
}
