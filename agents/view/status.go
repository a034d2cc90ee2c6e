package view

import (
	"cmp"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// The states of a view, and of most of its sources.
const (
	Fresh   = "fresh"
	Behind  = "behind"
	Filling = "filling"
	Broken  = "broken"
)

// Status is how a view stands.
type Status struct {
	Name, SQL   string
	Into        string // without its password
	Every       time.Duration
	Incremental bool
	Why         string // why it is recomputed
	State       string
	Problem     string // why it cannot go on
	Trouble     string // what holds it up for now
	Sources     []SourceStatus
}

// SourceStatus is how far a view is behind one of its sources.
type SourceStatus struct {
	Host    string
	Online  bool
	Behind  uint64        // versions announced and not yet in the view
	Lag     time.Duration // how long the view may have lacked its changes; 0 when it has them all
	State   string        // one of a view's, "offline", or "waiting for" its offline peers
	Problem string        // why it cannot be read, for good or for now

	since time.Time
}

// List describes the views that this host holds, by name. It uses no network.
func (v *Views) List() []Status {
	w := v.warehouse
	w.mu.Lock()
	defer w.mu.Unlock()
	var list []Status
	for _, k := range w.keepers {
		list = append(list, k.status())
	}
	slices.SortFunc(list, func(a, b Status) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

// status describes the view. The caller holds mu.
func (k *keeper) status() Status {
	s := Status{Name: k.Name, SQL: k.SQL, Every: k.Every, State: Fresh, Problem: k.fault, Trouble: k.trouble}
	if k.Into != "" {
		s.Into = sitedb.Config{Source: k.Into}.String()
	}
	if !k.defined {
		s.State, s.Problem = Filling, cmp.Or(s.Problem, k.Problem)
	} else {
		sources, problem := k.warehouse.protocol.Progress(k.Name)
		s.Incremental, s.Why, s.Problem = k.plan.Why == "", k.plan.Why, cmp.Or(problem, s.Problem)
		if k.trouble != "" {
			s.State = Behind
		}
		for _, p := range sources {
			source := sourceStatus(p)
			s.Sources = append(s.Sources, source)
			if p.Unheard && k.inherited {
				s.Problem = cmp.Or(s.Problem, k.Problem)
			}
			if p.Filling {
				s.State = Filling
			} else if source.State != Fresh && s.State == Fresh {
				s.State = Behind
			}
		}
	}
	if s.Problem != "" {
		s.State = Broken
	}
	return s
}

func sourceStatus(p ticket.Progress) SourceStatus {
	s := SourceStatus{Host: p.Source, Online: p.Online, Behind: p.Behind, Problem: cmp.Or(p.Problem, p.Trouble), since: p.Since}
	if !p.Since.IsZero() {
		s.Lag = time.Since(p.Since)
	}
	switch {
	case p.Problem != "":
		s.State = Broken
	case !p.Online:
		s.State = "offline"
	case p.WaitingFor != nil:
		s.State = "waiting for " + catalog.Some(p.WaitingFor)
	case p.Filling:
		s.State = Filling
	case !p.Since.IsZero() || p.Trouble != "":
		s.State = Behind
	default:
		s.State = Fresh
	}
	return s
}
