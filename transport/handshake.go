package transport

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

// protocol numbers everything that this package sends.
const protocol = 1

// Limits on connections that have not yet proved to be a member's.
const (
	maxStrangers     = 1024
	maxStrangerBytes = 1 << 20
	greetingPatience = 15 * time.Second
)

// After TLS each side sends an edition, whose form never changes, and a hello.
type (
	edition struct {
		Protocol uint32
		Software string
	}
	hello struct {
		Refusal string
		// The sender's chain of enrolments, for a peer that has not heard of it;
		// with a refusal, the proof that the receiver was revoked.
		Entries []roster.Signed
		Run     uint64
		Link    uint64 // chosen by the caller
		Beat    beat
	}
)

func (n *Node) checkEdition(theirs edition) error {
	switch {
	case theirs.Protocol > n.edition.Protocol:
		return fmt.Errorf("it runs a newer version, %s; upgrade this host from %s", printable(theirs.Software), n.edition.Software)
	case theirs.Protocol < n.edition.Protocol:
		return fmt.Errorf("it runs an older version, %s; upgrade it to %s", printable(theirs.Software), n.edition.Software)
	}
	return nil
}

func (n *Node) hello(link uint64) hello {
	members := n.fleet.Load()
	return hello{Entries: members.Credentials(members.self), Run: n.run, Link: link, Beat: n.beat(false)}
}

// admit returns the member that has key.
func (n *Node) admit(key roster.Key, credentials []roster.Signed) (*roster.Host, error) {
	if members := n.fleet.Load(); members.Host(key) == nil {
		_ = n.learn(members.Vouch(key, credentials), key) // whether it worked shows below
	}
	members := n.fleet.Load()
	switch host := members.Enrolled(key); {
	case host == nil:
		return nil, errors.New("is not a member of the fleet")
	case host.Revoked:
		return nil, ErrRevoked
	case members.Host(key) == nil:
		return nil, fmt.Errorf("was given the name %s, which another host had already; join from a new directory under another name", host.Name)
	default:
		return host, nil
	}
}

// greet makes a link of a connection that this host dialled. The host that
// answers may be another than was meant, such as its replacement.
func (n *Node) greet(ctx context.Context, conn *quic.Conn, relayed bool) (l *link, err error) {
	stop := context.AfterFunc(ctx, func() { hangUp(conn, codeDone) })
	defer func() {
		if stop(); l == nil {
			hangUp(conn, codeDone)
		}
	}()
	key, fleet := presented(conn)
	if fleet != fingerprintOf(n.id.Fleet).String() {
		return nil, errWrongFleet
	}
	raw, err := conn.OpenStream()
	if err != nil {
		return nil, err
	}
	s := &stream{quic: raw}
	defer s.close()
	mine := n.hello(rand.Uint64())
	// The answer says more than a failure to send would.
	_, _ = send(s, n.edition), send(s, mine)
	edition, err := receive[edition](s, maxGreeting)
	if err == nil {
		n.noteSoftware(key, edition.Software)
		err = n.checkEdition(edition)
	}
	if err != nil {
		return nil, err
	}
	theirs, err := receive[hello](s, maxMessage)
	if err != nil {
		return nil, err
	}
	if theirs.Refusal != "" {
		if n.fleet.Load().Host(key) != nil {
			_, _ = n.absorb(theirs.Entries) // only what an admin signed has any effect
		}
		return nil, fmt.Errorf("it says that this host %s", printable(theirs.Refusal))
	}
	host, err := n.admit(key, theirs.Entries)
	if err != nil {
		return nil, fmt.Errorf("the host at that address %w", err)
	}
	if !stop() {
		return nil, context.Cause(ctx)
	}
	theirs.Link = mine.Link
	if l, err = n.addLink(conn, host, theirs, true, relayed); err != nil {
		return nil, err
	}
	if theirs.Beat.Roster != n.beat(false).Roster {
		_ = n.reconcile(ctx, l) // the next heartbeat tries again
	}
	return l, nil
}

func (n *Node) accept(ctx context.Context) {
	defer func() { _ = n.listener.Close() }()
	for {
		conn, err := n.listener.Accept(ctx)
		if err != nil {
			return
		}
		if !n.spawn(func(ctx context.Context) { n.serveConn(ctx, conn, false) }) {
			hangUp(conn, codeGoodbye)
		}
	}
}

// serveConn returns when conn has become a link, or is closed.
func (n *Node) serveConn(ctx context.Context, conn *quic.Conn, relayed bool) {
	select {
	case n.strangers <- struct{}{}:
		defer func() { <-n.strangers }()
	default:
		hangUp(conn, codeDone)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, joinPatience)
	defer cancel()
	admitted, watched := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(watched)
		watchStranger(ctx, conn, admitted)
	}()
	switch {
	case conn.ConnectionState().TLS.NegotiatedProtocol == forLink:
		if n.welcome(ctx, conn, relayed) {
			close(admitted)
			<-watched
			return
		}
	case relayed:
		n.serveApplicant(ctx, conn)
	default:
		n.serveDoor(ctx, conn)
	}
	cancel()
	<-watched
}

// watchStranger closes a connection that takes too long or sends too much
// before it is admitted.
func watchStranger(ctx context.Context, conn *quic.Conn, admitted <-chan struct{}) {
	for conn.ConnectionStats().BytesReceived < maxStrangerBytes && ctx.Err() == nil {
		select {
		case <-admitted:
			return
		case <-ctx.Done():
		case <-time.After(50 * time.Millisecond):
		}
	}
	hangUp(conn, codeDone)
}

// welcome makes a link of a connection from a member, and tells others why not.
func (n *Node) welcome(ctx context.Context, conn *quic.Conn, relayed bool) bool {
	raw, err := conn.AcceptStream(ctx)
	if err != nil {
		return false
	}
	s := &stream{quic: raw}
	defer s.close()
	edition, err := receive[edition](s, maxGreeting)
	if err != nil || send(s, n.edition) != nil {
		return false
	}
	key, _ := presented(conn)
	n.noteSoftware(key, edition.Software)
	if err := n.checkEdition(edition); err != nil {
		n.noteTrouble(key, err)
		await(ctx, conn.Context().Done())
		return false
	}
	theirs, err := receive[hello](s, maxGreeting)
	if err != nil {
		return false
	}
	host, err := n.admit(key, theirs.Entries)
	if err != nil {
		n.log.Debug("refused a link", "from", conn.RemoteAddr(), "reason", err)
		if send(s, hello{Refusal: err.Error(), Entries: n.fleet.Load().Dismissal(key)}) == nil {
			await(ctx, conn.Context().Done())
		}
		return false
	}
	n.noteSoftware(key, edition.Software)
	// The link is registered before the roster's digest is taken, so that every
	// entry is either in the digest or flooded to the link.
	if _, err := n.addLink(conn, host, theirs, false, relayed); err != nil {
		return false
	}
	return send(s, n.hello(theirs.Link)) == nil
}
