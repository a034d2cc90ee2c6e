package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/agents/view"
	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/table"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

type viewCommand struct {
	Create createViewCommand `cmd:"" help:"Make this host the warehouse of a new view, and wait until it is filled."`
	Sync   syncViewCommand   `cmd:"" help:"Wait until a view holds every change committed before now."`
	List   listViewsCommand  `cmd:"" help:"List this host's views, and how far each is behind each source."`
	Verify verifyViewCommand `cmd:"" help:"Compare a view with a recomputation."`
	Drop   dropViewCommand   `cmd:"" help:"Remove a view, with its triggers and logs at every source."`
}

func (d *daemon) viewRoutes(s *control.Server) {
	control.CreateView.Handle(s, d.createView)
	control.SyncView.Handle(s, d.syncView)
	control.ListViews.Handle(s, d.listViews)
	control.VerifyView.Handle(s, d.verifyView)
	control.DropView.Handle(s, d.dropView)
}

type createViewCommand struct{ control.CreateViewRequest }

func (c *createViewCommand) Run(s *session) (err error) {
	if c.Into != "" && !strings.Contains(c.Into, "://") {
		if c.Into, err = filepath.Abs(c.Into); err != nil {
			return err
		}
	}
	return ask(s, control.CreateView, c.CreateViewRequest, formatFlags{})
}

func (d *daemon) createView(ctx context.Context, req control.CreateViewRequest, r *control.Reply) error {
	views := d.agents.Views
	err := views.Create(ctx, view.Definition{Name: req.Name, SQL: req.SQL, Every: req.Every, Into: req.Into, AcrossHosts: req.AcrossHosts})
	if err != nil || req.Detach {
		return err
	}
	if err := d.awaitView(r, req.Name, func() error { return views.Sync(ctx, req.Name) }); err != nil {
		return fmt.Errorf("%w. The view remains; hostd view drop %s removes it", err, req.Name)
	}
	if status := d.viewStatus(req.Name); status.Why != "" {
		r.Notef("%s is recomputed whenever its sources change, because %s.", req.Name, status.Why)
	}
	r.Notef("%s is filled.", req.Name)
	return nil
}

func (d *daemon) viewStatus(name string) view.Status {
	for _, status := range d.agents.Views.List() {
		if sitedb.FoldName(status.Name) == sitedb.FoldName(name) {
			return status
		}
	}
	return view.Status{}
}

// awaitView runs work, and meanwhile says which of a view's sources are not ready.
func (d *daemon) awaitView(r *control.Reply, name string, work func() error) error {
	told := map[string]bool{}
	return await(r, func() string {
		status, fresh := d.viewStatus(name), 0
		online := d.online()
		for _, source := range status.Sources {
			if source.State == view.Fresh {
				fresh++
			} else if held := !source.Online && !online[source.Host] || source.Problem != ""; held && !told[source.Host] {
				told[source.Host] = true
				r.Notef("waiting for %s: %s", source.Host, cmp.Or(source.Problem, source.State))
			}
		}
		return fmt.Sprintf("%s is %s; it has the changes of %d of %d sources", name, status.State, fresh, len(status.Sources))
	}, work)
}

type syncViewCommand struct{ control.SyncViewRequest }

func (c *syncViewCommand) Run(s *session) error {
	return ask(s, control.SyncView, c.SyncViewRequest, formatFlags{})
}

// withinTimeout runs work on a view, for no longer than the request allows.
func (d *daemon) withinTimeout(ctx context.Context, req control.SyncViewRequest, r *control.Reply, work func(context.Context) error) error {
	if req.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, req.Timeout)
		defer cancel()
	}
	err := d.awaitView(r, req.Name, func() error { return work(ctx) })
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("timed out after %v: %w", req.Timeout, err)
	}
	return err
}

func (d *daemon) syncView(ctx context.Context, req control.SyncViewRequest, r *control.Reply) error {
	return d.withinTimeout(ctx, req, r, func(ctx context.Context) error { return d.agents.Views.Sync(ctx, req.Name) })
}

type listViewsCommand struct{ formatFlags }

func (c *listViewsCommand) Run(s *session) error {
	return ask(s, control.ListViews, control.Nothing{}, c.formatFlags)
}

func (d *daemon) listViews(_ context.Context, _ control.Nothing, r *control.Reply) error {
	optional := func(text string) table.Cell {
		if text == "" {
			return table.Null
		}
		return table.Text(text)
	}
	t := r.Table("name", "maintenance", "state", "source", "source_state", "behind", "lag", "every", "into", "why", "problem")
	for _, v := range d.agents.Views.List() {
		maintenance, every := "recomputed", table.Null
		if v.Why == "" {
			maintenance = "incremental"
		}
		if v.Every > 0 {
			every = table.Duration(v.Every)
		}
		if len(v.Sources) == 0 {
			v.Sources = []view.SourceStatus{{}}
		}
		for _, source := range v.Sources {
			err := t.Row(table.Text(v.Name), table.Text(maintenance), table.Text(v.State),
				optional(source.Host), optional(source.State), table.Int(int64(source.Behind)), table.Duration(source.Lag.Round(time.Millisecond)),
				every, optional(v.Into), optional(v.Why), optional(cmp.Or(v.Problem, source.Problem, v.Trouble)))
			if err != nil {
				return err
			}
		}
	}
	return t.Close()
}

type verifyViewCommand struct{ control.SyncViewRequest }

func (c *verifyViewCommand) Run(s *session) error {
	return ask(s, control.VerifyView, c.SyncViewRequest, formatFlags{})
}

func (d *daemon) verifyView(ctx context.Context, req control.SyncViewRequest, r *control.Reply) error {
	var verdict view.Verdict
	err := d.withinTimeout(ctx, req, r, func(ctx context.Context) (err error) {
		verdict, err = d.agents.Views.Verify(ctx, req.Name)
		return err
	})
	if err != nil {
		return err
	}
	if verdict.Equal() {
		r.Printf("%s equals its recomputation (rows: %d)", req.Name, verdict.Rows)
		return nil
	}
	const shown = 10
	for _, side := range []struct {
		label string
		rows  [][]sitedb.Value
	}{{"extra", verdict.Extra}, {"missing", verdict.Missing}} {
		for _, row := range side.rows[:min(len(side.rows), shown)] {
			values := make([]string, len(row))
			for i, v := range row {
				values[i] = verdict.Columns[i] + " = " + v.Literal()
			}
			r.Printf("%s: %s", side.label, strings.Join(values, ", "))
		}
	}
	return fmt.Errorf("%s differs from its recomputation (extra rows: %d, missing: %d)", req.Name, len(verdict.Extra), len(verdict.Missing))
}

type dropViewCommand struct{ control.ViewRequest }

func (c *dropViewCommand) Run(s *session) error {
	return ask(s, control.DropView, c.ViewRequest, formatFlags{})
}

func (d *daemon) dropView(ctx context.Context, req control.ViewRequest, r *control.Reply) error {
	left, err := d.agents.Views.Drop(ctx, req.Name)
	if err != nil {
		return err
	}
	if len(left.Sources) > 0 {
		r.Notef("Its triggers and logs at %s go when they can next be reached.", strings.Join(left.Sources, ", "))
	}
	if left.Table != nil {
		return control.Partial(fmt.Errorf("view %s is dropped, but its table remains: %w", req.Name, left.Table))
	}
	return nil
}
