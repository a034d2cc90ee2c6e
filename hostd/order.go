package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/vm"
)

// orderFlags belong to the commands that tell an agent what to do.
type orderFlags struct {
	control.AgentRequest
	Timeout time.Duration `help:"Stop waiting for an offline host after this long. The order still stands." placeholder:"D"`
}

func (f orderFlags) give(s *session, verb control.Verb, host, valueJSON string) error {
	order := control.OrderRequest{Verb: verb, ID: f.ID, Host: host, Timeout: f.Timeout}
	if valueJSON != "" || verb == control.Send {
		value, err := vm.FromJSON([]byte(valueJSON))
		if err != nil {
			return usagef(`the value is not JSON (%v); text needs its quotes, as in '"hello"'`, err)
		}
		if order.Value, err = vm.Pack(value); err != nil {
			return err
		}
	}
	return ask(s, control.Order, order, formatFlags{})
}

type suspendCommand struct{ orderFlags }

func (c *suspendCommand) Run(s *session) error { return c.give(s, control.Suspend, "", "") }

type resumeCommand struct {
	orderFlags
	At    string `help:"Wake it at this host." placeholder:"HOST"`
	Value string `help:"What its agent.help returns." placeholder:"JSON"`
}

func (c *resumeCommand) Run(s *session) error { return c.give(s, control.Resume, c.At, c.Value) }

type moveCommand struct {
	orderFlags
	control.HostRequest
}

func (c *moveCommand) Run(s *session) error { return c.give(s, control.Move, c.Host, "") }

type killCommand struct{ orderFlags }

func (c *killCommand) Run(s *session) error { return c.give(s, control.Kill, "", "") }

type sendCommand struct {
	orderFlags
	JSON string `arg:"" name:"json" help:"The value that its agent.receive returns."`
}

func (c *sendCommand) Run(s *session) error { return c.give(s, control.Send, "", c.JSON) }

func (d *daemon) order(ctx context.Context, req control.OrderRequest, r *control.Reply) error {
	if req.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, req.Timeout)
		defer cancel()
	}
	id, err := d.agentID(req.ID)
	if err != nil {
		return err
	}
	err = await(r, func() string { return fmt.Sprintf("waiting for the order to reach agent %s", id) },
		func() error { return d.deliver(ctx, id, req) })
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("the order to %s has not reached agent %s yet; it stands, and is carried out when it does", req.Verb, id)
	}
	return err
}

func (d *daemon) deliver(ctx context.Context, id runtime.ID, req control.OrderRequest) error {
	value := vm.Nil
	if len(req.Value) > 0 {
		values, err := vm.Unpack(req.Value)
		if err != nil {
			return err
		}
		value = values[0]
	}
	switch req.Verb {
	case control.Suspend:
		return d.host.Suspend(ctx, id)
	case control.Resume:
		return d.host.Resume(ctx, id, req.Host, value)
	case control.Move:
		return d.host.Move(ctx, id, req.Host)
	case control.Kill:
		return d.host.Kill(ctx, id)
	case control.Send:
		return d.host.Send(ctx, id, value)
	case control.Abort:
		return d.host.Abort(ctx, id)
	default:
		return fmt.Errorf("unknown order %q", req.Verb)
	}
}
