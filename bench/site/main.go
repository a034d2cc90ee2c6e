// Site times a host's database against the database's own tools: hostd import
// against sqlite3 .import, and filtered aggregates at a PostgreSQL site against psql.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb/pgtest"
)

var (
	rows = flag.Int("rows", 1_000_000, "rows in the table")
	runs = flag.Int("runs", 3, "timed runs of each side; the median counts")
	only = flag.String("only", "", "import or postgres")
)

func main() {
	flag.Parse()
	hostdtest.Main(func(t hostdtest.TB) {
		dir, err := os.MkdirTemp("", "bench-site-")
		check(t, err)
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		file := filepath.Join(dir, "orders.csv")
		check(t, writeOrders(file))

		fmt.Printf("| %d rows | hostd | peer | ratio | target |\n|---|---|---|---|---|\n", *rows)
		if *only != "postgres" {
			timeImport(t, dir, file)
		}
		if *only != "import" {
			timePostgres(t, file)
		}
	})
}

func check(t hostdtest.TB, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func writeOrders(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(file)
	_, _ = w.WriteString("id,customer,quantity,price,weight,day,status,note\n")
	for i := range *rows {
		_, _ = fmt.Fprintf(w, "%d,%d,%d,%.2f,%.3f,2024-%02d-%02d,%s,order note %d\n", i, i*7919%100_000, i%11+1,
			float64(i*13%50_000)/100, float64(i*17%9973)/8, i%12+1, i%28+1, []string{"open", "paid", "shipped"}[i/7%3], i*7%99_991)
	}
	if err := w.Flush(); err != nil {
		return err
	}
	return file.Close()
}

func output(t hostdtest.TB, program string, args ...string) string {
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", program, err, out)
	}
	return string(out)
}

// compare runs the two sides in turn, and prints a row of the table.
func compare(name, target string, ours, peer func(run int)) {
	var times [2][]time.Duration
	for run := range *runs {
		for side, fn := range []func(int){ours, peer} {
			start := time.Now()
			fn(run)
			times[side] = append(times[side], time.Since(start))
		}
	}
	median := func(side int) time.Duration { return slices.Sorted(slices.Values(times[side]))[*runs/2] }
	fmt.Printf("| %s | %d ms | %d ms | %.2f | %s |\n", name, median(0).Milliseconds(), median(1).Milliseconds(),
		median(0).Seconds()/median(1).Seconds(), target)
}

func timeImport(t hostdtest.TB, dir, file string) {
	host, peer := hostdtest.New(t).Add("shop"), filepath.Join(dir, "peer.db")
	compare("`import` against `sqlite3 .import`", "≤ 1",
		func(run int) { host.Run("import", fmt.Sprint("orders", run), file) },
		func(run int) { output(t, "sqlite3", peer, fmt.Sprintf(".import --csv '%s' orders%d", file, run)) })

	const checksum = "SELECT count(*), sum(customer * quantity), sum(length(note)) FROM orders0"
	if got, want := host.Run("exec", "--format", "csv", checksum), output(t, "sqlite3", "-csv", peer, checksum); !strings.Contains(got, strings.TrimSpace(want)) {
		t.Fatalf("hostd loaded %s, and sqlite3 %s", got, want)
	}
}

var aggregates = [][2]string{
	{"count and sum of integers", "SELECT count(*), sum(quantity) FROM orders WHERE status = 'paid' AND quantity > 3"},
	{"sum of `numeric` by group", "SELECT status, count(*), sum(price) FROM orders WHERE day >= '2024-07-01' GROUP BY status ORDER BY 1"},
	{"sum of a product", "SELECT status, sum(price * quantity) FROM orders WHERE day >= '2024-07-01' GROUP BY status ORDER BY 1"},
	{"sum of `float8` by group", "SELECT quantity, sum(weight), max(weight) FROM orders WHERE status <> 'open' GROUP BY quantity ORDER BY 1"},
	{"`LIKE`, against `ILIKE`", "SELECT count(*) FROM orders WHERE note LIKE '%NOTE 12%'"},
}

func timePostgres(t hostdtest.TB, file string) {
	server, err := pgtest.Start("fsync=off", "shared_buffers=256MB")
	check(t, err)
	t.Cleanup(func() { _ = server.Close() })
	url, err := server.NewDatabase("depot")
	check(t, err)
	psql := func(sql string) string { return output(t, server.Program("psql"), "-X", "--csv", "-c", sql, url) }
	psql(`CREATE TABLE orders (id bigint, customer int, quantity int, price numeric(9,2), weight float8, day date, status text, note text)`)
	psql(fmt.Sprintf(`\copy orders FROM '%s' CSV HEADER`, file))
	psql("VACUUM ANALYZE orders")

	fleet := hostdtest.New(t)
	hq := fleet.Add("hq")
	depot := fleet.Add("depot", hostdtest.Flags("--database", url, "--writable", "orders"))
	hostdtest.Eventually(t, "hq learns of the table", func() bool { return hq.Try("query", "SELECT id FROM orders LIMIT 1").Status == 0 })
	for _, a := range aggregates {
		var got, want string
		compare(a[0]+", against `psql`", "≤ 1.5",
			// A parameter that never repeats keeps the result cache out of it.
			func(run int) {
				got = hq.Run("query", "--format", "csv", strings.Replace(a[1], "WHERE", "WHERE id > ? AND", 1), fmt.Sprint("--param=", -1-run))
			},
			func(run int) {
				want = psql(strings.NewReplacer("WHERE", fmt.Sprint("WHERE id > ", -1-run, " AND"), " LIKE", " ILIKE").Replace(a[1]))
			})
		if !sameNumbers(got, want) {
			t.Fatalf("%s: hostd gave\n%s\nand psql\n%s", a[1], got, want)
		}
	}
	depot.Stop()
}

// sameNumbers compares two CSV answers below their headers, to twelve digits.
func sameNumbers(a, b string) bool {
	cells := func(answer string) []string {
		list := strings.Fields(strings.ReplaceAll(answer[strings.Index(answer, "\n"):], ",", " "))
		for i, cell := range list {
			if f, err := strconv.ParseFloat(cell, 64); err == nil {
				list[i] = strconv.FormatFloat(f, 'g', 12, 64)
			}
		}
		return list
	}
	return slices.Equal(cells(a), cells(b))
}
