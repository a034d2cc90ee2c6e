//go:build wide && linux

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

func TestWhereAHostLives(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	initIn := func(want string, environment []string, flags ...string) {
		t.Helper()
		environment = append([]string{"HOME=" + root, "XDG_DATA_HOME=", "SOJOURN_DIR="}, environment...)
		said := output(t, commandIn(root, environment, hostdtest.Binary(t), append([]string{"init", "hq"}, flags...)...))
		wantParts(t, said, " in "+filepath.Join(root, want)+", at 127.0.0.1:", "Only this machine")
	}
	initIn(".local/share/sojourn", nil)
	initIn("data/sojourn", []string{"XDG_DATA_HOME=" + root + "/data"})
	initIn("variable", []string{"SOJOURN_DIR=variable"})
	initIn("flag", []string{"SOJOURN_DIR=variable"}, "--dir", "flag")

	h := hostdtest.New(t).Add("hq", hostdtest.Flags("--advertise", "127.0.0.2:7411"))
	wantParts(t, h.Run("status"), "127.0.0.2:7411")
	for _, name := range []string{".", "run", "run/hostd.sock", "identity", "hostd.toml"} {
		if info, err := os.Stat(filepath.Join(h.Dir, name)); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is open to others: %v, %v", name, info, err)
		}
	}
	h.Stop()
	check(t, os.Remove(configPath(h.Dir)))
	wantFailure(t, h.Try("serve"), 1, "hostd.toml is missing", "127.0.0.2:7411")
}

func TestTokensGrantWhatTheySay(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	hq := f.Add("hq")
	brief, double := hq.Run("invite", "--expires", "1ms"), hq.Run("invite", "--uses", "2", "--tag", "shop", "--tag", "north", "--admin")
	wantFailure(t, f.Blank("late").Try("join", "late", brief), 1, "expired")
	f.Blank("first").Run("join", "first", double)

	hq.Stop()
	second := f.Blank("second")
	wantFailure(t, second.Try("join", "second", double), 1, "nothing answers on UDP")
	waiting := startJob(t, second.Command("join", "second", double, "--wait", "1m", "--metered"))
	time.Sleep(300 * time.Millisecond) // for it to be refused at least once
	hq.Start()
	wantFailure(t, waiting.wait(), 0, "Joined as second")
	wantFailure(t, f.Blank("third").Try("join", "third", double), 1, "used")

	if c, err := readConfig(second.Dir); err != nil || !c.Network.Metered || c.Network.Listen != "" {
		t.Errorf("second has %+v, %v", c.Network, err)
	}
	if seen := hostSeenFrom(hq, "second"); seen.Role != "admin" || strings.Join(seen.Tags, " ") != "north shop" || !strings.Contains(seen.Trouble, "never connected") {
		t.Errorf("hq sees %+v", seen)
	}
	hq.Stop()
	second.Start()
	wantFailure(t, second.Try("status"), 0, "not attached")
}

func TestRoles(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	hq, deputy, member := f.Add("hq"), f.Add("deputy", hostdtest.Admin(), hostdtest.DialOut()), f.Add("member")
	f.Enrol("spare")
	hq.Run("exec", "CREATE TABLE stock (n); INSERT INTO stock VALUES (5)")
	wantText(t, member.Run("run", "-e", `agent.go("hq") store.put("k", 7) return store.get("k")`), "7\n")
	wantText(t, member.Run("query", "--format", "csv", "SELECT n FROM stock"), "n\n5\n")

	const write = `db.exec("UPDATE stock SET n = n + 1")`
	wantFailure(t, hq.Try("run", "-e", `agent.go("member") agent.go("hq") `+write), 1, "member")
	others := detach(hq, "agent.receive()")
	for _, deed := range [][]string{
		{"exec", "--on", "hq", "UPDATE stock SET n = n + 1"},
		{"run", "-e", `agent.go("hq") ` + write},
		{"tables", "split", "stock"},
		{"view", "create", "units", "SELECT sum(n) AS n FROM stock"},
		{"invite"},
		{"tag", "spare", "old"},
		{"revoke", "spare"},
		{"suspend", others},
		{"move", others, "deputy"},
		{"kill", others},
	} {
		if got := member.Try(deed...); got.Status != 1 || !strings.Contains(got.Stdout+got.Stderr, "admin") {
			t.Errorf("a member's %q gave %+v", deed, got)
		}
		deputy.Run(deed...)
	}
	wantText(t, hq.Run("exec", "--format", "csv", "SELECT n FROM stock"), "n\n7\n")
}
