package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

// keepTransient is how long the log of built-in work outlives it, unless it is forgotten sooner.
const keepTransient = time.Hour

// ErrUnknownAgent is the answer about an id that its home does not know.
var ErrUnknownAgent = errors.New("no such agent")

func unknownAgent(id ID) error {
	return fmt.Errorf("%w: %s does not know %s, or no longer does", ErrUnknownAgent, id.Home(), id)
}

// family is a launched agent and its descendants, which share a home and a log.
type family struct {
	Origin  origin
	Chunks  uint64
	Kills   bool  // some of its agents have been killed
	Adopted bool  // this home has lost its beginning
	Expiry  int64 // 0 while the launched agent lives
}

// chunk is an entry of a family's log. Ended and Killed name keys that go with the family.
type chunk struct {
	Events        []Event
	Ended, Killed ID
}

type earlyReport struct {
	key string
	*report
}

func familyKey(id ID) string { return prefixFamily + string(id.Root()) }

func chunkKey(id ID, n uint64) string { return numbered(prefixLog+string(id.Root())+"/", n) }

func (h *Host) family(id ID) (family, bool) {
	f, known := h.families[id.Root()]
	if !known {
		if f, known = fetch[family](h, familyKey(id)); known {
			h.rememberFamily(id, f)
		}
	}
	return f, known
}

func (h *Host) rememberFamily(id ID, f family) {
	const mostRemembered = 1024
	if len(h.families) >= mostRemembered {
		clear(h.families)
	}
	h.families[id.Root()] = f
}

func (h *Host) putFamily(id ID, f family) {
	h.put(familyKey(id), wire.Marshal(f))
	h.rememberFamily(id, f)
}

// foundFamily reports false if the family exists already.
func (h *Host) foundFamily(root ID, o origin) bool {
	if _, known := h.family(root); known {
		return false
	}
	h.putFamily(root, family{Origin: o})
	return true
}

// adopt is ledgerOf for an agent that has shown itself. A recovered home may never have heard of its family.
func (h *Host) adopt(id ID, o origin) *ledger {
	if l := h.ledgerOf(id); l != nil || o.Transient {
		return l
	}
	if _, known := h.family(id); !known {
		h.putFamily(id, family{Origin: o, Adopted: true})
	}
	return h.ledgerOf(id)
}

// report sends an agent's events home.
func (h *Host) report(r *record, events []Event, last *letter) {
	r.Reports++
	made := &report{
		ID: r.ID, Origin: r.Origin, N: r.Reports, Previous: r.ReportedAt, After: r.After,
		Events: events, Orders: r.Orders, Farewell: last,
	}
	r.ReportedAt, r.After = h.here(), nil
	h.send(r.ID.Home(), &message{Report: made})
}

// onReport logs reports in their order, whichever host's came first.
func (h *Host) onReport(r *report) {
	if r.ID.Home() != h.Name || h.adopt(r.ID, r.Origin) == nil {
		return
	}
	if root := r.ID.Root(); h.logReport(r) {
		h.logEarlyReports(root)
	} else {
		key := h.nextKey(prefixEarly)
		h.put(key, wire.Marshal(r))
		h.early[root] = append(h.early[root], earlyReport{key, r})
	}
	if parent := r.ID.Parent(); r.Farewell != nil && r.final() && parent != "" {
		body := farewellBody(&r.Events[len(r.Events)-1])
		h.route(&letter{From: r.ID, To: parent, N: r.Farewell.N, Kind: farewell, Body: body, Printed: r.Farewell.Printed})
	}
}

// logReport reports false if it is too early for r.
func (h *Host) logReport(r *report) bool {
	l := h.ledgers.byID[r.ID]
	if l == nil || r.N <= l.Logged {
		return true
	}
	events := r.Events
	if r.N > l.Logged+1 {
		if !l.Gaps && !h.isGone(r.Previous) {
			return false
		}
		note := h.event(r.ID, Helped, "some output was lost with a host that was revoked or recovered")
		events = append([]Event{note}, events...)
	}
	for _, child := range r.After {
		if !l.Gaps && !h.hasEnded(child) {
			return false
		}
	}
	l.Logged = r.N
	h.ledgerChanged(l)
	entry := chunk{Events: events}
	if r.final() {
		entry.Ended = r.ID
		h.put(prefixEnded+string(r.ID), nil)
		h.closeLedger(l, r.Orders)
	}
	h.appendChunk(r.ID, entry)
	return true
}

func (h *Host) logEarlyReports(root ID) {
	for len(h.early[root]) > 0 {
		waiting := h.early[root]
		delete(h.early, root)
		slices.SortStableFunc(waiting, func(a, b earlyReport) int { return cmp.Compare(a.N, b.N) })
		before := len(waiting)
		waiting = slices.DeleteFunc(waiting, func(e earlyReport) bool {
			logged := h.logReport(e.report)
			if logged {
				h.delete(e.key)
			}
			return logged
		})
		if len(waiting) > 0 {
			h.early[root] = waiting
		}
		if len(waiting) == before {
			return
		}
	}
}

// skipLostReports stops waiting for the reports that went down with a host.
func (h *Host) skipLostReports() {
	for _, root := range slices.Sorted(maps.Keys(h.early)) {
		h.logEarlyReports(root)
	}
}

