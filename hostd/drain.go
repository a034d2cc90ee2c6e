package main

import (
	"context"

	"github.com/sojourn-agents/sojourn/hostd/control"
)

type drainCommand struct{ control.DrainRequest }

func (c *drainCommand) Run(s *session) error {
	return ask(s, control.Drain, c.DrainRequest, formatFlags{})
}

func (d *daemon) drain(_ context.Context, req control.DrainRequest, r *control.Reply) error {
	if err := d.host.Drain(!req.Cancel); err != nil {
		return err
	}
	if !req.Cancel {
		r.Notef("%s takes no agents until: hostd drain --cancel", d.host.Name())
	}
	return nil
}
