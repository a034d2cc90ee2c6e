package core

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/transport/wire"
	"github.com/sojourn-agents/sojourn/vm"
)

// Each pair of hosts has a numbered channel in each direction. The sender
// commits a message with its number and repeats it, link after link, until the
// receiver has committed its effects and acknowledged. Dropping repeats then
// needs one number and no history.
const (
	// window is how many bytes may be sent and not yet acknowledged.
	window = 8 << 20
	// A frame takes no further message once it has this many, or this many bytes.
	messagesPerFrame = 64
	frameSize        = 24 << 10
	// ackDelay lets one acknowledgement cover many messages. Nothing but tidying waits for it.
	ackDelay = 10 * time.Millisecond
	// idleAfter closes a link that has nothing to carry.
	idleAfter = time.Minute
)

// channelRecord is what the journal holds of a peer.
type channelRecord struct {
	Witness witness  // the latest point of the peer's journal that we have seen
	Retired []uint64 // its earlier incarnations

	Assigned uint64 // our last message to it
	Settled  uint64 // all of ours up to here are acknowledged and gone from the outbox
	Received uint64 // its last message to us
	Refusals []refusal
}

// refusal says that the agent in a message was not taken. With no Reason it may come again.
type refusal struct {
	N      uint64
	Reason string
	Lacked []vm.Hash
}

type channel struct {
	channelRecord
	peer  string
	dirty dirty

	outbox    []*parcel // Settled+1 to Assigned
	synced    uint64    // messages up to here are on disk and may be sent
	forgotten uint64    // Settled, as it is on disk
	sent      uint64    // on this link
	inFlight  int
	out       *Session // nil until dialled
	dialing   bool
	problem   string // why the last link failed
	leavers   map[ID]*agent
	pings     uint64
	pongs     uint64

	in     *Session
	ack    ack // what is on disk of the incoming side
	acking bool
}

// parcel is a message in the outbox.
type parcel struct {
	n     uint64
	body  []byte // nil when only the journal has it
	size  int
	agent *record // set for an arrival
	blob  *BlobID
	to    string
}

func (c *channel) key(n uint64) string { return numbered(prefixOutbox+c.peer+"/", n) }

func (h *Host) channel(peer string) *channel {
	c := h.channels[peer]
	if c == nil {
		c = &channel{peer: peer, leavers: map[ID]*agent{}}
		h.channels[peer] = c
	}
	return c
}

func (h *Host) eachChannel() iter.Seq[*channel] {
	return func(yield func(*channel) bool) {
		for _, peer := range slices.Sorted(maps.Keys(h.channels)) {
			if !yield(h.channels[peer]) {
				return
			}
		}
	}
}

// outbound yields the parcels that hold agents in doubt.
func (h *Host) outbound() iter.Seq[*parcel] {
	return func(yield func(*parcel) bool) {
		for c := range h.eachChannel() {
			for _, p := range c.outbox {
				if p.agent != nil && !yield(p) {
					return
				}
			}
		}
	}
}

func (h *Host) loadChannels() error {
	err := loadEach(h, prefixPeer, func(key string, r *channelRecord) {
		c := h.channel(key[len(prefixPeer):])
		c.channelRecord, c.synced, c.forgotten = *r, r.Assigned, r.Settled
		c.ack = ack{Received: r.Received, Refusals: r.Refusals}
	})
	if err != nil {
		return err
	}
	return loadEach(h, prefixOutbox, func(key string, m *message) {
		c := h.channel(key[len(prefixOutbox):strings.LastIndexByte(key, '/')])
		h.enqueue(c, &parcel{n: keyNumber(key)}, m)
	})
}

func (h *Host) enqueue(c *channel, p *parcel, m *message) {
	c.outbox = append(c.outbox, p)
	if m.Arrival != nil {
		header := m.Arrival.Agent.Record
		p.agent, p.blob, p.to = &header, m.Arrival.Agent.Snapshot.Blob, c.peer
		h.holdBlob(p.blob)
		h.expectAck(p)
	}
}

func (h *Host) channelChanged(c *channel) { h.touch(&c.dirty, c) }

// save also arranges for what this batch makes durable to go out.
func (c *channel) save(h *Host) {
	c.dirty = false
	h.journal.Put(prefixPeer+c.peer, wire.Marshal(c.channelRecord))
	saved := c.channelRecord
	h.afterwards = append(h.afterwards, func() {
		c.synced, c.forgotten = saved.Assigned, saved.Settled
		h.transmit(c)
		// Sync first: the sender drops its copy when it sees the ack.
		if saved.Witness.Incarnation == c.Witness.Incarnation && saved.Received > c.ack.Received {
			refusing := len(saved.Refusals) > 0 && saved.Refusals[len(saved.Refusals)-1].N > c.ack.Received
			c.ack = ack{Received: saved.Received, Refusals: saved.Refusals}
			if refusing {
				h.sendAck(c)
			} else {
				h.scheduleAck(c)
			}
		}
	})
}

