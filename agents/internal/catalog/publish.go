package catalog

import (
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
)

func published[T any](ctx context.Context, c *Catalog, host, topic string) (value T, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	data, err := c.node.Lookup(ctx, host, topic)
	if err != nil || data == nil {
		return value, false
	}
	value, err = wire.Unmarshal[T](data)
	return value, err == nil
}

// publish keeps this host's records in the directory up to date.
func (c *Catalog) publish(ctx context.Context) {
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	var schemaVersion string
	for {
		changed := c.host.Site().Changed()
		began := time.Now()
		// What cannot be read now is tried again at the next poll.
		if schema, err := c.host.Site().Schema(ctx); err == nil && schema.Version != schemaVersion {
			if d, err := c.describe(ctx, describeRequest{}); err == nil {
				c.node.Publish(schemaTopic, wire.Marshal(d))
				schemaVersion = schema.Version
			}
		}
		c.publishDigests(ctx)

		select {
		case <-time.After(time.Since(began) * publishShare):
		case <-ctx.Done():
			return
		}
		select {
		case <-changed:
		case <-poll.C:
		case <-ctx.Done():
			return
		}
	}
}

func (c *Catalog) publishDigests(ctx context.Context) {
	var names []string
	for _, d := range c.declarations() {
		if d.Primary == c.host.Name() {
			names = append(names, d.Name)
		}
	}
	if len(names) == 0 {
		return
	}
	d, err := c.describe(ctx, describeRequest{Tables: names, Digests: true})
	if err != nil {
		return
	}
	var digests []shape
	for _, table := range d.Tables {
		digests = append(digests, shape{Name: table.Name, Digest: table.Digest})
	}
	slices.SortFunc(digests, func(a, b shape) int { return strings.Compare(a.Name, b.Name) })
	c.node.Publish(digestTopic, wire.Marshal(digests))
}

// Close publishes a last change to a primary, which would otherwise leave the
// outdated copies looking right for as long as this host is down.
func (c *Catalog) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	c.publishDigests(ctx)
	return nil
}
