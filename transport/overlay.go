package transport

import (
	"context"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/directory"
	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

// keepLinks holds up the links that the overlay needs, and publishes them.
func (n *Node) keepLinks(ctx context.Context) {
	for {
		contacts := n.tendLinks()
		if n.listening() {
			n.announce(contacts)
		}
		if self := n.fleet.Load().self; self.Address != n.config.address() || self.Metered != n.config.Metered {
			if moved, err := n.correctAddress(); err != nil {
				n.log.Error("cannot publish this host's address", "error", err)
			} else if len(moved) > 0 {
				n.spawn(func(context.Context) { n.flood(wave{Entries: moved}) })
			}
		}
		if !sleep(ctx, n.gatherPause()) || !await(ctx, n.stirred) {
			return
		}
	}
}

// tendLinks starts and stops keeping links, and returns the hosts that this one
// vouches for.
func (n *Node) tendLinks() (contacts []directory.Contact) {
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
	for _, key := range members.space.Successors(n.key) {
		p := n.peer(key)
		if failedSoFar || p.online {
			overlay[key] = true
		}
		if p.online {
			break
		}
		failedSoFar = failedSoFar && p.trouble != nil
	}
	for key, p := range n.peers {
		host := members.Host(key)
		// If others reach a host and this one failed to, it tries until it knows better.
		wanted := host != nil && !n.Revoked() && (overlay[key] || p.reported && p.trouble != nil)
		if wanted && p.release == nil {
			ctx, release := context.WithCancel(n.ctx)
			p.release = release
			n.spawn(func(context.Context) { n.keepLink(ctx, host.Name) })
		} else if !wanted && p.release != nil {
			p.release()
			p.release = nil
		}
	}
	for _, host := range members.Members() {
		if p := n.peers[host.Key]; p != nil && p.linked() && (overlay[host.Key] || p.visits > 0) {
			contacts = append(contacts, directory.Contact{Name: host.Name, Software: p.Software})
		}
	}
	return contacts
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

// announce publishes this host's links if the fleet has them wrong, as it does
// when the newest record is one from before a restart.
func (n *Node) announce(contacts []directory.Contact) {
	signed, changed := n.revise(n.own(directory.Links), directory.Content{Links: contacts})
	if !changed {
		return
	}
	outside := slices.DeleteFunc(n.overlayLinks(), func(l *link) bool { return n.vouches(n.key, l.name) })
	_ = n.store([]directory.Signed{signed}, nil) // its own record is sound
	// A link that enters the overlay has missed some announcements.
	for _, l := range outside {
		if n.vouches(n.key, l.name) {
			for _, r := range n.records.Where(func(r *directory.Record) bool { return r.ID.Kind == directory.Links }) {
				l.post(r)
			}
		}
	}
}

// gossip queues records for each linked listening host that should have them.
func (n *Node) gossip(records []*directory.Record, from *link) {
	space := n.fleet.Load().space
	for _, l := range n.overlayLinks() {
		if from != nil && from.key == l.key {
			continue
		}
		// Links records go to everyone, and the overlay's own links suffice for that.
		carries := n.vouches(n.key, l.name) || n.vouches(l.key, n.name)
		for _, r := range records {
			if r.KeptBy(space, l.key) && (carries || r.ID.Kind != directory.Links) {
				l.post(r)
			}
		}
	}
}

// vouches reports whether a host has published a link to another.
func (n *Node) vouches(host roster.Key, other string) bool {
	r := n.records.Get(directory.ID{Owner: host, Kind: directory.Links})
	return r != nil && slices.ContainsFunc(r.Links, func(c directory.Contact) bool { return c.Name == other })
}

// gatherPause is the least time between messages that go to every listening
// host. A larger fleet gathers more changes into one.
func (n *Node) gatherPause() time.Duration {
	return min(time.Duration(len(n.fleet.Load().Members()))*5*time.Millisecond, 300*time.Millisecond)
}

// post sends a record now, or with others if the link has just carried some.
func (l *link) post(r *directory.Record) {
	l.outboxMu.Lock()
	defer l.outboxMu.Unlock()
	if l.outbox == nil {
		l.outbox = map[directory.ID]*directory.Record{}
		l.node.spawn(func(context.Context) {
			for batch := l.emptyOutbox(); len(batch) > 0; batch = l.emptyOutbox() {
				// If the link fails, its successor starts with a comparison.
				_, _ = call[[]directory.Signed](l.ctx, l, compareService, comparison{Records: batch})
				sleep(l.ctx, l.node.gatherPause())
			}
		})
	}
	if queued := l.outbox[r.ID]; queued == nil || queued.Version < r.Version {
		l.outbox[r.ID] = r
	}
}

func (l *link) emptyOutbox() (batch []directory.Signed) {
	l.outboxMu.Lock()
	defer l.outboxMu.Unlock()
	for _, r := range l.outbox {
		batch = append(batch, r.Signed)
	}
	if clear(l.outbox); len(batch) == 0 {
		l.outbox = nil
	}
	return batch
}
