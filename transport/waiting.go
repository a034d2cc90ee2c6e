package transport

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

// A signal wakes everyone who is waiting. Call next before looking at the state
// that it stands for, so that no change is missed.
type signal struct {
	mu    sync.Mutex
	fired chan struct{}
}

func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fired == nil {
		s.fired = make(chan struct{})
	}
	return s.fired
}

func (s *signal) fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fired != nil {
		close(s.fired)
		s.fired = nil
	}
}

// A bell wakes one goroutine, and remembers a ring until that one listens.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// await reports whether event came before ctx ended.
func await(ctx context.Context, event <-chan struct{}) bool {
	select {
	case <-event:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// doze waits for d or for event, and reports whether ctx is still live.
func doze(ctx context.Context, d time.Duration, event <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-event:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func sleep(ctx context.Context, d time.Duration) bool { return doze(ctx, d, nil) }

// backoff doubles a pause up to limit, with jitter so that hosts cut off
// together do not return in step.
type backoff struct{ limit, last time.Duration }

func (b *backoff) next() time.Duration {
	b.last = min(max(2*b.last, 50*time.Millisecond), b.limit)
	return b.last - rand.N(b.last/4)
}

// A throttle lets a lone message through at once, and spaces a run of them ever
// more widely.
type throttle struct {
	pause  backoff
	rested time.Time
}

// rest follows each message.
func (t *throttle) rest(ctx context.Context, limit time.Duration) {
	if t.pause.limit = limit; time.Since(t.rested) > limit {
		t.pause.last = 0
	}
	sleep(ctx, t.pause.next())
	t.rested = time.Now()
}

// each runs fn on all items at once and waits for them.
func each[T any](items []T, fn func(T)) {
	var all sync.WaitGroup
	for _, item := range items {
		all.Go(func() { fn(item) })
	}
	all.Wait()
}

var processStart = time.Now()

// uptime is a monotonic clock that fits an atomic integer.
func uptime() time.Duration { return time.Since(processStart) }
