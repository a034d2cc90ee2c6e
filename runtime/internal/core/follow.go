package core

import (
	"context"
	"iter"
)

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

func (h *Host) wakeWatchers(root ID) {
	if grown := h.watchers[root]; grown != nil {
		delete(h.watchers, root)
		close(grown)
	}
}
