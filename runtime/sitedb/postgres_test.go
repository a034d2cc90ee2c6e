//go:build wide

package sitedb

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/pgtest"
)

var databases atomic.Int32

func newDatabase(t *testing.T, server *pgtest.Server, script string) string {
	t.Helper()
	url, err := server.NewDatabase(fmt.Sprint("site", databases.Add(1)))
	check(t, err)
	check(t, server.Exec(url, script))
	return url
}

func TestPostgres(t *testing.T) {
	server := pgtest.New(t)
	runSuite(t, func(t *testing.T, script string) site {
		url := newDatabase(t, server, script)
		return site{Config{Source: url, Writable: []string{"*"}}, func(sql string) { check(t, server.Exec(url, sql)) }}
	})
}

func TestPostgresTypes(t *testing.T) {
	server := pgtest.New(t)
	url := newDatabase(t, server, `CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE DOMAIN id AS bigint; CREATE DOMAIN key AS id;
		CREATE SCHEMA sales; CREATE TABLE sales."Orders" (a key PRIMARY KEY, b boolean, c real, d numeric, e numeric(9,2), f char(4), g bytea,
			h date, i timestamptz, j jsonb, k int[], l mood, m inet);
		INSERT INTO sales."Orders" VALUES (-9223372036854775808, true, 0.1, 12.500, 3, 'ab', '\x00ff',
			'2024-02-29', '2024-01-01 12:00:00.5+02', '{"a":1}', '{1,2}', 'ok', '10.0.0.1');
		CREATE TABLE odd (n numeric, f float8, d date); INSERT INTO odd VALUES (1234567890.0123456789, 'NaN', '0044-03-15 BC');
		CREATE TABLE prices (n numeric(5,2), d date, i int)`)
	db := open(t, Config{Source: url, Writable: []string{"*"}})
	const want = `-9223372036854775808,1,0.1,12.5,3,'ab',x'00ff','2024-02-29','2024-01-01 10:00:00.5','{"a": 1}','{1,2}','ok','10.0.0.1'`
	expect(t, db, `SELECT * FROM "sales.orders"`, want)
	expect(t, db, `SELECT DISTINCT a, b, c, d, e, f, g, h, i, j, k, l, m FROM "sales.orders"`, want)
	for _, column := range []string{"n", "f", "d"} {
		refused(t, column, queryErr(t, db, "SELECT "+column+" FROM odd"), "no exact equivalent")
	}
	refused(t, "rowid", queryErr(t, db, "SELECT rowid FROM prices UNION ALL SELECT rowid FROM odd"), "no rowid")
	_, err := writeOnce(t, db, "a", 1, []Statement{{"INSERT INTO prices (i) VALUES (?)", []Value{Float(1.5)}}})
	refused(t, "a fraction for an integer", err, "1.5")

	for _, text := range []string{"n\n1\n1.005\n", "d\n2024-01-01\n2024-01-01 10:00\n", "i\n1\n99999999999\n"} {
		_, err := importText(t, db, "prices", text, ImportOptions{})
		refused(t, text, err, "line 3: ")
	}
	_, err = importText(t, db, "loaded", "Id,price,zip\n1,2.5,007\n2,,\"a\\\tb\"\n", ImportOptions{})
	check(t, err)
	expect(t, db, "SELECT * FROM loaded", "1,2.5,'007'; 2,NULL,'a\\\tb'")
	expect(t, db, "SELECT count(*) FROM prices", "0")
}

