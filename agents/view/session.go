package view

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"

	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// A warehouse dials sessionService at each of its sources. A source that keeps something for a
// warehouse that has not called dials remindService there, in case it has forgotten.
var (
	sessionService = fmt.Sprint("view.session/", ticket.Format)
	remindService  = fmt.Sprint("view.remind/", ticket.Format)
)

const maxMessage = 16 << 20

// converse runs one end of a session until the stream fails or ctx ends. After each signal on wake it
// sends what next has, and it passes each message that arrives to receive.
func converse[Out, In any](ctx context.Context, stream transport.Stream, wake signal, next func() []Out, receive func(In)) error {
	ctx, stop := context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() { _ = stream.Close() })
	heard := make(chan struct{})
	go func() {
		defer close(heard)
		for r := bufio.NewReader(stream); ctx.Err() == nil; {
			if message, err := wire.Receive[In](r, maxMessage); err != nil {
				stop(err)
			} else {
				receive(message)
			}
		}
	}()
	for {
		for _, message := range next() {
			if err := wire.Send(stream, message); err != nil {
				stop(err)
			}
		}
		select {
		case <-wake:
		case <-heard:
			stop(nil)
			return context.Cause(ctx)
		}
	}
}

// exchange sends one request to a service, and passes on the replies until heard has had the last.
func exchange[Request, Reply any](ctx context.Context, node *transport.Node, host, service string, request Request, heard func(Reply) (last bool, err error)) error {
	stream, err := node.Dial(ctx, host, service)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	defer func() { _ = stream.Close() }()
	err = wire.Send(stream, request)
	for r, last := bufio.NewReader(stream), false; err == nil && !last; {
		var reply Reply
		if reply, err = wire.Receive[Reply](r, maxMessage); err == nil {
			last, err = heard(reply)
		}
	}
	return err
}

// A readiness is closed when something has started.
type readiness chan struct{}

func (r readiness) await(ctx context.Context) error {
	select {
	case <-r:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A signal wakes one goroutine. Several calls of send may wake it once.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func random() uint64 {
	var b [8]byte
	rand.Read(b[:])
	return binary.LittleEndian.Uint64(b[:])
}
