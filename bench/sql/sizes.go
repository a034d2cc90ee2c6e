package main

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// A shape is a query that can be made larger.
type shape struct {
	name string
	size int // the larger; the smaller is a tenth
	sql  func(n int) string
}

func series(n int, format, separator string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i+1)
	}
	return strings.Join(items, separator)
}

func shapes() []shape {
	rows := func(format string) func(int) string { return func(n int) string { return fmt.Sprintf(format, n) } }
	return []shape{
		{"rows to the client", *orders, rows("SELECT * FROM orders WHERE id <= %d")},
		{"sorted rows", *orders, rows("SELECT id, sold_on FROM orders WHERE id <= %d ORDER BY total, id")},
		{"groups", *orders, rows("SELECT id + 0, sum(quantity) FROM orders WHERE id <= %d GROUP BY 1")},
		{"columns of 1,000 rows", 2000, func(n int) string { return "SELECT " + series(n, "id * %d", ", ") + " FROM orders WHERE id <= 1000" }},
		{"values in an IN", 50_000, func(n int) string {
			return "SELECT sum(quantity) FROM orders WHERE id IN (" + series(n, "%d", ", ") + ")"
		}},
		{"joins", 60, func(n int) string {
			return "SELECT count(*) FROM orders o " + series(n, "JOIN orders o%d ON o%[1]d.id = o.id + %[1]d", " ") + " WHERE o.id <= 1000"
		}},
		{"arms of a UNION ALL", 200, func(n int) string { return series(n, "SELECT * FROM orders WHERE id = %d", " UNION ALL ") }},
	}
}

// sizes times each shape at two sizes, as a command, beside sqlite3 with all the rows in one file.
func sizes(s *sojourn, all table) {
	dir := filepath.Dir(s.hosts[0].Dir)
	sqlite := func(script string) string {
		cmd := exec.Command("sqlite3", "-csv", "-header", filepath.Join(dir, "all.db"))
		cmd.Stdin, cmd.Stderr = strings.NewReader(script), os.Stderr
		out, err := cmd.Output()
		must(s.t, err)
		return string(out)
	}
	file := filepath.Join(dir, "all.tsv")
	var rows []byte
	for holder := range all.holders {
		rows = append(rows, all.tsv(holder)...)
	}
	must(s.t, os.WriteFile(file, bytes.ReplaceAll(rows, []byte("\t"), []byte(",")), 0o600))
	sqlite(fmt.Sprintf("%s;\n.import '%s' %s\n", all.create(), file, all.name))

	fmt.Println("| as a command, ms | size | Sojourn | sqlite3 | at ten times the size | sqlite3 |\n|---|--:|--:|--:|--:|--:|")
	for _, shape := range shapes() {
		fmt.Printf("| %s | %d |", shape.name, shape.size/10)
		for _, n := range []int{shape.size / 10, shape.size} {
			sql, began := shape.sql(n), milliseconds()
			ours := s.hosts[0].Pipe(sql, "query", "--format", "csv")
			between := milliseconds()
			theirs := sqlite(sql)
			fmt.Printf(" %.0f | %.0f |", between-began, milliseconds()-between)
			if ours.Status != 0 || sumOfRows(ours.Stdout) != sumOfRows(theirs) {
				s.t.Fatalf("%d %s: the answers differ: %s\n%.300s\n%.300s", n, shape.name, ours.Stderr, ours.Stdout, theirs)
			}
		}
		fmt.Println()
	}
	fmt.Println()
}

// sumOfRows stands for the rows under a header, in any order.
func sumOfRows(csv string) (sum uint64) {
	_, rows, _ := strings.Cut(csv, "\n")
	for row := range strings.FieldsSeq(rows) {
		sum += uint64(crc32.ChecksumIEEE([]byte(row)))
	}
	return sum
}
