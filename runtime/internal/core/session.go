package core

import (
	"errors"
	"fmt"
	"time"

	"github.com/sojourn-agents/sojourn/transport/wire"
	"github.com/sojourn-agents/sojourn/vm"
)

const (
	redialDelay = 50 * time.Millisecond
	// refusedDelay is for a peer that answers and will not have us.
	refusedDelay = 2 * time.Second
)

// frame is what a link carries. One field is set. The dialler sends Hello, then
// Data and Ping; the other side answers with Hello and Ack, then Ack and Pong.
type frame struct {
	Hello      *hello
	Data       *data
	Ack        *ack
	Ping, Pong uint64
	Goodbye    string // why the sender will not go on
}

type hello struct {
	Self    witness // who speaks, and from which start
	You     witness // how far it has seen the other's journal go
	Settled uint64
}

type data struct {
	First     uint64 // the number of the first message
	Commit    uint64 // of the sender's journal
	Forgotten uint64 // the sender needs no refusal up to here any more
	Messages  [][]byte
}

type ack struct {
	Received uint64
	Refusals []refusal
	Commit   uint64
}

// preamble opens a link in each direction, and keeps its shape in every format.
type preamble struct{ Format, VMFormat int }

var ourPreamble = preamble{Format, vm.Format}

// Session is one link of one direction of a channel.
type Session struct {
	host     *Host
	channel  *channel
	link     Link
	outgoing bool
	versions bool // the preamble has come
	peer     *witness
	open     bool // both journals have been found sound
	closed   bool
	used     bool
	idle     Timer
}

func (s *Session) send(f *frame) {
	s.used = true
	s.link.Send(wire.Marshal(f))
}

func (c *channel) wanted() bool { return len(c.outbox) > 0 || len(c.leavers) > 0 }

func (h *Host) connect(c *channel) {
	if c.out == nil && !c.dialing && c.wanted() && h.serving && h.self.Stale == "" {
		c.dialing = true
		h.Network.Dial(c.peer)
	}
}

func (h *Host) redial(c *channel, delay time.Duration) {
	c.dialing = true
	h.after(delay, func() {
		c.dialing = false
		h.connect(c)
	})
}

// DialFailed ends a Network.Dial. The host dials again if it still needs to.
func (h *Host) DialFailed(peer string) {
	h.locked(func() { h.redial(h.channel(peer), redialDelay) })
}

// Dialed ends a Network.Dial. The caller passes the link's frames to the session.
func (h *Host) Dialed(peer string, link Link) *Session {
	s := &Session{host: h, link: link, outgoing: true}
	s.start(peer, func(c *channel) {
		c.dialing, c.out = false, s
		c.sent, c.inFlight = 0, 0
		s.send(&frame{Hello: h.hello(c)})
		s.watchIdleness()
	})
	return s
}

// Accepted takes a link that a peer dialled.
func (h *Host) Accepted(peer string, link Link) *Session {
	s := &Session{host: h, link: link}
	s.start(peer, func(*channel) {})
	return s
}

func (s *Session) start(peer string, then func(*channel)) {
	started := s.host.locked(func() {
		s.channel = s.host.channel(peer)
		s.link.Send(wire.Marshal(ourPreamble))
		then(s.channel)
	})
	if !started {
		s.link.Close()
	}
}

func (h *Host) hello(c *channel) *hello {
	return &hello{Self: witness{h.self.Incarnation, h.boot, h.durable}, You: c.Witness, Settled: c.forgotten}
}

func (s *Session) watchIdleness() {
	s.used = false
	s.idle = s.host.after(idleAfter, func() {
		if s.closed {
			return
		}
		if s.used || s.channel.wanted() {
			s.watchIdleness()
		} else {
			s.close(redialDelay)
		}
	})
}

// Closed says that the link has broken.
func (s *Session) Closed() { s.host.locked(func() { s.close(redialDelay) }) }

func (s *Session) close(delay time.Duration) {
	if s == nil || s.closed {
		return
	}
	s.closed, s.open = true, false
	s.link.Close()
	if s.idle != nil {
		s.idle.Stop()
	}
	switch c := s.channel; s {
	case c.in:
		c.in = nil
	case c.out:
		c.out = nil
		if s.host.ctx.Err() == nil {
			s.host.redial(c, delay)
		}
	}
}

