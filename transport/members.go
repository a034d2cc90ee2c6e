package transport

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

// These read as part of the messages that wrap them.
var (
	errUnknownHost = errors.New("no host")
	ErrRevoked     = errors.New("was revoked or has left the fleet")
	ErrNotAdmin    = errors.New("is not an admin")
)

// A Member is a host as the roster has it. Key and Tags must not be changed.
type Member struct {
	Name                      string
	Key                       ed25519.PublicKey
	Admin, Listening, Metered bool
	Address                   string
	Tags                      []string
}

func memberOf(h *roster.Host) Member {
	return Member{h.Name, h.Key[:], h.Admin, h.Listening(), h.Metered, h.Address, h.Tags}
}

// Self returns this host.
func (n *Node) Self() Member { return memberOf(n.fleet.Load().self) }

// Revoked reports whether this host has learnt that it is a member no longer.
func (n *Node) Revoked() bool { return n.fleet.Load().Host(n.key) == nil }

// Members returns the fleet's hosts, sorted by name.
func (n *Node) Members() []Member {
	hosts := n.fleet.Load().Members()
	members := make([]Member, len(hosts))
	for i, host := range hosts {
		members[i] = memberOf(host)
	}
	return members
}

// Member returns the host with a name. If it was one and is no longer, the error is ErrRevoked.
func (n *Node) Member(name string) (Member, error) {
	members := n.fleet.Load().Roster
	if host := members.Named(name); host != nil {
		return memberOf(host), nil
	}
	return Member{}, absence(members, name)
}

// absence says why no member has a name.
func absence(members *roster.Roster, name string) error {
	if len(members.Bearers(name)) > 0 {
		return fmt.Errorf("%s %w", name, ErrRevoked)
	}
	var names []string
	for _, host := range members.Members() {
		names = append(names, host.Name)
	}
	return fmt.Errorf("%w %.70q%s", errUnknownHost, name, Suggest(name, names))
}

// Select returns the hosts in a list such as "hq,tag:shop", each once, in the
// order given. A tag that no host has is an error.
func (n *Node) Select(hosts string) ([]Member, error) {
	members := n.fleet.Load().Roster
	var chosen []Member
	seen := map[*roster.Host]bool{}
	for item := range strings.SplitSeq(hosts, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		matches, err := match(members, item)
		if err != nil {
			return nil, err
		}
		for _, host := range matches {
			if !seen[host] {
				seen[host] = true
				chosen = append(chosen, memberOf(host))
			}
		}
	}
	if len(chosen) == 0 {
		return nil, errors.New("the list of hosts is empty; give names or tags, such as hq,tag:shop")
	}
	return chosen, nil
}

func match(members *roster.Roster, item string) ([]*roster.Host, error) {
	tag, isTag := strings.CutPrefix(item, "tag:")
	if !isTag {
		if host := members.Named(item); host != nil {
			return []*roster.Host{host}, nil
		}
		return nil, absence(members, item)
	}
	var tagged []*roster.Host
	var known []string
	for _, host := range members.Members() {
		known = append(known, host.Tags...)
		if slices.Contains(host.Tags, tag) {
			tagged = append(tagged, host)
		}
	}
	if len(tagged) == 0 {
		return nil, fmt.Errorf("%w has the tag %.70q%s", errUnknownHost, tag, Suggest(tag, known))
	}
	return tagged, nil
}

func (n *Node) checkAdmin(members *roster.Roster, deed string) error {
	self := members.Host(n.key)
	if self == nil {
		return n.dismissed()
	}
	if self.Admin {
		return nil
	}
	var admins []string
	for _, host := range members.Members() {
		if host.Admin {
			admins = append(admins, host.Name)
		}
	}
	return fmt.Errorf("%s %w, so it may not %s; do that on %s", n.name, ErrNotAdmin, deed, strings.Join(admins, " or "))
}

func (n *Node) dismissed() error { return fmt.Errorf("this host, %s, %w", n.name, ErrRevoked) }

