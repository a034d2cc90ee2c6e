package transport

import (
	"context"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

// keepLinks holds up the links that the overlay needs.
func (n *Node) keepLinks(ctx context.Context) {
	for {
		n.tendLinks()
		n.tended.ring()
		if self := n.fleet.Load().self; self.Address != n.config.address() || self.Metered != n.config.Metered {
			if moved, err := n.correctAddress(); err != nil {
				n.log.Error("cannot publish this host's address", "error", err)
			} else if len(moved) > 0 {
				n.spawn(func(context.Context) { n.flood(moved) })
			}
		}
		if !sleep(ctx, n.gatherPause()) || !await(ctx, n.stirred) {
			return
		}
	}
}

// tendLinks starts and stops keeping links.
func (n *Node) tendLinks() {
	members := n.fleet.Load()
	n.mu.Lock()
	defer n.mu.Unlock()
	overlay := map[roster.Key]bool{}
	for _, key := range members.space.Neighbours(n.key) {
		overlay[key] = true
	}
	// A ring through the white zones holds the overlay together however many
	// neighbours are grey. The grey zones on the way are tried one after another,
	// since a host that has just started takes them all for grey.
	failedSoFar := true
	n.successor = nil
	for _, key := range members.space.Successors(n.key) {
		p := n.peer(key)
		if failedSoFar || p.online {
			overlay[key] = true
		}
		if p.online {
			n.successor = p
			break
		}
		failedSoFar = failedSoFar && p.trouble != nil
	}
	for key, p := range n.peers {
		// If others reach a host and this one failed to, it tries until it knows better.
		wanted := (overlay[key] || p.reported && p.trouble != nil) && members.Host(key) != nil && !n.Revoked()
		if wanted && p.release == nil {
			ctx, release := context.WithCancel(n.ctx)
			p.release = release
			n.spawn(func(context.Context) { n.keepLink(ctx, members.Host(key).Name) })
		} else if !wanted && p.release != nil {
			p.release()
			p.release = nil
		}
	}
}

func (n *Node) keepLink(ctx context.Context, name string) {
	pause := backoff{limit: maxBackoff}
	for {
		l, err := n.awaitLink(ctx, name)
		if err != nil || l == nil {
			return
		}
		n.mu.Lock()
		woken := n.peer(l.key).woken.next()
		n.mu.Unlock()
		if !await(ctx, l.ctx.Done()) {
			return
		}
		if time.Since(l.since) > maxBackoff {
			pause.last = 0
		} else if !doze(ctx, pause.next(), woken) {
			return
		}
	}
}
