package ticket

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// A Sync waits for a view to hold everything that was committed at its sources when it began.
type Sync struct {
	view    string
	probes  map[string]uint64
	targets map[target]uint64 // the version to reach, known once the source has echoed its probe
}

type target struct {
	source string
	join   JoinID
}

func (w *Warehouse) probe(v *view) *Sync {
	sync := &Sync{view: v.name, probes: map[string]uint64{}, targets: map[target]uint64{}}
	for name := range v.specs {
		s := w.source(name)
		s.probe++
		sync.probes[name] = s.probe
		w.hurry(s)
	}
	return sync
}

// BeginSync asks each source of a view to capture. Call EndSync when you stop waiting.
func (w *Warehouse) BeginSync(name string) *Sync {
	v := w.views[name]
	v.syncs++
	for _, b := range v.branches {
		w.issue(b)
	}
	return w.probe(v)
}

// EndSync lets a periodic view rest again.
func (w *Warehouse) EndSync(sync *Sync) {
	if v := w.views[sync.view]; v != nil && v.syncs > 0 {
		v.syncs--
	}
}

// Silent lists the sources that have not yet echoed the sync's probe.
func (w *Warehouse) Silent(sync *Sync) []string {
	var names []string
	for name, probe := range sync.probes {
		if w.source(name).probed < probe {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Connected reports whether there is a session with the source.
func (w *Warehouse) Connected(name string) bool { return w.source(name).connected }

// Pending lists the sources that a sync still waits for, or says why it cannot succeed.
func (w *Warehouse) Pending(sync *Sync) (sources []string, problem string) {
	silent, behind := map[string]bool{}, map[string]bool{}
	for _, b := range w.views[sync.view].branches {
		heard := true
		for i := range b.members {
			m := &b.members[i]
			s, status := m.source, m.source.joins[b.Join]
			if s.probed < sync.probes[s.name] {
				silent[s.name], heard = true, false
				continue
			}
			if status.Problem != "" {
				return nil, s.name + ": " + status.Problem
			}
			key := target{s.name, b.Join}
			// A source that is restored meanwhile counts from a lower number.
			if old, ok := sync.targets[key]; status.Changed > 0 && (!ok || status.Changed < old) {
				sync.targets[key] = status.Changed
			}
			if m.stored.Empty() || m.stored.N < sync.targets[key] {
				behind[s.name] = true
			}
		}
		if heard && b.problem != "" && b.pause > 0 {
			return nil, b.problem
		}
	}
	if len(silent) > 0 { // The others may only be waiting for these.
		behind = silent
	}
	return slices.Sorted(maps.Keys(behind)), ""
}

// Progress is how one source of a view stands.
type Progress struct {
	Source     string
	Online     bool
	Unheard    bool // it has announced nothing since the warehouse started
	Filling    bool
	Behind     uint64    // versions announced and not yet applied, in its slowest branch
	Since      time.Time // since when the view may have lacked its changes; zero if it has them all
	WaitingFor []string  // offline peers that hold back one of its branches
	Problem    string
	Trouble    string
}

// Progress describes each source of a view, and says why the view cannot go on, if it cannot.
func (w *Warehouse) Progress(name string) (sources []Progress, problem string) {
	all := map[string]*Progress{}
	branches := w.views[name].branches
	// A new holder that is not ready, like one that is offline, holds back only its own branches.
	working := slices.ContainsFunc(branches, func(b *branch) bool { return b.hasShare })
	for _, b := range branches {
		problem = cmp.Or(problem, b.problem)
		for i := range b.members {
			m := &b.members[i]
			s := m.source
			p := all[s.name]
			if p == nil {
				p = &Progress{Source: s.name, Online: s.connected, Unheard: len(s.joins) == 0, Trouble: s.trouble}
				if !s.heard {
					p.Since = s.lostAt
				}
				all[s.name] = p
			}
			if reason := s.joins[b.Join].Problem; reason != "" {
				if p.Problem = reason; b.hasShare || !working {
					problem = cmp.Or(problem, s.name+": "+reason)
				}
			}
			p.Filling = p.Filling || m.stored.Empty()
			p.Behind = max(p.Behind, b.behind(m))
			if !m.stored.Empty() && b.behind(m) == 0 {
				continue
			}
			p.Trouble = cmp.Or(p.Trouble, b.trouble)
			if p.Since.IsZero() || m.since.Before(p.Since) {
				p.Since = m.since
			}
			for _, peer := range b.members {
				if peer.source != s && !peer.source.connected && !slices.Contains(p.WaitingFor, peer.source.name) {
					p.WaitingFor = append(p.WaitingFor, peer.source.name)
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		sources = append(sources, *all[name])
	}
	return sources, problem
}

// Changed lists the last change that each source has announced for each join of a view.
func (w *Warehouse) Changed(name string) []uint64 {
	var versions []uint64
	if w.views[name] == nil {
		return nil
	}
	for _, b := range w.views[name].branches {
		for _, m := range b.members {
			versions = append(versions, m.source.joins[b.Join].Changed)
		}
	}
	return versions
}
