package view

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/parcel"
	"github.com/sojourn-agents/sojourn/agents/view/internal/shadow"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	remindEvery = 30 * time.Second

	subscriptionsKey = "subscriptions"
)

// source is a host's part in the views that read its tables.
type source struct {
	host      *runtime.Host
	spool     *parcel.Spool
	shelf     *runtime.Shelf
	path      string
	shadow    atomic.Pointer[shadow.Shadow] // nil while no view reads this site
	wake      signal
	readiness // closed once the subscriptions and the shadow are back after a start

	mu       sync.Mutex
	protocol *ticket.Source
	sessions map[string]*session
	agents   map[ticket.ID]context.CancelFunc
	life     context.Context // of the agents' watchers
	watchers sync.WaitGroup
}

type session struct {
	end     context.CancelFunc
	wake    signal
	reports []ticket.Report
}

func newSource(h *runtime.Host, dir string, spool *parcel.Spool) *source {
	s := &source{
		host: h, spool: spool, shelf: h.Shelf("view.source/1"), path: filepath.Join(dir, "shadow.db"), wake: newSignal(),
		protocol: ticket.NewSource(), sessions: map[string]*session{}, agents: map[ticket.ID]context.CancelFunc{},
		readiness: make(readiness),
	}
	h.Node().Handle(sessionService, s.serve)
	h.Go(s.run)
	h.Go(s.remind)
	return s
}

// serve runs a warehouse's session.
func (s *source) serve(ctx context.Context, stream transport.Stream) {
	if !stream.Peer().Admin || s.await(ctx) != nil {
		return
	}
	warehouse := stream.Peer().Name
	ctx, end := context.WithCancel(ctx)
	defer end()
	own := &session{end: end, wake: newSignal()}
	s.mu.Lock()
	s.endSession(warehouse)
	s.sessions[warehouse] = own
	s.mu.Unlock()

	// The warehouse reports why a session ended.
	_ = converse(ctx, stream, own.wake, func() (reports []ticket.Report) {
		s.mu.Lock()
		defer s.mu.Unlock()
		reports, own.reports = own.reports, nil
		return reports
	}, func(n ticket.Notice) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.sessions[warehouse] == own {
			s.receive(warehouse, n)
		}
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions[warehouse] == own {
		s.endSession(warehouse)
	}
}

func (s *source) endSession(warehouse string) {
	if old := s.sessions[warehouse]; old != nil {
		old.end()
	}
	delete(s.sessions, warehouse)
	s.protocol.Disconnect(warehouse)
}

func (s *source) receive(warehouse string, n ticket.Notice) {
	start, stop := s.protocol.Receive(warehouse, n)
	s.stopAgents(stop)
	for _, t := range start {
		if s.life.Err() != nil {
			return
		}
		ctx, cancel := context.WithCancel(s.life)
		s.agents[t.ID] = cancel
		s.watchers.Go(func() {
			defer cancel()
			failure := s.work(ctx, warehouse, t)
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.agents, t.ID)
			if s.protocol.Finished(warehouse, t.ID, failure); failure != nil {
				s.wake.send()
			}
		})
	}
	s.wake.send()
}

func (s *source) stopAgents(tickets []ticket.ID) {
	for _, id := range tickets {
		if cancel := s.agents[id]; cancel != nil {
			cancel()
		}
	}
}

// dropStrangers forgets the warehouses that have left the fleet, or all if this host has.
func (s *source) dropStrangers() {
	node := s.host.Node()
	for warehouse := range s.protocol.Subscriptions() {
		if member, err := node.Member(warehouse); err != nil || !member.Admin || node.Revoked() {
			s.endSession(warehouse)
			s.stopAgents(s.protocol.Drop(warehouse))
			s.wake.send()
		}
	}
}

// remind calls the warehouses that have not called.
func (s *source) remind(ctx context.Context) {
	node := s.host.Node()
	for ticker, due := time.Tick(remindEvery), false; ; {
		changed := node.Changed()
		var silent []string
		s.mu.Lock()
		s.dropStrangers()
		for warehouse := range s.protocol.Subscriptions() {
			if s.sessions[warehouse] == nil && due {
				silent = append(silent, warehouse)
			}
		}
		s.mu.Unlock()
		for _, warehouse := range silent {
			if stream, err := node.Dial(ctx, warehouse, remindService); err == nil {
				_ = wire.Send(stream, true)
				_ = stream.Close()
			}
		}
		select {
		case <-ticker:
			due = true
			s.spool.Sweep()
		case <-changed:
			due = false
		case <-ctx.Done():
			return
		}
	}
}

// restore brings back what this host was doing before it stopped.
func (s *source) restore() {
	for _, agent := range s.host.Agents() {
		// The warehouse will send its open tickets again.
		if agent.Label == deltaLabel && agent.ID == agent.ID.Root() && agent.ID.Home() == s.host.Name() {
			s.host.Forget(agent.ID)
		}
	}
	var survivors []ticket.Version
	if _, err := os.Stat(s.path); err == nil && s.openShadow() == nil {
		survivors = s.shadow.Load().Versions()
	}
	if data, ok := s.shelf.Get(subscriptionsKey); ok {
		// If these are lost, the warehouses subscribe again.
		stored, _ := wire.Unmarshal[map[string]map[ticket.JoinID][]byte](data)
		for warehouse, specs := range stored {
			s.protocol.Restore(warehouse, specs, survivors)
		}
	}
}

func (s *source) openShadow() error {
	if err := os.MkdirAll(filepath.Dir(s.path), 0o700); err != nil {
		return err
	}
	past, err := shadow.Open(s.path, random)
	if lite.Damaged(err) && lite.Remove(s.path) == nil {
		past, err = shadow.Open(s.path, random)
	}
	if err == nil {
		s.shadow.Store(past)
	}
	return err
}

func (s *source) closeShadow(remove bool) error {
	past := s.shadow.Swap(nil)
	if past == nil {
		return nil
	}
	err := past.Close()
	if remove {
		err = errors.Join(err, lite.Remove(s.path))
		_ = os.Remove(filepath.Dir(s.path)) // Only if it is empty.
	}
	return err
}
