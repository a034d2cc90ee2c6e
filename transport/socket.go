package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/sojourn-agents/sojourn/transport/internal/tunnel"
)

// quic-go would log that a socket's buffers are smaller than it likes, which is
// true of every tunnel and of most users' systems. It has no other switch.
var silenceQUIC = sync.OnceFunc(func() { _ = os.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true") })

// An endpoint is QUIC on a UDP socket or a tunnel.
type endpoint struct{ *quic.Transport }

func newEndpoint(conn net.PacketConn) endpoint {
	silenceQUIC()
	return endpoint{&quic.Transport{Conn: conn}}
}

func overStream(s io.ReadWriteCloser) endpoint { return newEndpoint(tunnel.New(s)) }

// dial connects to the other end of a tunnel.
func (e endpoint) dial(ctx context.Context, config *tls.Config) (*quic.Conn, error) {
	return e.Dial(ctx, tunnel.Addr, config, quicConfig(true))
}

func (e endpoint) close() {
	_ = e.Conn.Close()
	_ = e.Close()
}

// roamingConn treats a moment without a network as packet loss. quic-go would
// end every connection, just when a laptop is changing its address.
type roamingConn struct{ *net.UDPConn }

func (c roamingConn) WriteMsgUDP(b, oob []byte, to *net.UDPAddr) (n, oobn int, err error) {
	if n, oobn, err = c.UDPConn.WriteMsgUDP(b, oob, to); isOutage(err) {
		return len(b), len(oob), nil
	}
	return n, oobn, err
}

func (c roamingConn) WriteTo(b []byte, to net.Addr) (n int, err error) {
	if n, err = c.UDPConn.WriteTo(b, to); isOutage(err) {
		return len(b), nil
	}
	return n, err
}

func isOutage(err error) bool {
	if err == nil {
		return false
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains([]syscall.Errno{
		syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.ENETDOWN, syscall.EADDRNOTAVAIL, syscall.ENOBUFS, syscall.EPERM,
	}, errno)
}

func listenUDP(address string) (*net.UDPConn, error) {
	conn, err := net.ListenPacket("udp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("cannot listen on UDP %s: another program, perhaps another hostd, has that address", address)
	} else if errors.Is(err, syscall.EADDRNOTAVAIL) {
		return nil, fmt.Errorf("cannot listen on UDP %s: this machine has no such address; behind NAT, listen on a local one and advertise the public one", address)
	} else if err != nil {
		return nil, err
	}
	return conn.(*net.UDPConn), nil
}

// sockets are a host's UDP sockets: the one it listens on, and others opened as
// it needs them. A fleet on loopback thus never opens one to the world.
type sockets struct {
	onKnock func(packet []byte)

	mu      sync.Mutex
	open    []endpoint
	readers sync.WaitGroup
	closed  bool
}

// add opens a socket. The caller holds mu.
func (s *sockets) add(address string, resetKey *quic.StatelessResetKey) (endpoint, error) {
	if s.closed {
		return endpoint{}, errClosed
	}
	conn, err := listenUDP(address)
	if err != nil {
		return endpoint{}, err
	}
	e := newEndpoint(roamingConn{conn})
	e.StatelessResetKey = resetKey
	s.open = append(s.open, e)
	if s.onKnock != nil {
		s.readers.Go(func() {
			packet := make([]byte, maxKnock)
			for {
				size, _, err := e.ReadNonQUICPacket(context.Background(), packet)
				if err != nil {
					return
				}
				s.onKnock(packet[:size])
			}
		})
	}
	return e, nil
}

// listen takes a resetKey that outlives the process, so that after a crash the
// host can tell its old peers that their links are gone.
func (s *sockets) listen(address string, resetKey quic.StatelessResetKey, config *tls.Config) (*quic.Listener, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, err := s.add(address, &resetKey)
	if err != nil {
		return nil, err
	}
	return e.Listen(config, quicConfig(false))
}

// toward returns a socket that can send to ip.
func (s *sockets) toward(ip netip.Addr) (endpoint, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.open {
		local := e.Conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
		if local.IsUnspecified() || local.Is4() == ip.Is4() && local.IsLoopback() == ip.IsLoopback() {
			return e, nil
		}
	}
	switch {
	case !ip.IsLoopback():
		return s.add(":0", nil)
	case ip.Is4():
		return s.add("127.0.0.1:0", nil)
	default:
		return s.add("[::1]:0", nil)
	}
}

func (s *sockets) close() {
	s.mu.Lock()
	open := s.open
	s.open, s.closed = nil, true
	s.mu.Unlock()
	for _, e := range open {
		_ = e.Close()
		_ = e.Conn.Close()
	}
	s.readers.Wait()
}

// lookUpAddress prefers IPv4, as listening on a name does.
func lookUpAddress(ctx context.Context, address string) (netip.AddrPort, error) {
	if literal, err := netip.ParseAddrPort(address); err == nil {
		return netip.AddrPortFrom(literal.Addr().Unmap(), literal.Port()), nil
	}
	host, port, err := splitAddress(address, defaultPort)
	if err != nil {
		return netip.AddrPort{}, err
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return netip.AddrPort{}, err
	}
	chosen := max(0, slices.IndexFunc(ips, func(ip netip.Addr) bool { return ip.Unmap().Is4() }))
	return netip.AddrPortFrom(ips[chosen].Unmap(), uint16(port)), nil
}

// dial gives up once the address has been silent for patience.
func (s *sockets) dial(ctx context.Context, address string, config *tls.Config, patience time.Duration) (*quic.Conn, error) {
	to, err := lookUpAddress(ctx, address)
	if err != nil {
		return nil, err
	}
	e, err := s.toward(to.Addr())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var poking sync.WaitGroup
	defer poking.Wait()
	defer cancel(nil)
	poking.Go(func() {
		// More than once, since a host that is shutting down has its port for a moment yet.
		for pause := pingPause; ctx.Err() == nil; pause *= 3 {
			timed, stop := context.WithTimeout(ctx, pause)
			if err := poke(timed, to); err != nil {
				cancel(err)
			}
			<-timed.Done()
			stop()
		}
	})
	settings := quicConfig(false)
	settings.HandshakeIdleTimeout = patience
	conn, err := e.Dial(ctx, net.UDPAddrFromAddrPort(to), config, settings)
	return conn, explainDial(address, err)
}

// poke sends a byte that hosts ignore, and returns the error with which the
// network answers before ctx ends. Only a connected socket hears that a port is
// closed, and it hears at once what QUIC would take seconds to conclude.
func poke(ctx context.Context, to netip.AddrPort) error {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	if err == nil {
		defer func() { _ = conn.Close() }()
		defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(0, 1)) })()
		if _, err = conn.Write([]byte{0}); err == nil {
			_, err = conn.Read(make([]byte, 1))
		}
	}
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENETUNREACH) || errors.Is(err, syscall.EHOSTUNREACH) {
		return err
	}
	return nil
}

// send sends one packet that is not QUIC, and does not care if it is lost.
func (s *sockets) send(ctx context.Context, address string, packet []byte) {
	if to, err := lookUpAddress(ctx, address); err == nil {
		if e, err := s.toward(to.Addr()); err == nil {
			_, _ = e.WriteTo(packet, net.UDPAddrFromAddrPort(to))
		}
	}
}
