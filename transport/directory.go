package transport

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/transport/can"
	"github.com/sojourn-agents/sojourn/transport/internal/directory"
	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

const (
	maxHops = 32
	// How long a keeper waits for the others before it answers alone.
	keeperPatience = 2 * time.Second
)

type (
	// An errand travels the CAN to a keeper of Point. It leaves Records there, or
	// asks for the holders of Table, or asks for a newer version of Have.
	errand struct {
		Point   can.Point
		Table   string
		Have    directory.Stamp
		Records []directory.Signed
		Visited []roster.Key
	}
	finding struct {
		Done    bool
		Holders []string
		Version uint64
		Newer   []directory.Signed
	}
	// A comparison gives a host Records, and asks for what is newer than Has and
	// what else lies within Scope.
	comparison struct {
		Records []directory.Signed
		Scope   scope
		Point   can.Point
		Has     []directory.Stamp
		Roster  roster.Hash // with scopeKept, whose meaning depends on the zones
	}
	scope uint8
)

const (
	scopeNone  scope = iota
	scopePoint       // the records at Point
	scopeKept        // all that the asker should keep
)

// Holders returns the hosts that have published a table, online or not, sorted.
func (n *Node) Holders(ctx context.Context, table string) ([]string, error) {
	table = foldTable(table)
	if table == "" {
		return nil, nil
	}
	found, err := n.lookUp(ctx, errand{Point: directory.TablePoint(table), Table: table})
	if err != nil {
		return nil, fmt.Errorf("cannot look up who holds %s: %w", table, err)
	}
	members := n.fleet.Load()
	holders := slices.DeleteFunc(found.Holders, func(name string) bool { return members.Named(name) == nil })
	// This host knows its own tables better than the directory does.
	if own, ok := n.publication.content(n.own(directory.Tables)); ok {
		holders = slices.DeleteFunc(holders, func(name string) bool { return name == n.name })
		if slices.Contains(own.Tables, table) {
			holders = append(holders, n.name)
		}
	}
	slices.Sort(holders)
	return slices.Compact(holders), nil
}

// foldTable ignores the case of ASCII letters, as SQL does.
func foldTable(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, name)
}

// Lookup returns what a host last gave Publish for a topic, or nil. The host
// need not be online.
func (n *Node) Lookup(ctx context.Context, host, topic string) ([]byte, error) {
	owner, err := n.resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	id := directory.ID{Owner: owner.Key, Kind: directory.Note, Topic: topic}
	if own, ok := n.publication.content(id); ok {
		return bytes.Clone(own.Value), nil
	}
	r, _, err := n.fetch(ctx, host, id)
	if err != nil {
		return nil, fmt.Errorf("cannot look up the %s of %s: %w", topic, host, err)
	} else if r == nil {
		return nil, nil
	}
	return bytes.Clone(r.Value), nil
}

// fetch returns the newest version of a record, or nil, and whether its keepers
// have that version. With an error it returns the one that this host had.
func (n *Node) fetch(ctx context.Context, owner string, id directory.ID) (r *directory.Record, kept bool, err error) {
	have := directory.Stamp{ID: id}
	if r = n.records.Get(id); r != nil {
		have = r.Stamp
	}
	found, err := n.lookUp(ctx, errand{Point: id.Point(owner), Have: have})
	if err == nil {
		err = n.store(found.Newer, nil)
	}
	r = n.records.Get(id)
	return r, r != nil && r.Version == found.Version, err
}

// lookUp runs an errand from this host.
func (n *Node) lookUp(ctx context.Context, e errand) (found finding, err error) {
	if n.listening() {
		found = n.serveRoute(ctx, nil, e)
	} else if relay := n.relayLink(); relay == nil {
		return found, errDetached
	} else if found, err = call[finding](ctx, relay, routeService, e); err != nil {
		return found, err
	}
	if !found.Done {
		members := n.fleet.Load()
		return found, cmp.Or(context.Cause(ctx), fmt.Errorf("that part of the directory is kept by %s, and none of them can be reached",
			strings.Join(members.names(members.space.Keepers(e.Point)), ", ")))
	}
	return found, nil
}

func (n *Node) serveRoute(ctx context.Context, from *link, e errand) (found finding) {
	members := n.fleet.Load()
	if keepers := members.space.Keepers(e.Point); slices.Contains(keepers, n.key) {
		return n.runErrand(ctx, from, e, keepers)
	}
	if len(e.Visited) >= maxHops {
		return found
	}
	e.Visited = append(e.Visited, n.key)
	var links []roster.Key
	for _, l := range n.overlayLinks() {
		links = append(links, l.key)
	}
	grey := func(key roster.Key) bool { return slices.Contains(e.Visited, key) || !n.isOnline(key) }
	members.space.Forward(n.key, e.Point, links, grey, func(next roster.Key) bool {
		l, err := n.connect(ctx, members.Enrolled(next))
		if err == nil {
			found, err = call[finding](ctx, l, routeService, e)
		}
		// A host that answers "not found" has tried every way on from there.
		return err == nil || ctx.Err() != nil
	})
	return found
}

