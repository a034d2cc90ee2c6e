package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

// A host that keeps crashing turns wary: before each step it durably gives the
// agent a strike, which the end of the step takes back. Agents with a few
// strikes run one at a time, so that the last strikes fall on the culprit alone.
const (
	crashesUntilWary       = 2
	strikesUntilAlone      = 3
	strikesUntilQuarantine = 6
	steadyAfter            = time.Minute
)

func (h *Host) startWarily(a *agent) {
	key := prefixStrike + string(a.ID)
	strikes, _ := fetch[int](h, key)
	a.struck = true
	if strikes >= strikesUntilQuarantine {
		h.Log.Error("agent quarantined", "agent", a.ID)
		a.Hold = hold{holdQuarantined, fmt.Sprintf("%s crashed %d times during one of its steps", h.Name, strikes)}
		h.changed(a)
		h.clearStrikes(a)
		return
	}
	if strikes >= strikesUntilAlone {
		if !slices.Contains(h.suspects, a) {
			h.suspects = append(h.suspects, a)
		}
		if h.suspects[0] != a {
			return
		}
	}
	h.put(key, wire.Marshal(strikes+1))
	h.blockUntilDurable(a, func() {
		h.runStep(a)
		h.interruptIfWanted(a.step)
	})
}

func (h *Host) clearStrikes(a *agent) {
	if !a.struck {
		return
	}
	a.struck = false
	h.delete(prefixStrike + string(a.ID))
	if i := slices.Index(h.suspects, a); i >= 0 {
		h.suspects = slices.Delete(h.suspects, i, i+1)
		if i == 0 && len(h.suspects) > 0 {
			next := h.suspects[0]
			h.soonDurable(func() { h.advance(next) })
		}
	}
}

// steady ends the wariness of a host that has stayed up.
func (h *Host) steady() {
	h.self.Crashes, h.wary = 0, false
	h.saveSelf()
	suspects := h.suspects
	h.suspects = nil
	for _, a := range suspects {
		h.advance(a)
	}
}
