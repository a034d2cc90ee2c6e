package ticket

import (
	"bytes"
	"maps"
	"slices"
	"time"
)

// Warehouse is the warehouse's side of the protocol, for all of its views.
// It is not safe for concurrent use.
type Warehouse struct {
	now    func() time.Time
	random func() uint64
	hooks  Hooks

	// Views and sources point to the same branches: the views of a source, the sources of a view.
	views   map[string]*view
	sources map[string]*source
	tickets map[ID]*open // open and not yet delivered
}

// Hooks tell the caller that there is work. They must not call the Warehouse.
type Hooks struct {
	Source  func(name string) // Notice has something to send
	View    func(name string) // Take has something to apply, or the view's status has changed
	Discard func(Result)      // a delivered result will not be applied
}

// View describes a view to the protocol.
type View struct {
	Name       string
	Periodic   bool // tickets are issued only after Release, or for a sync
	Recomputed bool // tickets go to nobody: Take returns them at once, as a sign that something changed
	Branches   []Branch
	Specs      map[string]map[JoinID][]byte // what to tell each source about each join
}

type view struct {
	name                 string
	periodic, recomputed bool
	branches             []*branch
	specs                map[string]map[JoinID][]byte
	ready                []*branch // their first ticket may have been delivered
	applying             []*open
	syncs                int
}

type source struct {
	name     string
	branches []*branch
	specs    map[JoinID][]byte
	latest   Version
	joins    map[JoinID]Status
	trouble  string
	lostAt   time.Time
	probe    uint64 // the last one asked
	probed   uint64 // the last one echoed

	// The session.
	connected, heard bool
	unanswered       bool // an announcement awaits its answer
	overdue          bool // and is to get it whether or not there is room for a ticket
	dirty            bool
	sent             map[JoinID][]byte
	held             []Hold
	unsent, void     []ID
}

// current returns a join's status if the source has announced it in this session.
func (s *source) current(join JoinID) (Status, bool) {
	status, ok := s.joins[join]
	return status, ok && s.heard
}

// NewWarehouse returns a warehouse with no views.
func NewWarehouse(now func() time.Time, random func() uint64, hooks Hooks) *Warehouse {
	return &Warehouse{
		now: now, random: random, hooks: hooks,
		views: map[string]*view{}, sources: map[string]*source{}, tickets: map[ID]*open{},
	}
}

func (w *Warehouse) source(name string) *source {
	if w.sources[name] == nil {
		w.sources[name] = &source{name: name, specs: map[JoinID][]byte{}, joins: map[JoinID]Status{}, lostAt: w.now()}
	}
	return w.sources[name]
}

func (w *Warehouse) wakeSource(s *source) {
	s.dirty = true
	w.hooks.Source(s.name)
}

// Define adds a view, or changes its branches. Those whose ID it has already carry on as they were.
func (w *Warehouse) Define(def View) {
	v := w.views[def.Name]
	if v == nil {
		v = &view{name: def.Name, periodic: def.Periodic, recomputed: def.Recomputed}
		w.views[def.Name] = v
	}
	old := map[int64]*branch{}
	for _, b := range v.branches {
		old[b.ID] = b
	}
	v.branches = nil
	for _, d := range def.Branches {
		b := old[d.ID]
		delete(old, d.ID)
		if b == nil {
			b = w.newBranch(v, d)
		}
		v.branches = append(v.branches, b)
	}
	for _, id := range slices.Sorted(maps.Keys(old)) {
		gone := func(b *branch) bool { return b == old[id] }
		w.rewind(old[id])
		v.ready = slices.DeleteFunc(v.ready, gone)
		v.applying = slices.DeleteFunc(v.applying, func(t *open) bool { return gone(t.branch) })
		for _, m := range old[id].members {
			m.source.branches = slices.DeleteFunc(m.source.branches, gone)
		}
	}
	w.subscribe(v, def.Specs)
	for _, b := range v.branches {
		w.issue(b)
	}
}

func (w *Warehouse) newBranch(v *view, def Branch) *branch {
	b := &branch{Branch: def, view: v, hasShare: def.At != nil}
	for alias, site := range def.Sites {
		if b.member(site) != nil {
			continue
		}
		m := member{source: w.source(site), since: w.now()}
		if def.At != nil {
			m.stored, m.taken, m.issued = def.At[alias], def.At[alias], def.At[alias]
		}
		b.members = append(b.members, m)
		m.source.branches = append(m.source.branches, b)
	}
	return b
}

func (w *Warehouse) subscribe(v *view, specs map[string]map[JoinID][]byte) {
	for name, joins := range v.specs {
		for join, spec := range joins {
			if s := w.source(name); !bytes.Equal(spec, specs[name][join]) {
				delete(s.specs, join)
				delete(s.joins, join)
				s.probe++ // Its echo confirms that the source has let go.
				w.hurry(s)
			}
		}
	}
	for name, joins := range specs {
		for join, spec := range joins {
			if s := w.source(name); s.specs[join] == nil {
				s.specs[join] = spec
				w.wakeSource(s)
			}
		}
	}
	v.specs = specs
}

// Remove ends a view. The Sync that it returns is done once the view's sources have let go of it.
func (w *Warehouse) Remove(name string) *Sync {
	sync := w.probe(w.views[name])
	w.Define(View{Name: name})
	delete(w.views, name)
	return sync
}

// Needs reports whether some view reads from the source.
func (w *Warehouse) Needs(name string) bool { return len(w.source(name).specs) > 0 }

// Reads reports whether a view reads from the source.
func (w *Warehouse) Reads(view, source string) bool { return w.views[view].specs[source] != nil }

// Released reports whether the source has confirmed that it keeps nothing for this warehouse.
func (w *Warehouse) Released(name string) bool {
	s := w.source(name)
	return len(s.specs) == 0 && s.heard && s.probed == s.probe && s.trouble == ""
}

// Tick is called about once a second. It retries failed branches and sends what was held back.
func (w *Warehouse) Tick() {
	for _, name := range slices.Sorted(maps.Keys(w.views)) {
		for _, b := range w.views[name].branches {
			if b.pause > 0 {
				b.pause--
				w.issue(b)
			}
		}
	}
	for _, s := range w.sources {
		w.hurry(s)
	}
}

func (w *Warehouse) hurry(s *source) {
	s.overdue = true
	w.wakeSource(s)
}

// Release lets a periodic view take in its sources' changes, once.
func (w *Warehouse) Release(name string) {
	for _, b := range w.views[name].branches {
		for i := range b.members {
			m := &b.members[i]
			// An unanswered source may be sitting on news, which still belongs to this period.
			m.due = m.source.unanswered || b.behind(m) > 0
			w.hurry(m.source)
		}
		w.issue(b)
	}
}
