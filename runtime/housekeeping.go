package runtime

import (
	"context"
	"runtime/debug"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
)

const (
	housekeepEvery = 2 * time.Second
	sweepEvery     = 30 // rounds of housekeeping
	// strayBlobAge is how long an interrupted transfer can be resumed.
	strayBlobAge = 24 * time.Hour
)

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func (h *Host) housekeep(ctx context.Context) {
	var steps uint64
	busy := true
	debug.FreeOSMemory() // loading the journal leaves as much garbage as it keeps
	for round := 1; sleep(ctx, housekeepEvery); round++ {
		// Go would keep the garbage of the last burst for minutes.
		before := steps
		steps = h.Stats().Steps
		if steps != before {
			busy = true
		} else if busy && round%5 == 0 {
			busy = false
			debug.FreeOSMemory()
		}
		if round%sweepEvery == 0 {
			if err := h.blobs.Sweep(strayBlobAge, h.core.UsesBlob); err != nil {
				h.Log().Warn("sweeping blobs", "error", err)
			}
		}
	}
}

func (h *Host) followRoster(ctx context.Context) {
	var known []transport.Member
	for {
		changed := h.node.Changed()
		// Changed also fires for every host that comes or goes, which is no news to the core.
		if members := h.node.Members(); !slices.EqualFunc(members, known, sameHost) {
			known = members
			h.core.RosterChanged()
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func sameHost(a, b transport.Member) bool { return a.Key.Equal(b.Key) }

// publishTables keeps the fleet's directory up to date with this site's tables.
func (h *Host) publishTables(ctx context.Context) {
	var published []string
	for first := true; ; {
		changed := h.site.Changed()
		if schema, err := h.site.Schema(ctx); err == nil {
			names := make([]string, len(schema.Tables))
			for i, table := range schema.Tables {
				names[i] = sitedb.FoldName(table.Name)
			}
			if first || !slices.Equal(names, published) {
				h.node.PublishTables(names)
				published, first = names, false
			}
		}
		const outsidersEvery, atMostEvery = 5 * time.Second, 50 * time.Millisecond
		if !sleep(ctx, atMostEvery) {
			return
		}
		select {
		case <-changed:
		case <-time.After(outsidersEvery):
		case <-ctx.Done():
		}
	}
}
