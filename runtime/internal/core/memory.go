package core

import (
	"sync/atomic"
	"time"
)

// While the agents in memory are together over Limits.Memory, the heavy ones take turns. A heavy
// step is dropped, which frees all that it holds, and runs again when it is favoured. So memory
// stays within the limit and one more agent, and light agents do not notice.
const (
	heavyWeight = 1 << 20
	// firstTurn keeps a step that never ends from holding up the line. An agent that overstays gets twice as long next time.
	firstTurn       = 10 * time.Second
	maxTurnDoubling = 8

	// An agent keeps its Lua state in memory for this long after a step, while there are few that do.
	warmFor = 2 * time.Second
	maxWarm = 1024
)

type memory struct {
	weight   atomic.Int64   // of the running and the warm
	warm     map[*agent]int // with their weights
	cooling  bool
	line     []*agent // heavy agents that wait for their turn
	favoured *agent
	turnEnd  Timer
}

func (h *Host) overweight() bool { return h.weight.Load() > int64(h.Limits.Memory) }

func (s *Step) setWeight(weight int) {
	s.host.weight.Add(int64(weight - s.weight))
	s.weight = weight
}

// weigh follows each slice, and drops the step if it must wait for its turn.
func (s *Step) weigh() {
	tooHeavy := func() bool { return !s.finished && !s.favoured.Load() && s.weight > heavyWeight && s.host.overweight() }
	if s.setWeight(s.machine.Footprint()); !tooHeavy() {
		return
	}
	if s.setWeight(s.machine.Measure()); tooHeavy() {
		s.crowdedOut = true
		s.dropped.Store(true)
	}
}

func (h *Host) joinLine(a *agent) {
	a.inLine = true
	if h.line = append(h.line, a); h.favoured == nil {
		h.nextTurn()
	}
}

func (h *Host) nextTurn() {
	if h.turnEnd != nil {
		h.turnEnd.Stop()
	}
	for h.favoured = nil; h.favoured == nil && len(h.line) > 0; {
		a := h.line[0]
		h.favoured, h.line, a.inLine = a, h.line[1:], false
		// A wary host syncs before it starts the step.
		if h.advance(a); a.step == nil && !a.blocked {
			h.favoured = nil
		} else {
			h.limitTurn(a)
		}
	}
}

func (h *Host) limitTurn(a *agent) {
	h.turnEnd = h.after(firstTurn<<a.overstays, func() {
		switch {
		case h.favoured != a:
		case len(h.line) == 0:
			h.limitTurn(a)
		default:
			if a.step != nil {
				a.step.favoured.Store(false)
				a.overstays = min(a.overstays+1, maxTurnDoubling)
			}
			h.nextTurn()
		}
	})
}

func (h *Host) keepWarm(a *agent, s *Step) {
	if len(h.warm) >= maxWarm && a.Wait.Kind > waitAnswered || s.weight > heavyWeight && h.overweight() {
		h.cool(a)
		return
	}
	a.machine, h.warm[a], s.weight = s.machine, s.weight, 0
	if !h.cooling {
		h.cooling = true
		h.after(warmFor, func() {
			h.cooling = false
			for a := range h.warm {
				h.cool(a)
			}
		})
	}
}

func (h *Host) cool(a *agent) {
	h.weight.Add(-int64(h.warm[a]))
	delete(h.warm, a)
	a.machine = nil
	if !a.dirty {
		a.snapshot = nil
	}
}
