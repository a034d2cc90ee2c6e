package core

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/vm"
)

// An agent that wants to leave stays resident until its receiver is known to be
// there and has its blob. Only then is it numbered, and from then on it is in
// doubt: nothing but that receiver's answer brings it back to life here.

const (
	stageRetryDelay = 500 * time.Millisecond
	itineraryLength = 8
)

// trip is the progress of a resident that wants to leave.
type trip struct {
	channel *channel
	ping    uint64
	staging bool
	staged  bool
	attach  []vm.Hash
}

func (h *Host) tripTo(a *agent, peer string) *trip {
	if a.trip == nil || a.trip.channel.peer != peer {
		h.endTrip(a)
		a.trip = &trip{channel: h.channel(peer)}
		a.trip.channel.leavers[a.ID] = a
	}
	return a.trip
}

func (h *Host) endTrip(a *agent) {
	if a.trip != nil {
		delete(a.trip.channel.leavers, a.ID)
		a.trip = nil
	}
}

func (h *Host) advanceLeavers(c *channel) {
	for _, id := range slices.Sorted(maps.Keys(c.leavers)) {
		if a := c.leavers[id]; a != nil {
			h.advance(a)
		}
	}
}

func (h *Host) leave(a *agent, to string, deadline int64) {
	if to == h.Name {
		h.arrived(&a.record, h.Name)
		h.answer(a, a.Wait)
		return
	}
	if _, err := h.Network.Member(to); err != nil {
		h.turnBack(a, err.Error())
		return
	}
	t := h.tripTo(a, to)
	c := t.channel
	up := c.out != nil && c.out.open
	// With a time-out the script wants to hear of a dead host, so we ask before the agent is in doubt.
	if deadline != 0 && t.ping == 0 {
		c.pings++
		if t.ping = c.pings; up {
			c.out.send(&frame{Ping: t.ping})
		}
	}
	switch {
	case up && c.pongs >= t.ping && (a.blob == nil || t.staged):
		h.depart(a, t)
		return
	case h.isPast(deadline):
		h.endTrip(a)
		h.answer(a, answered(vm.Nil, vm.String(to+" did not answer in time"+because(c.problem))))
		return
	case !up:
		h.connect(c)
	case a.blob != nil && !t.staged && !t.staging:
		h.stage(a, t)
	}
	h.wakeAt(a, deadline)
}

func because(problem string) string {
	if problem == "" {
		return ""
	}
	return ": " + problem
}

func (h *Host) stage(a *agent, t *trip) {
	t.staging = true
	h.Network.Stage(t.channel.peer, *a.blob, func(err error) {
		h.locked(func() {
			var refused Refused
			switch {
			case a.trip != t:
			case errors.As(err, &refused):
				h.turnBack(a, refusedText(t.channel.peer, string(refused)))
			case err != nil:
				h.after(stageRetryDelay, func() {
					t.staging = false
					h.advance(a)
				})
			default:
				t.staging, t.staged = false, true
				h.advance(a)
			}
		})
	})
}

func refusedText(peer, reason string) string { return peer + " refused the agent: " + reason }

// turnBack gives up the agent's trip.
func (h *Host) turnBack(a *agent, why string) {
	h.endTrip(a)
	if a.Errand == nil {
		h.answer(a, raised(why))
		return
	}
	h.confirm(a.Errand.Receipt, why)
	failed := a.Errand
	a.Errand = nil
	switch {
	case failed.Launch:
		h.evict(a)
	case failed.Helped:
		// It must not take its help for answered here, where it was stuck.
		h.answer(a, raised(why))
	default:
		h.answer(a, a.Wait)
	}
}

func (h *Host) depart(a *agent, t *trip) {
	c := t.channel
	carried, rest := h.packMail(a)
	going := &arrival{Agent: storedAgent{Record: a.record, Snapshot: h.snapshotOf(a)}, Letters: carried, SentAt: h.now()}
	going.Agent.Record.Wrote = false
	going.Code = h.codeFor(c, a.Codes, t.attach)
	h.stats.HopsOut++
	h.send(c.peer, &message{Arrival: going})
	h.evict(a)
	for i := range rest {
		h.route(&rest[i])
	}
}

