package main

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"io"
	"math/big"
	"os"
	"path/filepath"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/quic-go/quic-go"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// The floor is three processes that pass tokens round on long-lived streams.
// Each commits whatever has come, in one synced transaction, and sends it on.
// A token is its id, the hops it has left, and the state.
type token [16 + stateSize]byte

func (k *token) hopsLeft() uint64     { return binary.BigEndian.Uint64(k[8:]) }
func (k *token) setHopsLeft(n uint64) { binary.BigEndian.PutUint64(k[8:], n) }

func startFloor(t hostdtest.TB) *child {
	stops := []*child{startChild(t, "floor"), startChild(t, "floor"), startChild(t, "floor")}
	for i, stop := range stops {
		stop.ask("connect", stops[(i+1)%3].ask("address"))
	}
	return stops[0]
}

type floorStop struct {
	t        hostdtest.TB
	dir      string
	db       *badger.DB
	next     *quic.Conn
	arrivals chan *token
	finished chan struct{}
}

func serveFloor(t hostdtest.TB) {
	s := &floorStop{t: t, dir: tempDir(t), arrivals: make(chan *token, crowd), finished: make(chan struct{}, crowd)}
	var err error
	s.db, err = badger.Open(badger.DefaultOptions(s.dir).WithLogger(nil).WithSyncWrites(true).WithDetectConflicts(false))
	check(t, err)
	config := &quic.Config{KeepAlivePeriod: 5 * time.Second, InitialStreamReceiveWindow: 4 << 20, InitialConnectionReceiveWindow: 8 << 20}
	listener, err := quic.ListenAddr("127.0.0.1:0", selfSigned(t), config)
	check(t, err)
	go s.accept(listener)
	answer(func(command, args string) any {
		switch command {
		case "address":
			return listener.Addr()
		case "connect":
			s.next, err = quic.DialAddr(context.Background(), args, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"floor"}}, config)
			check(t, err)
			go s.forward(s.open('r'))
			return "connected"
		case "bulk":
			return s.sendBulk()
		}
		var travellers, laps uint64
		_, err := fmt.Sscan(args, &travellers, &laps)
		check(t, err)
		return s.run(travellers, laps)
	})
}

func selfSigned(t hostdtest.TB) *tls.Config {
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(t, err)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}}, NextProtos: []string{"floor"}}
}

func (s *floorStop) open(kind byte) *quic.Stream {
	stream, err := s.next.OpenStream()
	check(s.t, err)
	_, err = stream.Write([]byte{kind})
	check(s.t, err)
	return stream
}

func (s *floorStop) accept(listener *quic.Listener) {
	conn, err := listener.Accept(context.Background())
	for err == nil {
		var stream *quic.Stream
		if stream, err = conn.AcceptStream(context.Background()); err == nil {
			go s.receive(stream)
		}
	}
}

func (s *floorStop) receive(stream *quic.Stream) {
	reader := bufio.NewReaderSize(stream, 64<<10)
	if kind, _ := reader.ReadByte(); kind == 'b' {
		file, err := os.Create(filepath.Join(s.dir, fmt.Sprint("bulk", stream.StreamID())))
		check(s.t, err)
		_, err = io.CopyBuffer(struct{ io.Writer }{file}, struct{ io.Reader }{reader}, make([]byte, 256<<10))
		check(s.t, err)
		check(s.t, file.Sync())
		check(s.t, stream.Close())
		check(s.t, file.Close())
		return
	}
	for {
		k := new(token)
		if _, err := io.ReadFull(reader, k[:]); err != nil {
			return
		}
		s.arrivals <- k
	}
}

func (s *floorStop) forward(stream *quic.Stream) {
	writer := bufio.NewWriterSize(stream, 64<<10)
	for first := range s.arrivals {
		group := []*token{first}
		for len(s.arrivals) > 0 {
			group = append(group, <-s.arrivals)
		}
		txn := s.db.NewTransaction(true)
		for _, k := range group {
			check(s.t, txn.Set(k[:8], k[8:]))
		}
		check(s.t, txn.Commit())
		for _, k := range group {
			if k.hopsLeft() == 0 {
				s.finished <- struct{}{}
				continue
			}
			k.setHopsLeft(k.hopsLeft() - 1)
			_, _ = writer.Write(k[:]) // Flush reports the error
		}
		check(s.t, writer.Flush())
	}
}

func (s *floorStop) run(travellers, laps uint64) float64 {
	began := time.Now()
	for id := range travellers {
		k := new(token)
		binary.BigEndian.PutUint64(k[:], id)
		k.setHopsLeft(3 * laps)
		s.arrivals <- k
	}
	for range travellers {
		<-s.finished
	}
	return time.Since(began).Seconds()
}

// sendBulk returns the time until the next stop has 10 MB on its disk.
func (s *floorStop) sendBulk() float64 {
	data := make([]byte, bulkSize)
	_, _ = rand.Read(data)
	began := time.Now()
	stream := s.open('b')
	_, err := stream.Write(data)
	check(s.t, err)
	check(s.t, stream.Close())
	_, err = io.ReadAll(stream)
	check(s.t, err)
	return time.Since(began).Seconds()
}
