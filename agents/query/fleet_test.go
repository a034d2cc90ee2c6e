package query_test

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/agents"
	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// fleet is real hosts with the built-in agents, and one database to compare them with.
type fleet struct {
	*fleettest.Fleet
	t      *testing.T
	names  []string
	oracle *sitedb.DB

	mu      sync.Mutex
	builtIn map[string]*agents.Agents
}

type recorded struct {
	*agents.Agents
	fleet *fleet
}

func (r recorded) Install(h *runtime.Host) error {
	r.fleet.mu.Lock()
	r.fleet.builtIn[h.Name()] = r.Agents
	r.fleet.mu.Unlock()
	return r.Agents.Install(h)
}

func newFleet(t *testing.T, sites ...string) *fleet {
	t.Parallel()
	f := &fleet{t: t, builtIn: map[string]*agents.Agents{}}
	f.Fleet = fleettest.New(t, func() []runtime.Module { return []runtime.Module{recorded{agents.New(agents.Config{}), f}} })
	var err error
	f.oracle, err = sitedb.Open(t.TempDir(), sitedb.Config{})
	f.check(err)
	t.Cleanup(func() { f.check(f.oracle.Close()) })
	f.add("hq")
	for _, name := range sites {
		f.add(name, fleettest.Tags("shop"))
	}
	return f
}

func (f *fleet) add(name string, options ...fleettest.Option) {
	f.Add(name, options...)
	f.names = append(f.names, name)
}

// newShops has orders split over a and b, and products copied at hq, a and b.
func newShops(t *testing.T) *fleet {
	f := newFleet(t, "a", "b")
	const orders = `CREATE TABLE IF NOT EXISTS orders(id INTEGER PRIMARY KEY, product INTEGER, total REAL, note TEXT COLLATE NOCASE, tag BLOB);
		WITH RECURSIVE n(i) AS (SELECT %d UNION ALL SELECT i + 1 FROM n WHERE i < %d)
		INSERT INTO orders SELECT i, nullif(i %% 7, 0), i %% 100 / 4.0, iif(i %% 2, 'Note ', 'note ') || (i * 2654435761 %% 1000003), CAST(i * i * 7919 AS BLOB) FROM n`
	for i, site := range []string{"a", "b"} {
		f.exec(fmt.Sprintf(orders, i*5000+1, i*5000+5000), site, "oracle")
	}
	f.exec(`CREATE TABLE products(id INTEGER PRIMARY KEY, name TEXT, big INTEGER);
		INSERT INTO products VALUES (1, 'tea', 9007199254740993), (2, 'jam', NULL), (3, 'oil', -1), (9, 'unsold', 0)`, "hq", "a", "b", "oracle")
	f.check(f.at("hq").Catalog.Split(t.Context(), []string{"orders"}, catalog.SplitOptions{}))
	f.check(f.at("hq").Catalog.Copied(t.Context(), []string{"products"}, ""))
	return f
}

func (f *fleet) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fleet) at(host string) *agents.Agents {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.builtIn[host]
}

func (f *fleet) context() context.Context {
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Minute)
	f.t.Cleanup(cancel)
	return ctx
}

func (f *fleet) database(site string) *sitedb.DB {
	if site == "oracle" {
		return f.oracle
	}
	return f.Host(site).Site()
}

func (f *fleet) exec(sql string, sites ...string) {
	f.t.Helper()
	for _, site := range sites {
		_, err := f.database(site).Exec(f.context(), sql, func(*sitedb.Rows) error { return nil })
		f.check(err)
	}
}

func render(rows query.Rows) string {
	var text strings.Builder
	text.WriteString(strings.Join(rows.Names, ","))
	for _, row := range rows.Values {
		for i, value := range row {
			text.WriteString([]string{"; ", ","}[min(i, 1)] + value.Literal())
		}
	}
	return text.String()
}

// local answers from one database.
func (f *fleet) local(site, sql string) string {
	f.t.Helper()
	names, values, err := f.database(site).Query(f.context(), sql)
	f.check(err)
	return render(query.Rows{Names: names, Values: values})
}

// ask gives the answer, or the error.
func (f *fleet) ask(host string, r query.Request) (string, query.Outcome) {
	var rows query.Rows
	outcome, err := f.at(host).Queries.Query(f.context(), r, &rows)
	if err != nil {
		return "error: " + err.Error(), outcome
	}
	return render(rows), outcome
}

func (f *fleet) collect(host string, id runtime.ID) string {
	var rows query.Rows
	if _, err := f.at(host).Queries.Collect(f.context(), id, &rows, nil); err != nil {
		return "error: " + err.Error()
	}
	return render(rows)
}

func (f *fleet) same(what, got, want string) {
	f.t.Helper()
	if got != want {
		f.t.Fatalf("%s\n got %.400s\nwant %.400s", what, got, want)
	}
}

// agree checks a query against the oracle.
func (f *fleet) agree(host, sql string) query.Outcome {
	f.t.Helper()
	got, outcome := f.ask(host, query.Request{SQL: sql, NoCache: true})
	f.same(sql+" at "+host, got, f.local("oracle", sql))
	return outcome
}

func (f *fleet) refuse(host string, r query.Request, want ...string) {
	f.t.Helper()
	got, _ := f.ask(host, r)
	for _, part := range append(want, "error: ") {
		if !strings.Contains(got, part) {
			f.t.Errorf("%s: got %.300s, want %q in it", r.SQL, got, part)
		}
	}
}

func (f *fleet) awaitTrace(host string, id runtime.ID, what string, holds func(query.Trace) bool) {
	f.t.Helper()
	fleettest.Eventually(f.t, what, func() bool {
		trace, err := f.at(host).Queries.Trace(f.t.Context(), id)
		return err == nil && holds(trace)
	})
}

func (f *fleet) spooled(host string) (files []string) {
	root := filepath.Join(f.Host(host).Dir(), "spool")
	_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
		if path != root {
			files = append(files, path)
		}
		return nil
	})
	return files
}

// tidy waits until no query has an agent or a file anywhere.
func (f *fleet) tidy() {
	f.t.Helper()
	for _, name := range f.names {
		fleettest.Eventually(f.t, "nothing left at "+name, func() bool {
			for _, agent := range f.Host(name).Agents() {
				if agent.Label != "broadcast" {
					return false
				}
			}
			return len(f.spooled(name)) == 0
		})
	}
}
