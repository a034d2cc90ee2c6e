package main

import (
	"fmt"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// A workload is transactions of one size at a pace that both designs can follow.
type workload struct {
	name         string
	size, number int
	gap          time.Duration
}

var workloads = []workload{
	{"500 single rows a second", 1, 1000, 2 * time.Millisecond},
	{"20 transactions of 1,000 a second", 1000, 40, 50 * time.Millisecond},
	{"lone rows", 1, 20, 25 * time.Millisecond},
}

func (w workload) run(commit func(size int)) {
	start := time.Now()
	for i := range w.number {
		time.Sleep(time.Until(start.Add(time.Duration(i) * w.gap)))
		commit(w.size)
	}
}

// A cost is what a warehouse has spent.
type cost struct {
	cpu   time.Duration
	bytes uint64
}

func (s *star) traffic() (bytes uint64) {
	for _, peer := range hostdtest.Rows[struct {
		In  uint64 `json:"bytes_in"`
		Out uint64 `json:"bytes_out"`
	}](s.hosts[0], "hosts") {
		bytes += peer.In + peer.Out
	}
	return bytes
}

func (s *star) cost(w workload) cost {
	idle := s.traffic()
	bytes := s.traffic()
	idle = bytes - idle // what asking costs
	before := s.hosts[0].Usage().CPU
	w.run(s.write)
	s.await(2 * time.Millisecond)
	return cost{s.hosts[0].Usage().CPU - before, s.traffic() - bytes - idle}
}

func measureWarehouse() {
	shape := schema{dimensions: 7, orders: 20_000}
	s, baseline := newStar(shape.dimensions, shape.orders, nil), newBaseline(shape)
	defer s.stop()
	defer baseline.stop()
	for _, sources := range []int{2, 4, 8} {
		s.createView(sources - 1)
		for _, w := range workloads {
			ours, theirs, changes := s.cost(w), baseline.cost(w, sources-1), float64(w.size*w.number)
			what := fmt.Sprintf("%d sources, %s: warehouse", sources, w.name)
			micros := func(c cost) string { return fmt.Sprintf("%.1f µs", c.cpu.Seconds()*1e6/changes) }
			bytes := func(c cost) string { return fmt.Sprintf("%.1f B", float64(c.bytes)/changes) }
			report(what+" CPU a change", micros(ours), "asking in turn: "+micros(theirs), float64(ours.cpu)/float64(theirs.cpu), "≤ 0.33")
			report(what+" bytes a change", bytes(ours), "asking in turn: "+bytes(theirs), float64(ours.bytes)/float64(theirs.bytes), "≤ 0.33")
		}
		s.hosts[0].Run("view", "drop", "sales")
	}
}
