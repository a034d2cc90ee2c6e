//go:build wide

package view_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/agents"
	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/agents/view"
	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// fleet is real hosts in this process. The first is "hq".
type fleet struct {
	*fleettest.Fleet
	t       *testing.T
	ctx     context.Context
	builtin map[string]*agents.Agents
}

type registration struct {
	*fleet
	agents *agents.Agents
}

func (r registration) Install(h *runtime.Host) error {
	r.builtin[h.Name()] = r.agents
	return nil
}

func newFleet(t *testing.T) *fleet {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*fleettest.Patience)
	t.Cleanup(cancel)
	f := &fleet{t: t, ctx: ctx, builtin: map[string]*agents.Agents{}}
	f.Fleet = fleettest.New(t, func() []runtime.Module {
		builtin := agents.New(agents.Config{})
		return []runtime.Module{builtin, registration{f, builtin}}
	})
	f.Add("hq")
	return f
}

const (
	ordersTable = "CREATE TABLE orders(id INTEGER PRIMARY KEY, product INTEGER, quantity INTEGER, note TEXT);"
	sales       = `SELECT p.kind, s.shelf, count(*) AS orders, sum(o.quantity * p.price) AS revenue, max(o.quantity) AS largest
		FROM orders o JOIN products p ON p.id = o.product JOIN stock s ON s.product = o.product GROUP BY p.kind, s.shelf`
)

// newChain has orders split over two shops, products at hq and stock at a depot.
func newChain(t *testing.T) *fleet {
	f := newFleet(t)
	f.exec("hq", "CREATE TABLE products(id INTEGER PRIMARY KEY, kind TEXT, price REAL); INSERT INTO products VALUES (1, 'tea', 2.5), (2, 'tea', 4), (3, 'cake', 0.25)")
	f.Add("depot")
	f.exec("depot", "CREATE TABLE stock(product INTEGER, shelf TEXT); INSERT INTO stock VALUES (1, 'a'), (2, 'a'), (2, 'b'), (3, NULL)")
	f.addShop("shop-1")
	f.addShop("shop-2", fleettest.DialOut())
	f.check(f.builtin["hq"].Catalog.Split(f.ctx, []string{"orders"}, catalog.SplitOptions{On: "tag:shop"}))
	return f
}

func (f *fleet) addShop(name string, options ...fleettest.Option) {
	f.Add(name, append(options, fleettest.Tags("shop"))...)
	f.exec(name, ordersTable+"INSERT INTO orders VALUES (1, 1, 2, 'x'), (2, 2, 1, NULL), (3, 3, 8, 'y'), (4, NULL, 1, 'z')")
}

func database(c sitedb.Config) fleettest.Option {
	return fleettest.Configure(func(config *runtime.Config) { config.Database = c })
}

func (f *fleet) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fleet) refuses(err error, want string) {
	f.t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		f.t.Errorf("got error %v, want one with %q", err, want)
	}
}

func (f *fleet) views() *view.Views { return f.builtin["hq"].Views }

func (f *fleet) exec(host, sql string) {
	f.t.Helper()
	_, err := f.Host(host).Site().Exec(f.ctx, sql, nil)
	f.check(err)
}

// app opens a SQLite file as a site's application would, with no busy time-out.
func (f *fleet) app(path string) *sqlite3.Conn {
	conn, err := sqlite3.Open(path)
	f.check(err)
	f.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (f *fleet) siteFile(host string) string { return filepath.Join(f.Dir(host), sitedb.EmbeddedFile) }

func (f *fleet) create(name, sql string) {
	f.t.Helper()
	f.define(view.Definition{Name: name, SQL: sql})
}

func (f *fleet) define(d view.Definition) {
	f.t.Helper()
	f.check(f.views().Create(f.ctx, d))
	f.check(f.views().Sync(f.ctx, d.Name))
}

func spell(rows [][]sitedb.Value) string {
	lines := make([]string, len(rows))
	for i, row := range rows {
		var values []string
		for _, v := range row {
			values = append(values, v.Literal())
		}
		lines[i] = strings.Join(values, " ")
	}
	slices.Sort(lines)
	return strings.Join(lines, "; ")
}

// ask runs a query across the fleet.
func (f *fleet) ask(sql string) (string, error) {
	var rows query.Rows
	_, err := f.builtin["hq"].Queries.Query(f.ctx, query.Request{SQL: sql}, &rows)
	return spell(rows.Values), err
}

func (f *fleet) answer(sql string) string {
	f.t.Helper()
	rows, err := f.ask(sql)
	f.check(err)
	return rows
}

// read runs a query on one database, where it sees Sojourn's own tables too.
func (f *fleet) read(db *sitedb.DB, sql string) (rows string) {
	f.t.Helper()
	f.check(db.Inspect(f.ctx, func(tx *sitedb.Tx) error {
		all, err := lite.QueryAll(tx, sql)
		rows = spell(all)
		return err
	}))
	return rows
}

func (f *fleet) local(sql string) string {
	f.t.Helper()
	return f.read(f.Host("hq").Site(), sql)
}

// agrees syncs a view, which must then have exactly the rows that its query gives.
func (f *fleet) agrees(name, sql string) {
	f.t.Helper()
	f.check(f.views().Sync(f.ctx, name))
	if got, want := f.local("SELECT * FROM "+name), f.answer(sql); got != want {
		f.t.Fatalf("%s\n has %.2000s\nwant %.2000s", name, got, want)
	}
}

// becomes waits, with no sync, for a query at hq to give some rows.
func (f *fleet) becomes(sql, want string) {
	f.t.Helper()
	fleettest.Eventually(f.t, fmt.Sprintf("%s gives %s", sql, want), func() bool { return f.local(sql) == want })
}

func (f *fleet) status(name string) view.Status {
	list := f.views().List()
	return list[slices.IndexFunc(list, func(s view.Status) bool { return s.Name == name })]
}

func (f *fleet) sourceState(name, host string) string {
	for _, source := range f.status(name).Sources {
		if source.Host == host {
			return source.State
		}
	}
	return ""
}

// traces lists what views have left at a host with a SQLite database.
func (f *fleet) traces(host string) string {
	left := f.read(f.Host(host).Site(), "SELECT name FROM sqlite_master WHERE name GLOB '_sojourn_marks*' OR name GLOB '*view*'")
	f.check(filepath.WalkDir(f.Dir(host), func(path string, entry os.DirEntry, _ error) error {
		if entry != nil && !entry.IsDir() && strings.Contains(path, string(filepath.Separator)+"views"+string(filepath.Separator)) {
			left += " " + path
		}
		return nil
	}))
	return left
}
