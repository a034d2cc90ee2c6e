package transport

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sojourn-agents/sojourn/transport/can"
	"github.com/sojourn-agents/sojourn/transport/internal/directory"
	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

// How many errands a delivery runs at a time.
const courierWidth = 16

// A parcel is a record that this host has yet to get to a point.
type parcel struct {
	ID    directory.ID
	Point can.Point
}

// The courier holds parcels until a keeper has taken them.
type courier struct {
	due     bell
	rezoned atomic.Bool // neighbours may have records that now belong here

	mu      sync.Mutex
	parcels map[parcel]uint64 // the version that is owed
}

func (c *courier) add(r *directory.Record, p can.Point) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.parcels[parcel{r.ID, p}] = r.Version
}

func (c *courier) askNeighbours() {
	c.rezoned.Store(true)
	c.due.ring()
}

func (c *courier) pending() []parcel {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.parcels))
}

func (c *courier) settle(p parcel, version uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.parcels[p] <= version {
		delete(c.parcels, p)
	}
}

// dispatch sends a record to all its points.
func (n *Node) dispatch(ctx context.Context, id directory.ID) {
	var parcels []parcel
	if r := n.records.Get(id); r != nil {
		for _, p := range r.Points {
			n.courier.add(r, p)
			parcels = append(parcels, parcel{r.ID, p})
		}
	}
	if !n.deliver(ctx, parcels) {
		n.courier.due.ring()
	}
}

// rezone sends on the records whose points this host kept and keeps no longer, and asks for
// those of any points that it has gained.
func (n *Node) rezone(before, after *can.Space[roster.Key]) {
	had, has := before.Kept(n.key), after.Kept(n.key)
	if slices.Equal(had, has) {
		return
	}
	for _, r := range n.records.Where(isLasting) {
		for _, p := range r.Points {
			if slices.Contains(before.Keepers(p), n.key) && !slices.Contains(after.Keepers(p), n.key) {
				n.courier.add(r, p)
			}
		}
	}
	isNew := func(zone can.Zone) bool { return !slices.ContainsFunc(had, zone.Within) }
	if slices.ContainsFunc(has, isNew) {
		n.courier.askNeighbours()
	}
}

// handOver gives everything that this host keeps to the other keepers, before it leaves.
func (n *Node) handOver(ctx context.Context) {
	if !n.listening() {
		return
	}
	records := directory.Pack(n.records.Where(isLasting))
	each(n.overlayLinks(), func(l *link) { n.compare(ctx, l, comparison{Records: records}) })
	n.deliver(ctx, n.courier.pending())
}

func (n *Node) keepDelivering(ctx context.Context) {
	for {
		changed := n.changed.next()
		if n.courier.rezoned.Swap(false) {
			each(n.overlayLinks(), func(l *link) { n.repair(ctx, l) })
		}
		var retry <-chan time.Time
		if n.deliver(ctx, n.courier.pending()) {
			changed = nil
		} else {
			retry = time.After(retryInterval)
		}
		select {
		case <-ctx.Done():
			return
		case <-n.courier.due:
		case <-changed:
		case <-retry:
		}
	}
}

// deliver runs an errand for each zone that parcels are bound for, and reports
// whether all arrived.
func (n *Node) deliver(ctx context.Context, parcels []parcel) bool {
	space := n.fleet.Load().space
	byZone := map[roster.Key][]parcel{}
	for _, p := range parcels {
		if keepers := space.Keepers(p.Point); len(keepers) > 0 {
			byZone[keepers[0]] = append(byZone[keepers[0]], p)
		}
	}
	var failed atomic.Bool
	turns := make(chan struct{}, courierWidth)
	each(slices.Collect(maps.Values(byZone)), func(parcels []parcel) {
		turns <- struct{}{}
		defer func() { <-turns }()
		e, versions := errand{Point: parcels[0].Point}, map[directory.ID]uint64{}
		for _, p := range parcels {
			if r := n.records.Get(p.ID); r == nil {
				versions[p.ID] = math.MaxUint64 // its owner has gone
			} else if versions[p.ID] == 0 {
				versions[p.ID], e.Records = r.Version, append(e.Records, r.Signed)
			}
		}
		if len(e.Records) > 0 && !n.serveRoute(ctx, nil, e).Done {
			failed.Store(true)
			return
		}
		for _, p := range parcels {
			n.courier.settle(p, versions[p.ID])
		}
	})
	if len(parcels) > 0 {
		n.unwritten.ring()
	}
	return !failed.Load()
}
