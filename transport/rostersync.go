package transport

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/transport/can"
	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

const (
	// How long a change waits for the online hosts to confirm it.
	spreadPatience = 2 * time.Second
	// Two copies of one host at different addresses would otherwise correct each
	// other, and grow the roster, for ever.
	maxMovesPerRun = 3
)

// A fleet is an immutable roster with the zones that follow from it.
type fleet struct {
	*roster.Roster
	space *can.Space[roster.Key]
	self  *roster.Host // as last listed
}

func (f *fleet) with(members *roster.Roster) *fleet {
	next := &fleet{members, f.space, f.self}
	if self := members.Enrolled(f.self.Key); self != nil {
		next.self = self
	}
	if f.space == nil || !slices.Equal(members.History(), f.History()) {
		next.space = can.Replay(members.History())
	}
	return next
}

// amend signs the entries that draft returns, stores them, and tells the fleet.
func (n *Node) amend(draft func(*roster.Roster) ([]roster.Entry, error)) error {
	signed, err := n.author(draft)
	if err == nil && len(signed) > 0 {
		n.flood(signed)
	}
	return err
}

func (n *Node) author(draft func(*roster.Roster) ([]roster.Entry, error)) ([]roster.Signed, error) {
	n.rosterMu.Lock()
	defer n.rosterMu.Unlock()
	members := n.fleet.Load().Roster
	entries, err := draft(members)
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	members, added, err := members.Merge(members.Sign(n.private, n.now(), entries...))
	if err != nil {
		return nil, err
	}
	if err := n.rosterLog.Append(added, true); err != nil {
		return nil, fmt.Errorf("cannot save the roster: %w", err)
	}
	n.adopt(members)
	return added, nil
}

// absorb merges others' entries and returns the new ones.
func (n *Node) absorb(entries []roster.Signed) ([]roster.Signed, error) {
	n.rosterMu.Lock()
	defer n.rosterMu.Unlock()
	before := n.fleet.Load().Roster
	members, added, fault := before.Merge(entries)
	if len(added) == 0 {
		return nil, fault
	}
	// Anything else that a power cut loses is simply learnt again.
	revokes := slices.ContainsFunc(before.Members(), func(h *roster.Host) bool { return members.Host(h.Key) == nil })
	// A full disk must not keep a revoked host in.
	n.unsaved = append(n.unsaved, added...)
	if err := n.rosterLog.Append(n.unsaved, revokes); err != nil {
		n.log.Error("cannot save the roster", "error", err)
	} else {
		n.unsaved = nil
	}
	n.adopt(members)
	return added, fault
}

// adopt makes members the roster. The caller holds rosterMu.
func (n *Node) adopt(members *roster.Roster) {
	before := n.fleet.Load()
	after := before.with(members)
	n.fleet.Store(after)
	n.records.Prune(members)
	if after.space != before.space {
		n.rezone(before.space, after.space)
	}
	dismissed := members.Host(n.key) == nil
	if dismissed && before.Host(n.key) != nil {
		n.log.Error("this host is no longer a member of the fleet")
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	for key, p := range n.peers {
		host := members.Host(key)
		if dismissed || host == nil {
			for _, l := range p.links {
				if dismissed {
					l.close(codeGoodbye, n.dismissed())
				} else {
					l.close(codeRevoked, fmt.Errorf("it %w", ErrRevoked))
				}
			}
		} else if old := before.Host(key); old != nil && old.Address != host.Address {
			p.wake()
		}
	}
	n.survey()
	n.changed.fire()
}

// correctAddress publishes where this host listens, if the roster says otherwise.
// That happens after its configuration changes, and again if a host restored from
// a backup then hears of a later move.
func (n *Node) correctAddress() ([]roster.Signed, error) {
	return n.author(func(members *roster.Roster) ([]roster.Entry, error) {
		self := members.Host(n.key)
		if self == nil || self.Address == n.config.address() && self.Metered == n.config.Metered || n.moves == maxMovesPerRun {
			return nil, nil
		}
		n.moves++
		return []roster.Entry{{Kind: roster.Move, Host: n.key, Address: n.config.address(), Metered: n.config.Metered}}, nil
	})
}

// SyncRoster returns once this host and another have each other's roster entries.
func (n *Node) SyncRoster(ctx context.Context, host string) error {
	target, err := n.resolve(ctx, host)
	if err != nil || target.Key == n.key {
		return err
	}
	l, err := n.connect(ctx, target)
	if err != nil {
		return unreachable(host, err)
	}
	return n.reconcile(ctx, l)
}

// A rosterOffer carries entries that the receiver lacks, and names all that the sender has.
type rosterOffer struct {
	Entries []roster.Signed
	Has     []roster.Hash
}

// reconcile takes one round trip if the rosters are equal, and two if not.
func (n *Node) reconcile(ctx context.Context, l *link) error {
	theirs, err := call[[]roster.Hash](ctx, l, digestService, n.fleet.Load().Digest())
	if err != nil || len(theirs) == 0 {
		return err
	}
	members := n.fleet.Load()
	missing, err := call[[]roster.Signed](ctx, l, offerService, rosterOffer{members.Except(theirs), members.Hashes()})
	if err != nil {
		return err
	}
	return n.learn(missing, l.key)
}

func (n *Node) serveDigest(_ context.Context, _ *link, digest roster.Hash) []roster.Hash {
	if members := n.fleet.Load(); members.Digest() != digest {
		return members.Hashes()
	}
	return nil
}

func (n *Node) serveOffer(_ context.Context, from *link, offer rosterOffer) []roster.Signed {
	if err := n.learn(offer.Entries, from.key); err != nil {
		n.log.Warn("ignored roster entries", "from", from.name, "reason", err)
	}
	return n.fleet.Load().Except(offer.Has)
}

// resolve finds a member by name. An unknown name may be that of a host that
// joined a moment ago, so it first asks a few linked hosts.
func (n *Node) resolve(ctx context.Context, name string) (*roster.Host, error) {
	if host := n.fleet.Load().Named(name); host != nil {
		return host, nil
	}
	if len(n.fleet.Load().Bearers(name)) == 0 {
		ctx, cancel := context.WithTimeout(ctx, spreadPatience)
		defer cancel()
		links := n.overlayLinks()
		each(links[:min(len(links), can.Copies)], func(l *link) { _ = n.reconcile(ctx, l) })
	}
	members := n.fleet.Load().Roster
	if host := members.Named(name); host != nil {
		return host, nil
	}
	return nil, absence(members, name)
}
