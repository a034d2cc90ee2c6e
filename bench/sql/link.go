package main

import (
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

const (
	linkBitsPerSecond = 10e6
	linkDelay         = 25 * time.Millisecond // each way
	linkQueue         = 100 * time.Millisecond
)

// links stand between the sites and whoever talks to them. They count payload
// bytes, and when slow is set each connection is a link of its own.
type links struct {
	t     hostdtest.TB
	slow  atomic.Bool
	bytes atomic.Int64
}

// A lane is one direction of a link.
type lane struct {
	*links
	free    time.Time // when it will have sent all that it has taken
	parcels chan parcel
}

type parcel struct {
	data []byte
	due  time.Time
}

func (l *links) lane(deliver func([]byte), done func()) *lane {
	ln := &lane{links: l, parcels: make(chan parcel, 4096)}
	go func() {
		defer done()
		for p := range ln.parcels {
			time.Sleep(time.Until(p.due))
			deliver(p.data)
		}
	}()
	return ln
}

// backlog is how long it would be until the lane began to send more.
func (ln *lane) backlog() time.Duration { return max(time.Until(ln.free), 0) }

func (ln *lane) send(data []byte) {
	ln.bytes.Add(int64(len(data)))
	p := parcel{data: append([]byte(nil), data...)}
	if ln.slow.Load() {
		sending := time.Duration(float64(len(data)) * 8 / linkBitsPerSecond * float64(time.Second))
		ln.free = time.Now().Add(ln.backlog() + sending)
		p.due = ln.free.Add(linkDelay)
	}
	ln.parcels <- p
}

func (l *links) listenUDP() *net.UDPConn {
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(l.t, err)
	l.t.Cleanup(func() { _ = socket.Close() })
	return socket
}

// udp returns an address for a host to listen on, and the one for others to reach it by.
// Like a router, it drops what its queue has no room for.
func (l *links) udp() (listen, advertise string) {
	front, spare := l.listenUDP(), l.listenUDP()
	host := spare.LocalAddr().(*net.UDPAddr).AddrPort()
	_ = spare.Close()
	pump := func(from *net.UDPConn, laneFor func(netip.AddrPort) *lane) {
		for packet := make([]byte, 1<<16); ; {
			n, sender, err := from.ReadFromUDPAddrPort(packet)
			if err != nil {
				return
			}
			if ln := laneFor(sender); ln.backlog() < linkQueue {
				ln.send(packet[:n])
			}
		}
	}
	toward := func(via *net.UDPConn, to netip.AddrPort) *lane {
		return l.lane(func(packet []byte) { _, _ = via.WriteToUDPAddrPort(packet, to) }, func() {})
	}
	inward := map[netip.AddrPort]*lane{}
	go pump(front, func(peer netip.AddrPort) *lane {
		if inward[peer] == nil {
			back, outward := l.listenUDP(), toward(front, peer)
			inward[peer] = toward(back, host)
			go pump(back, func(netip.AddrPort) *lane { return outward })
		}
		return inward[peer]
	})
	return host.String(), front.LocalAddr().String()
}

// tcp returns a port that leads to server. TCP's own congestion control never
// sees the slow link, which can only flatter the peer.
func (l *links) tcp(server string) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(l.t, err)
	l.t.Cleanup(func() { _ = listener.Close() })
	pump := func(from, to net.Conn) {
		ln := l.lane(func(data []byte) { _, _ = to.Write(data) }, func() { _ = to.Close() })
		defer close(ln.parcels)
		for data := make([]byte, 16<<10); ; {
			n, err := from.Read(data)
			if err != nil {
				return
			}
			ln.send(data[:n])
			time.Sleep(ln.backlog() - linkQueue)
		}
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			upstream, err := net.Dial("tcp", server)
			if err != nil {
				_ = client.Close()
				continue
			}
			go pump(client, upstream)
			go pump(upstream, client)
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}
