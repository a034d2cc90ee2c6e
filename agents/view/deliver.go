package view

import (
	"bufio"
	"context"
	"errors"
	"fmt"

	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
	"github.com/sojourn-agents/sojourn/vm"
)

// A delta agent's last stop dials deliveryService at the warehouse, which answers with why it could not
// take the delivery, or "". Nothing is made durable: a warehouse that loses it issues the ticket again.
var deliveryService = fmt.Sprint("view.delivery/", ticket.Format)

type delivery struct {
	Ticket ticket.ID
	Source string
	Deltas ticket.Result
}

// deliver is site.deliver(ticket, warehouse, deltas...).
func (s *source) deliver(step *runtime.Step, c *vm.Call) error {
	t, err := unpack[ticket.Ticket](c, 1)
	warehouse, badName := c.String(2)
	deltas, badInput := parcelsFrom(c, 3)
	if err := errors.Join(err, badName, badInput); err != nil {
		return err
	}
	return step.Block(func(ctx context.Context) error {
		if warehouse != s.host.Name() { // It has fetched them by then, or never will.
			defer s.spool.Release(deltas...)
		}
		return exchange(ctx, s.host.Node(), warehouse, deliveryService, delivery{t.ID, step.Launcher(), deltas}, func(refusal string) (bool, error) {
			if refusal != "" {
				return true, fmt.Errorf("%s: %s", warehouse, refusal)
			}
			return true, nil
		})
	})
}

func (w *warehouse) serveDelivery(ctx context.Context, stream transport.Stream) {
	d, err := wire.Receive[delivery](bufio.NewReader(stream), maxMessage)
	if err != nil {
		return
	}
	var refusal string
	if err := w.take(ctx, d); err != nil {
		refusal = err.Error()
	}
	_ = wire.Send(stream, refusal) // If this is lost, the agent fails and its ticket is done all the same.
}

// take does nothing for a ticket that is void or done.
func (w *warehouse) take(ctx context.Context, d delivery) error {
	w.mu.Lock()
	expected := w.protocol.Expects(d.Ticket, d.Source)
	w.mu.Unlock()
	if !expected {
		return nil
	}
	if err := w.spool.Fetch(ctx, d.Deltas); err != nil {
		w.spool.Release(d.Deltas...)
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.protocol.Deliver(d.Ticket, d.Source, d.Deltas)
	return nil
}
