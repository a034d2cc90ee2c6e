package core

import (
	"slices"
	"time"
)

// A host that an agent has already left keeps its order as a trap, which catches even an agent that never rests.

const trapLife = 10 * time.Minute

type trap struct {
	orders []Order
	set    int64
}

func (h *Host) setTrap(id ID, o Order) {
	t := h.traps[id]
	if t == nil {
		t = &trap{}
		h.traps[id] = t
	}
	t.set = h.now()
	if !slices.ContainsFunc(t.orders, func(have Order) bool { return have.N == o.N && have.Kind == o.Kind }) {
		t.orders = append(t.orders, o)
	}
}

func (h *Host) springTraps(a *agent) {
	if len(h.traps) == 0 {
		return
	}
	for id := range a.ID.lineage() {
		if t := h.traps[id]; t != nil {
			for _, o := range t.orders {
				if id == a.ID || o.Kind == Kill {
					a.orders = append(a.orders, o)
				}
			}
		}
	}
}

func (h *Host) expireTraps() {
	for id, t := range h.traps {
		if h.now()-t.set > int64(trapLife) {
			delete(h.traps, id)
		}
	}
}
