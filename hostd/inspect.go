package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/table"
	"github.com/sojourn-agents/sojourn/runtime"
)

type inspectCommand struct {
	control.AgentRequest
	formatFlags
}

func (c *inspectCommand) Run(s *session) error {
	return ask(s, control.Inspect, c.AgentRequest, c.formatFlags)
}

func (d *daemon) inspect(ctx context.Context, req control.AgentRequest, r *control.Reply) error {
	id, err := d.agentID(req.ID)
	if err != nil {
		return err
	}
	agent, err := d.host.Inspect(ctx, id)
	if err != nil {
		return err
	}
	if r.Style.Format == table.CSV || r.Style.Format == table.JSON {
		return tabulateStack(agent, r)
	}
	var text strings.Builder
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&text, "%-10s %s\n", name, value)
		}
	}
	field("agent", string(agent.ID))
	field("name", agent.Label)
	field("launcher", agent.Launcher)
	field("rights", role(agent.Admin))
	field("host", agent.Host)
	field("state", agent.State)
	field("why", agent.Why)
	field("since", agent.Since.Local().Format(time.DateTime))
	field("hops", fmt.Sprint(agent.Hops))
	field("itinerary", strings.Join(agent.Itinerary, " > "))
	for _, frame := range agent.Stack {
		place := frame.Source
		if frame.Line > 0 {
			place = fmt.Sprintf("%s:%d", frame.Source, frame.Line)
		}
		fmt.Fprintf(&text, "\n%s: in %s", place, frame.Function)
		for _, local := range frame.Locals {
			fmt.Fprintf(&text, "\n    %s = %s", local.Name, local.Value)
		}
	}
	r.Printf("%s", strings.TrimSpace(text.String()))
	return nil
}

// tabulateStack gives a row for each local, and one for each frame that has none.
func tabulateStack(agent runtime.Inspection, r *control.Reply) error {
	t := r.Table("id", "host", "state", "why", "itinerary", "frame", "function", "source", "line", "local", "value")
	var err error
	for depth, frame := range agent.Stack {
		row := func(name, value table.Cell) {
			err = cmp.Or(err, t.Row(table.Text(string(agent.ID)), table.Text(agent.Host), table.Text(agent.State),
				optional(agent.Why), table.List(agent.Itinerary), table.Int(int64(depth)), table.Text(frame.Function),
				table.Text(frame.Source), table.Int(int64(frame.Line)), name, value))
		}
		if len(frame.Locals) == 0 {
			row(table.Null, table.Null)
		}
		for _, local := range frame.Locals {
			row(table.Text(local.Name), table.Text(local.Value))
		}
	}
	if err != nil {
		return err
	}
	return t.Close()
}
