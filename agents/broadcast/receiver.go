package broadcast

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/agents/broadcast/internal/air"
	"github.com/sojourn-agents/sojourn/agents/internal/cache"
	"github.com/sojourn-agents/sojourn/transport"
)

const (
	receiveBuffer = 1 << 20
	// The newest number heard from a station is kept under its key.
	heardPrefix = "1/heard/"
)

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
