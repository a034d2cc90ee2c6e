package sitedb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// site is a database of one kind, made by a script that both dialects accept.
type site struct {
	config  Config
	outside func(sql string) // writes as the site's own application
}

// runSuite checks what every kind of database promises.
func runSuite(t *testing.T, newSite func(t *testing.T, script string) site) {
	const script = `CREATE TABLE stock (item TEXT PRIMARY KEY, n BIGINT NOT NULL CHECK (n >= 0));
		INSERT INTO stock VALUES ('nail', 10), ('Bolt', 5)`
	for name, test := range map[string]func(*testing.T, site, string){
		"write once": testWriteOnce, "shared commit": testSharedCommit, "containment": testContainment,
		"version": testVersion, "snapshot": testSnapshot, "exec": testExec, "trusted": testTrusted, "mount": testMount,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			s := newSite(t, script)
			if s.config.Source == "" {
				db := openIn(t, dir, s.config)
				run(t, db, script)
				check(t, db.Close())
				s.outside = func(sql string) { outsider(t, dir+"/"+EmbeddedFile, sql) }
			}
			test(t, s, dir)
		})
	}
}

func TestEmbedded(t *testing.T) { runSuite(t, func(*testing.T, string) site { return site{} }) }

func TestExistingFile(t *testing.T) {
	for _, mode := range []string{"WAL", "DELETE"} {
		t.Run(mode, func(t *testing.T) {
			runSuite(t, func(t *testing.T, script string) site {
				path := existingFile(t, "PRAGMA journal_mode="+mode+";"+script)
				return site{Config{Source: path, Writable: []string{"*"}}, func(sql string) { outsider(t, path, sql) }}
			})
		})
	}
}

func writeOnce(t testing.TB, db *DB, writer string, step uint64, list []Statement) (int64, error) {
	for {
		if n, err := db.WriteOnce(t.Context(), writer, step, list); !errors.Is(err, ErrLocked) {
			return n, err
		}
	}
}

func testWriteOnce(t *testing.T, s site, dir string) {
	add := []Statement{{"UPDATE stock SET n = n + ? WHERE item <> ?", []Value{Int(1), Text("it's ?")}}}
	db := openIn(t, dir, s.config)
	for _, step := range []uint64{1, 1, 2, 2} {
		if n, err := writeOnce(t, db, "a", step, add); n != 2 || err != nil {
			t.Fatalf("step %d changed %d rows, %v", step, n, err)
		}
		check(t, db.Close())
		db = openIn(t, dir, s.config)
	}
	expect(t, db, "SELECT sum(n) FROM stock", "19")
	_, err := writeOnce(t, db, "a", 1, add)
	refused(t, "an earlier step", err, "later write")

	_, err = writeOnce(t, db, "a", 3, statements("DELETE FROM stock WHERE n < 10", "UPDATE stock SET n = -1"))
	refused(t, "a failing transaction", err, "constraint")
	expect(t, db, "SELECT sum(n) FROM stock", "19")

	check(t, db.Forget(t.Context(), "a"))
	_, err = writeOnce(t, db, "a", 1, add)
	check(t, err)
	expect(t, db, "SELECT sum(n) FROM stock", "21")
	if schema, err := db.Schema(t.Context()); err != nil || len(schema.Tables) != 1 {
		t.Errorf("the schema shows %v, %v", schema, err)
	}
}

func testSharedCommit(t *testing.T, s site, dir string) {
	db := openIn(t, dir, s.config)
	bad := []string{"INSERT INTO stock VALUES ('nail', 1)", "INSERT OR ROLLBACK INTO stock VALUES ('nail', 1)"}
	var wg sync.WaitGroup
	for i := range 60 {
		wg.Go(func() {
			list := statements("UPDATE stock SET n = n + 1 WHERE item = 'nail'")
			if i%10 < 2 {
				list = append(list, Statement{SQL: bad[i%2]})
			}
			// Each writer appears twice, as a retry that overtakes its first attempt would.
			if n, err := writeOnce(t, db, fmt.Sprint(i%30), 7, list); (err != nil) != (i%10 < 2) || err == nil && n != 1 {
				t.Errorf("writer %d: %d, %v", i, n, err)
			}
		})
	}
	wg.Wait()
	expect(t, db, "SELECT n FROM stock WHERE item = 'nail'", "34")
}

