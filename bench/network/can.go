package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/can"
)

// lookUps runs the routing code of real hosts over simulated ones, with no links
// but those between neighbours.
func lookUps(*fleet) {
	const rounds, perRound = 100, 1000
	n, random := *zones, rand.New(rand.NewPCG(1, 1))
	// A quarter as many again join and leave, so that the zones are not a perfect cube.
	var history []can.Change[int]
	var hosts []int
	for host := range n + n/4 {
		history, hosts = append(history, can.Change[int]{Host: host, Joins: true}), append(hosts, host)
	}
	random.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	for _, host := range hosts[n:] {
		history = append(history, can.Change[int]{Host: host})
	}
	hosts = hosts[:n]
	space, neighbours := can.Replay(history), 0
	for _, host := range hosts {
		neighbours += len(space.Neighbours(host))
	}

	measure := func(greyShare float64, rounds int) (hops, found float64) {
		for range rounds {
			random.Shuffle(n, func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
			white, grey := hosts[int(greyShare*float64(n)):], make([]bool, len(history))
			for _, host := range hosts[:n-len(white)] {
				grey[host] = true
			}
			for range perRound {
				at, p, going := white[random.IntN(len(white))], can.Point(random.Uint64()), true
				for going && !slices.Contains(space.Keepers(p), at) {
					going = space.Forward(at, p, nil, func(h int) bool { return grey[h] }, func(next int) bool {
						at = next
						hops++
						return true
					})
				}
				if going {
					found++
				}
			}
		}
		return hops / found, 100 * found / float64(rounds*perRound)
	}
	hops, _ := measure(0, rounds/10)
	row(fmt.Sprintf("look-up among %d simulated hosts, mean hops", n), fmt.Sprintf("%.2f", hops), "under 6")
	row("neighbours per host, mean", fmt.Sprintf("%.1f", float64(neighbours)/float64(n)), fmt.Sprintf("at most %.0f", 2*math.Log2(float64(n))))
	hops, found := measure(0.1, rounds)
	row("records found with 10% grey", fmt.Sprintf("%.3f%%, in %.2f hops", found, hops), "99.9%")
}

// overlay grows a fleet of real listening hosts and asks each for a table's holders.
func overlay(f *fleet) {
	hq := f.open(f.found("hq", transport.Config{}))
	nodes, began := []*transport.Node{hq}, time.Now()
	for i := 1; i < *listeners; i++ {
		n := f.open(f.join(must(hq.Invite(transport.Invitation{})), fmt.Sprint("depot-", i), listening))
		n.PublishTables([]string{"orders"})
		nodes = append(nodes, n)
	}
	until(func() bool { return !slices.ContainsFunc(nodes, seesAnyOffline) })
	row(fmt.Sprintf("join and start %d listening hosts in one process, until all see all", *listeners), time.Since(began).Round(time.Millisecond).String(), "")
	var times []time.Duration
	for _, n := range slices.Concat(nodes, nodes) {
		began := time.Now()
		if holders := must(n.Holders(background, "orders")); len(holders) != len(nodes)-1 {
			panic(fmt.Sprintf("%s found %d holders", n.Self().Name, len(holders)))
		}
		times = append(times, time.Since(began))
	}
	row("a table's holders from each of them, median", median(times).Round(10*time.Microsecond).String(), "")
}

func seesAnyOffline(n *transport.Node) bool {
	return slices.ContainsFunc(n.Peers(), func(p transport.Peer) bool { return !p.Online })
}
