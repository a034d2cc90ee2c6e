package core

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

// OutputLost is the text of a Helped event that marks a gap in a log, and needs no answer.
const OutputLost = "some output was lost with a host that was revoked or recovered"

// chunk is an entry of a family's log. Ended and Killed name keys that go with the family.
type chunk struct {
	Events        []Event
	Ended, Killed ID
}

type earlyReport struct {
	key string
	*report
}

func chunkKey(id ID, n uint64) string { return numbered(prefixLog+string(id.Root())+"/", n) }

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
		note := h.event(r.ID, Helped, OutputLost)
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
