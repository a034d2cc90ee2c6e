package plan

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

type rows = [][]sitedb.Value

// A fleet is some site databases and a catalog, with no network between them.
type fleet struct {
	t      testing.TB
	sites  map[string]*sitedb.DB
	tables map[string]*sqlast.Table
	down   []string
}

func newFleet(t testing.TB, hosts ...string) *fleet {
	f := &fleet{t: t, sites: map[string]*sitedb.DB{}, tables: map[string]*sqlast.Table{}}
	for _, host := range hosts {
		db, err := sitedb.Open(t.TempDir(), sitedb.Config{})
		must(t, err)
		t.Cleanup(func() { _ = db.Close() })
		f.sites[host] = db
	}
	return f
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f *fleet) exec(host, script string) {
	f.t.Helper()
	must(f.t, f.sites[host].UpdateUnsynced(f.t.Context(), func(tx *sitedb.Tx) error {
		_, err := tx.Exec(script)
		return err
	}))
}

// declare enters a table in the catalog as its first holder has it.
func (f *fleet) declare(name string, kind sqlast.Kind, holders ...string) *sqlast.Table {
	f.t.Helper()
	schema, err := f.sites[holders[0]].Schema(f.t.Context())
	must(f.t, err)
	own := schema.Table(name)
	table := &sqlast.Table{Name: name, Kind: kind, Columns: own.Columns, Key: own.PrimaryKey, Holders: slices.Sorted(slices.Values(holders))}
	f.tables[sitedb.FoldName(name)] = table
	return table
}

func (f *fleet) resolve(name string) (*sqlast.Table, error) {
	if table := f.tables[sitedb.FoldName(name)]; table != nil {
		return table, nil
	}
	return nil, fmt.Errorf("no table %q", name)
}

type answer struct {
	columns []string
	rows    rows
	plan    *Plan
	rounds  int
	asked   []string // a host for each task
	moved   int64    // rows
	bytes   int      // both ways
}

func (f *fleet) ask(r Request) (a answer, err error) {
	ctx := f.t.Context()
	if a.plan, err = New(r, f.resolve); err != nil {
		return a, err
	}
	a.columns = a.plan.Columns()
	var done []Result
	for ; ; a.rounds++ {
		tasks, err := a.plan.Next(ctx, done)
		if err != nil {
			return a, err
		}
		if tasks == nil {
			break
		}
		for _, task := range tasks {
			result := Result{Hosts: task.Hosts, Parts: task.Parts}
			if up := without(task.Hosts, f.down); len(up) > 0 {
				host := up[len(done)%len(up)]
				var out bytes.Buffer
				err := f.sites[host].Read(ctx, func(s *sitedb.Snapshot) error {
					n, err := Run(ctx, s, host, task.Work, &out)
					a.moved += n
					return err
				})
				if err != nil {
					return a, err
				}
				a.asked, a.bytes = append(a.asked, host), a.bytes+out.Len()+len(task.Work)
				result.Open = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(out.Bytes())), nil }
			}
			done = append(done, result)
		}
	}
	err = a.plan.Merge(ctx, done, func(row []sitedb.Value) error {
		a.rows = append(a.rows, slices.Clone(row))
		return nil
	})
	return a, err
}

func (f *fleet) mustAsk(r Request) answer {
	f.t.Helper()
	a, err := f.ask(r)
	if err != nil {
		f.t.Fatalf("%s: %v", r.SQL, err)
	}
	return a
}

// An oracle is one SQLite database that holds all the rows.
type oracle struct{ *sqlite3.Conn }

func newOracle(t testing.TB, script string) oracle {
	conn, err := sitedb.OpenScratch("")
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.Exec(script))
	return oracle{conn}
}

func (o oracle) ask(sql string, params ...sitedb.Value) (a answer, err error) {
	stmt, _, err := o.Prepare(sql)
	if err != nil {
		return a, err
	}
	defer func() { _ = stmt.Close() }()
	for i := range stmt.ColumnCount() {
		a.columns = append(a.columns, stmt.ColumnName(i))
	}
	err = sitedb.BindAll(stmt, params)
	for stmt.Step() {
		row := make([]sitedb.Value, len(a.columns))
		for i := range row {
			row[i] = sitedb.ColumnValue(stmt, i)
		}
		a.rows = append(a.rows, row)
	}
	return a, errors.Join(err, stmt.Err())
}

// lines renders rows for comparison, with floats to that many digits, or exactly if digits is 0.
func (a answer) lines(ordered bool, digits int) []string {
	var lines []string
	for _, row := range a.rows {
		var cells []string
		for _, v := range row {
			if v.Kind() == sitedb.KindFloat && digits > 0 {
				rounded := v.Float() + 0
				if math.Abs(rounded) < 1e-9 {
					rounded = 0
				}
				cells = append(cells, fmt.Sprintf("%.*e", digits, rounded))
			} else {
				cells = append(cells, v.Literal())
			}
		}
		lines = append(lines, strings.Join(cells, "|"))
	}
	if !ordered {
		slices.Sort(lines)
	}
	return lines
}

// variants are the sets of rewrites to turn off: none, all, and each by itself.
func variants() []Rewrites {
	list := []Rewrites{0, All}
	for r := Rewrites(1); r < All; r <<= 1 {
		list = append(list, r)
	}
	return list
}

// agree checks a query against the oracle under every variant, floats to the last bit.
func (f *fleet) agree(o oracle, sql string, params ...sitedb.Value) {
	f.t.Helper()
	want, err := o.ask(sql, params...)
	if err != nil {
		f.t.Fatalf("%s: the oracle: %v", sql, err)
	}
	ordered := strings.Contains(sql[strings.LastIndex(sql, ")")+1:], "ORDER BY")
	for _, off := range variants() {
		got, err := f.ask(Request{SQL: sql, Params: params, AcrossHosts: true, Disable: off})
		switch {
		case err != nil:
			f.t.Errorf("%s (without %#x): %v", sql, off, err)
		case !slices.Equal(got.columns, want.columns):
			f.t.Errorf("%s: columns %q, want %q", sql, got.columns, want.columns)
		case !slices.Equal(got.lines(ordered, 0), want.lines(ordered, 0)):
			f.t.Errorf("%s (without %#x)\n%s got %.600s\nwant %.600s", sql, off, got.plan.Explain(),
				fmt.Sprint(got.lines(ordered, 0)), fmt.Sprint(want.lines(ordered, 0)))
		default:
			continue
		}
		return
	}
}
