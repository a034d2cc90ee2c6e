package catalog

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
	"slices"
	"strings"
	"sync"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// Digest stands for a table's content, whatever the order of its rows and columns.
type Digest struct {
	Sum [2]uint64
	// Incarnation and Revision order the digests that one host has had of a table.
	Incarnation, Revision uint64
}

func (d Digest) after(other Digest) bool {
	if d.Incarnation != other.Incarnation {
		return d.Incarnation > other.Incarnation
	}
	return d.Revision > other.Revision
}

type digestEntry struct {
	sync.Mutex
	version string
	digest  Digest
}

func digestKey(t Table) string { return "heard/" + t.Primary + "/" + sitedb.FoldName(t.Name) }

// DigestOf digests a table as it is in the snapshot, reading it only if the
// database has changed since last time. A table that is not there has the zero Digest.
func (c *Catalog) DigestOf(snapshot *sitedb.Snapshot, name string) (Digest, error) {
	schema, err := snapshot.Schema()
	if err != nil {
		return Digest{}, err
	}
	table := schema.Table(name)
	if table == nil {
		return Digest{}, nil
	}
	name = sitedb.FoldName(name)
	c.mu.Lock()
	entry := c.digests[name]
	if entry == nil {
		entry = &digestEntry{}
		entry.digest, _ = recall[Digest](c, "own/"+name)
		c.digests[name] = entry
	}
	c.mu.Unlock()

	entry.Lock()
	defer entry.Unlock()
	version, proved := snapshot.Version()
	if proved && version == entry.version {
		return entry.digest, nil
	}
	sum, err := sumRows(snapshot, table)
	if err != nil {
		return Digest{}, err
	}
	if entry.version, proved = snapshot.Version(); !proved {
		entry.version = ""
	}
	if sum != entry.digest.Sum {
		entry.digest = Digest{Sum: sum, Incarnation: c.host.Incarnation(), Revision: entry.digest.Revision + 1}
		remember(c, "own/"+name, entry.digest)
	}
	return entry.digest, nil
}

// sumRows adds up a hash of the column names and a hash of each row.
func sumRows(snapshot *sitedb.Snapshot, table *sitedb.Table) (sum [2]uint64, err error) {
	add := func(data []byte) {
		hash := sha256.Sum256(data)
		var carry uint64
		sum[0], carry = bits.Add64(sum[0], binary.LittleEndian.Uint64(hash[:]), 0)
		sum[1], _ = bits.Add64(sum[1], binary.LittleEndian.Uint64(hash[8:]), carry)
	}
	var names []string
	for _, column := range table.Columns {
		names = append(names, sitedb.QuoteName(sitedb.FoldName(column.Name)))
	}
	slices.Sort(names)
	list := strings.Join(names, ", ")
	add([]byte(list))

	rows, err := snapshot.Query("SELECT " + list + " FROM " + sitedb.QuoteName(table.Name))
	if err != nil {
		return sum, err
	}
	defer func() { _ = rows.Close() }()
	var encoded []byte
	for rows.Next() {
		encoded = encoded[:0]
		for _, value := range rows.Row() {
			encoded = value.Append(encoded)
		}
		add(encoded)
	}
	return sum, rows.Err()
}

// refresh gives a copied table its primary's digest: the present one, or, if
// the primary does not answer, the last that it made known.
func (c *Catalog) refresh(ctx context.Context, table Table) (Table, error) {
	if table.Kind != Copied {
		return table, nil
	}
	before := table.Digest
	answer, err := c.ask(ctx, table.Primary, describeRequest{Tables: []string{table.Name}, Digests: true})
	if err == nil {
		c.cutOffSince.Store(nil)
	}
	switch {
	case ctx.Err() != nil:
		return table, ctx.Err()
	case err != nil:
		if _, err := c.node.Member(table.Primary); err != nil {
			return table, nil // it has left, and its records with it
		}
		digests, err := c.publishedDigests(ctx, table.Primary)
		if err != nil {
			table.Digest.Sum = [2]uint64{} // what this host remembers may be outdated, so no copy is known to match
			return table, ctx.Err()
		}
		for _, last := range digests {
			if sitedb.FoldName(last.Name) == sitedb.FoldName(table.Name) && last.Digest.after(table.Digest) {
				table.Digest = last.Digest
			}
		}
	case len(answer.Tables) == 0:
		table.Digest.Sum = [2]uint64{} // the primary dropped it, so no copy matches
	default:
		table.Digest = answer.Tables[0].Digest
	}
	if table.Digest != before {
		remember(c, digestKey(table), table.Digest)
	}
	return table, nil
}
