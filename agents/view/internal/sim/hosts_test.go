package sim

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/batch"
	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/agents/view/internal/capture"
	"github.com/sojourn-agents/sojourn/agents/view/internal/compile"
	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/parcel"
	"github.com/sojourn-agents/sojourn/agents/view/internal/shadow"
	"github.com/sojourn-agents/sojourn/agents/view/internal/share"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// A site is a source, with the application that writes its database.
type site struct {
	*world
	name, dir string
	tables    []table
	triggers  bool
	offline   bool
	dropped   string // a table that is gone for now
	backup    map[string][]byte

	app      *lite.Conn
	db       *sitedb.DB
	feed     *capture.Feed
	shadow   *shadow.Shadow
	protocol *ticket.Source
}

func (s *site) start(subscriptions map[string]map[ticket.JoinID][]byte) {
	path := filepath.Join(s.dir, "app.db")
	s.app = must(lite.Open(path, 1))
	check(s.app.Exec("PRAGMA synchronous = OFF"))
	s.db = must(sitedb.Open(s.dir, sitedb.Config{Source: path, Triggers: s.triggers}))
	s.feed, s.protocol = capture.New(s.db, nil), ticket.NewSource()
	s.shadow = must(shadow.Open(filepath.Join(s.dir, "shadow.db"), s.rand.Uint64))
	for warehouse, specs := range subscriptions {
		s.protocol.Restore(warehouse, specs, s.shadow.Versions())
	}
}

func (s *site) stop() {
	check(cmp.Or(s.shadow.Close(), s.db.Close(), s.app.Close()))
}

// restart stops the site, lets meanwhile at its files, and starts it again.
func (s *site) restart(meanwhile func()) {
	for _, w := range s.warehouses {
		s.disconnect(w, s)
	}
	s.stop()
	meanwhile()
	s.start(s.protocol.Subscriptions())
}

func readFiles(dir string) map[string][]byte {
	files := map[string][]byte{}
	for _, entry := range must(os.ReadDir(dir)) {
		files[entry.Name()] = must(os.ReadFile(filepath.Join(dir, entry.Name())))
	}
	return files
}

