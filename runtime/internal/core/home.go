package core

import (
	"slices"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

// books are what a home knows of its agents that are, or have been, elsewhere.
type books struct {
	ledgers  tree[ledger]
	families map[ID]family        // some of the journal's
	early    map[ID][]earlyReport // by family
	watchers map[ID]chan struct{} // by family; closed when its log grows
}

func newBooks() books {
	return books{
		ledgers: newTree[ledger](), families: map[ID]family{},
		early: map[ID][]earlyReport{}, watchers: map[ID]chan struct{}{},
	}
}

// ledgerRecord is a home's page on one live agent.
type ledgerRecord struct {
	Seen    sighting // At.Host is "" until the first
	Suspect string   // a host that holds a copy for an admin to judge
	Logged  uint64   // its reports that are in the log
	Gaps    bool     // this home may have lost some, and does not wait for them
	Issued  uint64
	Orders  []Order           // not known to be obeyed
	Posted  map[string]uint64 // letters from operators, per host
}

type ledger struct {
	ledgerRecord
	held  []string // keys of letters that wait for a new sighting
	dirty dirty
	gone  bool
	saved bool
}

func (l *ledger) save(h *Host) {
	if l.dirty = false; !l.gone {
		h.journal.Put(prefixLedger+string(l.Seen.ID), wire.Marshal(l.ledgerRecord))
		l.saved = true
	}
}

func (h *Host) ledgerChanged(l *ledger) { h.touch(&l.dirty, l) }

func (h *Host) loadBooks() error {
	err := loadEach(h, prefixLedger, func(_ string, r *ledgerRecord) {
		h.ledgers.add(r.Seen.ID, &ledger{ledgerRecord: *r, saved: true})
	})
	if err != nil {
		return err
	}
	err = loadEach(h, prefixHeld, func(key string, held *letter) {
		h.sawKey(key)
		if l := h.ledgers.byID[held.To]; l != nil {
			l.held = append(l.held, key)
		}
	})
	if err != nil {
		return err
	}
	return loadEach(h, prefixEarly, func(key string, r *report) {
		h.sawKey(key)
		h.early[r.ID.Root()] = append(h.early[r.ID.Root()], earlyReport{key, r})
	})
}

// ledgerOf returns the page of an agent of this home, or nil if it has ended or its family is unknown.
func (h *Host) ledgerOf(id ID) *ledger {
	if l := h.ledgers.byID[id]; l != nil {
		return l
	}
	f, known := h.family(id)
	if !known || h.hasEnded(id) {
		return nil
	}
	l := &ledger{ledgerRecord: ledgerRecord{Seen: sighting{ID: id, Origin: f.Origin}, Gaps: f.Adopted}}
	if f.Adopted && id.Parent() == "" {
		l.Seen.Status = h.unheard()
	}
	h.ledgers.add(id, l)
	h.ledgerChanged(l)
	return l
}

func (h *Host) hasEnded(id ID) bool {
	_, ended := h.journal.Get(prefixEnded + string(id))
	return ended
}

func (h *Host) closeLedger(l *ledger, obeyed uint64) {
	l.gone = true
	h.ledgers.remove(l.Seen.ID)
	if l.saved {
		h.delete(prefixLedger + string(l.Seen.ID))
	}
	for _, key := range l.held {
		h.delete(key)
	}
	for _, o := range l.Orders {
		if o.Kind == Kill {
			h.confirm(o.Receipt, "")
		} else if o.N > obeyed {
			h.confirm(o.Receipt, endedText(l.Seen.ID))
		}
	}
}

func endedText(id ID) string { return "agent " + string(id) + " has ended" }

// forward sends a letter to where its recipient was last seen, unless it has missed it there already.
func (h *Host) forward(mail *letter) {
	l := h.ledgerOf(mail.To)
	if l == nil {
		if mail.Kind == post && mail.From.Check() == nil && h.hasEnded(mail.To) {
			h.route(&letter{From: mail.To, To: mail.From, Kind: bounce})
		}
		return
	}
	if seen := l.Seen; seen.At.Host != "" && seen.At.Host != h.Name && seen.Hop >= mail.Tried && !h.isGone(seen.At) {
		mail.Tried = seen.Hop + 1
		h.send(seen.At.Host, &message{Letter: mail})
		return
	}
	key := h.nextKey(prefixHeld)
	h.put(key, wire.Marshal(mail))
	l.held = append(l.held, key)
}

func (h *Host) onSighting(from string, s *sighting) {
	if s.ID.Home() != h.Name {
		return
	}
	s.At.Host = from
	l := h.adopt(s.ID, s.Origin)
	switch {
	case l == nil && s.Suspect:
		h.sendOrders(from, s.ID, Order{Kind: discard})
	case l == nil && s.Origin.Transient && !h.hasEnded(s.ID):
		h.sendOrders(from, s.ID, Order{Kind: Kill, By: h.Name})
	case l == nil:
		if by, _ := h.journal.Get(prefixEnded + string(s.ID)); len(by) > 0 { // see writeOff
			h.sendOrders(from, s.ID, Order{Kind: Kill, By: string(by)})
		}
	case s.Suspect:
		l.Suspect = from
		h.ledgerChanged(l)
		fallthrough
	default:
		if l.Seen.At.Host == "" || s.Hop >= l.Seen.Hop {
			h.locate(l, s)
		}
	}
}

// cameHome hands an arriving agent what has been waiting for it.
func (h *Host) cameHome(a *agent) {
	if a.Hop == 0 && h.ledgers.byID[a.ID] == nil {
		if by := h.killer(a.ID); by != "" {
			a.orders = append(a.orders, Order{Kind: Kill, By: by})
		}
		return
	}
	// The agent is not ready to advance until its admission is complete.
	a.blocked = true
	h.onSighting(h.Name, &sighting{
		ID: a.ID, Origin: a.Origin, At: h.here(), Hop: a.Hop, Arrivals: a.Arrivals, Itinerary: a.Itinerary, Orders: a.Orders,
	})
	a.blocked = false
}

func (h *Host) locate(l *ledger, s *sighting) {
	moved := s.Hop != l.Seen.Hop || s.At != l.Seen.At
	// An agent that only passes through its home leaves nothing that a restart would need.
	if s.At.Host != h.Name || len(l.Orders) > 0 {
		h.ledgerChanged(l)
	}
	l.Seen = *s
	l.Issued = max(l.Issued, s.Orders)
	l.Orders = slices.DeleteFunc(l.Orders, func(o Order) bool { return o.N != 0 && o.N <= s.Orders })
	if l.Suspect == s.At.Host && !s.Suspect {
		l.Suspect = ""
	}
	if by := h.killer(s.ID); by != "" {
		h.sendOrders(s.At.Host, s.ID, Order{Kind: Kill, By: by})
		return
	}
	// Orders wait in a host's memory, so they go again after every sighting, which a restart causes too.
	h.sendOrders(s.At.Host, s.ID, l.Orders...)
	if !moved {
		return
	}
	held := l.held
	l.held = nil
	for _, key := range held {
		mail, _ := fetch[letter](h, key)
		h.delete(key)
		h.route(&mail)
	}
}
