package view

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sojourn-agents/sojourn/agents/view/internal/capture"
	"github.com/sojourn-agents/sojourn/agents/view/internal/compile"
	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/parcel"
	"github.com/sojourn-agents/sojourn/agents/view/internal/shadow"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	// Outsiders' writes are noticed by polling, more slowly the longer the site has been quiet.
	fastestPoll, slowestPoll = 2 * time.Millisecond, 100 * time.Millisecond
	// While a writer keeps going, the rest between captures grows by a step at a time, so that its
	// changes share tickets. A lone change is captured at once.
	restStep, longestRest = 10 * time.Millisecond, 200 * time.Millisecond
	// Comparing whole tables takes at most one part in comparisonShare of the time, and audits for
	// writes that went around the triggers one in auditShare.
	comparisonShare = 4
	auditShare      = 200
	auditEvery      = 5 * time.Minute

	remindEvery = 30 * time.Second

	subscriptionsKey = "subscriptions"
)

// source is a host's part in the views that read its tables.
type source struct {
	host   *runtime.Host
	spool  *parcel.Spool
	shelf  *runtime.Shelf
	path   string
	shadow atomic.Pointer[shadow.Shadow] // nil while no view reads this site
	wake   signal

	mu       sync.Mutex
	protocol *ticket.Source
	sessions map[string]*session
	agents   map[ticket.ID]context.CancelFunc
	life     context.Context // of the agents' watchers
	watchers sync.WaitGroup
	ready    chan struct{}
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
		ready: make(chan struct{}),
	}
	h.Node().Handle(sessionService, s.serve)
	h.Go(s.run)
	h.Go(s.remind)
	return s
}

