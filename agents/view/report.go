package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// listEvery spaces the writes to the table of sources.
const listEvery = 900 * time.Millisecond

// report makes the outcome of a round known: to syncs, to queries and in the table of sources.
func (k *keeper) report(ctx context.Context, asked int, unarranged bool, err error) {
	var trouble, fault string
	switch err = cmp.Or(err, k.failure); {
	case errors.Is(err, sitedb.ErrLocked) || errors.Is(err, errSourceOffline):
		trouble = err.Error()
	case err != nil:
		fault = err.Error()
	default:
		if fault, err = k.state.Problem(); err != nil {
			fault = err.Error()
		}
	}

	w := k.warehouse
	w.mu.Lock()
	k.trouble, k.fault, k.unarranged = trouble, fault, unarranged
	status := k.status()
	k.setProblem(status.Problem)
	w.mu.Unlock()

	if k.table != nil && (k.answered < asked || time.Since(k.listedAt) >= listEvery) {
		if rows := sourceRows(status); k.listed == nil || !slices.EqualFunc(rows, k.listed, slices.Equal) {
			if k.listedAt = time.Now(); k.table.SetSources(ctx, rows) == nil {
				k.listed = rows
			}
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	k.answered, k.pending = asked, k.state == nil || k.stale || !k.state.Changes().Empty()
	w.progress()
}

// setProblem records why the view cannot go on, or that it can. The caller holds mu.
func (k *keeper) setProblem(problem string) {
	if problem == k.Problem {
		return
	}
	k.Problem, k.inherited = problem, false
	k.save()
	k.guard()
	if problem != "" {
		k.host.Log().Warn("a view cannot go on", "view", k.Name, "problem", problem)
	}
}

// guard makes the queries that read a broken view fail.
func (k *keeper) guard() {
	if !k.served() {
		return
	}
	var err error
	if k.Problem != "" {
		err = fmt.Errorf("view %s cannot go on: %s", k.Name, k.Problem)
	}
	k.host.Site().SetFault(k.Name, err)
}

// served reports whether the view is one of this site's tables, which the fleet can read.
func (k *keeper) served() bool { return k.Into == "" || k.Into == k.host.Site().Config().Source }

// sourceRows are a view's rows in the table of sources. They hold a time rather than a lag, so that
// the table is not rewritten every second that a shop is offline.
func sourceRows(s Status) [][]sitedb.Value {
	orNull := func(text string) (v sitedb.Value) {
		if text != "" {
			v = sitedb.Text(text)
		}
		return v
	}
	rows := make([][]sitedb.Value, len(s.Sources))
	for i, source := range s.Sources {
		var since string
		if !source.since.IsZero() {
			since = source.since.UTC().Format(time.DateTime)
		}
		state := source.State
		if s.State == Broken {
			state = Broken
		}
		rows[i] = []sitedb.Value{
			sitedb.Text(source.Host), sitedb.Text(state), sitedb.Int(int64(source.Behind)),
			orNull(since), orNull(cmp.Or(s.Problem, source.Problem)),
		}
	}
	return rows
}
