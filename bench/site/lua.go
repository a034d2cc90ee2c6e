package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// floor runs prepared statements on the host's file, with no checks and no Lua.
type floor struct {
	*bench
	conn *sqlite3.Conn
}

// repeat runs sql with each number from 1 to times, if it has a parameter. It
// copies every value of every row, and returns the sum of the first column.
func (f floor) repeat(sql string, times int) string {
	statement, _, err := f.conn.Prepare(sql)
	f.check(err)
	var sum int64
	row := make([]sitedb.Value, statement.ColumnCount())
	for i := 1; i <= times; i++ {
		if statement.BindCount() > 0 {
			f.check(statement.BindInt(1, i))
		}
		for statement.Step() {
			for column := range row {
				row[column] = sitedb.ColumnValue(statement, column)
			}
			sum += row[0].Int()
		}
		if f.check(statement.Reset()); len(row) == 0 {
			sum += f.conn.Changes()
		}
	}
	f.check(statement.Close())
	return fmt.Sprintln(sum)
}

func (b *bench) timeLua() {
	host := hostdtest.New(b).Add("shop")
	defer host.Stop()
	host.Run("exec", `CREATE TABLE log (n, note);
		CREATE TABLE orders (id INTEGER PRIMARY KEY, customer, quantity, price, weight, day, status, note)`)
	host.Run("import", "orders", b.orders)
	host.Run("import", "wide", b.wideCSV(*rows/250))
	conn, err := sqlite3.Open(filepath.Join(host.Dir, sitedb.EmbeddedFile))
	b.check(err)
	defer func() { b.check(conn.Close()) }()
	b.check(conn.Exec("PRAGMA synchronous=FULL"))
	f := floor{b, conn}
	// lua times a script that has SQL and N, and adds to sum.
	lua := func(name, sql string, n int, script string, peer func() string) {
		script = "local SQL, N, sum = ..., tonumber((select(2, ...))), 0 " + script + " return sum"
		b.compare(fmt.Sprintf(name, comma(n)), "",
			func(int) string { return host.Run("run", "-e", script, sql, fmt.Sprint(n)) },
			func(int) string { return peer() })
	}
	repeated := func(name, sql string, n int, call string) {
		lua(name, sql, n, "for i = 1, N do sum = sum + "+call+" end", func() string { return f.repeat(sql, n) })
	}
	scan := func(name, table string, n int, loop string) {
		sql := fmt.Sprintf("SELECT * FROM %s LIMIT %d", table, n)
		lua(name, sql, n, loop+" do sum = sum + (row.id or row.c0) end", func() string { return f.repeat(sql, 1) })
	}
	const list, iterate, insert = "for _, row in ipairs(db.query(SQL))", "for row in db.rows(SQL)", "INSERT INTO log VALUES (?, 'a note')"
	repeated("%s point reads by `db.query`", "SELECT customer, price FROM orders WHERE id = ?", *rows/20, "db.query(SQL, i)[1].customer")
	scan("`db.query` of %s rows", "orders", *rows/5, list)
	scan("`db.rows` of %s rows", "orders", *rows, iterate)
	scan("`db.rows` of %s wide rows", "wide", *rows/250, iterate)
	repeated("%s writes by `db.exec`, each synced", insert, *rows/2000, "db.exec(SQL, i)")
	lua("`db.transaction` of %s statements", insert, *rows/20, "local all = {} for i = 1, N do all[i] = { SQL, i } end sum = db.transaction(all)",
		func() string {
			b.check(conn.Exec("BEGIN"))
			defer func() { b.check(conn.Exec("COMMIT")) }()
			return f.repeat(insert, *rows/20)
		})

	lines, err := os.ReadFile(b.ordersJSON(*rows / 10))
	b.check(err)
	document := "[" + strings.ReplaceAll(strings.TrimSpace(string(lines)), "\n", ",") + "]"
	b.check(conn.Exec("CREATE TABLE document AS SELECT " + sitedb.QuoteText(document) + " AS text"))
	lua("`json.decode` and `json.encode` of %s records, against `encoding/json`", "SELECT text FROM document", *rows/10,
		"sum = #json.encode(json.decode(db.query(SQL)[1].text))", func() string {
			var records any
			b.check(json.Unmarshal([]byte(document), &records))
			text, err := json.Marshal(records)
			b.check(err)
			return fmt.Sprintln(len(text))
		})
}
