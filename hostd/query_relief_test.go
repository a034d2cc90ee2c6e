//go:build wide && unix

package main

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

const (
	priceList = `CREATE TABLE prices(n); INSERT INTO prices VALUES (1), (2)`
	priceSum  = `SELECT sum(n) AS sum FROM prices`

	// reliefPrelude has `run` print the manager's events. `gate` holds a task until its host's store has the key.
	reliefPrelude = `
		local function run(tasks)
			return require("relief").run(tasks, {on_event = function(e) print(e.kind .. " " .. e.task .. " " .. e.host) end})
		end
		local function gate(key, at)
			print("at the gate of " .. at)
			while not store.get(key) do agent.sleep(0.02) end
			print("through at " .. at)
			return at
		end
	`
)

// foundFarApart starts hq and a host named abroad, whose link is slow whichever of them dials.
func foundFarApart(t *testing.T, fleet *hostdtest.Fleet) (hq *hostdtest.Host) {
	home, abroad := netip.MustParseAddrPort(freeAddress(t)), netip.MustParseAddrPort(freeAddress(t))
	hq = fleet.Add("hq", slowFrom(t, abroad, home))
	fleet.Add("abroad", slowFrom(t, home, abroad))
	return hq
}

// slowFrom makes a host listen behind a proxy that delays the packets of one peer.
func slowFrom(t *testing.T, far, host netip.AddrPort) hostdtest.Option {
	listen := func() *net.UDPConn {
		socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		check(t, err)
		t.Cleanup(func() { _ = socket.Close() })
		return socket
	}
	each := func(socket *net.UDPConn, handle func([]byte, netip.AddrPort)) {
		for {
			packet := make([]byte, 2048)
			n, from, err := socket.ReadFromUDPAddrPort(packet)
			if err != nil {
				return
			}
			handle(packet[:n], from)
		}
	}
	front := listen()
	backs := map[netip.AddrPort]*net.UDPConn{}
	go each(front, func(packet []byte, peer netip.AddrPort) {
		back := backs[peer]
		if back == nil {
			back = listen()
			backs[peer] = back
			go each(back, func(reply []byte, _ netip.AddrPort) { _, _ = front.WriteToUDPAddrPort(reply, peer) })
		}
		var delay time.Duration
		if peer.Port() == far.Port() {
			delay = 300 * time.Millisecond
		}
		time.AfterFunc(delay, func() { _, _ = back.WriteToUDPAddrPort(packet, host) })
	})
	return hostdtest.Flags("--listen", host.String(), "--advertise", front.LocalAddr().String())
}

func TestRelief(t *testing.T) {
	t.Parallel()
	fleet := hostdtest.New(t)
	hq, a, b, c := fleet.Add("hq"), fleet.Add("a"), fleet.Add("b"), fleet.Add("c")
	launch := func(t *testing.T, lua string) *job { return startJob(t, hq.Command("run", "-e", reliefPrelude+lua)) }
	open := func(h *hostdtest.Host, key string) { h.Run("run", "-e", "store.put(..., true)", key) }
	finish := func(t *testing.T, j *job, want string) string {
		t.Helper()
		result := j.wait()
		wantFailure(t, result, 0)
		wantText(t, lastLine(result.Stdout), want)
		awaitTidy(t, hq, a, b, c)
		return result.Stdout
	}

	t.Run("the idle agent at the other copy takes over, and the suspended one is destroyed", func(t *testing.T) {
		j := launch(t, `local results = run {
			{hosts = {"c"}, run = agent.id},
			{hosts = {"b"}, run = agent.id},
			{hosts = {"a", "b"}, run = function(_, at)
				if at == "a" then gate("stuck", at) agent.help("stuck") end
				return agent.id()
			end}}
			return results[3] == results[2]`)
		j.await("done 1 c")
		j.await("done 2 b")
		open(a, "stuck")
		wantParts(t, finish(t, j, "true"), "help 3 a\ntakeover 3 b\ndone 3 b\n")
	})

	t.Run("every agent is blocked at once", func(t *testing.T) {
		finish(t, launch(t, `local function only_at(place, at)
				while at ~= place do agent.help("not here") end
				return at
			end
			return run {{hosts = {"a", "b"}, run = only_at, input = "b"}, {hosts = {"b", "a"}, run = only_at, input = "a"}}`), `["b","a"]`)
	})

	t.Run("silence counts as help, and a late answer does not count", func(t *testing.T) {
		open(b, "late")
		j := launch(t, `return run {{hosts = {"a", "b"}, run = gate, input = "late"}, {hosts = {"c"}, run = gate, input = "late"}}`)
		j.await("at the gate of a")
		check(t, syscall.Kill(a.PID(), syscall.SIGSTOP))
		j.await("done 1 b")
		check(t, syscall.Kill(a.PID(), syscall.SIGCONT))
		open(a, "late")
		j.await("through at a")
		open(c, "late")
		if log := finish(t, j, `["b","c"]`); strings.Count(log, "done 1") != 1 {
			t.Errorf("the task was not counted once:\n%s", log)
		}
	})

	t.Run("a draining site is relieved, or waited for", func(t *testing.T) {
		open(b, "drain")
		j := launch(t, `return run {{hosts = {"a", "b"}, run = gate, input = "drain"}}`)
		j.await("at the gate of a")
		a.Run("drain")
		finish(t, j, `["b"]`)

		j = launch(t, `return run {{hosts = {"a"}, run = host.name}}`)
		j.await("help 1 a")
		a.Run("drain", "--cancel")
		finish(t, j, `["a"]`)
	})
}

