package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

func TestImportAndExec(t *testing.T) {
	t.Parallel()
	h := hostdtest.New(t).Add("hq")
	h.Run("import", "parts", tempFile(t, "parts.csv", "code,id,price,note\n007,9007199254740993,1.5,=1+1\n010,2,,\"a,b\"\n"))
	wantText(t, h.Run("exec", "-- every part\nSELECT * FROM parts", "--format", "json"), `[
{"code":"007","id":9007199254740993,"price":1.5,"note":"=1+1"},
{"code":"010","id":2,"price":null,"note":"a,b"}
]
`)
	wantText(t, h.Run("exec", "SELECT note FROM parts", "--format", "csv"), "note\n'=1+1\n\"a,b\"\n")
	wantText(t, h.Run("exec", "SELECT note FROM parts LIMIT 1", "--format", "csv", "--verbatim"), "note\n=1+1\n")

	rows := func() string { return h.Run("exec", "SELECT count(*) AS n FROM parts", "--format", "csv") }
	good := "code,id,price,note\n" + strings.Repeat("1,2,3,4\n", 50_000)
	wantFailure(t, h.Pipe(good+"1,2,3,4,5\n", "import", "parts", "-"), 1, "50002")
	wantText(t, rows(), "n\n2\n")

	t.Run("an interrupted import loads nothing", func(t *testing.T) {
		cmd := h.Command("import", "parts", "-")
		input, err := cmd.StdinPipe()
		check(t, err)
		importing := startJob(t, cmd)
		_, err = input.Write([]byte(good))
		check(t, err)
		wantFailure(t, importing.interrupt(), 130)
		wantText(t, rows(), "n\n2\n")
	})

	wantFailure(t, h.Pipe("DELETE FROM parts; SELECT nonsense FROM parts;", "exec"), 1, "no such column: nonsense")
	wantText(t, rows(), "n\n2\n")
	wantFailure(t, h.Pipe("DELETE FROM parts;", "exec"), 0, "2 rows")

	h.Run("import", "parts", tempFile(t, "parts.tsv", "id\tnote\n1\ta, b\n"))
	h.Run("import", "parts", tempFile(t, "parts.jsonl", `{"note": ["c"], "id": 2}`))
	wantText(t, h.Run("exec", "SELECT id || note AS both FROM parts", "--format", "csv"), "both\n\"1a, b\"\n\"2[\"\"c\"\"]\"\n")
}

func TestAnExistingDatabase(t *testing.T) {
	t.Parallel()
	till := filepath.Join(t.TempDir(), "till.db")
	output(t, exec.Command(need(t, "sqlite3"), till, "CREATE TABLE sales (n); CREATE TABLE notes (n); CREATE TABLE wages (n); INSERT INTO sales VALUES (1)"))
	misspelt := hostdtest.New(t).Blank("shop").Try("init", "shop", "--database", till, "--expose", "sales,ntoes")
	wantParts(t, misspelt.Stderr, `no table "ntoes"`, "Founded")
	h := hostdtest.New(t).Add("shop", hostdtest.Flags("--database", till, "--expose", "sales,notes", "--writable", "notes"))
	wantText(t, h.Run("run", "-e", `return db.exec("INSERT INTO notes SELECT n FROM sales")`), "1\n")
	wantFailure(t, h.Try("run", "-e", `db.exec("DELETE FROM sales")`), 1, "sales")
	wantFailure(t, h.Try("run", "-e", `db.query("SELECT * FROM wages")`), 1, "wages")
}

// The invoices are those of the Chinook sample database if SOJOURN_CHINOOK names it, and else made up.
func TestATourAddsUpAsSQLiteDoes(t *testing.T) {
	t.Parallel()
	whole := cmp.Or(os.Getenv("SOJOURN_CHINOOK"), filepath.Join(t.TempDir(), "invoices.db"))
	sqlite := func(args ...string) string {
		return output(t, exec.Command(need(t, "sqlite3"), append([]string{whole}, args...)...))
	}
	if os.Getenv("SOJOURN_CHINOOK") == "" {
		sqlite(`CREATE TABLE Invoice AS SELECT value AS InvoiceId, 'Straße ' || value || ', "rear"' AS BillingAddress,
			round(0.99 * (value * value % 23), 2) AS Total FROM generate_series(1, 400)`)
	}
	f := hostdtest.New(t)
	hosts := []*hostdtest.Host{f.Add("a"), f.Add("b"), f.Add("c")}
	for i, h := range hosts {
		third := sqlite("-csv", "-header", fmt.Sprintf("SELECT * FROM Invoice WHERE InvoiceId %% 3 = %d", i))
		h.Run("import", "Invoice", tempFile(t, "invoices.csv", third))
	}
	tour := tempFile(t, "tour.lua", `
		local total = 0
		for _, site in ipairs(host.list()) do
		  agent.go(site.name)
		  for invoice in db.rows("SELECT Total FROM Invoice") do
		    total = total + invoice.Total
		  end
		end
		print(("%.2f"):format(total))`)
	want := sqlite("SELECT printf('%.2f', sum(Total)) FROM Invoice")
	wantText(t, hosts[0].Run("run", tour), want)

	hosts[2].Stop()
	id := strings.TrimSpace(hosts[0].Run("run", "--detach", tour))
	hostdtest.Eventually(t, "the agent waits at b", func() bool { return strings.Contains(hosts[1].Run("ps"), id) })
	hosts[2].Start()
	wantText(t, hosts[0].Run("wait", id), want)
}
