package main

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/sojourn-agents/sojourn/transport"
)

type duplex interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// streams compares a link with the bare QUIC connection under it, all in one process.
func streams(f *fleet) {
	token := must(f.open(f.found("hq", transport.Config{})).Invite(transport.Invitation{Uses: 2}))
	shop := f.open(f.join(token, "shop", transport.Config{}))
	f.open(f.join(token, "van", transport.Config{}))
	floorCall, floorRate := exercise(f.bareQUIC())
	for _, path := range [][2]string{{"direct", "hq"}, {"relayed", "van"}} {
		call, rate := exercise(func(service string) duplex { return must(shop.Dial(background, path[1], service)) })
		fmt.Printf("| %s: a new stream and one exchange | %v | %v (bare quic-go) | %.2f× the time | |\n",
			path[0], call.Round(time.Microsecond), floorCall.Round(time.Microsecond), float64(call)/float64(floorCall))
		fmt.Printf("| %s: bulk | %.0f MB/s | %.0f MB/s (bare quic-go) | %.2f× the rate | |\n", path[0], rate, floorRate, rate/floorRate)
	}
}

func exercise(dial func(service string) duplex) (call time.Duration, megabytesPerSecond float64) {
	var times []time.Duration
	for range 2000 {
		began := time.Now()
		s := dial("echo")
		check(exchange(s))
		check(s.Close())
		times = append(times, time.Since(began))
	}
	const megabytes = 200
	s, chunk, began := dial("sink"), make([]byte, 1e6), time.Now()
	for range megabytes {
		must(s.Write(chunk))
	}
	check(s.CloseWrite())
	must(io.ReadAll(s))
	return median(times), megabytes / time.Since(began).Seconds()
}

type bareStream struct{ *quic.Stream }

func (s bareStream) CloseWrite() error { return s.Stream.Close() }

func (s bareStream) Close() error {
	s.CancelRead(0)
	return s.Stream.Close()
}

func (f *fleet) bareQUIC() (dial func(service string) duplex) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate := tls.Certificate{Certificate: [][]byte{must(x509.CreateCertificate(nil, template, template, public, private))}, PrivateKey: private}
	config := &tls.Config{Certificates: []tls.Certificate{certificate}, InsecureSkipVerify: true, NextProtos: []string{"bench"}}
	listener := must(quic.ListenAddr("127.0.0.1:0", config, nil))
	socket := &quic.Transport{Conn: must(net.ListenPacket("udp", "127.0.0.1:0"))}
	client := must(socket.Dial(background, listener.Addr(), config, nil))
	server := must(listener.Accept(background))
	f.Cleanup(func() { check(errors.Join(socket.Close(), socket.Conn.Close(), listener.Close())) })
	go func() {
		for s, err := server.AcceptStream(background); err == nil; s, err = server.AcceptStream(background) {
			go func() {
				var to io.Writer = s
				service := make([]byte, 4)
				if _, _ = io.ReadFull(s, service); string(service) == "sink" {
					to = io.Discard
				}
				_, _ = io.Copy(to, s)
				_ = s.Close()
			}()
		}
	}()
	return func(service string) duplex {
		s := must(client.OpenStreamSync(background))
		must(io.WriteString(s, service))
		return bareStream{s}
	}
}
