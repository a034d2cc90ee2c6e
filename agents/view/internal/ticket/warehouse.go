package ticket

import (
	"bytes"
	"maps"
	"slices"
	"time"
)

// Warehouse is the warehouse's side of the protocol, for all of its views. D is a ticket's result.
// It is not safe for concurrent use.
type Warehouse[D any] struct {
	now    func() time.Time
	random func() uint64
	hooks  Hooks[D]

	// Views and sources point to the same branches: the views of a source, the sources of a view.
	views   map[string]*view[D]
	sources map[string]*source[D]
	tickets map[ID]*open[D] // open and not yet delivered
}

// Hooks tell the caller that there is work. They must not call the Warehouse.
type Hooks[D any] struct {
	Source  func(name string) // Notice has something to send
	View    func(name string) // Take has something to apply, or the view's status has changed
	Discard func(D)           // a delivered result will not be applied
}

// View describes a view to the protocol.
type View struct {
	Name       string
	Periodic   bool // tickets are issued only after Release, or for a sync
	Recomputed bool // tickets go to nobody: Take returns them at once, as a sign that something changed
	Branches   []Branch
	Specs      map[string]map[JoinID][]byte // what to tell each source about each join
}

type view[D any] struct {
	name                 string
	periodic, recomputed bool
	branches             []*branch[D]
	specs                map[string]map[JoinID][]byte
	ready                []*branch[D] // their first ticket may have been delivered
	applying             []*open[D]
	syncs                int
}

type source[D any] struct {
	name     string
	branches []*branch[D]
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
func (s *source[D]) current(join JoinID) (Status, bool) {
	status, ok := s.joins[join]
	return status, ok && s.heard
}

// NewWarehouse returns a warehouse with no views.
func NewWarehouse[D any](now func() time.Time, random func() uint64, hooks Hooks[D]) *Warehouse[D] {
	return &Warehouse[D]{
		now: now, random: random, hooks: hooks,
		views: map[string]*view[D]{}, sources: map[string]*source[D]{}, tickets: map[ID]*open[D]{},
	}
}

func (w *Warehouse[D]) source(name string) *source[D] {
	if w.sources[name] == nil {
		w.sources[name] = &source[D]{name: name, specs: map[JoinID][]byte{}, joins: map[JoinID]Status{}, lostAt: w.now()}
	}
	return w.sources[name]
}

func (w *Warehouse[D]) wakeSource(s *source[D]) {
	s.dirty = true
	w.hooks.Source(s.name)
}

// Define adds a view, or changes its branches. Those whose ID it has already carry on as they were.
func (w *Warehouse[D]) Define(def View) {
	v := w.views[def.Name]
	if v == nil {
		v = &view[D]{name: def.Name, periodic: def.Periodic, recomputed: def.Recomputed}
		w.views[def.Name] = v
	}
	old := map[int64]*branch[D]{}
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
		gone := func(b *branch[D]) bool { return b == old[id] }
		w.rewind(old[id])
		v.ready = slices.DeleteFunc(v.ready, gone)
		v.applying = slices.DeleteFunc(v.applying, func(t *open[D]) bool { return gone(t.branch) })
		for _, m := range old[id].members {
			m.source.branches = slices.DeleteFunc(m.source.branches, gone)
		}
	}
	w.subscribe(v, def.Specs)
	for _, b := range v.branches {
		w.issue(b)
	}
}

func (w *Warehouse[D]) newBranch(v *view[D], def Branch) *branch[D] {
	b := &branch[D]{Branch: def, view: v, hasShare: def.At != nil}
	for alias, site := range def.Sites {
		if b.member(site) != nil {
			continue
		}
		m := member[D]{source: w.source(site), since: w.now()}
		if def.At != nil {
			m.stored, m.taken, m.issued = def.At[alias], def.At[alias], def.At[alias]
		}
		b.members = append(b.members, m)
		m.source.branches = append(m.source.branches, b)
	}
	return b
}

