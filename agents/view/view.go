// Package view keeps views over the fleet's tables fresh.
//
// The host that holds a view is its warehouse; the hosts that hold its tables are its sources. A
// source captures its own changes as numbered versions and announces them. The warehouse answers with
// tickets, which fix the version of every peer. For each ticket the source sends out a delta agent
// (delta.lua), which does the join among the peers and sends the warehouse only the change to the view.
package view

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/agents/view/internal/compile"
	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/parcel"
	"github.com/sojourn-agents/sojourn/agents/view/internal/target"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	maxName      = 63 // PostgreSQL's limit
	shortestWait = 10 * time.Millisecond
	// dropPatience is how long Drop waits for sources that are online, and for a locked table.
	dropPatience = 20 * time.Second
)

// Views is a host's part in views, as a source and as a warehouse. It is a [runtime.Module].
type Views struct {
	catalog   *catalog.Catalog
	queries   *query.Service
	host      *runtime.Host
	source    *source
	warehouse *warehouse

	changing sync.Mutex // held while a view is made or dropped
}

// Definition is what a user says of a view.
type Definition struct {
	Name, SQL   string
	Every       time.Duration // take in changes this often; 0 is at once
	Into        string        // a SQLite file or a PostgreSQL URL; "" is the host's embedded database
	AcrossHosts bool
}

// New returns the module, ready to be installed after the two that it uses.
func New(c *catalog.Catalog, queries *query.Service) *Views {
	return &Views{catalog: c, queries: queries}
}

// Install implements [runtime.Module].
func (v *Views) Install(h *runtime.Host) error {
	dir := filepath.Join(h.Dir(), "views")
	spool := parcel.NewSpool(filepath.Join(dir, "parcels"), h.Node())
	v.host, v.source, v.warehouse = h, newSource(h, dir, spool), newWarehouse(h, dir, spool)
	for _, data := range v.warehouse.shelf.Scan(viewPrefix) {
		r, err := wire.Unmarshal[record](data)
		if err != nil {
			return fmt.Errorf("reading the definition of a view: %w", err)
		}
		v.admit(&keeper{Views: v, record: r, wake: newSignal(), pending: true, inherited: true})
	}
	h.Node().Handle(upstreamService, v.serveReader)
	return v.provideAgent(h)
}

// admit lists a view, and has the site's database serve and protect its table. The caller holds mu.
func (v *Views) admit(k *keeper) {
	v.warehouse.keepers[sitedb.FoldName(k.Name)] = k
	if k.Into == "" {
		site := v.host.Site()
		site.Mount(k.Name, site.Local())
		site.Mount(target.SourcesTable, site.Local())
	}
	k.guard()
}

// siteName spells a path to one of the site's own databases as the site does, so that a view kept
// there is known to be one of the site's tables.
func (v *Views) siteName(into string) string {
	file, err := os.Stat(into)
	if err != nil {
		return into
	}
	source := v.host.Site().Config().Source
	for path, name := range map[string]string{filepath.Join(v.host.Dir(), sitedb.EmbeddedFile): "", source: source} {
		if own, err := os.Stat(path); err == nil && os.SameFile(file, own) {
			return name
		}
	}
	return into
}

// openTarget opens the database that holds a view's table.
func (v *Views) openTarget(into string) (db *sitedb.DB, release func(), err error) {
	if into == "" {
		return v.host.Site().Local(), func() {}, nil
	}
	if db, err = sitedb.OpenTarget(into); err != nil {
		return nil, nil, fmt.Errorf("cannot open the view's database: %w", err)
	}
	return db, func() { _ = db.Close() }, nil
}

func (v *Views) mayManage(ctx context.Context) error {
	if !v.host.Node().Self().Admin {
		return fmt.Errorf("only an admin may manage views, and %s is a member", v.host.Name())
	}
	return v.warehouse.await(ctx)
}

func (d Definition) check() error {
	name := sitedb.FoldName(d.Name)
	switch {
	case strings.TrimSpace(name) == "" || len(name) > maxName || strings.ContainsFunc(name, unicode.IsControl):
		return fmt.Errorf("a view's name is 1 to %d bytes of printable text", maxName)
	case strings.HasPrefix(name, "_sojourn") || strings.HasPrefix(name, "sqlite_") || name == catalog.Store || name == target.SourcesTable:
		return fmt.Errorf("the name %s is reserved; choose another", d.Name)
	case d.Every != 0 && d.Every < shortestWait:
		return fmt.Errorf("--every must be at least %v; without it the view takes in each change at once", shortestWait)
	}
	return nil
}

