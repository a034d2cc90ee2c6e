package catalog

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

// What a host leaves in the directory, for the times when it cannot be asked.
const (
	schemaTopic = "catalog.schema/1"  // a description
	digestTopic = "catalog.digests/1" // the shapes, without columns, of which it is the primary
)

const (
	pollInterval = time.Second // for writes by other programs
	// A busy site spends at most one part in this many on its digests.
	publishShare = 20
	publishPause = 50 * time.Millisecond // the least, so that a burst of writes is one change
)

const (
	lookupTimeout = 5 * time.Second // outlasts a keeper's wait for another that has just died
	relayChange   = 5 * time.Second // from losing one to being attached to the next
)

type patienceKey struct{}

// Impatient shortens each of the catalog's waits for the directory to at most patience.
func Impatient(ctx context.Context, patience time.Duration) context.Context {
	return context.WithValue(ctx, patienceKey{}, patience)
}

func atMost(ctx context.Context, wait time.Duration) time.Duration {
	patience, _ := ctx.Value(patienceKey{}).(time.Duration)
	return min(wait, cmp.Or(patience, wait))
}

// published gives what a host last left in the directory, or nil if it left nothing.
func published[T any](ctx context.Context, c *Catalog, host, topic string) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, atMost(ctx, lookupTimeout))
	defer cancel()
	data, err := c.node.Lookup(ctx, host, topic)
	if err != nil || data == nil {
		return nil, err
	}
	value, err := wire.Unmarshal[T](data)
	return &value, err
}

// publishedDigests waits for the directory if it has only just gone out of reach, as it does when
// the primary was this host's relay too.
func (c *Catalog) publishedDigests(ctx context.Context, primary string) ([]shape, error) {
	for {
		digests, err := published[[]shape](ctx, c, primary, digestTopic)
		if err == nil {
			c.cutOffSince.Store(nil)
			return *cmp.Or(digests, new([]shape)), nil
		}
		c.cutOffSince.CompareAndSwap(nil, new(time.Now()))
		if since := c.cutOffSince.Load(); ctx.Err() != nil || since != nil && time.Since(*since) > atMost(ctx, relayChange) {
			return nil, err
		}
		time.Sleep(relayChange / 50)
	}
}

// publish keeps this host's records in the directory up to date.
func (c *Catalog) publish(ctx context.Context) {
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	var schemaVersion string
	for ctx.Err() == nil {
		changed := c.host.Site().Changed()
		schemaVersion = c.publishSchema(ctx, schemaVersion)
		select {
		case <-time.After(max(c.publishDigests(ctx)*publishShare, publishPause)):
		case <-ctx.Done():
		}
		select {
		case <-changed:
		case <-poll.C:
		case <-ctx.Done():
		}
	}
	// A last change to a primary would otherwise leave the outdated copies looking
	// right for as long as this host is down.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
	defer cancel()
	c.publishSchema(ctx, schemaVersion)
	c.publishDigests(ctx)
}

// publishSchema returns the version that the directory now has. What cannot be
// read now is tried again at the next poll.
func (c *Catalog) publishSchema(ctx context.Context, published string) string {
	schema, err := c.host.Site().Schema(ctx)
	if err != nil || schema.Version == published {
		return published
	}
	d, err := c.describe(ctx, describeRequest{})
	if err != nil {
		return published
	}
	c.node.Publish(schemaTopic, wire.Marshal(d))
	return schema.Version
}

// publishDigests returns how long it took to read the tables.
func (c *Catalog) publishDigests(ctx context.Context) time.Duration {
	var names []string
	for _, d := range c.declarations() {
		if d.Primary == c.host.Name() {
			names = append(names, d.Name)
		}
	}
	if len(names) == 0 {
		return 0
	}
	began := time.Now()
	d, err := c.describe(ctx, describeRequest{Tables: names, Digests: true})
	took := time.Since(began)
	if err != nil {
		return took
	}
	var digests []shape
	for _, table := range d.Tables {
		digests = append(digests, shape{Name: table.Name, Digest: table.Digest})
	}
	slices.SortFunc(digests, func(a, b shape) int { return strings.Compare(a.Name, b.Name) })
	c.node.Publish(digestTopic, wire.Marshal(digests))
	return took
}
