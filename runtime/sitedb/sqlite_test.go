package sitedb

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func TestEmbeddedIsLazy(t *testing.T) {
	dir := t.TempDir()
	db := openIn(t, dir, Config{})
	expect(t, db, "SELECT 1 + ?", "3", Int(2))
	if _, err := db.Schema(t.Context()); err != nil || !errors.Is(db.Backup(t.Context(), dir+"/copy"), fs.ErrNotExist) {
		t.Error("an unwritten database has a backup, or no schema:", err)
	}
	if files, _ := os.ReadDir(dir); len(files) > 0 {
		t.Error("reading made", files)
	}
	run(t, db, "CREATE TABLE t (x); INSERT INTO t VALUES (1)")
	expect(t, db, "SELECT x FROM t", "1")

	restored := t.TempDir()
	check(t, db.Backup(t.Context(), filepath.Join(restored, EmbeddedFile)))
	expect(t, openIn(t, restored, Config{}), "SELECT x FROM t", "1")
	check(t, db.Close())
	if files, _ := os.ReadDir(dir); len(files) != 1 {
		t.Error("closing left", files)
	}
}

const ordinarySchema = `.dbconfig dqs_ddl on
	CREATE TABLE "größe ""x""" ("a b" INTEGER PRIMARY KEY, név varchar(9) COLLATE nocase NOT NULL UNIQUE, twice AS ("a b" * 2));
	CREATE TABLE pairs (a TEXT, b ANY, PRIMARY KEY (b, a)) WITHOUT ROWID, STRICT;
	CREATE TABLE old (state TEXT DEFAULT "new" CHECK (state IN ("new", "done")));
	CREATE VIEW fresh AS SELECT count(*) AS n FROM old WHERE state = "new";
	CREATE VIEW names AS SELECT név FROM "größe ""x""";
	CREATE VIEW today AS SELECT date('now') AS day;
	CREATE VIEW today2 AS SELECT * FROM today;
	CREATE VIEW broken AS SELECT * FROM gone;
	CREATE VIRTUAL TABLE notes USING fts5(body);
	CREATE VIRTUAL TABLE boxes USING rtree(id, low, high);
	CREATE VIRTUAL TABLE ancient USING fts4(body);
	INSERT INTO "größe ""x""" VALUES (4, 'Ab'); INSERT INTO old DEFAULT VALUES;
	INSERT INTO notes VALUES ('the quick fox'); INSERT INTO boxes VALUES (1, 0, 5);`

func TestOrdinarySchemas(t *testing.T) {
	needSQLite3(t)
	path := filepath.Join(t.TempDir(), "till.db")
	shell := exec.Command("sqlite3", "-bail", path)
	shell.Stdin = bytes.NewBufferString(ordinarySchema)
	check(t, shell.Run())
	db := open(t, Config{Source: path, Writable: []string{"old", "notes"}})
	expect(t, db, `SELECT * FROM "größe ""x""" WHERE név = 'aB'`, "4,'Ab',8")
	expect(t, db, "SELECT n FROM fresh", "1")
	expect(t, db, "SELECT id FROM boxes WHERE low < 3", "1")
	_, err := writeOnce(t, db, "a", 1, statements("INSERT INTO old VALUES ('done')", "INSERT INTO notes VALUES ('a slow fox')"))
	check(t, err)
	expect(t, db, "SELECT count(*) FROM notes WHERE notes MATCH 'fox'", "2")
	_, err = writeOnce(t, db, "a", 2, statements("DELETE FROM notes_data"))
	refused(t, "writing a shadow table", err, "may not be modified")

	schema, err := db.Schema(t.Context())
	check(t, err)
	name := Column{Name: "név", Type: "varchar(9)", Affinity: AffinityText, Collation: "NOCASE"}
	required := name
	required.NotNull = true
	for _, want := range []*Table{
		{
			Name: `größe "x"`, RowID: true, RowIDColumn: "a b", PrimaryKey: []string{"a b"},
			Unique: []Key{{Columns: []string{"név"}, Collations: []string{"NOCASE"}}},
			Columns: []Column{
				{Name: "a b", Type: "INTEGER", Affinity: AffinityInteger, Collation: "BINARY"},
				required, {Name: "twice", Collation: "BINARY", Generated: true},
			},
		},
		{
			Name: "pairs", Strict: true, PrimaryKey: []string{"b", "a"},
			Unique: []Key{{Columns: []string{"b", "a"}, Collations: []string{"BINARY", "BINARY"}}},
			Columns: []Column{
				{Name: "a", Type: "TEXT", Affinity: AffinityText, Collation: "BINARY", NotNull: true},
				{Name: "b", Type: "ANY", Collation: "BINARY", NotNull: true},
			},
		},
		{Name: "names", View: true, Columns: []Column{name}},
		{Name: "notes", Virtual: true, RowID: true, Columns: []Column{{Name: "body", Collation: "BINARY"}}},
	} {
		if diff := cmp.Diff(want, schema.Table(want.Name), cmpopts.IgnoreFields(Table{}, "Native", "Definition")); diff != "" {
			t.Error(diff)
		}
	}
	for sql, want := range map[string]bool{"SELECT * FROM names": true, "SELECT * FROM today2": false, "SELECT count(*) FROM today": false} {
		check(t, db.Read(t.Context(), func(s *Snapshot) error {
			_, err := s.Query(sql)
			if _, proved := s.Version(); proved != want {
				t.Errorf("%s: proved is %v", sql, proved)
			}
			return err
		}))
	}
}

