package runtime_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
	"github.com/sojourn-agents/sojourn/vm"
)

// acknowledgeAll restarts hq, and leaves no earlier hop or message in doubt between it and the peers.
// Acknowledgements are lazy, but a new link starts with one.
func acknowledgeAll(f *fleettest.Fleet, peers ...string) (hq *runtime.Host) {
	for range 2 {
		f.Stop("hq")
		hq = f.Start("hq")
		for _, peer := range peers {
			f.Run("hq", `agent.go("`+peer+`") agent.go("hq")`)
		}
	}
	return hq
}

func TestARestoredHostHoldsItsAgents(t *testing.T) {
	f := fleet(t, "a")
	hq, ctx := f.Host("hq"), patient(t)
	const waiter = `agent.go("a") local ballast = ("x"):rep(1e6) return agent.receive(), #ballast`
	finished, unfinished := f.Launch("hq", waiter), f.Launch("hq", waiter)
	reaches(t, hq, finished, "a waiting")
	reaches(t, hq, unfinished, "a waiting")
	hq = acknowledgeAll(f, "a")
	f.Run("a", `store.put("k", "before") db.exec("create table t as select 1 x")`)
	var backup bytes.Buffer
	must(t, f.Host("a").Backup(ctx, &backup))
	f.Run("a", `store.put("k", "after") db.exec("update t set x = 2")`)
	must(t, hq.Send(ctx, finished, vm.Number(1)))
	result(t, f, "hq", finished)

	failsWith(t, runtime.Restore(f.Dir("a"), bytes.NewReader(backup.Bytes())), "another hostd")
	f.Stop("a")
	failsWith(t, runtime.Restore(f.Dir("a"), bytes.NewReader(backup.Bytes()[:backup.Len()-3])), "not a whole backup")
	must(t, runtime.Restore(f.Dir("a"), &backup))
	a := f.Start("a")
	_, err := a.Launch(ctx, runtime.Launch{})
	failsWith(t, err, "hostd recover")
	must(t, a.Recover())
	equal(t, f.Run("hq", `agent.go("a") return store.get("k"), db.query("select x from t")[1].x`), "\"before\"\n1")

	// The copy of the one that has ended is dropped; the other waits for an admin.
	reaches(t, hq, unfinished, "a revived")
	fleettest.Eventually(t, "one is left", func() bool { return len(a.Agents()) == 1 })
	must(t, hq.Resume(ctx, unfinished, "", vm.Nil))
	must(t, hq.Send(ctx, unfinished, vm.Number(2)))
	equal(t, result(t, f, "hq", unfinished), "2\n1000000")
}

func TestARolledBackHostIsRefused(t *testing.T) {
	f := fleet(t, "a")
	const visit = `agent.go("hq") store.put("visits", (store.get("visits") or 0) + 1) return store.get("visits")`
	equal(t, f.Run("a", visit), "1")
	f.Stop("a")
	image := filepath.Join(t.TempDir(), "image")
	must(t, os.CopyFS(image, os.DirFS(f.Dir("a"))))
	f.Start("a")
	equal(t, f.Run("a", visit), "2")
	f.Stop("a")
	must(t, os.RemoveAll(f.Dir("a")))
	must(t, os.Rename(image, f.Dir("a")))

	a := f.Start("a")
	id := f.Launch("hq", `agent.go("a") return "arrived"`)
	fleettest.Eventually(t, "both hosts say why", func() bool {
		const why = "a was restored from a backup or cloned"
		return strings.Contains(a.Trouble(), why) && strings.Contains(f.Host("hq").LinkProblems()["a"], why)
	})
	must(t, a.Recover())
	equal(t, f.Run("a", visit), "3")
	equal(t, result(t, f, "hq", id), `"arrived"`)
}

func TestRevokingAHostEndsTheWaitForItsAgents(t *testing.T) {
	f := fleet(t, "a")
	hq := f.Host("hq")
	parent := f.Launch("hq", `return agent.join(agent.spawn(function() agent.go("a") agent.sleep(3600) end))`)
	child := runtime.ID(strings.Replace(string(parent), "@", ".1@", 1))
	reaches(t, hq, child, "a sleeping")
	hq = acknowledgeAll(f, "a")
	f.Stop("a")
	leaver := f.Launch("hq", `agent.go("a", { timeout = 3600 })`)
	reaches(t, hq, leaver, "hq leaving")
	must(t, hq.Node().Revoke("a"))
	_, err := f.Wait("hq", leaver)
	failsWith(t, err, "revoked")
	reaches(t, hq, child, "a lost")
	must(t, hq.Kill(patient(t), child))
	equal(t, result(t, f, "hq", parent), "false\n\"lost with a, and killed by hq\"")
}

func TestARestoredHostRepeatsNoMail(t *testing.T) {
	f := fleet(t, "a")
	ctx := patient(t)
	reader := f.Launch("hq", `local first = agent.receive() agent.help("read") return first, agent.receive()`)
	reaches(t, f.Host("hq"), reader, "hq waiting")
	f.Stop("hq")
	f.Run("a", `agent.send("`+string(reader)+`", "once")`)
	var backup bytes.Buffer
	must(t, f.Host("a").Backup(ctx, &backup))
	hq := f.Start("hq")
	reaches(t, hq, reader, "hq suspended")
	f.Run("a", `agent.go("hq")`) // behind the news that the sender has ended

	f.Stop("a")
	must(t, runtime.Restore(f.Dir("a"), &backup))
	must(t, f.Start("a").Recover())
	f.Run("a", `agent.go("hq")`) // behind the outbox that came back
	must(t, hq.Send(ctx, reader, vm.String("next")))
	must(t, hq.Resume(ctx, reader, "", vm.Nil))
	equal(t, result(t, f, "hq", reader), "\"once\"\n\"next\"\n\"hq\"")
}

