package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// declarationPrefix ends in the format's version.
const declarationPrefix = "table/1/"

// declaration is what the roster says of a table. Its Holders are host names
// and tag:TAG, so that it takes in hosts that are tagged later.
type declaration Table

func (c *Catalog) declarations() []declaration {
	var all []declaration
	for _, data := range c.node.Declarations(declarationPrefix) {
		if d, ok := decodeDeclaration(data); ok {
			all = append(all, d)
		}
	}
	return all
}

func decodeDeclaration(data []byte) (declaration, bool) {
	d, err := wire.Unmarshal[declaration](data)
	return d, err == nil && (d.Kind == Split || d.Kind == Copied)
}

// Declared finds a declared table, with no network.
func (c *Catalog) Declared(name string) (Table, bool) {
	name = sitedb.FoldName(name)
	if name == Store {
		return Table{Name: Store, Kind: Split, Columns: StoreColumns, Key: []string{"key"}, Holders: c.everyone()}, true
	}
	key := declarationPrefix + name
	data, ok := c.node.Declarations(key)[key]
	if !ok {
		return Table{}, false
	}
	d, ok := decodeDeclaration(data)
	return c.expand(d), ok
}

func (c *Catalog) expand(d declaration) Table {
	named := make(map[string]bool, len(d.Holders))
	for _, item := range d.Holders {
		named[item] = true
	}
	table := Table(d)
	table.Holders = nil
	for _, member := range c.node.Members() {
		if named[member.Name] || slices.ContainsFunc(member.Tags, func(tag string) bool { return named["tag:"+tag] }) {
			table.Holders = append(table.Holders, member.Name)
		}
	}
	slices.Sort(table.Holders)
	if table.Kind == Copied {
		if heard, ok := recall[Digest](c, digestKey(table)); ok && heard.after(table.Digest) {
			table.Digest = heard
		}
	}
	return table
}

// SplitOptions settle what the holders' own tables do not.
type SplitOptions struct {
	On          string // the holders, such as "a,tag:b"; by default those that have the table now
	AcrossHosts bool
	Types       map[string]string // by column: TEXT, INTEGER, REAL or NUMERIC
}

// Split declares that each holder has some of the rows of each table.
func (c *Catalog) Split(ctx context.Context, names []string, o SplitOptions) error {
	var selected []string
	if o.On != "" {
		members, err := c.node.Select(o.On)
		if err != nil {
			return err
		}
		for _, member := range members {
			selected = append(selected, member.Name)
		}
	}
	return c.declare(ctx, names, false, func(held holdings) (declaration, error) {
		name := held[0].Name
		if o.On != "" {
			held = slices.DeleteFunc(held, func(h holding) bool { return !slices.Contains(selected, h.host) })
			if len(held) == 0 {
				return declaration{}, fmt.Errorf("no host of %s has a table %s to take the columns from", o.On, name)
			}
		}
		d := declaration(held.table())
		d.AcrossHosts = o.AcrossHosts
		if o.On != "" {
			d.Holders = strings.FieldsFunc(o.On, func(r rune) bool { return r == ',' || r == ' ' })
		}
		return d, d.retype(o.Types)
	})
}

func (d declaration) retype(types map[string]string) error {
	table := sitedb.Table{Columns: d.Columns}
	for _, name := range slices.Sorted(maps.Keys(types)) {
		column, affinity := table.Column(name), sitedb.AffinityOf(types[name])
		switch {
		case column == nil:
			return fmt.Errorf("--type: %s has no column %q; hostd tables lists its columns", d.Name, name)
		case !strings.EqualFold(types[name], affinity.String()):
			return fmt.Errorf("--type: %q is not TEXT, INTEGER, REAL or NUMERIC", types[name])
		}
		column.Type, column.Affinity = affinity.String(), affinity
	}
	return nil
}

// Copied declares that each host that has these tables has all their rows. The
// primary, by default this host, says what those are.
func (c *Catalog) Copied(ctx context.Context, names []string, primary string) error {
	if primary == "" {
		primary = c.host.Name()
	}
	if _, err := c.node.Member(primary); err != nil {
		return err
	}
	return c.declare(ctx, names, true, func(held holdings) (declaration, error) {
		d := declaration(held.table())
		at := slices.IndexFunc(held, func(h holding) bool { return h.host == primary })
		if at < 0 {
			return d, fmt.Errorf("%s has no table %s, so it cannot be the primary. Name one of %s: hostd tables copied %[2]s --primary %[4]s",
				primary, d.Name, Some(d.Holders), d.Holders[0])
		}
		original := held[at]
		if original.Digest == (Digest{}) {
			return d, fmt.Errorf("%s, the primary of %s, does not answer; try again when it is back", primary, d.Name)
		}
		d.Kind, d.Primary, d.Digest = Copied, primary, original.Digest
		d.Columns, d.Key, d.Rows = original.Columns, original.Key, original.Rows
		return d, nil
	})
}

// declare checks every table before it declares any.
func (c *Catalog) declare(ctx context.Context, names []string, digests bool, build func(holdings) (declaration, error)) error {
	if !c.node.Self().Admin {
		return fmt.Errorf("cannot declare tables: %w", transport.ErrNotAdmin)
	}
	sites := c.survey(ctx, c.everyone(), describeRequest{Tables: names, Count: true, Digests: digests})
	if err := ctx.Err(); err != nil {
		return err
	}
	var declarations []declaration
	for _, name := range names {
		if sitedb.FoldName(name) == Store {
			return fmt.Errorf("%s is always split over every host", Store)
		}
		held := sites.holding(name)
		if len(held) == 0 {
			return c.unknown(name, c.survey(ctx, c.everyone(), describeRequest{}))
		}
		d, err := build(held)
		if err != nil {
			return err
		}
		declarations = append(declarations, d)
	}
	for _, d := range declarations {
		if err := c.node.Declare(declarationPrefix+sitedb.FoldName(d.Name), wire.Marshal(d)); err != nil {
			return err
		}
	}
	// The next command may be given at any host. One that misses this gets the
	// roster with its next link.
	each(sites, func(site *site) {
		if site.trouble == nil && site.name != c.host.Name() {
			ctx, cancel := context.WithTimeout(ctx, askTimeout)
			defer cancel()
			_ = c.node.SyncRoster(ctx, site.name)
		}
	})
	return nil
}
