package sqltext

import (
	"strings"
	"testing"
)

func TestNamesFollowTheSelectList(t *testing.T) {
	for _, c := range []struct{ sql, sqlite, want string }{
		{`select total, t."Id" from t`, "TOTAL ID", "total Id"},
		{`select TOTAL from t where total > 0;`, "total", "TOTAL"},
		{`select * from t where total > 0`, "ID TOTAL", "ID TOTAL"},
		{`select id, u.*, total from t, u`, "ID A B TOTAL", "id A B total"},
		{`select total as Total, TOTAL, sum(total) from t`, "Total total sum(total)", "Total TOTAL sum(total)"},
		{`with c as (select ID from t) select id from c union select Id from u`, "ID", "id"},
		{`select rowid from t order by id`, "ID", "ID"},
		{`pragma table_info(NAME)`, "name", "name"},
		{`select total from`, "TOTAL", "TOTAL"},
	} {
		if got := strings.Join(AsWritten(c.sql, strings.Fields(c.sqlite)), " "); got != c.want {
			t.Errorf("%s gives %s, want %s", c.sql, got, c.want)
		}
	}
}
