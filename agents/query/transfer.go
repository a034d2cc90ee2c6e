package query

// Large batches move on streams of their own, and go on from where they broke off.

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	deliverService = "query.deliver/1" // header up, reply down, bytes up, reply down
	fetchService   = "query.fetch/1"   // header up, reply down, bytes down
	headerLimit    = 4 << 10
	// A delivery that has got nowhere for this long is a block. Until then it is
	// cheaper to wait than to read the site's tables again.
	deliveryPatience = 10 * time.Second
	retryPause       = 100 * time.Millisecond
)

type header struct {
	Manager runtime.ID
	Name    string
	Size    int64 // of a delivery; for a fetch, the bytes to skip
	Durable bool
}

type reply struct {
	Have  int64
	Error string
}

// refusal is an error that the other host reported, as against a broken link.
type refusal struct{ error }

func readReply(in *bufio.Reader) (reply, error) {
	r, err := wire.Receive[reply](in, headerLimit)
	if err == nil && r.Error != "" {
		err = refusal{errors.New(r.Error)}
	}
	return r, err
}

// exchange is a stream that ends with its context.
type exchange struct {
	transport.Stream
	in     *bufio.Reader
	unbind func() bool
}

func (s *spool) dial(ctx context.Context, service string, h header) (*exchange, reply, error) {
	stream, err := s.host.Node().Dial(ctx, h.Manager.Home(), service)
	if err != nil {
		return nil, reply{}, err
	}
	e := &exchange{stream, bufio.NewReader(stream), context.AfterFunc(ctx, func() { _ = stream.Close() })}
	var r reply
	if err = wire.Send(stream, h); err == nil {
		r, err = readReply(e.in)
	}
	if err != nil {
		e.end()
		return nil, r, err
	}
	return e, r, nil
}

func (e *exchange) end() {
	e.unbind()
	_ = e.Close()
}

// persist repeats an attempt until it succeeds, is refused, or has made no headway for too long.
func persist(ctx context.Context, patience time.Duration, attempt func() (headway bool, err error)) error {
	last := time.Now()
	for {
		headway, err := attempt()
		if headway {
			last = time.Now()
		}
		if err == nil || errors.As(err, &refusal{}) || time.Since(last) > patience {
			return err
		}
		select {
		case <-time.After(max(retryPause, time.Since(last)/10)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// deliver gets a site's batch to the manager's host.
func (s *spool) deliver(ctx context.Context, manager runtime.ID, d *draft, durable bool) (parcel, error) {
	p := d.parcel()
	if p.Name == "" || manager.Home() == s.host.Name() {
		return s.keep(manager, findings, d, durable)
	}
	return p, persist(ctx, deliveryPatience, func() (bool, error) {
		e, r, err := s.dial(ctx, deliverService, header{manager, p.Name, p.Size, durable})
		if err != nil {
			return false, err
		}
		defer e.end()
		sent, err := io.Copy(e, io.NewSectionReader(d.file, r.Have, p.Size-r.Have))
		if err == nil {
			_, err = readReply(e.in)
		}
		return sent > 0 && !errors.As(err, &refusal{}), err
	})
}

// transfer is a delivery in progress.
type transfer struct {
	stream transport.Stream
	done   chan struct{}
}

func (s *spool) receive(_ context.Context, stream transport.Stream) {
	in := bufio.NewReader(stream)
	h, err := wire.Receive[header](in, headerLimit)
	if err != nil {
		return
	}
	var outcome reply
	if err := s.store(h, stream, in); err != nil {
		outcome.Error = err.Error()
	}
	_ = wire.Send(stream, outcome) // a site that does not hear this tries again
}

func (s *spool) store(h header, stream transport.Stream, in io.Reader) error {
	if trouble := s.host.Trouble(); trouble != "" {
		return fmt.Errorf("%s: %s", s.host.Name(), trouble)
	}
	path, err := s.admit(h.Manager, findings, h.Name)
	if err != nil {
		return err
	}
	// Two sites may find the same bytes, so each has its own partial file.
	partial := path + "." + stream.Peer().Name
	defer s.claim(partial, stream)()
	file, err := os.OpenFile(partial, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()

	hash := sha256.New()
	have, err := io.Copy(hash, file)
	if err != nil {
		return err
	}
	if err := wire.Send(stream, reply{Have: have}); err != nil {
		return err
	}
	if _, err := io.CopyN(io.MultiWriter(hash, file), in, h.Size-have); err != nil {
		return err
	}
	if nameOf(hash) != h.Name {
		return errors.Join(errors.New("the batch was damaged on the way"), file.Truncate(0))
	}
	return settle(file, path, h.Durable)
}

// claim takes over a partial file from a stream that its sender has given up on.
func (s *spool) claim(path string, stream transport.Stream) (release func()) {
	t := &transfer{stream, make(chan struct{})}
	s.mu.Lock()
	previous := s.incoming[path]
	s.incoming[path] = t
	s.mu.Unlock()
	if previous != nil {
		_ = previous.stream.Close()
		<-previous.done
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.incoming[path] == t {
			delete(s.incoming, path)
		}
		close(t.done)
	}
}

// send serves an answer. Its name is a hash that only the manager's log gives.
func (s *spool) send(_ context.Context, stream transport.Stream) {
	h, err := wire.Receive[header](bufio.NewReader(stream), headerLimit)
	if err != nil {
		return
	}
	file, err := s.openAnswer(h)
	if err != nil {
		_ = wire.Send(stream, reply{Error: err.Error()})
		return
	}
	defer func() { _ = file.Close() }()
	if wire.Send(stream, reply{}) == nil {
		_, _ = io.Copy(stream, file) // the asker asks again for what it did not get
	}
}

func (s *spool) openAnswer(h header) (*os.File, error) {
	path, err := s.path(h.Manager, answers, h.Name)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%s no longer has the answer of %s", s.host.Name(), h.Manager)
	}
	if _, err := file.Seek(h.Size, io.SeekStart); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// fetch reads an answer, wherever its manager is.
func (s *spool) fetch(ctx context.Context, manager runtime.ID, p parcel, patience time.Duration) (io.ReadCloser, error) {
	switch {
	case p.Name == "":
		return io.NopCloser(bytes.NewReader(p.Inline)), nil
	case manager.Home() == s.host.Name():
		return s.openAnswer(header{Manager: manager, Name: p.Name})
	}
	return &download{ctx: ctx, spool: s, manager: manager, parcel: p, patience: patience}, nil
}

type download struct {
	ctx      context.Context
	spool    *spool
	manager  runtime.ID
	parcel   parcel
	patience time.Duration
	read     int64
	from     *exchange
}

func (d *download) Read(buffer []byte) (n int, err error) {
	if d.read >= d.parcel.Size {
		return 0, io.EOF
	}
	err = persist(d.ctx, d.patience, func() (_ bool, err error) {
		if d.from == nil {
			if d.from, _, err = d.spool.dial(d.ctx, fetchService, header{Manager: d.manager, Name: d.parcel.Name, Size: d.read}); err != nil {
				return false, err
			}
		}
		if n, err = d.from.in.Read(buffer); err != nil {
			_ = d.Close()
		}
		return false, err
	})
	if err != nil {
		return 0, fmt.Errorf("the answer broke off on its way from %s: %v", d.manager.Home(), err)
	}
	d.read += int64(n)
	return n, nil
}

func (d *download) Close() error {
	if d.from != nil {
		d.from.end()
		d.from = nil
	}
	return nil
}
