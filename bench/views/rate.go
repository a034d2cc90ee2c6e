package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/runtime/sitedb/pgtest"
)

var transactionSizes = []int{1, 1000}

// repeat commits transactions of that size for the benchmark's time, and returns the rows.
func repeat(size int, commit func()) (rows float64) {
	for start := time.Now(); time.Since(start) < *duration; rows += float64(size) {
		commit()
	}
	return rows
}

func rate(size int, commit func()) float64 {
	start := time.Now()
	return repeat(size, commit) / time.Since(start).Seconds()
}

// twin is a shop with the same table and no view.
func (s *star) twin() *star {
	dir := must(os.MkdirTemp("", "twin"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	twin := &star{orderMaker: newOrders(s.schema), last: s.orders}
	check(openSQLite(filepath.Join(dir, sitedb.EmbeddedFile)).Exec(s.ordersSQL()))
	twin.openTill(dir)
	return twin
}

func perSecond(rate float64) string { return fmt.Sprintf("%.0f rows/s", rate) }

func measureRates(s *star) {
	twin := s.twin()
	plain, withIndexes := postgresRates(s.schema)
	for _, size := range transactionSizes {
		syncDisk()
		bare := rate(size, func() { twin.write(size) })
		syncDisk()
		var before []time.Duration
		for _, host := range s.hosts {
			before = append(before, host.Usage().CPU)
		}
		start := time.Now()
		rows := repeat(size, func() { s.write(size) })
		own := rows / time.Since(start).Seconds()
		s.await(2 * time.Millisecond)
		shown := rows / time.Since(start).Seconds()
		for i, host := range s.hosts {
			if *verbose {
				t.Logf("%s: %.2f µs a row", host.Name, (host.Usage().CPU-before[i]).Seconds()*1e6/rows)
			}
		}
		what := fmt.Sprintf("transactions of %d", size)
		report(what+", into the view", perSecond(shown), "PostgreSQL with no view: "+perSecond(plain[size]), shown/plain[size], "≥ 0.33")
		report(what+", into the view", perSecond(shown), "with its join keys indexed: "+perSecond(withIndexes[size]), shown/withIndexes[size], "≥ 0.33")
		report(what+", the source's own writes", perSecond(own), "with no view: "+perSecond(bare), bare/own, "≤ 2")
	}
}

// postgresRates inserts into the same table, unsynced, by one prepared statement a transaction.
func postgresRates(s schema) (plain, withIndexes map[int]float64) {
	server := must(pgtest.Start("fsync=off", "synchronous_commit=off", "shared_buffers=256MB"))
	defer func() { check(server.Close()) }()
	conn := must(pgx.Connect(background, server.URL("postgres")))
	defer func() { check(conn.Close(background)) }()
	must(conn.Exec(background, s.ordersSQL()))
	maker, last := newOrders(s), s.orders
	plain = insertRates(conn, maker, &last)
	must(conn.Exec(background, s.indexSQL()))
	return plain, insertRates(conn, maker, &last)
}

func insertRates(conn *pgx.Conn, maker *orderMaker, last *int) map[int]float64 {
	rates := map[int]float64{}
	for _, size := range transactionSizes {
		var tuples []string
		for i := range size {
			tuples = append(tuples, fmt.Sprintf("($%d, $%d, $%d, $%d)", 4*i+1, 4*i+2, 4*i+3, 4*i+4))
		}
		must(conn.Prepare(background, fmt.Sprint(size), "INSERT INTO orders VALUES "+strings.Join(tuples, ", ")))
		rates[size] = rate(size, func() {
			args := make([]any, 0, 4*size)
			for range size {
				for _, v := range maker.next(last) {
					args = append(args, v)
				}
			}
			must(conn.Exec(background, fmt.Sprint(size), args...))
		})
	}
	return rates
}
