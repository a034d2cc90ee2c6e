package transport

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/directory"
	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

// A Peer is a member as this host sees it now.
type Peer struct {
	Member
	Online  bool
	RTT     time.Duration // zero if this host has had no link to it
	Load    float64       // as of the last heartbeat
	Version string

	Relay      string   // where a dial-out host is attached, or last was
	Home       string   // the host that keeps a dial-out host's location
	Zone       string   // a listening host's binary address; "*" is the whole space
	Neighbours []string // the hosts whose zones abut that

	BytesIn, BytesOut uint64    // between the two, since this host started
	LastSeen          time.Time // zero if never
	Trouble           string    // why the link failed; from Probe, also what ails a host that is online
}

// Peers returns every member, this host too, sorted by name. It sends nothing
// and waits for nothing.
func (n *Node) Peers() []Peer {
	n.curious.ring()
	members, load := n.fleet.Load(), n.condition.Load().load()
	peers := make([]Peer, len(members.Members()))
	for i, host := range members.Members() {
		peers[i] = members.place(host)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for i, host := range members.Members() {
		out := &peers[i]
		if host.Key == n.key {
			out.Online, out.Load, out.Version, out.Relay = true, load, n.edition.Software, n.lastRelay
			if !n.listening() && n.attachment == nil {
				out.Trouble = errDetached.Error()
			}
		} else {
			n.peer(host.Key).describe(out)
		}
		if out.Online {
			out.LastSeen = n.now()
		}
		if host.Listening() {
			out.Relay = ""
		}
	}
	return peers
}

// place fills in what follows from the roster.
func (f *fleet) place(host *roster.Host) Peer {
	out := Peer{Member: memberOf(host)}
	if zone, ok := f.space.Zone(host.Key); ok {
		out.Zone, out.Neighbours = zone.String(), f.names(f.space.Neighbours(host.Key))
	} else if keepers := f.space.Keepers(directory.HostPoint(host.Name)); len(keepers) > 0 {
		out.Home = f.Enrolled(keepers[0]).Name
	}
	return out
}

func (f *fleet) names(keys []roster.Key) []string {
	var names []string
	for _, key := range keys {
		names = append(names, f.Enrolled(key).Name)
	}
	slices.Sort(names)
	return names
}

// RTT is the least round trip seen on the open link to a host. It is zero if there is no link.
func (n *Node) RTT(name string) time.Duration {
	host := n.fleet.Load().Named(name)
	if host == nil {
		return 0
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if l := n.peer(host.Key).best(); l != nil {
		return l.conn.ConnectionStats().MinRTT
	}
	return 0
}

func (p *peer) describe(out *Peer) {
	out.Online, out.Version, out.Relay = p.online, p.Software, p.Relay
	out.RTT, out.Load, out.BytesIn, out.BytesOut = p.rtt, p.load, p.bytesIn, p.bytesOut
	for _, l := range p.links {
		stats := l.conn.ConnectionStats()
		out.BytesIn += stats.BytesReceived
		out.BytesOut += stats.BytesSent
	}
	if l := p.best(); l != nil {
		out.RTT, out.Load = l.rtt(), l.lastBeat().Load
	}
	if p.LastSeen != 0 {
		out.LastSeen = time.Unix(p.LastSeen, 0)
	}
	if trouble := cmp.Or(p.mismatch, p.trouble); trouble != nil && !p.online {
		out.Trouble = trouble.Error()
	}
}

// How many online hosts Probe calls at a time.
const probeWidth = 32

// Probe is Peers after trying every host.
func (n *Node) Probe(ctx context.Context) []Peer {
	var mu sync.Mutex
	troubles := map[string]string{}
	turns := make(chan struct{}, probeWidth)
	each(n.fleet.Load().Members(), func(host *roster.Host) {
		// Waiting for a silent host takes no work, so it gives up its turn.
		turns <- struct{}{}
		yield := time.AfterFunc(stagger, func() { <-turns })
		trouble := n.probe(ctx, host)
		if yield.Stop() {
			<-turns
		}
		mu.Lock()
		defer mu.Unlock()
		troubles[host.Name] = trouble
	})
	peers := n.Peers()
	for i, p := range peers {
		peers[i].Trouble = cmp.Or(p.Trouble, troubles[p.Name])
	}
	return peers
}

// probe returns what a host says of its own trouble. A failure to reach it is recorded.
func (n *Node) probe(ctx context.Context, host *roster.Host) string {
	if host.Key == n.key {
		return n.condition.Load().trouble()
	}
	if l := n.linkTo(host.Key); l != nil && !l.confirm(ctx) && errors.Is(context.Cause(l.ctx), errSilent) {
		return ""
	}
	l, err := n.connect(ctx, host)
	if err != nil {
		return ""
	}
	ctx, cancel := context.WithTimeoutCause(ctx, handshakePatience, errors.New("it answers too slowly"))
	defer cancel()
	trouble, err := call[string](ctx, l, troubleService, nothing{})
	if err != nil {
		return err.Error()
	}
	return printable(trouble)
}

func (n *Node) serveTrouble(context.Context, *link, nothing) string {
	return n.condition.Load().trouble()
}

type condition struct {
	load    func() float64
	trouble func() string
}

// SetCondition says how busy this host is, which heartbeats carry to its peers, and why it takes no
// work, if it does not, which Probe asks.
func (n *Node) SetCondition(load func() float64, trouble func() string) {
	n.condition.Store(&condition{load, trouble})
}
