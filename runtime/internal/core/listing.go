package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sojourn-agents/sojourn/vm"
)

// Listing is a line of ps.
type Listing struct {
	ID              ID
	Label, Launcher string
	Host            string
	State, Why      string
	Since           int64
	Hops            uint64
	Recency         uint64 // orders listings of one agent
	Itinerary       []string
	Hearsay         bool // this is the home's last sighting, and not the word of Host
}

func (h *Host) listing(r *record, s status) Listing {
	return Listing{
		ID: r.ID, Label: r.Origin.Label, Launcher: r.Origin.Launcher, Host: h.Name,
		State: s.State, Why: s.Why, Since: r.Since, Hops: r.Arrivals, Recency: r.Hop, Itinerary: r.Itinerary,
	}
}

func (h *Host) hearsay(l *ledger) Listing {
	seen := l.Seen
	if seen.At.Host != "" && h.isGone(seen.At) {
		seen.Status = status{"lost", "its host was revoked or recovered; kill it to end the wait"}
	} else if (seen.At.Host == "" || seen.At.Host == h.Name) && seen.Status.State != stateUnheard {
		seen.Status = status{State: "travelling"}
	}
	return Listing{
		ID: seen.ID, Label: seen.Origin.Label, Launcher: seen.Origin.Launcher, Host: seen.At.Host,
		State: seen.Status.State, Why: seen.Status.Why, Since: seen.Since, Hops: seen.Arrivals, Recency: seen.Hop,
		Itinerary: seen.Itinerary, Hearsay: true,
	}
}

// List returns the agents that are here, in doubt from here, or have their home here:
// those of one launcher, or all if that is "".
func (h *Host) List(launcher string) (list []Listing) {
	h.locked(func() {
		list = make([]Listing, 0, len(h.agents.byID))
		for _, a := range h.agents.byID {
			list = append(list, h.listing(&a.record, h.status(a)))
		}
		for p := range h.outbound() {
			list = append(list, h.listing(p.agent, p.status()))
		}
		for id, l := range h.ledgers.byID {
			// A page that only an order or a letter opened may be of an agent that never was.
			if h.agents.byID[id] == nil && (l.Seen.At.Host != "" || id.Parent() == "") {
				list = append(list, h.hearsay(l))
			}
		}
	})
	return MergeListings(slices.DeleteFunc(list, func(l Listing) bool { return launcher != "" && l.Launcher != launcher }))
}

// Suspended returns the agents that are suspended here.
func (h *Host) Suspended() (ids []ID) {
	h.locked(func() {
		for id, a := range h.agents.byID {
			if h.status(a).State == "suspended" {
				ids = append(ids, id)
			}
		}
	})
	return ids
}

// Locate returns this host's latest news of one agent: a Listing, or none.
func (h *Host) Locate(id ID) (news []Listing) {
	h.locked(func() {
		if a := h.agents.byID[id]; a != nil {
			news = append(news, h.listing(&a.record, h.status(a)))
			return
		}
		for p := range h.outbound() {
			if p.agent.ID == id {
				news = append(news, h.listing(p.agent, p.status()))
			}
		}
		if l := h.ledgers.byID[id]; l != nil {
			news = append(news, h.hearsay(l))
		}
	})
	return MergeListings(news)
}

// MergeListings sorts by id, and keeps the latest news of each agent and every copy that is held.
func MergeListings(list []Listing) []Listing {
	rank := func(l Listing) uint64 {
		if l.Hearsay {
			return 2 * l.Recency
		}
		return 2*l.Recency + 1
	}
	slices.SortFunc(list, func(a, b Listing) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(rank(b), rank(a)))
	})
	merged := list[:0]
	for _, l := range list {
		repeat := len(merged) > 0 && merged[len(merged)-1].ID == l.ID
		if !repeat || !l.Hearsay && (l.State == "revived" || l.State == "lost") {
			merged = append(merged, l)
		}
	}
	return merged
}

// Inspection is what a host can tell of one agent.
type Inspection struct {
	Listing
	Admin bool
	Stack []vm.Frame
}

// Inspect describes an agent as of its last commit. For one that is elsewhere the result is hearsay, or has only its ID.
func (h *Host) Inspect(asker string, id ID) (Inspection, error) {
	found := Inspection{Listing: Listing{ID: id, Hearsay: true}}
	var state snapshot
	err := h.try(func() error {
		r, s := h.find(id, &state)
		if r != nil {
			found = Inspection{Listing: h.listing(r, s), Admin: r.Rights.Admin}
			h.holdBlob(state.Blob)
			return nil
		}
		if id.Home() != h.Name {
			return nil
		}
		if l := h.ledgers.byID[id]; l != nil {
			found.Listing = h.hearsay(l)
		} else if _, known := h.family(id); !known {
			return unknownAgent(id)
		} else if h.hasEnded(id) {
			return fmt.Errorf("%s; `hostd wait %s` shows how", endedText(id), id)
		}
		return nil
	})
	if err != nil || found.Hearsay {
		return found, err
	}
	defer h.locked(func() { h.releaseBlob(state.Blob) })
	if err := h.mayControl(asker, id, origin{Launcher: found.Launcher}); err != nil {
		return Inspection{}, err
	}
	machine, err := h.restore(&state)
	if err != nil {
		return found, err
	}
	found.Stack = machine.Stack()
	return found, nil
}

func (h *Host) find(id ID, state *snapshot) (*record, status) {
	if a := h.agents.byID[id]; a != nil {
		*state = h.snapshotOf(a)
		return &a.record, h.status(a)
	}
	l := h.ledgers.byID[id]
	for p := range h.outbound() {
		// A sighting can overtake the acknowledgement of a hop.
		if p.agent.ID == id && (l == nil || l.Seen.Hop <= p.agent.Hop) {
			if m, _ := fetch[message](h, h.channel(p.to).key(p.n)); m.Arrival != nil {
				*state = m.Arrival.Agent.Snapshot
				return p.agent, p.status()
			}
		}
	}
	return nil, status{}
}
