package transport

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/sojourn-agents/sojourn/transport/internal/pipe"
)

// A Stream is an authenticated, ordered exchange of bytes with another host.
// Read returns io.EOF only if the peer ended the stream; if the link breaks, it
// returns an error that says why.
type Stream interface {
	// Close delivers what was written, and unblocks reads and writes in other goroutines.
	io.ReadWriteCloser
	// CloseWrite gives the peer io.EOF, and leaves the stream open for reading.
	CloseWrite() error
	// Peer is the host at the other end.
	Peer() Member
}

const maxServiceName = 255

var errNoService = errors.New("it does not offer that service; it may run another version")

// Handle serves the streams that hosts open to service, each in its own
// goroutine. ctx ends when the caller closes the stream or the link breaks. The
// stream is closed when fn returns.
func (n *Node) Handle(service string, fn func(ctx context.Context, s Stream)) {
	if err := checkService(service); err != nil {
		panic(err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.handlers[service] = fn
}

func checkService(service string) error {
	if service == "" || len(service) > maxServiceName || strings.HasPrefix(service, ".") {
		return fmt.Errorf("%q cannot be the name of a service", service)
	}
	return nil
}

// handler waits for Start, before which not all are registered.
func (n *Node) handler(ctx context.Context, service string) func(context.Context, Stream) {
	await(ctx, n.started)
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.handlers[service]
}

// A stream starts with its service's name, behind a byte of length.
type stream struct {
	quic *quic.Stream
	link *link // nil until the peer is admitted
	// Whether its traffic is someone's work, and not the network's own upkeep.
	working bool
	frames  *bufio.Reader // made by the first receive

	writeMu     sync.Mutex
	interrupted bool
	closeOnce   sync.Once
}

func (l *link) open(ctx context.Context, service string) (*stream, error) {
	raw, err := l.conn.OpenStreamSync(ctx)
	if err != nil {
		return nil, l.blame(err)
	}
	s := l.adopt(raw, service)
	if _, err := s.Write(append([]byte{byte(len(service))}, service...)); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (l *link) adopt(raw *quic.Stream, service string) *stream {
	l.streams.Add(1)
	return &stream{quic: raw, link: l, working: !strings.HasPrefix(service, ".") || service == relayService || service == tunnelService}
}

func readService(r io.Reader) (string, error) {
	name := make([]byte, 1)
	if _, err := io.ReadFull(r, name); err != nil {
		return "", err
	}
	name = make([]byte, name[0])
	_, err := io.ReadFull(r, name)
	return string(name), err
}

func (n *Node) serveStream(l *link, raw *quic.Stream) {
	service, err := readService(raw)
	s := l.adopt(raw, service)
	defer s.close()
	if err != nil || l.ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	defer context.AfterFunc(raw.Context(), func() {
		if !errors.Is(context.Cause(raw.Context()), quic.ErrStreamClosed) { // by the handler's own CloseWrite
			cancel()
		}
	})()
	if own := n.services[service]; own != nil {
		own(ctx, s)
	} else if fn := n.handler(l.ctx, service); fn != nil {
		fn(ctx, s)
	} else {
		raw.CancelRead(codeNoService)
		raw.CancelWrite(codeNoService)
	}
}

func (s *stream) Read(p []byte) (n int, err error) {
	if s.frames != nil {
		return s.frames.Read(p)
	}
	return (*unbuffered)(s).Read(p)
}

type unbuffered stream

func (u *unbuffered) Read(p []byte) (int, error) {
	n, err := u.quic.Read(p)
	if u.working {
		u.link.touch()
	}
	return n, (*stream)(u).wrap(err)
}

func (s *stream) Write(p []byte) (int, error) {
	if s.working {
		s.link.touch()
	}
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	n, err := s.quic.Write(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.interrupted, err = s.interrupted || n > 0, io.ErrClosedPipe
	}
	return n, s.wrap(err)
}

func (s *stream) wrap(err error) error {
	if err == nil || err == io.EOF || s.link == nil {
		return err
	}
	return fmt.Errorf("stream with %s: %w", s.link.name, s.link.blame(err))
}

func (s *stream) CloseWrite() error {
	// quic-go cannot close under a Write, so end that first.
	_ = s.quic.SetWriteDeadline(time.Unix(0, 1))
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	switch {
	case s.link != nil && s.link.ctx.Err() != nil:
		// The writer may have stopped because the link is ending. The peer will hear that.
	case s.interrupted:
		// Half a write must not look like the whole.
		s.quic.SetReliableBoundary()
		s.quic.CancelWrite(codeClosed)
	default:
		_ = s.quic.Close() // fails only if the peer has stopped reading
	}
	return nil
}

func (s *stream) Close() error {
	s.close()
	return nil
}

func (s *stream) close() {
	s.closeOnce.Do(func() {
		_ = s.CloseWrite()
		s.quic.CancelRead(codeClosed)
		if s.link != nil {
			s.link.streams.Add(-1)
		}
	})
}

func (s *stream) Peer() Member { return memberOf(s.link.host()) }

// A localStream is one end of a stream from this host to itself.
type localStream struct {
	node    *Node
	in, out *pipe.Pipe
	onClose func()
}

const localBuffer = 512 << 10

func (n *Node) dialSelf(service string) (Stream, error) {
	there, back := pipe.New(localBuffer), pipe.New(localBuffer)
	ctx, cancel := context.WithCancel(n.ctx)
	fail := func(err error) {
		there.Break(err)
		back.Break(err)
	}
	if !n.spawn(func(nodeCtx context.Context) {
		defer cancel()
		fn := n.handler(nodeCtx, service)
		if fn == nil {
			fail(errNoService)
			return
		}
		stop := context.AfterFunc(nodeCtx, func() { fail(errClosed) })
		callee := &localStream{n, there, back, func() {}}
		fn(ctx, callee)
		if stop() && nodeCtx.Err() == nil {
			_ = callee.Close()
		} else {
			fail(errClosed)
		}
	}) {
		cancel()
		return nil, errClosed
	}
	return &localStream{n, back, there, cancel}, nil
}

func (s *localStream) Read(p []byte) (int, error)  { return s.in.Read(p) }
func (s *localStream) Write(p []byte) (int, error) { return s.out.Write(p) }
func (s *localStream) Peer() Member                { return s.node.Self() }

func (s *localStream) CloseWrite() error {
	s.out.CloseWrite()
	return nil
}

func (s *localStream) Close() error {
	s.out.CloseWrite()
	s.in.Break(io.ErrClosedPipe)
	s.onClose()
	return nil
}
