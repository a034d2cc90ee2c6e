package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

const (
	// shopOrders makes enough rows that a shop's share is too large for mail.
	shopOrders = `CREATE TABLE IF NOT EXISTS orders(id INTEGER PRIMARY KEY, product INTEGER, total REAL, note TEXT);
		WITH RECURSIVE n(i) AS (SELECT %d UNION ALL SELECT i + 1 FROM n LIMIT 10000)
		INSERT INTO orders SELECT i, nullif(i %% 4, 0), i %% 100 / 4.0, 'no. ' || (i * 2654435761 %% 1000000007) FROM n`
	shopProducts = `CREATE TABLE products(id INTEGER PRIMARY KEY, name TEXT, code INTEGER, logo BLOB);
		INSERT INTO products VALUES (1, 'tea', 9007199254740993, x'00ff'), (2, 'jam, "red"', NULL, NULL), (3, 'oil', -1, x'')`
	shopSales = `SELECT name, count(*) AS n, sum(total) FROM orders LEFT JOIN products p ON p.id = product GROUP BY 1 ORDER BY 1`
)

// shops has orders split over a and b, and products copied at both. hq has all
// the rows too, undeclared and so unread, and hostd exec there is the oracle.
type shops struct {
	t        *testing.T
	hq, a, b *hostdtest.Host
}

func newShops(t *testing.T) shops {
	t.Parallel()
	fleet := hostdtest.New(t)
	s := shops{t, fleet.Add("hq"), fleet.Add("a", hostdtest.Tags("shop")), fleet.Add("b", hostdtest.Tags("shop"))}
	s.hq.Run("exec", "--on", "tag:shop", shopProducts)
	s.hq.Run("tables", "copied", "products", "--primary", "a")
	s.hq.Run("exec", shopProducts)
	for i, shop := range []*hostdtest.Host{s.a, s.b} {
		shop.Run("exec", fmt.Sprintf(shopOrders, 1+i*10000))
		s.hq.Run("exec", fmt.Sprintf(shopOrders, 1+i*10000))
	}
	s.hq.Run("tables", "split", "orders", "--on", "tag:shop")
	return s
}

func (s shops) oracle(sql, format string) string { return s.hq.Run("exec", "--format", format, sql) }

func (s shops) tidy() { awaitTidy(s.t, s.hq, s.a, s.b) }

// awaitTidy waits until no agent of a query, and no batch, is left at the hosts.
func awaitTidy(t *testing.T, hosts ...*hostdtest.Host) {
	t.Helper()
	for _, h := range hosts {
		hostdtest.Eventually(t, "nothing is left at "+h.Name, func() bool {
			files, err := os.ReadDir(filepath.Join(h.Dir, "spool"))
			check(t, err)
			return len(files) == 0 && !slices.ContainsFunc(hostdtest.Rows[agentRow](h, "ps"), func(a agentRow) bool { return a.Name != "broadcast" })
		})
	}
}

type taskRow struct {
	Site, State, Takeovers string
	Rows, Bytes            int
	Cached                 bool
}

func TestQueryCommand(t *testing.T) {
	s := newShops(t)
	for format, sql := range map[string]string{
		"table": shopSales, "csv": "SELECT * FROM orders ORDER BY note, id", "json": "SELECT *, code + 1 FROM products ORDER BY id",
	} {
		wantText(t, s.a.Run("query", "--format", format, sql), s.oracle(sql, format))
	}
	wantText(t, s.hq.Pipe("-- from a file\nSELECT id FROM orders WHERE id < 0;\n", "query", "--format", "csv").Stdout, "id\n")
	each := strings.Fields(s.hq.Run("query", "--each", "--format", "csv", "SELECT _host, min(id) AS first FROM orders"))
	wantText(t, strings.Join(slices.Sorted(slices.Values(each)), " "), "_host,first a,1 b,10001")
	wantText(t, s.hq.Run("query", "--format", "csv", "SELECT id, typeof(?) t FROM orders WHERE id = -?", "--param", "1,5", "--param", "-7"), "id,t\n7,text\n")

	wantParts(t, s.hq.Run("query", "--explain", shopSales), "orders is split over a, b.", "round 1, at a, b:", "merge:")
	for _, cached := range []bool{false, true} {
		tasks := hostdtest.Rows[taskRow](s.hq, "query", "--explain", "--analyze", "SELECT id FROM orders WHERE id % 100 = 0")
		if len(tasks) != 2 || tasks[1].Site != "b" || tasks[1].Cached != cached || !cached && (tasks[1].Rows != 100 || tasks[1].Bytes == 0) {
			t.Errorf("with cached = %v the tasks are %+v", cached, tasks)
		}
	}
	wantParts(t, s.hq.Run("tables", "--format", "csv"), `orders,split,"a,b",,"id,product,total,note","undeclared holder, not read: hq"`, `products,copied,"a,b",a,`)

	wantFailure(t, s.hq.Try("query", "DELETE FROM orders"), 1, "hostd exec")
	wantFailure(t, s.hq.Try("query", "SELECT * FROM ordres"), 1, `did you mean "orders"`)
	wantFailure(t, s.hq.Try("query", "--on", "a", "SELECT 1"), 2, "--each")
	wantFailure(t, s.hq.Try("progress", detach(s.hq, "return 1")), 1, "not a query")
	wantFailure(t, s.a.Try("tables", "split", "products"), 1, "admin")
	s.tidy()
}

