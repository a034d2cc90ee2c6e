package transport

import (
	"context"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/directory"
	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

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
	missed    bool               // the log says that it cannot be reached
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