// serve runs a warehouse's session.
func (s *source) serve(ctx context.Context, stream transport.Stream) {
	if !stream.Peer().Admin {
		return
	}
	select {
	case <-s.ready:
	case <-ctx.Done():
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

// remind calls the warehouses that have not called, and forgets those that have left the fleet.
func (s *source) remind(ctx context.Context) {
	node := s.host.Node()
	for ticker, due := time.Tick(remindEvery), false; ; {
		changed := node.Changed()
		var silent []string
		s.mu.Lock()
		for warehouse := range s.protocol.Subscriptions() {
			if member, err := node.Member(warehouse); err != nil || !member.Admin {
				s.endSession(warehouse)
				s.stopAgents(s.protocol.Drop(warehouse))
				s.wake.send()
			} else if s.sessions[warehouse] == nil && due {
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

// A capturer is the state of the one goroutine that captures.
type capturer struct {
	*source
	feed     *capture.Feed
	specs    map[ticket.JoinID]join.Spec
	revision uint64 // of the subscriptions that specs reflects
	served   *shadow.Shadow
	trouble  string

	rest                   time.Duration
	captured, swept        time.Time
	changed                time.Time // when a capture last found something
	restUntil, auditDue    time.Time
	reportedInstallProblem bool
}

func (s *source) run(ctx context.Context) {
	s.mu.Lock()
	s.life = ctx
	s.restore()
	s.mu.Unlock()
	close(s.ready)
	defer func() {
		s.mu.Lock() // No watcher starts once this is released.
		for warehouse := range s.sessions {
			s.endSession(warehouse)
		}
		s.mu.Unlock()
		s.watchers.Wait()
		if err := s.closeShadow(false); err != nil {
			s.host.Log().Warn("cannot close the views' shadow", "error", err)
		}
	}()

	db := s.host.Site()
	c := &capturer{source: s, auditDue: time.Now().Add(auditEvery)}
	c.feed = capture.New(db, map[string]func() string{compile.StoreTable: s.host.StoreVersion})
	timer := time.NewTimer(0)
	for {
		committed := db.Changed()
		c.round(ctx)
		switch resting := time.Until(c.restUntil); {
		case len(c.specs) == 0 && s.shadow.Load() == nil:
			timer.Stop()
			committed = nil
		case resting > 0:
			timer.Reset(resting)
			committed = nil
		default:
			timer.Reset(min(max(time.Since(c.changed)/20, fastestPoll), slowestPoll))
		}
		select {
		case <-s.wake:
		case <-committed:
		case <-timer.C:
		case <-ctx.Done():
			return
		}
	}
}

// round captures, if it is time to, and tells the warehouses what is new.
func (c *capturer) round(ctx context.Context) {
	c.mu.Lock()
	round := c.protocol.Begin()
	pressed := round.Probed && c.trouble == ""
	if c.revision != c.protocol.Revision() {
		c.subscribe()
		pressed = true
	}
	// Even with nobody waiting, capture now and then, before the ring of marks laps us.
	wanted := c.protocol.Awaited() || time.Since(c.captured) > time.Second
	c.mu.Unlock()

	if pressed || wanted && time.Now().After(c.restUntil) {
		trouble := ""
		if err := c.capture(ctx, round.Probed); ctx.Err() != nil {
			return
		} else if err != nil {
			trouble, c.restUntil = err.Error(), time.Now().Add(time.Second/2)
		}
		if trouble != "" && c.trouble == "" {
			c.host.Log().Warn("cannot capture changes for views", "error", trouble)
		}
		c.trouble = trouble
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	var history ticket.History = noHistory{}
	if past := c.shadow.Load(); past != nil {
		history = past
	}
	for warehouse, session := range c.sessions {
		if report, ok := c.protocol.Report(warehouse, round, history, c.trouble); ok {
			session.reports = append(session.reports, report)
			session.wake.send()
		}
	}
}

type noHistory struct{}

func (noHistory) Newest() ticket.Version { return ticket.Version{} }

func (noHistory) Status(ticket.JoinID, []ticket.Version) ticket.Status { return ticket.Status{} }

func (c *capturer) subscribe() {
	subscriptions := c.protocol.Subscriptions()
	c.revision, c.specs, c.served = c.protocol.Revision(), map[ticket.JoinID]join.Spec{}, nil
	for _, specs := range subscriptions {
		for id, data := range specs {
			// The shadow reports a join that it was not given as a problem.
			if spec, err := wire.Unmarshal[join.Spec](data); err == nil && spec.Check() == nil {
				c.specs[id] = spec
			}
		}
	}
	if len(subscriptions) == 0 {
		c.shelf.Delete(subscriptionsKey)
	} else {
		c.shelf.Put(subscriptionsKey, wire.Marshal(subscriptions))
	}
}

func (c *capturer) capture(ctx context.Context, probed bool) error {
	if c.shadow.Load() == nil {
		if len(c.specs) == 0 {
			return nil
		}
		if err := c.openShadow(); err != nil {
			return err
		}
	}
	past, start := c.shadow.Load(), time.Now()
	if c.served != past {
		past.Serve(c.specs)
		c.served = past
	}
	effort := capture.IfChanged
	if probed || start.After(c.auditDue) {
		effort = capture.Audit
	}
	before := past.Newest()
	full, err := past.Capture(ctx, c.feed, effort)
	if err == nil && time.Since(c.swept) > time.Second {
		c.mu.Lock()
		if c.revision == c.protocol.Revision() {
			past.Keep(c.protocol.Kept())
		}
		c.mu.Unlock()
		c.swept, err = time.Now(), past.Sweep()
	}
	if lite.Damaged(err) || errors.Is(err, sitedb.ErrMemory) {
		return errors.Join(err, c.closeShadow(lite.Damaged(err)))
	} else if err != nil {
		return err
	}
	c.pace(ctx, start, effort, full, past.Newest() != before)

	installErr := c.feed.InstallError()
	switch {
	case len(c.specs) == 0 && installErr != nil:
		return fmt.Errorf("cannot remove the capture triggers: %w", installErr)
	case len(c.specs) == 0:
		return c.closeShadow(true)
	case installErr != nil && !c.reportedInstallProblem:
		c.host.Log().Warn("cannot install capture triggers; comparing tables instead", "error", installErr)
	}
	c.reportedInstallProblem = installErr != nil
	return nil
}

// pace decides when the next capture may start, after one that began at start.
func (c *capturer) pace(ctx context.Context, start time.Time, effort capture.Effort, full, found bool) {
	c.captured = time.Now()
	took := c.captured.Sub(start)
	if effort == capture.Audit {
		c.auditDue = c.captured.Add(max(auditEvery, auditShare*took))
	}
	if found {
		c.changed = c.captured
	}
	if found && c.feed.Overtaken(ctx) {
		c.rest = min(c.rest+restStep, longestRest)
	} else {
		c.rest = 0
	}
	rest := c.rest
	if full && c.feed.Comparing() {
		rest = max(rest, (comparisonShare-1)*took)
	}
	c.restUntil = c.captured.Add(rest)
}
