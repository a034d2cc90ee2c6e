package query_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/runtime"
)

func (f *fleet) send(host string, c query.Command) runtime.ID {
	f.t.Helper()
	id, err := f.at(host).Queries.Exec(f.context(), c)
	f.check(err)
	return id
}

func (f *fleet) outcome(host string, id runtime.ID) string {
	f.t.Helper()
	trace, err := f.at(host).Queries.AwaitExec(f.context(), id, nil)
	f.check(err)
	var sites []string
	for _, site := range trace.Sites() {
		sites = append(sites, strings.TrimSpace(fmt.Sprint(site.Site, " ", site.State, " ", site.Rows, " ", site.Cached, " ", site.Note)))
	}
	return strings.Join(sites, "; ")
}

func TestCommandsReachAnOfflineSiteOnceAndInOrder(t *testing.T) {
	f := newFleet(t, "a", "b")
	f.Stop("b")
	last := f.send("hq", query.Command{On: "tag:shop", SQL: `CREATE TABLE log(text); INSERT INTO log VALUES ('')`, Detach: true})
	for i := range 5 {
		if i == 2 {
			f.Stop("hq")
			f.Start("hq")
		}
		last = f.send("hq", query.Command{On: "a,b", SQL: fmt.Sprintf(`UPDATE log SET text = text || %d`, i), Detach: true})
	}
	f.awaitTrace("hq", last, "a does not wait for b", func(trace query.Trace) bool {
		sites := trace.Sites()
		return len(sites) == 2 && sites[0].State == query.Done && sites[1].State == query.Pending
	})
	f.Start("b")
	f.same("the last command", f.outcome("hq", last), `a done 1 false; b done 1 false`)
	for _, site := range []string{"a", "b"} {
		f.same(site, f.local(site, `SELECT text FROM log`), `text; '01234'`)
	}
	f.tidy()
}

func TestAKeyIsAppliedOnce(t *testing.T) {
	f := newFleet(t, "a", "b")
	f.exec(`CREATE TABLE prices(n); INSERT INTO prices VALUES (10)`, "a")
	raise := query.Command{On: "a,b", Key: "may", SQL: `UPDATE prices SET n = n + 1`}
	if got := f.outcome("hq", f.send("hq", raise)); !strings.HasPrefix(got, "a done 1 false; b failed") || !strings.Contains(got, "no such table") {
		t.Fatal(got)
	}
	f.exec(`CREATE TABLE prices(n); INSERT INTO prices VALUES (10)`, "b")
	f.Stop("a")
	f.Start("a")
	f.same("again", f.outcome("hq", f.send("hq", raise)), `a done 1 true; b done 1 false`)

	raise.SQL = `UPDATE prices SET n = 0`
	if got := f.outcome("hq", f.send("hq", raise)); strings.Count(got, "other statements") != 2 {
		t.Errorf("a key used for other statements: %s", got)
	}
	for _, raise.Key = range []string{"", "june"} {
		raise.On = "a"
		if got := f.outcome("b", f.send("b", raise)); !strings.Contains(got, "a failed") || !strings.Contains(got, "admin") {
			t.Errorf("a member's write: %s", got)
		}
	}
	for _, site := range []string{"a", "b"} {
		f.same(site, f.local(site, `SELECT n FROM prices`), `n; 11`)
	}
}

func TestAKilledCommandDoesNotHoldBackTheNext(t *testing.T) {
	f := newFleet(t, "a")
	f.check(f.Host("a").Drain(true))
	first := f.send("hq", query.Command{On: "a", SQL: `CREATE TABLE first(x)`})
	second := f.send("hq", query.Command{On: "a", SQL: `CREATE TABLE second(x)`})
	f.check(f.Host("hq").Kill(f.context(), first))
	f.check(f.Host("a").Drain(false))
	f.same("the second", f.outcome("hq", second), `a done 0 false`)
	f.tidy()
}
