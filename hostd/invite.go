package main

import (
	"context"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/transport"
)

type inviteCommand struct{ control.InviteRequest }

func (c *inviteCommand) Run(s *session) error {
	if c.Uses < 1 || c.Expires <= 0 {
		return usagef("--uses and --expires must be above zero")
	}
	return ask(s, control.Invite, c.InviteRequest, formatFlags{})
}

func (d *daemon) invite(_ context.Context, req control.InviteRequest, r *control.Reply) error {
	token, err := d.host.Node().Invite(transport.Invitation(req))
	if err == nil {
		r.Printf("%s", token)
	}
	return err
}
