package core

import "time"

// A home learns where its agents are lazily, off the path of a hop: when one
// has stayed put for a moment, waits for a word from others, or has gone far.
const (
	sightAfter = 100 * time.Millisecond
	sightHops  = 64
)

// status is how ps describes an agent.
type status struct{ State, Why string }

// unseen is a resident, or an agent in doubt, that its home may need to hear of.
type unseen struct {
	agent  *agent
	parcel *parcel
	since  int64
}

func (h *Host) expectSighting(a *agent) {
	a.sighted = status{}
	if a.ID.Home() != h.Name {
		h.watch(unseen{agent: a})
	}
}

func (h *Host) expectAck(p *parcel) { h.watch(unseen{parcel: p}) }

// sightAgain is for a home that has forgotten where its agents are.
func (h *Host) sightAgain(home string) {
	for a := range h.agents.all() {
		if a.ID.Home() == home {
			h.expectSighting(a)
		}
	}
	for p := range h.outbound() {
		if p.agent.ID.Home() == home {
			h.expectAck(p)
		}
	}
}

const stateUnheard = "unheard"

// unheard is what a recovered home says of an agent until its next sighting.
func (h *Host) unheard() status {
	return status{stateUnheard, "since " + h.Name + " was recovered; unless its host is offline it has ended, so kill it, with any descendants, to end the wait"}
}

func (h *Host) watch(u unseen) {
	u.since = h.now()
	h.unseen = append(h.unseen, u)
	h.scheduleSightings()
}

func (h *Host) scheduleSightings() {
	if h.seeing || len(h.unseen) == 0 || !h.serving {
		return
	}
	h.seeing = true
	h.after(sightAfter, func() {
		settled, all := h.now()-int64(sightAfter), h.unseen
		h.unseen = nil
		for _, u := range all {
			switch {
			case u.agent != nil && u.agent.gone || u.parcel != nil && u.parcel.agent == nil:
			case u.since > settled && u.since <= settled+int64(sightAfter):
				h.unseen = append(h.unseen, u)
			case u.agent != nil:
				u.agent.restless = false
				h.sight(u.agent)
			default:
				h.sendSighting(u.parcel.agent, u.parcel.status())
			}
		}
		h.seeing = false
		h.scheduleSightings()
	})
}

// noteStatus is called whenever a resident's status may have changed.
func (h *Host) noteStatus(a *agent) {
	if a.Hold.suspect() && a.ID.Home() == h.Name {
		h.sight(a)
	}
	if a.ID.Home() == h.Name || h.status(a) == a.sighted {
		return
	}
	first := a.sighted == status{}
	switch kind := a.Wait.Kind; {
	case first && a.step == nil && (kind == waitMail || kind == waitChild || kind == waitHelp):
		h.sight(a)
	case !first && !a.restless:
		a.restless = true
		h.watch(unseen{agent: a})
	}
}

func (h *Host) sight(a *agent) {
	if now := h.status(a); now != a.sighted {
		a.sighted = now
		h.sendSighting(&a.record, now)
	}
}

// sightFarTraveller is for an agent that never stays long enough to be seen otherwise.
func (h *Host) sightFarTraveller(a *agent) {
	if a.Hop-a.SightedHop >= sightHops {
		a.SightedHop = a.Hop
		h.sight(a)
	}
}

func (h *Host) sendSighting(r *record, s status) {
	if r.Errand != nil && r.Errand.Launch {
		return
	}
	h.send(r.ID.Home(), &message{Sighting: &sighting{
		ID: r.ID, Origin: r.Origin, At: h.here(), Hop: r.Hop, Arrivals: r.Arrivals, Itinerary: r.Itinerary,
		Status: s, Since: r.Since, Orders: r.Orders, Suspect: r.Hold.suspect(),
	}})
}

func (p *parcel) status() status {
	return status{"in doubt", "offered to " + p.to + ", which has not answered"}
}

func (h *Host) status(a *agent) status {
	holds := [...]string{holdSuspended: "suspended", holdQuarantined: "quarantined", holdLost: "lost", holdRevived: "revived"}
	switch w := a.Wait; {
	case a.step != nil:
		return status{State: "running"}
	case a.Errand != nil && !a.Hold.suspect():
		return h.leavingStatus(a.Errand.To)
	case a.Hold.Kind != holdNone:
		return status{holds[a.Hold.Kind], a.Hold.Why}
	case h.self.Stale != "":
		return status{"suspended", h.self.Stale}
	case w.Kind == waitGo:
		return h.leavingStatus(w.Text)
	case w.Kind == waitWrite:
		return status{"writing", w.Text}
	case w.Kind == waitHelp:
		return status{"suspended", "help: " + w.Text}
	case h.troubles(a):
		return status{"suspended", "help: " + h.trouble().Reason}
	case a.inLine:
		return status{"waiting", "for memory; the agents here are over limits.host_memory"}
	case w.Kind == waitSleep:
		return status{State: "sleeping"}
	case (w.Kind == waitMail || w.Kind == waitChild) && a.box != nil && len(a.box.early) > 0:
		return status{"waiting", "for earlier mail that is still on its way"}
	case w.Kind == waitMail:
		return status{"waiting", "for mail"}
	case w.Kind == waitChild:
		return status{"waiting", "for " + w.Text}
	}
	return status{State: "running"}
}

func (h *Host) leavingStatus(to string) status {
	problem := ""
	if c := h.channels[to]; c != nil {
		problem = c.problem
	}
	return status{"leaving", "waiting for " + to + because(problem)}
}
