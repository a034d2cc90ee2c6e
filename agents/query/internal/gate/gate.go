// Package gate bounds the queries that a host has in flight, so that under overload
// some are answered in time, and the others cost nothing. Its sign of overload is
// an asker who gives up, so patient askers all get their turn, in order.
package gate

import (
	"container/list"
	"context"
	"sync"
	"time"
)

const (
	widest, narrowest = 64, 2 // queries at once
	// A query that takes longer waits for a site or a reader, or is large: it holds back no other.
	lease = time.Second
	// After this long with nobody giving up, an overload is over.
	calm = 10 * time.Second
)

// A Gate is ready to use as it is.
type Gate struct {
	mu       sync.Mutex
	width    float64
	inside   int
	answered int       // so far
	waiting  list.List // of *entrant, the oldest first

	gaveUp   time.Time     // when an asker last did,
	patience time.Duration // and after how long
}

type entrant struct {
	came     time.Time
	place    *list.Element
	admitted chan struct{}
}

// Pass runs answer when there is room, unless the asker has gone by then.
func (g *Gate) Pass(ctx context.Context, answer func() error) error {
	e := &entrant{came: time.Now(), admitted: make(chan struct{})}
	g.update(func() { e.place = g.waiting.PushBack(e) })
	select {
	case <-e.admitted:
	case <-ctx.Done():
	}

	var before int
	var admitted bool
	g.update(func() {
		if before, admitted = g.answered, e.place == nil; !admitted {
			g.waiting.Remove(e.place)
			g.gaveUp, g.patience = time.Now(), time.Since(e.came)
		}
	})
	if !admitted {
		return context.Cause(ctx)
	}
	expiry := time.AfterFunc(lease, func() { g.update(func() { g.inside-- }) })
	defer g.update(func() {
		if expiry.Stop() {
			g.inside--
		}
		if ctx.Err() == nil {
			g.answered++
			g.width = min(g.width+1/g.width, widest)
			return
		}
		// With half as many inside as were answered meanwhile, it would have taken half its asker's patience.
		g.width = min(g.width, max(float64(g.answered-before)/2, narrowest))
		g.gaveUp, g.patience = time.Now(), time.Since(e.came)
	})
	return answer()
}

// update makes a change, and admits those that there is then room for.
func (g *Gate) update(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.gaveUp) > calm {
		g.width, g.patience = widest, 0
	}
	for change(); g.inside < int(g.width) && g.waiting.Len() > 0; g.inside++ {
		// The newest has the most time left; but one who has outwaited the others must not starve.
		next := g.waiting.Front()
		if time.Since(next.Value.(*entrant).came) < g.patience*3/2 {
			next = g.waiting.Back()
		}
		e := g.waiting.Remove(next).(*entrant)
		e.place = nil
		close(e.admitted)
	}
}
