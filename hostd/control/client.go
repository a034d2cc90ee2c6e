package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/table"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// A Command takes a Request and answers in text.
type Command[Request any] string

// A Feed takes a Request and answers in typed items.
type Feed[Request, Item any] string

// A Terminal is the client's side of a call. Any field may be left out.
type Terminal struct {
	Input    io.Reader
	Output   io.Writer
	Style    table.Style
	Note     func(string)
	Progress func(Progress)
}

// interruptGrace is how long an interrupted command has to say how far it got.
const interruptGrace = 2 * time.Second

// Call runs the command in the daemon of dir. Ending ctx interrupts it.
func (c Command[Request]) Call(ctx context.Context, dir string, request Request, t Terminal) error {
	conn, err := dial(dir)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	l := newLink(conn)
	opening := append([]byte{protocolVersion}, wire.Marshal(header{string(c), t.Style, wire.Marshal(request)})...)
	if len(opening) >= maxFrame {
		return fmt.Errorf("the command is %d MiB long; the limit is %d MiB", len(opening)>>20, maxFrame>>20)
	}
	if err := l.send(headerFrame, opening); err != nil {
		return ErrStopped
	}
	defer context.AfterFunc(ctx, func() {
		_ = conn.SetDeadline(time.Now().Add(interruptGrace))
		_ = l.send(interruptFrame, nil)
	})()

	unreadable := make(chan error, 1)
	if t.Input != nil {
		go func() {
			if err := l.upload(t.Input); err != nil {
				unreadable <- err
				_ = conn.Close()
			}
		}()
	}
	err = l.relay(t)
	switch {
	case len(unreadable) > 0:
		return <-unreadable
	case errors.Is(err, ErrStopped) && ctx.Err() != nil:
		return ErrInterrupted
	default:
		return err
	}
}

// upload returns only the errors of input. Those of the link show in what the daemon answers.
func (l *link) upload(input io.Reader) error {
	buffer := make([]byte, chunkSize)
	for {
		n, err := input.Read(buffer)
		if n > 0 && l.send(inputFrame, buffer[:n]) != nil {
			return nil
		}
		if err == io.EOF {
			_ = l.send(inputEndFrame, nil)
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// relay hands the daemon's frames to t, and returns the outcome.
func (l *link) relay(t Terminal) error {
	for {
		kind, payload, err := l.receive()
		if err != nil {
			return ErrStopped
		}
		switch {
		case kind == outputFrame && t.Output != nil:
			if _, err := t.Output.Write(payload); err != nil {
				return err
			}
		case kind == noteFrame && t.Note != nil:
			t.Note(string(payload))
		case kind == progressFrame && t.Progress != nil:
			progress, err := wire.Unmarshal[Progress](payload)
			if err != nil {
				return err
			}
			t.Progress(progress)
		case kind == outcomeFrame:
			end, err := wire.Unmarshal[outcome](payload)
			if err != nil {
				return err
			}
			return end.err()
		}
	}
}

var errEnough = errors.New("no more items wanted")

// Items calls the feed in the daemon of dir. An error, if there is one, comes last.
func (f Feed[Request, Item]) Items(ctx context.Context, dir string, request Request) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		err := Command[Request](f).Call(ctx, dir, request, Terminal{Output: itemWriter[Item](yield)})
		if err != nil && err != errEnough {
			var none Item
			yield(none, err)
		}
	}
}

// First returns the item of a feed that sends one.
func (f Feed[Request, Item]) First(ctx context.Context, dir string, request Request) (none Item, _ error) {
	for item, err := range f.Items(ctx, dir, request) {
		return item, err
	}
	return none, fmt.Errorf("hostd gave no answer to %q", string(f))
}

// itemWriter decodes output frames, each of which is one item.
type itemWriter[Item any] func(Item, error) bool

func (yield itemWriter[Item]) Write(frame []byte) (int, error) {
	item, err := wire.Unmarshal[Item](frame)
	if err != nil {
		return 0, err
	}
	if !yield(item, nil) {
		return 0, errEnough
	}
	return len(frame), nil
}
