//go:build wide

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// TestChinook spreads Luis Rocha's sample database over four hosts: the
// catalogue at hq, its small tables everywhere, and the sales over three shops.
func TestChinook(t *testing.T) {
	if os.Getenv("SOJOURN_CHINOOK") == "" {
		t.Skip("SOJOURN_CHINOOK does not name chinook.sqlite")
	}
	t.Parallel()
	data, err := os.ReadFile(os.Getenv("SOJOURN_CHINOOK"))
	check(t, err)
	sqlite := func(path, sql string) string { return output(t, exec.Command(need(t, "sqlite3"), "-json", path, sql)) }
	fleet := hostdtest.New(t)
	site := func(name, dropped, edits string) *hostdtest.Host {
		path := filepath.Join(t.TempDir(), "chinook.sqlite")
		check(t, os.WriteFile(path, data, 0o600))
		for table := range strings.FieldsSeq(dropped) {
			edits += "DROP TABLE " + table + ";"
		}
		sqlite(path, edits)
		return fleet.Add(name, hostdtest.Flags("--database", path))
	}
	hq := site("hq", "Customer Invoice InvoiceLine", "")
	var shop *hostdtest.Host
	for i, name := range []string{"a", "b", "c"} {
		shop = site(name, "Artist Album Track Playlist PlaylistTrack Employee", fmt.Sprintf(`DELETE FROM Customer WHERE CustomerId %% 3 <> %d;
			DELETE FROM Invoice WHERE InvoiceId %% 3 <> %[1]d; DELETE FROM InvoiceLine WHERE InvoiceLineId %% 3 <> %[1]d;`, i))
	}
	hq.Run("tables", "split", "--across-hosts", "Customer", "Invoice", "InvoiceLine")
	hq.Run("tables", "copied", "Genre", "MediaType")

	whole := tempFile(t, "chinook.sqlite", string(data))
	for _, sql := range []string{
		`SELECT BillingCountry, count(*), round(sum(Total), 2) FROM Invoice GROUP BY 1 ORDER BY 3 DESC, 1`,
		`SELECT g.Name, sum(l.Quantity) n FROM InvoiceLine l JOIN Track t USING (TrackId) JOIN Genre g USING (GenreId) GROUP BY 1 ORDER BY n DESC, 1`,
		`SELECT c.LastName, round(sum(i.Total), 2) spent FROM Customer c JOIN Invoice i USING (CustomerId) GROUP BY c.CustomerId ORDER BY spent DESC, 1 LIMIT 10`,
		`SELECT e.LastName, count(c.CustomerId) FROM Employee e LEFT JOIN Customer c ON c.SupportRepId = e.EmployeeId GROUP BY e.EmployeeId ORDER BY 1`,
		`SELECT count(*) FROM Track WHERE TrackId NOT IN (SELECT TrackId FROM InvoiceLine)`,
		`SELECT ar.Name, count(DISTINCT i.CustomerId) fans FROM Artist ar JOIN Album USING (ArtistId) JOIN Track USING (AlbumId)
			JOIN InvoiceLine USING (TrackId) JOIN Invoice i USING (InvoiceId) WHERE ar.Name LIKE 'i%' GROUP BY 1 ORDER BY 1`,
		`WITH years AS (SELECT strftime('%Y', InvoiceDate) y, count(*) n FROM Invoice GROUP BY 1) SELECT y, sum(n) OVER (ORDER BY y) FROM years`,
		`WITH RECURSIVE chain(id, depth) AS (SELECT EmployeeId, 0 FROM Employee WHERE ReportsTo IS NULL
			UNION ALL SELECT EmployeeId, depth + 1 FROM Employee JOIN chain ON ReportsTo = id) SELECT * FROM chain ORDER BY 1`,
		`SELECT City FROM Customer INTERSECT SELECT City FROM Employee ORDER BY 1`,
		`SELECT Email FROM Customer c WHERE EXISTS (SELECT 1 FROM Invoice i WHERE i.CustomerId = c.CustomerId AND Total > 20) ORDER BY 1`,
		`SELECT * FROM InvoiceLine NATURAL JOIN Invoice ORDER BY InvoiceLineId`,
	} {
		var got, want []map[string]any
		check(t, json.Unmarshal([]byte(shop.Run("query", "--format", "json", sql)), &got))
		check(t, json.Unmarshal([]byte(sqlite(whole, sql)), &want))
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s\n got %.300s\nwant %.300s", sql, fmt.Sprint(got), fmt.Sprint(want))
		}
	}
}
