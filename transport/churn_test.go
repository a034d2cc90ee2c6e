//go:build wide

package transport

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

// Hosts join, stop, crash, move and are revoked at random. Then all are started,
// and the fleet must agree with a plain list of what was done.
func TestChurnConverges(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random, f := rand.New(rand.NewPCG(seed, 0)), newFleet(t)
			tables := map[string][]string{"hq": nil}
			pick := func() string { return slices.Sorted(maps.Keys(tables))[random.IntN(len(tables))] }
			f.prepare = func(n *Node) { n.PublishTables(tables[n.name]) }
			for step := range 100 {
				name := pick()
				switch n, roll := f.nodes[name], random.IntN(100); {
				case n == nil:
					f.start(name)
				case roll < 25 && f.nodes["hq"] != nil:
					name = fmt.Sprint("host-", step)
					tables[name] = nil
					f.add(name, []Config{listens, listens, dialsOut, metered}[random.IntN(4)])
				case roll < 30 && f.nodes["hq"] != nil && name != "hq":
					f.ok(f.nodes["hq"].Revoke(name))
					f.stop(name)
					delete(tables, name)
				case roll < 42:
					f.stop(name)
				case roll < 48:
					f.crash(name)
				case roll < 65:
					_ = n.Attach(f.ctx(), pick()) // most picks are not possible
				default:
					tables[name] = []string{fmt.Sprint("t", random.IntN(5)), fmt.Sprint("t", random.IntN(5))}
					n.PublishTables(tables[name])
				}
			}
			names := slices.Sorted(maps.Keys(tables))
			for _, name := range names {
				if f.nodes[name] == nil {
					f.start(name)
				}
			}
			for _, name := range names {
				f.eventually(name+" has the roster", func() bool {
					return slices.EqualFunc(f.nodes[name].Members(), names, func(m Member, name string) bool { return m.Name == name })
				})
			}
			f.agree()
			for _, from := range names {
				for i := range 5 {
					table := fmt.Sprint("t", i)
					f.holds(from, table, slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(tables[name], table) })...)
				}
				f.reaches(from, pick())
			}
		})
	}
}

// Only a large fleet puts its announcements off for long, and relies on the ring meanwhile.
func TestALargeOverlayLosesHalfItsHostsAndRegainsThem(t *testing.T) {
	f := newFleet(t)
	f.grow(47)
	f.agree()
	var lost []string
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(47)[:24] {
		lost = append(lost, fmt.Sprint("depot-", i))
		f.stop(lost[len(lost)-1])
	}
	f.agree()
	f.ok(f.nodes["hq"].Declare("key", []byte("value")))
	for _, name := range lost {
		f.start(name)
	}
	f.agree()
	for name, n := range f.nodes {
		f.eventually(name+" has the change", func() bool { return len(n.Declarations("key")) == 1 })
	}
}
