// Package tunnel carries packets on a byte stream, so that two hosts can run
// QUIC end to end through a relay that only copies bytes.
package tunnel

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/pipe"
)

const (
	bufferSize = 64 << 10
	// How long Close lets the last packets take to leave.
	linger = time.Second
)

// ErrBroken is the error of a tunnel whose stream has ended.
var ErrBroken = errors.New("the path through the relay broke")

// Addr is both ends of every tunnel.
var Addr net.Addr = addr{}

type addr struct{}

func (addr) Network() string { return "tunnel" }
func (addr) String() string  { return "relay" }

// A Conn is a net.PacketConn without deadlines. Each packet goes behind its
// length in two bytes.
type Conn struct {
	stream  io.ReadWriteCloser
	in      *bufio.Reader
	out     *pipe.Pipe // joins packets into large writes
	flushed chan struct{}
}

// New takes over stream.
func New(stream io.ReadWriteCloser) *Conn {
	c := &Conn{stream, bufio.NewReaderSize(stream, bufferSize/4), pipe.New(bufferSize), make(chan struct{})}
	go func() {
		defer close(c.flushed)
		_, _ = io.Copy(stream, c.out) // the reader reports a broken stream
		c.out.Break(ErrBroken)
	}()
	return c
}

func (c *Conn) ReadFrom(packet []byte) (int, net.Addr, error) {
	var head [2]byte
	if _, err := io.ReadFull(c.in, head[:]); err != nil {
		return 0, nil, ErrBroken
	}
	size := int(binary.BigEndian.Uint16(head[:]))
	if size > len(packet) {
		return 0, nil, ErrBroken
	}
	if _, err := io.ReadFull(c.in, packet[:size]); err != nil {
		return 0, nil, ErrBroken
	}
	return size, Addr, nil
}

func (c *Conn) WriteTo(packet []byte, _ net.Addr) (int, error) {
	frame := binary.BigEndian.AppendUint16(make([]byte, 0, 1502), uint16(len(packet)))
	if err := c.out.WriteWhole(append(frame, packet...)); err != nil {
		return 0, ErrBroken
	}
	return len(packet), nil
}

// Close sends what is queued and closes the stream.
func (c *Conn) Close() error {
	c.out.CloseWrite()
	select {
	case <-c.flushed:
	case <-time.After(linger):
	}
	err := c.stream.Close()
	<-c.flushed
	return err
}

func (*Conn) LocalAddr() net.Addr              { return Addr }
func (*Conn) SetDeadline(time.Time) error      { return nil }
func (*Conn) SetReadDeadline(time.Time) error  { return nil }
func (*Conn) SetWriteDeadline(time.Time) error { return nil }
