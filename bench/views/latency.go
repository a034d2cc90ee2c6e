package main

import (
	"fmt"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// hop is the time of one hop of a small agent that goes round the sources.
func (s *star) hop() time.Duration {
	const rounds = 200
	tour := func(rounds int) time.Duration {
		start := time.Now()
		s.hosts[1].Run("run", "-e", fmt.Sprintf(`for i = 1, %d do agent.go("dim-0") agent.go("dim-1") agent.go("shop") end`, rounds))
		return time.Since(start)
	}
	tour(10)
	return median(3, func() time.Duration { return (tour(1+rounds) - tour(1)) / (3 * rounds) })
}

func (s *star) loneChange(samples int) time.Duration {
	return median(samples, func() time.Duration {
		time.Sleep(10 * time.Millisecond) // for the last change's agents to be cleared away
		return s.execLatency()
	})
}

func measureLatency(large *star) {
	small := newStar(2, *baseRows/10, nil)
	defer small.stop()
	small.createView(2)
	hop := small.hop()
	for _, s := range []*star{small, large} {
		latency := s.loneChange(101)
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
		latency = append(latency, median(9, func() time.Duration {
			time.Sleep(2 * roundTrip)
			return s.execLatency()
		}))
		s.hosts[0].Run("view", "drop", "sales")
	}
	arms := latency[1] - latency[0]
	report("two arms on 50 ms links", fmt.Sprintf("%s of %s", ms(arms), ms(latency[1])), "one round trip: "+ms(roundTrip), float64(arms)/float64(roundTrip), "1, not 2")
}
