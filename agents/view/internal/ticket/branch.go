package ticket

import (
	"slices"
	"time"
)

const (
	// window is how many unapplied tickets a branch may have from one source. Two keep an agent on
	// the road while the previous one's result is applied; later changes share the next ticket.
	window = 2
	// maxPause is the most ticks that a failing branch waits between attempts.
	maxPause = 32
	// reloadAfter failures in a row, a branch starts afresh: the error may lie only in a mix of old
	// and new rows that a reload never sees.
	reloadAfter = 6
)

// A Branch is one assignment of sites to the aliases of a join.
type Branch struct {
	ID    int64
	Join  JoinID
	Sites []string  // per alias
	At    []Version // per alias: the versions that its stored share reflects; nil before it is filled
}

type branch struct {
	Branch
	view    *view
	members []member
	open    []*open // in the order in which they are applied

	hasShare bool   // the view has its rows, if only old ones
	failures int    // in a row
	pause    int    // ticks until the next attempt
	problem  string // why they fail, if the view's SQL is at fault
	trouble  string // and if not
}

// A member is one site of a branch. Its versions run stored ≤ taken ≤ issued.
type member struct {
	source *source
	stored Version // what the share on disk reflects
	taken  Version // what it will reflect after the transaction in progress
	issued Version // V: what it will reflect after all open tickets
	open   int
	due    bool      // a periodic view may issue one ticket
	since  time.Time // when it fell behind
}

type open struct {
	Ticket
	branch    *branch
	member    *member
	issuedAt  time.Time
	delivered bool
	delta     Result
}

func (b *branch) member(site string) *member {
	for i := range b.members {
		if b.members[i].source.name == site {
			return &b.members[i]
		}
	}
	return nil
}

// issue hands out every ticket that b has room for.
func (w *Warehouse) issue(b *branch) {
	if b.pause > 0 {
		return
	}
	for _, m := range b.members {
		if m.source.joins[b.Join].Problem != "" {
			return
		}
	}
	if b.members[0].issued.Empty() {
		w.fill(b)
		return
	}
	for i := range b.members {
		m := &b.members[i]
		status, ok := m.source.current(b.Join)
		if !ok || status.Changed <= m.issued.N || m.open >= window {
			continue
		}
		if !b.view.periodic || m.due || b.view.syncs > 0 || b.failures > 0 {
			w.openTicket(b, m)
		}
	}
}

// fill issues a branch's first ticket. A join with an empty table is empty, so every site but one
// moves from the empty version for free. The smallest goes last, as its rows are the ones to travel.
func (w *Warehouse) fill(b *branch) {
	var last *member
	for i := range b.members {
		m := &b.members[i]
		status, ok := m.source.current(b.Join)
		if !ok {
			return
		}
		if last == nil || status.Rows < last.source.joins[b.Join].Rows {
			last = m
		}
	}
	for i := range b.members {
		if m := &b.members[i]; m != last {
			m.issued = m.source.latest
		}
	}
	w.openTicket(b, last)
}

func (w *Warehouse) openTicket(b *branch, m *member) {
	t := &open{branch: b, member: m, issuedAt: w.now()}
	t.Ticket = Ticket{ID: ID(w.random()), Join: b.Join, Sites: b.Sites, To: m.source.latest}
	for _, site := range b.Sites {
		t.At = append(t.At, b.member(site).issued)
	}
	m.issued, m.due = t.To, false
	m.open++
	b.open = append(b.open, t)
	if b.view.recomputed {
		t.delivered = true
		w.markReady(b)
		return
	}
	w.tickets[t.ID] = t
	m.source.unsent = append(m.source.unsent, t.ID)
	w.wakeSource(m.source)
}

func (w *Warehouse) markReady(b *branch) {
	if !slices.Contains(b.view.ready, b) {
		b.view.ready = append(b.view.ready, b)
	}
	w.hooks.View(b.view.name)
}

// rewind voids b's open tickets. The next ones go straight to the newest versions.
func (w *Warehouse) rewind(b *branch) {
	for _, t := range b.open {
		t.member.open--
		if t.delivered {
			w.hooks.Discard(t.delta)
			continue
		}
		delete(w.tickets, t.ID)
		t.member.source.void = append(t.member.source.void, t.ID)
		w.wakeSource(t.member.source)
	}
	b.open = nil
	for i := range b.members {
		b.members[i].issued = b.members[i].taken
	}
}

// reload starts b again from the empty version. Its old share stays in the view until the ticket
// that fills it replaces it.
func (w *Warehouse) reload(b *branch) {
	for i := range b.members {
		m := &b.members[i]
		m.stored, m.taken, m.since = Version{}, Version{}, w.now()
	}
	w.rewind(b)
	w.hooks.View(b.view.name)
}

func (w *Warehouse) fail(b *branch, f Failure) {
	b.failures++
	w.rewind(b)
	// The first failure is retried at once and quietly: the row at fault may be gone already.
	if b.failures > 1 {
		b.pause = min(1<<min(b.failures-2, 30), maxPause)
		if f.InSQL {
			b.problem = f.Reason
		} else {
			b.trouble = f.Reason
		}
		w.hooks.View(b.view.name)
	}
	if f.InSQL && b.failures%reloadAfter == 0 {
		w.reload(b)
	}
	w.issue(b)
}

// holds appends the versions of a member that b may yet ask for.
func (b *branch) holds(m *member, versions []Version) []Version {
	add := func(v Version) {
		if !v.Empty() && !slices.Contains(versions, v) {
			versions = append(versions, v)
		}
	}
	add(m.stored)
	add(m.taken)
	add(m.issued)
	alias := slices.Index(b.Sites, m.source.name)
	for _, t := range b.open {
		add(t.At[alias])
	}
	return versions
}

// behind is the number of versions by which the stored share trails what m has announced.
func (b *branch) behind(m *member) uint64 {
	return max(m.source.joins[b.Join].Changed, m.stored.N) - m.stored.N
}
