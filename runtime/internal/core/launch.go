package core

import (
	"context"
	"fmt"

	"github.com/sojourn-agents/sojourn/vm"
)

// Launch is an agent that is about to start.
type Launch struct {
	ID        ID // its home is where it starts
	Label     string
	Transient bool
	Machine   *vm.Machine // started, and not yet run
}

// Launch starts an agent at its home. It does nothing if the home knows the id.
// With wait, it returns only once the home has the agent on disk.
func (h *Host) Launch(ctx context.Context, l Launch, wait bool) error {
	state, codes, err := l.Machine.Snapshot()
	if err != nil {
		return err
	}
	first := snapshot{Data: state, Size: len(state)}
	start := func(r receipt) error {
		if reason := h.refusal(); reason != "" {
			return fmt.Errorf("%s takes no agents: %s", h.Name, reason)
		}
		born := record{
			ID: l.ID, Origin: origin{abridge(l.Label), h.Name, l.Transient},
			Rights:    rights{Admin: h.isAdmin(h.Name), Site: h.Name},
			Itinerary: []string{h.Name}, Since: h.now(),
		}
		home := l.ID.Home()
		if home != h.Name {
			born.Errand = &errand{To: home, Receipt: r, Launch: true}
		} else {
			h.confirm(r, "")
		}
		if h.agents.byID[l.ID] != nil && home != h.Name {
			h.confirm(r, "")
		} else if home != h.Name || h.foundFamily(l.ID, born.Origin) {
			born.Codes = h.keepCodes(codes)
			a := h.admit(storedAgent{Record: born, Snapshot: first}, nil)
			if home == h.Name {
				a.machine = l.Machine
			}
			h.advance(a)
		}
		return nil
	}
	if wait {
		return h.withReceipt(ctx, start)
	}
	return h.try(func() error { return start(receipt{}) })
}
