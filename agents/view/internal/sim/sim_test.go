package sim

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/shadow"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// The wide tests raise these. Run one seed with -run 'TestSimulation/seed_7$'.
var seeds, steps = 6, 1500

type world struct {
	t          *testing.T
	rand       *rand.Rand
	schema     *sitedb.Schema
	oracle     *oracle
	sites      map[string]*site
	names      []string
	shops      []string // the present holders of the split tables
	warehouses []*warehouse
	agents     []*agent

	made, tickets, fills, failures, comparisons, rowsCompared int
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func (w *world) fatalf(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf(format, args...)
}

func TestSimulation(t *testing.T) {
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, uint64(seed))
			// Without crashes and restores, nothing excuses a missing version or a second fill.
			gentle := seed%3 == 0
			for range steps {
				switch n := w.rand.IntN(1000); {
				case n < 150:
					w.write()
				case n < 160:
					w.interrupt()
				case n < 168 && !gentle:
					w.upset()
				case n == 999:
					w.settle()
				default:
					w.work()
				}
			}
			w.settle()
			branches := w.dropAll()
			if gentle && (w.failures > 0 || w.fills != branches) {
				t.Errorf("%d agents failed, and %d branches were filled %d times", w.failures, branches, w.fills)
			}
			if w.tickets < 30 || w.rowsCompared == 0 {
				t.Errorf("only %d tickets were applied, and %d rows compared", w.tickets, w.rowsCompared)
			}
			t.Logf("%d tickets, %d fills, %d failures; %d comparisons of %d rows", w.tickets, w.fills, w.failures, w.comparisons, w.rowsCompared)
		})
	}
}

// A restored source may be sent a ticket for a version that it has lost, and must not call it empty.
func TestTicketForALostVersionFails(t *testing.T) {
	w, house := goldenWorld(t)
	w.settle()
	b, hq := house.views[0].branches[0], w.sites["hq"].shadow
	lost := ticket.Ticket{Join: b.Join, Sites: b.Sites, At: b.At, To: ticket.Version{N: hq.Newest().N + 1, Nonce: 1}}
	if _, err := hq.Terms(lost, "hq"); err == nil || !strings.Contains(err.Error(), "not kept here") {
		t.Errorf("got %v", err)
	}
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{t: t, rand: rand.New(rand.NewPCG(seed, 8)), sites: map[string]*site{}, shops: []string{"shop-1", "shop-2"}}
	all := must(sitedb.Open(t.TempDir(), sitedb.Config{}))
	check(all.UpdateUnsynced(t.Context(), func(tx *sitedb.Tx) error {
		for _, table := range tables {
			must(tx.Exec(table.create()))
		}
		return nil
	}))
	w.schema = must(all.Schema(t.Context()))
	check(all.Close())
	w.oracle = newOracle(w, w.schema)

	w.names = []string{"hq", "depot", "shop-1", "shop-2", "shop-3"}
	for i, held := range [][]table{{products}, {stock}, {orders, lines}, {orders, lines}, {orders, lines}} {
		s := &site{world: w, name: w.names[i], dir: t.TempDir(), tables: held, triggers: w.rand.IntN(4) > 0}
		w.sites[s.name] = s
		s.start(nil)
		t.Cleanup(s.stop)
		for _, table := range held {
			check(s.app.Exec(table.create()))
		}
	}
	for range 60 {
		w.write()
	}
	for i := range 2 {
		house := &warehouse{world: w, name: fmt.Sprint("warehouse-", i), dir: t.TempDir(), links: map[string]*link{}}
		w.warehouses = append(w.warehouses, house)
		house.start()
		t.Cleanup(house.stop)
	}
	for i := range 3 { // Six seeds go through all the views.
		w.warehouses[i%2].create(views[(int(seed)*3+i+int(seed)/6)%len(views)])
	}
	return w
}

func (w *world) holders(table string, _ bool) []string {
	switch table {
	case products.name:
		return []string{"hq"}
	case stock.name:
		return []string{"depot"}
	}
	return w.shops
}

func (w *world) anySite() *site { return w.sites[pick(w.rand, w.names)] }

