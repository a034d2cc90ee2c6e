package main

import (
	"context"

	"github.com/sojourn-agents/sojourn/hostd/control"
)

type tagCommand struct{ control.TagRequest }

func (c *tagCommand) Run(s *session) error { return ask(s, control.Tag, c.TagRequest, formatFlags{}) }

func (d *daemon) tag(_ context.Context, req control.TagRequest, _ *control.Reply) error {
	if req.Remove {
		for i := range req.Tags {
			req.Tags[i] = "-" + req.Tags[i]
		}
	}
	return d.host.Node().Tag(req.Host, req.Tags...)
}

type attachCommand struct{ control.HostRequest }

func (c *attachCommand) Run(s *session) error {
	return ask(s, control.Attach, c.HostRequest, formatFlags{})
}

func (d *daemon) attach(ctx context.Context, req control.HostRequest, _ *control.Reply) error {
	return d.host.Node().Attach(ctx, req.Host)
}

type revokeCommand struct{ control.HostRequest }

func (c *revokeCommand) Run(s *session) error {
	return ask(s, control.Revoke, c.HostRequest, formatFlags{})
}

func (d *daemon) revoke(_ context.Context, req control.HostRequest, _ *control.Reply) error {
	return d.host.Node().Revoke(req.Host)
}