// send commits a message for a peer, or handles it at once if that is this host.
func (h *Host) send(peer string, m *message) {
	if peer == h.Name {
		h.handle(h.Name, m)
		return
	}
	if _, err := h.Network.Member(peer); isRevoked(err) {
		return
	}
	c := h.channel(peer)
	c.Assigned++
	body := wire.Marshal(m)
	p := &parcel{n: c.Assigned}
	if c.out != nil && len(c.outbox) < 4096 {
		p.body = body
	}
	h.put(c.key(p.n), body)
	h.enqueue(c, p, m)
	h.channelChanged(c)
	h.urgent = true
	h.connect(c)
}

func (h *Host) transmit(c *channel) {
	if c.out == nil || !c.out.open {
		return
	}
	c.sent = max(c.sent, c.Settled)
	more := func() bool { return c.sent < c.synced && c.inFlight < window }
	for more() {
		d := &data{First: c.sent + 1, Commit: h.durable, Forgotten: c.forgotten}
		for full := c.inFlight + frameSize; more() && c.inFlight < full && len(d.Messages) < messagesPerFrame; {
			c.sent++
			p := c.outbox[c.sent-c.Settled-1]
			if p.body == nil {
				p.body, _ = h.journal.Get(c.key(p.n))
			}
			d.Messages = append(d.Messages, p.body)
			p.size, p.body = len(p.body), nil
			c.inFlight += p.size
		}
		c.out.send(&frame{Data: d})
	}
}

// acknowledged settles the messages that the peer has committed.
func (h *Host) acknowledged(c *channel, a *ack) error {
	if a.Received > c.synced {
		return fmt.Errorf("%s acknowledged message %d of %d", c.peer, a.Received, c.synced)
	}
	refusals := a.Refusals
	for c.Settled < a.Received {
		p := c.outbox[0]
		c.outbox[0], c.outbox = nil, c.outbox[1:]
		c.Settled++
		if p.n <= c.sent {
			c.inFlight -= p.size
		}
		for len(refusals) > 0 && refusals[0].N < p.n {
			refusals = refusals[1:]
		}
		if p.agent != nil && len(refusals) > 0 && refusals[0].N == p.n {
			h.refused(c, p, refusals[0])
		}
		h.dropParcel(c, p)
		h.channelChanged(c)
	}
	h.transmit(c)
	return nil
}

func (h *Host) dropParcel(c *channel, p *parcel) {
	h.releaseBlob(p.blob)
	h.delete(c.key(p.n))
	p.agent, p.blob, p.body = nil, nil, nil
}

// received commits the effects of a peer's next message together with its number.
func (h *Host) received(c *channel, n, forgotten uint64, m *message) error {
	if n <= c.Received {
		return nil
	}
	if n != c.Received+1 {
		return fmt.Errorf("%s sent message %d after %d", c.peer, n, c.Received)
	}
	c.Received = n
	for len(c.Refusals) > 0 && c.Refusals[0].N <= forgotten {
		c.Refusals = c.Refusals[1:]
	}
	h.channelChanged(c)
	if m.Arrival == nil {
		h.handle(c.peer, m)
	} else if r := h.arrive(c.peer, m.Arrival); r != nil {
		r.N = n
		c.Refusals = append(c.Refusals, *r)
		h.urgent = true
	}
	return nil
}

func (h *Host) handle(from string, m *message) {
	switch {
	case m.Letter != nil:
		h.route(m.Letter)
	case m.Report != nil:
		h.onReport(m.Report)
	case m.Sighting != nil:
		h.onSighting(from, m.Sighting)
	case m.Request != nil:
		h.onRequest(from, m.Request)
	case m.Orders != nil:
		h.onOrders(from, m.Orders)
	case m.Obeyed != nil:
		h.onObeyed(m.Obeyed)
	}
}

func (h *Host) scheduleAck(c *channel) {
	if c.acking {
		return
	}
	c.acking = true
	h.after(ackDelay, func() {
		c.acking = false
		h.sendAck(c)
	})
}

func (h *Host) sendAck(c *channel) {
	if c.in != nil && c.in.open {
		c.in.send(&frame{Ack: h.currentAck(c)})
	}
}

func (h *Host) currentAck(c *channel) *ack {
	current := c.ack
	current.Commit = h.durable
	return &current
}