// Tag adds tags to a host, and removes those written with a leading "-".
func (n *Node) Tag(host string, tags ...string) error {
	return n.amend(func(members *roster.Roster) ([]roster.Entry, error) {
		if err := n.checkAdmin(members, "tag hosts"); err != nil {
			return nil, err
		}
		target := members.Named(host)
		if target == nil {
			return nil, absence(members, host)
		}
		return []roster.Entry{{Kind: roster.Tag, Host: target.Key, Tags: tags}}, nil
	})
}

// Revoke removes a host from the fleet for good, and cuts its links.
func (n *Node) Revoke(host string) error {
	return n.amend(func(members *roster.Roster) ([]roster.Entry, error) {
		if err := n.checkAdmin(members, "revoke hosts"); err != nil {
			return nil, err
		}
		target := members.Named(host)
		switch {
		case target == nil:
			return nil, absence(members, host)
		case target.Key == n.key:
			return nil, fmt.Errorf("%s cannot revoke itself; use hostd leave", host)
		}
		return revocations(members, host), checkDispensable(members, target)
	})
}

// revocations covers a second host that was given the same name, which would
// otherwise inherit it.
func revocations(members *roster.Roster, name string) []roster.Entry {
	var entries []roster.Entry
	for _, host := range members.Bearers(name) {
		if !host.Revoked {
			entries = append(entries, roster.Entry{Kind: roster.Revoke, Host: host.Key})
		}
	}
	return entries
}

// checkDispensable refuses to strand the other hosts.
func checkDispensable(members *roster.Roster, leaver *roster.Host) error {
	var others, admins, listeners int
	for _, host := range members.Members() {
		if host.Key == leaver.Key {
			continue
		}
		others++
		if host.Admin {
			admins++
		}
		if host.Listening() {
			listeners++
		}
	}
	switch {
	case others > 0 && admins == 0:
		return fmt.Errorf("%s is the fleet's only admin; first enrol another with hostd invite --admin", leaver.Name)
	case others > 0 && listeners == 0:
		return fmt.Errorf("%s is the fleet's only listening host; first enrol another with hostd join --listen", leaver.Name)
	}
	return nil
}

// MayLeave fails if the fleet could not go on without this host.
func (n *Node) MayLeave() error {
	if n.Revoked() {
		return nil
	}
	fleet := n.fleet.Load()
	return checkDispensable(fleet.Roster, fleet.self)
}

// Leave removes this host from the fleet. It fails, changing nothing, unless a
// listening host can be told.
func (n *Node) Leave(ctx context.Context) error {
	if err := n.MayLeave(); err != nil || n.Revoked() {
		return err
	}
	alone := len(n.fleet.Load().Members()) == 1
	if !alone {
		witness, err := n.firstToAnswer(ctx, n.relayCandidates())
		if err == nil {
			// Entries of this host that the farewell does not list would be void.
			err = n.reconcile(ctx, witness)
		}
		if err != nil {
			return fmt.Errorf("no host could be told, so %s has not left; try again, or have an admin revoke it: %w", n.name, err)
		}
		n.handOver(ctx)
	}
	farewell := n.fleet.Load().Sign(n.private, n.now(), roster.Entry{Kind: roster.Revoke, Host: n.key})
	var confirmed atomic.Bool
	each(n.overlayLinks(), func(l *link) {
		// A host answers by cutting the link.
		if _, err := call[nothing](ctx, l, entriesService, farewell); err == nil || errors.Is(err, errCutOff) {
			confirmed.Store(true)
		}
	})
	if !alone && !confirmed.Load() && !n.Revoked() {
		return errors.New("no host confirmed that this one has left; run hostd leave again")
	}
	_, err := n.absorb(farewell)
	return err
}

// Declare sets a key for the whole fleet. An empty value deletes it.
func (n *Node) Declare(key string, value []byte) error {
	return n.amend(func(members *roster.Roster) ([]roster.Entry, error) {
		if err := n.checkAdmin(members, "make declarations"); err != nil {
			return nil, err
		}
		return []roster.Entry{{Kind: roster.Declare, Name: key, Value: value}}, nil
	})
}

// Declarations returns the declared keys that start with prefix, whole, with their values.
func (n *Node) Declarations(prefix string) map[string][]byte {
	found := map[string][]byte{}
	for key, value := range n.fleet.Load().Declarations() {
		if strings.HasPrefix(key, prefix) {
			found[key] = bytes.Clone(value)
		}
	}
	return found
}
