package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

// Init founds a fleet whose first host and admin lives in dir. It listens on
// loopback unless c says otherwise. Open takes the Config that Init returns.
func Init(dir, name string, c Config) (Config, error) {
	if err := roster.CheckName("host name", name); err != nil {
		return c, err
	}
	if d, err := readDossier(dir); err == nil {
		return c, fmt.Errorf("%s already holds the host %s; choose another directory", dir, d.self.Name)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return c, err
	}
	if c.Listen == "" && c.Advertise == "" {
		c.Listen = "127.0.0.1:0"
	}
	c, err := c.claim()
	if err != nil {
		return c, err
	}
	id := newIdentity()
	id.Fleet, id.FleetSecret = roster.KeyOf(id.private()), randomSecret()
	founding := roster.Entry{Kind: roster.Enrol, Host: id.Fleet, Name: name, Admin: true, Address: c.address(), Metered: c.Metered}
	members := roster.New(id.Fleet)
	if members, _, err = members.Merge(members.Sign(id.private(), time.Now(), founding)); err != nil {
		return c, err
	}
	return c, establish(dir, id, members)
}

// Join enrols dir in the fleet that issued a token, trying for as long as wait
// while the issuer cannot be reached. When it returns, the hosts that are online
// know the newcomer. Joining again changes nothing.
func Join(ctx context.Context, dir, name, text string, c Config, wait time.Duration) (Config, error) {
	if err := roster.CheckName("host name", name); err != nil {
		return c, err
	}
	t, err := parseToken(text)
	if err != nil {
		return c, err
	}
	d, err := readDossier(dir)
	if err == nil {
		return d.rejoin(dir, name, t, c)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return c, err
	}
	settled, err := c.claim()
	if err != nil {
		return c, err
	}
	// The key is saved first, so that a lost answer does not waste the token.
	id := d.identity
	if id == (identity{}) {
		id = newIdentity()
		if err := id.save(dir); err != nil {
			return c, err
		}
	}

	deadline, pause := time.Now().Add(wait), backoff{limit: 2 * time.Second}
	for {
		reply, err := apply(ctx, id, t, application{t.Pass, name, settled.address(), c.Metered})
		switch {
		case err == nil && reply.Refusal == "":
			return settled, reply.accept(dir, id, t)
		case err == nil:
			// A port picked at random may be that of a host that is stopped.
			if other, err := c.claim(); reply.AddressTaken && err == nil && other.address() != settled.address() {
				settled = other
				continue
			}
			return c, refusal(printable(reply.Refusal))
		case errors.As(err, new(refusal)), !time.Now().Before(deadline):
			return c, err
		}
		if !sleep(ctx, min(pause.next(), time.Until(deadline))) {
			return c, fmt.Errorf("%w: %w", context.Cause(ctx), err)
		}
	}
}

// rejoin answers a Join in a directory that has a host already.
func (d dossier) rejoin(dir, name string, t token, c Config) (Config, error) {
	switch {
	case fingerprintOf(d.Fleet) != t.Fleet:
		return c, fmt.Errorf("%s holds the host %s of another fleet; choose another directory", dir, d.self.Name)
	case d.self.Revoked:
		return c, fmt.Errorf("%s holds the host %s, which %w; join from a new directory", dir, d.self.Name, ErrRevoked)
	case d.self.Name != name:
		return c, fmt.Errorf("%s already holds the host %s; choose another directory", dir, d.self.Name)
	}
	return d.keepPort(c).settle()
}

// keepPort reads a port of 0 as the one that the host was given.
func (d dossier) keepPort(c Config) Config {
	if host, port, err := splitAddress(c.Listen, defaultPort); err == nil && port == 0 && d.self.Listening() {
		_, port, _ = splitAddress(d.self.Address, defaultPort)
		c.Listen = joinAddress(host, port)
	}
	return c
}

// A newcomer dials a door, which is any listening host, and asks for the
// token's issuer. Through the door it then makes a second connection, to the
// issuer's pinned key, so the door never sees the pass.
type (
	doorRequest struct {
		Protocol      uint32
		Fleet, Issuer fingerprint
	}
	doorReply struct {
		Problem string
		Lasting bool
	}
	application struct {
		Pass          pass
		Name, Address string
		Metered       bool
	}
	admission struct {
		Refusal      string
		AddressTaken bool
		Fleet        roster.Key
		FleetSecret  [32]byte
		Entries      []roster.Signed
	}
)

const joinPatience = 30 * time.Second

func apply(ctx context.Context, id identity, t token, app application) (reply admission, err error) {
	ctx, cancel := context.WithTimeout(ctx, joinPatience)
	defer cancel()
	config, err := newTLS(id.private(), t.Fleet, forJoin)
	if err != nil {
		return reply, err
	}
	var network sockets
	defer network.close()
	var first error
	for _, door := range t.Doors {
		if reply, err = applyAt(ctx, &network, config, door, t, app); err == nil {
			return reply, nil
		}
		if first == nil {
			first = fmt.Errorf("cannot join through %s: %w", door, explain(err))
		}
	}
	return reply, first
}

