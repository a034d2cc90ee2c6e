package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// These are the four bad days of docs/operations.md.

// countVisit counts a visit in the store of the named host, and returns the count.
func countVisit(from *hostdtest.Host, host string) string {
	return from.Run("run", "-e", `agent.go(...) store.put("visits", (store.get("visits") or 0) + 1) return store.get("visits")`, host)
}

func backUp(t *testing.T, h *hostdtest.Host) string {
	file := filepath.Join(t.TempDir(), h.Name+".backup")
	h.Run("backup", file)
	return file
}

// restore replaces the host's directory with a backup.
func restore(t *testing.T, h *hostdtest.Host, file string) {
	h.Kill()
	check(t, os.RemoveAll(h.Dir))
	h.Run("restore", file)
}

func TestAShopsDiskDies(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	hq, shop := f.Add("hq"), f.Add("shop", hostdtest.DialOut(), hostdtest.Tags("north"))
	countVisit(hq, "shop")
	shop.Kill()

	fresh := f.Add("shop", hostdtest.DialOut(), hostdtest.Replace("shop"))
	wantText(t, countVisit(hq, "shop"), "1\n")
	wantText(t, fresh.Run("run", "-e", `agent.go("hq") return host.list{tag = "north"}[1].name`), "\"shop\"\n")
}

func TestAShopIsRestoredFromLastWeek(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	hq, shop := f.Add("hq"), f.Add("shop")
	shop.Run("exec", "CREATE TABLE sales (n); INSERT INTO sales VALUES (1)")
	countVisit(hq, "shop")
	payment := detach(shop, `agent.receive() agent.go("hq") store.put("paid", (store.get("paid") or 0) + 1)`)
	file := backUp(t, shop)
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the backup is not private: %v, %v", info, err)
	}
	wantFailure(t, shop.Try("backup", t.TempDir()), 2, "not a file")
	wantFailure(t, shop.Try("restore", file), 1, shop.Dir)

	shop.Run("send", payment, "true")
	shop.Run("wait", payment)
	shop.Run("exec", "INSERT INTO sales VALUES (2)")
	wantText(t, countVisit(hq, "shop"), "2\n")

	restore(t, shop, file)
	shop.Start()
	wantParts(t, shop.Run("status"), "recover")
	shop.Run("recover")
	awaitAgent(t, shop, payment, "shop", "revived")
	shop.Run("kill", payment)
	wantText(t, countVisit(hq, "shop"), "2\n")
	wantText(t, shop.Run("run", "-e", `local n = #db.query("SELECT * FROM sales") agent.go("hq") return n, store.get("paid")`), "1\n1\n")
}

func TestABrokenBackupRestoresNothing(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	whole, err := os.ReadFile(backUp(t, f.Add("hq")))
	check(t, err)
	target := f.Blank("hq")
	for _, broken := range []string{"", "not a backup", string(whole[:len(whole)/2]), string(whole[:len(whole)-1])} {
		wantFailure(t, target.Pipe(broken, "restore", "-"), 1, "backup")
	}
	wantFailure(t, target.Pipe(string(whole), "restore", "-"), 0)
}

func TestAnSDCardIsCloned(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	hq, shop := f.Add("hq"), f.Add("shop", hostdtest.DialOut())
	countVisit(shop, "hq")
	shop.Stop()
	clone := f.Blank("clone")
	output(t, exec.Command(need(t, "cp"), "-a", shop.Dir, clone.Dir))
	shop.Start()
	wantText(t, countVisit(shop, "hq"), "2\n")

	clone.Start()
	startJob(t, clone.Command("run", "-e", `agent.go("hq") store.put("visits", 1000)`))
	hostdtest.Eventually(t, "the clone is told", func() bool { return strings.Contains(clone.Run("status"), "recover") })
	clone.Stop()
	wantText(t, countVisit(shop, "hq"), "3\n")

	second := f.Add("shop-2", hostdtest.DialOut())
	wantText(t, countVisit(second, "hq"), "4\n")
	wantText(t, countVisit(hq, "shop"), "1\n")
}

func TestHQIsLost(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	hq, deputy, shop := f.Add("hq"), f.Add("deputy", hostdtest.Admin()), f.Add("shop", hostdtest.DialOut())
	countVisit(shop, "hq")
	file := backUp(t, hq)
	countVisit(shop, "hq")
	hq.Kill()

	wantText(t, countVisit(deputy, "shop"), "1\n")
	late := f.Blank("late")
	late.Run("join", "late", deputy.Run("invite"))
	late.Start()

	restore(t, hq, file)
	hq.Run("recover")
	hq.Start()
	wantText(t, countVisit(shop, "hq"), "2\n")
	wantText(t, countVisit(late, "hq"), "3\n")

	hq.Kill()
	fresh := f.Blank("hq")
	fresh.Run("join", "hq", deputy.Run("invite", "--admin", "--replace", "hq"), "--listen", "127.0.0.1:0")
	fresh.Start()
	wantText(t, countVisit(fresh, "shop"), "2\n")
}