// Create makes this host the warehouse of a new view. The view lasts once Create has returned, and is
// filled once a Sync has.
func (v *Views) Create(ctx context.Context, d Definition) error {
	if err := errors.Join(v.mayManage(ctx), d.check()); err != nil {
		return err
	}
	v.changing.Lock()
	defer v.changing.Unlock()
	if _, err := v.find(d.Name); err == nil {
		return fmt.Errorf("there is already a view %s; hostd view drop %[1]s removes it", d.Name)
	}
	d.Into = v.siteName(d.Into)
	k := &keeper{Views: v, record: record{Definition: d, ID: strings.ToLower(rand.Text()[:16])}, wake: newSignal(), pending: true, newborn: true}
	plan, err := compile.New(d.SQL, d.AcrossHosts, k.ID, func(name string) (*sqlast.Table, error) {
		if sitedb.FoldName(name) == sitedb.FoldName(d.Name) {
			return nil, fmt.Errorf("a view cannot have the name of a table that it reads, %s", name)
		}
		if t := tableNamed(k.Tables, name); t != nil {
			return t.ForPlanner(), nil
		}
		t, err := v.catalog.Resolve(ctx, name)
		if err != nil {
			return nil, err
		}
		k.Tables = append(k.Tables, t)
		return t.ForPlanner(), nil
	})
	if err != nil {
		return err
	}
	if err := k.checkUpstream(ctx, nil); err != nil {
		return err
	}
	// The fleet's planner has SQLite check the query: functions, collations, misplaced aggregates.
	if _, err := v.queries.Explain(ctx, query.Request{SQL: d.SQL, AcrossHosts: d.AcrossHosts}); err != nil {
		return err
	}
	if _, _, err := plan.Branches(sitesOf(k.Tables)); err != nil {
		return err
	}
	if err := v.makeTable(ctx, k, plan); err != nil {
		return err
	}

	w := v.warehouse
	w.mu.Lock()
	k.save()
	v.admit(k)
	k.start(func() {})
	w.mu.Unlock()
	return w.shelf.Sync(context.WithoutCancel(ctx))
}

// makeTable makes a new view's table, empty, which also shows that it can be written.
func (v *Views) makeTable(ctx context.Context, k *keeper, plan *compile.Plan) error {
	if k.Into == "" {
		schema, err := v.host.Site().Schema(ctx)
		if err == nil && schema.Table(k.Name) != nil {
			return fmt.Errorf("there is already a table %s at %s", k.Name, v.host.Name())
		}
		if t, ok := v.catalog.Declared(k.Name); ok && !slices.Contains(t.Holders, v.host.Name()) {
			return fmt.Errorf("the fleet already has a table %s", k.Name)
		}
	}
	db, release, err := v.openTarget(k.Into)
	if err != nil {
		return err
	}
	defer release()
	return target.New(db, k.Name, k.ID, plan.Columns, plan.Index).Restore(ctx, func(func([]sitedb.Value) error) error { return nil })
}

func (v *Views) find(name string) (*keeper, error) {
	w := v.warehouse
	w.mu.Lock()
	defer w.mu.Unlock()
	if k := w.keepers[sitedb.FoldName(name)]; k != nil {
		return k, nil
	}
	hint := transport.Suggest(name, slices.Sorted(maps.Keys(w.keepers)))
	if hint == "" {
		hint = "; run this at the view's warehouse, where hostd view list shows it"
	}
	return nil, fmt.Errorf("%s has no view %q%s", v.host.Name(), name, hint)
}

// Leftovers is what Drop could not remove at once.
type Leftovers struct {
	Sources []string // they remove their triggers and logs when they are next reached
	Table   error    // why the view's table is still there
}

// Drop removes a view: its table, its state, and its triggers and logs at every source.
func (v *Views) Drop(ctx context.Context, name string) (left Leftovers, err error) {
	if err := v.mayManage(ctx); err != nil {
		return left, err
	}
	v.changing.Lock()
	defer v.changing.Unlock()
	k, err := v.find(name)
	if err != nil {
		return left, err
	}
	k.stop()
	<-k.ended
	// From here it is all or nothing, whatever becomes of the caller.
	w := v.warehouse
	finishing, cancel := context.WithTimeout(w.life, dropPatience)
	defer cancel()
	left.Table = k.dropTable(finishing)
	unremoved := lite.Remove(k.path()) // First, or a crash would leave a file that no view names.

	var sync *ticket.Sync
	w.mu.Lock()
	if k.defined {
		sync = w.protocol.Remove(k.Name)
	}
	delete(w.keepers, sitedb.FoldName(k.Name))
	w.shelf.Delete(viewPrefix + k.ID)
	if k.Problem = ""; k.Into == "" {
		v.host.Site().Unmount(k.Name)
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(w.keepers)), func(k *keeper) bool { return k.Into == "" }) {
		v.host.Site().Unmount(target.SourcesTable)
	}
	k.guard()
	w.progress()
	w.mu.Unlock()
	if err := errors.Join(w.shelf.Sync(w.life), unremoved); err != nil || sync == nil {
		return left, err
	}

	ctx, cancel = context.WithTimeout(ctx, dropPatience)
	defer cancel()
	_ = w.until(ctx, func() bool { // Those that are left are reported.
		left.Sources = w.protocol.Silent(sync)
		return !slices.ContainsFunc(left.Sources, w.protocol.Connected)
	})
	_ = os.Remove(filepath.Join(w.dir, "parcels")) // These go only if they are empty.
	_ = os.Remove(w.dir)
	return left, nil
}

func (k *keeper) dropTable(ctx context.Context) error {
	db, release, err := k.openTarget(k.Into)
	if err != nil {
		return err
	}
	defer release()
	for table := target.New(db, k.Name, k.ID, nil, nil); ; {
		// A lock on a file passes; a server that is down may never come back.
		if err := table.Drop(ctx); !errors.Is(err, sitedb.ErrLocked) || db.Postgres() || ctx.Err() != nil {
			return err
		}
	}
}
