package cache

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Flights lets identical queries share one execution.
type Flights struct {
	mu      sync.Mutex
	running map[Key]*Flight
}

// A Flight is one execution of a query.
type Flight struct {
	Began time.Time // before it read anything

	flights *Flights
	key     Key
	once    sync.Once
	landed  chan struct{}
	result  *Result
	awaited atomic.Bool
}

// Join returns the flight under way. If there is none the caller leads a new
// one, and must Land it. It began when the caller first asked a site anything.
func (fs *Flights) Join(key Key, began time.Time) (f *Flight, leads bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f = fs.running[key]; f != nil {
		f.awaited.Store(true)
		return f, false
	}
	if fs.running == nil {
		fs.running = map[Key]*Flight{}
	}
	f = &Flight{Began: began, flights: fs, key: key, landed: make(chan struct{})}
	fs.running[key] = f
	return f, true
}

// Awaited reports whether anyone has joined. A nil flight is an execution that is not shared.
func (f *Flight) Awaited() bool { return f != nil && f.awaited.Load() }

// Land ends the wait of the others, with a result or with nil. Only the first call counts.
func (f *Flight) Land(result *Result) {
	if f == nil {
		return
	}
	f.once.Do(func() {
		f.flights.mu.Lock()
		delete(f.flights.running, f.key)
		f.flights.mu.Unlock()
		f.result = result
		close(f.landed)
	})
}

// Wait returns the flight's result, or nil if it has none to share. The result
// may lack a write committed after Began.
func (f *Flight) Wait(ctx context.Context) *Result {
	select {
	case <-f.landed:
		return f.result
	case <-ctx.Done():
		return nil
	}
}
