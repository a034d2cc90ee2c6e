package view

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/agents/view/internal/parcel"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
)

const (
	viewPrefix = "view/"
	// A source stays on the shelf until it has confirmed that it keeps nothing for this warehouse.
	sourcePrefix = "source/"

	firstRedial, slowestRedial = 20 * time.Millisecond, 2 * time.Second
)

var errStopping = errors.New("hostd is stopping")

// warehouse is a host's part in the views that it holds.
type warehouse struct {
	host  *runtime.Host
	spool *parcel.Spool
	shelf *runtime.Shelf
	dir   string

	// readiness is closed when the stored views have been defined. A session before that would tell
	// its source to let go of them.
	readiness
	life    context.Context
	workers sync.WaitGroup

	mu       sync.Mutex
	protocol *ticket.Warehouse
	keepers  map[string]*keeper // by folded name
	links    map[string]signal
	moved    chan struct{} // closed, if someone waits for it, at the next progress of any view
}

func newWarehouse(h *runtime.Host, dir string, spool *parcel.Spool) *warehouse {
	w := &warehouse{
		host: h, spool: spool, shelf: h.Shelf("view.warehouse/1"), dir: dir, readiness: make(readiness),
		keepers: map[string]*keeper{}, links: map[string]signal{},
	}
	w.protocol = ticket.NewWarehouse(time.Now, random, ticket.Hooks{
		Source: func(name string) { w.links[name].send() },
		View: func(name string) {
			if k := w.keepers[sitedb.FoldName(name)]; k != nil {
				k.wake.send()
			}
		},
		Discard: func(d ticket.Result) { spool.Release(d...) },
	})
	h.Node().Handle(remindService, func(ctx context.Context, stream transport.Stream) {
		if w.await(ctx) == nil {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.link(stream.Peer().Name)
		}
	})
	h.Node().Handle(deliveryService, w.serveDelivery)
	h.Go(w.run)
	return w
}

func (w *warehouse) run(ctx context.Context) {
	var opened sync.WaitGroup
	w.mu.Lock()
	w.life = ctx
	for _, k := range w.keepers {
		opened.Add(1)
		k.start(opened.Done)
	}
	for key := range w.shelf.Scan(sourcePrefix) {
		w.link(key[len(sourcePrefix):])
	}
	w.mu.Unlock()
	opened.Wait()
	close(w.readiness)

	for ticker := time.Tick(time.Second); ctx.Err() == nil; {
		select {
		case <-ticker:
		case <-ctx.Done():
		}
		w.mu.Lock() // No worker starts after the last time through here.
		w.protocol.Tick()
		w.mu.Unlock()
	}
	w.workers.Wait()
}

// spawn starts a worker, unless the host is closing. The caller holds mu.
func (w *warehouse) spawn(fn func()) bool {
	if w.life.Err() != nil {
		return false
	}
	w.workers.Go(fn)
	return true
}

// changed returns a channel that is closed at the next progress. The caller holds mu.
func (w *warehouse) changed() <-chan struct{} {
	if w.moved == nil {
		w.moved = make(chan struct{})
	}
	return w.moved
}

func (w *warehouse) progress() {
	if w.moved != nil {
		close(w.moved)
		w.moved = nil
	}
}

// until calls done, with mu held, after each progress until it returns true.
func (w *warehouse) until(ctx context.Context, done func() bool) error {
	for {
		w.mu.Lock()
		if done() {
			w.mu.Unlock()
			return nil
		}
		changed := w.changed()
		w.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-w.life.Done():
			return errStopping
		}
	}
}

// link keeps a session with a source for as long as either needs it. The caller holds mu.
func (w *warehouse) link(source string) {
	if w.links[source] != nil {
		return
	}
	wake := newSignal()
	w.links[source] = wake
	w.shelf.Put(sourcePrefix+source, []byte{1})
	w.spawn(func() {
		for pause := firstRedial; w.await(w.life) == nil; pause = min(2*pause, slowestRedial) {
			start := time.Now()
			if w.session(source, wake) {
				return
			}
			if time.Since(start) > slowestRedial {
				pause = firstRedial
			}
			select {
			case <-time.After(pause):
			case <-w.life.Done():
				return
			}
		}
	})
}

// session talks to a source until the link fails, and reports whether there is no more to say.
func (w *warehouse) session(source string, wake signal) (over bool) {
	node := w.host.Node()
	ctx, end := context.WithCancel(w.life)
	defer end()
	_, gone := node.Member(source)
	err := gone
	if err == nil {
		err = node.Await(ctx, source)
	}
	var stream transport.Stream
	if err == nil {
		stream, err = node.Dial(ctx, source, sessionService)
	}
	if err == nil {
		w.mu.Lock()
		w.protocol.Connect(source)
		w.mu.Unlock()
		err = converse(ctx, stream, wake, func() []ticket.Notice {
			w.mu.Lock()
			defer w.mu.Unlock()
			if notice, ok := w.protocol.Notice(source); ok {
				return []ticket.Notice{notice}
			}
			return nil
		}, func(report ticket.Report) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.protocol.Receive(source, report)
			if w.progress(); w.protocol.Released(source) {
				end()
			}
		})
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.progress()
	over = w.protocol.Released(source) || gone != nil && !w.protocol.Needs(source)
	if w.protocol.Disconnect(source); over {
		delete(w.links, source)
		w.shelf.Delete(sourcePrefix + source)
	} else if ctx.Err() == nil {
		w.host.Log().Debug("lost the session with a view's source", "source", source, "error", err)
	}
	return over
}
