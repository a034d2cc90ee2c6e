package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// Listing is one line of `hostd tables`.
type Listing struct {
	Table
	Undeclared bool     // several hosts hold it, and nobody has said how
	Problems   []string // each names the hosts concerned
}

// List asks every host for the tables, by default all, and compares them with
// the declarations and with each other.
func (c *Catalog) List(ctx context.Context, only ...string) ([]Listing, error) {
	all := c.survey(ctx, c.everyone(), describeRequest{Tables: only})
	names := map[string]bool{}
	for _, name := range only {
		names[sitedb.FoldName(name)] = true
	}
	var copied, copyHolders []string
	for _, d := range c.declarations() {
		if name := sitedb.FoldName(d.Name); only == nil || names[name] {
			if names[name] = true; d.Kind == Copied {
				copied = append(copied, d.Name)
			}
		}
	}
	for _, s := range all {
		if only == nil {
			for _, table := range s.Tables {
				names[sitedb.FoldName(table.Name)] = true
			}
		}
		if s.trouble == nil && len(copied) > 0 {
			copyHolders = append(copyHolders, s.name)
		}
	}
	copies := c.survey(ctx, copyHolders, describeRequest{Tables: copied, Digests: true})

	var listings []Listing
	for _, name := range slices.Sorted(maps.Keys(names)) {
		held := all.holding(name)
		table, declared := c.Declared(name)
		listing := Listing{Table: table}
		if !declared && len(held) == 0 {
			return nil, c.unknown(name, all)
		}
		if !declared {
			listing = Listing{Table: held.table(), Undeclared: len(held) > 1}
			if !listing.Undeclared {
				listing.Kind = Single
			}
		}
		listing.inspect(all, held)
		if listing.Kind == Copied {
			listing.compareCopies(copies.holding(name))
		}
		listings = append(listings, listing)
	}
	return listings, ctx.Err()
}

func (l *Listing) flag(format string, hosts []string) {
	if len(hosts) > 0 {
		l.Problems = append(l.Problems, fmt.Sprintf(format, Some(hosts)))
	}
}

func (l *Listing) inspect(all sites, held holdings) {
	if l.Undeclared {
		l.Problems = append(l.Problems, "declare it split or copied")
	}
	var strangers []string
	has := map[string]bool{}
	differing := map[string][]string{}
	for _, h := range held {
		has[h.host] = true
		if !slices.Contains(l.Holders, h.host) {
			strangers = append(strangers, h.host)
		} else if how := difference(l.Columns, h.Columns); how != "" {
			differing[how] = append(differing[how], h.host)
		}
	}
	for _, how := range slices.Sorted(maps.Keys(differing)) {
		l.Problems = append(l.Problems, fmt.Sprintf("schema differs at %s: %s", Some(differing[how]), how))
	}
	var lacking, offline []string
	for _, s := range all {
		switch {
		case !slices.Contains(l.Holders, s.name):
		case s.trouble != nil:
			offline = append(offline, s.name)
		case !has[s.name]:
			lacking = append(lacking, s.name)
		}
	}
	l.flag("missing at %s", lacking)
	l.flag("undeclared holder, not read: %s", strangers)
	l.flag("offline: %s", offline)
	if l.Kind == Copied && !slices.Contains(l.Holders, l.Primary) {
		l.flag("its primary, %s, has left the fleet", []string{l.Primary})
	}
}

func (l *Listing) compareCopies(held holdings) {
	if at := slices.IndexFunc(held, func(h holding) bool { return h.host == l.Primary && h.Digest != Digest{} }); at >= 0 {
		l.Digest = held[at].Digest
	}
	var stale []string
	for _, h := range held {
		if h.Digest != (Digest{}) && h.Digest.Sum != l.Digest.Sum && slices.Contains(l.Holders, h.host) {
			stale = append(stale, h.host)
		}
	}
	l.flag("copy differs from the primary, not read: %s", stale)
}

// difference says how a site's columns depart from the table's; "" if they do not.
func difference(want, have []sitedb.Column) string {
	var ways []string
	wanted, had := sitedb.Table{Columns: want}, sitedb.Table{Columns: have}
	for _, column := range want {
		switch other := had.Column(column.Name); {
		case other == nil:
			ways = append(ways, "no column "+column.Name)
		case other.Affinity != column.Affinity:
			ways = append(ways, fmt.Sprintf("%s is %s, not %s", column.Name, typeName(*other), typeName(column)))
		case other.Collation != column.Collation:
			ways = append(ways, fmt.Sprintf("%s is COLLATE %s, not %s", column.Name, other.Collation, column.Collation))
		}
	}
	for _, column := range have {
		if wanted.Column(column.Name) == nil {
			ways = append(ways, "extra column "+column.Name)
		}
	}
	return strings.Join(ways, ", ")
}

func typeName(c sitedb.Column) string {
	if c.Affinity == sitedb.AffinityBlob && c.Type == "" {
		return "untyped"
	}
	return c.Affinity.String()
}

// Widened is the declared table with the columns that its holders have gained
// since, and whether there are any. It tells a misspelt column from one that
// only needs declaring.
func (c *Catalog) Widened(ctx context.Context, table Table) (Table, bool) {
	declared := len(table.Columns)
	known := sitedb.Table{Columns: slices.Clone(table.Columns)}
	var online []string
	for _, peer := range c.node.Peers() {
		if peer.Online && slices.Contains(table.Holders, peer.Name) {
			online = append(online, peer.Name)
		}
	}
	for _, h := range c.survey(ctx, online, describeRequest{Tables: []string{table.Name}}).holding(table.Name) {
		for _, column := range h.Columns {
			if known.Column(column.Name) == nil {
				known.Columns = append(known.Columns, column)
			}
		}
	}
	table.Columns = known.Columns
	return table, len(table.Columns) > declared
}
