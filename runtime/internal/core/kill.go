package core

import (
	"fmt"
	"slices"
)

// condemn kills an agent of this home and its descendants, those not yet heard of too.
func (h *Host) condemn(id ID, l *ledger, o Order) {
	if l != nil && l.Suspect != "" {
		h.sendOrders(l.Suspect, id, Order{Kind: discard})
		twinLives := l.Seen.At.Host != l.Suspect && !h.isGone(l.Seen.At)
		l.Suspect = ""
		if h.ledgerChanged(l); twinLives {
			h.confirm(o.Receipt, "")
			return
		}
		l.Seen.At.Incarnation, l.Seen.Suspect = 0, true
	}
	if h.killer(id) == "" {
		h.put(prefixKilled+string(id), []byte(o.By))
		h.appendChunk(id, chunk{Killed: id})
	}
	if l == nil {
		h.confirm(o.Receipt, "")
	} else if o.Receipt.Host != "" {
		l.Orders = append(l.Orders, o)
		h.ledgerChanged(l)
	}
	var lives []sighting
	for kin := range h.ledgers.within(id) {
		seen := kin.Seen
		lost := seen.Suspect || seen.Status.State == stateUnheard || seen.At.Host != "" && h.isGone(seen.At)
		if lost && h.agents.byID[seen.ID] == nil {
			h.writeOff(kin, o.By)
		} else {
			lives = append(lives, seen)
		}
	}
	h.killSighted(id, lives, o.By)
}

// writeOff ends, at home, an agent that went down with its host, or whose end the home has lost.
func (h *Host) writeOff(l *ledger, by string) {
	id := l.Seen.ID
	end := h.event(id, Failed, fmt.Sprintf("lost with %s, and killed by %s", l.Seen.At.Host, by))
	unheard := l.Seen.Status.State == stateUnheard
	if unheard {
		end.Text = fmt.Sprintf("unheard since %s was recovered, and killed by %s", h.Name, by)
	}
	l.Gaps = true
	h.logEarlyReports(id.Root())
	h.onReport(&report{ID: id, N: l.Logged + 1, Events: []Event{end}, Farewell: &letter{N: anyNumber}})
	if unheard {
		// The agent itself was meant, so it dies if it turns up. The twin of a revived copy does not.
		h.put(prefixEnded+string(id), []byte(by))
	}
}

// killer is who killed the agent or an ancestor, or "".
func (h *Host) killer(id ID) string {
	if f, _ := h.family(id); f.Kills {
		for ancestor := range id.lineage() {
			if by, killed := h.journal.Get(prefixKilled + string(ancestor)); killed {
				return string(by)
			}
		}
	}
	return ""
}

// killSighted kills an agent and its descendants here and where they were last seen.
func (h *Host) killSighted(id ID, lives []sighting, by string) {
	hosts := []string{h.Name}
	for _, seen := range lives {
		if seen.At.Host != "" && !slices.Contains(hosts, seen.At.Host) {
			hosts = append(hosts, seen.At.Host)
		}
	}
	for _, host := range hosts {
		h.sendOrders(host, id, Order{Kind: Kill, By: by})
	}
}

// kill ends the residents that are an agent or descend from it.
func (h *Host) kill(id ID, o Order) {
	for a := range h.agents.within(id) {
		own := o
		if a.ID != id {
			own.Receipt = receipt{}
		}
		h.tell(a, own)
	}
}
