package query_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// TestChinook spreads Luis Rocha's sample database over four hosts: the
// catalogue at hq, its small tables everywhere, and the sales over three shops.
func TestChinook(t *testing.T) {
	path := os.Getenv("SOJOURN_CHINOOK")
	if path == "" {
		t.Skip("SOJOURN_CHINOOK does not name chinook.sqlite")
	}
	f := newFleet(t, "a", "b", "c")
	data, err := os.ReadFile(path)
	f.check(err)
	path = t.TempDir() + "/chinook.sqlite"
	f.check(os.WriteFile(path, data, 0o600))
	f.check(f.oracle.Close())
	f.oracle, err = sitedb.Open(t.TempDir(), sitedb.Config{Source: path})
	f.check(err)

	for _, table := range []string{"Artist", "Album", "Track", "Playlist", "PlaylistTrack", "Employee"} {
		f.load("hq", table, "1")
	}
	for _, site := range f.names {
		f.load(site, "Genre", "1")
		f.load(site, "MediaType", "1")
	}
	for i, shop := range []string{"a", "b", "c"} {
		f.load(shop, "Customer", fmt.Sprintf("CustomerId %% 3 = %d", i))
		f.load(shop, "Invoice", fmt.Sprintf("InvoiceId %% 3 = %d", i))
		f.load(shop, "InvoiceLine", fmt.Sprintf("InvoiceLineId %% 3 = %d", i))
	}
	f.check(f.at("hq").Catalog.Split(t.Context(), []string{"Customer", "Invoice", "InvoiceLine"}, "", true))
	f.check(f.at("hq").Catalog.Copied(t.Context(), []string{"Genre", "MediaType"}, ""))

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
		f.agree("b", sql)
	}
	f.tidy()
}

// load gives a site some of the rows of one of the oracle's tables.
func (f *fleet) load(site, name, where string) {
	f.t.Helper()
	schema, err := f.oracle.Schema(f.context())
	f.check(err)
	var columns, rows []string
	for _, column := range schema.Table(name).Columns {
		columns = append(columns, column.Name+" "+column.Type)
	}
	_, values, err := f.oracle.Query(f.context(), "SELECT * FROM "+name+" WHERE "+where)
	f.check(err)
	for _, row := range values {
		literals := make([]string, len(row))
		for i, value := range row {
			literals[i] = value.Literal()
		}
		rows = append(rows, "("+strings.Join(literals, ",")+")")
	}
	f.exec(fmt.Sprintf("CREATE TABLE %s(%s); INSERT INTO %[1]s VALUES %[3]s", name, strings.Join(columns, ","), strings.Join(rows, ",")), site)
}
