package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// A schema is a table of orders and its dimensions. The labels of the first two make 1,000 groups.
type schema struct{ dimensions, orders int }

func (s schema) size(dimension int) int {
	if dimension == 0 {
		return max(s.orders/10, 1000)
	}
	return max(s.orders/200, 1000)
}

func series(n int) string {
	return fmt.Sprintf("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d) ", n)
}

func (s schema) dimensionSQL(d int) string {
	return fmt.Sprintf("CREATE TABLE dim%d(id INTEGER PRIMARY KEY, label TEXT, factor INTEGER); %s INSERT INTO dim%[1]d SELECT i, 'label ' || (i %% %[3]d), 1 + i %% 3 FROM n",
		d, series(s.size(d)), []int{50, 20}[min(d, 1)])
}

// ordersSQL means the same to SQLite and to PostgreSQL.
func (s schema) ordersSQL() string {
	var columns, values string
	for d := range s.dimensions {
		columns += fmt.Sprintf(", d%d INTEGER", d)
		values += fmt.Sprintf(", 1 + CAST(i AS BIGINT) * %d %% 1000003 %% %d", 7919+104729*d, s.size(d))
	}
	return fmt.Sprintf("CREATE TABLE orders(id INTEGER PRIMARY KEY, amount INTEGER%s); %s INSERT INTO orders SELECT i, i %% 100%s FROM n", columns, series(s.orders), values)
}

// indexSQL is what PostgreSQL would need to keep such a view itself. A source of ours needs none.
func (s schema) indexSQL() (sql string) {
	for d := range s.dimensions {
		sql += fmt.Sprintf("CREATE INDEX orders_%d ON orders(d%[1]d);", d)
	}
	return sql
}

func viewSQL(dimensions int) string {
	labels, amount, from := "'all'", "o.amount", "orders o"
	for d := range dimensions {
		amount += fmt.Sprintf(" * t%d.factor", d)
		from += fmt.Sprintf(" JOIN dim%d t%[1]d ON t%[1]d.id = o.d%[1]d", d)
	}
	groups := "1"
	if dimensions == 1 {
		labels = "t0.label"
	} else if dimensions > 1 {
		labels, groups = "t0.label AS first, t1.label", "1, 2"
	}
	return fmt.Sprintf("SELECT %s AS label, count(*) AS n, sum(%s) AS total FROM %s GROUP BY %s", labels, amount, from, groups)
}

// An orderMaker makes new orders: id, amount, and a key of each dimension.
type orderMaker struct {
	schema
	rand *rand.Rand
}

func newOrders(s schema) *orderMaker { return &orderMaker{s, rand.New(rand.NewPCG(1, 2))} }

func (m *orderMaker) next(last *int) []int64 {
	*last++
	order := []int64{int64(*last), m.rand.Int64N(100)}
	for d := range m.dimensions {
		order = append(order, 1+m.rand.Int64N(int64(m.size(d))))
	}
	return order
}

// A star is a fleet with each table on its own host, and a warehouse.
type star struct {
	*orderMaker
	hosts []*hostdtest.Host // the warehouse, the shop, the dimensions
	last  int               // the newest order, and so how many there are

	till   *sqlite3.Conn
	insert *sqlite3.Stmt
	count  *sqlite3.Stmt
}

func newStar(dimensions, orders int, options func() []hostdtest.Option) *star {
	s, fleet := &star{orderMaker: newOrders(schema{dimensions, orders}), last: orders}, hostdtest.New(t)
	add := func(name, sql string) {
		var list []hostdtest.Option
		if options != nil {
			list = options()
		}
		host := fleet.Add(name, list...)
		if s.hosts = append(s.hosts, host); sql != "" {
			host.Run("exec", sql)
		}
	}
	add("hq", "")
	add("shop", s.ordersSQL())
	for d := range dimensions {
		add(fmt.Sprint("dim-", d), s.dimensionSQL(d))
	}
	s.openTill(s.hosts[1].Dir)
	return s
}

func (s *star) openTill(dir string) {
	s.till = openSQLite(filepath.Join(dir, sitedb.EmbeddedFile))
	if *indexed {
		check(s.till.Exec(s.indexSQL()))
	}
	s.insert = prepare(s.till, "INSERT INTO orders VALUES (?, ?"+strings.Repeat(", ?", s.dimensions)+")")
}

func openSQLite(path string) *sqlite3.Conn {
	conn := must(sqlite3.Open(path))
	check(conn.BusyTimeout(time.Minute))
	check(conn.Exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; PRAGMA cache_size = -65536"))
	return conn
}

func prepare(conn *sqlite3.Conn, sql string) *sqlite3.Stmt {
	stmt, _, err := conn.Prepare(sql)
	return must(stmt, err)
}

func (s *star) stop() {
	for _, host := range s.hosts {
		host.Kill()
	}
}

func (s *star) createView(dimensions int) {
	hq, start := s.hosts[0], time.Now()
	hq.Run("view", "create", "sales", viewSQL(dimensions))
	if *verbose {
		t.Logf("a view of %d orders and %d dimensions was filled in %v", s.last, dimensions, time.Since(start))
	}
	s.count = prepare(openSQLite(filepath.Join(hq.Dir, sitedb.EmbeddedFile)), "SELECT sum(n) FROM sales")
}

// write commits so many new orders, as the shop's own application would.
func (s *star) write(orders int) {
	if orders > 1 {
		check(s.till.Exec("BEGIN IMMEDIATE"))
	}
	for range orders {
		for i, v := range s.next(&s.last) {
			check(s.insert.BindInt64(i+1, v))
		}
		check(s.insert.Exec())
	}
	if orders > 1 {
		check(s.till.Exec("COMMIT"))
	}
}

// await returns the moment at which it saw the commit that made the view count every order.
func (s *star) await(poll time.Duration) time.Time {
	conn, seen := s.count.Conn(), int64(-1)
	version := prepare(conn, "PRAGMA data_version")
	defer func() { check(version.Close()) }()
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); nap(poll) {
		if now := integer(version); now != seen {
			shown := time.Now()
			if seen = now; integer(s.count) == int64(s.last) {
				if integer(version) != seen { // The count may be of a later commit.
					shown = time.Now()
				}
				return shown
			}
		}
	}
	t.Fatalf("the view never caught up:\n%s", s.hosts[0].Run("view", "list"))
	return time.Time{}
}

func integer(stmt *sqlite3.Stmt) int64 {
	stmt.Step()
	n := stmt.ColumnInt64(0)
	check(stmt.Reset())
	return n
}

// execLatency is the time from asking the shop's daemon to insert an order until the view shows it.
func (s *star) execLatency() time.Duration {
	sql := "INSERT INTO orders VALUES (" + strings.ReplaceAll(strings.Trim(fmt.Sprint(s.next(&s.last)), "[]"), " ", ", ") + ")"
	start := time.Now()
	check(control.Exec.Call(background, s.hosts[1].Dir, sql, control.Terminal{Output: io.Discard}))
	return s.await(100 * time.Microsecond).Sub(start)
}
