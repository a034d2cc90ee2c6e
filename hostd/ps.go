package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/table"
	"github.com/sojourn-agents/sojourn/runtime"
)

type psCommand struct {
	control.PsRequest
	formatFlags
}

func (c *psCommand) Run(s *session) error { return ask(s, control.Ps, c.PsRequest, c.formatFlags) }

func (d *daemon) ps(ctx context.Context, req control.PsRequest, r *control.Reply) error {
	var agents []runtime.Agent
	var unreachable []string
	if req.All {
		agents, unreachable = d.host.FleetAgents(ctx)
	} else {
		agents = d.host.Agents()
	}
	t := r.Table("id", "name", "host", "state", "why", "since", "hops")
	for _, a := range agents {
		err := t.Row(table.Text(string(a.ID)), optional(a.Label), table.Text(a.Host), table.Text(a.State),
			optional(a.Why), table.Time(a.Since), table.Int(int64(a.Hops)))
		if err != nil {
			return err
		}
	}
	if err := t.Close(); err != nil || len(unreachable) == 0 {
		return err
	}
	return control.Partial(fmt.Errorf("the list lacks the agents at hosts that did not answer: %s", strings.Join(unreachable, ", ")))
}
