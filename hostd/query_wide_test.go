//go:build wide && linux

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

func TestAnAgentOnAKilledHostIsRelieved(t *testing.T) {
	s := newShops(t)
	const slow = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 3000000)
		SELECT count(*) FROM products, n WHERE (id + i) % 3 = 0`
	analysis := startJob(t, s.hq.Command("query", "--explain", "--analyze", slow))
	var victim *hostdtest.Host
	hostdtest.Eventually(t, "a task agent is at work", func() bool {
		for _, shop := range []*hostdtest.Host{s.a, s.b} {
			for _, agent := range hostdtest.Rows[agentRow](shop, "ps") {
				if agent.Name == "query" && agent.State == "running" {
					victim = shop
				}
			}
		}
		return victim != nil
	})
	victim.Kill()
	result := analysis.wait()
	wantFailure(t, result, 0)
	wantParts(t, result.Stdout, "took over at", " at "+victim.Name+" (unreachable", "1 row in")
	victim.Start()
	s.tidy()
}

func TestTenMillionRowsStreamInBoundedMemory(t *testing.T) {
	s := newShops(t)
	const sql = `SELECT o.id, o.note, o.total, p.id * o.id, hex(o.note) FROM orders o JOIN orders p ON p._host = o._host AND (p.id - 1) % 10000 < 500`
	p := openPane(t, fmt.Sprintf("%s --dir %s query --format csv '%s' | wc -l", hostdtest.Binary(t), s.hq.Dir, sql))
	hostdtest.Eventually(t, "the meter counts rows", func() bool { return strings.Contains(p.screen(), "answering: ") })
	p.press("10000001\nended with 0")
	for _, h := range []*hostdtest.Host{s.hq, s.a, s.b} {
		if peak := h.Usage().Peak >> 20; peak > 200 {
			t.Errorf("%s grew to %d MiB", h.Name, peak)
		}
	}
	s.tidy()
}
