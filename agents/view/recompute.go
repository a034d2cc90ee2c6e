package view

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/agents/view/internal/compile"
	"github.com/sojourn-agents/sojourn/agents/view/internal/share"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

const recomputeTimeout = 10 * time.Second

var errSourceOffline = errors.New("a recomputed view needs all its sources online")

func (k *keeper) allOnline() bool { return !slices.ContainsFunc(k.progress(), unavailable) }

// recompute replaces the state's one share with the answer to the view's query.
func (k *keeper) recompute(ctx context.Context) error {
	if !k.allOnline() {
		return errSourceOffline
	}
	answer, err := k.warehouse.spool.Make(func(w io.Writer) error {
		delta := share.NewWriter(w, len(k.plan.Columns), nil)
		return cmp.Or(k.query(ctx, k.plan, recomputeTimeout, delta.AddRow), delta.Close())
	})
	if err != nil {
		if !k.allOnline() {
			return errSourceOffline
		}
		return err
	}
	whole := ticket.Branch{ID: share.Recomputed, Join: k.plan.Shapes[0].Join}
	return k.apply(ctx, []ticket.Step{{Branch: whole, Replace: true, Delta: ticket.Result{answer}}})
}

type rowSink func([]sitedb.Value) error

func (rowSink) Columns([]string) error             { return nil }
func (fn rowSink) Row(values []sitedb.Value) error { return fn(values) }
func (rowSink) Flush() error                       { return nil }

// query asks the fleet for the view's rows.
func (k *keeper) query(ctx context.Context, plan *compile.Plan, timeout time.Duration, row rowSink) error {
	// The plan has passed the check that AcrossHosts waives.
	_, err := k.queries.Query(ctx, query.Request{SQL: plan.SQL, AcrossHosts: true, NoCache: true, Timeout: timeout}, row)
	return err
}
