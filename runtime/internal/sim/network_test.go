package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
)

// pipe is one direction of a link. It keeps order, as QUIC does; it may repeat
// a frame; and when it breaks, it loses what is in it and each end finds out late.
type pipe struct {
	from, to *process
	back     *pipe
	receiver *core.Session
	last     time.Duration
	frames   int
	closed   bool
	broken   bool
}

func (p *process) Member(name string) (bool, error) {
	if p.world.host(name) == nil {
		return false, fmt.Errorf("no host %q", name)
	}
	return true, nil
}

func (w *world) reachable(from *process, name string) *process {
	if from.dead || w.cut[[2]string{from.name, name}] || w.host(name) == nil {
		return nil
	}
	return w.host(name).process
}

func (p *process) Dial(peer string) {
	p.After(p.delay(5*time.Millisecond), func() {
		other := p.reachable(p, peer)
		if other == nil {
			p.host.DialFailed(peer)
			return
		}
		there := &pipe{from: p, to: other}
		there.back = &pipe{from: other, to: p, back: there}
		p.pipes = append(p.pipes, there)
		there.receiver = other.host.Accepted(p.name, there.back)
		there.back.receiver = p.host.Dialed(peer, there)
	})
}

func (p *process) Stage(peer string, blob core.BlobID, done func(error)) {
	p.After(p.delay(10*time.Millisecond), func() {
		other := p.reachable(p, peer)
		if other == nil || p.blobs[blob] == nil {
			done(errors.New("unreachable"))
			return
		}
		other.blobs[blob] = p.blobs[blob]
		done(nil)
	})
}

func (p *pipe) deliver(fn func()) {
	w := p.from.world
	p.last = max(p.last, w.now+w.delay(time.Millisecond))
	p.to.After(p.last-w.now, func() {
		if !p.broken {
			fn()
		}
	})
}

func (p *pipe) Send(frame []byte) {
	if p.closed || p.broken {
		return
	}
	w := p.from.world
	if w.tamper != nil {
		frame = w.tamper(frame)
	}
	w.trace = w.trace*31 + uint64(len(frame)) + uint64(w.now)
	p.deliver(func() { p.receiver.Receive(frame) })
	const greeting = 2
	if p.frames++; p.frames > greeting && w.mishap(20) {
		p.deliver(func() { p.receiver.Receive(frame) })
	}
	if w.mishap(150) {
		w.breakPipes(func(other *pipe) bool { return other == p || other == p.back })
	}
}

func (p *pipe) Close() {
	if !p.closed {
		p.closed = true
		p.deliver(func() { p.receiver.Closed() })
	}
}

func (w *world) breakPipes(chosen func(*pipe) bool) {
	w.pipes = slices.DeleteFunc(w.pipes, func(there *pipe) bool {
		if !chosen(there) {
			return there.closed && there.back.closed
		}
		for _, p := range []*pipe{there, there.back} {
			p.broken = true
			p.to.After(w.delay(20*time.Millisecond), func() { p.receiver.Closed() })
		}
		return true
	})
}

func (w *world) partition(a, b *machine, on bool) {
	w.cut[[2]string{a.name, b.name}], w.cut[[2]string{b.name, a.name}] = on, on
	if on {
		w.breakPipes(func(p *pipe) bool { return w.cut[[2]string{p.from.name, p.to.name}] })
	}
}
