//go:build wide

package query_test

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
)

// addLockable adds a site with an application's own database, whose writer shuts readers out.
func (f *fleet) addLockable(name, setup string) (application *sqlite3.Conn) {
	path := filepath.Join(f.t.TempDir(), "application.db")
	application, err := sqlite3.Open(path)
	f.check(err)
	f.t.Cleanup(func() { f.check(application.Close()) })
	f.check(application.BusyTimeout(time.Minute))
	f.check(application.Exec(setup))
	f.add(name, fleettest.Configure(func(c *runtime.Config) { c.Database.Source = path }))
	return application
}

const (
	// The application writes, and keeps its lock.
	writeAndLock = `PRAGMA locking_mode = EXCLUSIVE; INSERT INTO prices VALUES (4)`

	prices    = `CREATE TABLE prices(n); INSERT INTO prices VALUES (1), (2)`
	sumPrices = `SELECT sum(n) FROM prices`
)

func TestALockedCopyIsTakenOver(t *testing.T) {
	f := newFleet(t)
	application := f.addLockable("till", prices)
	f.exec(prices, "hq", "oracle")
	f.check(f.at("hq").Catalog.Copied(t.Context(), []string{"prices"}, ""))
	f.check(application.Exec(writeAndLock))
	takeovers := f.agree("till", sumPrices).Trace.Takeovers
	if len(takeovers) != 1 || takeovers[0].From != "till" || takeovers[0].To != "hq" || !strings.Contains(takeovers[0].Why, "locked") {
		t.Errorf("takeovers: %+v", takeovers)
	}
	f.tidy()
}

func TestADrainingOrStoppedCopyIsTakenOver(t *testing.T) {
	f := newFleet(t, "a", "b")
	f.exec(prices, "a", "b", "oracle")
	f.check(f.at("hq").Catalog.Copied(t.Context(), []string{"prices"}, "a"))
	for drained, other := range map[string]string{"a": "b", "b": "a"} {
		f.check(f.Host(drained).Drain(true))
		f.same("the site", f.agree("hq", sumPrices).Trace.Tasks[0].Site, other)
		f.check(f.Host(drained).Drain(false))
	}
	for stopped, other := range map[string]string{"a": "b", "b": "a"} {
		f.Stop(stopped)
		f.same("the site", f.agree("hq", sumPrices).Trace.Tasks[0].Site, other)
		f.Start(stopped)
	}
	f.tidy()
}

func waitsFor(site string) func(query.Trace) bool {
	return func(trace query.Trace) bool {
		return len(trace.Takeovers) > 0 && !slices.ContainsFunc(trace.Sites(), func(task query.TaskTrace) bool {
			return (task.Site == site) != (task.State == query.Pending)
		})
	}
}

func TestADetachedQueryOutlivesItsClientItsManagersHostAndASite(t *testing.T) {
	f := newShops(t)
	f.add("laptop", fleettest.DialOut())
	f.check(f.Host("laptop").Node().Attach(t.Context(), "hq"))
	f.Stop("b")
	id, err := f.at("laptop").Queries.Detach(t.Context(), query.Request{SQL: everyOrder})
	f.check(err)
	f.Stop("laptop")
	f.awaitTrace("hq", id, "a is done and b is waited for", waitsFor("b"))
	f.Stop("a")
	f.Stop("hq")
	f.Start("b")
	f.Start("hq")
	f.awaitTrace("hq", id, "the end", func(trace query.Trace) bool { return !trace.End.IsZero() })

	f.Start("a")
	f.Start("laptop")
	f.check(f.Host("laptop").Node().Attach(t.Context(), "b"))
	for _, collector := range []string{"laptop", "hq"} {
		f.same("collected at "+collector, f.collect(collector, id), f.local("oracle", everyOrder))
	}
	fleettest.Eventually(t, "only the answer is kept", func() bool {
		return !slices.ContainsFunc(f.spooled("hq"), func(path string) bool { return strings.Contains(path, "findings") })
	})
}

func TestADetachedQueryWaitsForATableItHasNeverSeen(t *testing.T) {
	f := newFleet(t, "a", "b")
	f.exec(prices, "a")
	f.Stop("a")
	id, err := f.at("hq").Queries.Detach(t.Context(), query.Request{SQL: sumPrices})
	f.check(err)
	f.Start("a")
	f.same("the answer", f.collect("hq", id), `sum(n); 3`)
}

func TestAnAttachedQuerySurvivesARestartOfItsManagersHost(t *testing.T) {
	f := newShops(t)
	f.add("laptop", fleettest.DialOut())
	f.check(f.Host("laptop").Node().Attach(t.Context(), "hq"))
	f.Stop("b")
	halfway, answer := make(chan struct{}, 1), make(chan string)
	go func() {
		got, _ := f.ask("laptop", query.Request{SQL: everyOrder, Progress: func(p query.Progress) {
			if p.Done == 1 && len(halfway) == 0 {
				halfway <- struct{}{}
			}
		}})
		answer <- got
	}()
	select {
	case <-halfway:
	case got := <-answer:
		t.Fatalf("it ended early: %.200s", got)
	}
	f.Stop("hq")
	f.Start("b")
	f.Start("hq")
	f.same("the answer", <-answer, f.local("oracle", everyOrder))
	f.tidy()
}

func TestAnInterruptedQueryLeavesNothing(t *testing.T) {
	f := newShops(t)
	f.add("laptop", fleettest.DialOut())
	f.check(f.Host("laptop").Node().Attach(t.Context(), "hq"))
	f.Stop("b")
	for _, asker := range []string{"hq", "laptop"} {
		ctx, cancel := context.WithCancel(f.context())
		_, err := f.at(asker).Queries.Query(ctx, query.Request{SQL: everyOrder, NoCache: true, Progress: func(p query.Progress) {
			if p.Done == 1 {
				if len(f.spooled("hq")) == 0 {
					t.Error("a's batch is not in the spool, so this tests nothing")
				}
				cancel()
			}
		}}, &query.Rows{})
		cancel()
		if !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
	}
	f.Start("b")
	f.tidy()
}
