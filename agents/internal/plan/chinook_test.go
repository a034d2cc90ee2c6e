package plan

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// chinook spreads Luis Rocha's sample database over four hosts.
func chinook(t *testing.T) (*fleet, oracle) {
	path := os.Getenv("SOJOURN_CHINOOK")
	if path == "" {
		t.Skip("set SOJOURN_CHINOOK to the Chinook sample database")
	}
	o := newOracle(t, "")
	must(t, o.Restore("main", "file:"+path+"?immutable=1"))
	f := newFleet(t, "hq", "s1", "s2", "s3")
	place := func(table string, kind sqlast.Kind, key string, holders ...string) {
		definition, err := o.ask(`SELECT sql FROM sqlite_schema WHERE name = ?`, sitedb.Text(table))
		must(t, err)
		count := 0
		for i, host := range holders {
			filter := "1"
			if kind == sqlast.Split {
				filter = fmt.Sprintf("%s %% %d = %d", key, len(holders), i)
			}
			share, err := o.ask("SELECT * FROM " + table + " WHERE " + filter)
			must(t, err)
			count += len(share.rows)
			f.exec(host, definition.rows[0][0].Text()+"; INSERT INTO "+table+" VALUES ("+strings.Join(share.tuples(), "), (")+")")
		}
		f.declare(table, kind, holders...).Rows = int64(count)
	}
	shops := []string{"s1", "s2", "s3"}
	place("Invoice", sqlast.Split, "InvoiceId", shops...)
	place("InvoiceLine", sqlast.Split, "InvoiceId", shops...)
	place("Track", sqlast.Single, "", "s1")
	place("Customer", sqlast.Single, "", "hq")
	place("Employee", sqlast.Single, "", "hq")
	place("Album", sqlast.Copied, "", "hq", "s1")
	place("Artist", sqlast.Copied, "", "hq", "s2")
	place("Genre", sqlast.Copied, "", "hq", "s1", "s2", "s3")
	return f, o
}

func (a answer) tuples() (list []string) {
	for _, row := range a.rows {
		var values []string
		for _, v := range row {
			values = append(values, v.Literal())
		}
		list = append(list, strings.Join(values, ", "))
	}
	return list
}

func TestChinook(t *testing.T) {
	f, o := chinook(t)
	for _, sql := range []string{
		`SELECT count(*), sum(Total), avg(Total), min(InvoiceDate), count(DISTINCT BillingCountry), count(BillingState) FROM Invoice`,
		`SELECT BillingCountry, sum(Total) AS sales FROM Invoice GROUP BY 1 HAVING sales > 40 ORDER BY sales DESC, 1`,
		`SELECT strftime('%Y', InvoiceDate) y, sum(Total), sum(sum(Total)) OVER (ORDER BY strftime('%Y', InvoiceDate)) FROM Invoice GROUP BY y`,
		`SELECT c.FirstName || ' ' || c.LastName, round(sum(Total), 2) FROM Customer c JOIN Invoice USING (CustomerId) GROUP BY CustomerId ORDER BY 2 DESC, 1 LIMIT 5`,
		`SELECT g.Name, sum(l.UnitPrice * Quantity) FROM InvoiceLine l JOIN Track USING (TrackId) JOIN Genre g USING (GenreId) GROUP BY 1`,
		`SELECT r.Name, count(*) FROM InvoiceLine JOIN Invoice USING (InvoiceId) JOIN Track USING (TrackId) JOIN Album USING (AlbumId) JOIN Artist r USING (ArtistId) WHERE BillingCountry = 'Brazil' GROUP BY 1`,
		`SELECT e.LastName, boss.LastName, count(InvoiceId), total(Total) FROM Employee e LEFT JOIN Employee boss ON boss.EmployeeId = e.ReportsTo LEFT JOIN Customer ON SupportRepId = e.EmployeeId LEFT JOIN Invoice USING (CustomerId) GROUP BY e.EmployeeId`,
		`SELECT count(*) FROM Track WHERE TrackId NOT IN (SELECT TrackId FROM InvoiceLine)`,
		`SELECT Name FROM Track t WHERE GenreId = 5 AND NOT EXISTS (SELECT 1 FROM InvoiceLine WHERE TrackId = t.TrackId)`,
		`SELECT * FROM Invoice NATURAL JOIN Customer WHERE Total > (SELECT 3 * avg(Total) FROM Invoice) ORDER BY InvoiceId`,
		`SELECT * FROM (SELECT BillingCity, InvoiceId, row_number() OVER (PARTITION BY BillingCity ORDER BY Total DESC, InvoiceId) n FROM Invoice) WHERE n = 1`,
		`WITH spent AS (SELECT CustomerId, sum(Total) s FROM Invoice GROUP BY 1) SELECT Email FROM Customer JOIN spent USING (CustomerId) WHERE s > (SELECT avg(s) FROM spent)`,
		`SELECT City FROM Employee UNION SELECT BillingCity FROM Invoice WHERE Total > 20 EXCEPT SELECT City FROM Customer WHERE Country = 'USA' ORDER BY 1`,
		`SELECT Name, Title FROM Album RIGHT JOIN Artist USING (ArtistId) WHERE Name LIKE 'a%'`,
	} {
		f.agree(o, sql)
	}
}
