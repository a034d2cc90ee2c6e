//go:build wide && unix

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

const markup = `<img src=x onerror=alert(1)>`

func TestThePageAt200Hosts(t *testing.T) {
	b := newBrowser(t)
	fleet := hostdtest.New(t)
	hq := fleet.Enrol("hq")
	hq.Start("--http", "0")
	b.resize(1400)
	b.open(pageURL(t, hq))
	b.await("#summary", "1 of 1 host online")
	b.screenshot("alone")

	north, south, van := fleet.Add("north"), fleet.Add("south"), fleet.Add("van", hostdtest.DialOut())
	for _, site := range []*hostdtest.Host{north, south, van} {
		site.Run("exec", "CREATE TABLE orders(product, total); INSERT INTO orders VALUES (1, 5), (2, 7)")
	}
	for _, site := range []*hostdtest.Host{north, south} {
		site.Run("exec", "CREATE TABLE products(id, name); INSERT INTO products VALUES (1, 'tea'), (2, 'jam')")
	}
	hq.Run("tables", "split", "orders")
	hq.Run("tables", "copied", "products", "--primary", "north")
	hq.Run("view", "create", "revenue", "SELECT product, sum(total) AS total FROM orders GROUP BY product")
	hq.Run("run", "--detach", "--name", "stocktake", "-e", `agent.go("north") agent.go("van") agent.go("south") agent.receive()`)
	for range 3 {
		hq.Run("query", "SELECT count(*) FROM orders")
	}
	// The nearer copy is tried first, so with each drained in turn a task is soon taken over.
	hostdtest.Eventually(t, "a takeover", func() bool {
		for _, site := range []*hostdtest.Host{north, south} {
			site.Run("drain")
			hq.Run("query", "--no-cache", "SELECT name FROM products")
			site.Run("drain", "--cancel")
		}
		return strings.Contains(fetch(t, pageURL(t, hq)+"/state"), `"Takeovers":[`)
	})

	b.open(addCrowd(t, hq))
	van.Stop()
	b.await("#summary", "190 of 200 hosts online")
	for selector, want := range map[string]string{
		"#zones .zone-online": "13", "#zones .zone-offline": "3", "#zones .client-online": "177", "#zones .client-offline": "7", "#hosts tbody tr": "200",
	} {
		if got := b.count(selector); got != want {
			t.Errorf("%s: %s, want %s", selector, got, want)
		}
	}
	wantText(t, b.eval(`Math.round(all("#zones rect").reduce((area, r) => area + r.width.baseVal.value * r.height.baseVal.value, 0))`), fmt.Sprint(640*480))

	startJob(t, hq.Command("query", "--timeout", "5m", "SELECT product, sum(total) FROM orders GROUP BY product"))
	b.await("#queries", "running for")
	hostdtest.Eventually(t, "two tasks are done, and the van's is blocked", func() bool {
		return b.count("#timeline .bar.task") == "2" && b.count("#timeline .bar.blocked") != "0"
	})
	b.screenshot("waiting")

	b.await("#agents", "north → van → south")
	b.await("#views", "van offline")
	b.eval(`all("#queries button").find((button) => /products.*takeover/.test(button.textContent)).click()`)
	b.await("#timeline", "took over at")
	wantText(t, b.count("#timeline .bar.blocked")+b.count("#timeline .bar.relief"), "11")
	b.screenshot("fleet")

	hq.Run("run", "--detach", "--name", markup, "-e", "agent.receive()")
	for range 3 {
		hq.Run("query", "SELECT '"+markup+"' FROM products")
	}
	for _, part := range []string{"#agents", "#queries", "#hot"} {
		b.await(part, markup)
	}
	wantText(t, b.count("img"), "0")
	b.eval(`all("#fleet")[0].click()`)
	b.await("#agents", "No answer from")

	b.eval(`all("#zones g").find((g) => g.textContent.startsWith("depot-13,")).dispatchEvent(new Event("click"))`)
	wantText(t, b.count("#hosts tbody tr"), "19") // with its 18 shops
	b.screenshot("chosen")
	b.resize(400)
	wantText(t, b.eval("document.documentElement.scrollWidth <= innerWidth"), "true")
	b.screenshot("narrow")

	hq.Stop()
	b.await("#alert", "The host does not answer")
}