// write is one transaction of a site's application, or a change to its schema. None may fail.
func (w *world) write() {
	s := w.anySite()
	t := pick(w.rand, s.tables)
	var sql string
	switch n := w.rand.IntN(100); {
	case s.dropped != "":
		sql, s.dropped = s.tables[slices.IndexFunc(s.tables, func(t table) bool { return t.name == s.dropped })].create(), ""
	case n == 0:
		sql = "VACUUM"
	case n == 1:
		sql = fmt.Sprintf("ALTER TABLE %s ADD COLUMN extra; %s; ALTER TABLE %[1]s DROP COLUMN extra", t.name, t.write(w.rand))
	case n == 2:
		sql, s.dropped = "DROP TABLE "+t.name, t.name
	case n == 3:
		sql = fmt.Sprintf("DROP TABLE %s; %s; %s", t.name, t.create(), t.write(w.rand))
	default:
		sql = "BEGIN"
		for range 1 + w.rand.IntN(4) {
			sql += "; " + pick(w.rand, s.tables).write(w.rand)
		}
		sql += "; COMMIT"
	}
	if err := s.app.Exec(sql); err != nil {
		w.fatalf("%s at %s: %v", sql, s.name, err)
	}
}

// work is one thing that a healthy fleet does.
func (w *world) work() {
	s, house := w.anySite(), pick(w.rand, w.warehouses)
	switch n := w.rand.IntN(100); {
	case n < 15:
		s.capture()
	case n < 50:
		w.talk(house, s)
	case n < 85 && len(w.agents) > 0:
		w.stepAgent(w.rand.IntN(len(w.agents)))
	case n < 97 && len(house.views) > 0:
		house.apply(pick(w.rand, house.views))
	case n >= 97:
		house.protocol.Tick()
		for _, v := range house.views {
			house.protocol.Release(v.name)
		}
	}
}

// talk moves a session on by at most one message each way.
func (w *world) talk(house *warehouse, s *site) {
	if s.offline {
		return
	}
	if house.links[s.name] == nil {
		house.links[s.name] = &link{}
		house.protocol.Connect(s.name)
	}
	link := house.links[s.name]
	if notice, ok := house.protocol.Notice(s.name); ok {
		link.down = append(link.down, wire.Marshal(notice))
	}
	if len(link.up) > 0 && w.rand.IntN(4) > 0 {
		house.protocol.Receive(s.name, must(wire.Unmarshal[ticket.Report](link.up[0])))
		link.up = link.up[1:]
	}
	if len(link.down) > 0 && w.rand.IntN(4) > 0 {
		start, stop := s.protocol.Receive(house.name, must(wire.Unmarshal[ticket.Notice](link.down[0])))
		link.down = link.down[1:]
		// An agent that is told to stop may be out of reach, and go on.
		w.agents = slices.DeleteFunc(w.agents, func(a *agent) bool { return slices.Contains(stop, a.ID) && w.rand.IntN(2) == 0 })
		for _, t := range start {
			a := &agent{Ticket: t, source: s, warehouse: house, owner: s.protocol}
			var err error
			if a.terms, err = s.shadow.Terms(t, s.name); err != nil {
				w.finish(a, err)
			} else {
				for i := range a.terms {
					a.terms[i].Serial = w.rand.IntN(3) == 0
				}
				w.agents = append(w.agents, a)
			}
		}
	}
}

func (w *world) stepAgent(i int) {
	a := w.agents[i]
	if ended, err := a.step(); ended {
		w.agents = slices.Delete(w.agents, i, i+1)
		w.finish(a, err)
	}
}

func (w *world) finish(a *agent, err error) {
	if _, ok := errors.AsType[shadow.SQLError](err); ok {
		w.fatalf("%v", err)
	}
	var failure *ticket.Failure
	if err != nil {
		failure = &ticket.Failure{Ticket: a.ID, Reason: err.Error()}
		// While a table is gone its versions cannot be read, and afterwards the ticket may be void.
		if a.warehouse.protocol.Expects(a.ID, a.source.name) && !errors.Is(err, shadow.ErrUnreadable) {
			w.failures++
		}
	}
	a.owner.Finished(a.warehouse.name, a.ID, failure)
}

// disconnect ends a session, losing the messages in it.
func (w *world) disconnect(house *warehouse, s *site) {
	delete(house.links, s.name)
	house.protocol.Disconnect(s.name)
	s.protocol.Disconnect(house.name)
}

