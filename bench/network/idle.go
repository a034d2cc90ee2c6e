package main

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sojourn-agents/sojourn/transport"
)

const ipv6AndUDPHeaders = 48

// idleLink counts what crosses the wire between a metered host and its relay,
// in a fleet of two and in a large one.
func idleLink(small *fleet) {
	large := &fleet{root: must(os.MkdirTemp(small.root, ""))}
	defer large.close()
	meters := []*atomic.Int64{small.meteredHost(0), large.meteredHost(*visitors)}
	time.Sleep(5 * time.Second)
	for _, meter := range meters {
		meter.Store(0)
	}
	time.Sleep(*idleFor)
	for i, others := range []int{0, *visitors} {
		perDay := float64(meters[i].Load()) / idleFor.Hours() * 24 / 1e6
		row(fmt.Sprintf("an idle metered link in a fleet of %d, both ways, with IPv6 headers", others+2), fmt.Sprintf("%.2f MB a day", perDay), "under 2 MB")
	}
}

// meteredHost starts a fleet behind a counting proxy, and returns the count for
// the metered host, which starts last.
func (f *fleet) meteredHost(others int) *atomic.Int64 {
	p := &proxy{front: must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})), flows: map[netip.AddrPort]*flow{}}
	f.cleanUp = append(f.cleanUp, func() { check(p.front.Close()) })
	c := must(transport.Init(f.root+"/hq", "hq", transport.Config{Listen: listening.Listen, Advertise: p.front.LocalAddr().String()}))
	go p.forward(must(net.ResolveUDPAddr("udp", c.Listen)))
	token := must(f.open(saveConfig(f.root+"/hq", c)).Invite(transport.Invitation{Uses: others + 1}))
	van := f.join(token, "van", transport.Config{Metered: true})
	f.crowd(token, others)
	n := f.open(van)
	// QUIC sends a few large packets, once, to learn the path's size, but only
	// along with other traffic.
	for range 20 {
		ping(n, "hq")
		time.Sleep(50 * time.Millisecond)
	}
	n.Peers()
	p.mu.Lock()
	defer p.mu.Unlock()
	return &p.newest.bytes
}

type proxy struct {
	front *net.UDPConn

	mu     sync.Mutex
	flows  map[netip.AddrPort]*flow
	newest *flow // the last to begin a QUIC handshake
}

type flow struct {
	back  *net.UDPConn
	bytes atomic.Int64
}

func (p *proxy) forward(to *net.UDPAddr) {
	packet := make([]byte, 2048)
	for {
		size, client, err := p.front.ReadFromUDPAddrPort(packet)
		if err != nil {
			return
		}
		p.mu.Lock()
		f := p.flows[client]
		if f == nil {
			f = &flow{back: must(net.DialUDP("udp", nil, to))}
			p.flows[client] = f
			defer func() { check(f.back.Close()) }()
			go p.answer(f, client)
		}
		if longHeader := packet[0]&0x80 != 0; longHeader {
			p.newest = f
		}
		p.mu.Unlock()
		f.bytes.Add(int64(size + ipv6AndUDPHeaders))
		_, _ = f.back.Write(packet[:size])
	}
}

func (p *proxy) answer(f *flow, client netip.AddrPort) {
	packet := make([]byte, 2048)
	for {
		size, err := f.back.Read(packet)
		if err != nil {
			return
		}
		f.bytes.Add(int64(size + ipv6AndUDPHeaders))
		_, _ = p.front.WriteToUDPAddrPort(packet[:size], client)
	}
}
