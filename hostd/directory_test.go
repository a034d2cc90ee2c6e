//go:build wide

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

func TestZonesSplitGoGreyAndAreHandedBack(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	hq := f.Add("hq")
	depots := map[string]*hostdtest.Host{}
	zones := func() map[string]string {
		owners := map[string]string{}
		for _, row := range hostdtest.Rows[hostRow](hq, "hosts") {
			owners[row.Zone] = row.Name
		}
		return owners
	}
	for i := 1; i < 12; i++ {
		depot := f.Add(fmt.Sprint("depot-", i))
		depots[depot.Name] = depot
	}
	shop := f.Add("shop", hostdtest.DialOut())
	shop.Run("attach", "depot-7")
	for i := range 16 { // enough that every part of the space keeps one
		shop.Run("exec", fmt.Sprintf("CREATE TABLE t%d (n)", i))
	}
	findsAll := func(h *hostdtest.Host) {
		t.Helper()
		hostdtest.Eventually(t, h.Name+" finds every table", func() bool {
			return h.Try("run", "-e", `for i = 0, 15 do print(unpack(host.holding("t" .. i))) end`).Stdout == strings.Repeat("shop\n", 16)
		})
	}
	findsAll(hq)
	shop.Stop()

	owner := zones()["100"]
	newcomer := f.Add("newcomer")
	if now := zones(); owner == "" || now["1000"] != owner || now["1001"] != "newcomer" || now["100"] != "" {
		t.Errorf("%q had 100, and now the zones are %v", owner, now)
	}
	// It has never seen the shop online, so only the shop's home can tell it.
	if seen := hostSeenFrom(newcomer, "shop"); seen.Online || seen.Relay != "depot-7" {
		t.Errorf("the newcomer sees %+v", seen)
	}

	// Three grey zones leave one keeper of every record, and wall off the direct routes.
	now := zones()
	for _, zone := range []string{"1000", "101", "110"} {
		depots[now[zone]].Kill()
	}
	findsAll(newcomer)
	if seen := hostSeenFrom(hq, owner); seen.Online || seen.Zone != "1000" {
		t.Errorf("hq sees %+v", seen)
	}

	newcomer.Run("leave")
	hostdtest.Eventually(t, "the zone is handed back", func() bool { return zones()["100"] == owner })
	findsAll(hq)
}