func TestPolicy(t *testing.T) {
	path := existingFile(t, `CREATE TABLE orders (id INTEGER PRIMARY KEY AUTOINCREMENT, n); CREATE TABLE prices (n); CREATE TABLE returns (n);
		CREATE TABLE secret (pin); INSERT INTO secret VALUES (1234);
		CREATE VIEW leak AS SELECT * FROM secret; CREATE VIEW summary AS SELECT count(*) AS n FROM secret;
		CREATE TRIGGER side AFTER INSERT ON returns BEGIN UPDATE prices SET n = 0; END`)
	db := open(t, Config{Source: path, Expose: []string{"Orders", "prices", "returns", "summary"}, Writable: []string{"orders", "returns"}})
	expect(t, db, "SELECT n FROM summary", "1")
	for _, sql := range []string{
		"SELECT * FROM secret", "SELECT count(*) FROM main.'SECRET'", "SELECT * FROM leak", "SELECT 1234 IN secret",
		"SELECT pin FROM (SELECT 1234 AS pin) NATURAL JOIN secret", "WITH summary AS (SELECT * FROM secret) SELECT * FROM summary",
		"SELECT * FROM sqlite_master", "SELECT * FROM sqlite_schema", "SELECT * FROM sqlite_sequence",
		"SELECT * FROM pragma_table_info('secret')", "PRAGMA table_info(secret)", "PRAGMA table_list", "EXPLAIN SELECT * FROM secret",
		"ATTACH " + QuoteText(path) + " AS again",
		"INSERT INTO orders (n) SELECT pin FROM secret", "UPDATE orders SET n = pin FROM secret", "DELETE FROM secret",
		"INSERT INTO prices VALUES (1)", "INSERT INTO returns VALUES (1)", "DROP TRIGGER side", "DROP TABLE orders",
		"CREATE INDEX i ON orders (n)", "CREATE TABLE mine (x)", "ANALYZE", "PRAGMA user_version=1", "VACUUM",
	} {
		_, writeErr := writeOnce(t, db, "a", 1, statements(sql))
		_, execErr := db.Exec(t.Context(), sql, nil)
		if queryErr(t, db, sql) == nil || writeErr == nil || execErr == nil {
			t.Errorf("%s was allowed (write: %v; exec: %v)", sql, writeErr, execErr)
		}
	}
	if n, err := writeOnce(t, db, "a", 1, statements("INSERT INTO orders (n) VALUES (5)")); n != 1 || err != nil {
		t.Error(n, err)
	}
	_, err := importText(t, db, "returns", "n\n1\n", ImportOptions{})
	refused(t, "an import with a side effect", err, "trigger side: table prices is not writable")
}

