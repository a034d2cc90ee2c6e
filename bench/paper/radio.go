package main

import (
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// A radio carries the packets between the clients and the server. With
// outages on, each client is out of reach for a share of every period, at
// its own time, and its packets are lost both ways.
type radio struct {
	front   *net.UDPConn
	server  *net.UDPAddr
	outages atomic.Bool
	began   time.Time
}

func newRadio(t hostdtest.TB) *radio {
	listen := func() *net.UDPConn {
		socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			t.Fatalf("%v", err)
		}
		_ = socket.SetReadBuffer(4 << 20) // as far as the system allows
		t.Cleanup(func() { _ = socket.Close() })
		return socket
	}
	r := &radio{front: listen(), began: time.Now()}
	spare := listen()
	r.server = spare.LocalAddr().(*net.UDPAddr)
	_ = spare.Close()

	go func() {
		type flow struct {
			back *net.UDPConn
			turn int
		}
		flows := map[netip.AddrPort]flow{}
		receive(r.front, func(packet []byte, client netip.AddrPort) {
			f, known := flows[client]
			if !known {
				// A client takes two flows: one to join, and then its daemon's.
				f = flow{listen(), len(flows) / 2}
				flows[client] = f
				go receive(f.back, func(packet []byte, _ netip.AddrPort) {
					if r.inReach(f.turn) {
						_, _ = r.front.WriteToUDPAddrPort(packet, client)
					}
				})
			}
			if r.inReach(f.turn) {
				_, _ = f.back.WriteToUDP(packet, r.server)
			}
		})
	}()
	return r
}

func receive(socket *net.UDPConn, handle func(packet []byte, from netip.AddrPort)) {
	buffer := make([]byte, 64<<10)
	for {
		n, from, err := socket.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			handle(buffer[:n], from)
		}
	}
}

func (r *radio) address() string    { return r.front.LocalAddr().String() }
func (r *radio) setOutages(on bool) { r.outages.Store(on) }

func (r *radio) inReach(turn int) bool {
	phase := (time.Since(r.began) + time.Duration(turn)*outagePeriod/clients) % outagePeriod
	return !r.outages.Load() || phase.Seconds() >= outageShare*outagePeriod.Seconds()
}
