package view

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/view/internal/compile"
	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/share"
	"github.com/sojourn-agents/sojourn/agents/view/internal/target"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	// retryAfter spaces the attempts to write a view's table, or to recompute it, after a failure.
	retryAfter = time.Second
	// refillPatience is how long the old rows wait for an offline source, when the state was lost.
	refillPatience = 10 * time.Second
)

// A keeper looks after one view: its state, its table and its holders.
type keeper struct {
	*Views
	wake  signal
	stop  context.CancelFunc
	ended chan struct{}

	// These belong to the keeper's goroutine, which holds mu to change them so that others may read.
	record
	plan       *compile.Plan
	defined    bool            // the protocol knows the view
	unarranged bool            // the last round could not work out its branches
	inherited  bool            // Problem dates from before the host started
	resolved   []catalog.Table // handed in by a sync
	asked      int             // how many times a sync has asked for a round
	answered   int             // and how many of those a whole round has followed
	pending    bool            // the table lacks something that the protocol counts as applied
	trouble    string          // why, if it is expected to pass
	fault      string          // why, if not

	// These are the goroutine's alone.
	db       *sitedb.DB
	release  func()
	state    *share.State
	table    *target.Table
	sites    [][]string // per table, as last arranged
	newborn  bool       // its table has never had rows
	stale    bool       // a recomputed view's sources have changed
	lostAt   time.Time  // when its state was found to be empty, while it is being filled again
	retryAt  time.Time
	failure  error // of the last attempt to recompute or publish
	listed   [][]sitedb.Value
	listedAt time.Time
}

func (k *keeper) path() string { return filepath.Join(k.warehouse.dir, k.ID+".db") }

// start runs the keeper, and calls opened once the protocol knows the view. The caller holds mu.
func (k *keeper) start(opened func()) {
	w := k.warehouse
	ctx, stop := context.WithCancel(w.life)
	k.stop, k.ended = stop, make(chan struct{})
	if !w.spawn(func() { k.run(ctx, opened) }) {
		opened()
		close(k.ended)
	}
}

func (k *keeper) run(ctx context.Context, opened func()) {
	defer close(k.ended)
	defer func() {
		k.closeState()
		if k.db != nil {
			k.release()
		}
	}()
	var period <-chan time.Time
	if k.Every > 0 {
		period = time.Tick(k.Every)
	}
	w, ticker := k.warehouse, time.Tick(time.Second)
	for first, rearrange := true, true; ; first = false {
		roster := k.host.Node().Changed()
		w.mu.Lock()
		asked := k.asked
		w.mu.Unlock()
		if asked > k.answered {
			rearrange, k.retryAt = true, time.Time{}
		}

		var err error
		if rearrange || k.state == nil {
			err = k.arrange(ctx)
		}
		if first {
			opened()
		}
		if rearrange = err != nil; err == nil {
			err = k.advance(ctx)
		}
		if ctx.Err() != nil {
			return
		}
		k.report(ctx, asked, rearrange, err)

		wake := k.wake
		if err != nil {
			wake = nil // Failing wakes us too, so wait for the ticker.
		}
		select {
		case <-wake:
		case <-ticker:
			rearrange = true
		case <-roster:
			rearrange = true
		case <-period:
			w.mu.Lock()
			if k.defined {
				w.protocol.Release(k.Name)
			}
			w.mu.Unlock()
		case <-ctx.Done():
			return
		}
	}
}

func (k *keeper) closeState() {
	if k.state != nil {
		_ = k.state.Close() // Whatever is lost, the next start repairs.
	}
	k.state = nil
}

// arrange brings the plan and the branches in line with the fleet's tables and their holders.
func (k *keeper) arrange(ctx context.Context) error {
	w := k.warehouse
	w.mu.Lock()
	resolved := k.resolved
	k.resolved = nil
	w.mu.Unlock()
	tables, retyped := k.refresh(resolved)
	var sites [][]string
	for _, t := range tables {
		holders, err := k.holders(t)
		if err != nil {
			return errors.Join(err, k.reopen(ctx, k.Tables, false))
		}
		sites = append(sites, append([]string{t.Kind.String(), t.Primary}, holders...))
	}
	if k.state != nil && !retyped && slices.EqualFunc(sites, k.sites, slices.Equal) {
		return nil
	}
	if err := k.reopen(ctx, tables, true); err != nil {
		return err
	}
	k.sites, k.stale = sites, true
	return nil
}

