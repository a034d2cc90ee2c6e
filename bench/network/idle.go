package main

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/transport"
)

const (
	ipv6AndUDPHeaders = 48
	// settling lets the streams that set a fleet up be closed for idleness.
	settling = 130 * time.Second
)

// idleLinks starts metered hosts. Its result counts what crosses the wire, both ways, between each and its relay.
func idleLinks(small *fleet) (measure func()) {
	large := newFleet()
	small.Cleanup(large.close)
	meters := []*atomic.Int64{small.meteredHost(0), large.meteredHost(*visitors), small.meteredDaemon()}
	settled := time.After(settling)
	return func() {
		<-settled
		for _, meter := range meters {
			meter.Store(0)
		}
		time.Sleep(*idleFor)
		for i, what := range []string{"in a fleet of 2", fmt.Sprint("in a fleet of ", *visitors+2), "of a `hostd serve` that feeds a view"} {
			perDay := float64(meters[i].Load()) / idleFor.Hours() * 24 / 1e6
			row("an idle metered link "+what, fmt.Sprintf("%.2f MB a day", perDay), "under 2 MB")
		}
	}
}

// meteredDaemon is meteredHost with the real binary, whose other parts might chatter.
func (f *fleet) meteredDaemon() *atomic.Int64 {
	p, daemons := f.newProxy(), hostdtest.New(f)
	hq := daemons.Add("hq", hostdtest.Flags("--advertise", p.front.LocalAddr().String()))
	var settings struct{ Network transport.Config }
	check(toml.Unmarshal(must(os.ReadFile(filepath.Join(hq.Dir, "hostd.toml"))), &settings))
	go p.forward(settings.Network.Listen)
	van := daemons.Add("van", hostdtest.DialOut(), hostdtest.Flags("--metered"))
	van.Run("exec", "CREATE TABLE stock (n); INSERT INTO stock VALUES (1)")
	hq.Run("view", "create", "units", "SELECT sum(n) AS n FROM stock")
	for range 20 {
		hq.Run("query", "SELECT count(*) FROM stock")
	}
	return p.newestMeter()
}

// meteredHost starts a fleet behind a counting proxy, and returns the count for
// the metered host, which starts last.
func (f *fleet) meteredHost(others int) *atomic.Int64 {
	p := f.newProxy()
	c := must(transport.Init(f.root+"/hq", "hq", transport.Config{Listen: listening.Listen, Advertise: p.front.LocalAddr().String()}))
	go p.forward(c.Listen)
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
	return p.newestMeter()
}

func (f *fleet) newProxy() *proxy {
	p := &proxy{front: must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})), flows: map[netip.AddrPort]*flow{}}
	f.Cleanup(func() { check(p.front.Close()) })
	return p
}

func (p *proxy) newestMeter() *atomic.Int64 {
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

func (p *proxy) forward(address string) {
	to, packet := must(net.ResolveUDPAddr("udp", address)), make([]byte, 2048)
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
