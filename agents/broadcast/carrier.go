package broadcast

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/sojourn-agents/sojourn/agents/broadcast/internal/air"
	"github.com/sojourn-agents/sojourn/agents/internal/cache"
)

const (
	purpose       = "broadcast"
	packetSize    = 1200 // at most
	multicastHops = 16

	// A packet's number is the station's run, and then a count within it.
	runShift = 38
	runKey   = "1/run"
)

// A carrier sends one cycle after another at a steady rate, and repeats the
// last until the agent has made a new one.
type carrier struct {
	*Service
	interval time.Duration // between packets
	targets  []target

	mu            sync.Mutex
	current, next *air.Cycle
	queued        chan struct{}
}

type target struct {
	socket  *net.UDPConn
	address *net.UDPAddr
	failing bool
}

func (s *Service) openCarrier() (*carrier, error) {
	rate := cmp.Or(s.config.Rate, defaultRate)
	if rate < packetSize || rate > 1<<30 {
		return nil, fmt.Errorf("broadcast.rate is %v a second; give from %d B to 1 GiB", rate, packetSize)
	}
	c := &carrier{Service: s, interval: packetSize * time.Second / time.Duration(rate), queued: make(chan struct{}, 1)}
	for _, address := range s.config.Send {
		t, err := s.openTarget(address)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("broadcast.send: %w", err), s.Close())
		}
		c.targets = append(c.targets, t)
	}
	return c, nil
}

// The socket is not connected: that would turn a listener's absence into errors.
func (s *Service) openTarget(name string) (target, error) {
	address, network, link, err := s.resolve(name)
	if err != nil {
		return target{}, err
	}
	socket, err := net.ListenUDP(network, nil)
	if err != nil {
		return target{}, err
	}
	s.sockets = append(s.sockets, socket)
	if address.IP.IsMulticast() {
		err = setMulticast(socket, network, link)
	}
	return target{socket: socket, address: address}, err
}

func setMulticast(socket *net.UDPConn, network string, link *net.Interface) error {
	v4, v6 := ipv4.NewPacketConn(socket), ipv6.NewPacketConn(socket)
	setHops, setInterface := v4.SetMulticastTTL, v4.SetMulticastInterface
	if network == "udp6" {
		setHops, setInterface = v6.SetMulticastHopLimit, v6.SetMulticastInterface
	}
	if err := setHops(multicastHops); err != nil || link == nil {
		return err
	}
	return setInterface(link)
}

func (s *Service) resolve(name string) (address *net.UDPAddr, network string, link *net.Interface, err error) {
	if address, err = net.ResolveUDPAddr("udp", name); err != nil {
		return nil, "", nil, err
	}
	if address.Port == 0 {
		return nil, "", nil, fmt.Errorf("%q needs a port", name)
	}
	if s.config.Interface != "" {
		if link, err = net.InterfaceByName(s.config.Interface); err != nil {
			return nil, "", nil, fmt.Errorf("broadcast.interface %q: %w", s.config.Interface, err)
		}
	}
	switch {
	case address.IP == nil:
		return address, "udp", link, nil
	case address.IP.To4() == nil:
		return address, "udp6", link, nil
	}
	return address, "udp4", link, nil
}

// queue sets what follows the current cycle; nil is silence.
func (c *carrier) queue(next *air.Cycle) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.next = next
	select {
	case c.queued <- struct{}{}:
	default:
	}
}

// idle returns how long an item will have been off the air when the current cycle ends.
func (c *carrier) idle(key cache.Key) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil {
		return 0
	}
	return c.current.Idle(key)
}

func (c *carrier) advance() *air.Cycle {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = c.next
	return c.current
}

func (c *carrier) run(ctx context.Context) {
	first, err := c.beginRun(ctx)
	if err != nil {
		return // the host is closing, or its journal has failed
	}
	node := c.host.Node()
	tx := air.Transmitter{Seal: air.NewSeal(node.Secret(purpose), air.StationID(node.Self().Key)), Sign: node.Sign, Next: first}
	for ctx.Err() == nil {
		if cycle := c.advance(); cycle != nil {
			c.play(ctx, &tx, cycle)
			continue
		}
		select {
		case <-c.queued:
		case <-ctx.Done():
		}
	}
}

// beginRun returns a number above any that this host has sent. A restored
// host has lost its count, so the clock, in minutes, is a floor under it.
func (c *carrier) beginRun(ctx context.Context) (uint64, error) {
	shelf := c.host.Shelf("broadcast")
	run := uint64(max(0, time.Since(time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)).Minutes()))
	if last, ok := shelf.Get(runKey); ok {
		n, _ := binary.Uvarint(last)
		run = max(run, n+1)
	}
	shelf.Put(runKey, binary.AppendUvarint(nil, run))
	return run << runShift, shelf.Sync(ctx)
}

func (c *carrier) play(ctx context.Context, tx *air.Transmitter, cycle *air.Cycle) {
	due := time.Now()
	for position := 0; position < cycle.Length() && ctx.Err() == nil; position++ {
		now := time.Now()
		c.send(tx.Packet(cycle, position, now))
		// Timers are coarse, so a little lateness is made up; a stall is not.
		if due = due.Add(c.interval); now.Sub(due) > 20*time.Millisecond {
			due = now
		}
		select {
		case <-time.After(time.Until(due)):
		case <-ctx.Done():
		}
	}
}

func (c *carrier) send(packet []byte) {
	for i := range c.targets {
		t := &c.targets[i]
		_, err := t.socket.WriteToUDP(packet, t.address)
		if err != nil && !t.failing {
			c.host.Log().Warn("cannot send the broadcast", "to", t.address, "error", err)
		}
		t.failing = err != nil
	}
	c.packetsSent.Add(1)
}