func (h *Host) appendChunk(id ID, entry chunk) {
	root := id.Root()
	f, _ := h.family(root)
	h.put(chunkKey(root, f.Chunks), wire.Marshal(entry))
	f.Chunks++
	f.Kills = f.Kills || entry.Killed != ""
	if entry.Ended == root {
		keep := h.Limits.Keep
		if f.Origin.Transient {
			keep = keepTransient
		}
		f.Expiry = max(1, h.now()+int64(keep))
		h.put(expiryKey(root, f.Expiry), nil)
	}
	h.putFamily(root, f)
	if len(entry.Events) > 0 {
		h.wakeWatchers(root)
	}
}

func (h *Host) wakeWatchers(root ID) {
	if grown := h.watchers[root]; grown != nil {
		delete(h.watchers, root)
		close(grown)
	}
}

func expiryKey(root ID, at int64) string { return numbered(prefixExpiry, uint64(at)) + string(root) }

func (h *Host) expireFamilies() {
	due := numbered(prefixExpiry, uint64(max(0, h.now())))
	var roots []ID
	for key := range h.journal.Scan(prefixExpiry, "") {
		if key > due {
			break
		}
		roots = append(roots, ID(key[len(due):]))
	}
	for _, root := range roots {
		if f, _ := h.family(root); f.Origin.Transient || h.agents.descendants[root]+h.ledgers.descendants[root] == 0 {
			h.forgetFamily(root)
		}
	}
}

// Forget kills what is left of a transient family and removes all trace of it.
func (h *Host) Forget(root ID) {
	h.locked(func() {
		if root.Home() != h.Name {
			h.send(root.Home(), &message{Request: &request{ID: root, Order: Order{Kind: forget}}})
		} else if f, _ := h.family(root); f.Origin.Transient {
			h.forgetFamily(root.Root())
		}
	})
}

// forgetFamily leaves the agents that it cannot find to be killed when they are next sighted.
func (h *Host) forgetFamily(root ID) {
	f, _ := h.family(root)
	for n := range f.Chunks {
		entry, _ := fetch[chunk](h, chunkKey(root, n))
		h.delete(chunkKey(root, n))
		if entry.Ended != "" {
			h.delete(prefixEnded + string(entry.Ended))
		}
		if entry.Killed != "" {
			h.delete(prefixKilled + string(entry.Killed))
		}
	}
	h.delete(familyKey(root))
	delete(h.families, root)
	if f.Expiry != 0 {
		h.delete(expiryKey(root, f.Expiry))
	}
	for _, e := range h.early[root] {
		h.delete(e.key)
	}
	delete(h.early, root)
	var lives []sighting
	for l := range h.ledgers.within(root) {
		lives = append(lives, l.Seen)
		h.closeLedger(l, 0)
	}
	h.killSighted(root, lives, h.Name)
	h.wakeWatchers(root)
}

// Lines yields what a Printed event holds, one call of print at a time.
func (e *Event) Lines() iter.Seq[[]byte] { return items(e.Values) }

// Page is a durable part of the log of an agent and its descendants.
type Page struct {
	Events []Event
	Next   uint64 // where the next page starts
	Ended  bool   // the last event is the agent's end
}

// LogRequest asks for a page of a log.
type LogRequest struct {
	ID   ID
	From uint64
	Wait bool // for a page that has events
	// Eager takes events that are not on disk yet. It is honoured for a reader at
	// the home, who would go down with them.
	Eager bool
}

// ReadLog returns the log from a position on, for the operator of a host. The agent's home must be this host.
func (h *Host) ReadLog(ctx context.Context, asker string, r LogRequest) (Page, error) {
	id, from, wait, eager := r.ID, r.From, r.Wait, r.Eager && asker == h.Name
	for {
		page := Page{Next: from}
		var next chan struct{}
		err := h.try(func() error {
			f, known := h.family(id)
			if !known {
				return unknownAgent(id)
			}
			if err := h.mayControl(asker, id, f.Origin); err != nil {
				return err
			}
			h.fillPage(&page, id, f)
			if next = make(chan struct{}); len(page.Events) > 0 && !eager {
				h.soonDurable(func() { close(next) })
			} else if len(page.Events) > 0 || !wait {
				close(next)
			} else if watched := h.watchers[id.Root()]; watched != nil {
				next = watched
			} else {
				h.watchers[id.Root()] = next
			}
			return nil
		})
		if err == nil {
			err = h.await(ctx, next)
		}
		if err != nil || len(page.Events) > 0 || !wait {
			return page, err
		}
		from = page.Next
	}
}

func (h *Host) fillPage(page *Page, id ID, f family) {
	for size := 0; page.Next < f.Chunks && size < commitAtSize && !page.Ended; page.Next++ {
		entry, _ := fetch[chunk](h, chunkKey(id, page.Next))
		for _, e := range entry.Events {
			if page.Ended = e.Final() && e.Agent == id; page.Ended || !e.Final() && e.Agent.Within(id) {
				page.Events = append(page.Events, e)
				size += len(e.Values) + len(e.Text) + chargeOverhead
			}
		}
	}
}
