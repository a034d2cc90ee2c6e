package can

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func joins(n int) []Change[int] {
	var history []Change[int]
	for host := range n {
		history = append(history, Change[int]{host, true})
	}
	return history
}

func address(s *Space[int], host int) string {
	zone, _ := s.Zone(host)
	return zone.String()
}

// The paper's example: the owner of 100 gives half of it to a newcomer.
func TestSplitAndHandBack(t *testing.T) {
	history := joins(13)
	before, after := Replay(history[:12]), Replay(history)
	if got := [3]string{address(before, 1), address(after, 1), address(after, 12)}; got != [3]string{"100", "1000", "1001"} {
		t.Errorf("%s became %s and %s", got[0], got[1], got[2])
	}
	if got := address(Replay(append(history, Change[int]{1, false})), 12); got != "100" {
		t.Errorf("after the first owner left, the newcomer has %s", got)
	}
}

func TestZonesTileTheSpaceUnderChurn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var history []Change[int]
	var hosts []int
	before := Replay(history)
	for step := range 400 {
		if len(hosts) > 0 && random.IntN(100) < 45 {
			i := random.IntN(len(hosts))
			history = append(history, Change[int]{hosts[i], false})
			hosts = slices.Delete(hosts, i, i+1)
		} else {
			history, hosts = append(history, Change[int]{step, true}), append(hosts, step)
		}
		s := Replay(history)
		volume, moved := 0.0, 0
		for _, a := range hosts {
			zone, _ := s.Zone(a)
			volume += math.Pow(0.5, float64(zone.depth))
			if old, _ := before.Zone(a); old != zone {
				moved++
			}
			keepers := s.Keepers(zone.first | Point(random.Uint64())&^zone.mask())
			if keepers[0] != a || len(keepers) != min(Copies, len(hosts)) {
				t.Fatalf("step %d: the zone of %d is kept by %v", step, a, keepers)
			}
			for _, b := range hosts {
				x, y, differ := address(s, a), address(s, b), 0
				for i := range min(len(x), len(y)) {
					if x[i] != y[i] {
						differ++
					}
				}
				if (differ == 0) != (a == b) || (differ == 1) != slices.Contains(s.Neighbours(a), b) {
					t.Fatalf("step %d: %s and %s overlap, or are wrongly neighbours", step, x, y)
				}
			}
		}
		if len(hosts) > 0 && volume != 1 || moved > 2 {
			t.Fatalf("step %d: zones cover %v, and %d hosts moved", step, volume, moved)
		}
		before = s
	}
}

// walk returns the hops to a keeper of p, or -1.
func walk(s *Space[int], at int, p Point, grey func(int) bool) int {
	for hops := 0; ; hops++ {
		if slices.Contains(s.Keepers(p), at) {
			return hops
		}
		if !s.Forward(at, p, nil, grey, func(next int) bool { at = next; return true }) {
			return -1
		}
	}
}

func TestRoutesAreShortestAroundGreyZones(t *testing.T) {
	const n = 100
	random, s := rand.New(rand.NewPCG(2, 2)), Replay(joins(n))
	for range 100 {
		down, p := random.Perm(n)[:n/4], Point(random.Uint64())
		grey := func(host int) bool { return slices.Contains(down, host) }
		distance := map[int]int{}
		for _, keeper := range s.Keepers(p) {
			if !grey(keeper) {
				distance[keeper] = 0
			}
		}
		for round := range 12 {
			for host := range n {
				if _, known := distance[host]; !known && !grey(host) && slices.ContainsFunc(s.Neighbours(host), func(h int) bool {
					d, known := distance[h]
					return known && d == round
				}) {
					distance[host] = round + 1
				}
			}
		}
		for host, want := range distance {
			if got := walk(s, host, p, grey); got != want {
				t.Fatalf("from %d: %d hops, want %d", host, got, want)
			}
		}
	}
}

func TestForwardUsesLinksAndOutlivesFailures(t *testing.T) {
	s, far := Replay(joins(256)), ^Point(0)
	var tried []int
	keepers := s.Keepers(far)
	sent := s.Forward(0, far, keepers[1:2], func(int) bool { return false }, func(next int) bool {
		tried = append(tried, next)
		return false
	})
	// The link first, then each neighbour, then straight to the keepers that are left.
	want := slices.Concat(keepers[1:2], s.Neighbours(0), keepers[:1], keepers[2:])
	if sent || !slices.Equal(tried, want) {
		t.Errorf("tried %v, want %v", tried, want)
	}
}
