package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/control"
)

type leaveCommand struct{ control.LeaveRequest }

func (c *leaveCommand) Run(s *session) error {
	return ask(s, control.Leave, c.LeaveRequest, formatFlags{})
}

func (d *daemon) leave(ctx context.Context, req control.LeaveRequest, r *control.Reply) error {
	if err := d.host.Node().MayLeave(); err != nil { // before the drain sends agents away
		return err
	}
	wasWell := d.host.Trouble() == ""
	if err := d.host.Drain(true); err != nil {
		return err
	}
	err := d.awaitDepartures(ctx, req, r)
	if err == nil {
		err = d.host.Node().Leave(ctx)
	}
	if err != nil {
		if wasWell {
			err = errors.Join(err, d.host.Drain(false))
		}
		return err
	}
	r.Notef("%s has left the fleet, and its daemon stops. Its data stays in %s.", d.host.Name(), d.host.Dir())
	d.quit()
	return nil
}

// awaitDepartures waits until no agent is here or has its home here.
func (d *daemon) awaitDepartures(ctx context.Context, req control.LeaveRequest, r *control.Reply) error {
	for deadline := time.Now().Add(req.Timeout); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		remaining := 0
		for _, agent := range d.host.Agents() {
			if agent.Host == d.host.Name() || agent.ID.Home() == d.host.Name() {
				remaining++
			}
		}
		switch late := time.Now().After(deadline); {
		case remaining == 0, late && req.Force:
			return nil
		case late:
			return fmt.Errorf("%s has not left, because agents depend on it (%d; see hostd ps). Move or kill them, or give --force",
				d.host.Name(), remaining)
		}
		r.Progress(control.Progress{Label: "still here", Done: int64(remaining), Unit: "agents"})
	}
	return ctx.Err()
}
