package ticket

import (
	"slices"

	"github.com/sojourn-agents/sojourn/agents/view/internal/parcel"
)

// A Result is what a ticket's agent found: a delta for each term.
type Result = []parcel.Parcel

// Expects reports whether id is an open ticket of that source.
func (w *Warehouse) Expects(id ID, source string) bool {
	t := w.tickets[id]
	return t != nil && t.member.source.name == source
}

// Deliver takes a ticket's result, unless the ticket is void or has one already.
func (w *Warehouse) Deliver(id ID, source string, delta Result) {
	if !w.Expects(id, source) {
		w.hooks.Discard(delta)
		return
	}
	t := w.tickets[id]
	delete(w.tickets, id)
	t.delivered, t.delta = true, delta
	if t == t.branch.open[0] {
		w.markReady(t.branch)
	}
}

// A Step moves a branch's share on to new versions.
type Step struct {
	Branch       // At is where the step leads
	Replace bool // Delta is the whole share, in place of the old one
	Delta   Result
}

// Take returns the steps that a view can apply now, in order. The caller applies them in one
// transaction, and calls Applied or Abandon before it takes more.
func (w *Warehouse) Take(name string) []Step {
	v := w.views[name]
	var steps []Step
	for _, b := range v.ready {
		for len(b.open) > 0 && b.open[0].delivered {
			t := b.open[0]
			b.open = b.open[1:]
			step := Step{Branch: b.Branch, Replace: t.member.taken.Empty(), Delta: t.delta}
			step.At = slices.Clone(t.At)
			for alias, site := range b.Sites {
				if site == t.member.source.name {
					step.At[alias] = t.To
				}
				b.member(site).taken = step.At[alias]
			}
			steps, v.applying = append(steps, step), append(v.applying, t)
		}
	}
	v.ready = nil
	return steps
}

// Applied records that the steps last taken are committed.
func (w *Warehouse) Applied(name string) {
	w.settle(name, func(t *open) {
		b := t.branch
		for i := range b.members {
			b.members[i].stored = b.members[i].taken
		}
		b.hasShare, t.member.since = true, t.issuedAt
		if len(b.open) == 0 && b.pause == 0 {
			b.failures, b.problem, b.trouble = 0, "", ""
		}
	})
}

// Abandon records that the steps last taken could not be applied. Their branches are reloaded.
func (w *Warehouse) Abandon(name, reason string) {
	w.settle(name, func(t *open) {
		w.reload(t.branch)
		w.fail(t.branch, Failure{Reason: reason, InSQL: true})
	})
}

func (w *Warehouse) settle(name string, each func(*open)) {
	v := w.views[name]
	for _, t := range v.applying {
		t.member.open--
		each(t)
	}
	for _, t := range v.applying {
		w.issue(t.branch)
		if t.member.source.unanswered {
			w.wakeSource(t.member.source)
		}
	}
	v.applying = nil
}
