package main

import (
	"fmt"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// hop is the time of one hop of a small agent that goes round the sources.
func (s *star) hop() time.Duration {
	const rounds = 60
	tour := func(rounds int) time.Duration {
		start := time.Now()
		s.hosts[1].Run("run", "-e", fmt.Sprintf(`for i = 1, %d do agent.go("dim-0") agent.go("dim-1") agent.go("shop") end`, rounds))
		return time.Since(start)
	}
	short := tour(1)
	return (tour(1+rounds) - short) / (3 * rounds)
}

// measureLatency takes its three measures by turns, so that a slow spell meets them all.
func measureLatency(large *star) {
	small := newStar(2, *baseRows/10, nil)
	defer small.stop()
	small.createView(2)
	syncDisk()
	var hops []time.Duration
	latencies := map[*star][]time.Duration{}
	for range 9 {
		hops = append(hops, small.hop())
		for _, s := range []*star{small, large} {
			for range 15 {
				time.Sleep(10 * time.Millisecond) // for the last change's agents to be cleared away
				latencies[s] = append(latencies[s], s.execLatency())
			}
		}
	}
	for _, s := range []*star{small, large} {
		latency, hop := median(latencies[s]), median(hops)
		report(fmt.Sprintf("one exec until the view shows it, %d orders", s.orders), ms(latency), "one hop: "+ms(hop), float64(latency)/float64(hop), "< 10")
	}
}

// measureArms compares a view with two arms and one with none, which takes the same steps but for them.
func measureArms() {
	const roundTrip = 50 * time.Millisecond
	s := newStar(2, 10_000, func() []hostdtest.Option {
		listen, advertise := delayed(roundTrip / 2)
		return []hostdtest.Option{hostdtest.Flags("--listen", listen, "--advertise", advertise)}
	})
	defer s.stop()
	var latency []time.Duration
	for _, dimensions := range []int{0, 2} {
		s.createView(dimensions)
		var samples []time.Duration
		for range 9 {
			time.Sleep(2 * roundTrip)
			samples = append(samples, s.execLatency())
		}
		latency = append(latency, median(samples))
		s.hosts[0].Run("view", "drop", "sales")
	}
	arms := latency[1] - latency[0]
	report("two arms on 50 ms links", fmt.Sprintf("%s of %s", ms(arms), ms(latency[1])), "one round trip: "+ms(roundTrip), float64(arms)/float64(roundTrip), "1, not 2")
}
