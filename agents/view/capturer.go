package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/view/internal/capture"
	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/pace"
	"github.com/sojourn-agents/sojourn/agents/view/internal/shadow"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	fileWhenQuiet, fileEvery = time.Second, 30 * time.Second
	filePart                 = 1 << 15
)

// A capturer is the state of the one goroutine that captures.
type capturer struct {
	*source
	pace.Pacer
	feed     *capture.Feed
	specs    map[ticket.JoinID]join.Spec
	revision uint64 // of the subscriptions that specs reflects
	served   *shadow.Shadow
	trouble  string

	swept                  time.Time
	filed                  time.Time // when the shadow's indexes last had every row
	reportedInstallProblem bool
}

func (s *source) run(ctx context.Context) {
	db := s.host.Site()
	c := &capturer{source: s, Pacer: pace.New(time.Now())}
	c.feed = capture.New(db, map[string]func() string{catalog.Store: s.host.StoreVersion})
	s.mu.Lock()
	s.life = ctx
	if s.restore(); s.shadow.Load() != nil {
		c.subscribe()
		c.serveSpecs()
	}
	s.mu.Unlock()
	close(s.readiness)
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

	timer := time.NewTimer(0)
	for {
		committed := db.Changed()
		c.round(ctx)
		wait, alert := c.Next(time.Now())
		if timer.Reset(wait); len(c.specs) == 0 && s.shadow.Load() == nil {
			timer.Stop()
			committed = nil
		} else if !alert {
			committed = nil
		}
		select {
		case <-s.wake:
		case <-committed:
		case <-timer.C:
		case <-ctx.Done():
			if s.host.Node().Revoked() {
				c.retire(context.WithoutCancel(ctx))
			}
			return
		}
	}
}

// retire removes the triggers and the shadow of a host that will not be started again.
func (c *capturer) retire(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, dropPatience)
	defer cancel()
	c.mu.Lock()
	c.dropStrangers()
	c.subscribe()
	c.mu.Unlock()
	c.feed = capture.New(c.host.Site(), nil) // The old one would wait before trying again.
	if err := c.capture(ctx, true, false); err != nil {
		c.host.Log().Warn("cannot remove what views kept here", "error", err)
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
	wanted := c.protocol.Awaited() || time.Since(c.Captured) > time.Second
	underWay := len(c.agents) > 0
	c.mu.Unlock()

	c.Glance(time.Now(), func() string { return c.version(ctx) })
	if pressed || wanted && time.Now().After(c.RestUntil) {
		trouble := ""
		if err := c.capture(ctx, round.Probed, underWay); ctx.Err() != nil {
			return
		} else if err != nil {
			trouble, c.RestUntil = err.Error(), time.Now().Add(time.Second/2)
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

// serveSpecs returns the open shadow, once it knows the subscriptions.
func (c *capturer) serveSpecs() *shadow.Shadow {
	if past := c.shadow.Load(); c.served != past {
		past.Serve(c.specs)
		c.served = past
	}
	return c.served
}

func (c *capturer) capture(ctx context.Context, probed, underWay bool) error {
	if c.shadow.Load() == nil {
		if len(c.specs) == 0 {
			return nil
		}
		if err := c.openShadow(); err != nil {
			return err
		}
	}
	past, start := c.serveSpecs(), time.Now()
	effort := capture.IfChanged
	if probed || start.After(c.AuditDue) {
		effort = capture.Audit
	}
	if !probed {
		ctx = sitedb.Yielding(ctx)
	}
	before := past.Changes()
	full, err := past.Capture(ctx, c.feed, effort)
	if err == nil && time.Since(c.swept) > time.Second {
		c.mu.Lock()
		if c.revision == c.protocol.Revision() {
			past.Keep(c.protocol.Kept())
		}
		c.mu.Unlock()
		c.swept, err = time.Now(), past.Sweep()
	}
	o := pace.Outcome{Start: start, End: time.Now(), Changes: past.Changes() - before, Audited: effort == capture.Audit, Compared: full && c.feed.Comparing()}
	if err == nil && (o.Changes == 0 || c.filingOverdue()) {
		err = c.file(ctx, past)
	}
	if lite.Damaged(err) || errors.Is(err, sitedb.ErrMemory) {
		return errors.Join(err, c.closeShadow(lite.Damaged(err)))
	} else if err != nil {
		return err
	}
	o.Outrun = o.Changes > 0 && (underWay || c.version(ctx) != cmp.Or(c.Noted, c.feed.Version()))
	c.Record(o)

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

func (c *capturer) filingOverdue() bool { return time.Since(c.filed) > fileEvery }

// file indexes new rows: a part of them if the site is quiet, and all if they have waited long.
func (c *capturer) file(ctx context.Context, past *shadow.Shadow) (err error) {
	switch {
	case !past.Unfiled():
	case c.filingOverdue():
		err = past.File(ctx, shadow.Everything)
	case time.Since(c.Changed) > fileWhenQuiet:
		err = past.File(ctx, filePart)
	}
	if !past.Unfiled() {
		c.filed = time.Now()
	}
	return err
}

func (c *capturer) version(ctx context.Context) string {
	version, _ := c.host.Site().Version(ctx)
	return version
}
