package catalog

import (
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

func TestColumnsGetTheTypeThatSuitsTheirHolders(t *testing.T) {
	for types, want := range map[string]string{
		",,INTEGER":               "INTEGER",
		",TEXT":                   "TEXT",
		"DATE,TEXT":               "TEXT",
		",":                       "BLOB",
		"INT,BIGINT,REAL":         "REAL",
		"TEXT,INTEGER":            "INTEGER",
		"TEXT,TEXT,INTEGER,REAL":  "REAL",
		"INTEGER,TEXT,VARCHAR(9)": "TEXT",
		"REAL,DECIMAL,NUMERIC":    "NUMERIC",
	} {
		var held holdings
		for i, name := range strings.Split(types, ",") {
			columns := []sitedb.Column{{Name: "x", Type: name, Affinity: sitedb.AffinityOf(name)}, {Name: "id"}}
			if i%2 == 1 { // neither order nor letter case matters
				columns[0].Name = "X"
				columns[0], columns[1] = columns[1], columns[0]
			}
			held = append(held, holding{shape: shape{Columns: columns}})
		}
		if got := (&sitedb.Table{Columns: held.table().Columns}).Column("x").Affinity.String(); got != want {
			t.Errorf("holders of %q give %s, want %s", types, got, want)
		}
	}
}
