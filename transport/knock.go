package transport

import (
	"context"
	"crypto/hmac"
	"slices"
	"time"
)

// A host that starts knocks on the others: one small packet that makes them test
// their links to it and stop backing off. Without it an idle client behind NAT
// would not notice its relay's restart until the next heartbeat. A knock grants
// nothing, so a replay only costs a heartbeat.
//
// A knock is a zero byte, a seal, and the host's name.
const (
	knockSeal     = 8
	maxKnock      = 128
	knockInterval = 20 * time.Millisecond
)

func (n *Node) knockOf(name string) []byte {
	seal := derive(n.id.FleetSecret, "knock "+name)
	return slices.Concat([]byte{0}, seal[:knockSeal], []byte(name))
}

func (n *Node) knock() {
	packet := n.knockOf(n.name)
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, host := range n.fleet.Load().Members() {
		address := host.Address
		if address == "" {
			address = n.peer(host.Key).CalledFrom
		}
		if address != "" && host.Key != n.key {
			n.spawn(func(ctx context.Context) { n.sockets.send(ctx, address, packet) })
		}
	}
}

// noteCaller remembers where to knock for a dial-out host. The caller holds mu.
func (n *Node) noteCaller(l *link) {
	if l.dialled || l.relayed {
		return
	}
	if p, address := n.peer(l.key), l.conn.RemoteAddr().String(); p.CalledFrom != address {
		p.CalledFrom = address
		n.unwritten.ring()
	}
}

func (n *Node) heardKnock(packet []byte) {
	host := n.fleet.Load().Named(string(packet[min(len(packet), 1+knockSeal):]))
	if host == nil || !hmac.Equal(packet, n.knockOf(host.Name)) {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.peer(host.Key)
	if time.Since(p.knockedAt) < knockInterval {
		return
	}
	p.knockedAt = time.Now()
	for _, l := range p.links {
		l.suspect()
	}
	p.woken.fire()
	n.relayUp.fire()
	// If the overlay does not bring word of it, the two may be all that is left of the fleet.
	if n.listening() && host.Listening() {
		n.spawn(func(ctx context.Context) {
			if sleep(ctx, startPatience) && !n.isOnline(host.Key) {
				_, _ = n.connect(ctx, host) // the outcome is recorded
			}
		})
	}
}
