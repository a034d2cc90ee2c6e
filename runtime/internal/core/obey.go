package core

import (
	"fmt"
	"slices"
)

// beyondAnyTwin is more hops than an agent makes.
const beyondAnyTwin = 1 << 40

// obey carries out, in order, what a resident between steps has been told.
func (h *Host) obey(a *agent) {
	if len(a.orders) == 0 {
		return
	}
	if i := slices.IndexFunc(a.orders, func(o Order) bool { return o.Kind == Kill }); i >= 0 {
		h.end(a, h.event(a.ID, Failed, "killed by "+a.orders[i].By))
		return
	}
	numbered := a.Orders
	for len(a.orders) > 0 && !a.gone {
		o := a.orders[0]
		// The outcome of a write must be learnt here.
		if (o.At != "" || o.Kind == Abort) && a.Wait.Kind == waitWrite && a.Hold.Kind == holdNone {
			break
		}
		a.orders = a.orders[1:]
		if o.N != 0 && o.N <= a.Orders {
			continue
		}
		a.Orders = max(a.Orders, o.N)
		if err := h.carryOut(a, o); err != nil {
			h.confirm(o.Receipt, err.Error())
		} else if o.At == "" {
			h.confirm(o.Receipt, "")
		}
		h.changed(a)
	}
	if !a.gone && a.Orders != numbered {
		a.sighted = h.status(a)
		h.sendSighting(&a.record, a.sighted)
	}
}

func (h *Host) carryOut(a *agent, o Order) error {
	if o.At != "" && a.Wait.Kind == waitWrite {
		return fmt.Errorf("agent %s is in the middle of a database write; resume it where it is first", a.ID)
	}
	helped := false
	switch o.Kind {
	case discard:
		if a.Hold.suspect() {
			h.evict(a)
		}
	case Abort:
		a.Abort = a.Wait.Kind != waitWrite
	case Suspend:
		if a.Hold.Kind == holdNone {
			a.Hold, a.Since = hold{holdSuspended, "by " + o.By}, h.now()
		}
	case Move:
		if a.Hold.suspect() {
			return fmt.Errorf("agent %s is held until an admin resumes or kills it", a.ID)
		}
	case Resume:
		helped = a.Wait.Kind == waitHelp
		if !h.release(a, o) && o.At == "" {
			return fmt.Errorf("agent %s is not suspended, or only until its host's trouble ends", a.ID)
		}
	}
	if o.At != "" {
		if a.Errand != nil {
			h.confirm(a.Errand.Receipt, "a later order sent it to "+o.At)
		}
		a.Errand = &errand{To: o.At, Receipt: o.Receipt, Helped: helped}
	}
	return nil
}

// release reports whether there was anything to resume the agent from.
func (h *Host) release(a *agent, o Order) bool {
	held, helped := a.Hold.Kind != holdNone, a.Wait.Kind == waitHelp
	if a.Hold.suspect() && a.Wait.Kind != waitWrite {
		// Its twin may have gone far, and home must believe this one from now on.
		if a.Wrote {
			h.forgetWriter(a.writer())
		}
		a.Hop, a.Wrote, a.sighted = a.Hop+beyondAnyTwin, false, status{}
		a.Hold = hold{}
		h.sight(a)
	}
	a.Hold = hold{}
	if helped {
		a.Wait = wait{Kind: waitAnswered, Data: o.Value}
	}
	return held || helped || o.Receipt.Host != "" && a.box.giveUpOnGaps()
}
