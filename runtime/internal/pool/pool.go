// Package pool is the real clock and threads of a host.
package pool

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
)

// Pool implements core.Machinery. It computes on one worker per core, first come first served.
type Pool struct {
	cores   int
	commits chan func()
	running sync.WaitGroup

	mu      sync.Mutex
	wake    sync.Cond
	queue   []func()
	active  int // workers that are computing, or have been woken to
	idle    int
	wakeups int
	closed  bool
}

// New starts a pool.
func New() *Pool {
	p := &Pool{cores: runtime.GOMAXPROCS(0), commits: make(chan func(), 1)}
	p.wake.L = &p.mu
	p.running.Go(func() {
		for commit := range p.commits {
			commit()
		}
	})
	return p
}

// Close waits for all that was started. The host must have stopped.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.wake.Broadcast()
	p.mu.Unlock()
	close(p.commits)
	p.running.Wait()
}

// Load is the number of agents that want a core, per core.
func (p *Pool) Load() float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return float64(p.active+len(p.queue)) / float64(p.cores)
}

// Now implements core.Machinery.
func (*Pool) Now() time.Time { return time.Now() }

// Random implements core.Machinery.
func (*Pool) Random() uint64 { return rand.Uint64() }

// After implements core.Machinery.
func (*Pool) After(d time.Duration, fn func()) core.Timer { return time.AfterFunc(d, fn) }

// Go implements core.Machinery.
func (p *Pool) Go(fn func()) { p.running.Go(fn) }

// Commit implements core.Machinery.
func (p *Pool) Commit(fn func()) { p.commits <- fn }

// Compute implements core.Machinery.
func (p *Pool) Compute(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue = append(p.queue, fn)
	p.recruit()
}

// CatchUp waits until what is queued now has begun, or for patience.
func (p *Pool) CatchUp(patience time.Duration) {
	reached := make(chan struct{})
	p.Compute(func() { close(reached) })
	select {
	case <-reached:
	case <-time.After(patience):
	}
}

// Block implements core.Machinery.
func (p *Pool) Block(fn func()) {
	p.mu.Lock()
	p.active--
	p.recruit()
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.active++
	}()
	fn()
}

func (p *Pool) recruit() {
	if len(p.queue) == 0 || p.active >= p.cores || p.closed {
		return
	}
	p.active++
	if p.idle == 0 {
		p.running.Go(p.work)
		return
	}
	p.idle--
	p.wakeups++
	p.wake.Signal()
}

func (p *Pool) work() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.closed {
		yielded := time.Now()
		// Workers that come back from Block make too many for a while.
		for len(p.queue) > 0 && p.active <= p.cores && !p.closed {
			next := p.queue[0]
			p.queue[0], p.queue = nil, p.queue[1:]
			p.mu.Unlock()
			next()
			// Go would let a busy worker keep the network's goroutines waiting for 10 ms at a time.
			if time.Since(yielded) > time.Millisecond {
				runtime.Gosched()
				yielded = time.Now()
			}
			p.mu.Lock()
		}
		if p.active--; p.idle >= 2*p.cores {
			return
		}
		for p.idle++; p.wakeups == 0 && !p.closed; {
			p.wake.Wait()
		}
		p.wakeups--
	}
}
