//go:build wide && linux

package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

func TestAgentsCrossNATsWithTheFounderDown(t *testing.T) {
	w := newInternet(t)
	hq, depot := w.listener("hq"), w.listener("depot", hostdtest.Admin())
	shop, van := w.behindNAT("shop"), w.behindNAT("van", hostdtest.Flags("--metered"))
	tour(t, shop, "van", "depot", "hq", "shop")
	tour(t, depot, "van", "shop")

	// The founder, which is both hosts' relay, loses power: not even its kernel answers.
	w.filter("hq", "drop")
	hq.Kill()
	tour(t, shop, "van", "depot", "van", "shop")
	if seen := hostSeenFrom(van, "shop"); seen.Relay != "depot" {
		t.Errorf("van sees %+v", seen)
	}
	if seen := hostSeenFrom(depot, "hq"); seen.Online || !strings.Contains(seen.Trouble, "nothing answers on UDP at 192.0.2.1:7400") {
		t.Errorf("depot sees %+v", seen)
	}
}

func TestAFifthOfAllPacketsAreLost(t *testing.T) {
	w := newInternet(t)
	w.listener("hq")
	w.filter("hq", "numgen random mod 100 lt 20 drop")
	shop := w.behindNAT("shop")
	w.behindNAT("van")
	for _, machine := range []string{"shop", "van"} {
		w.filter(machine, "numgen random mod 100 lt 20 drop")
	}
	got := shop.Run("run", "-e", `
		local ballast = {}
		for i = 1, 2000 do ballast[i] = math.random() end
		for _ = 1, 10 do
			for _, name in ipairs{"van", "hq", "shop"} do
				agent.go(name)
				store.put("visits", (store.get("visits") or 0) + 1)
			end
		end
		return store.get("visits"), #ballast`)
	if got != "10\n2000\n" {
		t.Errorf("got %q", got)
	}
}

func TestAPartitionHeals(t *testing.T) {
	w := newInternet(t)
	hq, depot := w.listener("hq"), w.listener("depot", hostdtest.Admin())
	shop, van := w.behindNAT("shop"), w.behindNAT("van")
	van.Run("attach", "depot")

	w.sh("core", "ip link add name east type bridge; ip link set east up; ip link set to-depot master east; ip link set to-van-nat master east")
	onlineAt := func(h *hostdtest.Host, want string) {
		t.Helper()
		w.eventually(h.Name+" takes "+want+" to be online", func() bool {
			return h.Run("run", "-e", `for _, h in ipairs(host.list()) do if h.online then print(h.name) end end`) == strings.ReplaceAll(want, " ", "\n")+"\n"
		})
	}
	onlineAt(shop, "hq shop")
	onlineAt(van, "depot van")
	tour(t, van, "depot")
	hq.Run("tag", "shop", "west")
	depot.Run("tag", "shop", "east")
	van.Run("exec", "create table stock(n)")
	waiting := strings.TrimSpace(shop.Run("run", "--detach", "-e", `agent.go("van") return host.name()`))

	w.sh("core", "ip link set to-depot master core; ip link set to-van-nat master core")
	if got := shop.Run("wait", waiting); got != "\"van\"\n" {
		t.Errorf("got %q", got)
	}
	onlineAt(shop, "depot hq shop van")
	w.eventually("both tags stand", func() bool { return fmt.Sprint(hostSeenFrom(van, "shop").Tags) == "[east west]" })
	w.eventually("shop finds the table", func() bool { return shop.Run("run", "-e", `return host.holding("stock")`) == "[\"van\"]\n" })
}

func TestAnAddressChangesInMidTransfer(t *testing.T) {
	w := newInternet(t)
	hq, laptop := w.listener("hq"), w.behindNAT("laptop")
	w.sh("laptop", "tc qdisc add dev wan root tbf rate 8mbit burst 32k latency 100ms")
	w.sh("laptop-nat", "tc qdisc add dev to-laptop root tbf rate 8mbit burst 32k latency 100ms")
	run := startJob(t, laptop.Command("run", "-e", `
		local ballast, sum = {}, 0
		for i = 1, 500000 do ballast[i] = math.random(); sum = sum + ballast[i] end
		agent.go("hq")
		for i = 1, #ballast do ballast[i] = 1 - ballast[i] end
		agent.go("laptop")
		for i = 1, #ballast do sum = sum - (1 - ballast[i]) end
		return math.abs(sum) < 0.001`))
	// Once on the way there, and once on the way back. Each time the laptop is
	// without a network for a moment.
	for i, counter := range []string{"tx_bytes", "rx_bytes"} {
		w.eventually("a megabyte has crossed", func() bool {
			var bytes int
			_, _ = fmt.Sscan(w.sh("laptop", "cat /sys/class/net/wan/statistics/%s", counter), &bytes)
			return bytes > 1<<20
		})
		w.sh("laptop", "ip address flush dev wan")
		time.Sleep(500 * time.Millisecond)
		w.sh("laptop", "ip address add 10.0.0.%d/24 dev wan; ip route add default via 10.0.0.1", 3+i)
	}
	if got := run.wait(); got.Status != 0 || got.Stdout != "true\n" {
		t.Errorf("got %+v", got)
	}
	if attachments := strings.Count(laptop.Log(), "attached"); attachments != 1 || strings.Contains(hq.Log(), "cannot reach") {
		t.Errorf("the link did not survive: %d attachments", attachments)
	}
}
