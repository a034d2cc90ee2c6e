package query_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

const (
	revenue = "SELECT product, sum(total) AS revenue FROM orders GROUP BY product ORDER BY product"
	slow    = "SELECT count(*) FROM orders x JOIN orders y ON x._host = y._host AND x.total + y.total = 7 WHERE x.id % 100 = 0"
)

// scanned asks with the cache on, checks the answer, and gives the sites that ran a task.
func (f *fleet) scanned(host, sql string) string {
	f.t.Helper()
	got, outcome := f.ask(host, query.Request{SQL: sql})
	f.same(sql, got, f.local("oracle", sql))
	var sites []string
	for _, task := range outcome.Trace.Tasks {
		if !task.Cached {
			sites = append(sites, task.Site)
		}
	}
	slices.Sort(sites)
	return strings.Join(sites, ",")
}

func TestOnlyTheSitesThatChangedAreScannedAgain(t *testing.T) {
	f := newShops(t)
	f.add("laptop", fleettest.DialOut())
	for i, asker := range []string{"laptop", "hq"} {
		// The second is too large for mail.
		for _, sql := range []string{revenue, "SELECT note, tag FROM orders ORDER BY id"} {
			f.exec("UPDATE orders SET total = total + 1 WHERE id % 5000 = 7", "a", "b", "oracle")
			f.same("cold", f.scanned(asker, sql), "a,b")
			f.same("repeated", f.scanned(asker, sql), "")
			f.exec(fmt.Sprintf("DELETE FROM orders WHERE id = %d", 5001+i), "b", "oracle")
			f.exec("UPDATE orders SET total = total + 1 WHERE id = 9000", "b", "oracle")
			f.same("after a write at b", f.scanned(asker, sql), "b")
		}
	}
	f.tidy()
}

func TestQueriesShareTheirSubqueries(t *testing.T) {
	f := newShops(t)
	f.same("first", f.scanned("hq", revenue), "a,b")
	f.same("another query over the same sums",
		f.scanned("hq", "SELECT product, sum(total) AS revenue FROM orders GROUP BY product HAVING revenue > 9 ORDER BY revenue, product"), "")
}

func TestTheQueryTableSurvivesARestart(t *testing.T) {
	f := newShops(t)
	f.scanned("hq", revenue)
	f.scanned("hq", revenue)
	f.Stop("hq")
	f.Start("hq")
	top := f.at("hq").Cache.Rows(0)[0]
	f.same("the top row", fmt.Sprintf("%.0f %s", top.Frequency, top.Text), "2 "+revenue)
	f.same("after a restart", f.scanned("hq", revenue), "")
}

func TestWhatCannotRepeatIsNotCached(t *testing.T) {
	f := newShops(t)
	f.exec("CREATE VIEW lottery AS SELECT random() AS ticket", "a")
	for _, sql := range []string{
		"SELECT sum(random() % 1000000) FROM orders",
		"SELECT count(*), unixepoch('now', 'subsec') FROM orders",
		"SELECT ticket FROM lottery",
	} {
		first, _ := f.ask("hq", query.Request{SQL: sql})
		second, outcome := f.ask("hq", query.Request{SQL: sql, MaxAge: time.Hour})
		if first == second || outcome.Cached {
			t.Errorf("%s gave %s and then %s", sql, first, second)
		}
	}
}

func TestParametersArePartOfTheQuestion(t *testing.T) {
	f := newShops(t)
	for _, value := range []sitedb.Value{sitedb.Int(1), sitedb.Float(1), sitedb.Text("1"), sitedb.Blob([]byte("1")), {}} {
		got, _ := f.ask("hq", query.Request{SQL: "SELECT DISTINCT quote(?) AS q FROM orders", Params: []sitedb.Value{value}, MaxAge: time.Hour})
		f.same("the parameter", got, f.local("oracle", "SELECT quote("+value.Literal()+") AS q"))
	}
}

func TestAnOfflineSiteIsNeverAnsweredForUnlessAsked(t *testing.T) {
	f := newShops(t)
	whole := f.local("oracle", revenue)
	f.scanned("hq", revenue)
	f.Stop("b")
	f.refuse("hq", query.Request{SQL: revenue, Timeout: 200 * time.Millisecond}, "no answer from b")
	if got, _ := f.ask("hq", query.Request{SQL: revenue, Partial: true, Timeout: 200 * time.Millisecond}); got == whole {
		t.Error("a partial answer has the rows of an offline site")
	}
	f.refuse("hq", query.Request{SQL: revenue, Timeout: 200 * time.Millisecond, MaxAge: time.Millisecond}, "no answer from b")

	got, outcome := f.ask("hq", query.Request{SQL: revenue, MaxAge: time.Hour})
	f.same("with a maximum age", got, whole)
	if outcome.Age < 600*time.Millisecond {
		t.Errorf("after three time-outs the answer is %v old", outcome.Age)
	}
}

