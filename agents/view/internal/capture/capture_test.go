package capture

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

func TestMarksAreReadOnceAndStayFew(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	app, err := lite.Open(filepath.Join(dir, sitedb.EmbeddedFile), 8)
	check(err)
	defer func() { _ = app.Close() }()
	check(app.Exec("CREATE TABLE t(id INTEGER PRIMARY KEY, name UNIQUE, x); CREATE TABLE big(x)"))
	db, err := sitedb.Open(dir, sitedb.Config{})
	check(err)
	defer func() { _ = db.Close() }()

	feed := New(db, nil)
	fill := "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < %d) INSERT INTO big SELECT i FROM n"
	for _, step := range []struct{ sql, want string }{
		{"SELECT 1", "all all"},
		{"INSERT INTO t VALUES (1, 'a', 0), (2, 'b', 0), (3, 'c', 0)", "[1 2 3] []"},
		{"UPDATE t SET id = 9 WHERE id = 3", "[3 9] []"},
		{"REPLACE INTO t VALUES (4, 'a', 0)", "[1 4] []"},
		{"DELETE FROM t; " + fmt.Sprintf(fill, 2), "[2 4 9] [1 2]"},
		{"ALTER TABLE t DROP COLUMN x", "all all"},
		{fmt.Sprintf(fill, ringSize+2*ringStep), "[] all"},
		{"DELETE FROM big WHERE rowid = 5", "[] [5]"},
	} {
		check(app.Exec(step.sql))
		var got []any
		check(feed.Read(t.Context(), []string{"big", "t"}, IfChanged, func(p *Pass) error {
			for _, name := range []string{"t", "big"} {
				c, err := p.Table(name, nil)
				if check(err); c.All {
					got = append(got, "all")
				} else {
					got = append(got, fmt.Sprint(c.Keys))
				}
			}
			return nil
		}))
		if fmt.Sprintf("%s %s", got...) != step.want {
			t.Errorf("after %.40s the dirty keys are %s, want %s", step.sql, got, step.want)
		}
	}
	marks, err := app.Value("SELECT count(*) FROM " + marksTable(&sitedb.Table{Name: "big"}, layout{key: []string{"rowid"}}))
	if check(err); marks.Int() > ringSize+ringStep {
		t.Errorf("there are %v marks", marks)
	}
}
