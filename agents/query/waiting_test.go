//go:build wide

package query_test

// These tests wait out real time-outs.

import (
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/query"
)

// unlock has the application of addLockable let go.
const unlock = `PRAGMA locking_mode = NORMAL; SELECT * FROM prices`

func TestALockedSiteIsWaitedFor(t *testing.T) {
	f := newFleet(t)
	application := f.addLockable("till", prices)
	f.check(f.at("hq").Catalog.Split(t.Context(), []string{"prices"}, catalog.SplitOptions{}))
	f.check(application.Exec(writeAndLock))
	id, err := f.at("hq").Queries.Detach(t.Context(), query.Request{SQL: sumPrices})
	f.check(err)
	f.refuse("hq", query.Request{SQL: sumPrices, Timeout: time.Second}, "no answer from till", "locked")
	f.check(application.Exec(unlock))
	f.same("once it is free", f.collect("hq", id), `sum(n); 7`)
	f.tidy()
}

func TestAnOfflineSiteIsNamed(t *testing.T) {
	f := newShops(t)
	f.Stop("b")
	f.refuse("hq", query.Request{SQL: everyOrder, Timeout: time.Second}, "no answer from b (", "--partial")
	got, outcome := f.ask("hq", query.Request{SQL: sales, Timeout: time.Second, Partial: true})
	f.same("partial", got, f.local("a", sales))
	if len(outcome.Missing) != 1 || outcome.Missing[0].Site != "b" {
		t.Errorf("missing: %v", outcome.Missing)
	}
	f.Start("b")
	f.tidy()
}

func TestAnOutdatedCopyIsNotReadWhileThePrimaryIsDown(t *testing.T) {
	f := newShops(t)
	f.exec(`DELETE FROM products WHERE id = 1`, "hq")
	f.Stop("hq")
	f.refuse("a", query.Request{SQL: `SELECT count(*) FROM products`, Timeout: time.Second}, "no answer from hq")
}
