//go:build wide

package main

import (
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

const askPrice = "SELECT price FROM products"

// missedAPriceChange has a shop whose copy, which it has read before, is outdated.
func missedAPriceChange(t *testing.T, relay string) (hq, depot, shop *hostdtest.Host) {
	t.Parallel()
	fleet := hostdtest.New(t)
	hq, depot, shop = fleet.Add("hq"), fleet.Add("depot"), fleet.Add("shop", hostdtest.DialOut())
	shop.Run("attach", relay)
	hq.Run("exec", "--on", "hq,depot,shop", "CREATE TABLE products AS SELECT 1 AS price")
	hq.Run("tables", "copied", "products")
	wantText(t, shop.Run("query", "--format", "csv", askPrice), "price\n1\n")
	hq.Run("exec", "--on", "hq,depot", "UPDATE products SET price = 2")
	hq.Stop() // which publishes the change
	hq.Start()
	shop.Run("attach", relay)
	return hq, depot, shop
}

func TestAnOutdatedCopyIsNotReadAsThePrimaryDies(t *testing.T) {
	for _, relay := range []string{"hq", "depot"} {
		t.Run("attached to "+relay, func(t *testing.T) {
			hq, _, shop := missedAPriceChange(t, relay)
			hq.Kill()
			wantText(t, shop.Run("query", "--format", "csv", askPrice), "price\n2\n")
		})
	}
}

func TestAShopThatIsCutOffDoesNotTrustItsCopy(t *testing.T) {
	hq, depot, shop := missedAPriceChange(t, "hq")
	hq.Stop()
	depot.Stop()
	wantFailure(t, shop.Try("query", "--timeout", "500ms", askPrice), 1, "no answer from")
	wantText(t, shop.Run("query", "--format", "csv", "--each", "--on", "shop", askPrice), "price\n1\n")
}
