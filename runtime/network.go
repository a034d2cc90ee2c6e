package runtime

import (
	"bufio"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	channelService = "runtime.channel"
	stageService   = "runtime.stage"
	// maxFrame holds the largest message with the output or code that may come with it.
	maxFrame     = 4 * maxMessageSize
	maxQuestion  = 4 << 10
	burstSize    = 16 << 10
	awaitPeerFor = 30 * time.Second
)

// network implements core.Network on the transport's streams.
type network struct{ *Host }

func (n network) Member(name string) (bool, error) {
	member, err := n.node.Member(name)
	if errors.Is(err, transport.ErrRevoked) {
		err = revokedError{err}
	}
	return member.Admin, err
}

type revokedError struct{ error }

func (revokedError) Is(target error) bool { return target == core.ErrRevoked }

func (n network) Dial(peer string) {
	n.Go(func(ctx context.Context) {
		// The wait has an end so that the core can notice when it no longer needs the link.
		waiting, cancel := context.WithTimeout(ctx, awaitPeerFor)
		defer cancel()
		var stream transport.Stream
		err := n.node.Await(waiting, peer)
		if err == nil {
			stream, err = n.node.Dial(ctx, peer, channelService)
		}
		if err != nil {
			n.core.DialFailed(peer)
			return
		}
		n.carry(ctx, stream, func(l core.Link) *core.Session { return n.core.Dialed(peer, l) })
	})
}

func (h *Host) serveLinks() {
	h.node.Handle(channelService, func(ctx context.Context, stream transport.Stream) {
		h.carry(ctx, stream, func(l core.Link) *core.Session { return h.core.Accepted(stream.Peer().Name, l) })
	})
	h.node.Handle(stageService, h.receiveBlob)
}

// carry runs a session over a stream until either ends.
func (h *Host) carry(ctx context.Context, stream transport.Stream, open func(core.Link) *core.Session) {
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	l := &link{pending: make(chan struct{}, 1)}
	var writer sync.WaitGroup
	writer.Go(func() { l.writeTo(stream) })
	session := open(l)
	for reader := bufio.NewReaderSize(stream, 32<<10); ; {
		frame, err := wire.ReadFrame(reader, maxFrame)
		if err != nil {
			break
		}
		session.Receive(frame)
		// An agent that has not had its step when a commit comes is written to disk twice.
		if len(frame) > burstSize {
			h.pool.CatchUp(time.Millisecond)
		}
	}
	session.Closed()
	l.Close()
	_ = stream.Close()
	writer.Wait()
}

// link implements core.Link. The core's window bounds its queue.
type link struct {
	mu      sync.Mutex
	queue   [][]byte
	closed  bool
	pending chan struct{}
}

func (l *link) Send(frame []byte) { l.update(func() { l.queue = append(l.queue, frame) }) }

func (l *link) Close() { l.update(func() { l.closed = true }) }

func (l *link) update(change func()) {
	l.mu.Lock()
	change()
	l.mu.Unlock()
	select {
	case l.pending <- struct{}{}:
	default:
	}
}

func (l *link) writeTo(stream transport.Stream) {
	defer func() { _ = stream.Close() }()
	buffer := bufio.NewWriterSize(stream, 16<<10)
	for range l.pending {
		l.mu.Lock()
		frames, closed := l.queue, l.closed
		l.queue = nil
		l.mu.Unlock()
		for _, frame := range frames {
			_ = wire.WriteFrame(buffer, frame) // Flush reports the error
		}
		if buffer.Flush() != nil || closed {
			return
		}
	}
}

// converse runs fn on a new stream, which it closes when fn returns or ctx ends.
func (h *Host) converse(ctx context.Context, peer, service string, fn func(transport.Stream, *bufio.Reader) error) error {
	stream, err := h.node.Dial(ctx, peer, service)
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	return fn(stream, bufio.NewReader(stream))
}