func (n *Node) isOnline(key roster.Key) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.peer(key).online
}

// runErrand consults the other keepers, because this one may have only just
// taken the zone or come back.
func (n *Node) runErrand(ctx context.Context, from *link, e errand, keepers []roster.Key) finding {
	atPoint := func(r *directory.Record) bool { return r.At(e.Point) }
	question := comparison{Records: e.Records}
	if len(e.Records) == 0 {
		question = comparison{Scope: scopePoint, Point: e.Point, Has: directory.Stamps(n.records.Where(atPoint))}
	} else if n.storeFrom(ctx, e.Records, from) != nil {
		return finding{}
	}
	members := n.fleet.Load()
	timed, cancel := context.WithTimeout(ctx, keeperPatience)
	defer cancel()
	each(keepers, func(key roster.Key) {
		if host := members.Host(key); host != nil && key != n.key && n.isOnline(key) {
			if l, err := n.connect(timed, host); err == nil {
				n.compare(timed, l, question)
			}
		}
	})

	found := finding{Done: true}
	if e.Table != "" {
		for _, r := range n.records.Where(atPoint) {
			if owner := n.fleet.Load().Host(r.ID.Owner); owner != nil && slices.Contains(r.Tables, e.Table) {
				found.Holders = append(found.Holders, owner.Name)
			}
		}
	} else if r := n.records.Get(e.Have.ID); r != nil {
		if found.Version = r.Version; r.Version > e.Have.Version {
			found.Newer = []directory.Signed{r.Signed}
		}
	}
	return found
}

// repair fetches from a listening host whatever this one should keep and lacks.
func (n *Node) repair(ctx context.Context, l *link) {
	// One at a time, or each link of a host that has just started would bring it everything.
	select {
	case n.repairing <- struct{}{}:
		defer func() { <-n.repairing }()
	case <-time.After(slowCall):
	}
	has := directory.Stamps(n.records.Where(func(*directory.Record) bool { return true }))
	n.compare(ctx, l, comparison{Scope: scopeKept, Has: has, Roster: n.fleet.Load().Digest()})
}

// compare leaves a failure for the next comparison to make up.
func (n *Node) compare(ctx context.Context, l *link, question comparison) {
	if missing, err := call[[]directory.Signed](ctx, l, compareService, question); err == nil {
		_ = n.storeFrom(ctx, missing, l)
	}
}

func (n *Node) serveCompare(ctx context.Context, from *link, c comparison) []directory.Signed {
	_ = n.storeFrom(ctx, c.Records, from) // it logs what it refuses
	switch c.Scope {
	case scopePoint:
		return directory.Pack(n.records.Missing(c.Has, func(r *directory.Record) bool { return r.At(c.Point) }))
	case scopeKept:
		if c.Roster != n.fleet.Load().Digest() && n.reconcile(ctx, from) != nil {
			return nil
		}
		space := n.fleet.Load().space
		return directory.Pack(n.records.Missing(c.Has, func(r *directory.Record) bool { return r.KeptBy(space, from.key) }))
	}
	return nil
}

// storeFrom is store for records whose owners only the sender may know yet.
func (n *Node) storeFrom(ctx context.Context, batch []directory.Signed, from *link) error {
	err := n.store(batch, from)
	if errors.Is(err, directory.ErrUnknownOwner) && from != nil {
		if err := n.reconcile(ctx, from); err != nil {
			return err
		}
		err = n.store(batch, from)
	}
	if err != nil && from != nil {
		n.log.Warn("ignored directory records", "from", from.name, "reason", err)
	}
	return err
}

// store keeps the newer records of a batch and passes them on.
func (n *Node) store(batch []directory.Signed, from *link) error {
	added, err := n.records.Merge(n.fleet.Load().Roster, batch)
	if len(added) == 0 {
		return err
	}
	links := false
	for _, r := range added {
		if r.ID.Kind == directory.Links {
			links = true
			continue
		}
		n.unwritten.ring()
		if r.ID.Owner == n.key && from != nil {
			n.publication.renew(r.ID) // it is from before a restore
		}
	}
	if n.listening() {
		n.gossip(added, from)
	}
	if links {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.survey()
	}
	return err
}
