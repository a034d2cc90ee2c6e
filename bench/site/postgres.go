package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb/pgtest"
)

var aggregates = [][2]string{
	{"count and sum of integers", "SELECT count(*), sum(quantity) FROM orders WHERE status = 'paid' AND quantity > 3"},
	{"sum of `numeric` by group", "SELECT status, count(*), sum(price) FROM orders WHERE day >= '2024-07-01' GROUP BY status ORDER BY 1"},
	{"sum of a product", "SELECT status, sum(price * quantity) FROM orders WHERE day >= '2024-07-01' GROUP BY status ORDER BY 1"},
	{"sum of `float8` by group", "SELECT quantity, sum(weight), max(weight) FROM orders WHERE status <> 'open' GROUP BY quantity ORDER BY 1"},
	{"`LIKE`, against `ILIKE`", "SELECT count(*) FROM orders WHERE note LIKE '%NOTE 12%'"},
}

func (b *bench) timePostgres() {
	server, err := pgtest.Start("fsync=off", "shared_buffers=256MB")
	b.check(err)
	b.Cleanup(func() { _ = server.Close() })
	url, err := server.NewDatabase("depot")
	b.check(err)
	psql := func(sql string) string { return b.output(server.Program("psql"), "-X", "--csv", "-c", sql, url) }
	psql(`CREATE TABLE orders (id bigint, customer int, quantity int, price numeric(9,2), weight float8, day date, status text, note text)`)
	psql(fmt.Sprintf(`\copy orders FROM '%s' CSV HEADER`, b.orders))
	psql("VACUUM ANALYZE orders")

	fleet := hostdtest.New(b)
	hq := fleet.Add("hq")
	depot := fleet.Add("depot", hostdtest.Flags("--database", url, "--writable", "orders"))
	hostdtest.Eventually(b, "hq learns of the table", func() bool { return hq.Try("query", "SELECT id FROM orders LIMIT 1").Status == 0 })
	for _, a := range aggregates {
		b.compare(a[0]+" at a PostgreSQL site", "1.5",
			// A parameter that never repeats keeps the result cache out of it.
			func(run int) string {
				return rounded(hq.Run("query", "--format", "csv", strings.Replace(a[1], "WHERE", "WHERE id > ? AND", 1), fmt.Sprint("--param=", -1-run)))
			},
			func(run int) string {
				return rounded(psql(strings.NewReplacer("WHERE", fmt.Sprint("WHERE id > ", -1-run, " AND"), " LIKE", " ILIKE").Replace(a[1])))
			})
	}
	depot.Stop()
}

// rounded gives the cells of a CSV answer below its header, to twelve digits.
func rounded(answer string) string {
	cells := strings.Fields(strings.ReplaceAll(answer[strings.Index(answer, "\n"):], ",", " "))
	for i, cell := range cells {
		if f, err := strconv.ParseFloat(cell, 64); err == nil {
			cells[i] = strconv.FormatFloat(f, 'g', 12, 64)
		}
	}
	return strings.Join(cells, " ")
}
