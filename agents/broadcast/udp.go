package broadcast

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/sojourn-agents/sojourn/agents/broadcast/internal/air"
	"github.com/sojourn-agents/sojourn/agents/internal/cache"
	"github.com/sojourn-agents/sojourn/transport"
)

const (
	purpose       = "broadcast"
	packetSize    = 1200 // at most
	multicastHops = 16
	receiveBuffer = 1 << 20

	// A packet's number is the station's run, and then a count within it.
	runShift = 38
	runKey   = "1/run"
	// The newest number heard from a station is kept under its key.
	heardPrefix = "1/heard/"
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

// A receiver listens to every trusted station that reaches its socket, and sends nothing.
type receiver struct {
	*Service
	socket  *net.UDPConn
	changed <-chan struct{}
	tuners  map[air.StationID]*tuner
	warned  time.Time
}

type tuner struct {
	*air.Tuner
	station transport.Member
}

func (s *Service) openReceiver() (*receiver, error) {
	address, network, link, err := s.resolve(s.config.Listen)
	var socket *net.UDPConn
	switch {
	case err != nil:
	case address.IP.IsMulticast():
		socket, err = net.ListenMulticastUDP(network, link, address)
	default:
		socket, err = net.ListenUDP(network, address)
	}
	if err != nil {
		return nil, fmt.Errorf("broadcast.listen: %w", err)
	}
	s.sockets = append(s.sockets, socket)
	_ = socket.SetReadBuffer(receiveBuffer) // a smaller one only loses packets, which come round again
	return &receiver{Service: s, socket: socket}, nil
}

func (r *receiver) run(ctx context.Context) {
	defer context.AfterFunc(ctx, func() { _ = r.socket.Close() })()
	r.tune()
	buffer := make([]byte, 64<<10)
	for {
		n, err := r.socket.Read(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		select {
		case <-r.changed:
			r.tune()
		default:
		}
		if err == nil {
			r.hear(buffer[:n])
		}
	}
}

func (r *receiver) hear(packet []byte) {
	r.packetsHeard.Add(1)
	label, ok := air.ReadLabel(packet)
	t := r.tuners[label.Station]
	if !ok || t == nil {
		r.drop(errors.New("it is not from an admin, this host's relay or home, or a host in broadcast.trust"))
		return
	}
	if !t.Wants(label.Number) {
		return
	}
	if err := t.Read(packet, time.Now()); err != nil {
		r.drop(err)
		return
	}
	r.packetsRead.Add(1)
	r.host.Shelf("broadcast").Put(heardPrefix+string(t.station.Key), binary.AppendUvarint(nil, t.Newest()))
}

func (r *receiver) drop(why error) {
	r.packetsDropped.Add(1)
	if time.Since(r.warned) > time.Minute {
		r.warned = time.Now()
		r.host.Log().Warn("dropped a broadcast packet", "why", why)
	}
}

// tune keeps a tuner for each station that the roster now lets this host believe.
func (r *receiver) tune() {
	node := r.host.Node()
	r.changed = node.Changed()
	tuners := map[air.StationID]*tuner{}
	for _, station := range r.trusted() {
		id := air.StationID(station.Key)
		if tuners[id] = r.tuners[id]; tuners[id] != nil {
			continue
		}
		stored, _ := r.host.Shelf("broadcast").Get(heardPrefix + string(station.Key))
		newest, _ := binary.Uvarint(stored)
		tuners[id] = &tuner{air.NewTuner(air.NewSeal(node.Secret(purpose), id), station.Verify, r, newest), station}
	}
	r.tuners = tuners
}

func (r *receiver) trusted() []transport.Member {
	node := r.host.Node()
	var trusted []transport.Member
	if r.config.Trust != "" {
		var err error
		if trusted, err = node.Select(r.config.Trust); err != nil {
			r.host.Log().Warn("broadcast.trust is not used", "error", err)
		}
	}
	peers := node.Peers()
	i := slices.IndexFunc(peers, func(p transport.Peer) bool { return p.Name == r.host.Name() })
	for _, p := range peers {
		if p.Admin || i >= 0 && (p.Name == peers[i].Relay || p.Name == peers[i].Home) {
			trusted = append(trusted, p.Member)
		}
	}
	return trusted
}

// Renew is air.Store's.
func (r *receiver) Renew(key, digest cache.Key, confirmed time.Time) bool {
	return r.cache.Renew(key, digest, confirmed)
}

// Put is air.Store's.
func (r *receiver) Put(item air.Item) {
	r.store(item.Key, "", item.Data, item.Confirmed)
}