func testContainment(t *testing.T, s site, dir string) {
	db := openIn(t, dir, s.config)
	for _, sql := range []string{
		"COMMIT", "/* */ end", "ROLLBACK", "SAVEPOINT w", "RELEASE w", "SELECT 1; COMMIT; BEGIN", "VACUUM",
		"ATTACH ':memory:' AS x", "PRAGMA writable_schema=1", "SET search_path = x", "DO $$ BEGIN END $$",
		"DELETE FROM " + recordTable, `DROP TABLE "` + recordTable + `"`, "DELETE FROM '" + recordTable + "'",
		"CREATE TABLE _sojourn_mine (x INT)", "ALTER TABLE stock RENAME TO _sojourn_x",
	} {
		if _, err := writeOnce(t, db, "a", 1, statements("DELETE FROM stock", sql)); err == nil {
			t.Fatalf("an agent ran %s", sql)
		}
	}
	_, err := writeOnce(t, db, "a", 1, nil)
	check(t, err)
	for _, sql := range []string{
		"DELETE FROM stock", "DELETE FROM stock RETURNING n", "SELECT 1; SELECT 2", "COMMIT", "CREATE TEMP TABLE x (a)",
		"ATTACH ':memory:' AS x", "PRAGMA query_only=0", "SELECT * FROM " + recordTable, "VACUUM", "SELECT ?", "", `SELECT "typo" FROM stock`,
	} {
		if queryErr(t, db, sql) == nil {
			t.Errorf("a query ran %s", sql)
		}
	}
	expect(t, db, "SELECT count(*) FROM stock", "2")

	const endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, _, err := db.Query(ctx, endless); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("an endless query gave %v", err)
	}
	if err := queryErr(t, db, "SELECT 1"+strings.Repeat(" UNION ALL SELECT 1", 400)); !errors.Is(err, ErrMemory) || !strings.Contains(err.Error(), "nested too deeply") {
		t.Errorf("a statement that overflows the stack gave %v", err)
	}
	if err := queryErr(t, db, "SELECT length(randomblob(900000000))"); !errors.Is(err, ErrMemory) {
		t.Errorf("a greedy query gave %v", err)
	}
	expect(t, db, "SELECT count(*) FROM stock", "2")
}

func testVersion(t *testing.T, s site, dir string) {
	db := openIn(t, dir, s.config)
	var seen []string
	changed := func(why string) {
		t.Helper()
		v, proved := db.Version(t.Context())
		if !proved || slices.Contains(seen, v) {
			t.Errorf("after %s the version is %q, proved %v; before: %q", why, v, proved, seen)
		}
		seen = append(seen, v)
	}
	changed("opening")
	if again, _ := db.Version(t.Context()); again != seen[0] && !db.Postgres() { // other tests share that server
		t.Error("the version changed by itself")
	}
	commit := db.Changed()
	run(t, db, "UPDATE stock SET n = 1")
	<-commit
	changed("our write")
	s.outside("UPDATE stock SET n = 2")
	changed("an outsider's write")
	s.outside("ALTER TABLE stock ADD COLUMN note TEXT")
	changed("a new column")
	expect(t, db, "SELECT * FROM stock WHERE item = 'nail'", "'nail',2,NULL")
	check(t, db.Close())
	db = openIn(t, dir, s.config)
	changed("a restart")
}

func testSnapshot(t *testing.T, s site, dir string) {
	db := openIn(t, dir, s.config)
	for range 2 {
		before := db.Changed()
		check(t, db.Read(t.Context(), func(snapshot *Snapshot) error {
			keys := [][]Value{{Text("nail")}, {Text("bolt")}}
			check(t, snapshot.TempTable("wanted", []Column{{Name: "k", Affinity: AffinityText}}, slices.Values(keys)))
			first, err := snapshot.Query("SELECT n FROM stock WHERE item IN (SELECT k FROM wanted)")
			check(t, err)
			if !first.Next() {
				t.Fatal(first.Err())
			}
			s.outside("UPDATE stock SET n = n + 1")
			second, err := snapshot.Query("SELECT max(n) FROM stock WHERE item LIKE 'N%'")
			check(t, err)
			if !second.Next() || second.Row()[0] != first.Row()[0] || first.Next() {
				t.Errorf("the two queries disagree: %v, %v", first.Err(), second.Err())
			}
			if _, proved := snapshot.Version(); proved {
				t.Error("an outdated snapshot has a version")
			}
			return nil
		}))
		select {
		case <-before:
			t.Error("a read announced a commit")
		default:
		}
	}
	refused(t, "a finished snapshot's table", queryErr(t, db, "SELECT * FROM wanted"), "no such table")
}

