package transport

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

// How often a link is tested.
const (
	busyPace        = time.Second // for busyWindow after it last carried work
	busyWindow      = 20 * time.Second
	idlePace        = 5 * time.Second
	meteredBusyPace = 2 * time.Second
	meteredPace     = 20 * time.Second      // NATs forget a silent client after 30 s
	pacePerLink     = 60 * time.Millisecond // a host with many links slows them all
	relayedPace     = 2 * time.Minute       // its two legs are tested anyway

	// A test is up to this many pings, each awaited for a round trip or pingPause.
	// Counting them, not the time, forgives a stall of this process. QUIC queues
	// 32 datagrams before it blocks.
	maxPings  = 20
	pingPause = 250 * time.Millisecond
)

// A beat is a datagram. With QUIC's framing it is over 42 bytes, below which a
// restarted host would not answer with a reset.
type beat struct {
	Ping   bool // it wants a beat in return
	Load   float64
	Pace   time.Duration // the least time between idle tests that the sender wants
	Roster uint64        // the start of its digest
}

func (n *Node) beat(ping bool) beat {
	digest := n.fleet.Load().Digest()
	return beat{ping, n.condition.Load().load(), n.pace(), binary.BigEndian.Uint64(digest[:])}
}

func (n *Node) pace() time.Duration {
	if n.config.Metered {
		return meteredPace
	}
	return min(max(idlePace, time.Duration(n.linkCount.Load())*pacePerLink), meteredPace)
}

// pulse is what a link knows of its own health.
type pulse struct {
	lastUsed, lastHeard atomic.Int64 // uptime
	resting             atomic.Bool  // the next test is at the idle pace
	reconciling         atomic.Bool
	heard               atomic.Pointer[beat]
	doubted             bell
	proved              signal
}

func (p *pulse) idleFor() time.Duration { return uptime() - time.Duration(p.lastUsed.Load()) }
func (p *pulse) lastBeat() beat         { return *p.heard.Load() }

// suspect has the link tested now.
func (p *pulse) suspect() { p.doubted.ring() }

// touch notes that the link carries work.
func (p *pulse) touch() {
	p.lastUsed.Store(int64(uptime()))
	if p.resting.Load() && p.resting.Swap(false) {
		p.suspect()
	}
}

func (p *pulse) record(b beat) {
	if math.IsNaN(b.Load) || math.IsInf(b.Load, 0) {
		b.Load = 0
	}
	b.Pace = min(b.Pace, meteredPace)
	p.heard.Store(&b)
	p.prove()
}

func (p *pulse) prove() {
	p.lastHeard.Store(int64(uptime()))
	p.proved.fire()
}

func (l *link) sendBeat(ping bool) {
	_ = l.conn.SendDatagram(wire.Marshal(l.node.beat(ping))) // fails only on a closed link
}

func (l *link) hearBeats() {
	for {
		data, err := l.conn.ReceiveDatagram(l.ctx)
		if err != nil {
			return
		}
		b, err := wire.Unmarshal[beat](data)
		if err != nil {
			continue
		}
		earlier := l.lastBeat()
		l.record(b)
		if b.Ping {
			l.sendBeat(false)
		}
		// A digest that is still changing is a flood under way.
		if b.Roster == earlier.Roster && b.Roster != l.node.beat(false).Roster && !l.reconciling.Swap(true) {
			l.node.spawn(func(context.Context) {
				defer l.reconciling.Store(false)
				_ = l.node.reconcile(l.ctx, l) // the next beat tries again
			})
		}
	}
}

// untilTest returns how long the link may yet go untested.
func (l *link) untilTest() time.Duration {
	pace, window := busyPace, busyWindow
	if l.node.config.Metered || l.host().Metered {
		pace, window = meteredBusyPace, 2*meteredBusyPace
	}
	l.resting.Store(true)
	switch {
	case l.idleFor() < window:
		l.resting.Store(false)
	case l.relayed:
		pace = relayedPace
	default:
		pace = max(l.node.pace(), l.lastBeat().Pace)
	}
	// The end that accepted the link tests it, all its links in one burst, since
	// waking up costs more than a beat does. The other steps in if that is overdue.
	due := time.Duration(l.lastHeard.Load()) + pace + pace/4
	if !l.dialled {
		due = (due - pace/8).Truncate(pace)
	}
	return due - uptime()
}

func (l *link) watch() {
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-l.doubted:
		case <-time.After(l.untilTest()):
			if l.untilTest() > 0 {
				continue
			}
		}
		if err := l.test(); err != nil {
			l.close(codeSilent, err)
			return
		}
		l.node.mu.Lock()
		l.node.noteCaller(l) // its address may have changed
		l.node.mu.Unlock()
	}
}

// test pings until any packet comes from the peer.
func (l *link) test() error {
	received := l.conn.ConnectionStats().PacketsReceived
	for pings := range maxPings {
		pause := max(pingPause, l.rtt())
		if l.relayed {
			pause *= 3 // a leg that fails says so sooner, and says why
		}
		ctx, cancel := context.WithTimeout(l.ctx, pause)
		proved := l.proved.next()
		l.sendBeat(true)
		var err error
		if pings%4 == 1 {
			err = l.pokePeer(ctx)
		}
		answered := err == nil && await(ctx, proved)
		cancel()
		if answered || l.conn.ConnectionStats().PacketsReceived != received {
			l.prove()
			return nil
		}
		if err != nil || l.ctx.Err() != nil {
			return err
		}
	}
	return errSilent
}

// pokePeer returns an error if the peer's machine says that its process is gone.
func (l *link) pokePeer(ctx context.Context) error {
	address := l.host().Address
	if l.relayed || address == "" {
		return nil
	}
	// Only if the link runs there: a wrong advertised address proves nothing.
	if to, err := lookUpAddress(ctx, address); err == nil && to.String() == l.conn.RemoteAddr().String() {
		if err := poke(ctx, to); errors.Is(err, syscall.ECONNREFUSED) {
			return explainDial(address, err)
		}
	}
	return nil
}

// confirm reports whether the peer answers now.
func (l *link) confirm(ctx context.Context) bool {
	proved := l.proved.next()
	l.suspect()
	select {
	case <-proved:
		return true
	case <-l.dropped:
	case <-ctx.Done():
	}
	return false
}
