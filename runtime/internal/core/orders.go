package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// An order goes to the agent's home, which keeps it until it is obeyed and
// repeats it wherever the agent is sighted.

// Give has an order carried out and waits for that. If ctx ends first, the order still stands.
func (h *Host) Give(ctx context.Context, id ID, o Order) error {
	return h.withReceipt(ctx, func(r receipt) error {
		o.Receipt = r
		return h.give(id, o)
	})
}

// Post is Give without the waiting.
func (h *Host) Post(id ID, o Order) error {
	return h.try(func() error { return h.give(id, o) })
}

func (h *Host) give(id ID, o Order) error {
	if err := id.Check(); err != nil {
		return err
	}
	if len(o.Value) > h.Limits.MessageSize {
		return tooLarge("the value", len(o.Value), "message_size", h.Limits.MessageSize)
	}
	if o.At != "" {
		if _, err := h.Network.Member(o.At); err != nil {
			return err
		}
	}
	if a := h.agents.byID[id]; a != nil && o.Kind != Send {
		if err := h.mayGive(h.Name, id, a.Origin, a.Hold.suspect(), o); err != nil {
			return err
		}
	} else if _, err := h.Network.Member(id.Home()); err != nil {
		return fmt.Errorf("agent %s has no home: %w", id, err)
	}
	o.By = h.Name
	h.dispatch(&request{ID: id, Order: o})
	h.urgent = true
	return nil
}

// withReceipt runs start under the mutex and waits until its receipt is confirmed.
func (h *Host) withReceipt(ctx context.Context, start func(receipt) error) error {
	var ticket uint64
	var failure error
	done := make(chan struct{})
	err := h.try(func() error {
		ticket = h.Machinery.Random()
		h.tickets[ticket] = func(err error) {
			failure = err
			close(done)
		}
		return start(receipt{h.Name, ticket})
	})
	defer h.locked(func() { delete(h.tickets, ticket) })
	if err == nil {
		err = h.await(ctx, done)
	}
	if err != nil {
		return err
	}
	return failure
}

func (h *Host) confirm(r receipt, failure string) {
	if r.Host != "" {
		h.send(r.Host, &message{Obeyed: &obeyed{r.Ticket, failure}})
	}
}

func (h *Host) onObeyed(o *obeyed) {
	tell := h.tickets[o.Ticket]
	if tell == nil {
		return
	}
	delete(h.tickets, o.Ticket)
	var err error
	if o.Failure != "" {
		err = errors.New(o.Failure)
	}
	h.soonDurable(func() { tell(err) })
}

// mayControl says whether the operator of a host may see into an agent and give it orders.
func (h *Host) mayControl(asker string, id ID, o origin) error {
	if asker == o.Launcher || h.isAdmin(asker) {
		return nil
	}
	return fmt.Errorf("agent %s was launched by %s; only that host or an admin may do this", id, o.Launcher)
}

func (h *Host) mayGive(asker string, id ID, from origin, suspect bool, o Order) error {
	if suspect && o.Kind == Resume && !h.isAdmin(asker) {
		return fmt.Errorf("agent %s may have run on elsewhere; only an admin may resume it", id)
	}
	return h.mayControl(asker, id, from)
}

// dispatch starts an order that has been allowed. One for a resident needs no network.
func (h *Host) dispatch(r *request) {
	a := h.agents.byID[r.ID]
	switch {
	case a == nil || r.Order.Kind == Send:
	case a.Hold.suspect() && r.By != "" && r.Order.Kind == Resume:
		return
	case a.Hold.suspect() && r.Order.Kind == Kill:
	case r.Order.Kind == Kill:
		// Home is told too, for the descendants that are elsewhere.
		h.kill(r.ID, r.Order)
		r.Order.Receipt = receipt{}
	default:
		h.tell(a, r.Order)
		return
	}
	h.send(r.ID.Home(), &message{Request: r})
}

func (h *Host) onRequest(from string, r *request) {
	o := r.Order
	if o.N = 0; r.By == "" {
		o.By = from
	}
	f, known := h.family(r.ID)
	if r.ID.Home() != h.Name || !known {
		h.confirm(o.Receipt, unknownAgent(r.ID).Error())
		return
	}
	l := h.ledgerOf(r.ID)
	suspect := l != nil && l.Suspect != ""
	byAncestor := r.By != "" && r.ID.Within(r.By) && !suspect
	if err := h.mayGive(from, r.ID, f.Origin, suspect, o); err != nil && !byAncestor && o.Kind != Send {
		h.confirm(o.Receipt, err.Error())
		return
	}
	switch {
	case o.Kind == forget:
		if f.Origin.Transient {
			h.forgetFamily(r.ID.Root())
		}
	case o.Kind == Kill:
		h.condemn(r.ID, l, o)
	case l == nil:
		h.confirm(o.Receipt, endedText(r.ID))
	case o.Kind == Send:
		h.postFromOperator(l, o)
	case suspect && o.Kind == Resume:
		h.sendOrders(l.Suspect, r.ID, o)
	default:
		l.Issued++
		o.N = l.Issued
		l.Orders = append(l.Orders, o)
		h.ledgerChanged(l)
		h.sendOrders(h.whereabouts(l), r.ID, l.Orders...)
	}
}

func (h *Host) whereabouts(l *ledger) string {
	if l.Seen.At.Host == "" || h.agents.byID[l.Seen.ID] != nil {
		return h.Name
	}
	return l.Seen.At.Host
}

// operatorMark ends the host's name in the sender of an operator's letter.
const operatorMark = "#"

func (h *Host) postFromOperator(l *ledger, o Order) {
	if l.Posted == nil {
		l.Posted = map[string]uint64{}
	}
	// A recovered home has lost its count, and under the old name its letters would pass for repeats.
	from := fmt.Sprintf("%s%s%x", o.By, operatorMark, h.self.Incarnation)
	l.Posted[from]++
	h.ledgerChanged(l)
	h.route(&letter{From: ID(from), To: l.Seen.ID, N: l.Posted[from], Body: appendItem(nil, o.Value)})
	h.confirm(o.Receipt, "")
}

func (h *Host) sendOrders(host string, id ID, list ...Order) {
	if len(list) > 0 {
		h.send(host, &message{Orders: &orders{id, slices.Clone(list)}})
	}
}

func (h *Host) onOrders(from string, m *orders) {
	if from != m.ID.Home() {
		return
	}
	for _, o := range m.Orders {
		switch a := h.agents.byID[m.ID]; {
		case o.Kind == Kill:
			// Home needs no trap: it looks its arrivals up.
			if h.kill(m.ID, Order{Kind: Kill, By: o.By}); from != h.Name {
				h.setTrap(m.ID, Order{Kind: Kill, By: o.By})
			}
		case a != nil:
			h.tell(a, o)
		case o.N != 0:
			h.setTrap(m.ID, o)
		case o.Kind != discard:
			h.confirm(o.Receipt, fmt.Sprintf("agent %s is no longer on %s", m.ID, h.Name))
		}
	}
}

func (h *Host) tell(a *agent, o Order) {
	a.orders = append(a.orders, o)
	h.changed(a)
	h.advance(a)
}