// reopen plans the view over these tables, and tells the protocol of its branches. Unless always is
// set it does so only if the state is closed.
func (k *keeper) reopen(ctx context.Context, tables []catalog.Table, always bool) error {
	if k.state != nil && !always {
		return nil
	}
	w := k.warehouse
	plan, err := k.compile(tables)
	if err != nil {
		return err
	}
	branches, specs, err := plan.Branches(sitesOf(tables))
	if err != nil {
		return err
	}
	view := ticket.View{Name: k.Name, Periodic: k.Every > 0, Recomputed: plan.Why != "", Specs: specs}
	reopened := k.state == nil || !slices.Equal(plan.Stamp, k.plan.Stamp)
	if reopened {
		err = k.openState(plan)
	}
	if err == nil {
		err = k.state.Arrange(ctx, branches)
	}

	if reopened && !k.newborn && !view.Recomputed && !slices.ContainsFunc(branches, func(b ticket.Branch) bool { return b.At != nil }) {
		k.lostAt = time.Now()
	}
	k.newborn = false

	w.mu.Lock()
	defer w.mu.Unlock()
	if reopened || err != nil {
		w.protocol.Define(view) // The protocol's branches may be ahead of the file's.
	}
	if err != nil {
		k.closeState()
	} else {
		view.Branches = branches
		w.protocol.Define(view)
	}
	for source := range specs {
		w.link(source)
	}
	k.plan, k.Tables, k.defined, k.pending = plan, tables, true, true
	k.save()
	return err
}

func (k *keeper) openState(plan *compile.Plan) (err error) {
	k.closeState()
	if k.db == nil {
		if k.db, k.release, err = k.openTarget(k.Into); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(k.warehouse.dir, 0o700); err != nil {
		return err
	}
	// A host that was restored may have missed anything, so a new incarnation starts afresh.
	stamp := fmt.Appendf(nil, "%x %d", plan.Stamp, k.host.Incarnation())
	if k.state, err = share.Open(k.path(), stamp, plan.Shapes); lite.Damaged(err) && lite.Remove(k.path()) == nil {
		k.state, err = share.Open(k.path(), stamp, plan.Shapes)
	}
	k.table = target.New(k.db, k.Name, k.ID, plan.Columns, plan.Index)
	return err
}

func (k *keeper) save() { k.warehouse.shelf.Put(viewPrefix+k.ID, wire.Marshal(k.record)) }

// advance applies the tickets that are ready, and brings the table up to date.
func (k *keeper) advance(ctx context.Context) (err error) {
	w := k.warehouse
	w.mu.Lock()
	steps := w.protocol.Take(k.Name)
	w.mu.Unlock()
	if k.plan.Why != "" {
		k.stale = k.stale || len(steps) > 0
	} else if k.stale = false; len(steps) > 0 {
		err = k.apply(ctx, steps)
	}
	if err == nil && (k.stale || !k.state.Changes().Empty()) && time.Now().After(k.retryAt) && !k.refilling() {
		if k.failure = k.publish(ctx); k.failure != nil {
			k.retryAt = time.Now().Add(retryAfter)
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	k.pending = true // until report has looked
	switch {
	case err == nil:
		w.protocol.Applied(k.Name)
	case errors.Is(err, share.ErrInconsistent):
		w.protocol.Abandon(k.Name, err.Error())
		return nil
	default: // The next round starts again from the file.
		if k.closeState(); lite.Damaged(err) {
			err = errors.Join(err, lite.Remove(k.path()))
		}
	}
	return err
}

// refilling reports whether the table should keep its old rows, since the state has only some of the new.
func (k *keeper) refilling() bool {
	if k.lostAt.IsZero() {
		return false
	}
	sources := k.progress()
	stuck := slices.ContainsFunc(sources, unavailable) && time.Since(k.lostAt) > refillPatience
	if stuck || !slices.ContainsFunc(sources, func(p ticket.Progress) bool { return p.Filling }) {
		k.lostAt = time.Time{}
	}
	return !k.lostAt.IsZero()
}

func (k *keeper) apply(ctx context.Context, steps []ticket.Step) error {
	spool := k.warehouse.spool
	defer func() {
		for _, step := range steps {
			spool.Release(step.Delta...)
		}
	}()
	return k.state.Apply(ctx, steps, spool)
}

func (k *keeper) publish(ctx context.Context) error {
	var unfinished error
	if k.stale {
		start := time.Now()
		if unfinished = k.recompute(ctx); unfinished == nil {
			k.stale, k.retryAt = false, time.Now().Add(time.Since(start)) // Leave the sources half the time.
		}
	}
	err := k.table.Apply(ctx, k.state.Changes(), k.state.Rows)
	// SQLite's lock means that nothing was written; a lost connection may come after the commit.
	if err == nil || k.db.Postgres() || !errors.Is(err, sitedb.ErrLocked) {
		k.state.Published(err == nil)
	}
	if err != nil {
		return fmt.Errorf("writing its table: %w", err)
	}
	return unfinished
}

func (k *keeper) progress() []ticket.Progress {
	k.warehouse.mu.Lock()
	defer k.warehouse.mu.Unlock()
	sources, _ := k.warehouse.protocol.Progress(k.Name)
	return sources
}

func unavailable(p ticket.Progress) bool { return !p.Online || p.Trouble != "" || p.Problem != "" }
