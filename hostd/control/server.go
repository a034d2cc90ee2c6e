package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

// A Server answers the calls made to one directory.
type Server struct {
	dir      string
	log      *slog.Logger
	listener *net.UnixListener
	handlers map[string]handler
}

type handler func(ctx context.Context, request []byte, r *Reply) error

// Listen opens the socket of dir, replacing one left by a crash. The caller must hold the host's lock.
func Listen(dir string, log *slog.Logger) (*Server, error) {
	listener, err := listen(dir)
	if err != nil {
		return nil, fmt.Errorf("opening the control socket: %w", err)
	}
	return &Server{dir, log, listener, map[string]handler{}}, nil
}

var errOtherVersion = errors.New("the daemon runs another version of hostd; restart it")

// Handle makes s answer c with fn, whose context ends on Ctrl-C, with the client, or at shutdown.
func (c Command[Request]) Handle(s *Server, fn func(context.Context, Request, *Reply) error) {
	s.handlers[string(c)] = func(ctx context.Context, encoded []byte, r *Reply) error {
		request, err := wire.Unmarshal[Request](encoded)
		if err != nil {
			return fmt.Errorf("%w (%w)", errOtherVersion, err)
		}
		return fn(ctx, request, r)
	}
}

// Handle makes s answer f with the items that fn sends.
func (f Feed[Request, Item]) Handle(s *Server, fn func(context.Context, Request, func(Item) error) error) {
	Command[Request](f).Handle(s, func(ctx context.Context, request Request, r *Reply) error {
		return fn(ctx, request, func(item Item) error { return r.link.send(outputFrame, wire.Marshal(item)) })
	})
}

// Serve answers calls until ctx ends, then removes the socket and ends those in progress. It keeps
// to that order so that a client which hears of the stop, and calls again, finds no daemon.
func (s *Server) Serve(ctx context.Context) {
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	var calls sync.WaitGroup
	defer func() {
		_ = os.Remove(socketPath(s.dir))
		stop()
		calls.Wait()
	}()
	context.AfterFunc(ctx, func() { _ = s.listener.Close() })
	for {
		conn, err := s.listener.Accept()
		switch {
		case err == nil:
			calls.Go(func() { s.answer(serving, conn) })
		case ctx.Err() != nil:
			return
		default: // out of file descriptors, most likely
			s.log.Warn("cannot accept a command", "error", err)
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// shutdownGrace is how long a stopping daemon waits for a client that is not reading.
const shutdownGrace = time.Second

func (s *Server) answer(serving context.Context, conn net.Conn) {
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(serving))
	defer cancel(nil)
	defer context.AfterFunc(serving, func() {
		cancel(ErrStopped)
		_ = conn.SetDeadline(time.Now().Add(shutdownGrace))
	})()

	l := newLink(conn)
	err := s.dispatch(ctx, cancel, l)
	switch cause := context.Cause(ctx); {
	case err == nil || cause == nil:
	case cause == ErrStopped || errors.Is(err, context.Canceled):
		err = cause
	case cause == ErrInterrupted:
		err = Interruption(err)
	}
	_ = l.send(outcomeFrame, wire.Marshal(outcomeOf(err)))
}

func (s *Server) dispatch(ctx context.Context, cancel context.CancelCauseFunc, l *link) (err error) {
	kind, payload, err := l.receive()
	if err != nil {
		return err
	}
	if kind != headerFrame || len(payload) == 0 || payload[0] != protocolVersion {
		return errOtherVersion
	}
	h, err := wire.Unmarshal[header](payload[1:])
	handle := s.handlers[h.Command]
	if err != nil || handle == nil {
		return errOtherVersion
	}

	input, feed := io.Pipe()
	defer func() { _ = input.Close() }()
	defer context.AfterFunc(ctx, func() { feed.CloseWithError(context.Cause(ctx)) })()
	go func() { cancel(l.download(feed)) }()

	defer func() {
		if fault := recover(); fault != nil {
			s.log.Error("a command panicked", "command", h.Command, "panic", fault, "stack", string(debug.Stack()))
			err = fmt.Errorf("internal error: %v; the daemon's log has the details", fault)
		}
	}()
	return handle(ctx, h.Request, &Reply{Input: input, Style: h.Style, link: l})
}

var errClientGone = errors.New("the command's process went away")

// download feeds the client's input to the handler, and returns why the client wants no more.
func (l *link) download(feed *io.PipeWriter) error {
	for {
		switch kind, payload, err := l.receive(); {
		case err != nil:
			return errClientGone
		case kind == interruptFrame:
			return ErrInterrupted
		case kind == inputFrame:
			_, _ = feed.Write(payload) // fails only once the handler has stopped reading
		case kind == inputEndFrame:
			_ = feed.Close()
		}
	}
}
