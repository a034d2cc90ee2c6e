//go:build wide

package view_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/agents/view"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

const tillSchema = `
	CREATE TABLE "Käufe 1"("the id" INTEGER PRIMARY KEY, "wer ""da""" TEXT UNIQUE, n INTEGER, photo BLOB, spare) ;
	CREATE UNIQUE INDEX by_spare ON "Käufe 1"(spare);
	CREATE TABLE codes(code TEXT PRIMARY KEY, n INT, half INT AS (n / 2)) WITHOUT ROWID, STRICT;
	CREATE VIEW big AS SELECT n FROM "Käufe 1" WHERE n > 1;
	CREATE TABLE secret(x);
	INSERT INTO "Käufe 1"("wer ""da""", n, photo, spare) VALUES ('ann', 1, x'00', 1), ('bob', 2, x'00', 2);
	INSERT INTO codes VALUES ('a', 1), ('b', 4)`

func TestExistingSQLiteFiles(t *testing.T) {
	// A large file in rollback mode is read in place, and a small one is copied.
	for _, kind := range []string{"wal 0", "delete 0", "delete 9000000"} {
		mode, ballast, _ := strings.Cut(kind, " ")
		for _, triggers := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s triggers=%v", kind, triggers), func(t *testing.T) {
				f := newFleet(t)
				path := filepath.Join(t.TempDir(), "till.db")
				till := f.app(path)
				f.check(till.Exec("PRAGMA journal_mode = " + mode + "; PRAGMA synchronous = OFF;" + tillSchema + "; INSERT INTO secret VALUES (zeroblob(" + ballast + ")); PRAGMA wal_checkpoint(TRUNCATE)"))
				f.check(till.BusyTimeout(0))
				before, err := os.ReadFile(path)
				f.check(err)
				f.Add("shop", database(sitedb.Config{Source: path, Triggers: triggers, Expose: []string{"Käufe 1", "codes", "big"}}))

				const sql = `SELECT k."wer ""da""" AS who, c.half, k.photo, c.code, count(*) AS n FROM "Käufe 1" k JOIN codes c ON c.half <= k.n, big GROUP BY 1, 4`
				f.create("joined", sql)
				f.refuses(f.views().Create(f.ctx, view.Definition{Name: "leak", SQL: "SELECT * FROM secret"}), "no such table")
				after, err := os.ReadFile(path)
				f.check(err)
				if installed := f.read(f.Host("shop").Site(), "SELECT name FROM sqlite_master WHERE type = 'trigger'") != ""; installed != triggers || !triggers && !bytes.Equal(before, after) {
					t.Errorf("triggers installed: %v; the file is unchanged: %v", installed, bytes.Equal(before, after))
				}

				// The till has no busy time-out, so any lock of ours would fail it.
				for i := range 200 {
					f.check(till.Exec(fmt.Sprintf(`REPLACE INTO "Käufe 1"("wer ""da""", n, photo, spare) VALUES ('w%d', %d, x'00', %d)`, i%7, i%5, i%11)))
				}
				f.check(till.Exec("INSERT INTO codes VALUES ('last', 0)"))
				f.becomes("SELECT count(*) > 0 FROM joined WHERE code = 'last'", "1")
				f.agrees("joined", sql)

				// No trigger sees this write.
				blob, err := till.OpenBlob("main", "Käufe 1", "photo", till.LastInsertRowID(), true)
				f.check(err)
				_, err = blob.Write([]byte{7})
				f.check(err)
				f.check(blob.Close())
				f.agrees("joined", sql)

				f.check(till.BusyTimeout(time.Minute)) // Putting triggers right takes the write lock.
				f.check(till.Exec(`BEGIN; DROP INDEX by_spare; ALTER TABLE "Käufe 1" DROP COLUMN spare; UPDATE "Käufe 1" SET n = n + 1; COMMIT`))
				f.agrees("joined", sql)
				_, err = f.views().Drop(f.ctx, "joined")
				if left := f.traces("shop"); err != nil || left != "" {
					t.Errorf("drop: %v; the shop still has %s", err, left)
				}
			})
		}
	}
}

func TestWarehouseWithItsOwnDatabase(t *testing.T) {
	f := newFleet(t)
	f.exec("hq", ordersTable)
	path := filepath.Join(t.TempDir(), "office.db")
	f.check(f.app(path).Exec("CREATE TABLE other(x)"))
	f.Add("office", database(sitedb.Config{Source: path}), fleettest.Admin())
	office := f.builtin["office"].Views
	f.check(office.Create(f.ctx, view.Definition{Name: "counted", SQL: "SELECT count(*) n FROM orders"}))
	f.exec("hq", "INSERT INTO orders(id) VALUES (1), (2)")
	f.check(office.Sync(f.ctx, "counted"))
	if got := f.answer("SELECT n FROM counted") + " " + f.answer("SELECT source, state FROM _view_sources"); got != "2 'hq' 'fresh'" {
		t.Errorf("the fleet reads %s", got)
	}
}

func TestViewOverAView(t *testing.T) {
	f := newFleet(t)
	f.addShop("shop")
	f.create("totals", "SELECT product, sum(quantity) AS total FROM orders GROUP BY product")
	f.create("top", "SELECT max(total) AS most FROM totals")
	f.exec("shop", "INSERT INTO orders VALUES (9, 1, 40, NULL)")
	f.becomes("SELECT * FROM top", "42")
	f.exec("shop", "UPDATE orders SET quantity = 50 WHERE id = 9")
	if f.check(f.views().Sync(f.ctx, "top")); f.local("SELECT * FROM top") != "52" {
		t.Errorf("after a sync the outer view has %s", f.local("SELECT * FROM top"))
	}

	f.exec("shop", "ALTER TABLE orders DROP COLUMN quantity")
	fleettest.Eventually(t, "the outer view is broken too", func() bool { return strings.Contains(f.status("top").Problem, "no column quantity") })
	_, err := f.views().Drop(f.ctx, "totals")
	f.check(err)
	f.refuses(f.views().Sync(f.ctx, "top"), "no table totals")
}