func TestPostgresRoles(t *testing.T) {
	server := pgtest.New(t)
	url := newDatabase(t, server, `CREATE TABLE orders (n int); CREATE TABLE prices (n int); CREATE TABLE returns (n int); CREATE TABLE secret (pin int);
		CREATE FUNCTION side() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS $$ BEGIN INSERT INTO prices VALUES (0); RETURN NULL; END $$;
		CREATE TRIGGER side AFTER INSERT ON returns EXECUTE FUNCTION side()`)
	name := fmt.Sprint("site", databases.Load())
	check(t, server.Exec(server.URL(name), "CREATE ROLE clerk LOGIN PASSWORD '"+pgtest.Password+`';
		GRANT SELECT ON prices TO clerk; GRANT ALL ON orders, returns TO clerk; GRANT CREATE ON SCHEMA public TO clerk`))
	exposed, writable := []string{"orders", "prices", "returns"}, []string{"orders", "returns"}
	clerk := server.RoleURL("clerk", name)
	for want, c := range map[string]Config{
		"superuser":               {Source: server.URL(name), Writable: []string{"*"}},
		"can write orders":        {Source: url},
		"can read prices":         {Source: clerk, Writable: writable, Expose: writable},
		"password authentication": {Source: strings.Replace(clerk, pgtest.Password, pgtest.Password+"x", 1)},
	} {
		db := open(t, c)
		err := db.Check(t.Context())
		refused(t, want, err, want)
		refused(t, want, queryErr(t, db, "SELECT 1"), want)
		if strings.Contains(fmt.Sprint(err), pgtest.Password) {
			t.Error("the password is in", err)
		}
	}
	for _, c := range []Config{{Source: clerk}, {Source: url, Triggers: true}} {
		c.Expose, c.Writable = exposed, writable
		db := open(t, c)
		for _, sql := range []string{
			"INSERT INTO prices VALUES (1)", "INSERT INTO returns VALUES (1)", "TRUNCATE prices", "DROP TABLE orders",
			"INSERT INTO orders SELECT pin FROM secret", "WITH x AS (DELETE FROM prices) SELECT 1", "SELECT 1 INTO made",
		} {
			_, writeErr := writeOnce(t, db, "a", 1, statements(sql))
			_, execErr := db.Exec(t.Context(), sql, nil)
			_, scriptErr := db.Exec(t.Context(), "BEGIN; "+sql+"; COMMIT", nil)
			_, mixedErr := db.Exec(t.Context(), "BEGIN; COMMIT; "+sql, nil)
			if writeErr == nil || execErr == nil || scriptErr == nil || mixedErr == nil {
				t.Errorf("%s was allowed: %v; %v; %v; %v", sql, writeErr, execErr, scriptErr, mixedErr)
			}
		}
		refused(t, "a hidden table", queryErr(t, db, "SELECT * FROM secret"), "no such table")
		_, err := writeOnce(t, db, "a", 1, statements("DELETE FROM orders", "INSERT INTO orders VALUES (1)"))
		check(t, err)
		expect(t, db, "SELECT n FROM orders UNION ALL SELECT n FROM prices", "1")
		check(t, server.Exec(server.URL(name), "DROP TABLE "+recordTable))
	}
}

func TestPostgresTroubles(t *testing.T) {
	server := pgtest.New(t)
	url := newDatabase(t, server, "CREATE TABLE t (n int); CREATE TABLE u (n int); INSERT INTO u VALUES (1)")
	db := open(t, Config{Source: url, Writable: []string{"*"}})
	version := func() string {
		v, _ := db.Version(t.Context())
		return v
	}
	locked := func(what string, err error) {
		t.Helper()
		if !errors.Is(err, ErrLocked) {
			t.Errorf("%s gave %v", what, err)
		}
	}

	slow, err := pgx.Connect(t.Context(), url)
	check(t, err)
	inSlow := func(sql string) {
		_, err := slow.Exec(t.Context(), sql)
		check(t, err)
	}
	inSlow("BEGIN; INSERT INTO t VALUES (1)")
	check(t, server.Exec(url, "INSERT INTO t VALUES (2)"))
	before := version()
	inSlow("COMMIT")
	if version() == before {
		t.Error("the version missed a transaction that committed out of order")
	}

	inSlow("BEGIN; LOCK TABLE t")
	locked("reading a locked table", queryErr(t, db, "SELECT * FROM t"))
	_, err = db.WriteOnce(t.Context(), "a", 1, statements("DELETE FROM t"))
	locked("writing a locked table", err)
	inSlow("COMMIT")
	check(t, slow.Close(t.Context()))

	locked("reading across a TRUNCATE", db.Read(t.Context(), func(s *Snapshot) error {
		check(t, server.Exec(url, "TRUNCATE u; INSERT INTO u VALUES (2)"))
		rows, err := s.Query("SELECT count(*) FROM u")
		check(t, err)
		return rows.each(nil)
	}))

	check(t, server.Restart())
	expect(t, db, "SELECT count(*) FROM t", "2")
	check(t, server.Stop())
	locked("a stopped server", queryErr(t, db, "SELECT * FROM t"))
	locked("checking a stopped server", db.Check(t.Context()))
	if version() != "" {
		t.Error("a stopped server proved its version")
	}

	// Writers retry through restarts, which leave some outcomes unknown.
	check(t, server.Restart())
	var writers sync.WaitGroup
	var stop atomic.Bool
	var steps atomic.Int64
	for w := range 8 {
		writers.Go(func() {
			for step := uint64(1); !stop.Load(); step++ {
				if _, err := writeOnce(t, db, fmt.Sprint(w), step, statements("UPDATE u SET n = n + 1")); err != nil {
					t.Error(err)
				}
				steps.Add(1)
			}
		})
	}
	for range 8 {
		for range 20 {
			<-db.Changed()
		}
		check(t, server.Restart())
	}
	stop.Store(true)
	writers.Wait()
	expect(t, db, "SELECT n - 2 FROM u", fmt.Sprint(steps.Load()))
}
