// Package pace decides when a source captures.
package pace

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

// A Pacer has a lone change captured at once, and so each change of
// a writer that waits to see the last one. A stream of changes is gathered, so that they share tickets.
type Pacer struct {
	streak              int       // captures in a row that the writer outran
	Captured, Changed   time.Time // when a capture last ended, and last found something
	RestUntil, AuditDue time.Time

	// Whether a writer keeps going shows in the second half of a rest.
	halfway time.Time // zero once the data's version has been noted
	Noted   string
}

// An Outcome is what a capture found.
type Outcome struct {
	Start, End time.Time
	Changes    int64
	Outrun     bool // the site was written again before the last change had reached the view
	Audited    bool
	Compared   bool // it read a whole table, as it must after every write
}

// New returns the pacer of a source that is starting.
func New(now time.Time) Pacer { return Pacer{AuditDue: now.Add(auditEvery)} }

// Record takes what a capture found, and sets the rest that follows.
func (p *Pacer) Record(o Outcome) {
	took := o.End.Sub(o.Start)
	if p.Captured = o.End; o.Audited {
		p.AuditDue = o.End.Add(max(auditEvery, auditShare*took))
	}
	if o.Changes > 0 {
		p.Changed = o.End
	}
	switch {
	case o.Changes > 0 && o.Outrun:
		p.streak++
	case o.Changes > 0 || p.streak > headStart:
		p.streak = 0
	}
	rest := max(time.Duration(p.streak-headStart)*restStep, time.Duration(o.Changes-fewChanges)*restPerChange, 0)
	// Changes have been gathering since the capture began.
	if rest = max(min(rest, longestRest-took), 0); o.Compared {
		rest = max(rest, (comparisonShare-1)*took)
	}
	p.RestUntil, p.halfway, p.Noted = o.End.Add(rest), time.Time{}, ""
	if rest > 0 {
		p.halfway = o.End.Add(rest / 2)
	}
}

// Next says how long to wait for the next round, and whether a commit should cut that short.
func (p *Pacer) Next(now time.Time) (wait time.Duration, alert bool) {
	switch {
	case !now.Before(p.RestUntil):
		return min(max(now.Sub(p.Changed)/20, fastestPoll), slowestPoll), true
	case !p.halfway.IsZero():
		return p.halfway.Sub(now), false
	}
	return p.RestUntil.Sub(now), false
}

// Glance notes the data's version, once, in the middle of a rest.
func (p *Pacer) Glance(now time.Time, version func() string) {
	if !p.halfway.IsZero() && !now.Before(p.halfway) {
		p.halfway, p.Noted = time.Time{}, version()
	}
}
