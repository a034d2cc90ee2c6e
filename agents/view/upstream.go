package view

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// A table that a view reads may be a view itself, which only the table's holder knows. The reader's
// warehouse dials upstreamService there, even if that is the same host.
var upstreamService = fmt.Sprint("view.upstream/", ticket.Format)

const (
	// reportEvery is how often a warehouse tells a waiting reader what holds it up.
	reportEvery = 200 * time.Millisecond
	// adminPatience is how long an admin may take over a short question before it counts as offline.
	adminPatience = 2 * time.Second
)

// A viewName is a table at one host. View is folded.
type viewName struct{ Host, View string }

// An upstreamRequest asks a host to see that a table of its own does not read any of Readers.
type upstreamRequest struct {
	Table   string
	Readers []viewName
	Sync    bool // and to sync it, if it is a view
}

// A syncReport answers an upstreamRequest. More follow until one is Done.
type syncReport struct {
	Done             bool
	Waiting, Problem string
}

// mayReadViews lists the view's tables at those of their holders that can keep views. The caller holds mu.
func (k *keeper) mayReadViews() (names []viewName) {
	for _, t := range k.Tables {
		for _, holder := range t.Holders {
			if member, err := k.host.Node().Member(holder); err == nil && member.Admin {
				names = append(names, viewName{holder, sitedb.FoldName(t.Name)})
			}
		}
	}
	return names
}

// askUpstream passes on each report from a table's holder, and fails unless the last was Done.
func (k *keeper) askUpstream(ctx context.Context, name viewName, readers []viewName, sync bool, heard func(syncReport)) error {
	if k.served() {
		readers = append(slices.Clip(readers), viewName{k.host.Name(), sitedb.FoldName(k.Name)})
	}
	return exchange(ctx, k.host.Node(), name.Host, upstreamService, upstreamRequest{name.View, readers, sync}, func(r syncReport) (bool, error) {
		heard(r)
		return r.Done, nil
	})
}

// syncUpstream asks for a sync until it is done or ctx ends.
func (k *keeper) syncUpstream(ctx context.Context, name viewName, readers []viewName, heard func(syncReport)) {
	for k.host.Node().Await(ctx, name.Host) != nil || k.askUpstream(ctx, name, readers, true, heard) != nil {
		select {
		case <-time.After(reportEvery):
		case <-ctx.Done():
			return
		}
	}
}

// checkUpstream fails if the view reads itself or one of its readers. What an offline warehouse hides
// from it, the next sync finds.
func (k *keeper) checkUpstream(ctx context.Context, readers []viewName) error {
	ctx, cancel := context.WithTimeout(ctx, adminPatience)
	defer cancel()
	k.warehouse.mu.Lock()
	names := k.mayReadViews()
	k.warehouse.mu.Unlock()
	var group errgroup.Group
	for _, name := range names {
		group.Go(func() (problem error) {
			_ = k.askUpstream(ctx, name, readers, false, func(r syncReport) {
				if r.Problem != "" {
					problem = errors.New(r.Problem)
				}
			})
			return problem
		})
	}
	return group.Wait()
}

// serveReader answers an upstreamRequest.
func (v *Views) serveReader(ctx context.Context, stream transport.Stream) {
	request, err := wire.Receive[upstreamRequest](bufio.NewReader(stream), maxMessage)
	if err != nil || !stream.Peer().Admin {
		return
	}
	k, absent := v.find(request.Table)
	switch {
	case slices.Contains(request.Readers, viewName{v.host.Name(), request.Table}):
		err = fmt.Errorf("%s would read itself, by way of the view %s", request.Table, request.Readers[len(request.Readers)-1].View)
	case absent != nil || !k.served():
	case request.Sync:
		err = k.syncFor(ctx, request.Readers, stream)
	default:
		err = k.checkUpstream(ctx, request.Readers)
	}
	if errors.Is(err, errStopping) || ctx.Err() != nil {
		return // The reader asks again.
	}
	report := syncReport{Done: true}
	if err != nil {
		report.Problem = err.Error()
	}
	_ = wire.Send(stream, report)
}

// syncFor syncs the view, and meanwhile tells a reader what it is waiting for.
func (k *keeper) syncFor(ctx context.Context, readers []viewName, stream transport.Stream) error {
	s, result := &syncer{keeper: k, readers: readers}, make(chan error)
	go func() { result <- s.run(ctx) }()
	for ticker := time.Tick(reportEvery); ; {
		select {
		case err := <-result:
			return err
		case <-ticker:
			k.warehouse.mu.Lock()
			waiting := s.explain()
			k.warehouse.mu.Unlock()
			_ = wire.Send(stream, syncReport{Waiting: waiting}) // A broken stream ends ctx.
		}
	}
}
