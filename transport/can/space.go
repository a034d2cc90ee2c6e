// Package can is a content-addressable network: a space divided among hosts,
// and the routes between them. It does no I/O.
//
// A zone's address is a string of bits, and bit i halves dimension i. The
// dimension therefore grows with log n, and with it routes stay O(log n) long.
package can

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"sort"
)

// Copies is how many hosts keep each record. With a tenth of the hosts grey,
// four lose one record in 10,000.
const Copies = 4

// A Point is a place in the space.
type Point uint64

// PointOf returns where the records about a topic belong.
func PointOf(topic string) Point {
	sum := sha256.Sum256([]byte(topic))
	return Point(binary.BigEndian.Uint64(sum[:]))
}

// A Zone is the points that start with its address.
type Zone struct {
	first Point
	depth int
}

// String returns the zone's binary address, or "*" for the whole space.
func (z Zone) String() string {
	if z.depth == 0 {
		return "*"
	}
	return fmt.Sprintf("%064b", z.first)[:z.depth]
}

func (z Zone) mask() Point           { return ^(^Point(0) >> z.depth) }
func (z Zone) contains(p Point) bool { return p&z.mask() == z.first }
func (z Zone) sibling() Zone         { return Zone{z.first ^ 1<<(64-z.depth), z.depth} }

// Within reports whether all of z lies in outer.
func (z Zone) Within(outer Zone) bool { return z.depth >= outer.depth && outer.contains(z.first) }

func (z Zone) parent() Zone {
	z.depth--
	z.first &= z.mask()
	return z
}

// A Change is a host taking a zone or handing it back.
type Change[H comparable] struct {
	Host  H
	Joins bool
}

type plot[H comparable] struct {
	Zone
	owner      H
	neighbours []int // those with the longest common address first
	keepers    []H
}

// A Space is an immutable division of all points among hosts.
type Space[H comparable] struct {
	plots []plot[H] // by address
	index map[H]int
}

// Replay returns the space that history leads to.
func Replay[H comparable](history []Change[H]) *Space[H] {
	s := &Space[H]{plots: make([]plot[H], 0, len(history)), index: make(map[H]int, len(history))}
	for _, change := range history {
		if change.Joins {
			s.split(change.Host)
		} else {
			s.handBack(change.Host)
		}
	}
	for i := range s.plots {
		s.index[s.plots[i].owner] = i
		s.plots[i].neighbours = s.abutting(s.plots[i].Zone)
	}
	for i := range s.plots {
		s.plots[i].keepers = s.around(i)
	}
	return s
}

// split halves the largest zone: its owner's address gains a 0 and the
// newcomer's a 1.
func (s *Space[H]) split(newcomer H) {
	if len(s.plots) == 0 {
		s.plots = append(s.plots, plot[H]{owner: newcomer})
		return
	}
	largest := 0
	for i := range s.plots {
		if s.plots[i].depth < s.plots[largest].depth {
			largest = i
		}
	}
	s.plots[largest].depth++
	s.plots = slices.Insert(s.plots, largest+1, plot[H]{Zone: s.plots[largest].sibling(), owner: newcomer})
}

// handBack merges a zone with its sibling. If the sibling has been split since,
// its smallest two parts merge and the host that this frees takes the zone.
func (s *Space[H]) handBack(leaver H) {
	vacant := slices.IndexFunc(s.plots, func(p plot[H]) bool { return p.owner == leaver })
	if len(s.plots) == 1 {
		s.plots = nil
		return
	}
	sibling, smallest := s.plots[vacant].sibling(), -1
	for i := range s.plots {
		if p := &s.plots[i]; sibling.contains(p.first) && (smallest < 0 || p.depth > s.plots[smallest].depth) {
			smallest = i
		}
	}
	freed := vacant
	if s.plots[smallest].Zone != sibling {
		freed = smallest + 1
		s.plots[vacant].owner = s.plots[freed].owner
	}
	s.plots[smallest].Zone = s.plots[smallest].parent()
	s.plots = slices.Delete(s.plots, freed, freed+1)
}

// abutting returns the plots that share a face with z: those that overlap it when
// one bit of its address is turned over.
func (s *Space[H]) abutting(z Zone) []int {
	plots := make([]int, 0, z.depth+1)
	for bit := z.depth; bit > 0; bit-- {
		mirror := Zone{z.first ^ 1<<(64-bit), z.depth}
		i := s.plotAt(mirror.first)
		plots = append(plots, i)
		for i++; i < len(s.plots) && mirror.contains(s.plots[i].first); i++ {
			plots = append(plots, i)
		}
	}
	return plots
}

func (s *Space[H]) plotAt(p Point) int {
	return sort.Search(len(s.plots), func(i int) bool { return s.plots[i].first > p }) - 1
}

// around returns the owners of a zone and of the closest ones around it.
func (s *Space[H]) around(start int) []H {
	owners := make([]H, 0, Copies)
	for queue := append(make([]int, 0, 64), start); len(queue) > 0 && len(owners) < Copies; queue = queue[1:] {
		if p := &s.plots[queue[0]]; !slices.Contains(owners, p.owner) {
			owners = append(owners, p.owner)
			queue = append(queue, p.neighbours...)
		}
	}
	return owners
}

// Nearest returns the index of the candidate whose zone's address has most in common with host's.
func (s *Space[H]) Nearest(host H, candidates []H) (nearest int) {
	distance := func(i int) Point { return s.plots[s.index[host]].first ^ s.plots[s.index[candidates[i]]].first }
	for i := range candidates {
		if distance(i) < distance(nearest) {
			nearest = i
		}
	}
	return nearest
}

// Size is the number of zones.
func (s *Space[H]) Size() int { return len(s.plots) }

// Zone returns a host's zone, if it has one.
func (s *Space[H]) Zone(host H) (Zone, bool) {
	i, ok := s.index[host]
	if !ok {
		return Zone{}, false
	}
	return s.plots[i].Zone, true
}

// Neighbours returns the hosts whose zones abut that of host.
func (s *Space[H]) Neighbours(host H) []H {
	var owners []H
	if i, ok := s.index[host]; ok {
		for _, j := range s.plots[i].neighbours {
			owners = append(owners, s.plots[j].owner)
		}
	}
	return owners
}

// Successors returns the other hosts in the order of their addresses, starting
// after host and wrapping round.
func (s *Space[H]) Successors(host H) []H {
	var owners []H
	if i, ok := s.index[host]; ok {
		for j := 1; j < len(s.plots); j++ {
			owners = append(owners, s.plots[(i+j)%len(s.plots)].owner)
		}
	}
	return owners
}

// Kept returns the zones whose records host keeps.
func (s *Space[H]) Kept(host H) []Zone {
	var zones []Zone
	for i := range s.plots {
		if slices.Contains(s.plots[i].keepers, host) {
			zones = append(zones, s.plots[i].Zone)
		}
	}
	return zones
}

// Keepers returns the hosts that keep the records at p, its owner first.
func (s *Space[H]) Keepers(p Point) []H {
	if len(s.plots) == 0 {
		return nil
	}
	return s.plots[s.plotAt(p)].keepers
}
