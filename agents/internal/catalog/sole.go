package catalog

import (
	"context"
	"slices"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// vouched is an undeclared table as its holder described it after having had a version.
type vouched struct {
	version string
	table   Table
}

// SoleAt is Current for an undeclared table that holder alone should have. The
// caller saw that version of holder's database earlier, and believes the answer
// only if holder confirms it again; so holder is asked once for each version.
func (c *Catalog) SoleAt(ctx context.Context, name, holder, version string) (Table, bool) {
	if _, declared := c.Declared(name); declared {
		return Table{}, false
	}
	ask := describeRequest{Tables: []string{name}}
	others := slices.DeleteFunc(c.listed(ctx, name), func(host string) bool { return host == holder })
	if len(c.survey(ctx, others, ask).holding(name)) > 0 {
		return Table{}, false
	}

	c.mu.Lock()
	v := c.vouched[sitedb.FoldName(name)]
	c.mu.Unlock()
	if v.version == version {
		return v.table, true
	}
	described, err := c.ask(ctx, holder, ask)
	if err != nil || len(described.Tables) != 1 {
		return Table{}, false
	}
	v = vouched{version, holdings{{described.Tables[0], holder}}.table()}
	v.table.Kind = Single
	c.mu.Lock()
	defer c.mu.Unlock()
	c.vouched[sitedb.FoldName(name)] = v
	return v.table, true
}
