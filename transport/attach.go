package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/directory"
	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

// An attachment is a dial-out host's registration as a visitor at a listening
// host. It lasts as long as its stream, on which the visitor asks who is online
// and the relay answers when there is news.
type attachment struct {
	stream *stream
	ended  chan struct{}
}

// A report is a relay's word on one host.
type report struct {
	Name, Software, Relay string
	Online                bool
}

// Relay returns the listening host that this one is attached to, or this one if
// it listens.
func (n *Node) Relay() (Member, bool) {
	if n.listening() {
		return n.Self(), true
	}
	if l := n.relayLink(); l != nil {
		return memberOf(l.host()), true
	}
	return Member{}, false
}

func (n *Node) relayLink() *link {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.attachment == nil || n.attachment.stream.link.ctx.Err() != nil {
		return nil
	}
	return n.attachment.stream.link
}

// Attach moves this dial-out host to a listening host.
func (n *Node) Attach(ctx context.Context, host string) error {
	if n.listening() {
		return fmt.Errorf("%s listens, so it needs no relay; only a host that dials out can attach", n.name)
	}
	relay, err := n.resolve(ctx, host)
	if err != nil {
		return err
	}
	if !relay.Listening() {
		return fmt.Errorf("%s only dials out; attach to a listening host", host)
	}
	l, err := n.connectDirectly(ctx, relay)
	if err == nil {
		err = n.attach(ctx, l, true)
	}
	if err != nil {
		return unreachable(host, err)
	}
	n.publish(ctx)
	return nil
}

// relayCandidates returns the other listening hosts, the most promising first.
func (n *Node) relayCandidates() []*roster.Host {
	members := n.fleet.Load()
	hosts := slices.DeleteFunc(slices.Clone(members.Members()), func(h *roster.Host) bool { return !h.Listening() || h.Key == n.key })
	neighbours := members.space.Neighbours(n.key)
	n.mu.Lock()
	defer n.mu.Unlock()
	rank := func(h *roster.Host) time.Duration {
		switch p := n.peer(h.Key); {
		case p.trouble != nil:
			return math.MaxInt64
		case h.Name == n.lastRelay, n.lastRelay == "" && !n.listening() && h.Key == members.self.Enroller:
			return 0
		case p.best() != nil:
			return p.best().rtt()
		case slices.Contains(neighbours, h.Key):
			return time.Hour
		default:
			// The most recently seen, and among those an order of this host's own, so
			// that a dead relay's visitors spread out.
			age := min(n.now().Sub(time.Unix(p.LastSeen, 0)).Abs().Truncate(time.Minute), 10000*time.Hour)
			return 2*time.Hour + age + time.Duration(h.Key[0]^n.key[0])
		}
	}
	slices.SortFunc(hosts, func(a, b *roster.Host) int { return cmp.Compare(rank(a), rank(b)) })
	return hosts
}

// keepAttached finds a relay whenever this host has none.
func (n *Node) keepAttached(ctx context.Context, tried bell) {
	defer tried.ring()
	pause := backoff{limit: maxBackoff}
	if n.config.Metered {
		pause.limit = time.Minute
	}
	for !n.Revoked() {
		relayUp := n.relayUp.next()
		if n.relayLink() == nil {
			if l, err := n.firstToAnswer(ctx, n.relayCandidates()); err == nil {
				relayUp = n.relayUp.next()
				_ = n.attach(ctx, l, false) // the link's end is recorded as trouble
			}
		}
		tried.ring()
		n.mu.Lock()
		current := n.attachment
		n.mu.Unlock()
		if current != nil {
			began := time.Now()
			if await(ctx, current.ended); time.Since(began) > maxBackoff {
				pause.last = 0
			}
		}
		if !doze(ctx, pause.next(), relayUp) {
			return
		}
	}
}

// attach registers at the other end of l, unless this host has a relay and need not move.
func (n *Node) attach(ctx context.Context, l *link, move bool) error {
	ctx, cancel := context.WithTimeout(ctx, greetingPatience)
	defer cancel()
	s, err := l.open(ctx, attachService)
	if err != nil {
		return err
	}
	reports, err := askWithin[[]report](ctx, s, nothing{})
	if err != nil || !move && n.relayLink() != nil {
		s.close()
		return err
	}
	a := &attachment{s, make(chan struct{})}
	n.mu.Lock()
	former := n.attachment
	n.attachment, n.lastRelay = a, l.name
	n.mu.Unlock()
	n.believe(ctx, a, reports, true)
	if former != nil {
		former.stream.close()
	}
	n.log.Info("attached", "relay", l.name)
	n.publication.want(n.own(directory.Location), directory.Content{Relay: l.name})
	n.unwritten.ring()
	n.changed.fire()
	if !n.spawn(func(context.Context) { n.followRelay(a) }) {
		return errClosed
	}
	return nil
}

// followRelay asks for news: at once, or on a metered host when someone here
// has shown interest since the last.
func (n *Node) followRelay(a *attachment) {
	ctx, cancel := context.WithCancel(a.stream.link.ctx)
	defer cancel()
	defer context.AfterFunc(a.stream.quic.Context(), cancel)()
	for !n.config.Metered || await(ctx, n.curious) {
		reports, err := ask[[]report](a.stream, nothing{})
		if err != nil {
			break
		}
		n.believe(ctx, a, reports, false)
	}
	a.stream.close()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.attachment == a {
		n.attachment = nil
		for _, p := range n.peers {
			p.told = report{}
		}
		n.survey()
		n.changed.fire()
	}
	close(a.ended)
}

func (n *Node) believe(ctx context.Context, a *attachment, reports []report, complete bool) {
	if slices.ContainsFunc(reports, func(r report) bool { return n.fleet.Load().Named(r.Name) == nil }) {
		_ = n.reconcile(ctx, a.stream.link) // if that fails, so has the attachment
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.attachment != a {
		return
	}
	if complete {
		for _, p := range n.peers {
			p.told = report{}
		}
	}
	for _, r := range reports {
		if host := n.fleet.Load().Named(r.Name); host != nil {
			n.peer(host.Key).told = r
		}
	}
	n.survey()
}

// serveVisitor keeps a dial-out host registered here, and informed.
func (n *Node) serveVisitor(ctx context.Context, s *stream) {
	if !n.listening() || s.link.relayed {
		return
	}
	count := func(change int) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.peer(s.link.key).visits += change
		n.survey()
	}
	count(+1)
	defer count(-1)
	var told uint64
	for first := true; ; first = false {
		if _, err := receive[nothing](s, maxGreeting); err != nil {
			return
		}
		var reports []report
		for {
			news := n.news.next()
			if reports, told = n.reportsSince(told); first || len(reports) > 0 {
				break
			}
			// The pause gathers a burst of changes into one message for each visitor.
			if !await(ctx, news) || !sleep(ctx, min(time.Duration(n.linkCount.Load())*time.Millisecond, 250*time.Millisecond)) {
				return
			}
		}
		if send(s, reports) != nil {
			return
		}
	}
}

func (n *Node) reportsSince(told uint64) (reports []report, latest uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, host := range n.fleet.Load().Members() {
		if p := n.peers[host.Key]; p != nil && p.newsAt > told {
			reports = append(reports, p.news)
		}
	}
	return reports, n.newsCount
}

var errDetached = errors.New("this host is not attached to any listening host")
