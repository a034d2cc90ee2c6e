package transport

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/directory"
)

const (
	maxDropped = 256
	// Records are published afresh, and compared with neighbours, this often, in
	// case every keeper that had one has been lost.
	refreshInterval        = 15 * time.Minute
	meteredRefreshInterval = 12 * time.Hour
	retryInterval          = 10 * time.Second
)

// publication is what this host wants the directory to say of it.
type publication struct {
	due  bell
	turn chan struct{} // held while publishing

	mu     sync.Mutex
	wanted map[directory.ID]directory.Content
	stale  map[directory.ID]bool // the directory may not say so yet
}

// want reports whether content is news.
func (p *publication) want(id directory.ID, content directory.Content) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	former, known := p.wanted[id]
	news := !known || !former.Equal(content)
	if news {
		p.wanted[id], p.stale[id] = content, true
	}
	if len(p.stale) > 0 {
		p.due.ring()
	}
	return news
}

func (p *publication) content(id directory.ID) (directory.Content, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	content, ok := p.wanted[id]
	return content, ok
}

func (p *publication) renew(id directory.ID) {
	p.markStale(id)
	p.due.ring()
}

func (p *publication) markStale(id directory.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, ok := p.wanted[id]; ok {
		p.stale[id] = true
	}
}

// take returns the records to publish now: the stale ones, or all.
func (p *publication) take(all bool) []directory.ID {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer clear(p.stale)
	if all {
		return slices.Collect(maps.Keys(p.wanted))
	}
	return slices.Collect(maps.Keys(p.stale))
}

func (n *Node) own(kind directory.Kind) directory.ID { return directory.ID{Owner: n.key, Kind: kind} }

// PublishTables tells the directory which tables this host has. If they have
// changed it waits briefly for that; an offline host publishes when it returns.
func (n *Node) PublishTables(names []string) {
	tables := make([]string, len(names))
	for i, name := range names {
		tables[i] = foldTable(name)
	}
	slices.Sort(tables)
	if n.publication.want(n.own(directory.Tables), directory.Content{Tables: slices.Compact(tables)}) {
		n.publishBriefly()
	}
}

// Publish is like PublishTables for a value of under 1 MiB that Lookup finds by
// this host's name and topic.
func (n *Node) Publish(topic string, value []byte) {
	if n.publication.want(directory.ID{Owner: n.key, Kind: directory.Note, Topic: topic}, directory.Content{Value: bytes.Clone(value)}) {
		n.publishBriefly()
	}
}

func (n *Node) publishBriefly() {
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
	refresh := time.NewTicker(interval)
	defer refresh.Stop()
	for {
		var retry <-chan time.Time
		changed := n.changed.next()
		if n.publish(ctx) {
			changed = nil
		} else {
			retry = time.After(max(retryInterval, interval/100))
		}
		select {
		case <-ctx.Done():
			return
		case <-n.publication.due:
		case <-changed:
		case <-retry:
		case <-refresh.C:
			for _, id := range n.publication.take(true) {
				n.publication.markStale(id)
			}
			n.courier.askNeighbours()
		}
	}
}

// publish reports whether it brought the directory up to date with this host.
func (n *Node) publish(ctx context.Context) bool {
	select {
	case n.publication.turn <- struct{}{}:
		defer func() { <-n.publication.turn }()
	case <-ctx.Done():
		return false
	}
	var failed atomic.Bool
	each(n.publication.take(false), func(id directory.ID) {
		if !n.publishRecord(ctx, id) {
			n.publication.markStale(id)
			failed.Store(true)
		}
	})
	if ctx.Err() != nil {
		n.publication.due.ring() // for someone with more patience
	}
	return !failed.Load()
}

func (n *Node) publishRecord(ctx context.Context, id directory.ID) bool {
	relay := n.relayLink()
	if relay == nil && !n.listening() {
		return false
	}
	// A host restored from a backup learns here which version it has to outdo.
	_, kept, fetchErr := n.fetch(ctx, n.name, id)
	content, _ := n.publication.content(id)
	signed, changed := n.revise(id, content)
	// A list of tables has other keepers too, who were not asked.
	if signed.Body == nil || kept && !changed && id.Kind != directory.Tables {
		return fetchErr == nil
	}
	records := []directory.Signed{signed}
	if err := n.store(records, nil); err != nil {
		n.log.Error("cannot publish", "topic", id.Topic, "error", err)
		return true
	}
	if relay == nil {
		n.dispatch(ctx, id)
	} else if _, err := call[nothing](ctx, relay, registerService, registration{id, records}); err != nil {
		return false
	}
	return fetchErr == nil
}

// revise returns this host's record with the given content: the one held if that
// has it, or else a newer one. Nothing needs no record.
func (n *Node) revise(id directory.ID, content directory.Content) (signed directory.Signed, changed bool) {
	// The time only helps a restored host that cannot yet see its earlier records.
	version := uint64(max(1, n.now().UnixMicro()))
	held := n.records.Get(id)
	switch {
	case held == nil && content.Equal(directory.Content{}):
		return signed, false
	case held == nil:
	case held.Equal(content):
		return held.Signed, false
	default:
		version = max(version, held.Version+1)
		dropped := slices.DeleteFunc(slices.Concat(held.Tables, held.Dropped), func(table string) bool {
			_, has := slices.BinarySearch(content.Tables, table)
			return has
		})
		content.Dropped = dropped[:min(len(dropped), max(maxDropped, len(held.Tables)))]
	}
	return directory.Sign(n.private, directory.Stamp{ID: id, Version: version}, content), true
}

type registration struct {
	ID      directory.ID
	Records []directory.Signed
}

// serveRegister takes a visitor's record, and reports it to the visitor's home
// and the record's other keepers.
func (n *Node) serveRegister(ctx context.Context, visitor *link, r registration) nothing {
	if n.listening() && r.ID.Owner == visitor.key && n.storeFrom(ctx, r.Records, visitor) == nil {
		n.dispatch(ctx, r.ID)
	}
	return nothing{}
}
