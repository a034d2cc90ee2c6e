package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/table"
	"github.com/sojourn-agents/sojourn/runtime"
)

type progressCommand struct {
	control.AgentRequest
	formatFlags
}

func (c *progressCommand) Run(s *session) error {
	return ask(s, control.SiteProgress, c.AgentRequest, c.formatFlags)
}

func (d *daemon) progress(ctx context.Context, req control.AgentRequest, r *control.Reply) error {
	id, err := d.agentID(req.ID)
	if err != nil {
		return err
	}
	trace, err := d.agents.Queries.Trace(ctx, id)
	if err != nil {
		return err
	}
	if trace.Error != "" {
		r.Notef("It failed: %s", trace.Error)
	}
	if trace.Job == query.ExecJob && trace.End.IsZero() {
		d.noteHeldWrites(r, map[runtime.ID]bool{})
	}
	return d.listSites(trace, r)
}

// noteHeldWrites names the agents of exec --on that wait for an admin, and adds them to those told.
func (d *daemon) noteHeldWrites(r *control.Reply, told map[runtime.ID]bool) {
	for _, agent := range d.host.Agents() {
		if agent.Label == string(query.ExecJob) && (agent.State == "lost" || agent.State == "revived") && !told[agent.ID] {
			told[agent.ID] = true
			r.Notef("Agent %s of an exec --on is %s: %s. Later commands for its sites wait until you resume or kill it.", agent.ID, agent.State, agent.Why)
		}
	}
}

func (d *daemon) listSites(trace query.Trace, r *control.Reply) error {
	online := d.online()
	t := r.Table("host", "state", "rows", "note")
	for _, site := range trace.Sites() {
		switch {
		case site.Note != "":
		case site.State == query.Pending && !online[site.Site]:
			site.Note = "offline"
		case site.Cached && trace.Job == query.ExecJob:
			site.Note = "the key had been applied already"
		}
		if err := t.Row(table.Text(site.Site), table.Text(string(site.State)), table.Int(site.Rows), optional(site.Note)); err != nil {
			return err
		}
	}
	return t.Close()
}

// showTasks draws the meter of a query or an exec --on.
func showTasks(r *control.Reply) func(query.Progress) {
	return func(p query.Progress) {
		r.Progress(control.Progress{Label: "waiting for " + p.Waiting, Done: int64(p.Done), Total: int64(p.Tasks), Unit: "tasks"})
	}
}

// collectJob is hostd wait for a detached query or exec --on.
func (d *daemon) collectJob(ctx context.Context, job query.Job, id runtime.ID, r *control.Reply) error {
	if job == query.ExecJob {
		return d.awaitExec(ctx, id, r)
	}
	return printAnswer(r, func(sink query.Sink, progress func(query.Progress)) (query.Outcome, error) {
		return d.agents.Queries.Collect(ctx, id, sink, progress)
	})
}

func (d *daemon) execOn(ctx context.Context, req control.ExecOnRequest, r *control.Reply) error {
	id, err := d.agents.Queries.Exec(ctx, query.Command{On: req.On, SQL: req.SQL, Key: req.Key, Detach: req.Detach})
	if err != nil {
		return err
	}
	if req.Detach {
		r.Printf("%s", id)
		return nil
	}
	return d.awaitExec(ctx, id, r)
}

func (d *daemon) awaitExec(ctx context.Context, id runtime.ID, r *control.Reply) error {
	var trace query.Trace
	told, looked := map[runtime.ID]bool{}, time.Time{}
	look := func() {
		const every = 30 * time.Second // it may ask a relay, over a metered link
		if time.Since(looked) > every {
			looked = time.Now()
			d.noteHeldWrites(r, told)
		}
	}
	err := meanwhile(look, func() (err error) {
		trace, err = d.agents.Queries.AwaitExec(ctx, id, showTasks(r))
		return err
	})
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("interrupted, but the command stands. Follow it with hostd progress %s, or stop it with hostd kill %[1]s", id)
	}
	if err := cmp.Or(d.listSites(trace, r), err); err != nil {
		return err
	}
	var failed []string
	for _, site := range trace.Sites() {
		if site.State == query.Failed {
			failed = append(failed, site.Site+": "+site.Note)
		}
	}
	if len(failed) > 0 {
		const explained = 5
		return fmt.Errorf("it failed at %s\n%s", count(int64(len(failed)), "host"), strings.Join(failed[:min(len(failed), explained)], "\n"))
	}
	return nil
}
