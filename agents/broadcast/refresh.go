package broadcast

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/cache"
)

const (
	// Running hot queries again takes at most one part in this many of the time.
	restFactor = 10
	// A result that reads a metered site is looked at once in this many cycles.
	meteredCycles = 60
)

// A refresher keeps hot results young without burdening the sites: it has
// versions confirmed each cycle, and runs the changed queries one at a time.
type refresher struct {
	*Service
	period  time.Duration
	ctx     context.Context
	cancel  context.CancelFunc
	runs    sync.WaitGroup
	running sync.Mutex

	mu      sync.Mutex
	hot     int
	resting map[cache.Key]time.Time // no run before then; zero while one is under way
}

func newRefresher(s *Service, period time.Duration) *refresher {
	ctx, cancel := context.WithCancel(context.Background())
	return &refresher{Service: s, period: period, ctx: ctx, cancel: cancel, resting: map[cache.Key]time.Time{}}
}

func (r *refresher) close() {
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	r.runs.Wait()
}

// plan begins a cycle.
func (r *refresher) plan(hot []cache.Row) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hot = len(hot)
	maps.DeleteFunc(r.resting, func(_ cache.Key, until time.Time) bool { return !until.IsZero() && time.Until(until) <= 0 })
}

// refresh brings q's result up to date if it can. A run that outlasts the
// deadline goes on, and a later cycle sends its result.
func (r *refresher) refresh(ctx context.Context, q cache.Question, m *cache.Matcher, deadline time.Time) {
	held, _, _ := r.cache.Held(q.Key)
	if age, known := held.Age(time.Now()); known && age < meteredCycles*r.period && slices.ContainsFunc(held.Sources, r.metered) {
		return
	}
	if r.queries.Confirm(ctx, q, m) {
		return
	}
	if done := r.start(q); done != nil {
		select {
		case <-done:
		case <-time.After(time.Until(deadline)):
		case <-ctx.Done():
		}
	}
}

func (r *refresher) metered(s cache.Source) bool {
	member, err := r.host.Node().Member(s.Site)
	return err == nil && member.Metered && s.Site != r.host.Name()
}

func (r *refresher) start(q cache.Question) (done chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, resting := r.resting[q.Key]; resting || r.ctx.Err() != nil {
		return nil
	}
	r.resting[q.Key] = time.Time{}
	done = make(chan struct{})
	r.runs.Go(func() {
		defer close(done)
		rest := r.run(q)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.resting[q.Key] = time.Now().Add(rest)
	})
	return done
}

func (r *refresher) run(q cache.Question) (rest time.Duration) {
	r.running.Lock()
	defer r.running.Unlock()
	began := time.Now()
	err := r.queries.Refresh(r.ctx, q)
	r.mu.Lock()
	rest = time.Since(began) * time.Duration(restFactor*r.hot)
	r.mu.Unlock()
	if err != nil && r.ctx.Err() == nil {
		if slices.Contains(r.config.Always, q.Text) {
			r.host.Log().Warn("a query of broadcast.always cannot be refreshed", "query", q.Text, "error", err)
		}
		rest = max(rest, 3*r.period)
	}
	if held, _, _ := r.cache.Held(q.Key); err == nil && (len(held.Data) == 0 || len(held.Data) > maxResult) {
		rest = max(rest, cache.HalfLife) // too large to send
	}
	return rest
}
