package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

var shops = []string{"shop1", "shop2", "shop3"}

// A table is defined in words that SQLite and PostgreSQL both take.
type table struct {
	name, columns string
	index         string // a column
	holders       []string
	rows          int
	row           func(r *rand.Rand, id int) []sitedb.Value
}

// tables is a star: orders, split over the shops, and three dimensions at hq.
func tables(orders int) []table {
	const products, stores = 5000, 200
	customers := orders / 10
	integer := func(n int) sitedb.Value { return sitedb.Int(int64(n)) }
	text := func(format string, n int) sitedb.Value { return sitedb.Text(fmt.Sprintf(format, n)) }
	money := func(r *rand.Rand, most int) sitedb.Value { return sitedb.Float(float64(r.IntN(most*100)) / 100) }
	hq := []string{"hq"}
	return []table{
		{"orders", `id integer PRIMARY KEY, customer_id integer, product_id integer, store_id integer,
			quantity integer, total double precision, status text, sold_on text`, "customer_id", shops, orders,
			func(r *rand.Rand, id int) []sitedb.Value {
				day := time.Date(2024, 1, 1+id*730/orders, 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
				return []sitedb.Value{
					integer(id), integer(1 + r.IntN(customers)), integer(1 + r.IntN(products)), integer(1 + r.IntN(stores)),
					integer(1 + r.IntN(9)), money(r, 500), sitedb.Text([]string{"open", "paid", "sent", "done"}[r.IntN(4)]), sitedb.Text(day),
				}
			}},
		{"customers", "id integer PRIMARY KEY, name text, region text, segment integer", "", hq, customers,
			func(r *rand.Rand, id int) []sitedb.Value {
				return []sitedb.Value{integer(id), text("c%010x", r.IntN(1<<40)), text("region%02d", r.IntN(25)), integer(r.IntN(1000))}
			}},
		{"products", "id integer PRIMARY KEY, category text, price double precision", "", hq, products,
			func(r *rand.Rand, id int) []sitedb.Value {
				return []sitedb.Value{integer(id), text("category%02d", r.IntN(20)), money(r, 100)}
			}},
		{"stores", "id integer PRIMARY KEY, city text", "", hq, stores,
			func(r *rand.Rand, id int) []sitedb.Value {
				return []sitedb.Value{integer(id), text("city%02d", r.IntN(40))}
			}},
	}
}

// tsv gives the rows of one holder, the same each time.
func (t table) tsv(holder int) (text []byte) {
	r := rand.New(rand.NewPCG(uint64(len(t.name)), uint64(holder)))
	for id := 1 + holder; id <= t.rows; id += len(t.holders) {
		for _, value := range t.row(r, id) {
			text = append(append(text, value.String()...), '\t')
		}
		text[len(text)-1] = '\n'
	}
	return text
}

func (t table) header() string {
	var names []string
	for column := range strings.SplitSeq(t.columns, ",") {
		names = append(names, strings.Fields(column)[0])
	}
	return strings.Join(names, "\t") + "\n"
}

func (t table) create() string { return fmt.Sprintf("CREATE TABLE %s (%s)", t.name, t.columns) }

func (t table) finish() string {
	if t.index == "" {
		return "ANALYZE"
	}
	return fmt.Sprintf("CREATE INDEX by_%s ON %s (%[1]s); ANALYZE", t.index, t.name)
}

type query struct{ name, sql string }

var queries = []query{
	{"filter and group", `SELECT status, count(*), sum(total) FROM orders WHERE quantity > 4 GROUP BY status`},
	{"count", `SELECT count(*) FROM orders`},
	{"join, 0.1%", `SELECT c.name, o.id, o.total FROM customers c JOIN orders o ON o.customer_id = c.id WHERE c.segment = 7`},
	{"join, 4%", `SELECT c.name, o.id, o.total FROM customers c JOIN orders o ON o.customer_id = c.id WHERE c.region = 'region07'`},
	{"full join and group", `SELECT c.region, count(*), sum(o.total) FROM customers c JOIN orders o ON o.customer_id = c.id GROUP BY c.region`},
	{"top 10", `SELECT * FROM orders ORDER BY total DESC, id LIMIT 10`},
	{"star", `SELECT p.category, s.city, sum(o.quantity * p.price) FROM orders o JOIN products p ON p.id = o.product_id
		JOIN stores s ON s.id = o.store_id WHERE o.sold_on >= '2025-01-01' GROUP BY p.category, s.city`},
	{"best customers", `SELECT customer_id, sum(total) FROM orders GROUP BY customer_id ORDER BY 2 DESC, 1 LIMIT 10`},
	{"anti-join", `SELECT count(*) FROM customers c WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.customer_id = c.id)`},

	// The planner was not tuned on the rest.
	{"running total", `WITH months AS (SELECT substr(sold_on, 1, 7) AS m, sum(total) AS sales FROM orders GROUP BY 1)
		SELECT m, sum(sales) OVER (ORDER BY m) FROM months`},
	{"above average", `SELECT status, count(*) FROM orders WHERE total > (SELECT 1.9 * avg(total) FROM orders) GROUP BY status`},
	{"one day's buyers", `SELECT DISTINCT c.name FROM orders o JOIN customers c ON c.id = o.customer_id WHERE o.sold_on = '2024-06-01'`},
	{"IN a subquery", `SELECT count(DISTINCT store_id), max(total) FROM orders WHERE product_id IN (SELECT id FROM products WHERE price < 2)`},
	{"left join", `SELECT p.category, count(o.id), avg(o.quantity) FROM products p
		LEFT JOIN orders o ON o.product_id = p.id AND o.status = 'open' GROUP BY p.category`},
}
