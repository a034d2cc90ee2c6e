// Package catalog knows the fleet's tables: who holds each, with which columns,
// and whether a copy matches its primary.
//
// A declaration lives in the roster, so a declared table resolves with no
// network. What can change without a declaration (the holder and columns of an
// undeclared table, the content of a primary) is remembered from last time, and
// [Catalog.Confirm] checks it while the query is already running.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// Kind says how a table's rows are spread over its holders.
type Kind uint8

const (
	Single Kind = iota // undeclared, with one holder
	Split              // each holder has some of the rows
	Copied             // each holder has all of them
)

func (k Kind) String() string { return [...]string{"single", "split", "copied"}[k] }

// Store is the name under which the hosts' key-value stores are read.
const Store = "_store"

// StoreColumns are the columns of [Store].
var StoreColumns = []sitedb.Column{
	{Name: "key", Type: "TEXT", Affinity: sitedb.AffinityText, Collation: "BINARY"},
	{Name: "value", Type: "TEXT", Affinity: sitedb.AffinityText, Collation: "BINARY"},
}

// Errors of [Catalog.Resolve].
var (
	ErrUnknown   = errors.New("no such table")
	ErrAmbiguous = errors.New("ambiguous table")
)

// Table is a table as the fleet sees it.
type Table struct {
	Name        string
	Kind        Kind
	Columns     []sitedb.Column
	Key         []string // the primary key at each holder
	Rows        int64    // a rough count; 0 is unknown
	Holders     []string // sorted
	AcrossHosts bool
	Primary     string
	Digest      Digest // of the primary; a copy that has another is not read
}

// String says in a sentence how the table is held.
func (t Table) String() string {
	switch t.Kind {
	case Split:
		return fmt.Sprintf("%s is split over %s.", t.Name, Some(t.Holders))
	case Copied:
		return fmt.Sprintf("%s is copied at %s; its primary is %s.", t.Name, Some(t.Holders), t.Primary)
	}
	return fmt.Sprintf("%s is at %s.", t.Name, Some(t.Holders))
}

// Catalog is a host's view of the fleet's tables. It is a [runtime.Module].
type Catalog struct {
	host   *runtime.Host
	node   *transport.Node
	memory *runtime.Shelf

	cutOffSince atomic.Pointer[time.Time] // from the directory, as far as look-ups have shown

	mu      sync.Mutex
	digests map[string]*digestEntry // by folded table name
	vouched map[string]vouched      // the same
}

// New returns a catalog that is ready to be installed.
func New() *Catalog {
	return &Catalog{digests: map[string]*digestEntry{}, vouched: map[string]vouched{}}
}

// Install implements [runtime.Module].
func (c *Catalog) Install(h *runtime.Host) error {
	c.host, c.node, c.memory = h, h.Node(), h.Shelf("catalog/1")
	c.node.Handle(describeService, c.serveDescription)
	h.Go(c.publish)
	return nil
}

// Resolve finds a table as it is now. A declared table needs no network; its
// Digest is the last one known.
func (c *Catalog) Resolve(ctx context.Context, name string) (Table, error) {
	if table, ok := c.Declared(name); ok {
		return table, nil
	}
	table, err := c.Anywhere(ctx, name)
	if err != nil {
		return Table{}, err
	}
	if len(table.Holders) > 1 {
		return Table{}, ambiguous{table}
	}
	return table, nil
}

type ambiguous struct{ table Table }

func (ambiguous) Unwrap() error { return ErrAmbiguous }

func (e ambiguous) Error() string {
	return fmt.Sprintf("%[1]s is held by %[2]d hosts (%[3]s). Say how: hostd tables split %[1]s, or hostd tables copied %[1]s",
		e.table.Name, len(e.table.Holders), Some(e.table.Holders))
}

