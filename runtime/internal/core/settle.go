package core

// The host's side of a step, under the mutex: it starts it, may interrupt it, and drops or commits it.

func (h *Host) startStep(a *agent) {
	switch {
	case a.inLine:
	case h.wary:
		h.startWarily(a)
	default:
		h.runStep(a)
	}
}

func (h *Host) runStep(a *agent) {
	h.endTrip(a)
	s := &Step{host: h, agent: a, record: a.record, from: a.snapshot, machine: a.machine, salt: h.Machinery.Random()}
	a.step, a.machine = s, nil
	s.weight = h.warm[a]
	delete(h.warm, a)
	s.favoured.Store(h.favoured == a)
	if h.journal.Backlog() > maxBacklog {
		if h.stalled = append(h.stalled, s); len(h.stalled) == 1 {
			h.soonDurable(h.unstall)
		}
		return
	}
	h.Machinery.Compute(s.slice)
}

func (h *Host) unstall() {
	for _, s := range h.stalled {
		h.Machinery.Compute(s.slice)
	}
	h.stalled = nil
}

func (h *Host) settleStep(s *Step) {
	switch {
	case s.dropped.Load():
		h.dropStep(s)
	case s.finished:
		h.finishStep(s)
	default:
		h.Machinery.Compute(s.slice)
	}
}

// interruptIfWanted makes a running step yield to an order or to the host's trouble.
func (h *Host) interruptIfWanted(s *Step) {
	a := s.agent
	if len(a.orders) == 0 && !h.troubles(a) && h.self.Stale == "" {
		return
	}
	onlyAborts := len(a.orders) > 0
	for _, o := range a.orders {
		onlyAborts = onlyAborts && o.Kind == Abort
	}
	// Half of a step on the store must not commit, nor the error of a call that we cut short.
	// An abort is an error like any other, and running the line again would undo it.
	if !onlyAborts && (s.txn != nil || s.ctx != nil) {
		s.dropped.Store(true)
	}
	s.pause.Store(true)
	if s.cancel != nil {
		s.cancel()
	}
}

// releaseStep undoes what a step holds on the host.
func (h *Host) releaseStep(s *Step) {
	s.agent.step = nil
	h.releaseStore(s)
	s.setWeight(0)
	if h.favoured == s.agent {
		h.nextTurn()
	}
	if s.cancel != nil {
		s.cancel()
	}
	if s.spawned > 0 {
		root := s.record.ID.Root()
		if h.spawning[root] -= s.spawned; h.spawning[root] == 0 {
			delete(h.spawning, root)
		}
	}
}

// dropStep forgets a step, as a crash would.
func (h *Host) dropStep(s *Step) {
	h.releaseStep(s)
	h.clearStrikes(s.agent)
	unused := []*snapshot{s.result}
	for _, d := range s.deeds {
		if d.child != nil {
			unused = append(unused, &d.child.snapshot)
		}
	}
	for _, snap := range unused {
		if snap != nil && snap.Blob != nil {
			h.Blobs.Remove(*snap.Blob)
		}
	}
	if s.crowdedOut {
		h.joinLine(s.agent)
	}
	h.advance(s.agent)
}

// finishStep commits all the effects of a step.
func (h *Host) finishStep(s *Step) {
	if !h.commitStore(s) {
		return
	}
	a := s.agent
	h.stats.Steps++
	h.clearStrikes(a)
	a.record, a.losses, a.overstays = s.record, 0, 0
	a.Step++
	a.Since = h.now()
	// Output goes first: whoever gets the mail may print in turn.
	if s.result != nil {
		a.Codes = h.keepCodes(s.codes)
		h.setSnapshot(a, s.result)
		h.keepWarm(a, s)
		if len(s.events) > 0 {
			h.report(&a.record, s.events, nil)
		}
	}
	for _, d := range s.deeds {
		h.perform(a, d)
	}
	h.consumeMail(a, s) // last, since it may forget those that the deeds wrote to
	h.releaseStep(s)
	if s.result == nil {
		h.end(a, s.events...)
		return
	}
	h.advance(a)
}

func (h *Host) perform(a *agent, d deed) {
	switch {
	case d.letter != nil:
		h.route(a.sign(*d.letter))
	case d.child != nil:
		born := record{
			ID: d.child.id, Origin: a.Origin, Rights: a.Rights, Displaced: a.Displaced,
			Itinerary: []string{h.Name}, Since: a.Since, Codes: h.keepCodes(d.child.codes),
		}
		h.advance(h.admit(storedAgent{Record: born, Snapshot: d.child.snapshot}, nil))
	default:
		h.dispatch(d.request)
	}
}
