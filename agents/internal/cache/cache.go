// Package cache is the paper's matcher and query table: what has been asked,
// how often, and the results, each used again only once its sites confirm
// that their data is unchanged. Results are opaque; it knows no SQL.
package cache

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sojourn-agents/sojourn/runtime"
)

const (
	defaultSize = 64 << 20
	minSize     = 64 << 10
	savePeriod  = time.Second
)

// Config is the [cache] table of hostd.toml. The zero value is the default.
type Config struct {
	Off  bool         `toml:"off"`
	Size runtime.Size `toml:"size"`
}

// A Cache is a runtime.Module. A host whose own cache is off still confirms
// its version to others.
type Cache struct {
	*Table
	Flights
	demand       demand
	config       Config
	host         *runtime.Host
	hits, misses atomic.Uint64
}

// New returns a cache to install in one host.
func New(c Config) *Cache {
	return &Cache{config: c, demand: demand{unreported: map[Key]asking{}, heated: make(chan struct{}, 1)}}
}

// Install loads the query table.
func (c *Cache) Install(h *runtime.Host) error {
	size := cmp.Or(c.config.Size, defaultSize)
	if size < minSize {
		return fmt.Errorf("cache.size is %v; give at least %v, or set cache.off", size, runtime.Size(minSize))
	}
	c.host = h
	c.Table = openTable(h.Shelf("cache"), int64(size), time.Now)
	h.Node().Handle(versionService, c.serveVersion)
	h.Node().Handle(confirmService, c.serveConfirm)
	h.Node().Handle(demandService, c.serveDemand)
	h.Go(func(ctx context.Context) { every(ctx, savePeriod, c.save) })
	h.Go(func(ctx context.Context) { every(ctx, reportPeriod, func() { c.report(ctx) }) })
	return nil
}

// Close writes what is still only in memory.
func (c *Cache) Close() error {
	c.flush()
	return nil
}

func every(ctx context.Context, period time.Duration, fn func()) {
	for tick := time.Tick(period); ; {
		select {
		case <-tick:
			fn()
		case <-ctx.Done():
			return
		}
	}
}

// Off reports whether this host is set to keep nothing.
func (c *Cache) Off() bool { return c.config.Off }

// Hit notes that the result held has answered someone.
func (c *Cache) Hit(key Key) {
	c.hits.Add(1)
	c.countHit(key)
}

// Miss notes that a query or a subquery has to be run.
func (c *Cache) Miss() { c.misses.Add(1) }

// Stats counts look-ups, of queries and subqueries, since the host started.
type Stats struct {
	Hits, Misses uint64
	Rows         int
	Bytes        int64
}

// Stats returns the counters.
func (c *Cache) Stats() Stats {
	rows, size := c.Size()
	return Stats{c.hits.Load(), c.misses.Load(), rows, size}
}
