package transport

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/can"
	"github.com/sojourn-agents/sojourn/transport/internal/directory"
	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

const (
	maxDropped = 256
	// Records are published afresh, and compared with neighbours, this often, in
	// case every keeper that had one has been lost.
	refreshInterval        = 15 * time.Minute
	meteredRefreshInterval = 12 * time.Hour
	retryInterval          = 10 * time.Second
	courierWidth           = 16
)

// publication is the state of this host's own records.
type publication struct {
	tables atomic.Pointer[[]string] // nil until the host has said
	stale  atomic.Bool
	due    bell
	turn   chan struct{} // held while publishing
}

func (p *publication) renew() {
	p.stale.Store(true)
	p.due.ring()
}

// PublishTables tells the directory which tables this host has. If they have
// changed it waits briefly for that; an offline host publishes when it returns.
func (n *Node) PublishTables(names []string) {
	tables := make([]string, len(names))
	for i, name := range names {
		tables[i] = foldTable(name)
	}
	slices.Sort(tables)
	tables = slices.Compact(tables)
	if former := n.publication.tables.Swap(&tables); former != nil && slices.Equal(*former, tables) {
		return
	}
	n.publication.renew()
	select {
	case <-n.started:
		ctx, cancel := context.WithTimeout(n.ctx, spreadPatience)
		defer cancel()
		n.publish(ctx)
	default:
	}
}

func (n *Node) keepPublished(ctx context.Context) {
	interval := refreshInterval
	if n.config.Metered {
		interval = meteredRefreshInterval
	}
	for {
		var retry <-chan time.Time
		if n.publication.stale.Load() {
			retry = time.After(max(retryInterval, interval/100))
		}
		select {
		case <-ctx.Done():
			return
		case <-n.publication.due:
		case <-retry:
		case <-time.After(interval):
			n.publication.stale.Store(true)
			n.courier.rezoned.Store(true)
			n.courier.due.ring()
		}
		n.publish(ctx)
	}
}

// publish brings the directory up to date with this host.
func (n *Node) publish(ctx context.Context) {
	select {
	case n.publication.turn <- struct{}{}:
		defer func() { <-n.publication.turn }()
	case <-ctx.Done():
		return
	}
	if n.publication.stale.Swap(false) && !n.tryPublish(ctx) {
		n.publication.stale.Store(true)
		if ctx.Err() != nil {
			n.publication.due.ring()
		}
	}
}

func (n *Node) tryPublish(ctx context.Context) bool {
	relay := n.relayLink()
	if relay == nil && !n.listening() {
		return false
	}
	// A host restored from a backup learns here which versions it has to outdo.
	_, homeErr := n.lookUp(ctx, errand{Point: directory.HostPoint(n.name)})
	var records []directory.Signed
	if tables := n.publication.tables.Load(); tables != nil {
		if signed, _ := n.revise(directory.Tables, directory.Content{Tables: *tables}); signed.Body != nil {
			records = append(records, signed)
		}
	}
	if relay != nil {
		signed, _ := n.revise(directory.Location, directory.Content{Relay: relay.name})
		records = append(records, signed)
	}
	if err := n.store(records, nil); err != nil {
		n.log.Error("cannot publish this host's tables", "error", err)
		return true
	}
	if relay == nil {
		n.dispatch(ctx, n.key)
	} else if _, err := call[nothing](ctx, relay, registerService, records); err != nil {
		return false
	}
	return homeErr == nil
}

// revise returns this host's record with the given content: the one held if that
// has it, or else a newer one. Nothing needs no record.
func (n *Node) revise(kind directory.Kind, content directory.Content) (signed directory.Signed, changed bool) {
	// The time only helps a restored host that cannot yet see its earlier records.
	version := uint64(max(1, n.now().UnixMicro()))
	held := n.records.Get(directory.ID{Owner: n.key, Kind: kind})
	switch {
	case held == nil && content.Equal(directory.Content{}):
		return signed, false
	case held == nil:
	case held.Content.Equal(content):
		return held.Signed, false
	default:
		version = max(version, held.Version+1)
		dropped := slices.DeleteFunc(slices.Concat(held.Tables, held.Dropped), func(table string) bool {
			_, has := slices.BinarySearch(content.Tables, table)
			return has
		})
		content.Dropped = dropped[:min(len(dropped), max(maxDropped, len(held.Tables)))]
	}
	return directory.Sign(n.private, kind, version, content), true
}

// serveRegister takes a visitor's records, and reports them to its home and to
// the keepers of its tables.
func (n *Node) serveRegister(ctx context.Context, visitor *link, records []directory.Signed) nothing {
	if n.listening() && n.storeFrom(ctx, records, visitor) == nil {
		n.dispatch(ctx, visitor.key)
	}
	return nothing{}
}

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

// dispatch sends a host's records to all their points.
func (n *Node) dispatch(ctx context.Context, owner roster.Key) {
	var parcels []parcel
	for _, r := range n.records.Where(func(r *directory.Record) bool { return r.ID.Owner == owner }) {
		for _, p := range r.Points {
			n.courier.add(r, p)
			parcels = append(parcels, parcel{r.ID, p})
		}
	}
	if !n.deliver(ctx, parcels) {
		n.courier.due.ring()
	}
}

// rezone sends on the records whose points this host kept and keeps no longer.
func (n *Node) rezone(before, after *can.Space[roster.Key]) {
	if !n.listening() {
		return
	}
	for _, r := range n.records.Where(func(r *directory.Record) bool { return r.ID.Kind != directory.Links }) {
		for _, p := range r.Points {
			if slices.Contains(before.Keepers(p), n.key) && !slices.Contains(after.Keepers(p), n.key) {
				n.courier.add(r, p)
			}
		}
	}
	n.courier.rezoned.Store(true)
	n.courier.due.ring()
}

// handOver gives everything that this host keeps to the other keepers, before it leaves.
func (n *Node) handOver(ctx context.Context) {
	if !n.listening() {
		return
	}
	records := directory.Pack(n.records.Where(func(r *directory.Record) bool { return r.ID.Kind != directory.Links }))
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
