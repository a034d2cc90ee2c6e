package core

import (
	"time"

	"github.com/sojourn-agents/sojourn/transport/wire"
	"github.com/sojourn-agents/sojourn/vm"
)

// maxTimer keeps a long sleep close to the wall clock, which runs on while a laptop is shut.
const maxTimer = 10 * time.Minute

// agent is a resident of this host. While it waits, this is all the memory it has.
type agent struct {
	record
	blob     *BlobID
	snapshot *snapshot   // nil when only the journal has it
	machine  *vm.Machine // nil when only the snapshot has it
	step     *Step       // while one runs, only it changes the record
	box      *mailbox
	orders   []Order // received and not yet obeyed
	timer    Timer
	trip     *trip // how far it has got with leaving
	sighted  status

	dirty     dirty
	restless  bool // its status has changed since its home was told
	onDisk    bool
	gone      bool
	blocked   bool  // it waits for a sync or a write, which advances it
	inLine    bool  // it waits for memory
	struck    bool  // the journal has strikes against it
	overstays uint8 // turns at memory that were too short for its step
	losses    uint8 // conflicts on the store in a row
}

// scheduler decides when agents run.
type scheduler struct {
	stalled  []*Step    // held back by the journal's backlog
	spawning map[ID]int // children made by running steps, per family
	wary     bool       // the host has been crashing
	suspects []*agent   // waiting to run alone; the first does
	unseen   []unseen
	seeing   bool
}

func (h *Host) loadAgents() error {
	return loadEach(h, prefixAgent, func(_ string, stored *storedAgent) {
		a := &agent{record: stored.Record, blob: stored.Snapshot.Blob, orders: stored.Orders, onDisk: true}
		h.holdBlob(a.blob)
		h.agents.add(a.ID, a)
		h.expectSighting(a)
	})
}

// admit makes an agent resident. The caller advances it.
func (h *Host) admit(stored storedAgent, letters []letter) *agent {
	a := &agent{record: stored.Record}
	h.setSnapshot(a, &stored.Snapshot)
	h.agents.add(a.ID, a)
	for i := range letters {
		h.deposit(a, &letters[i])
	}
	h.springTraps(a)
	h.expectSighting(a)
	if a.ID.Home() == h.Name {
		h.cameHome(a)
	} else {
		h.sightFarTraveller(a)
	}
	return a
}

// evict removes a resident that has ended or left.
func (h *Host) evict(a *agent) {
	a.gone = true
	a.stopTimer()
	h.endTrip(a)
	h.agents.remove(a.ID)
	h.cool(a)
	h.releaseBlob(a.blob)
	h.clearStrikes(a)
	h.dropMailbox(a)
	if a.Wrote {
		h.forgetWriter(a.writer())
	}
	if a.onDisk {
		h.delete(prefixAgent + string(a.ID))
	}
}

func (h *Host) changed(a *agent) { h.touch(&a.dirty, a) }

func (a *agent) save(h *Host) {
	a.dirty = false
	if a.gone {
		return
	}
	h.journal.Put(prefixAgent+string(a.ID), wire.Marshal(storedAgent{a.record, h.snapshotOf(a), a.orders}))
	a.onDisk = true
	if a.machine == nil {
		a.snapshot = nil
	}
}

func (h *Host) snapshotOf(a *agent) snapshot {
	if a.snapshot != nil {
		return *a.snapshot
	}
	stored, _ := fetch[storedAgent](h, prefixAgent+string(a.ID))
	return stored.Snapshot
}

func (h *Host) setSnapshot(a *agent, s *snapshot) {
	h.holdBlob(s.Blob)
	h.releaseBlob(a.blob)
	a.snapshot, a.blob = s, s.Blob
	h.changed(a)
}

func (h *Host) advanceAll() {
	for a := range h.agents.all() {
		h.advance(a)
	}
}

// advance does the next thing that the agent's state calls for. It is always safe to call.
func (h *Host) advance(a *agent) {
	if a.gone || a.blocked || !h.serving {
		return
	}
	if a.step != nil {
		h.interruptIfWanted(a.step)
		return
	}
	a.stopTimer()
	if h.obey(a); a.gone {
		return
	}
	h.discardPartings(a)
	switch {
	case h.self.Stale != "":
	case a.Errand != nil && !a.Hold.suspect():
		h.leave(a, a.Errand.To, 0)
	case a.Hold.Kind != holdNone:
	case a.Abort:
		h.startStep(a)
	case a.Wait.Kind == waitGo:
		h.leave(a, a.Wait.Text, a.Wait.Deadline)
	case a.Wait.Kind == waitWrite:
		h.startWrite(a)
	case h.troubles(a):
		h.raiseHelp(a)
	case a.Wait.Kind == waitSync:
		h.blockUntilDurable(a, func() { h.answer(a, answered()) })
	case a.Alarm != nil && !a.Alarm.Started, h.waitIsOver(a):
		h.startStep(a)
	default:
		h.wakeAt(a, a.Wait.Deadline)
	}
	if !a.gone {
		h.noteStatus(a)
	}
}

func (h *Host) blockUntilDurable(a *agent, then func()) {
	a.blocked = true
	h.soonDurable(func() {
		a.blocked = false
		then()
	})
}

func (h *Host) waitIsOver(a *agent) bool {
	switch a.Wait.Kind {
	case waitNone, waitAnswered:
		return true
	case waitMail:
		if a.box != nil && len(a.box.ready) > 0 {
			return true
		}
	case waitChild:
		if _, ended := a.box.farewell(ID(a.Wait.Text)); ended {
			return true
		}
	}
	return h.isPast(a.Wait.Deadline)
}

func (h *Host) isPast(deadline int64) bool { return deadline != 0 && h.now() >= deadline }

// answer ends the agent's wait and lets it go on.
func (h *Host) answer(a *agent, w wait) {
	a.Wait = w
	h.changed(a)
	h.advance(a)
}

func (h *Host) wakeAt(a *agent, deadline int64) {
	if deadline != 0 {
		a.timer = h.after(min(time.Duration(deadline-h.now()), maxTimer), func() { h.advance(a) })
	}
}

func (a *agent) stopTimer() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}

// end finishes an agent that is not in a step. The last event says how.
func (h *Host) end(a *agent, events ...Event) {
	failure := endedText(a.ID)
	for _, o := range a.orders {
		if o.Kind == Kill {
			h.confirm(o.Receipt, "")
		} else if o.N == 0 {
			h.confirm(o.Receipt, failure)
		}
	}
	if a.Errand != nil {
		h.confirm(a.Errand.Receipt, failure)
	}
	h.evict(a)
	for _, l := range h.partings(&a.record) {
		h.route(l)
	}
	parent := a.ID.Parent()
	if parent == "" {
		h.report(&a.record, events, nil)
		return
	}
	last := a.sign(letter{To: parent, Kind: farewell, Printed: a.Printed > 0 || len(a.After) > 0 || a.Reports > 0})
	// The report carries the farewell to a parent that is elsewhere.
	if h.agents.byID[parent] == nil {
		h.report(&a.record, events, last)
		return
	}
	h.report(&a.record, events, nil)
	last.Body = farewellBody(&events[len(events)-1])
	h.route(last)
}

func (h *Host) event(id ID, kind EventKind, text string) Event {
	return Event{Kind: kind, Agent: id, Host: h.Name, Time: h.now(), Text: text}
}