func TestExposeHoldsWhereTheSchemaMayChange(t *testing.T) {
	path := existingFile(t, "CREATE TABLE notes (n); CREATE TABLE secret (pin); INSERT INTO secret VALUES (1234);"+
		"CREATE INDEX by_pin ON secret (pin); CREATE TRIGGER guard BEFORE DELETE ON secret BEGIN SELECT raise(ABORT, 'no'); END")
	db := open(t, Config{Source: path, Expose: []string{"notes"}, Writable: []string{"*"}})
	for _, sql := range []string{
		"CREATE VIEW v AS SELECT * FROM secret; INSERT INTO notes SELECT * FROM v",
		"CREATE VIRTUAL TABLE v USING fts5(pin, content = secret); INSERT INTO notes SELECT * FROM v",
		"CREATE TRIGGER v AFTER DELETE ON notes BEGIN INSERT INTO notes SELECT * FROM secret; END",
		"CREATE TRIGGER v AFTER INSERT ON secret BEGIN INSERT INTO notes VALUES (new.pin); END",
		"CREATE TRIGGER v AFTER INSERT ON notes BEGIN UPDATE secret SET pin = 0; END",
		"CREATE TRIGGER v AFTER INSERT ON notes BEGIN DELETE FROM secret; END",
		"CREATE TRIGGER v AFTER INSERT ON notes BEGIN INSERT INTO secret VALUES (0); END",
		"CREATE UNIQUE INDEX v ON secret (pin)", "CREATE UNIQUE INDEX v ON " + recordTable + " (step)",
		"ALTER TABLE secret RENAME TO v", "DROP INDEX by_pin", "DROP TRIGGER guard",
		"INSERT INTO notes SELECT name FROM dbstat", "INSERT INTO notes SELECT name FROM tables_used('SELECT * FROM secret')",
	} {
		if _, err := writeOnce(t, db, "a", 1, statements(sql, "SELECT undo()")); !strings.HasPrefix(fmt.Sprint(err), "statement 1: ") {
			t.Errorf("%s was allowed: %v", sql, err)
		}
	}
}

func TestWritableBindsAgentsInTheEmbeddedDatabase(t *testing.T) {
	db := open(t, Config{Writable: []string{"notes"}})
	run(t, db, "CREATE TABLE notes (n); CREATE TABLE wages (n); INSERT INTO wages VALUES (1)")
	_, err := writeOnce(t, db, "a", 1, statements("INSERT INTO notes VALUES (1)"))
	check(t, err)
	_, err = writeOnce(t, db, "a", 2, statements("INSERT INTO wages VALUES (1)"))
	refused(t, "a table that is not listed", err, "wages is not writable")
	_, err = writeOnce(t, db, "a", 2, statements("DROP TABLE notes"))
	refused(t, "a change to the schema", err, "schema")
}

func TestCaptureTriggersAreLetThrough(t *testing.T) {
	db := open(t, Config{})
	run(t, db, "CREATE TABLE t (x)")
	check(t, db.Update(t.Context(), func(tx *Tx) error {
		_, err := tx.Exec(`CREATE TABLE _sojourn_marks (id);
			CREATE TRIGGER _sojourn_mark AFTER INSERT ON t BEGIN INSERT INTO _sojourn_marks VALUES (new.rowid); END`)
		return err
	}))
	if n, err := writeOnce(t, db, "a", 1, statements("INSERT INTO t VALUES (1)", "ALTER TABLE t ADD y")); n != 1 || err != nil {
		t.Error(n, err)
	}
	_, err := writeOnce(t, db, "a", 2, statements("DROP TRIGGER _sojourn_mark"))
	refused(t, "dropping a capture trigger", err, "reserved")
	run(t, db, "ALTER TABLE t RENAME TO u; VACUUM; DROP TABLE u")
}

func TestReadingChangesNoByte(t *testing.T) {
	for _, mode := range []string{"WAL", "DELETE"} {
		path := existingFile(t, "PRAGMA journal_mode="+mode+"; CREATE TABLE t (x); INSERT INTO t VALUES (1)")
		before, err := os.ReadFile(path)
		check(t, err)
		db := open(t, Config{Source: path})
		expect(t, db, "SELECT x FROM t", "1")
		_, err = db.WriteOnce(t.Context(), "a", 1, statements("DELETE FROM t"))
		refused(t, "an agent's write", err, "--writable")
		_, err = db.Exec(t.Context(), "DELETE FROM t", nil)
		refused(t, "a script's write", err, "--writable")
		check(t, errors.Join(db.Forget(t.Context(), "a"), db.Close()))
		if after, _ := os.ReadFile(path); !bytes.Equal(before, after) {
			t.Errorf("the file changed in %s mode", mode)
		}
	}
}

func TestReplacedFile(t *testing.T) {
	for _, mode := range []string{"WAL", "DELETE"} {
		path := existingFile(t, "PRAGMA journal_mode="+mode+"; CREATE TABLE t (x); INSERT INTO t VALUES (1)")
		db := open(t, Config{Source: path})
		expect(t, db, "SELECT x FROM t", "1")
		before, _ := db.Version(t.Context())
		check(t, os.Rename(existingFile(t, "PRAGMA journal_mode="+mode+"; CREATE TABLE t (y); INSERT INTO t VALUES (2)"), path))
		if after, _ := db.Version(t.Context()); after == before {
			t.Error("the version survived the file")
		}
		expect(t, db, "SELECT y FROM t", "2")
	}
}