func testExec(t *testing.T, s site, dir string) {
	db := openIn(t, dir, s.config)
	var got [][]Value
	n, err := db.Exec(t.Context(), "INSERT INTO stock VALUES ('a;b', 1); -- c;\nCREATE TABLE t (x INT); SELECT item FROM stock WHERE n = 1", func(r *Rows) error {
		return r.each(func(row []Value) { got = append(got, slices.Clone(row)) })
	})
	if n != 1 || err != nil || render(got) != "'a;b'" {
		t.Errorf("got %d, %v, %v", n, got, err)
	}
	_, err = db.Exec(t.Context(), "DELETE FROM stock;\n\nINSERT INTO nowhere VALUES (1)", nil)
	refused(t, "a failing script", err, "line 3: ")
	_, err = db.Exec(t.Context(), "BEGIN; DELETE FROM stock", nil)
	refused(t, "an unfinished script", err, "COMMIT")
	run(t, db, "BEGIN; DELETE FROM stock; ROLLBACK; BEGIN; INSERT INTO t VALUES (4); COMMIT; VACUUM")
	expect(t, db, "SELECT count(*), min(x) FROM stock, t", "3,4")
}

func testTrusted(t *testing.T, s site, dir string) {
	db := openIn(t, dir, s.config)
	blob := "BLOB"
	if db.Postgres() {
		blob = "BYTEA"
	}
	var rows [][]Value
	for i := range int64(150) {
		rows = append(rows, []Value{Int(i<<55 + 1), Float(float64(i) / 7), Text("é\t\\N\n'"), Blob([]byte{0, byte(i), '\\'})})
	}
	rows = append(rows, []Value{Int(1<<63 - 1), {}, Text(""), Blob(nil)})
	check(t, db.Update(t.Context(), func(tx *Tx) error {
		_, err := tx.Exec("CREATE TABLE _sojourn_t (i BIGINT, f DOUBLE PRECISION, s TEXT, b " + blob + ")")
		check(t, err)
		check(t, tx.Insert("_sojourn_t", []string{"i", "f", "s", "b"}, slices.Values(rows[:150])))
		_, err = tx.Exec("INSERT INTO _sojourn_t VALUES (?, ?, ?3, ?)", rows[150]...)
		return err
	}))
	var got [][]Value
	check(t, db.Inspect(t.Context(), func(tx *Tx) error {
		return tx.each("SELECT * FROM _sojourn_t ORDER BY i", nil, func(row []Value) { got = append(got, slices.Clone(row)) })
	}))
	if render(got) != render(rows) {
		t.Errorf("got %s\nwant %s", render(got), render(rows))
	}
}

func testMount(t *testing.T, s site, dir string) {
	db := openIn(t, dir, s.config)
	target, err := OpenTarget(t.TempDir() + "/target.db")
	check(t, err)
	defer func() { check(t, target.Close()) }()
	db.Mount("prices", target)
	run(t, target, "CREATE TABLE prices (item TEXT COLLATE NOCASE, price REAL); INSERT INTO prices VALUES ('NAIL', 0.5), ('x', 2)")
	expect(t, db, "SELECT n * price FROM prices p JOIN stock s ON p.item = s.item", "5.0")
	expect(t, db, "SELECT count(*) FROM stock s FULL JOIN prices p ON p.item = s.item", "3")
	expect(t, db, "SELECT count(*) FROM prices WHERE price = 2 OR price > 0", "2")

	before, _ := db.Version(t.Context())
	run(t, target, "DELETE FROM prices WHERE price = 2")
	if after, _ := db.Version(t.Context()); after == before {
		t.Error("the version ignores a mounted table")
	}
	broken := errors.New("the view is broken")
	db.SetFault("prices", broken)
	if err := queryErr(t, db, "SELECT count(*) FROM prices"); !errors.Is(err, broken) {
		t.Errorf("reading a faulty table gave %v", err)
	}
	db.Unmount("prices")
	refused(t, "an unmounted table", queryErr(t, db, "SELECT * FROM prices"), "no such table")

	db.Mount("stock", db)
	for _, sql := range []string{"DELETE FROM stock", "ALTER TABLE stock ADD COLUMN x INT"} {
		_, err = writeOnce(t, db, "a", 1, statements(sql))
		refused(t, sql, err, "maintained by a view")
	}
}
