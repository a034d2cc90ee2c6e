package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

func comma(n int) string { return humanize.Comma(int64(n)) }

func (b *bench) timeCommands() {
	host, peer := hostdtest.New(b).Add("shop"), filepath.Join(b.dir, "peer.db")
	defer host.Stop()
	sqlite := func(commands ...string) string {
		return b.output("sqlite3", append([]string{"-list", "-separator", ",", "-header", peer}, commands...)...)
	}
	agree := func(sql string) {
		if got, want := host.Run("exec", "--format", "csv", sql), sqlite(sql); got != want {
			b.Fatalf("%s: hostd gave %s and sqlite3 %s", sql, got, want)
		}
	}
	// load has both sides make a table of a file. In the peer's commands, FILE and NEW stand for those.
	load := func(name, target, table, file, checksum string, commands ...string) {
		b.compare(name, target,
			func(run int) string { return host.Run("import", fmt.Sprint(table, run), file) },
			func(run int) string {
				named := strings.NewReplacer("FILE", "'"+file+"'", "NEW", fmt.Sprint(table, run))
				return sqlite(strings.Split(named.Replace(strings.Join(commands, "\n")), "\n")...)
			})
		agree("SELECT count(*) AS n, " + checksum + " AS sum FROM " + table + "0")
	}
	const orderSum, importCSV = "sum(customer * quantity + length(note))", ".import --csv FILE NEW"
	load("`import` of "+comma(*rows)+" rows of 8 columns", "1", "orders", b.orders, orderSum, importCSV)
	few, wide := *rows/5, *rows/250
	load("of "+comma(few)+" with decimal commas and the day first", "", "european", b.europeanCSV(few), orderSum,
		".mode csv", ".separator ;", ".import FILE NEW")
	load(fmt.Sprintf("of %s rows of %d columns", comma(wide), wideColumns), "", "wide", b.wideCSV(wide), "sum(c3 + length(c497))", importCSV)
	var fields []string
	for name := range strings.FieldsSeq("id customer quantity price weight day status note") {
		fields = append(fields, fmt.Sprintf("line ->> '%s' AS %[1]s", name))
	}
	load("of "+comma(few)+" JSON Lines", "", "lines", b.ordersJSON(few), orderSum, "CREATE TEMP TABLE raw (line)", ".mode ascii",
		`.separator \t \n`, ".import FILE raw", "CREATE TABLE NEW AS SELECT "+strings.Join(fields, ", ")+" FROM raw")

	script := b.ordersScript(*rows / 10)
	text, err := os.ReadFile(script)
	b.check(err)
	const create = "CREATE TABLE scripted (id, customer, quantity, price, weight, day, status, note)"
	host.Run("exec", create)
	sqlite(create)
	b.compare("`exec` of "+comma(*rows/10)+" INSERTs", "",
		func(int) string { return host.Pipe(string(text), "exec").Stdout },
		func(int) string { return sqlite("BEGIN", ".read '"+script+"'", "COMMIT") })
	agree("SELECT count(*) AS n, " + orderSum + " AS sum FROM scripted")

	all := fmt.Sprint("SELECT id, customer, day, status, note FROM orders0 LIMIT ", *rows/2)
	b.compare("`exec` of a SELECT of "+comma(*rows/2)+" rows", "",
		func(int) string { return host.Run("exec", "--format", "csv", all) },
		func(int) string {
			return b.output("sqlite3", "-separator", ",", "-header", filepath.Join(host.Dir, sitedb.EmbeddedFile), all)
		})
}
