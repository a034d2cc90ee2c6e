package main

import (
	"net"
	"net/netip"
	"slices"
	"time"
)

// delayed returns an address for a host to listen on, and one that leads there after a delay each way.
func delayed(delay time.Duration) (listen, advertise string) {
	socket := func() *net.UDPConn {
		conn := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	front, spare := socket(), socket()
	host := spare.LocalAddr().(*net.UDPAddr).AddrPort()
	check(spare.Close())
	forward := func(from *net.UDPConn, route func(sender netip.AddrPort) (*net.UDPConn, netip.AddrPort)) {
		queue := make(chan func(), 4096)
		defer close(queue)
		go func() {
			for send := range queue {
				send()
			}
		}()
		for buffer := make([]byte, 1<<16); ; {
			n, sender, err := from.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return
			}
			packet, due := slices.Clone(buffer[:n]), time.Now().Add(delay)
			via, to := route(sender)
			queue <- func() {
				time.Sleep(time.Until(due))
				_, _ = via.WriteToUDPAddrPort(packet, to)
			}
		}
	}
	backs := map[netip.AddrPort]*net.UDPConn{}
	go forward(front, func(peer netip.AddrPort) (*net.UDPConn, netip.AddrPort) {
		if backs[peer] == nil {
			backs[peer] = socket()
			go forward(backs[peer], func(netip.AddrPort) (*net.UDPConn, netip.AddrPort) { return front, peer })
		}
		return backs[peer], host
	})
	return host.String(), front.LocalAddr().String()
}