// takeBack makes the agent in a parcel resident again.
func (h *Host) takeBack(c *channel, p *parcel) *agent {
	m, _ := fetch[message](h, c.key(p.n))
	// It is here already if the receiver took it and sent it back before its own end.
	if m.Arrival == nil || h.agents.byID[p.agent.ID] != nil {
		return nil
	}
	m.Arrival.Agent.Record.Hop++
	return h.admit(m.Arrival.Agent, m.Arrival.Letters)
}

func (h *Host) refused(c *channel, p *parcel, r refusal) {
	a := h.takeBack(c, p)
	if a == nil {
		return
	}
	if r.Reason != "" {
		h.turnBack(a, refusedText(c.peer, abridge(r.Reason)))
		return
	}
	t := h.tripTo(a, c.peer)
	t.ping, t.staged = max(1, c.pongs), len(r.Lacked) > 0
	c.pings, c.pongs = max(c.pings, t.ping), t.ping
	for _, hash := range r.Lacked {
		if !slices.Contains(a.Codes, hash) {
			continue
		}
		// Another agent that was refused with this one may be bringing the code already.
		if carrier := h.codeEntry(hash).carriers[c.peer]; carrier < r.N {
			t.attach = append(t.attach, hash)
		} else if carrier == r.N {
			h.turnBack(a, refusedText(c.peer, "it cannot load its code"))
			return
		}
	}
	h.advance(a)
}

// Admissible says why an agent with a snapshot of that size would be refused, or "".
func (h *Host) Admissible(size int) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.inadmissible(size)
}

func (h *Host) inadmissible(size int) string {
	if limit := h.Limits.VM.SnapshotSize; size-blobSaltSize > limit {
		return tooLarge("it", size, "agent_size", limit).Error()
	}
	return h.refusal()
}

// arrive takes an agent in, or returns why not.
func (h *Host) arrive(from string, in *arrival) *refusal {
	r, snap := &in.Agent.Record, in.Agent.Snapshot
	if reason := h.inadmissible(max(snap.Size, len(snap.Data))); reason != "" {
		return &refusal{Reason: reason}
	}
	for _, data := range in.Code {
		code, err := vm.LoadCode(data)
		if err != nil {
			return &refusal{Reason: err.Error()}
		}
		h.keepCode(code)
	}
	if lacked := h.lackedCodes(from, r.Codes); lacked != nil || snap.Blob != nil && !h.Blobs.Has(*snap.Blob) {
		return &refusal{Lacked: lacked}
	}
	if r.Errand != nil && r.Errand.Launch {
		if r.ID.Home() != h.Name || r.ID.Parent() != "" {
			return &refusal{Reason: errMalformed.Error()}
		}
		if !h.foundFamily(r.ID, r.Origin) {
			h.confirm(r.Errand.Receipt, "")
			return nil
		}
	}
	if twin := h.agents.byID[r.ID]; twin != nil {
		if !twin.Hold.suspect() || twin.step != nil || twin.blocked {
			return &refusal{Reason: fmt.Sprintf("it has an agent %s already", r.ID)}
		}
		h.evict(twin)
	}
	h.stats.HopsIn++
	r.Rights = r.Rights.via(from, h.isAdmin(from))
	r.Hop++
	r.Arrivals++
	r.Itinerary = append(r.Itinerary[max(0, len(r.Itinerary)-itineraryLength+1):], h.Name)
	r.Since, r.Alerted, r.Wrote = h.now(), 0, false
	r.Wait.shift(r.Since - in.SentAt)
	if r.Alarm != nil {
		r.Alarm.Wait.shift(r.Since - in.SentAt)
	}
	ordered := r.Errand != nil && r.ID.Home() != h.Name
	h.arrived(r, from)
	a := h.admit(in.Agent, in.Letters)
	if ordered { // whoever moved it will look for it next
		h.sight(a)
	}
	h.advance(a)
	return nil
}

// shift moves a deadline from the sender's clock to ours.
func (w *wait) shift(by int64) {
	if w.Deadline != 0 {
		w.Deadline = max(1, w.Deadline+by)
	}
}

// arrived ends the trip that brought an agent from a host.
func (h *Host) arrived(r *record, from string) {
	if r.Errand == nil {
		r.Wait, r.Displaced = answered(vm.Bool(true)), ""
		return
	}
	r.displace(r.believedHost(from), h.Name)
	h.confirm(r.Errand.Receipt, "")
	r.Errand = nil
}