func TestARestoredHomeFindsItsAgentsAgain(t *testing.T) {
	f := fleet(t, "a", "b")
	hq, ctx := f.Host("hq"), patient(t)
	const mover = `agent.go("a") agent.receive() agent.go("b") return agent.receive()`
	moved, away := f.Launch("hq", mover), f.Launch("hq", mover)
	ended := f.Launch("hq", `agent.go("a") agent.receive()`)
	for _, id := range []runtime.ID{moved, away, ended} {
		reaches(t, hq, id, "a waiting")
	}
	hq = acknowledgeAll(f, "a")
	var backup bytes.Buffer
	must(t, hq.Backup(ctx, &backup))
	later := f.Launch("hq", `agent.go("b") return agent.receive()`)
	for _, id := range []runtime.ID{moved, away, ended} {
		must(t, hq.Send(ctx, id, vm.Number(1)))
	}
	result(t, f, "hq", ended)
	for _, id := range []runtime.ID{moved, away, later} {
		reaches(t, hq, id, "b waiting")
	}
	acknowledgeAll(f, "a", "b")

	f.Stop("b")
	f.Stop("hq")
	must(t, runtime.Restore(f.Dir("hq"), &backup))
	hq = f.Start("hq")
	must(t, hq.Recover())
	for _, id := range []runtime.ID{ended, away} {
		reaches(t, hq, id, "a unheard")
		must(t, hq.Kill(ctx, id))
		_, err := f.Wait("hq", id)
		failsWith(t, err, "killed by hq")
	}

	f.Start("b")
	for _, id := range []runtime.ID{moved, later} {
		reaches(t, hq, id, "b waiting")
		must(t, hq.Send(ctx, id, vm.Number(2)))
		equal(t, result(t, f, "hq", id), "2\n\"hq\"")
	}
	fleettest.Eventually(t, "the one that was written off is killed", func() bool {
		agents, unreachable := hq.FleetAgents(ctx)
		return unreachable == nil && !slices.ContainsFunc(agents, func(a runtime.Agent) bool { return a.ID == away })
	})
}

func TestKillingARevivedCopySparesItsTwin(t *testing.T) {
	f := fleet(t, "a")
	hq, ctx := f.Host("hq"), patient(t)
	id := f.Launch("hq", `agent.receive() agent.go("a") while not store.get("go on") do agent.sleep(0.02) end store.put("went on", true)`)
	reaches(t, hq, id, "hq waiting")
	hq = acknowledgeAll(f, "a")
	var backup bytes.Buffer
	must(t, hq.Backup(ctx, &backup))
	must(t, hq.Send(ctx, id, vm.Number(1)))
	reaches(t, hq, id, "a ")

	f.Stop("a")
	f.Stop("hq")
	must(t, runtime.Restore(f.Dir("hq"), &backup))
	hq = f.Start("hq")
	must(t, hq.Recover())
	reaches(t, hq, id, "hq revived")
	must(t, hq.Kill(ctx, id))
	f.Start("a")
	// Time for hq to hear of the twin and answer, which it does in order with the hop back.
	f.Run("a", `agent.sleep(0.3) agent.go("hq") agent.go("a") store.put("go on", true)`)
	fleettest.Eventually(t, "the twin goes on", func() bool { return f.Run("a", `return store.get("went on")`) == "true" })
}

func TestARestoredHomeAsksItsPeers(t *testing.T) {
	f := fleet(t, "a")
	hq, ctx := f.Host("hq"), patient(t)
	var backup bytes.Buffer
	must(t, hq.Backup(ctx, &backup))
	waiter := f.Launch("hq", `agent.go("a") return agent.receive()`)
	parent := f.Launch("hq", `agent.spawn(function() agent.go("a") agent.receive() agent.send(agent.parent(), 1) end) agent.receive()`)
	child := runtime.ID(strings.Replace(string(parent), "@", ".1@", 1))
	reaches(t, hq, waiter, "a waiting")
	reaches(t, hq, child, "a waiting")
	acknowledgeAll(f, "a")
	time.Sleep(100 * time.Millisecond) // for the last hop's acknowledgement, or a would call hq unasked

	f.Stop("hq")
	must(t, runtime.Restore(f.Dir("hq"), &backup))
	hq = f.Start("hq")
	must(t, hq.Recover())
	reaches(t, hq, waiter, "a waiting")
	must(t, hq.Send(ctx, waiter, vm.Number(2)))
	equal(t, result(t, f, "hq", waiter), "2\n\"hq\"")

	// The parent went down with the home, which learns of it only from the child's letter.
	reaches(t, hq, child, "a waiting")
	must(t, hq.Send(ctx, child, vm.Number(1)))
	reaches(t, hq, parent, " unheard")
	must(t, hq.Kill(ctx, parent))
	if listed, err := hq.Locate(ctx, parent); err != runtime.ErrUnknownAgent {
		t.Errorf("still listed: %v, %v", listed, err)
	}
}
