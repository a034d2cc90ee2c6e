package ticket

import (
	"bytes"
	"iter"
	"maps"
	"slices"
)

// Source is a site's side of the protocol. It is not safe for concurrent use.
type Source struct {
	subscribers map[string]*subscriber
	revision    uint64
}

type subscriber struct {
	holds     map[JoinID]Hold
	announced Announcement // its version is kept even before the warehouse says that it holds it
	running   map[ID]bool
	failures  []Failure

	// The session.
	heard, told, unanswered bool
	probe                   uint64
}

// History is what a source can prove about its past.
type History interface {
	Newest() Version
	// Status describes a join; held are the versions to check.
	Status(join JoinID, held []Version) Status
}

// NewSource returns a source with no subscribers.
func NewSource() *Source { return &Source{subscribers: map[string]*subscriber{}} }

func (s *Source) subscriber(warehouse string) *subscriber {
	if s.subscribers[warehouse] == nil {
		s.subscribers[warehouse] = &subscriber{running: map[ID]bool{}}
	}
	return s.subscribers[warehouse]
}

// Restore brings back a subscription after a restart. Holds are not stored, so until the warehouse
// speaks it is taken to hold every version that survived.
func (s *Source) Restore(warehouse string, specs map[JoinID][]byte, survivors []Version) {
	sub := s.subscriber(warehouse)
	sub.holds = map[JoinID]Hold{}
	for join, spec := range specs {
		sub.holds[join] = Hold{join, spec, survivors}
	}
	s.revision++
}

// Subscriptions gives each warehouse's specs. They change only when Revision does.
func (s *Source) Subscriptions() map[string]map[JoinID][]byte {
	all := map[string]map[JoinID][]byte{}
	for warehouse, sub := range s.subscribers {
		for join, hold := range sub.holds {
			if all[warehouse] == nil {
				all[warehouse] = map[JoinID][]byte{}
			}
			all[warehouse][join] = hold.Spec
		}
	}
	return all
}

// Revision counts the changes to Subscriptions.
func (s *Source) Revision() uint64 { return s.revision }

// Disconnect ends the warehouse's session. Its agents carry on.
func (s *Source) Disconnect(warehouse string) {
	if sub := s.subscribers[warehouse]; sub != nil {
		sub.heard, sub.told, sub.unanswered = false, false, false
		sub.probe, sub.announced.Probe, sub.failures = 0, 0, nil
	}
}

// Drop forgets a warehouse that has left the fleet, and returns the tickets to stop.
func (s *Source) Drop(warehouse string) []ID {
	stop := slices.Sorted(maps.Keys(s.subscriber(warehouse).running))
	delete(s.subscribers, warehouse)
	s.revision++
	return stop
}

// Receive takes a notice, and returns the tickets whose agents are to be started and stopped.
func (s *Source) Receive(warehouse string, n Notice) (start []Ticket, stop []ID) {
	sub := s.subscriber(warehouse)
	holds := make(map[JoinID]Hold, len(n.Holds))
	changed := len(n.Holds) != len(sub.holds)
	for _, hold := range n.Holds {
		old := sub.holds[hold.Join].Spec
		if hold.Spec == nil {
			hold.Spec = old
		} else if !bytes.Equal(hold.Spec, old) {
			changed = true
		}
		holds[hold.Join] = hold
	}
	if changed {
		s.revision++
		sub.told = false
	}
	sub.holds, sub.probe = holds, n.Probe
	sub.unanswered = sub.unanswered && !n.Answer

	void := n.Void
	if !sub.heard { // A session's first notice repeats every open ticket.
		void = slices.DeleteFunc(slices.Sorted(maps.Keys(sub.running)), func(id ID) bool {
			return slices.ContainsFunc(n.Tickets, func(t Ticket) bool { return t.ID == id })
		})
		sub.heard = true
	}
	for _, id := range void {
		if sub.running[id] {
			delete(sub.running, id)
			stop = append(stop, id)
		}
	}
	for _, t := range n.Tickets {
		if !sub.running[t.ID] {
			sub.running[t.ID] = true
			start = append(start, t)
		}
	}
	return start, stop
}

// Finished records the end of a ticket's agent; failure is nil if it reached the warehouse.
func (s *Source) Finished(warehouse string, id ID, failure *Failure) {
	sub := s.subscribers[warehouse]
	if sub == nil || !sub.running[id] {
		return
	}
	delete(sub.running, id)
	if failure != nil && sub.heard {
		sub.failures = append(sub.failures, *failure)
	}
}

// Awaited reports whether some warehouse is ready for an announcement. While none is, changes may
// as well pile up into one version.
func (s *Source) Awaited() bool {
	for _, sub := range s.subscribers {
		if sub.heard && !sub.unanswered && len(sub.holds) > 0 {
			return true
		}
	}
	return false
}

// Kept yields the versions that must stay readable, with the join that they are kept for.
func (s *Source) Kept() iter.Seq2[JoinID, Version] {
	return func(yield func(JoinID, Version) bool) {
		for _, sub := range s.subscribers {
			for join, hold := range sub.holds {
				if !yield(join, sub.announced.Version) {
					return
				}
				for _, v := range hold.Versions {
					if !yield(join, v) {
						return
					}
				}
			}
		}
	}
}

// A Round is what had been asked of the source when a capture began.
type Round struct {
	Probed   bool // a sync waits for it, so it must miss nothing
	revision uint64
	probes   map[string]uint64
}

// Begin is called before each capture.
func (s *Source) Begin() Round {
	r := Round{revision: s.revision, probes: map[string]uint64{}}
	for warehouse, sub := range s.subscribers {
		if sub.heard && !sub.unanswered {
			r.probes[warehouse] = sub.probe
			r.Probed = r.Probed || sub.probe != sub.announced.Probe
		}
	}
	return r
}

// Report returns what there is to tell a warehouse after a round, which failed if trouble is set.
func (s *Source) Report(warehouse string, r Round, h History, trouble string) (Report, bool) {
	sub := s.subscribers[warehouse]
	if sub == nil || !sub.heard {
		return Report{}, false
	}
	report := Report{Failures: sub.failures}
	sub.failures = nil
	probe, asked := r.probes[warehouse]
	if asked && !sub.unanswered && r.revision == s.revision {
		a := Announcement{Version: h.Newest(), Probe: probe, Trouble: trouble}
		if trouble != "" {
			a.Probe = sub.announced.Probe
		}
		for _, join := range slices.Sorted(maps.Keys(sub.holds)) {
			if status := h.Status(join, sub.holds[join].Versions); status.Changed > 0 || status.Problem != "" {
				a.Joins = append(a.Joins, status)
			}
		}
		if !sub.told || a.isNewsAfter(sub.announced) {
			sub.announced, sub.told, sub.unanswered = a, true, true
			report.Announcement = &a
		}
	}
	return report, report.Announcement != nil || len(report.Failures) > 0
}

func (a Announcement) isNewsAfter(old Announcement) bool {
	return a.Probe != old.Probe || a.Trouble != old.Trouble ||
		!slices.EqualFunc(a.Joins, old.Joins, func(now, then Status) bool {
			return now.Join == then.Join && now.Changed == then.Changed && now.Problem == then.Problem && len(now.Lacks) == 0
		})
}