// interrupt is a fault that loses no state.
func (w *world) interrupt() {
	s := w.anySite()
	switch house := pick(w.rand, w.warehouses); w.rand.IntN(4) {
	case 0:
		w.disconnect(house, s)
	case 1:
		s.offline = true
		for _, house := range w.warehouses {
			w.disconnect(house, s)
		}
	default:
		for _, s := range w.sites {
			s.offline = false
		}
	}
}

// upset is a crash, a restore from a backup, or a change of holders or of views.
func (w *world) upset() {
	s, house := w.anySite(), pick(w.rand, w.warehouses)
	switch w.rand.IntN(8) {
	case 0, 1:
		if s.dropped == "" {
			s.restart(func() { s.backup = readFiles(s.dir) })
		}
	case 2:
		if s.backup != nil {
			s.restart(func() { writeFiles(s.dir, s.backup); s.dropped = "" })
		}
	case 3:
		s.restart(func() { check(lite.Remove(filepath.Join(s.dir, "shadow.db"))) })
	case 4, 5:
		for _, name := range w.names {
			w.disconnect(house, w.sites[name])
		}
		house.stop()
		if house.backup != nil && w.rand.IntN(2) == 0 {
			writeFiles(house.dir, house.backup)
		}
		house.backup = readFiles(house.dir)
		house.start()
	case 6:
		w.shops = slices.DeleteFunc(slices.Clone(w.names[2:]), func(string) bool { return w.rand.IntN(4) == 0 })
		for _, house := range w.warehouses {
			for _, v := range house.views {
				house.arrange(v)
			}
		}
	case 7:
		if len(house.views) > 2 {
			house.drop()
		}
		house.create(pick(w.rand, views))
	}
}

func (w *warehouse) drop() *ticket.Sync {
	v := w.views[0]
	w.views = w.views[1:]
	check(errors.Join(v.state.Close(), os.Remove(filepath.Join(w.dir, v.name))))
	return w.protocol.Remove(v.name)
}

// settle heals the faults and syncs every view, which must then equal its query on the live rows.
func (w *world) settle() {
	for _, name := range w.names {
		s := w.sites[name]
		for s.offline = false; s.dropped != ""; {
			w.write()
		}
	}
	for _, name := range w.names {
		w.oracle.record(w.sites[name], live, live)
	}
	for _, house := range w.warehouses {
		for _, v := range house.views {
			sync := house.protocol.BeginSync(v.name)
			w.until("the sync of "+v.template, func() bool {
				waiting, problem := house.protocol.Pending(sync)
				if problem != "" {
					w.fatalf("%s cannot go on: %s", v.template, problem)
				}
				return len(waiting) == 0
			})
			house.protocol.EndSync(sync)
			branches := slices.Clone(v.branches)
			for i, b := range branches {
				branches[i].At = slices.Repeat([]ticket.Version{live}, len(b.Sites))
			}
			w.oracle.expect(v, branches, "after a sync")
		}
	}
}

func (w *world) until(what string, done func() bool) {
	for n := 0; !done(); n++ {
		if w.work(); n > 50_000 {
			w.fatalf("%s never ended", what)
		}
	}
}

// dropAll drops every view, after which no site may keep anything. It returns how many branches they had.
func (w *world) dropAll() (branches int) {
	for _, house := range w.warehouses {
		for len(house.views) > 0 {
			branches += len(house.views[0].branches)
			house.drop()
		}
		w.until("the release of the sources", func() bool {
			return !slices.ContainsFunc(w.names, func(name string) bool { return !house.protocol.Released(name) })
		})
	}
	for _, s := range w.sites {
		past := must(lite.Open(filepath.Join(s.dir, "shadow.db"), 1))
		for _, conn := range []*lite.Conn{s.app, past} {
			check(conn.Each(func(row *sqlite3.Stmt) error {
				w.t.Errorf("%s still has %s", s.name, row.ColumnText(0))
				return nil
			}, "SELECT name FROM sqlite_master WHERE name GLOB '_sojourn*' OR name GLOB 'copy_*'"))
		}
		check(past.Close())
	}
	return branches
}
