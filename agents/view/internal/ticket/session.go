package ticket

import (
	"bytes"
	"maps"
	"slices"
)

// Connect begins a session with a source, in place of any earlier one.
func (w *Warehouse) Connect(name string) {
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
func (w *Warehouse) Disconnect(name string) {
	s := w.source(name)
	if s.heard {
		s.lostAt = w.now()
	}
	s.connected, s.heard, s.unanswered = false, false, false
	s.sent, s.held, s.unsent, s.void = nil, nil, nil, nil
	w.wakeViews(s)
}

func (w *Warehouse) wakeViews(s *source) {
	var last *view
	for _, b := range s.branches {
		if b.view != last {
			last = b.view
			w.hooks.View(last.name)
		}
	}
}

// Receive takes a report from a source's current session.
func (w *Warehouse) Receive(name string, r Report) {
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
func (s *source) hasRoom() bool {
	return len(s.branches) == 0 || slices.ContainsFunc(s.branches, func(b *branch) bool {
		m := b.member(s.name)
		return m.open < window && !m.issued.Empty() && b.pause == 0 && !b.view.periodic
	})
}

// Notice returns what there is to send to a source.
func (w *Warehouse) Notice(name string) (Notice, bool) {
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

func (s *source) holds() []Hold {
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
