package pace

import (
	"strconv"
	"testing"
	"time"
)

// play has a writer commit so many rows for ten seconds, each time a gap after its last commit or, if
// it is patient, after the view showed that. It returns the captures made and the longest that a commit
// waited for one.
func play(rows int64, gap time.Duration, patient bool) (captures int, longest time.Duration) {
	const ticket, tick = 5 * time.Millisecond, 100 * time.Microsecond
	var p Pacer
	var commits, seen int64
	var oldest, shown time.Time
	version := func() string { return strconv.FormatInt(commits, 10) }
	start := time.Unix(1, 0)
	for now, due := start, start; now.Sub(start) < 10*time.Second; now = now.Add(tick) {
		if !now.Before(due) && (!patient || commits == seen) {
			if commits++; commits == seen+1 {
				oldest = now
			}
			due = now.Add(gap)
		}
		if p.Glance(now, version); commits > seen && !now.Before(p.RestUntil) {
			p.Record(Outcome{Start: now, End: now, Changes: (commits - seen) * rows, Outrun: now.Before(shown) || p.Noted != "" && p.Noted != version()})
			captures, seen, shown, longest = captures+1, commits, now.Add(ticket), max(longest, now.Sub(oldest))
			if patient {
				due = shown.Add(gap)
			}
		}
	}
	return captures, longest
}

func TestOnlyStreamsOfChangesWait(t *testing.T) {
	for _, rows := range []int64{1, 50} {
		if _, longest := play(rows, time.Millisecond, true); longest > 0 {
			t.Errorf("a writer of %d rows that waits for the view was held up for %v", rows, longest)
		}
	}
	for rows, gap := range map[int64]time.Duration{1: 2 * time.Millisecond, 1000: 50 * time.Millisecond} {
		if captures, longest := play(rows, gap, false); captures > 60 || longest > longestRest {
			t.Errorf("%d rows every %v took %d captures, and waited up to %v", rows, gap, captures, longest)
		}
	}
}
