package sim

import (
	"container/heap"
	"math/rand/v2"
	"time"
)

// world is the clock and the queue of all that will happen.
type world struct {
	*rand.Rand
	now    time.Duration
	serial int
	queue  events
	hosts  []*machine
	cut    map[[2]string]bool // partitions
	pipes  []*pipe
	faulty bool
	flaw   flaw
	fatal  error
	// tamper, if set, sees each frame and may replace it.
	tamper func(frame []byte) []byte
	// trace is a digest of all the frames sent, to show that a seed repeats.
	trace uint64
}

// flaw is a deliberate break of the protocol, to show that the simulation can fail.
type flaw int

const (
	sound              flaw = iota
	ackBeforeSync           // a commit is reported before it is on disk
	storeApartFromStep      // store writes reach the disk ahead of their step
	unrecordedWrites        // the database keeps no record of a write
	mailNotDeleted          // a consumed letter's deletion is not committed
)

type event struct {
	at      time.Duration
	serial  int
	run     func()
	stopped bool
}

func (e *event) Stop() bool {
	e.stopped = true
	return true
}

type events []*event

func (q events) Len() int      { return len(q) }
func (q events) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q events) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].serial < q[j].serial
}
func (q *events) Push(e any) { *q = append(*q, e.(*event)) }
func (q *events) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

func (w *world) after(d time.Duration, run func()) *event {
	w.serial++
	e := &event{at: w.now + max(0, d), serial: w.serial, run: run}
	heap.Push(&w.queue, e)
	return e
}

func (w *world) runFor(d time.Duration) {
	end := w.now + d
	for len(w.queue) > 0 && w.queue[0].at <= end && w.fatal == nil {
		e := heap.Pop(&w.queue).(*event)
		if w.now = e.at; !e.stopped {
			e.run()
		}
	}
	w.now = end
}

// delay is mostly short and now and then very long, which is what reorders things.
func (w *world) delay(typical time.Duration) time.Duration {
	if w.IntN(20) == 0 {
		typical *= 30
	}
	return time.Duration(w.Int64N(int64(2 * typical)))
}

func (w *world) mishap(oneIn int) bool { return w.faulty && w.IntN(oneIn) == 0 }

func (w *world) anyHost() *machine { return w.hosts[w.IntN(len(w.hosts))] }

func (w *world) host(name string) *machine {
	for _, m := range w.hosts {
		if m.name == name {
			return m
		}
	}
	return nil
}