func (w *Warehouse[D]) subscribe(v *view[D], specs map[string]map[JoinID][]byte) {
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
func (w *Warehouse[D]) Remove(name string) *Sync {
	sync := w.probe(w.views[name])
	w.Define(View{Name: name})
	delete(w.views, name)
	return sync
}

// Needs reports whether some view reads from the source.
func (w *Warehouse[D]) Needs(name string) bool { return len(w.source(name).specs) > 0 }

// Reads reports whether a view reads from the source.
func (w *Warehouse[D]) Reads(view, source string) bool { return w.views[view].specs[source] != nil }

// Released reports whether the source has confirmed that it keeps nothing for this warehouse.
func (w *Warehouse[D]) Released(name string) bool {
	s := w.source(name)
	return len(s.specs) == 0 && s.heard && s.probed == s.probe && s.trouble == ""
}

// Connect begins a session with a source, in place of any earlier one.
func (w *Warehouse[D]) Connect(name string) {
	w.Disconnect(name)
	s := w.source(name)
	s.connected = true
	for _, b := range s.branches {
		for _, t := range b.open {
			if t.member.source == s && !t.delivered {
				s.unsent = append(s.unsent, t.ID)
			}
		}
	}
	w.wakeSource(s)
}

// Disconnect ends the session with a source.
func (w *Warehouse[D]) Disconnect(name string) {
	s := w.source(name)
	if s.heard {
		s.lostAt = w.now()
	}
	s.connected, s.heard, s.unanswered = false, false, false
	s.sent, s.held, s.unsent, s.void = nil, nil, nil, nil
	w.wakeViews(s)
}

func (w *Warehouse[D]) wakeViews(s *source[D]) {
	var last *view[D]
	for _, b := range s.branches {
		if b.view != last {
			last = b.view
			w.hooks.View(last.name)
		}
	}
}

// Receive takes a report from a source's current session.
func (w *Warehouse[D]) Receive(name string, r Report) {
	s := w.source(name)
	for _, f := range r.Failures {
		if t := w.tickets[f.Ticket]; t != nil && t.member.source == s {
			w.fail(t.branch, f)
		}
	}
	a := r.Announcement
	if a == nil {
		return
	}
	before, echoed := s.joins, a.Probe == s.probe && s.probed != s.probe
	notable := echoed || !s.heard || a.Trouble != s.trouble
	s.latest, s.trouble, s.heard, s.unanswered, s.overdue = a.Version, a.Trouble, true, true, false
	s.probed = max(s.probed, min(a.Probe, s.probe))
	s.joins = make(map[JoinID]Status, len(a.Joins))
	for _, status := range a.Joins {
		if s.specs[status.Join] != nil {
			s.joins[status.Join] = status
			notable = notable || status.Problem != before[status.Join].Problem
		}
	}
	for _, b := range s.branches {
		m, status := b.member(name), s.joins[b.Join]
		if len(status.Lacks) > 0 && slices.ContainsFunc(b.holds(m, nil), func(v Version) bool { return slices.Contains(status.Lacks, v) }) {
			w.reload(b)
		}
		if !m.stored.Empty() && before[b.Join].Changed <= m.stored.N {
			m.since = w.now()
		}
		if echoed && b.failures > 1 { // A sync deserves an attempt on the rows as they are now.
			b.pause = 0
			w.rewind(b)
		}
		w.issue(b)
	}
	w.wakeSource(s)
	if notable {
		w.wakeViews(s)
	}
}

// hasRoom reports whether a newer version of s would get a ticket at once. Until then the answer to
// its announcement is held back, which spares both sides versions that nobody could use.
func (s *source[D]) hasRoom() bool {
	return len(s.branches) == 0 || slices.ContainsFunc(s.branches, func(b *branch[D]) bool {
		m := b.member(s.name)
		return m.open < window && !m.issued.Empty() && b.pause == 0 && !b.view.periodic
	})
}

// Notice returns what there is to send to a source.
func (w *Warehouse[D]) Notice(name string) (Notice, bool) {
	s := w.source(name)
	if !s.connected || !s.dirty {
		return Notice{}, false
	}
	n := Notice{Probe: s.probe, Void: s.void, Holds: s.holds()}
	news := s.sent == nil || len(s.sent) != len(s.specs) || s.probe != s.probed && s.overdue
	for i, hold := range n.Holds {
		if spec := s.specs[hold.Join]; !bytes.Equal(spec, s.sent[hold.Join]) {
			n.Holds[i].Spec, news = spec, true
		}
	}
	n.Answer = s.unanswered && (news || s.overdue || s.probe != s.probed || s.hasRoom())
	for _, id := range s.unsent {
		if t := w.tickets[id]; t != nil {
			n.Tickets = append(n.Tickets, t.Ticket)
		}
	}
	// Versions that are merely no longer held can wait for the next tick.
	released := s.overdue && !slices.EqualFunc(n.Holds, s.held, func(a, b Hold) bool { return slices.Equal(a.Versions, b.Versions) })
	s.dirty, s.overdue, s.unsent, s.void = false, false, nil, nil
	if !news && !released && !n.Answer && len(n.Tickets)+len(n.Void) == 0 {
		return Notice{}, false
	}
	s.sent, s.held, s.unanswered = maps.Clone(s.specs), n.Holds, s.unanswered && !n.Answer
	return n, true
}

func (s *source[D]) holds() []Hold {
	versions := make(map[JoinID][]Version, len(s.specs))
	for join := range s.specs {
		if _, ok := s.current(join); ok && !s.latest.Empty() {
			versions[join] = []Version{s.latest}
		}
	}
	for _, b := range s.branches {
		versions[b.Join] = b.holds(b.member(s.name), versions[b.Join])
	}
	holds := make([]Hold, 0, len(s.specs))
	for _, join := range slices.Sorted(maps.Keys(s.specs)) {
		holds = append(holds, Hold{Join: join, Versions: versions[join]})
	}
	return holds
}

// Tick is called about once a second. It retries failed branches and sends what was held back.
func (w *Warehouse[D]) Tick() {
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

func (w *Warehouse[D]) hurry(s *source[D]) {
	s.overdue = true
	w.wakeSource(s)
}

// Release lets a periodic view take in its sources' changes, once.
func (w *Warehouse[D]) Release(name string) {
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

// Expects reports whether id is an open ticket of that source.
func (w *Warehouse[D]) Expects(id ID, source string) bool {
	t := w.tickets[id]
	return t != nil && t.member.source.name == source
}

// Deliver takes a ticket's result, unless the ticket is void or has one already.
func (w *Warehouse[D]) Deliver(id ID, source string, delta D) {
	if !w.Expects(id, source) {
		w.hooks.Discard(delta)
		return
	}
	t := w.tickets[id]
	delete(w.tickets, id)
	t.delivered, t.delta = true, delta
	if t == t.branch.open[0] {
		w.markReady(t.branch)
	}
}

// A Step moves a branch's share on to new versions.
type Step[D any] struct {
	Branch       // At is where the step leads
	Replace bool // Delta is the whole share, in place of the old one
	Delta   D
}

// Take returns the steps that a view can apply now, in order. The caller applies them in one
// transaction, and calls Applied or Abandon before it takes more.
func (w *Warehouse[D]) Take(name string) []Step[D] {
	v := w.views[name]
	var steps []Step[D]
	for _, b := range v.ready {
		for len(b.open) > 0 && b.open[0].delivered {
			t := b.open[0]
			b.open = b.open[1:]
			step := Step[D]{Branch: b.Branch, Replace: t.member.taken.Empty(), Delta: t.delta}
			step.At = slices.Clone(t.At)
			for alias, site := range b.Sites {
				if site == t.member.source.name {
					step.At[alias] = t.To
				}
				b.member(site).taken = step.At[alias]
			}
			steps, v.applying = append(steps, step), append(v.applying, t)
		}
	}
	v.ready = nil
	return steps
}

// Applied records that the steps last taken are committed.
func (w *Warehouse[D]) Applied(name string) {
	w.settle(name, func(t *open[D]) {
		b := t.branch
		for i := range b.members {
			b.members[i].stored = b.members[i].taken
		}
		b.hasShare, t.member.since = true, t.issuedAt
		if len(b.open) == 0 && b.pause == 0 {
			b.failures, b.problem, b.trouble = 0, "", ""
		}
	})
}

// Abandon records that the steps last taken could not be applied. Their branches are reloaded.
func (w *Warehouse[D]) Abandon(name, reason string) {
	w.settle(name, func(t *open[D]) {
		w.reload(t.branch)
		w.fail(t.branch, Failure{Reason: reason, InSQL: true})
	})
}

func (w *Warehouse[D]) settle(name string, each func(*open[D])) {
	v := w.views[name]
	for _, t := range v.applying {
		t.member.open--
		each(t)
	}
	for _, t := range v.applying {
		w.issue(t.branch)
		if t.member.source.unanswered {
			w.wakeSource(t.member.source)
		}
	}
	v.applying = nil
}