func TestASiteThatIsNeverStillGivesAnswersOfAStatedAge(t *testing.T) {
	f := newShops(t)
	var writer sync.WaitGroup
	var done atomic.Bool
	writer.Go(func() {
		for !done.Load() {
			f.exec("UPDATE orders SET note = random() WHERE id = 1", "a")
		}
	})
	first, _ := f.ask("hq", query.Request{SQL: slow})
	done.Store(true)
	writer.Wait()
	if again, outcome := f.ask("hq", query.Request{SQL: slow, MaxAge: time.Hour}); again != first || outcome.Age == 0 {
		t.Errorf("first %s, then %s, %v old", first, again, outcome.Age)
	}
}

func TestADialOutHostHasItsRelayConfirm(t *testing.T) {
	f := newShops(t)
	f.add("laptop", fleettest.DialOut())
	for _, sql := range []string{revenue, "SELECT note, tag FROM orders ORDER BY id"} {
		f.scanned("laptop", sql)
		got, outcome := f.ask("laptop", query.Request{SQL: sql})
		if f.same(sql, got, f.local("oracle", sql)); !outcome.Cached {
			t.Errorf("%s was not kept", sql)
		}
	}
	for _, peer := range f.Host("laptop").Node().Peers() {
		if relay, _ := f.Host("laptop").Node().Relay(); peer.Name != relay.Name && peer.Name != "hq" && peer.BytesOut > 0 {
			t.Errorf("the laptop sent %d bytes to %s", peer.BytesOut, peer.Name)
		}
	}
}

func TestANewDeclarationOrHolderIsNoticed(t *testing.T) {
	f := newShops(t)
	f.scanned("hq", revenue)
	f.check(f.at("hq").Catalog.Split(t.Context(), []string{"orders"}, catalog.SplitOptions{On: "a"}))
	got, _ := f.ask("hq", query.Request{SQL: revenue})
	f.same("with one holder left", got, f.local("a", revenue))

	const notes = "SELECT count(*) FROM notes"
	f.exec("CREATE TABLE notes(text)", "a", "oracle")
	for _, want := range []string{"a", "", ""} {
		f.same("an undeclared table", f.scanned("hq", notes), want)
	}
	f.exec("CREATE TABLE notes(text)", "hq")
	f.refuse("hq", query.Request{SQL: notes}, "held by 2 hosts")
}

func TestIdenticalQueriesInFlightShareAnExecution(t *testing.T) {
	f := newShops(t)
	var askers sync.WaitGroup
	answers := make([]string, 12)
	for i := range answers {
		askers.Go(func() { answers[i], _ = f.ask("hq", query.Request{SQL: slow}) })
	}
	askers.Wait()
	want, _ := f.ask("b", query.Request{SQL: slow, NoCache: true})
	f.same("the answers", strings.Join(slices.Compact(answers), "|"), want)
	launched := slices.DeleteFunc(f.at("hq").Queries.Recent(), func(t query.Trace) bool { return t.ID == "" })
	f.same("managers launched", fmt.Sprint(len(launched)), "1")
}

// Each asker must see its own write, though others keep the same query in flight.
func TestSharingNeverHidesAWrite(t *testing.T) {
	f := newShops(t)
	var askers sync.WaitGroup
	for asker := range 4 {
		askers.Go(func() {
			for round := range 8 {
				id := 20000 + 100*asker + round
				f.exec(fmt.Sprintf("INSERT INTO orders(id) VALUES (%d)", id), []string{"a", "b"}[round%2])
				if got, _ := f.ask("hq", query.Request{SQL: "SELECT id FROM orders WHERE id >= 20000"}); !strings.Contains(got, fmt.Sprint(id)) {
					t.Errorf("%d is not in %s", id, got)
				}
			}
		})
	}
	askers.Wait()
}

// The wide tests take more of both.
var staleSeeds, staleSteps = 1, 20

func TestEveryAnswerEqualsTheUncachedOne(t *testing.T) {
	t.Parallel()
	for seed := range uint64(staleSeeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { interleaveWritesAndQueries(t, seed) })
	}
}

