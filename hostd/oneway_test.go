//go:build wide && linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// curl gives the body and then the status.
func (w *internet) curl(machine, arguments string) string {
	w.Helper()
	need(w.T, "curl")
	return w.sh(machine, "curl --silent --show-error --noproxy '*' --write-out '%%{http_code}' %s", arguments)
}

func TestListenersThatCannotSendHearTheBroadcast(t *testing.T) {
	const (
		group  = "239.74.0.1:7401"
		prices = "SELECT id, label FROM prices" // about 100 packets
	)
	w := newInternet(t)
	onWAN := hostdtest.Set("broadcast.interface", `"wan"`)
	hq := w.listener("hq", onWAN, hostdtest.Set("broadcast.send", fmt.Sprintf(`[%q, "192.0.2.2:7402"]`, group)),
		hostdtest.Set("broadcast.always", fmt.Sprintf("[%q]", prices)),
		hostdtest.Set("broadcast.period", `"200ms"`), hostdtest.Set("broadcast.rate", `"1 MiB"`))
	hq.Run("exec", "CREATE TABLE prices(id INTEGER PRIMARY KEY, label TEXT)")

	var listeners []*hostdtest.Host
	for _, l := range []struct{ name, address string }{{"buoy", ":7402"}, {"ship", group}, {"rig", group}} {
		w.publicMachine(l.name)
		h := w.Enrol(l.name, w.on(l.name), hostdtest.DialOut(), onWAN, hostdtest.Set("broadcast.listen", fmt.Sprintf("%q", l.address)))
		// Not even ARP or IGMP gets out, and a fifth of what comes in is lost.
		w.sh(l.name, `nft 'add table netdev mute; add chain netdev mute out { type filter hook egress device wan priority 0; policy drop; }'`)
		w.filter(l.name, "iifname wan numgen random mod 100 lt 20 drop")
		h.Start("--http", "9000")
		listeners = append(listeners, h)
	}
	w.sh("hq", "ip neighbour replace 192.0.2.2 lladdr %s dev wan", strings.TrimSpace(w.sh("buoy", "cat /sys/class/net/wan/address")))
	sent := func(h *hostdtest.Host) string {
		return w.sh("core", "cat /sys/class/net/to-%s/statistics/rx_packets", h.Name)
	}
	before := map[*hostdtest.Host]string{}
	for _, h := range listeners {
		before[h] = sent(h)
	}

	for range 2 {
		hq.Run("exec", `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100)
			REPLACE INTO prices SELECT i, hex(randomblob(1000)) FROM n`)
		want := hq.Run("exec", "--format", "csv", prices)
		for _, h := range listeners {
			w.eventually(h.Name+" hears the prices", func() bool {
				return len(hostdtest.Rows[hotRow](h, "hot")) > 0 && h.Run("query", "--format", "csv", "--max-age", "1m", prices) == want
			})
		}
	}
	for _, h := range listeners {
		wantText(t, sent(h), before[h])
		if dropped := metric(t, w.curl(h.Name, "127.0.0.1:9000/metrics"), "broadcast_packets_dropped_total"); dropped > 0 {
			t.Errorf("%s refused %v genuine packets", h.Name, dropped)
		}
	}

	// The network now delivers to the buoy packets that were altered on the way.
	w.sh("buoy", "nft add rule ip fault in udp dport 7402 @th,800,32 set 0x12345678 udp checksum set 0")
	hq.Run("exec", "DELETE FROM prices")
	w.eventually("the buoy drops them", func() bool {
		return metric(t, w.curl("buoy", "127.0.0.1:9000/metrics"), "broadcast_packets_dropped_total") > 100
	})
	wantParts(t, listeners[0].Run("query", "--format", "csv", "--max-age", "5m", prices), "\n100,")
}

func TestThePageNeedsATokenOffLoopback(t *testing.T) {
	w := newInternet(t)
	w.publicMachine("hq")
	w.publicMachine("viewer")
	hq := w.Enrol("hq", w.on("hq"))
	hq.Start("--http", "0.0.0.0:9000")
	token, err := os.ReadFile(filepath.Join(hq.Dir, "http.token"))
	check(t, err)
	for _, path := range []string{"/", "/state", "/metrics"} {
		if got := w.curl("viewer", "192.0.2.1:9000"+path); !strings.HasSuffix(got, "401") {
			t.Errorf("%s without the token: %.200s", path, got)
		}
	}
	wantParts(t, w.curl("viewer", "--oauth2-bearer "+strings.TrimSpace(string(token))+" 192.0.2.1:9000/metrics"), `sojourn_host_info{name="hq"`)
	if strings.Contains(hq.Log(), strings.TrimSpace(string(token))) {
		t.Error("the token is in the log")
	}
}