func applyAt(ctx context.Context, network *sockets, config *tls.Config, door string, t token, app application) (reply admission, err error) {
	outer, err := network.dial(ctx, door, config, handshakePatience)
	if err != nil {
		return reply, err
	}
	defer hangUp(outer, codeDone)
	defer context.AfterFunc(ctx, func() { hangUp(outer, codeDone) })()
	raw, err := outer.OpenStream()
	if err != nil {
		return reply, err
	}
	passage := &stream{quic: raw}
	answer, err := ask[doorReply](passage, doorRequest{protocol, t.Fleet, t.Issuer})
	switch {
	case err != nil:
		return reply, err
	case answer.Lasting:
		return reply, refusal(printable(answer.Problem))
	case answer.Problem != "":
		return reply, errors.New(printable(answer.Problem))
	}

	inner := overStream(passage)
	defer inner.close()
	conn, err := inner.dial(ctx, config)
	if err != nil {
		return reply, err
	}
	defer hangUp(conn, codeDone)
	if key, _ := presented(conn); fingerprintOf(key) != t.Issuer {
		return reply, refusal("the host that answered did not issue this token")
	}
	if raw, err = conn.OpenStream(); err != nil {
		return reply, err
	}
	return ask[admission](&stream{quic: raw}, app)
}

func (a admission) accept(dir string, id identity, t token) error {
	members, _, err := roster.New(a.Fleet).Merge(a.Entries)
	if err != nil {
		return err
	}
	if fingerprintOf(a.Fleet) != t.Fleet || members.Host(roster.KeyOf(id.private())) == nil {
		return errors.New("the token's issuer sent a roster that does not list this host")
	}
	id.Fleet, id.FleetSecret = a.Fleet, a.FleetSecret
	return establish(dir, id, members)
}

// serveDoor puts a newcomer through to the admin that invited it.
func (n *Node) serveDoor(ctx context.Context, conn *quic.Conn) {
	raw, err := conn.AcceptStream(ctx)
	if err != nil {
		return
	}
	passage := &stream{quic: raw}
	request, err := receive[doorRequest](passage, maxGreeting)
	if err != nil {
		return
	}
	var issuer *roster.Host
	for _, host := range n.fleet.Load().Members() {
		if host.Admin && fingerprintOf(host.Key) == request.Issuer {
			issuer = host
		}
	}
	var reply doorReply
	var onward *stream
	switch {
	case request.Protocol != n.edition.Protocol:
		reply = doorReply{fmt.Sprintf("it runs another version of hostd, %s; install that one", n.edition.Software), true}
	case request.Fleet != fingerprintOf(n.id.Fleet):
		reply = doorReply{"the host there belongs to another fleet than the token", true}
	case issuer == nil:
		reply = doorReply{"the admin that issued the token is no longer in the fleet", true}
	case issuer.Key != n.key:
		if onward, err = n.openTo(ctx, issuer, tunnelService); err != nil {
			reply.Problem = "the admin that issued the token is offline"
		}
	}
	_ = send(passage, reply) // a failure shows at the next read
	if onward != nil {
		splice(passage, onward)
	} else if reply.Problem == "" {
		n.serveTunnel(ctx, passage)
	}
	<-conn.Context().Done()
}

// serveApplicant redeems a token.
func (n *Node) serveApplicant(ctx context.Context, conn *quic.Conn) {
	raw, err := conn.AcceptStream(ctx)
	if err != nil {
		return
	}
	s := &stream{quic: raw}
	app, err := receive[application](s, maxGreeting)
	if err != nil {
		return
	}
	key, _ := presented(conn)
	var reply admission
	if err := n.amend(func(members *roster.Roster) ([]roster.Entry, error) { return n.enrolment(members, key, app) }); err != nil {
		n.log.Warn("refused a join", "name", printable(app.Name), "reason", err)
		reply = admission{Refusal: err.Error(), AddressTaken: errors.Is(err, errAddressTaken)}
	} else {
		n.log.Info("enrolled a host", "name", app.Name)
		reply = admission{Fleet: n.id.Fleet, FleetSecret: n.id.FleetSecret, Entries: n.fleet.Load().Except(nil)}
	}
	if send(s, reply) == nil {
		<-conn.Context().Done()
	}
}

var errAddressTaken = errors.New("choose another address")

// enrolment returns the entries that admit an applicant.
func (n *Node) enrolment(members *roster.Roster, key roster.Key, app application) ([]roster.Entry, error) {
	if known := members.Enrolled(key); known != nil {
		if members.Host(key) == nil {
			return nil, fmt.Errorf("this directory's key %w; join from a new directory", ErrRevoked)
		} else if known.Name != app.Name {
			return nil, fmt.Errorf("this directory was enrolled as %s; join under that name", known.Name)
		}
		return nil, nil
	}
	t, err := n.honour(members, app.Pass)
	if err != nil {
		return nil, err
	}
	if err := n.checkAdmin(members, "enrol hosts"); err != nil {
		return nil, err
	}
	inv, holder := t.Invitation, members.Named(app.Name)
	var entries []roster.Entry
	switch {
	case inv.Replace != "" && inv.Replace != app.Name:
		return nil, fmt.Errorf("the token replaces %s; join under that name", inv.Replace)
	case holder != nil && inv.Replace == "":
		return nil, fmt.Errorf("the fleet already has a host named %s; choose another name, or take its place with a token from hostd invite --replace %[1]s", app.Name)
	case holder != nil:
		entries = revocations(members, app.Name)
		inv.Tags = append(inv.Tags, holder.Tags...)
	case inv.Replace != "": // it was revoked first, as a stolen machine would be
		if bearers := members.Bearers(app.Name); len(bearers) > 0 {
			inv.Tags = append(inv.Tags, bearers[len(bearers)-1].Tags...)
		}
	}
	for _, host := range members.Members() {
		if host.Listening() && host.Address == app.Address && host != holder {
			return nil, fmt.Errorf("%s already listens at %s; %w", host.Name, host.Address, errAddressTaken)
		}
	}
	return append(entries, roster.Entry{
		Kind: roster.Enrol, Host: key, Name: app.Name, Admin: inv.Admin, Address: app.Address, Metered: app.Metered,
		Tags: inv.Tags, Token: t.Serial,
	}), nil
}
