package transport

import (
	"cmp"
	"context"
	"errors"
	"slices"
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
	Trouble           string    // why the link failed
}

// sighting is what is remembered of a host across restarts.
type sighting struct {
	Key        roster.Key
	Software   string
	Relay      string
	CalledFrom string // a dial-out host's address as seen here
	LastSeen   int64  // Unix seconds
}

// peer is this host's knowledge of another. Node.mu guards it.
type peer struct {
	sighting
	links     []*link
	attempt   *attempt
	release   context.CancelFunc // not nil while a link to it is being kept up
	visits    int                // its attachments here
	trouble   error              // why the last link or attempt failed
	mismatch  error              // why its last call was turned away
	woken     signal             // an attempt is worth making now
	knockedAt time.Time

	told     report // by this host's relay
	reported bool   // others are in touch with it
	online   bool
	news     report // for this host's visitors
	newsAt   uint64

	// From links that have ended.
	bytesIn, bytesOut uint64
	rtt               time.Duration
	load              float64
}

// peer returns the entry for a key. The caller holds mu.
func (n *Node) peer(key roster.Key) *peer {
	p := n.peers[key]
	if p == nil {
		p = &peer{sighting: sighting{Key: key}}
		n.peers[key] = p
	}
	return p
}

func (p *peer) wake() {
	p.trouble, p.mismatch = nil, nil
	p.woken.fire()
}

func (n *Node) noteSoftware(key roster.Key, software string) {
	if n.fleet.Load().Host(key) != nil {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.peer(key).Software = printable(software)
	}
}

func (n *Node) noteTrouble(key roster.Key, err error) {
	if n.fleet.Load().Host(key) != nil {
		n.mu.Lock()
		defer n.mu.Unlock()
		p := n.peer(key)
		p.trouble, p.mismatch = err, err
		n.survey()
	}
}

// survey works out who is online: a host that this one is linked to, or that
// others report and that has not failed this one since. The caller holds mu.
func (n *Node) survey() {
	members := n.fleet.Load()
	var reports map[roster.Key]report
	if n.listening() {
		reports = n.traceLinks(members)
	}
	changed, newsCount := false, n.newsCount
	for _, host := range members.Members() {
		if host.Key == n.key {
			continue
		}
		p := n.peer(host.Key)
		r := p.told
		if n.listening() {
			r = reports[host.Key]
		}
		if r.Online && (!p.reported || r.Relay != p.Relay) {
			p.wake()
		}
		p.reported = r.Online
		if r.Relay != "" && r.Relay != p.Relay && members.Named(r.Relay) != nil {
			p.Relay = r.Relay
		}
		linked := p.linked()
		if !linked && r.Software != "" && r.Software != p.Software {
			p.Software = printable(r.Software)
		}
		if online := linked || p.reported && p.trouble == nil; online != p.online {
			p.online, p.LastSeen, changed = online, n.now().Unix(), true
		}
		// A visitor is not told of a dial-out host that it could not be put through to.
		if news := (report{host.Name, p.Software, p.Relay, p.online && (p.reported || host.Listening())}); news != p.news && (news.Online || p.newsAt > 0) {
			n.newsCount++
			p.news, p.newsAt = news, n.newsCount
		}
	}
	if changed {
		n.changed.fire()
	}
	if changed || n.newsCount != newsCount {
		n.news.fire()
		n.unwritten.ring()
	}
	n.stirred.ring()
}

// traceLinks follows the links that listening hosts publish, outward from this
// host's own. A dead host's record stays, but no live host leads to it, so
// nobody has to declare a death and a partition shows as it is.
func (n *Node) traceLinks(members *fleet) map[roster.Key]report {
	reports := make(map[roster.Key]report, len(n.peers))
	var queue []*roster.Host
	for _, host := range members.Members() {
		switch p := n.peers[host.Key]; {
		case p == nil || !p.linked():
		case host.Listening():
			reports[host.Key] = report{Online: true}
			queue = append(queue, host)
		case p.visits > 0:
			reports[host.Key] = report{Online: true, Relay: n.name}
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		record := n.records.Get(directory.ID{Owner: queue[0].Key, Kind: directory.Links})
		if record == nil {
			continue
		}
		for _, contact := range record.Links {
			host := members.Named(contact.Name)
			if host == nil || host.Key == n.key || reports[host.Key].Online {
				continue
			}
			r := report{Software: contact.Software, Online: true}
			if host.Listening() {
				queue = append(queue, host)
			} else {
				r.Relay = queue[0].Name
			}
			reports[host.Key] = r
		}
	}
	return reports
}

// Peers returns every member, this host too, sorted by name. It sends nothing
// and waits for nothing.
func (n *Node) Peers() []Peer {
	n.curious.ring()
	members, load := n.fleet.Load(), n.currentLoad()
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
	turns := make(chan struct{}, probeWidth)
	each(n.fleet.Load().Members(), func(host *roster.Host) {
		if host.Key == n.key {
			return
		}
		// Waiting for a silent host takes no work, so it gives up its turn.
		turns <- struct{}{}
		yield := time.AfterFunc(stagger, func() { <-turns })
		if l := n.linkTo(host.Key); l == nil || !l.confirm(ctx) && !errors.Is(context.Cause(l.ctx), errSilent) {
			_, _ = n.connect(ctx, host) // the outcome is recorded
		}
		if yield.Stop() {
			<-turns
		}
	})
	n.mu.Lock()
	n.survey()
	n.mu.Unlock()
	return n.Peers()
}

// ZoneRect places a Peer.Zone in the unit square for drawing, halving the width
// and the height by turns.
func ZoneRect(zone string) (x, y, w, h float64) {
	w, h = 1, 1
	if zone == "*" {
		return x, y, w, h
	}
	for i, bit := range zone {
		start, size := &x, &w
		if i%2 == 1 {
			start, size = &y, &h
		}
		if *size /= 2; bit == '1' {
			*start += *size
		}
	}
	return x, y, w, h
}
