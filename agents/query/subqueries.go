package query

// Tasks in the query table, at the manager's host. A task whose site is
// unchanged gets no agent, whichever query it was first run for.

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sojourn-agents/sojourn/agents/internal/cache"
	"github.com/sojourn-agents/sojourn/agents/internal/plan"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// keptFinding is the data of a cached task.
type keptFinding struct {
	Rows  int64
	Batch []byte
}

// taskKey covers all that decides a task's batch, but for the site's data.
func taskKey(task plan.Task, a assignment) cache.Key {
	return cache.KeyOf([]byte{formatVersion}, wire.Marshal(task.Hosts), a.Work, wire.Marshal(a.Copies))
}

// scoped gives the key under which this manager's findings are kept. Any agent
// can pose as a manager and make findings up, so unless it is an admin's, or
// its asker waits here, they serve only the host that launched it.
func scoped(key cache.Key, step *runtime.Step, p *prepared) cache.Key {
	if p.plan != nil && p.Attended || step.Admin() {
		return key
	}
	return cache.KeyOf(key[:], []byte(step.Launcher()))
}

// matchTasks is the matcher: for each task, its cached finding or nil.
func (s *Service) matchTasks(ctx context.Context, step *runtime.Step, p *prepared, tasks []plan.Task) ([]*finding, error) {
	hits := make([]*finding, len(tasks))
	if !p.Cacheable || s.cache.Off() {
		return hits, nil
	}
	m := p.matcher
	if m == nil {
		m = s.cache.Matcher(defaultPartialTimeout / confirmingShare)
	}
	var group errgroup.Group
	for i, task := range tasks {
		a := p.assign(task, len(tasks))
		shared := taskKey(task, a)
		q := cache.Question{Key: scoped(shared, step, p), Text: strings.Join(task.SQL, "; "), Site: strings.Join(task.Hosts, ",")}
		if !s.cache.Knows(shared) && !s.cache.Knows(q.Key) {
			s.cache.Count(q, 1)
			s.cache.Miss()
			continue
		}
		group.Go(func() (err error) {
			defer func() { s.cache.Count(q, 1) }()
			for _, key := range slices.Compact([]cache.Key{shared, q.Key}) {
				if result, found := m.Match(ctx, key, nil); found {
					q.Key = key
					s.cache.Hit(key)
					hits[i], err = s.restore(step.Agent(), a, result)
					return err
				}
			}
			s.cache.Miss()
			return nil
		})
	}
	return hits, group.Wait()
}

// restore makes a cached result a finding of this manager's, which eviction cannot take away.
func (s *Service) restore(manager runtime.ID, a assignment, result cache.Result) (*finding, error) {
	kept, err := wire.Unmarshal[keptFinding](result.Data)
	if err != nil {
		return nil, err
	}
	found := &finding{Rows: kept.Rows}
	for _, source := range result.Sources {
		if found.Site = source.Site; source.Store {
			found.StoreVersion = source.Version
		} else {
			found.Version = source.Version
		}
	}
	out := s.spool.draft(a.InlineLimit)
	defer out.discard()
	if _, err := out.Write(kept.Batch); err != nil {
		return nil, err
	}
	found.Batch, err = s.spool.keep(manager, findings, out, a.Durable)
	return found, err
}

// keepFinding puts what a task agent found in the query table.
func (s *Service) keepFinding(step *runtime.Step, p *prepared, r result) error {
	found := r.Finding
	if !p.Cacheable || s.cache.Off() || len(found.Stale) > 0 || !cache.Proved(found.sources()) ||
		!slices.Contains(r.Ticket.Hosts, found.Site) || found.Batch.Size > int64(s.cache.MaxResult()) {
		return nil
	}
	kept := keptFinding{found.Rows, found.Batch.Inline}
	if found.Batch.Name != "" {
		if err := step.Block(func(context.Context) error {
			file, err := s.spool.open(step.Agent(), found.Batch)
			if err != nil {
				return err
			}
			kept.Batch = make([]byte, max(0, found.Batch.Size))
			_, err = io.ReadFull(file, kept.Batch)
			return errors.Join(err, file.Close())
		}); err != nil {
			return err
		}
	}
	s.cache.Keep(cache.Question{Key: scoped(r.Ticket.Key, step, p)},
		cache.Result{Data: wire.Marshal(kept), Sources: found.sources(), Confirmed: time.Now()})
	return nil
}

func (f finding) sources() []cache.Source {
	sources := []cache.Source{{Site: f.Site, Version: f.Version, Volatile: f.Volatile}}
	if f.StoreVersion != "" {
		sources = append(sources, cache.Source{Site: f.Site, Store: true, Version: f.StoreVersion})
	}
	return sources
}

// sourcesOf lists what the results were read from. A stale copy gave nothing.
func sourcesOf(results []result) (sources []cache.Source) {
	seen := map[cache.Source]bool{}
	for _, r := range results {
		for _, source := range r.Finding.sources() {
			if len(r.Finding.Stale) == 0 && !seen[source] {
				seen[source] = true
				sources = append(sources, source)
			}
		}
	}
	slices.SortStableFunc(sources, func(a, b cache.Source) int { return strings.Compare(a.Site, b.Site) })
	return sources
}
