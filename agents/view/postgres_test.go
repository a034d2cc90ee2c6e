//go:build wide

package view_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/sojourn-agents/sojourn/agents/view"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/runtime/sitedb/pgtest"
)

func TestPostgresAsASource(t *testing.T) {
	for _, triggers := range []bool{false, true} {
		t.Run(fmt.Sprint("triggers=", triggers), func(t *testing.T) {
			f := newFleet(t)
			server := pgtest.New(t)
			url, err := server.NewDatabase("depot")
			f.check(err)
			run := func(sql string) { t.Helper(); f.check(server.Exec(url, sql)) }
			run(`CREATE TABLE stock(product int, shelf text, weight numeric, spare int);
				CREATE SCHEMA east;
				CREATE TABLE east.moves(product int, day date) PARTITION BY RANGE (product);
				CREATE TABLE east.low PARTITION OF east.moves FOR VALUES FROM (0) TO (2);
				CREATE TABLE east.high PARTITION OF east.moves FOR VALUES FROM (2) TO (100);
				INSERT INTO stock VALUES (1, 'a', 1.5), (1, 'a', 1.5), (2, 'B', 2);
				INSERT INTO east.moves VALUES (1, '2024-01-01'), (2, '2024-01-02')`)
			f.addShop("shop")
			f.Add("depot", database(sitedb.Config{Source: url, Triggers: triggers, Writable: []string{"*"}}))
			const sql = `SELECT s.shelf, max(m.day) AS day, sum(s.weight * o.quantity) AS weight, count(*) AS n
				FROM stock s JOIN orders o ON o.product = s.product JOIN "east.moves" m ON m.product = s.product WHERE s.shelf LIKE '%b%' OR s.shelf < 'b' GROUP BY 1`
			f.create("weights", sql)
			ours := func() string {
				return f.read(f.Host("depot").Site(), `SELECT relname::text FROM pg_class WHERE relname LIKE '%sojourn_marks%'
					UNION ALL SELECT proname::text FROM pg_proc WHERE proname LIKE '%sojourn_marks%' UNION ALL SELECT tgname::text FROM pg_trigger WHERE NOT tgisinternal`)
			}
			if installed := ours() != ""; installed != triggers {
				t.Fatalf("our objects are %s", ours())
			}
			arrives := func() { t.Helper(); f.becomes("SELECT * FROM weights", f.answer(sql)) }

			// The transaction that began first commits last.
			slow, err := pgx.Connect(f.ctx, url)
			f.check(err)
			_, err = slow.Exec(f.ctx, "BEGIN; INSERT INTO stock VALUES (1, 'slow b', 4)")
			f.check(err)
			run("INSERT INTO stock VALUES (2, 'quick b', 8)")
			arrives()
			_, err = slow.Exec(f.ctx, "COMMIT")
			f.check(err)
			f.check(slow.Close(f.ctx))
			arrives()

			for _, change := range []string{
				"UPDATE stock SET product = 3 - product",
				"UPDATE east.moves SET product = 3 - product, day = day + 1",
				"DELETE FROM stock WHERE ctid = (SELECT min(ctid) FROM stock WHERE shelf = 'a')",
				"VACUUM FULL", "UPDATE stock SET weight = weight + 1 WHERE shelf = 'B'",
				"ALTER TABLE stock DROP COLUMN spare, ALTER product TYPE bigint; UPDATE stock SET weight = weight * 2",
				"TRUNCATE east.low", "TRUNCATE stock; INSERT INTO stock VALUES (2, 'b', 3)",
				"DROP TABLE stock; CREATE TABLE stock AS SELECT 2 AS product, 'again b' AS shelf, 7.25 AS weight",
				"INSERT INTO stock VALUES (2, 'bb', 1)",
			} {
				t.Log(change)
				run(change)
				arrives()
			}
			f.check(server.Restart())
			run("UPDATE stock SET weight = 100")
			f.agrees("weights", sql)
			if triggers {
				fleettest.Eventually(t, "the marks are cleared", func() bool {
					return f.read(f.Host("depot").Site(), "SELECT count(*) FROM _sojourn_marks WHERE source IS NOT NULL") == "0"
				})
			}

			run("ALTER TABLE stock RENAME weight TO mass; INSERT INTO stock VALUES (1, 'c', 1)")
			f.refuses(f.views().Sync(f.ctx, "weights"), "no column weight")
			_, err = f.views().Drop(f.ctx, "weights")
			if err != nil || ours() != "" {
				t.Errorf("drop: %v; the depot still has %s", err, ours())
			}
		})
	}
}

func TestPostgresAsATarget(t *testing.T) {
	f := newFleet(t)
	server := pgtest.New(t)
	url, err := server.NewDatabase("reports")
	f.check(err)
	reports, err := sitedb.OpenTarget(url)
	f.check(err)
	defer func() { _ = reports.Close() }()
	f.exec("hq", "CREATE TABLE m(id INTEGER, g TEXT, x REAL, any); INSERT INTO m VALUES (1, 'a', 0.5, NULL), (1, 'a', 0.5, NULL), (2, NULL, 1e300, NULL)")
	views := map[string]string{
		"whole":  "SELECT id, g, x, any, CAST(g AS BLOB) AS raw FROM m",
		"groups": "SELECT g, count(*) AS n, sum(id) AS ids, max(x) AS high FROM m GROUP BY g",
	}
	for name, sql := range views {
		f.define(view.Definition{Name: name, SQL: sql, Into: url})
	}
	agree := func() {
		t.Helper()
		for name, sql := range views {
			f.check(f.views().Sync(f.ctx, name))
			if got, want := f.read(reports, "SELECT * FROM "+name), f.answer(sql); got != want {
				t.Fatalf("%s\n has %.500s\nwant %.500s", name, got, want)
			}
		}
	}
	agree()
	stamp := func() string { return f.read(reports, "SELECT xmin::text FROM whole WHERE id = 2") }
	untouched := stamp()
	for _, change := range []string{
		"DELETE FROM m WHERE rowid = 1",
		"INSERT INTO m VALUES (3, hex(randomblob(9000)), 9e999, NULL), (9223372036854775807, 'it''s \\ é', -0.1, NULL)",
		"UPDATE m SET x = 2 WHERE id > 2",
	} {
		f.exec("hq", change)
		agree()
	}
	if stamp() != untouched {
		t.Error("the table was written afresh for changes that it could have taken one by one")
	}
	f.exec("hq", "UPDATE m SET any = 'words' WHERE id = 1")
	agree()
	f.exec("hq", "UPDATE m SET any = 5 WHERE id = 2")
	f.refuses(f.views().Sync(f.ctx, "whole"), "no PostgreSQL type holds column any")
	f.exec("hq", "UPDATE m SET any = NULL WHERE id = 2")

	f.check(server.Stop())
	f.exec("hq", "DELETE FROM m WHERE id = 3")
	fleettest.Eventually(t, "the list says that the server is down", func() bool { return f.status("groups").Trouble != "" })
	config, err := pgx.ParseConfig(url)
	f.check(err)
	if listing := fmt.Sprintf("%+v", f.views().List()); strings.Contains(listing, config.Password) {
		t.Errorf("the password is in %s", listing)
	}
	f.check(server.Restart())
	agree()

	for name := range views {
		left, err := f.views().Drop(f.ctx, name)
		f.check(err)
		f.check(left.Table)
	}
	if left := f.read(reports, "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()"); left != "" {
		t.Errorf("the database still has %s", left)
	}
}
