package transport

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

const (
	// The patience for a host that is thought to be offline.
	longShotPatience = 2 * time.Second
	// An attempt younger than this is left alone when its host is heard from, and
	// one that fails this soon after a caller joins it may know nothing new.
	freshAttempt = 250 * time.Millisecond
	// The head start that each host in a race has over the next.
	stagger = 200 * time.Millisecond

	maxBackoff        = 5 * time.Second
	maxMeteredBackoff = 5 * time.Minute
)

// Dial opens a stream to a service on a host, which may be this one. It makes one
// attempt to get a link, and the error says why that failed.
func (n *Node) Dial(ctx context.Context, host, service string) (Stream, error) {
	if err := checkService(service); err != nil {
		return nil, err
	}
	target, err := n.resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	if target.Key == n.key {
		return n.dialSelf(service)
	}
	s, err := n.openTo(ctx, target, service)
	if err != nil {
		return nil, unreachable(host, err)
	}
	return s, nil
}

func (n *Node) openTo(ctx context.Context, host *roster.Host, service string) (*stream, error) {
	l, err := n.connect(ctx, host)
	if err != nil {
		return nil, err
	}
	return l.open(ctx, service)
}

// Await returns when there is a link to host. It fails only when ctx ends, the
// node closes, or either host is no member.
func (n *Node) Await(ctx context.Context, host string) error {
	_, err := n.awaitLink(ctx, host)
	return err
}

func (n *Node) awaitLink(ctx context.Context, name string) (*link, error) {
	var pause backoff
	for {
		host, err := n.resolve(ctx, name)
		if err != nil || host.Key == n.key {
			return nil, err
		}
		n.mu.Lock()
		woken := n.peer(host.Key).woken.next()
		n.mu.Unlock()
		l, err := n.connect(ctx, host)
		if err == nil {
			return l, nil
		}
		pause.limit = n.backoffLimit()
		if stop := n.waitToRedial(ctx, host, woken, pause.next()); stop != nil {
			if errors.Is(err, stop) {
				return nil, unreachable(name, stop)
			}
			return nil, fmt.Errorf("%w (%w)", unreachable(name, err), stop)
		}
	}
}

// waitToRedial returns after pause, or sooner if the host may be back.
func (n *Node) waitToRedial(ctx context.Context, host *roster.Host, woken <-chan struct{}, pause time.Duration) error {
	due := time.After(pause)
	for {
		changed, news := n.changed.next(), n.news.next()
		if n.Revoked() {
			return n.dismissed()
		}
		if n.fleet.Load().Host(host.Key) == nil {
			return nil
		}
		n.curious.ring()
		select {
		case <-changed:
		case <-news:
		case <-due:
			return nil
		case <-woken:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-n.ctx.Done():
			return errClosed
		}
	}
}

// backoffLimit keeps down what absent hosts cost. Their return is announced, so
// the limit only matters when a partition heals.
func (n *Node) backoffLimit() time.Duration {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.config.Metered && n.attachment != nil {
		return maxMeteredBackoff
	}
	absent := 0
	for _, p := range n.peers {
		if p.trouble != nil && p.release != nil {
			absent++
		}
	}
	return max(maxBackoff, n.pace(), time.Duration(absent)*250*time.Millisecond)
}

// An attempt to get a link is shared by all who want one.
type attempt struct {
	done chan struct{}
	err  error
}

// connect returns a link to host, making one attempt if there is none.
func (n *Node) connect(ctx context.Context, host *roster.Host) (*link, error) {
	for {
		n.mu.Lock()
		p := n.peer(host.Key)
		l, a := p.best(), p.attempt
		joined := a != nil
		if l == nil && a == nil {
			a = &attempt{done: make(chan struct{})}
			if n.closing || !n.spawn(func(ctx context.Context) { n.makeAttempt(ctx, p, host, a) }) {
				n.mu.Unlock()
				return nil, errClosed
			}
			p.attempt = a
		}
		n.mu.Unlock()
		if l != nil {
			return l, nil
		}
		began := time.Now()
		if !await(ctx, a.done) {
			return nil, context.Cause(ctx)
		}
		if l := n.linkTo(host.Key); l != nil {
			return l, nil
		}
		if !joined || time.Since(began) > freshAttempt {
			return nil, a.err
		}
	}
}