func (c *channel) hangUp() {
	c.in.close(0)
	c.out.close(redialDelay)
}

// Receive handles the link's next frame. Calls must not overlap.
func (s *Session) Receive(payload []byte) {
	f, messages, err := s.decode(payload)
	s.host.locked(func() {
		if s.closed {
			return
		}
		if err == nil && f != nil {
			err = s.handle(f, messages)
		}
		if err == nil {
			return
		}
		if problem := err.Error(); problem != s.channel.problem {
			s.channel.problem = problem
			s.host.Log.Warn("link refused", "peer", s.channel.peer, "why", problem)
		}
		if f == nil || f.Goodbye == "" {
			s.send(&frame{Goodbye: err.Error()})
		}
		s.close(refusedDelay)
	})
}

// decode works outside the mutex.
func (s *Session) decode(payload []byte) (*frame, []message, error) {
	if !s.versions {
		s.versions = true
		if theirs, err := wire.Unmarshal[preamble](payload); err != nil || theirs != ourPreamble {
			return nil, nil, fmt.Errorf("the hosts run releases with different formats (%v and %v); upgrade the older", theirs, ourPreamble)
		}
		return nil, nil, nil
	}
	f, err := wire.Unmarshal[frame](payload)
	if err != nil || f.Data == nil {
		return &f, nil, err
	}
	if len(f.Data.Messages) > messagesPerFrame {
		return &f, nil, errMalformed
	}
	messages := make([]message, len(f.Data.Messages))
	for i, body := range f.Data.Messages {
		if m, err := wire.Unmarshal[message](body); err == nil && m.check() == nil {
			messages[i] = m
		} else {
			// Refusing the link would only bring the same message again.
			s.host.Log.Warn("dropped a malformed message", "peer", s.channel.peer)
		}
	}
	return &f, messages, nil
}

func (s *Session) handle(f *frame, messages []message) error {
	h, c := s.host, s.channel
	switch {
	case f.Goodbye != "":
		return errors.New(abridge(f.Goodbye))
	case f.Hello != nil && s.peer == nil:
		return s.greeted(f.Hello)
	case s.peer == nil:
		return errMalformed
	case f.Data != nil && !s.outgoing:
		// The dialler sends data only after it has checked our witness of it.
		h.witness(c, s, f.Data.Commit)
		for i := range messages {
			if err := h.received(c, f.Data.First+uint64(i), f.Data.Forgotten, &messages[i]); err != nil {
				return err
			}
		}
	case f.Ping != 0 && !s.outgoing:
		s.send(&frame{Pong: f.Ping})
	case f.Ack != nil && s.outgoing:
		return s.acknowledged(f.Ack)
	case f.Pong != 0 && s.outgoing:
		c.pongs = max(c.pongs, min(f.Pong, c.pings))
		h.advanceLeavers(c)
	}
	return nil
}

func (s *Session) greeted(theirs *hello) error {
	h, c := s.host, s.channel
	if err := h.checkWitness(c.peer, theirs.You); err != nil {
		return err
	}
	if err := h.meet(c, s, theirs.Self.Incarnation); err != nil {
		return err
	}
	s.peer = &theirs.Self
	if s.outgoing {
		return nil
	}
	c.in.close(0)
	c.in, s.open = s, true
	// A new incarnation, on either side, starts wherever the sender's outbox does.
	if theirs.Settled > c.Received {
		c.Received, c.ack.Received = theirs.Settled, theirs.Settled
		h.channelChanged(c)
	}
	s.send(&frame{Hello: h.hello(c)})
	h.sendAck(c)
	return nil
}

func (s *Session) acknowledged(a *ack) error {
	h, c := s.host, s.channel
	h.witness(c, s, a.Commit)
	first := !s.open
	s.open = true
	if err := h.acknowledged(c, a); err != nil {
		return err
	}
	if first {
		c.problem, c.pongs = "", c.pings
		h.advanceLeavers(c)
	}
	return nil
}

// LinkProblems says, per peer, why its channel was last refused.
func (h *Host) LinkProblems() map[string]string {
	problems := map[string]string{}
	h.locked(func() {
		for peer, c := range h.channels {
			if c.problem != "" {
				problems[peer] = c.problem
			}
		}
	})
	return problems
}