// Some lists the first few names, for a message.
func Some(names []string) string {
	const most = 8
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// Recall is Resolve from memory where it can be. Check its answer with Confirm.
func (c *Catalog) Recall(ctx context.Context, name string) (Table, error) {
	if table, ok := c.Declared(name); ok {
		if table.Primary == c.host.Name() {
			return c.refresh(ctx, table)
		}
		return table, nil
	}
	if table, ok := recall[Table](c, tableKey(name)); ok {
		return table, nil
	}
	return c.Resolve(ctx, name)
}

// Current is Resolve, with a copied table's digest fresh from its primary.
func (c *Catalog) Current(ctx context.Context, name string) (Table, error) {
	if table, ok := c.Declared(name); ok {
		return c.refresh(ctx, table)
	}
	return c.Resolve(ctx, name)
}

// Fixed reports whether the roster alone says what the table is, so that there
// is nothing to confirm.
func (t Table) Fixed() bool {
	return t.Kind == Split || t.Kind == Copied && slices.Equal(t.Holders, []string{t.Primary})
}

// Confirm reports whether the tables are still what they were recalled to be.
// Afterwards Recall gives what they are.
func (c *Catalog) Confirm(ctx context.Context, tables []Table) bool {
	var group errgroup.Group
	for _, then := range tables {
		if then.Fixed() {
			continue
		}
		group.Go(func() error {
			now, err := c.Current(ctx, then.Name)
			if err == nil && !now.same(then) {
				err = errors.New("changed")
			}
			return err
		})
	}
	return group.Wait() == nil
}

func (t Table) same(other Table) bool {
	return t.Kind == other.Kind && t.Digest.Sum == other.Digest.Sum &&
		slices.Equal(t.Holders, other.Holders) && slices.Equal(t.Columns, other.Columns)
}

// Anywhere finds the hosts that have a table, whatever is declared. If there
// are several, it is described as split over them.
func (c *Catalog) Anywhere(ctx context.Context, name string) (Table, error) {
	before, known := recall[Table](c, tableKey(name))
	ask := describeRequest{Tables: []string{name}, Count: true}
	hosts := append(c.listed(ctx, name), before.Holders...)
	if !known {
		// The directory may lag behind a table that was made a moment ago.
		for _, peer := range c.node.Peers() {
			if peer.Online {
				hosts = append(hosts, peer.Name)
			}
		}
	}
	sites := c.survey(ctx, hosts, ask)
	if known {
		sites.assume(before)
	}
	held := sites.holding(name)
	if len(held) == 0 {
		sites = c.survey(ctx, c.everyone(), describeRequest{})
		held = sites.holding(name)
	}
	if err := ctx.Err(); err != nil {
		return Table{}, err
	}
	if len(held) != 1 {
		c.memory.Delete(tableKey(name))
	}
	if len(held) == 0 {
		return Table{}, c.unknown(name, sites)
	}
	table := held.table()
	if len(held) == 1 {
		table.Kind = Single
		// Estimates only steer plans, so a plan is not changed for a few rows.
		if !known || !table.same(before) || table.Rows > 2*before.Rows || before.Rows > 2*table.Rows {
			remember(c, tableKey(name), table)
		} else {
			table.Rows = before.Rows
		}
	}
	return table, nil
}

// listed gives this host and those that the directory says have the table.
func (c *Catalog) listed(ctx context.Context, name string) []string {
	ctx, cancel := context.WithTimeout(ctx, atMost(ctx, lookupTimeout))
	defer cancel()
	// A host cut off from the directory goes by what it can reach and remember.
	hosts, _ := c.node.Holders(ctx, sitedb.FoldName(name))
	return append(slices.Clone(hosts), c.host.Name())
}

func (c *Catalog) everyone() []string {
	var names []string
	for _, member := range c.node.Members() {
		names = append(names, member.Name)
	}
	return names
}

func (c *Catalog) unknown(name string, sites sites) error {
	names := []string{Store}
	var unseen []string
	for _, d := range c.declarations() {
		names = append(names, d.Name)
	}
	for _, site := range sites {
		if site.trouble != nil && !site.known {
			unseen = append(unseen, site.name)
		}
		for _, shape := range site.Tables {
			names = append(names, shape.Name)
		}
	}
	hint := transport.Suggest(name, names)
	switch {
	case hint != "":
	case len(unseen) > 0:
		hint = "; nothing is known of the tables at " + Some(unseen) + ", which did not answer"
	default:
		hint = "; hostd tables lists them"
	}
	return fmt.Errorf("%w: %s%s", ErrUnknown, name, hint)
}

func tableKey(name string) string { return "table/" + sitedb.FoldName(name) }

func recall[T any](c *Catalog, key string) (value T, ok bool) {
	data, ok := c.memory.Get(key)
	if !ok {
		return value, false
	}
	value, err := wire.Unmarshal[T](data)
	return value, err == nil
}

func remember[T any](c *Catalog, key string, value T) { c.memory.Put(key, wire.Marshal(value)) }

// ForPlanner describes the table to the planner, which leaves the stale copies unread.
func (t Table) ForPlanner(stale ...string) *sqlast.Table {
	kind := [...]sqlast.Kind{Single: sqlast.Single, Split: sqlast.Split, Copied: sqlast.Copied}
	return &sqlast.Table{
		Name: t.Name, Kind: kind[min(t.Kind, Copied)], Columns: t.Columns, Holders: t.Holders, Stale: stale,
		AcrossHosts: t.AcrossHosts, Rows: t.Rows, Key: t.Key,
	}
}
