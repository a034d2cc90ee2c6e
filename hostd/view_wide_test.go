//go:build wide && linux

package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

func init() { viewKills = 24 }

func TestViewSurvivesPartitions(t *testing.T) {
	w := newInternet(t)
	hosts := withSalesView(w.listener("hq"), w.listener("depot"), w.listener("shop-1"), w.behindNAT("shop-2"))
	hq, shop := hosts[0], hosts[3]
	finish := writeEverywhere(t, hosts)

	// With one shop cut off, the other's changes still arrive, and the list names the one.
	hq.Run("view", "create", "marked", "SELECT o._host AS shop FROM orders o JOIN products p ON p.id = o.product WHERE o.id = 1000")
	heal := w.filter("shop-1", "drop")
	shop.Run("exec", "INSERT INTO orders VALUES (1000, 1, 1)")
	w.eventually("the change arrives", func() bool { return strings.Contains(hq.Run("exec", "SELECT * FROM marked"), "shop-2") })
	w.eventually("the shop is named", func() bool {
		return strings.Contains(hq.Run("exec", "SELECT source FROM _view_sources WHERE state = 'offline'"), "shop-1")
	})
	heal()

	for _, cut := range [][2]string{{"hq", "drop"}, {"depot", "ip saddr 192.0.2.3 drop"}, {"shop-2", "drop"}, {"hq", "numgen random mod 100 lt 30 drop"}} {
		heal := w.filter(cut[0], cut[1])
		time.Sleep(2 * time.Second)
		heal()
	}
	finish()
	wantSalesRight(t, hq)
}

func TestViewSurvivesBadDays(t *testing.T) {
	t.Parallel()
	fleet := hostdtest.New(t)
	hosts := withSalesView(fleet.Add("hq"), fleet.Add("depot"), fleet.Add("shop-1"), fleet.Add("shop-2", hostdtest.DialOut()))
	hq, shop := hosts[0], hosts[2]
	sell := func(at *hostdtest.Host) {
		t.Helper()
		const sql = "INSERT INTO orders SELECT max(id) + 1, 1, sum(quantity) FROM orders"
		output(t, exec.Command(need(t, "sqlite3"), "-cmd", ".timeout 20000", filepath.Join(at.Dir, "site.db"), sql))
		wantSalesRight(t, hq)
	}
	for _, h := range []*hostdtest.Host{shop, hq} {
		t.Log(h.Name, "is restored from a backup")
		file := backUp(t, h)
		sell(shop)
		restore(t, h, file)
		h.Run("recover")
		h.Start()
		wantSalesRight(t, hq)
		sell(shop)
	}

	t.Log("a shop's disk dies")
	shop.Kill()
	shop = fleet.Add("shop-1", hostdtest.Replace("shop-1"))
	shop.Run("exec", viewOrders)
	sell(shop)

	t.Log("a shop leaves, and takes nothing of the view with it")
	shop.Run("leave")
	shop.Stop()
	wantSalesRight(t, hq)
	wantText(t, output(t, exec.Command("sqlite3", filepath.Join(shop.Dir, "site.db"), "SELECT name FROM sqlite_master WHERE name GLOB '_sojourn_marks*'")), "")
}
