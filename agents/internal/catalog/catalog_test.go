package catalog

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
)

// newFleet starts a host for each entry, whose first word is its name and the rest its tables.
func newFleet(t *testing.T, hosts ...string) (*fleettest.Fleet, []*Catalog) {
	t.Parallel()
	var catalogs []*Catalog
	f := fleettest.New(t, func() []runtime.Module {
		catalogs = append(catalogs, New())
		return []runtime.Module{catalogs[len(catalogs)-1]}
	})
	for _, host := range hosts {
		name, sql, _ := strings.Cut(host, " ")
		exec(t, f.Add(name), sql)
	}
	return f, catalogs
}

func exec(t *testing.T, h *runtime.Host, sql string) {
	t.Helper()
	_, err := h.Site().Exec(t.Context(), sql, func(*sitedb.Rows) error { return nil })
	check(t, err)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestListFlagsWhatIsAmiss(t *testing.T) {
	const common = `CREATE TABLE loose(x); CREATE TABLE prices(n, m); INSERT INTO prices VALUES (1, 2), (1, 2), (3, 4);`
	f, catalogs := newFleet(t,
		`hq CREATE TABLE staff(name);`+common,
		`a CREATE TABLE orders(id INT, note TEXT);`+common,
		`b CREATE TABLE Orders(id INT, note TEXT); CREATE TABLE prices(M, n); INSERT INTO prices VALUES (4, 3), (2, 1), (2, 1)`,
		`c CREATE TABLE orders(id TEXT, extra)`)
	hq := catalogs[0]
	check(t, hq.Split(t.Context(), []string{"ORDERS"}, SplitOptions{}))
	check(t, hq.Copied(t.Context(), []string{"prices"}, ""))
	exec(t, f.Host("hq"), `CREATE TABLE orders(id)`)
	exec(t, f.Host("a"), `DELETE FROM prices WHERE n = 1`) // two equal rows, which an exclusive-or would miss
	f.Stop("c")

	listings, err := catalogs[1].List(t.Context())
	check(t, err)
	var got []string
	for _, l := range listings {
		got = append(got, fmt.Sprint(l.Name, l.Holders, l.Problems))
	}
	if diff := cmp.Diff([]string{
		"loose[a hq] [declare it split or copied]",
		"orders[a b c] [schema differs at c: id is TEXT, not INTEGER, no column note, extra column extra undeclared holder, not read: hq offline: c]",
		"prices[a b hq] [copy differs from the primary, not read: a]",
		"staff[hq] []",
	}, got); diff != "" {
		t.Error(diff)
	}
}

func TestDeclaringIsChecked(t *testing.T) {
	_, catalogs := newFleet(t, `hq CREATE TABLE staff(x)`, `a CREATE TABLE orders(x)`)
	hq, ctx := catalogs[0], t.Context()
	if err := catalogs[1].Split(ctx, []string{"orders"}, SplitOptions{}); !errors.Is(err, transport.ErrNotAdmin) {
		t.Errorf("a member declared a table: %v", err)
	}
	for want, err := range map[string]error{
		`did you mean "staff"`: hq.Split(ctx, []string{"orders", "staf"}, SplitOptions{}),
		`--primary a`:          hq.Copied(ctx, []string{"orders"}, ""),
		`no host of hq`:        hq.Split(ctx, []string{"orders"}, SplitOptions{On: "hq"}),
		`always split`:         hq.Copied(ctx, []string{"_store"}, ""),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if table, declared := hq.Declared("orders"); declared {
		t.Errorf("a failed command declared %v", table)
	}
}
