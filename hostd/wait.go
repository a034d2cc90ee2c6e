package main

import (
	"context"
	"fmt"

	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/table"
	"github.com/sojourn-agents/sojourn/runtime"
)

type waitCommand struct {
	control.AgentRequest
	formatFlags // a detached query's answer is a table
}

func (c *waitCommand) Run(s *session) error {
	flags := eventFlags{Format: c.Format}
	last, err := s.watch(control.FollowRequest{ID: c.ID, Collects: true}, flags)
	switch {
	case err != nil && s.ctx.Err() != nil:
		return control.Interruption(fmt.Errorf("interrupted; agent %s goes on", c.ID))
	case err != nil:
		return err
	case last.Kind == control.Returned:
		return ask(s, control.Collect, c.AgentRequest, c.formatFlags)
	default:
		return s.conclude(last, flags)
	}
}

// collect prints the results of an agent that has returned.
func (d *daemon) collect(ctx context.Context, req control.AgentRequest, r *control.Reply) error {
	id, err := d.agentID(req.ID)
	if err != nil {
		return err
	}
	first := true
	for event, err := range d.host.Follow(ctx, id) {
		if err != nil {
			return err
		}
		if job, ok := query.JobOf(event); ok && first {
			return d.collectJob(ctx, job, id, r)
		}
		first = false
		if event.Agent == id && event.Kind == runtime.Returned {
			text, err := appendEvent(nil, eventOf(event, id), r.Style.Format == table.JSON)
			if err != nil {
				return err
			}
			_, err = r.Write(forScreen(text, r.Style.Screen))
			return err
		}
	}
	return fmt.Errorf("agent %s has no results", id)
}

type logsCommand struct {
	control.AgentRequest
	eventFlags
}

func (c *logsCommand) Run(s *session) error {
	last, err := s.watch(control.FollowRequest{ID: c.ID, SoFar: true}, c.eventFlags)
	switch {
	case err != nil || !last.Last:
		return err
	case last.Kind == control.Failed || c.Format == table.JSON:
		return s.show([]control.Event{last}, c.eventFlags)
	default:
		return nil
	}
}
