package sqltext

import (
	"slices"
	"strings"
	"testing"
)

func TestSplit(t *testing.T) {
	for dialect, want := range map[Dialect][]string{
		SQLite: {
			"SELECT ';', \"a;\"\"b\", [;], `;` /* ; /* */", `SELECT '\' -- ;` + "\n",
			"CREATE TEMP TRIGGER t AFTER INSERT ON a BEGIN SELECT CASE WHEN 1 THEN 2 END; DELETE FROM b; END", "END",
		},
		Postgres: {
			`SELECT E'\';', $a$;$$;$a$, a$b, x[1] /* /* ; */ ; */`, "CREATE TRIGGER t AFTER INSERT ON a EXECUTE FUNCTION f()",
			"CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END", "CREATE RULE r AS ON INSERT TO a DO (SELECT 1; SELECT 2)", "COMMIT",
		},
	} {
		var got []string
		for _, s := range Split("; -- start\n"+strings.Join(want, ";\n;")+"; /* end */", dialect) {
			got = append(got, s.SQL)
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q\nwant %q", got, want)
		}
	}
}

func TestNumberParameters(t *testing.T) {
	for sql, want := range map[string]string{
		"SELECT ?, '?', ?3, ?": "SELECT $1 , '?', $3 , $4",
		"SELECT j ? $1":        "SELECT j ? $1",
	} {
		if got := strings.Join(strings.Fields(NumberParameters(sql)), " "); got != want {
			t.Errorf("%s became %s", sql, got)
		}
	}
}

func FuzzSplit(f *testing.F) {
	f.Add("SELECT E'\\'', $a$;$a$; /* /* */ [x]; CREATE TRIGGER; END; U&\"")
	f.Fuzz(func(t *testing.T, script string) {
		NumberParameters(script)
		for range Words(script) {
		}
		for _, dialect := range []Dialect{SQLite, Postgres} {
			for _, s := range Split(script, dialect) {
				if again := Split(s.SQL, dialect); len(again) != 1 || again[0].SQL != s.SQL {
					t.Errorf("%q splits again into %v", s.SQL, again)
				}
			}
		}
	})
}