func TestTheNearestIdleAgentIsTold(t *testing.T) {
	t.Parallel()
	fleet := hostdtest.New(t)
	hq := foundFarApart(t, fleet)
	a := fleet.Add("a")
	fleet.Add("b")
	fleet.Add("near")
	// The far agent comes first by name and by task.
	j := startJob(t, hq.Command("run", "-e", reliefPrelude+`local results = run {
		{hosts = {"abroad"}, run = agent.id},
		{hosts = {"near"}, run = agent.id},
		{hosts = {"a", "b"}, run = function(_, at)
			if at == "a" then gate("stuck", at) agent.help("stuck") end
			return agent.id()
		end}}
		return results[3] == results[2]`))
	j.await("done 1 abroad")
	j.await("done 2 near")
	a.Run("run", "-e", `store.put("stuck", true)`)
	wantText(t, lastLine(j.wait().Stdout), "true")
}

func TestAQueryWaitsHalfAMinuteByDefault(t *testing.T) {
	t.Parallel()
	fleet := hostdtest.New(t)
	hq, shop := fleet.Add("hq"), fleet.Add("shop")
	shop.Run("exec", priceList)
	hq.Run("tables", "split", "prices", "--on", "shop")
	shop.Stop()
	began := time.Now()
	wantFailure(t, hq.Try("query", priceSum), 1, "no answer from shop")
	if waited := time.Since(began); waited < 29*time.Second || waited > 50*time.Second {
		t.Errorf("it waited %v", waited)
	}
}

func TestQueriesOfALockedDatabase(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "till.db")
	application := exec.Command(need(t, "sqlite3"), "-cmd", ".timeout 60000", path)
	input, err := application.StdinPipe()
	check(t, err)
	running := startJob(t, application)
	tell := func(sql, done string) {
		_, err := io.WriteString(input, fmt.Sprintf("%s; SELECT '%s';\n", sql, done))
		check(t, err)
		running.await(done)
	}
	tell(priceList+"; CREATE TABLE sales(n)", "made")
	fleet := hostdtest.New(t)
	hq, till := fleet.Add("hq"), fleet.Add("till", hostdtest.Flags("--database", path))
	hq.Run("exec", priceList)
	hq.Run("tables", "copied", "prices")
	hq.Run("tables", "split", "sales")

	tell("PRAGMA locking_mode = EXCLUSIVE; INSERT INTO sales VALUES (7)", "shut")
	waiting, impatient := startJob(t, hq.Command("query", "--format", "csv", "--timeout", "5m", "SELECT n FROM sales")),
		startJob(t, hq.Command("query", "--timeout", "1s", "SELECT n FROM sales"))
	task := hostdtest.Rows[taskRow](till, "query", "--explain", "--analyze", priceSum)[0]
	wantText(t, task.Site+" "+task.State, "hq done")
	wantParts(t, task.Takeovers, "took over at hq", "at till (the database is locked")
	wantFailure(t, impatient.wait(), 1, "no answer from till", "locked")
	tell("PRAGMA locking_mode = NORMAL; SELECT * FROM sales", "free")
	wantText(t, waiting.wait().Stdout, "n\n7\n")
	awaitTidy(t, hq, till)
}

func TestCopiesAreChosenByDistanceAndLoad(t *testing.T) {
	t.Parallel()
	fleet := hostdtest.New(t)
	hq := foundFarApart(t, fleet) // by name the far one would come first
	near := []*hostdtest.Host{fleet.Add("b"), fleet.Add("c")}
	hq.Run("exec", "--on", "abroad,b,c", priceList)
	hq.Run("tables", "copied", "prices", "--primary", "b")
	chosen := func() string {
		return hostdtest.Rows[taskRow](hq, "query", "--no-cache", "--explain", "--analyze", priceSum)[0].Site
	}
	for i, busy := range near {
		crowd := detach(busy, `for _ = 1, 40 do agent.spawn(function() while true do end end) end agent.receive()`)
		streak := 0
		hostdtest.Eventually(t, "the near copy with no load is chosen", func() bool {
			if streak++; chosen() != near[1-i].Name {
				streak = 0
			}
			return streak == 5
		})
		busy.Run("kill", crowd)
	}
}
