package view

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// Sync returns once the view holds every change that was committed anywhere before the call.
func (v *Views) Sync(ctx context.Context, name string) error {
	k, err := v.find(name)
	if err != nil {
		return err
	}
	return (&syncer{keeper: k}).run(ctx)
}

// A syncer is one sync of one view. It has the views that it reads synced by their warehouses, then has
// its sources capture, and waits until its table has what they found. Its fields are under mu.
type syncer struct {
	*keeper
	readers []viewName // the views that wait for this one

	upstream map[viewName]*syncReport // of each table that may be a view
	probe    *ticket.Sync
	waiting  []string // the sources that hold it up
	arranged int      // the round that will have found the present holders
	settled  int      // the round that will have followed the last ticket
}

func (s *syncer) run(ctx context.Context) error {
	w := s.warehouse
	if err := w.await(ctx); err != nil {
		return err
	}
	s.learnHolders(ctx)
	w.mu.Lock()
	s.arranged, s.upstream = s.ask(), map[viewName]*syncReport{}
	w.mu.Unlock()

	asking, stop := context.WithCancel(ctx)
	defer stop()
	var problem string
	err := w.until(ctx, func() (done bool) {
		done, problem = s.advance(asking)
		return done || problem != ""
	})

	w.mu.Lock()
	defer w.mu.Unlock()
	if s.probe != nil {
		w.protocol.EndSync(s.probe)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return unfinished{fmt.Sprintf("view %s is still waiting for %s", s.Name, s.explain()), err}
	case err == nil && problem != "":
		if s.Problem == "" && !s.dropped() {
			s.setProblem(s.status().Problem) // so that a query made next fails too
		}
		return fmt.Errorf("view %s cannot go on: %s", s.Name, problem)
	}
	return err
}

// unfinished is the error of a sync whose context ended first.
type unfinished struct {
	message string
	cause   error
}

func (e unfinished) Error() string { return e.message }
func (e unfinished) Unwrap() error { return e.cause }

func (k *keeper) dropped() bool { return k.warehouse.keepers[sitedb.FoldName(k.Name)] != k }

// advance takes the sync as far as it can go for now. The caller holds mu.
func (s *syncer) advance(ctx context.Context) (done bool, problem string) {
	protocol := s.warehouse.protocol
	switch {
	case s.dropped():
		return false, "it was dropped"
	case s.answered < s.arranged:
		return false, ""
	case s.unarranged:
		return false, s.fault
	}
	if s.probe == nil {
		if s.waiting, problem = s.awaitUpstream(ctx); problem != "" || len(s.waiting) > 0 {
			return false, problem
		}
		s.probe = protocol.BeginSync(s.Name)
	}
	if s.waiting, problem = protocol.Pending(s.probe); problem != "" || len(s.waiting) > 0 {
		s.settled = 0
		return false, problem
	}
	if s.settled == 0 {
		s.settled = s.ask()
	}
	if s.answered < s.settled {
		return false, ""
	}
	return !s.pending, s.fault
}

// awaitUpstream lists the sources that have yet to sync a view that this one reads, and asks those
// that it has not asked. The caller holds mu.
func (s *syncer) awaitUpstream(ctx context.Context) (sources []string, problem string) {
	w := s.warehouse
	for _, name := range s.mayReadViews() {
		if !w.protocol.Reads(s.Name, name.Host) { // It has a copy, and the primary is read.
			continue
		}
		report := s.upstream[name]
		if report == nil {
			report = &syncReport{}
			s.upstream[name] = report
			w.spawn(func() {
				s.syncUpstream(ctx, name, s.readers, func(r syncReport) {
					w.mu.Lock()
					defer w.mu.Unlock()
					*report = r
					w.progress()
				})
			})
		}
		if report.Problem != "" {
			return nil, name.Host + ": " + report.Problem
		} else if !report.Done {
			sources = append(sources, name.Host)
		}
	}
	return sources, ""
}

// explain says what the sync is waiting for. The caller holds mu.
func (s *syncer) explain() string {
	var reasons []string
	if s.dropped() {
		return "nothing"
	}
	for _, source := range s.status().Sources {
		if source.Online && !slices.Contains(s.waiting, source.Host) {
			continue
		}
		reason := cmp.Or(source.Problem, source.State)
		for name, report := range s.upstream {
			if name.Host == source.Host && source.Online && report.Waiting != "" {
				reason = "its view " + name.View + " waits for " + report.Waiting
			}
		}
		if reason == Fresh {
			reasons = append(reasons, source.Host)
		} else {
			reasons = append(reasons, source.Host+" ("+reason+")")
		}
	}
	if reasons == nil {
		return s.host.Name() + " (" + cmp.Or(s.trouble, "busy") + ")"
	}
	return catalog.Some(reasons)
}

// ask has the keeper make a round, and returns the value of answered that will show it has.
func (k *keeper) ask() int {
	k.asked++
	k.wake.send()
	return k.asked
}

// learnHolders finds out about holders that were added before now.
func (k *keeper) learnHolders(ctx context.Context) {
	w, node := k.warehouse, k.host.Node()
	var asking sync.WaitGroup
	for _, peer := range node.Peers() {
		if peer.Admin && peer.Online && peer.Name != k.host.Name() {
			// Only admins add to the roster. One that does not answer soon is as good as offline.
			asking.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, adminPatience)
				defer cancel()
				_ = node.SyncRoster(ctx, peer.Name)
			})
		}
	}
	asking.Wait()
	resolved := k.resolve(ctx, k.tables())
	w.mu.Lock()
	defer w.mu.Unlock()
	k.resolved = resolved
}