func interleaveWritesAndQueries(t *testing.T, seed uint64) {
	sqlite3, err := exec.LookPath("sqlite3")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("sqlite3 is not installed")
	}
	f := newFleet(t, "a", "b")
	f.add("laptop", fleettest.DialOut())
	const sales = "CREATE TABLE sales(id INTEGER PRIMARY KEY, item INTEGER, amount INTEGER)"
	f.exec(sales, "a", "b")
	f.exec("CREATE TABLE items(id INTEGER PRIMARY KEY, price INTEGER); INSERT INTO items VALUES (0, 1), (1, 2), (2, 3)", "hq", "a", "b")
	f.exec("CREATE TABLE notes(id INTEGER PRIMARY KEY)", "b")
	f.check(f.at("hq").Catalog.Split(t.Context(), []string{"sales"}, catalog.SplitOptions{AcrossHosts: true}))
	f.check(f.at("hq").Catalog.Copied(t.Context(), []string{"items"}, ""))
	queries := []string{
		"SELECT count(*), sum(amount) FROM sales",
		"SELECT _host, * FROM sales ORDER BY 1, 2",
		"SELECT item, sum(amount * price) FROM sales JOIN items ON items.id = item GROUP BY item ORDER BY item",
		"SELECT count(*) FROM sales x JOIN sales y ON x.amount = y.id WHERE x.item = 1",
		"SELECT * FROM items ORDER BY id",
		"SELECT * FROM notes ORDER BY id",
		"SELECT _host, key, value FROM _store ORDER BY 1, 2",
	}

	random := rand.New(rand.NewPCG(seed, 7))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	writers := []func(site, sql string){
		func(site, sql string) { f.exec(sql, site) },
		func(site, sql string) { f.Run("hq", fmt.Sprintf("agent.go(%q) db.exec(%q)", site, sql)) },
		func(site, sql string) {
			if out, err := exec.Command(sqlite3, "-cmd", ".timeout 30000", filepath.Join(f.Host(site).Dir(), sitedb.EmbeddedFile), sql).CombinedOutput(); err != nil {
				t.Fatalf("sqlite3: %v: %s", err, out)
			}
		},
	}
	hits := 0
	var kinds []int // of change, each once in ten steps
	for step := range staleSteps {
		write := writers[random.IntN(len(writers))]
		if step%10 == 0 {
			kinds = random.Perm(10)
		}
		switch site := pick("a", "b"); kinds[step%10] {
		case 0, 1, 2:
			write(site, fmt.Sprintf("INSERT INTO sales VALUES (%d, %d, %d)", step, step%3, random.IntN(40)))
		case 3:
			write(site, "UPDATE sales SET amount = amount + 1") // the file keeps its size
		case 4:
			write(pick("hq", site), "UPDATE items SET price = price + 1 WHERE id = 1")
		case 5:
			write("b", fmt.Sprintf("INSERT INTO notes(id) VALUES (%d)", step))
		case 6:
			f.Run("hq", fmt.Sprintf("agent.go(%q) store.put('k', %d) agent.checkpoint()", site, step))
		case 7:
			f.exec(fmt.Sprintf("ALTER TABLE notes ADD COLUMN c%d DEFAULT %[1]d", step), "b")
		case 8:
			writers[2](site, "DROP TABLE sales; "+sales)
		case 9:
			// The site is written while its daemon is down.
			site = pick("hq", site)
			path := filepath.Join(f.Host(site).Dir(), sitedb.EmbeddedFile)
			f.Stop(site)
			f.check(exec.Command(sqlite3, path, "UPDATE items SET price = price + 2").Run())
			f.Start(site)
		}
		for range 4 {
			asker, sql := pick("hq", "hq", "laptop"), pick(queries...)
			got, outcome := f.ask(asker, query.Request{SQL: sql})
			want, _ := f.ask(asker, query.Request{SQL: sql, NoCache: true})
			if strings.HasPrefix(want, "error") {
				t.Fatalf("step %d: %s: %s", step, sql, want)
			}
			f.same(fmt.Sprintf("step %d: %s at %s", step, sql, asker), got, want)
			if slices.ContainsFunc(outcome.Trace.Tasks, func(task query.TaskTrace) bool { return task.Cached }) {
				hits++
			}
		}
	}
	if hits < staleSteps/2 {
		t.Errorf("only %d of %d answers used the cache", hits, 4*staleSteps)
	}
}

func TestFindingsOfAMembersManagerServeOnlyThatMember(t *testing.T) {
	f := newShops(t)
	f.add("laptop", fleettest.DialOut())
	f.same("the member's query", f.scanned("laptop", revenue), "a,b")
	f.same("what its manager found is not used for others", f.scanned("hq", revenue), "a,b")
	f.add("phone", fleettest.DialOut())
	f.same("what the relay found itself serves everyone", f.scanned("phone", revenue), "")
}
