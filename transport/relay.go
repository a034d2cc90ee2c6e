package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/sojourn-agents/sojourn/transport/internal/directory"
	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

// dialRelayed reaches a dial-out host where it was last reported, and failing
// that, where its home says it is.
func (n *Node) dialRelayed(ctx context.Context, host *roster.Host) (*link, error) {
	n.mu.Lock()
	p := n.peer(host.Key)
	reported, last := p.reported, p.Relay
	n.mu.Unlock()
	var failure error
	if reported {
		l, err := n.dialThrough(ctx, last, host)
		if err == nil {
			return l, nil
		}
		failure = err
	}
	location, _, lookUpErr := n.fetch(ctx, host.Name, directory.ID{Owner: host.Key, Kind: directory.Location})
	if location != nil {
		if reported && location.Relay == last {
			return nil, failure
		}
		last = location.Relay
	} else if reported {
		return nil, failure
	}
	switch {
	case roster.CheckName("", last) == nil:
		n.mu.Lock()
		if !p.reported {
			p.Relay = last
		}
		n.mu.Unlock()
		return n.dialThrough(ctx, last, host)
	case lookUpErr != nil:
		return nil, fmt.Errorf("it only dials out, and where it is attached is not known: %w", lookUpErr)
	default:
		return nil, errors.New("it only dials out, and has never connected; is hostd serve running there?")
	}
}

func (n *Node) dialThrough(ctx context.Context, relayName string, host *roster.Host) (*link, error) {
	gone := fmt.Errorf("it only dials out, and is not connected; it was last attached to %s", relayName)
	relay := n.fleet.Load().Named(relayName)
	if relay == nil || !relay.Listening() || relay.Key == n.key {
		n.mu.Lock()
		defer n.mu.Unlock()
		p := n.peer(host.Key)
		if l := p.best(); l != nil {
			return l, nil
		}
		if p.mismatch != nil {
			return nil, p.mismatch
		}
		return nil, gone
	}
	s, err := n.openTo(ctx, relay, relayService)
	if err != nil {
		return nil, fmt.Errorf("it only dials out, and its relay %s cannot be reached: %w", relayName, err)
	}
	if through, err := askWithin[bool](ctx, s, host.Key); err != nil {
		s.close()
		return nil, err
	} else if !through {
		s.close()
		return nil, gone
	}
	inner := overStream(s)
	conn, err := inner.dial(ctx, n.dialTLS)
	if err != nil || !n.spawn(func(ctx context.Context) {
		await(ctx, conn.Context().Done())
		inner.close()
	}) {
		inner.close()
		return nil, cmp.Or(err, errClosed)
	}
	return n.greet(ctx, conn, true)
}

// serveRelay joins the caller to a host that has a direct link here. The two run
// their own QUIC connection through it, which this host can neither read nor forge.
func (n *Node) serveRelay(ctx context.Context, caller *stream) {
	key, err := receive[roster.Key](caller, maxGreeting)
	if err != nil {
		return
	}
	var callee *stream
	if l := n.linkTo(key); l != nil && !l.relayed {
		callee, _ = l.open(ctx, tunnelService)
	}
	_ = send(caller, callee != nil) // a failure ends the splice
	if callee != nil {
		splice(caller, callee)
	}
}

// splice copies both ways until either stream ends.
func splice(a, b *stream) {
	each([][2]*stream{{a, b}, {b, a}}, func(way [2]*stream) {
		_, _ = io.Copy(way[0], way[1])
		a.close()
		b.close()
	})
}

// serveTunnel accepts one connection through s, and lasts as long as that does.
func (n *Node) serveTunnel(ctx context.Context, s *stream) {
	inner := overStream(s)
	defer inner.close()
	listener, err := inner.Listen(n.acceptTLS, quicConfig(true))
	if err != nil {
		return
	}
	timed, cancel := context.WithTimeout(ctx, greetingPatience)
	defer cancel()
	conn, err := listener.Accept(timed)
	_ = listener.Close()
	if err == nil {
		n.serveConn(ctx, conn, true)
		await(ctx, conn.Context().Done())
	}
}
