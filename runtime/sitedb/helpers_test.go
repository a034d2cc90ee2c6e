package sitedb

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func open(t testing.TB, c Config) *DB {
	t.Helper()
	return openIn(t, t.TempDir(), c)
}

func openIn(t testing.TB, dir string, c Config) *DB {
	t.Helper()
	db, err := Open(dir, c)
	check(t, err)
	t.Cleanup(func() { check(t, db.Close()) })
	return db
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t testing.TB, db *DB, script string) {
	t.Helper()
	_, err := db.Exec(t.Context(), script, nil)
	check(t, err)
}

// render writes rows as "1,'a'; 2,NULL".
func render(rows [][]Value) string {
	lines := make([]string, len(rows))
	for i, row := range rows {
		literals := make([]string, len(row))
		for j, v := range row {
			literals[j] = v.Literal()
		}
		lines[i] = strings.Join(literals, ",")
	}
	return strings.Join(lines, "; ")
}

func expect(t testing.TB, db *DB, sql, want string, args ...Value) {
	t.Helper()
	_, rows, err := db.Query(t.Context(), sql, args...)
	if got := render(rows); err != nil || got != want {
		t.Errorf("%s\n got %s, %v\nwant %s", sql, got, err, want)
	}
}

func refused(t testing.TB, what string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got error %v, want %q", what, err, want)
	}
}

func queryErr(t testing.TB, db *DB, sql string) error {
	_, _, err := db.Query(t.Context(), sql)
	return err
}

func statements(sql ...string) []Statement {
	list := make([]Statement, len(sql))
	for i := range sql {
		list[i].SQL = sql[i]
	}
	return list
}

func needSQLite3(t testing.TB) {
	t.Helper()
	if _, err := exec.LookPath("sqlite3"); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
}

// outsider runs SQL in another process, which does not wait for locks.
func outsider(t testing.TB, path, sql string) string {
	t.Helper()
	needSQLite3(t)
	out, err := exec.Command("sqlite3", "-bail", "-cmd", "PRAGMA synchronous=OFF", path, sql).CombinedOutput()
	if err != nil {
		t.Fatalf("sqlite3 %q: %v: %s", sql, err, out)
	}
	return strings.TrimSpace(string(out))
}

func existingFile(t testing.TB, sql string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "till ?#%.db")
	outsider(t, path, sql)
	return path
}