// session is another process that keeps a file open.
func session(t *testing.T, path string) (do func(sql string)) {
	shell := exec.Command("sqlite3", "-bail", path)
	in, err := shell.StdinPipe()
	check(t, err)
	out, err := shell.StdoutPipe()
	check(t, err)
	shell.Stderr = os.Stderr
	check(t, shell.Start())
	t.Cleanup(func() { check(t, errors.Join(in.Close(), shell.Wait())) })
	replies := bufio.NewScanner(out)
	return func(sql string) {
		_, _ = io.WriteString(in, sql+"; SELECT 'done';\n")
		if !replies.Scan() {
			t.Errorf("the other process failed at %s", sql)
		}
	}
}

func TestGreedyWriteGivesUpTheLock(t *testing.T) {
	db := open(t, Config{})
	run(t, db, "CREATE TABLE t (n); INSERT INTO t VALUES (0)")
	write := func(step uint64, size int64) error {
		_, err := db.WriteOnce(t.Context(), "a", step, []Statement{{"UPDATE t SET n = length(randomblob(?))", []Value{Int(size)}}})
		return err
	}
	// These leave it in the cache, among other statements.
	check(t, write(1, 1))
	check(t, write(2, 2))
	if err := write(3, 900_000_000); !errors.Is(err, ErrMemory) {
		t.Fatalf("a greedy write gave %v", err)
	}
	check(t, write(4, 4))
	expect(t, db, "SELECT n FROM t", "4")
}

func TestLockedFile(t *testing.T) {
	t.Parallel()
	path := existingFile(t, "CREATE TABLE t (x); INSERT INTO t VALUES (1)")
	db, till := open(t, Config{Source: path, Writable: []string{"t"}}), session(t, path)
	till("BEGIN IMMEDIATE; UPDATE t SET x = 2")
	expect(t, db, "SELECT x FROM t", "1")
	if _, err := db.WriteOnce(t.Context(), "a", 1, statements("DELETE FROM t")); !errors.Is(err, ErrLocked) {
		t.Errorf("a write gave %v", err)
	}
	till("COMMIT; BEGIN EXCLUSIVE")
	if err := queryErr(t, db, "SELECT x FROM t"); !errors.Is(err, ErrLocked) {
		t.Errorf("a read gave %v", err)
	}
	till("COMMIT")
	expect(t, db, "SELECT x FROM t", "2")
}

func TestReadersNeverFailAnImpatientWriter(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"WAL", "DELETE"} {
		path := existingFile(t, "PRAGMA journal_mode="+mode+`; CREATE TABLE accounts (n, padding);
			INSERT INTO accounts SELECT 0, zeroblob(1000) FROM generate_series(1, 100)`)
		db, till := open(t, Config{Source: path}), session(t, path)
		till("PRAGMA synchronous=OFF; UPDATE accounts SET n = 0")
		done := make(chan struct{})
		go func() {
			defer close(done)
			for range 300 {
				till("UPDATE accounts SET n = n + iif(rowid > 50, 1, -1)")
			}
		}()
		for running := true; running; {
			select {
			case <-done:
				running = false
			default:
			}
			expect(t, db, "SELECT sum(n) FROM accounts", "0")
		}
		expect(t, db, "SELECT max(n) FROM accounts", "300")
	}
}

func TestLargeFileIsReadInPlace(t *testing.T) {
	path := existingFile(t, "CREATE TABLE t (x); CREATE TABLE filler AS SELECT zeroblob(9000000); INSERT INTO t VALUES (1)")
	dir := t.TempDir()
	db := openIn(t, dir, Config{Source: path})
	expect(t, db, "SELECT x FROM t", "1")
	outsider(t, path, "UPDATE t SET x = 2")
	expect(t, db, "SELECT x FROM t", "2")
	if files, _ := os.ReadDir(dir); len(files) > 0 && canSeeLocks {
		t.Error("a quiet file was copied to", files)
	}
	for _, want := range []error{ErrLocked, nil} { // the second attempt reads a copy
		err := db.Read(t.Context(), func(*Snapshot) error {
			outsider(t, path, "UPDATE t SET x = x + 1")
			return nil
		})
		if !errors.Is(err, want) && canSeeLocks {
			t.Errorf("a read that a commit overlapped gave %v, want %v", err, want)
		}
	}
	expect(t, db, "SELECT x FROM t", "4")
}
