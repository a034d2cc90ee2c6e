package sim

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// A table's definition, and a generator for each of its columns.
type table struct {
	name, definition string
	columns          []string
	values           [][]string
}

var (
	ids     = strings.Fields("1 2 3 4 5 6 7 8 9 10 11 12")
	keys    = strings.Fields("1 2 3 4 1 2 NULL 2.0 '3'")
	words   = strings.Fields("'a' 'A' 'b' 'B' 'c' NULL")
	amounts = strings.Fields("1 2 3 5 -4 0.5 2.25 NULL '7' 'x' 1.0")

	orders = table{"orders", "(id INTEGER PRIMARY KEY, product INTEGER, amount, note TEXT COLLATE NOCASE, serial INTEGER UNIQUE)",
		[]string{"id", "product", "amount", "note", "serial"}, [][]string{ids, keys, amounts, words, append(ids, "NULL", "NULL")}}
	// No primary key, so duplicates, and rowids that VACUUM changes.
	lines = table{"lines", "(ord INTEGER, product, qty INTEGER)", []string{"ord", "product", "qty"}, [][]string{ids[:6], keys, keys}}
	// A key that OR REPLACE can displace by another spelling.
	products = table{"products", "(id INTEGER, code TEXT COLLATE NOCASE, kind TEXT, price REAL, PRIMARY KEY (id, code)) WITHOUT ROWID",
		[]string{"id", "code", "kind", "price"}, [][]string{ids[:4], words[:4], words, amounts}}
	// A unique index that triggers do not watch.
	stock = table{"stock", "(product INTEGER, kind TEXT, count INTEGER); CREATE UNIQUE INDEX stock_unique ON stock (product, lower(kind)) WHERE count > 1",
		[]string{"product", "kind", "count"}, [][]string{keys, words, keys}}

	tables = []table{orders, lines, products, stock}
)

// In these views, {o p} stands for "the aliases o and p are read at the versions of one branch".
// The aliases are in the order of FROM.
var views = []string{
	"SELECT o.id, o.amount, o._host AS shop FROM orders o WHERE {o} AND o.amount > 1",
	"SELECT o.amount, p.kind FROM orders o JOIN products p ON p.id = o.product WHERE {o p}",
	"SELECT DISTINCT o.note, p.kind FROM orders o, products p WHERE {o p} AND p.id = o.product",
	// A star, a chain and a cycle.
	"SELECT p.kind, s.kind AS shelf, count(*) n, sum(o.amount * p.price) total, typeof(sum(o.amount)) type, avg(s.count) mean FROM orders o, products p, stock s WHERE {o p s} AND p.id = o.product AND s.product = o.product GROUP BY 1, 2",
	"SELECT s.count, min(o.amount) low, max(o.note) high, count(DISTINCT o.amount) kinds FROM orders o, products p, stock s WHERE {o p s} AND p.id = o.product AND s.kind = p.kind GROUP BY s.count",
	"SELECT o.id, p.code, s.count FROM orders o, products p, stock s WHERE {o p s} AND p.id = o.product AND s.kind = p.kind AND s.product = o.product",
	// Conditions that span arms.
	"SELECT o.id, p.price - s.count AS margin FROM orders o, products p, stock s WHERE {o p s} AND p.id = o.product AND s.product = o.product AND p.price > s.count AND o.id + p.id + s.count > 5",
	// Two tables of one site, and self-joins within and across sites.
	"SELECT o.note, total(l.qty * p.price) sales, count(l.qty) n FROM orders o, lines l, products p WHERE {o l p} AND l.ord = o.id AND l._host = o._host AND p.id = l.product GROUP BY o.note HAVING count(*) > 1 OR o.note = 'B'",
	"SELECT a.id, b.id AS other FROM orders a, orders b WHERE {a b} AND a._host = b._host AND a.product = b.product AND a.id < b.id",
	"SELECT a.product, count(*) n FROM orders a, orders b WHERE {a b} AND a.note = b.note GROUP BY a.product",
	"SELECT p.kind, max(q.price) top FROM products p, stock s, products q WHERE {p s q} AND s.product = p.id AND q.kind = s.kind GROUP BY p.kind",
	"SELECT l.qty, s.count FROM lines l, orders o, stock s, products p WHERE {l o s p} AND l._host = o._host AND l.ord = o.id AND s.product = l.product AND p.code = o.note",
	// No GROUP BY, no link between the tables, and no columns at all.
	"SELECT count(*) n, sum(l.qty) total, min(l.product) low, coalesce(max(l.qty), -1) + 1 high FROM lines l WHERE {l} AND l.qty > 1",
	"SELECT count(*) n FROM products p, stock s, lines l WHERE {p s l} AND l._host <> 'shop-2'",
	"SELECT DISTINCT count(*) n, count(*) FILTER (WHERE o.amount > 2) big FROM orders o WHERE {o} GROUP BY o.product % 3",
	"SELECT o.product || '!' AS label, count(DISTINCT o.note) notes FROM orders o WHERE {o} GROUP BY o.product HAVING o.product > '1' AND max(o.id) > o.product",
	"SELECT lower(o.note) note, s.count FROM orders o, stock s WHERE {o s} AND upper(o.note) = upper(s.kind) AND o.amount IS s.product",
	"SELECT 'order' what, o.product FROM orders o WHERE {o} UNION ALL SELECT p.kind, sum(s.count) FROM products p, stock s WHERE {p s} AND s.product = p.id GROUP BY p.kind",
}

func pick[T any](r *rand.Rand, list []T) T { return list[r.IntN(len(list))] }

func (t table) create() string { return "CREATE TABLE " + t.name + " " + t.definition }

// write is a random statement that changes t.
func (t table) write(r *rand.Rand) string {
	assignment := func() string {
		i := r.IntN(len(t.columns))
		return t.columns[i] + " = " + pick(r, t.values[i])
	}
	conflict := pick(r, []string{"REPLACE", "REPLACE", "IGNORE"})
	switch n := r.IntN(40); {
	case n == 0:
		return "DELETE FROM " + t.name
	case n < 7:
		return fmt.Sprintf("DELETE FROM %s WHERE %s", t.name, assignment())
	case n < 18:
		return fmt.Sprintf("UPDATE OR %s %s SET %s WHERE %s", conflict, t.name, assignment(), assignment())
	}
	var row []string
	for _, values := range t.values {
		row = append(row, pick(r, values))
	}
	return fmt.Sprintf("INSERT OR %s INTO %s (%s) VALUES (%s)", conflict, t.name, strings.Join(t.columns, ", "), strings.Join(row, ", "))
}