// connectDirectly is connect to a listening host, for when a link that it made
// through this host's relay will not do.
func (n *Node) connectDirectly(ctx context.Context, host *roster.Host) (*link, error) {
	l, err := n.connect(ctx, host)
	if err != nil || !l.relayed {
		return l, err
	}
	return n.dial(ctx, host, handshakePatience)
}

var errSuperseded = errors.New("the host was heard from")

func (n *Node) makeAttempt(ctx context.Context, p *peer, host *roster.Host, a *attempt) {
	var l *link
	err := errSuperseded
	// QUIC's retries soon grow seconds apart, so when the host is heard from it is
	// quicker to begin again.
	for tries := 0; tries < 3 && errors.Is(err, errSuperseded) && n.linkTo(host.Key) == nil; tries++ {
		l, err = n.dialUntilWoken(ctx, p, host)
	}
	if err == nil {
		// In case it is gone by the time anyone looks.
		err = errors.New("the link closed at once")
		if l.ctx.Err() != nil {
			err = context.Cause(l.ctx)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if !p.linked() && !n.closing {
		if p.trouble == nil || p.trouble.Error() != err.Error() {
			n.log.Info("cannot reach a host", "peer", host.Name, "reason", err)
			p.missed = true
		}
		p.trouble = err
		n.survey()
	}
	p.attempt, a.err = nil, err
	close(a.done)
}

func (n *Node) dialUntilWoken(ctx context.Context, p *peer, host *roster.Host) (*link, error) {
	if n.Revoked() {
		return nil, n.dismissed()
	}
	if host = n.fleet.Load().Host(host.Key); host == nil {
		return nil, fmt.Errorf("it %w", ErrRevoked)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	n.mu.Lock()
	woken, patience := p.woken.next(), handshakePatience
	if p.trouble != nil {
		patience = max(longShotPatience, 4*p.rtt)
	}
	n.mu.Unlock()
	ripe := time.Now().Add(freshAttempt)
	go func() {
		if await(ctx, woken) && sleep(ctx, time.Until(ripe)) && n.linkTo(host.Key) == nil {
			cancel(errSuperseded)
		}
	}()
	return n.dial(ctx, host, patience)
}

// dial makes a new link.
func (n *Node) dial(ctx context.Context, host *roster.Host, patience time.Duration) (*link, error) {
	timed, stop := context.WithTimeoutCause(ctx, greetingPatience, errors.New("it answers too slowly"))
	defer stop()

	var l *link
	var err error
	if host.Listening() {
		l, err = n.dialDirect(timed, host, patience)
	} else {
		l, err = n.dialRelayed(timed, host)
	}
	switch {
	case err != nil && timed.Err() != nil:
		return nil, context.Cause(timed)
	case err != nil:
		return nil, explain(err)
	case l.key != host.Key && l.name == host.Name:
		return nil, errors.New("it has been replaced by a new host of that name")
	case l.key != host.Key:
		return nil, fmt.Errorf("the host at that address is %s", l.name)
	}
	return l, nil
}

func (n *Node) dialDirect(ctx context.Context, host *roster.Host, patience time.Duration) (*link, error) {
	conn, err := n.sockets.dial(ctx, host.Address, n.dialTLS, patience)
	if err != nil {
		return nil, err
	}
	return n.greet(ctx, conn, false)
}

// firstToAnswer races listening hosts, giving each a head start over the next. If none
// answers, the error is the first one's.
func (n *Node) firstToAnswer(ctx context.Context, hosts []*roster.Host) (*link, error) {
	if len(hosts) == 0 {
		return nil, errors.New("the fleet has no other listening host")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, errs := make(chan *link, len(hosts)), make([]error, len(hosts))
	for begun, failed := 0, 0; failed < len(hosts); {
		var next <-chan time.Time
		if i := begun; i < len(hosts) && ctx.Err() == nil {
			go func() {
				var l *link
				l, errs[i] = n.connectDirectly(ctx, hosts[i])
				results <- l
			}()
			begun, next = begun+1, time.After(stagger)
		} else if failed == begun {
			break
		}
		select {
		case <-next:
		case l := <-results:
			if l != nil {
				return l, nil
			}
			failed++
		}
	}
	if errs[0] == nil {
		return nil, context.Cause(ctx)
	}
	return nil, unreachable(hosts[0].Name, errs[0])
}
