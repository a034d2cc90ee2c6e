package transport

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/directory"
	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

// Every listening host must hear of a change of links, so a fleet of n pays n times for each, and
// may have n times as many. Pauses that grow with the fleet keep each host's share level.
const (
	pausePerMember, maxGatherPause = 5 * time.Millisecond, 300 * time.Millisecond
	pausePerZone, maxGossipPause   = 20 * time.Millisecond, 5 * time.Second
	// A change that alters nobody's view waits for this many of the longest pauses.
	leisure = 6
)

// gatherPause is the least time between two decisions on which links to keep.
func (n *Node) gatherPause() time.Duration {
	return min(time.Duration(1+len(n.fleet.Load().Members()))*pausePerMember, maxGatherPause)
}

// gossipPause is the time between messages that go to every listening host, while changes keep coming.
func (n *Node) gossipPause() time.Duration {
	return max(n.gatherPause(), min(time.Duration(n.fleet.Load().space.Size())*pausePerZone, maxGossipPause))
}

// keepAnnounced publishes this host's links whenever the fleet has them wrong, as it also does when
// the newest record is one from before a restart.
func (n *Node) keepAnnounced(ctx context.Context) {
	var pace throttle
	var announced time.Time
	var caughtUp *link
	for ctx.Err() == nil {
		contacts, successor, urgent := n.contacts(n.announcedBy(n.key))
		// The ring alone must suffice to spread a record, and its new link may have missed some.
		if successor != nil && successor != caughtUp {
			successor.post(n.records.Where(isLinks)...)
		}
		caughtUp = successor

		if wait := leisure*n.gossipPause() - time.Since(announced); wait > 0 && !urgent {
			doze(ctx, wait, n.tended)
		} else if signed, changed := n.revise(n.own(directory.Links), directory.Content{Links: contacts}); changed {
			_ = n.store([]directory.Signed{signed}, nil) // its own record is sound
			announced = time.Now()
			pace.rest(ctx, n.gossipPause())
		} else {
			await(ctx, n.tended)
		}
	}
}

func isLinks(r *directory.Record) bool { return r.ID.Kind == directory.Links }

// isLasting holds for the records that are kept at points, and on disk.
func isLasting(r *directory.Record) bool { return !isLinks(r) }

// contacts returns the hosts that this one vouches for. They are urgent if its record lists one that
// has gone, or lacks a visitor or its successor; any other host is reached round the ring meanwhile.
func (n *Node) contacts(announced []directory.Contact) (contacts []directory.Contact, successor *link, urgent bool) {
	listed := map[directory.Contact]bool{}
	for _, contact := range announced {
		listed[contact] = true
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, host := range n.fleet.Load().Members() {
		p := n.peers[host.Key]
		if p == nil || !p.linked() || !host.Listening() && p.visits == 0 {
			continue
		}
		contact := directory.Contact{Name: host.Name, Software: p.Software}
		vital := p == n.successor || p.visits > 0
		if vital || p.release != nil {
			contacts = append(contacts, contact)
		}
		urgent = urgent || vital && !listed[contact]
		delete(listed, contact)
	}
	if n.successor != nil {
		successor = n.successor.best()
	}
	return contacts, successor, urgent || len(listed) > 0
}

// gossip queues records for each linked listening host that should have them.
func (n *Node) gossip(records []*directory.Record, from *link) {
	space := n.fleet.Load().space
	for _, l := range n.overlayLinks() {
		if from != nil && from.key == l.key {
			continue
		}
		// Links records go to everyone, and the overlay's own links suffice for that.
		carries := n.inOverlay(l)
		l.post(slices.DeleteFunc(slices.Clone(records), func(r *directory.Record) bool {
			return !r.KeptBy(space, l.key) || isLinks(r) && !carries
		})...)
	}
}

// inOverlay reports whether either end keeps a link up.
func (n *Node) inOverlay(l *link) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.peer(l.key).release != nil || slices.ContainsFunc(n.announcedBy(l.key), func(c directory.Contact) bool { return c.Name == n.name })
}

func (n *Node) announcedBy(host roster.Key) []directory.Contact {
	if r := n.records.Get(directory.ID{Owner: host, Kind: directory.Links}); r != nil {
		return r.Links
	}
	return nil
}

// An outbox holds the records that a link has yet to carry.
type outbox struct {
	pace throttle // the sender's alone

	mu      sync.Mutex
	records map[directory.ID]*directory.Record // not nil while a sender runs
}

// post sends records now, or with others if the link has just carried some.
func (l *link) post(records ...*directory.Record) {
	o := &l.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, r := range records {
		if o.records == nil {
			o.records = map[directory.ID]*directory.Record{}
			l.node.spawn(func(context.Context) { l.sendPosted() })
		}
		if queued := o.records[r.ID]; queued == nil || queued.Version < r.Version {
			o.records[r.ID] = r
		}
	}
}

func (l *link) sendPosted() {
	for batch := l.outbox.take(); len(batch) > 0; batch = l.outbox.take() {
		// If the link fails, its successor starts with a comparison.
		_, _ = call[[]directory.Signed](l.ctx, l, compareService, comparison{Records: batch})
		l.outbox.pace.rest(l.ctx, l.node.gossipPause())
	}
}

func (o *outbox) take() (batch []directory.Signed) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, r := range o.records {
		batch = append(batch, r.Signed)
	}
	if clear(o.records); len(batch) == 0 {
		o.records = nil
	}
	return batch
}
