package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

type hostRow struct {
	Name, Role, Relay, Zone, Trouble string
	Online                           bool
	Tags                             []string
}

func hostSeenFrom(h *hostdtest.Host, name string) hostRow {
	for _, row := range hostdtest.Rows[hostRow](h, "hosts") {
		if row.Name == name {
			return row
		}
	}
	return hostRow{}
}

func TestAFleetGrowsAndShrinks(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	hq := f.Add("hq")
	depot := f.Add("depot", hostdtest.Tags("north"))

	token := hq.Run("invite")
	if strings.Count(token, "\n") != 1 || strings.Contains(token, " ") {
		t.Fatalf("invite printed more than a token: %q", token)
	}
	laptop := f.Blank("laptop")
	wantFailure(t, laptop.Pipe(token, "join", "laptop", "-"), 0)
	laptop.Run("join", "laptop", token)
	wantFailure(t, f.Blank("thief").Try("join", "thief", token), 1, "used")
	wantFailure(t, depot.Try("invite"), 1, "admin")
	laptop.Start()

	hq.Run("tag", "depot", "cold", "big")
	hq.Run("tag", "--remove", "depot", "north")
	wantFailure(t, hq.Try("tag", "dpot", "x"), 1, `did you mean "depot"`)
	if row := hostSeenFrom(hq, "depot"); !row.Online || row.Role != "member" || !slices.Equal(row.Tags, []string{"big", "cold"}) {
		t.Errorf("depot is listed as %+v", row)
	}

	laptop.Run("attach", "depot")
	hostdtest.Eventually(t, "hq sees the laptop at depot", func() bool { return hostSeenFrom(hq, "laptop").Relay == "depot" })
	wantText(t, hq.Run("run", "-e", `agent.go("laptop") return host.name()`), "\"laptop\"\n")

	id := detach(depot, "agent.receive()")
	wantFailure(t, depot.Try("leave", "--timeout", "0s"), 1, "has not left")
	depot.Run("kill", id)
	depot.Run("leave")
	hostdtest.Eventually(t, "depot's daemon stops", func() bool { return strings.Contains(depot.Log(), "stopped") })
	hq.Run("revoke", "laptop")
	hostdtest.Eventually(t, "hq is alone", func() bool { return len(hostdtest.Rows[hostRow](hq, "hosts")) == 1 })
	wantFailure(t, hq.Try("run", "-e", `agent.go("laptop")`), 1, "revoked")
}

func TestServe(t *testing.T) {
	t.Parallel()
	h := hostdtest.New(t).Enrol("hq", hostdtest.Set("log.format", `"json"`))
	long := filepath.Join(filepath.Dir(h.Dir), strings.Repeat("a long name ", 12), "hq")
	check(t, os.MkdirAll(filepath.Dir(long), 0o700))
	check(t, os.Rename(h.Dir, long))
	h.Dir = long

	waiting := startJob(t, h.Command("status", "--wait", "1m", "--format", "csv"))
	h.Start()
	wantParts(t, waiting.wait().Stdout, "hq,serving,admin,127.0.0.1:")
	wantFailure(t, h.Try("serve"), 1, "another hostd is using")
	h.Run("status")
	h.Kill()
	wantFailure(t, h.Try("status"), 1, "not serving")
	h.Start()
	h.Stop()

	var messages []string
	for line := range strings.Lines(h.Log()) {
		var record struct{ Msg string }
		check(t, json.Unmarshal([]byte(line), &record))
		messages = append(messages, record.Msg)
	}
	if !slices.Contains(messages, "serving") || messages[len(messages)-1] != "stopped" {
		t.Errorf("the log says %q", messages)
	}
}
