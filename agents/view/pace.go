package view

import "time"

const (
	// Outsiders' writes are noticed by polling, more slowly the longer the site has been quiet.
	fastestPoll, slowestPoll = 2 * time.Millisecond, 100 * time.Millisecond

	// A writer that outruns more than headStart captures in a row earns a step of rest for each.
	headStart = 3
	restStep  = 20 * time.Millisecond
	// restPerChange has a stream of large transactions share tickets too.
	restPerChange = 100 * time.Microsecond
	fewChanges    = 100
	longestRest   = 250 * time.Millisecond

	// Comparing whole tables takes at most one part in comparisonShare of the time, and audits for
	// writes that went around the triggers one in auditShare.
	comparisonShare = 4
	auditShare      = 200
	auditEvery      = 5 * time.Minute
)

// A pacer decides when a source captures. A lone change is captured at once, and so is each change of
// a writer that waits to see the last one. A stream of changes is gathered, so that they share tickets.
type pacer struct {
	streak              int       // captures in a row that the writer outran
	captured, changed   time.Time // when a capture last ended, and last found something
	restUntil, auditDue time.Time

	// Whether a writer keeps going shows in the second half of a rest.
	halfway time.Time // zero once the data's version has been noted
	noted   string
}

// An outcome is what a capture found.
type outcome struct {
	start, end time.Time
	changes    int64
	outrun     bool // the site was written again before the last change had reached the view
	audited    bool
	compared   bool // it read a whole table, as it must after every write
}

func (p *pacer) record(o outcome) {
	took := o.end.Sub(o.start)
	if p.captured = o.end; o.audited {
		p.auditDue = o.end.Add(max(auditEvery, auditShare*took))
	}
	if o.changes > 0 {
		p.changed = o.end
	}
	switch {
	case o.changes > 0 && o.outrun:
		p.streak++
	case o.changes > 0 || p.streak > headStart:
		p.streak = 0
	}
	rest := max(time.Duration(p.streak-headStart)*restStep, time.Duration(o.changes-fewChanges)*restPerChange, 0)
	// Changes have been gathering since the capture began.
	if rest = max(min(rest, longestRest-took), 0); o.compared {
		rest = max(rest, (comparisonShare-1)*took)
	}
	p.restUntil, p.halfway, p.noted = o.end.Add(rest), time.Time{}, ""
	if rest > 0 {
		p.halfway = o.end.Add(rest / 2)
	}
}

// next says how long to wait for the next round, and whether a commit should cut that short.
func (p *pacer) next(now time.Time) (wait time.Duration, alert bool) {
	switch {
	case !now.Before(p.restUntil):
		return min(max(now.Sub(p.changed)/20, fastestPoll), slowestPoll), true
	case !p.halfway.IsZero():
		return p.halfway.Sub(now), false
	}
	return p.restUntil.Sub(now), false
}

// glance notes the data's version, once, in the middle of a rest.
func (p *pacer) glance(now time.Time, version func() string) {
	if !p.halfway.IsZero() && !now.Before(p.halfway) {
		p.halfway, p.noted = time.Time{}, version()
	}
}
