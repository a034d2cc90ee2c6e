package gate

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A server does one thing at a time, and finishes what it was sent even if its asker has gone.
type server struct {
	Gate
	mu   sync.Mutex
	free time.Time
}

const serviceTime = 5 * time.Millisecond

func (s *server) ask(patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_ = s.Pass(ctx, func() error {
		s.mu.Lock()
		s.free = time.Now().Add(max(time.Until(s.free), 0) + serviceTime)
		done := time.After(time.Until(s.free))
		s.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
		}
		return nil
	})
	return ctx.Err() == nil
}

func TestAnOverloadedHostStillAnswersWhatItCan(t *testing.T) {
	for _, patience := range []time.Duration{50 * time.Millisecond, 250 * time.Millisecond, 3 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			const capacity, overload = 2000, 4
			var s server
			var askers sync.WaitGroup
			var answered atomic.Int64
			for i := range capacity * overload {
				askers.Go(func() {
					if s.ask(patience) {
						answered.Add(1)
					}
				})
				if i == capacity {
					askers.Go(func() {
						if !s.ask(3 * patience) {
							t.Errorf("among askers who wait %v, a more patient one starved", patience)
						}
					})
				}
				time.Sleep(serviceTime / overload)
			}
			askers.Wait()
			if answered.Load() < capacity*3/4 {
				t.Errorf("with a patience of %v, %d of a possible %d were answered", patience, answered.Load(), capacity)
			}
		})
	}
}

func TestQueriesThatWaitForASiteHoldBackNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s server
		var askers sync.WaitGroup
		for range widest {
			askers.Go(func() {
				_ = s.Pass(t.Context(), func() error { time.Sleep(time.Hour); return nil })
			})
		}
		synctest.Wait()
		if !s.ask(lease + 2*serviceTime) {
			t.Error("a quick query was held back")
		}
		askers.Wait()
		if s.inside != 0 {
			t.Errorf("%d are still counted", s.inside)
		}
	})
}
