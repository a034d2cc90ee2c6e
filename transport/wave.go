package transport

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

// How long a host that is to pass a wave on may be silent before others do its part.
const delegatePatience = 500 * time.Millisecond

// A wave is new roster entries on their way from their author, by a tree that tells each host once.
// Heartbeats compare rosters, which makes up for any host that it misses.
type wave struct {
	Entries []roster.Signed
	Onward  []uint32 // the listening hosts that the receiver is to tell, by the start of their keys
}

func shortKey(key roster.Key) uint32 { return binary.BigEndian.Uint32(key[:]) }

// flood tells the whole fleet. If it returns in time, every online host has the entries.
func (n *Node) flood(entries []roster.Signed) {
	n.spread(entries, func(roster.Key) bool { return true })
}

// spread tells the chosen listening hosts, and the dial-out hosts that are linked to this one. Each
// answers when it has done the same.
func (n *Node) spread(entries []roster.Signed, chosen func(roster.Key) bool) {
	members := n.fleet.Load()
	var hosts []roster.Key
	for _, host := range members.Members() {
		if host.Listening() && host.Key != n.key && chosen(host.Key) {
			hosts = append(hosts, host.Key)
		}
	}
	callers := slices.DeleteFunc(n.directLinks(), func(l *link) bool { return l.host().Listening() })
	if len(hosts)+len(callers) == 0 {
		return
	}
	done := make(chan struct{})
	n.spawn(func(ctx context.Context) {
		defer close(done)
		var work sync.WaitGroup
		defer work.Wait()
		work.Go(func() { n.delegate(ctx, members, entries, hosts) })
		each(callers, func(l *link) { _, _ = call[nothing](ctx, l, waveService, wave{Entries: entries}) })
	})
	doze(n.ctx, spreadPatience, done)
}

// delegate tells those of hosts that this one is linked to, and leaves each of the others to the
// nearest of them. With no link to any, it dials one.
func (n *Node) delegate(ctx context.Context, members *fleet, entries []roster.Signed, hosts []roster.Key) {
	delegates := slices.DeleteFunc(slices.Clone(hosts), func(key roster.Key) bool { return n.linkTo(key) == nil })
	if len(delegates) == 0 {
		first := slices.IndexFunc(hosts, n.isOnline)
		if first < 0 {
			return
		}
		delegates = hosts[first : first+1]
	}
	shares := map[roster.Key][]roster.Key{}
	for _, key := range hosts {
		if nearest := delegates[members.space.Nearest(key, delegates)]; nearest != key {
			shares[nearest] = append(shares[nearest], key)
		}
	}
	each(delegates, func(key roster.Key) {
		w := wave{Entries: entries}
		for _, onward := range shares[key] {
			w.Onward = append(w.Onward, shortKey(onward))
		}
		if !n.tell(ctx, members.Enrolled(key), w) && ctx.Err() == nil {
			n.delegate(ctx, members, entries, shares[key])
		}
	})
}

// tell reports whether a host has passed a wave on. It gives up long before a silent link is closed.
func (n *Node) tell(ctx context.Context, host *roster.Host, w wave) bool {
	told, finish := context.WithCancelCause(ctx)
	defer finish(nil)
	errTold := errors.New("told")
	n.spawn(func(ctx context.Context) {
		l, err := n.connect(ctx, host)
		if err == nil {
			_, err = call[nothing](ctx, l, waveService, w)
		}
		finish(cmp.Or(err, errTold))
	})
	for sleep(told, delegatePatience) {
		if l := n.linkTo(host.Key); l == nil || !l.answersWithin(told, delegatePatience+2*l.rtt()) {
			break
		}
	}
	return context.Cause(told) == errTold
}

func (l *link) answersWithin(ctx context.Context, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return l.confirm(ctx)
}

func (n *Node) serveWave(ctx context.Context, from *link, w wave) nothing {
	_, err := n.absorb(w.Entries)
	// Even if they are not new here, those onward may have no other word of them.
	if n.checkEntries(ctx, from, err) && n.listening() {
		n.spread(w.Entries, func(key roster.Key) bool { return slices.Contains(w.Onward, shortKey(key)) })
	}
	return nothing{}
}

// learn merges entries that came in no wave, as when a partition heals. Nobody knows who else lacks
// them, so each host that finds them new passes them to all its links.
func (n *Node) learn(entries []roster.Signed, from roster.Key) error {
	added, err := n.absorb(entries)
	if len(added) > 0 {
		for _, l := range n.directLinks() {
			if l.key != from {
				n.spawn(func(ctx context.Context) { _, _ = call[nothing](ctx, l, entriesService, added) })
			}
		}
	}
	return err
}

func (n *Node) serveEntries(ctx context.Context, from *link, entries []roster.Signed) nothing {
	n.checkEntries(ctx, from, n.learn(entries, from.key))
	return nothing{}
}

// checkEntries fetches whatever a failed merge depends on, and reports whether all is then well.
func (n *Node) checkEntries(ctx context.Context, from *link, err error) bool {
	if errors.Is(err, roster.ErrUnknownSigner) {
		err = n.reconcile(ctx, from)
	}
	if err != nil && ctx.Err() == nil {
		n.log.Warn("ignored roster entries", "from", from.name, "reason", err)
	}
	return err == nil
}