func TestQueryParamsHaveTheTypeTheyLookLike(t *testing.T) {
	for typed, want := range map[string]string{
		"12": "12", "-12": "-12", "0": "0", "1.5": "1.5", "-.5": "-0.5", "1.0e3": "1000.0", "NULL": "NULL",
		"007": "'007'", "+44": "'+44'", "1e5": "'1e5'", "'12'": "'12'", "'it''s'": "'it''s'", "'": "''''", "": "''", "null": "'null'",
		"9223372036854775807": "9223372036854775807", "9223372036854775808": "'9223372036854775808'", "1.0e999": "'1.0e999'",
	} {
		if got := parseParam(typed).Literal(); got != want {
			t.Errorf("--param %q is %s, not %s", typed, got, want)
		}
	}
}

func TestQueriesAndCommandsWhileASiteIsDown(t *testing.T) {
	s := newShops(t)
	const everything, counted = "SELECT * FROM orders ORDER BY id", "SELECT count(*) AS n FROM orders"
	s.hq.Run("query", counted)
	s.b.Kill()
	detached := strings.TrimSpace(s.hq.Run("query", "--detach", everything))
	command := strings.TrimSpace(s.hq.Run("exec", "--on", "tag:shop", "--detach", "CREATE TABLE notices AS SELECT 1 AS n"))
	waiting, interrupted := startJob(t, s.hq.Command("wait", "--format", "csv", detached)), startJob(t, s.hq.Command("query", "--no-cache", everything))
	failing, partial := startJob(t, s.hq.Command("query", "--timeout", "2s", counted)), startJob(t, s.hq.Command("query", "--partial", "--format", "csv", counted))

	old := s.hq.Try("query", "--max-age", "1h", "--format", "csv", counted)
	wantParts(t, old.Stdout+old.Stderr, "n\n20000\n", " old.")
	wantFailure(t, failing.wait(), 1, "no answer from ", " b (", "--partial")
	result := partial.wait()
	wantFailure(t, result, 3, "lacks b")
	wantText(t, result.Stdout, "n\n10000\n")
	wantFailure(t, interrupted.interrupt(), 130)
	for _, id := range []string{detached, command} {
		hostdtest.Eventually(t, "only b is pending", func() bool {
			shown := s.hq.Run("progress", "--format", "csv", id)
			return strings.Contains(shown, "\na,done,") && strings.Contains(shown, "\nb,pending,0,")
		})
	}

	s.hq.Kill()
	s.b.Start()
	s.hq.Start()
	wantText(t, waiting.wait().Stdout, s.oracle(everything, "csv"))
	wantParts(t, s.hq.Run("wait", "--format", "csv", command), "\na,done,", "\nb,done,")
	wantFailure(t, s.hq.Try("exec", "--on", "a,b", "CREATE TABLE notices(n)"), 1, "failed at 2 hosts", "already exists")
	hostdtest.Eventually(t, "only the detached answer is kept", func() bool {
		files, _ := filepath.Glob(filepath.Join(s.hq.Dir, "spool", "*", "*"))
		return len(files) == 1 && filepath.Base(files[0]) == "answers"
	})
}
