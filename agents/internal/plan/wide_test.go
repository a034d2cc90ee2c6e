//go:build wide

package plan

import (
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/runtime/sitedb/pgtest"
)

func TestManyGeneratedQueries(t *testing.T) { checkWorlds(t, 1000, 100) }

func TestPostgresSite(t *testing.T) {
	f, o := shops(t)
	server := pgtest.New(t)
	url, err := server.NewDatabase("s2")
	must(t, err)
	share, err := o.ask(`SELECT * FROM orders WHERE id BETWEEN 1001 AND 2000`)
	must(t, err)
	script := `CREATE TABLE orders (id bigint PRIMARY KEY, customer int, product int, total float8, day text, doc text);`
	for _, tuple := range share.tuples() {
		script += "INSERT INTO orders VALUES (" + tuple + ");"
	}
	must(t, server.Exec(url, script))
	f.sites["s2"], err = sitedb.Open(t.TempDir(), sitedb.Config{Source: url, Writable: []string{"*"}})
	must(t, err)
	t.Cleanup(func() { _ = f.sites["s2"].Close() })
	f.tables["products"].Holders = []string{"hq"}
	for _, sql := range []string{
		`SELECT count(*), round(sum(total), 6), avg(id + 9000000000000000000), max(day) FROM orders WHERE product < 4`,
		`SELECT count(*), sum(id), count(DISTINCT 1) FROM orders WHERE id < 0`,
		`SELECT product, count(DISTINCT customer), avg(id), min(doc) FROM orders WHERE doc LIKE 'NO%' GROUP BY 1`,
		`SELECT DISTINCT substr(day, 6, 2) FROM orders`,
		`SELECT region, count(*), sum(product) FROM orders JOIN customers c ON c.id = customer GROUP BY 1`,
		`SELECT name, total FROM orders JOIN customers c ON c.id = customer WHERE region = 'r2'`,
		`SELECT p.id, count(o.id) FROM products p LEFT JOIN orders o ON product = p.id AND o.id < 1005 GROUP BY 1`,
		`SELECT * FROM orders ORDER BY total DESC, id LIMIT 7`,
	} {
		f.agree(o, sql)
	}
	expect(t, f.mustAsk(Request{SQL: `SELECT _host, count(*) FROM orders WHERE id > 1500 GROUP BY 1`}), "'s2'|500", "'s3'|1000")
}

// Ten million rows pass through a site, a file, a scratch database and a sort.
func TestLargeAnswerStreams(t *testing.T) {
	f := newFleet(t, "s1", "s2")
	for host := range f.sites {
		f.exec(host, "CREATE VIEW big AS "+series(1, 5e6)+"SELECT CAST(i AS INTEGER) AS id, CAST('row ' || i AS TEXT) AS name FROM n")
	}
	f.declare("big", sqlast.Split, "s1", "s2")
	p, err := New(Request{SQL: `SELECT * FROM big ORDER BY id DESC`}, f.resolve)
	must(t, err)
	tasks, err := p.Next(t.Context(), nil)
	must(t, err)
	var done []Result
	for _, task := range tasks {
		host := task.Hosts[0]
		file, err := os.Create(filepath.Join(t.TempDir(), host))
		must(t, err)
		must(t, f.sites[host].Read(t.Context(), func(s *sitedb.Snapshot) error {
			_, err := Run(t.Context(), s, host, task.Work, file)
			return err
		}))
		must(t, file.Close())
		done = append(done, Result{task.Hosts, task.Parts, func() (io.ReadCloser, error) { return os.Open(file.Name()) }})
	}
	// SQLite's own memory is capped; past the cap the merge would fail.
	var count int64
	var memory runtime.MemStats
	must(t, p.Merge(t.Context(), done, func(row []sitedb.Value) error {
		if want := 5e6 - count/2; row[0].Int() != want {
			t.Fatalf("row %d has id %v", count, row[0])
		}
		if count++; count%1e6 == 1 {
			if runtime.ReadMemStats(&memory); memory.HeapAlloc > 100<<20 {
				t.Fatalf("the heap is %d MiB", memory.HeapAlloc>>20)
			}
		}
		return nil
	}))
	if count != 1e7 {
		t.Fatalf("%d rows", count)
	}
}
