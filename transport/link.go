package transport

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

const (
	// A link that nobody needs is closed after this long.
	idleLimit = time.Minute
	// Links made this close together come from both ends dialling at once.
	crossing = 2 * time.Second
)

// A link is a connection to a member. Both ends open streams on it.
type link struct {
	node             *Node
	conn             *quic.Conn
	key              roster.Key
	name             string
	admittedAs       *roster.Host
	id, run          uint64
	dialled, relayed bool
	since            time.Time

	ctx     context.Context // its cause is why the link ended
	cancel  context.CancelCauseFunc
	dropped chan struct{} // closed once its end has been recorded

	streams atomic.Int64
	retired atomic.Bool // no new streams: it is about to be closed by agreement
	pulse

	outbox outbox
}

// host returns the roster's present word on the other end.
func (l *link) host() *roster.Host {
	if host := l.node.fleet.Load().Enrolled(l.key); host != nil {
		return host
	}
	return l.admittedAs
}

func (l *link) rtt() time.Duration { return l.conn.ConnectionStats().SmoothedRTT }

// close ends the link without waiting.
func (l *link) close(code quic.ApplicationErrorCode, cause error) {
	if l.ctx.Err() == nil {
		l.cancel(cause)
		go hangUp(l.conn, code)
	}
}

// blame explains an error on the link.
func (l *link) blame(err error) error {
	if closed, ok := errors.AsType[*quic.ApplicationError](err); ok && !closed.Remote && l.ctx.Err() != nil {
		return context.Cause(l.ctx)
	}
	return explain(err)
}

func (n *Node) addLink(conn *quic.Conn, host *roster.Host, theirs hello, dialled, relayed bool) (*link, error) {
	l := &link{
		node: n, conn: conn, key: host.Key, name: host.Name, admittedAs: host,
		id: theirs.Link, run: theirs.Run, dialled: dialled, relayed: relayed, since: time.Now(), dropped: make(chan struct{}),
	}
	l.doubted = newBell()
	l.lastUsed.Store(int64(uptime() - busyWindow))
	l.record(theirs.Beat)

	n.mu.Lock()
	defer n.mu.Unlock()
	// Checked under mu, which adopt holds while it cuts links.
	switch members := n.fleet.Load(); {
	case n.closing:
		return nil, errClosed
	case members.Host(n.key) == nil:
		return nil, n.dismissed()
	case members.Host(host.Key) == nil:
		return nil, absence(members.Roster, host.Name)
	}
	l.ctx, l.cancel = context.WithCancelCause(n.ctx)
	p := n.peer(host.Key)
	for _, older := range p.links {
		if older.run != l.run {
			older.close(codeReplaced, errRestarted)
		} else {
			older.suspect()
		}
	}
	p.links = append(p.links, l)
	n.noteCaller(l)
	if host.Listening() {
		n.relayUp.fire()
	}
	if p.missed {
		n.log.Info("reached a host again", "peer", host.Name)
		p.missed = false
	}
	p.wake()
	n.linkCount.Add(1)
	n.survey()
	n.spawn(func(context.Context) { n.serveLink(l) }) // Close stops new links before new goroutines
	return l, nil
}

func (n *Node) serveLink(l *link) {
	n.log.Debug("link up", "peer", l.name, "relayed", l.relayed)
	n.spawn(func(context.Context) { l.watch() })
	n.spawn(func(context.Context) { l.hearBeats() })
	if l.dialled {
		n.spawn(func(context.Context) { n.retireWhenIdle(l) })
	}
	if n.listening() && l.host().Listening() {
		n.spawn(func(context.Context) { n.repair(l.ctx, l) })
	}
	for {
		raw, err := l.conn.AcceptStream(l.ctx)
		if err != nil {
			l.close(codeDone, explain(err))
			break
		}
		n.spawn(func(context.Context) { n.serveStream(l, raw) })
	}
	n.dropLink(l)
	close(l.dropped)
}

func (n *Node) dropLink(l *link) {
	cause, stats := context.Cause(l.ctx), l.conn.ConnectionStats()
	n.log.Debug("link down", "peer", l.name, "reason", cause)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.linkCount.Add(-1)
	p := n.peer(l.key)
	p.links = slices.DeleteFunc(p.links, func(other *link) bool { return other == l })
	p.bytesIn += stats.BytesReceived
	p.bytesOut += stats.BytesSent
	p.rtt, p.load = stats.SmoothedRTT, l.lastBeat().Load
	if !p.linked() && !l.retired.Load() {
		p.trouble = cause
	}
	n.survey()
}

// best returns the link for new streams, or nil. The caller holds mu.
func (p *peer) best() (best *link) {
	for _, l := range p.links {
		switch {
		case l.ctx.Err() != nil || l.conn.Context().Err() != nil || l.retired.Load():
		case best == nil:
			best = l
		case l.relayed != best.relayed:
			if best.relayed {
				best = l
			}
		case l.since.Sub(best.since) > crossing || l.id < best.id:
			// The newer, unless they crossed: then both ends must pick the same.
			best = l
		}
	}
	return best
}

func (p *peer) linked() bool {
	return slices.ContainsFunc(p.links, func(l *link) bool { return l.ctx.Err() == nil })
}

func (n *Node) linkTo(key roster.Key) *link {
	n.mu.Lock()
	defer n.mu.Unlock()
	if p := n.peers[key]; p != nil {
		return p.best()
	}
	return nil
}

// directLinks returns a link to each host that has one without a relay.
func (n *Node) directLinks() []*link {
	n.mu.Lock()
	defer n.mu.Unlock()
	var links []*link
	for _, p := range n.peers {
		if l := p.best(); l != nil && !l.relayed {
			links = append(links, l)
		}
	}
	return links
}

// overlayLinks returns the direct links to listening hosts.
func (n *Node) overlayLinks() []*link {
	return slices.DeleteFunc(n.directLinks(), func(l *link) bool { return !l.host().Listening() })
}

// spare reports whether this end can do without a link on which it has the
// given number of streams of its own.
func (n *Node) spare(l *link, streams int64) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.peer(l.key)
	return l.streams.Load() <= streams && l.idleFor() >= n.idleLimit/2 && (p.release == nil || p.best() != l)
}

// retireWhenIdle closes a link by agreement, so that the other end is never
// caught opening a stream.
func (n *Node) retireWhenIdle(l *link) {
	for !l.retired.Load() {
		if !sleep(l.ctx, n.idleLimit) {
			return
		}
		if n.spare(l, 0) {
			agreed, _ := call[bool](l.ctx, l, retireService, nothing{})
			l.retired.Store(agreed)
		}
	}
	for sleep(l.ctx, n.idleLimit/10) {
		if n.spare(l, 0) {
			l.close(codeDone, errors.New("the link was idle"))
		}
	}
}

func (n *Node) serveRetire(_ context.Context, l *link, _ nothing) bool {
	if n.spare(l, 1) {
		l.retired.Store(true)
	}
	return l.retired.Load()
}