func writeFiles(dir string, files map[string][]byte) {
	check(cmp.Or(os.RemoveAll(dir), os.Mkdir(dir, 0o700)))
	for name, data := range files {
		check(os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
}

// capture is one round of the source's loop.
func (s *site) capture() {
	round, specs := s.protocol.Begin(), map[ticket.JoinID]join.Spec{}
	for _, joins := range s.protocol.Subscriptions() {
		for id, data := range joins {
			specs[id] = must(wire.Unmarshal[join.Spec](data))
		}
	}
	s.shadow.Serve(specs)
	effort, before := capture.IfChanged, s.shadow.Newest()
	if round.Probed {
		effort = capture.Audit
	}
	must(s.shadow.Capture(s.t.Context(), s.feed, effort))
	check(s.feed.InstallError())
	s.oracle.record(s, before, s.shadow.Newest())
	if s.rand.IntN(2) == 0 {
		s.shadow.Keep(s.protocol.Kept())
		check(s.shadow.Sweep())
	}
	check(s.shadow.File(s.t.Context(), s.rand.Int64N(3)))
	for _, w := range s.warehouses {
		if report, ok := s.protocol.Report(w.name, round, s.shadow, ""); ok {
			link := w.links[s.name]
			link.up = append(link.up, wire.Marshal(report))
		}
	}
}

// An agent does what delta.lua does, a leg at a time, so that anything may happen between legs.
type agent struct {
	ticket.Ticket
	source    *site
	warehouse *warehouse
	owner     *ticket.Source // the source's protocol when it started
	terms     []shadow.Term
	arms      [][]byte // the rows that the current term's arms have brought so far
	leg       int
	deltas    ticket.Result
}

// step moves a on if the host that it needs is online, and reports whether it has ended.
func (a *agent) step() (ended bool, err error) {
	if len(a.terms) == 0 {
		a.warehouse.protocol.Deliver(a.ID, a.source.name, a.deltas)
		return a.source.rand.IntN(8) > 0, nil // A step may run twice.
	}
	term := a.terms[0]
	route, err := a.source.shadow.Route(term)
	if err != nil {
		return true, err
	}
	if a.leg == 0 {
		a.arms = append(a.arms, nil)
	}
	arm, leg, inputs := len(a.arms)-1, route.Merge, a.arms[:len(a.arms)-1]
	if arm < len(route.Arms) {
		leg, inputs = route.Arms[arm][a.leg], a.arms[arm:][:min(a.leg, 1)]
	}
	at := a.source.sites[a.Sites[leg.At]]
	if at.offline {
		if a.leg == 0 {
			a.arms = a.arms[:arm]
		}
		return false, nil
	}
	// The peer works out the route for itself.
	if route, err = at.shadow.Route(term); err != nil {
		return true, err
	}
	if leg = route.Merge; arm < len(route.Arms) {
		leg = route.Arms[arm][a.leg]
	}
	var sources []batch.Source
	for _, rows := range inputs {
		sources = append(sources, bytes.NewReader(rows))
	}
	var out bytes.Buffer
	if _, err := at.shadow.Run(at.t.Context(), term, leg, sources, &out); err != nil {
		return true, err
	}
	if leg.Final {
		a.deltas, a.terms, a.arms, a.leg = append(a.deltas, parcel.Parcel{Inline: out.Bytes()}), a.terms[1:], nil, 0
	} else {
		a.arms[arm], a.leg = out.Bytes(), (a.leg+1)%len(route.Arms[arm])
	}
	return false, nil
}

type warehouse struct {
	*world
	name, dir string
	protocol  *ticket.Warehouse
	views     []*view
	links     map[string]*link // the open sessions
	backup    map[string][]byte
}

// A link is the messages under way in a session.
type link struct{ down, up [][]byte }

type view struct {
	name, template string
	periodic       bool
	plan           *compile.Plan
	state          *share.State
	branches       []ticket.Branch  // at the versions that the state has
	table          map[string]int64 // kept from the state's changes, as the real table is
}

func (w *warehouse) start() {
	w.protocol = ticket.NewWarehouse(func() time.Time { return time.Unix(1, 0) }, w.rand.Uint64, ticket.Hooks{
		Source: func(string) {}, View: func(string) {}, Discard: func(ticket.Result) {},
	})
	for _, v := range w.views {
		w.open(v)
	}
}

func (w *warehouse) stop() {
	for _, v := range w.views {
		check(v.state.Close())
	}
}

func (w *warehouse) create(template string) {
	w.made++
	v := &view{name: fmt.Sprint("view", w.made), template: template, periodic: w.rand.IntN(5) == 0}
	v.plan = must(compile.New(placeholder.ReplaceAllString(template, "1"), true, v.name, func(name string) (*sqlast.Table, error) {
		return &sqlast.Table{Name: name, Kind: sqlast.Split, Columns: w.schema.Table(name).Columns, Holders: w.holders(name, false)}, nil
	}))
	if v.plan.Why != "" {
		w.fatalf("%s is recomputed, because %s", template, v.plan.Why)
	}
	w.views = append(w.views, v)
	w.open(v)
}

func (w *warehouse) open(v *view) {
	v.state = must(share.Open(filepath.Join(w.dir, v.name), v.plan.Stamp, v.plan.Shapes))
	w.arrange(v)
}

func (w *warehouse) arrange(v *view) {
	branches, specs, err := v.plan.Branches(w.holders)
	check(cmp.Or(err, v.state.Arrange(w.t.Context(), branches)))
	v.branches = slices.Clone(branches)
	w.protocol.Define(ticket.View{Name: v.name, Periodic: v.periodic, Branches: branches, Specs: specs})
	w.publish(v, "after its holders were arranged")
}

func (w *warehouse) apply(v *view) {
	for _, step := range w.protocol.Take(v.name) {
		check(v.state.Apply(w.t.Context(), []ticket.Step{step}, &parcel.Spool{}))
		v.branches[slices.IndexFunc(v.branches, func(b ticket.Branch) bool { return b.ID == step.ID })] = step.Branch
		w.publish(v, "after a ticket")
		if w.tickets++; step.Replace {
			w.fills++
		}
	}
	w.protocol.Applied(v.name)
}

func (w *warehouse) publish(v *view, when string) {
	changes := v.state.Changes()
	if changes.Overflow {
		v.table = map[string]int64{}
		check(v.state.Rows(func(row []sitedb.Value) error {
			v.table[string(lite.AppendRow(nil, row))]++
			return nil
		}))
	}
	for row, count := range changes.Rows {
		v.table[row] += count
	}
	maps.DeleteFunc(v.table, func(_ string, count int64) bool { return count == 0 })
	v.state.Published(true)
	w.oracle.expect(v, v.branches, when)
}
