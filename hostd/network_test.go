package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// tour sends an agent along a route, and checks that it was at each host.
func tour(t *testing.T, from *hostdtest.Host, route ...string) {
	t.Helper()
	got := from.Run(append([]string{"run", "-e", `for _, name in ipairs{...} do agent.go(name) print(host.name()) end`}, route...)...)
	if !slices.Equal(strings.Fields(got), route) {
		t.Errorf("from %s the agent went to %q, not %v", from.Name, got, route)
	}
}

func TestAFleetOutlivesItsFounder(t *testing.T) {
	t.Parallel()
	fleet := hostdtest.New(t)
	hq, depot := fleet.Add("hq"), fleet.Add("depot", hostdtest.Admin())
	shop, laptop := fleet.Add("shop", hostdtest.DialOut(), hostdtest.Tags("shop")), fleet.Add("laptop", hostdtest.DialOut(), hostdtest.Flags("--metered"))
	shop.Run("exec", "create table orders(id)")
	hq.Run("tag", "shop", "north")
	wantText(t, fmt.Sprint(hostSeenFrom(laptop, "shop"), hostSeenFrom(laptop, "depot")), "{shop member hq   true [north shop]} {depot admin  1  true []}")

	// A result finds a client that has moved.
	id := strings.TrimSpace(laptop.Run("run", "--detach", "-e", `agent.go("shop") local word = agent.receive() agent.go("laptop") return word`))
	laptop.Run("attach", "depot")
	hq.Run("send", id, `"found"`)
	if got := laptop.Run("wait", id); got != "\"found\"\n" {
		t.Errorf("got %q", got)
	}

	hq.Kill()
	tour(t, laptop, "shop", "depot", "laptop")
	hostdtest.Eventually(t, "the directory answers", func() bool {
		return laptop.Try("run", "-e", `return host.holding("orders")`).Stdout == "[\"shop\"]\n"
	})
	if seen := hostSeenFrom(shop, "hq"); seen.Online || !strings.Contains(seen.Trouble, "nothing answers on UDP") {
		t.Errorf("shop sees %+v", seen)
	}

	rebuilt := fleet.Blank("shop")
	rebuilt.Run("join", "shop", strings.TrimSpace(depot.Run("invite", "--replace", "shop")), "--wait", "10s")
	rebuilt.Start()
	tour(t, laptop, "shop")
	hostdtest.Eventually(t, "the old shop knows", func() bool { return strings.Contains(shop.Log(), "no longer a member") })

	depot.Run("revoke", "hq")
	rebuilt.Run("leave")
	if got := fmt.Sprint(hostdtest.Rows[hostRow](depot, "hosts")); got != "[{depot admin  *  true []} {laptop member depot   true []}]" {
		t.Errorf("depot sees %s", got)
	}
}
