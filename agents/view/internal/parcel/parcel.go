// Package parcel holds the rows that delta agents carry. A small parcel travels inside the agent.
// A large one stays in a file where it was made, and the next host fetches it by its secret name.
package parcel

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sojourn-agents/sojourn/agents/internal/batch"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	service   = "view.parcel"
	maxInline = 256 << 10
	// maxAge is how long a file waits for its agent. One that comes later fails, and its ticket is
	// issued again.
	maxAge = 6 * time.Hour
)

// A Parcel is a batch, or where to find one.
type Parcel struct {
	Inline     []byte
	Host, Name string
}

// InFile reports whether p is too large to travel inside an agent.
func (p Parcel) InFile() bool { return p.Name != "" }

// A Spool is one host's large parcels.
type Spool struct {
	dir  string
	host string
	node *transport.Node
}

// NewSpool keeps files in dir, and serves them to other hosts.
func NewSpool(dir string, node *transport.Node) *Spool {
	s := &Spool{dir, node.Self().Name, node}
	node.Handle(service, s.serve)
	return s
}

func (s *Spool) path(name string) string { return filepath.Join(s.dir, filepath.Base(name)) }

type writer struct {
	spool  *Spool
	parcel Parcel
	file   *os.File
}

func (w *writer) Write(p []byte) (_ int, err error) {
	if w.file == nil && len(w.parcel.Inline)+len(p) <= maxInline {
		w.parcel.Inline = append(w.parcel.Inline, p...)
		return len(p), nil
	}
	if w.file == nil {
		head := w.parcel.Inline
		w.parcel = Parcel{Host: w.spool.host, Name: rand.Text()}
		if err := os.MkdirAll(w.spool.dir, 0o700); err != nil {
			return 0, err
		}
		if w.file, err = os.Create(w.spool.path(w.parcel.Name)); err != nil {
			return 0, err
		}
		if _, err := w.file.Write(head); err != nil {
			return 0, err
		}
	}
	return w.file.Write(p)
}

// Make makes a parcel of what fn writes.
func (s *Spool) Make(fn func(io.Writer) error) (Parcel, error) {
	w := writer{spool: s}
	err := fn(&w)
	if w.file != nil {
		err = errors.Join(err, w.file.Close())
	}
	if err != nil {
		s.Release(w.parcel)
		return Parcel{}, err
	}
	return w.parcel, nil
}

// Fetch moves parcels to this host, and updates them to say so.
func (s *Spool) Fetch(ctx context.Context, parcels []Parcel) error {
	var group errgroup.Group
	for i, p := range parcels {
		if p.InFile() && p.Host != s.host {
			group.Go(func() (err error) {
				parcels[i], err = s.fetch(ctx, p)
				return err
			})
		}
	}
	return group.Wait()
}

func (s *Spool) fetch(ctx context.Context, p Parcel) (Parcel, error) {
	stream, err := s.node.Dial(ctx, p.Host, service)
	if err != nil {
		return Parcel{}, err
	}
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	defer func() { _ = stream.Close() }()
	return s.Make(func(w io.Writer) error {
		if err := wire.Send(stream, p.Name); err != nil {
			return err
		}
		r := bufio.NewReader(stream)
		size, err := wire.Receive[int64](r, 16)
		if err == nil {
			_, err = io.CopyN(w, r, size)
		}
		if err != nil {
			return fmt.Errorf("fetching rows from %s: %w", p.Host, err)
		}
		return nil
	})
}

func (s *Spool) serve(_ context.Context, stream transport.Stream) {
	name, err := wire.Receive[string](bufio.NewReader(stream), 64)
	if err != nil {
		return
	}
	file, err := os.Open(s.path(name))
	if err != nil {
		return
	}
	defer s.Release(Parcel{Host: s.host, Name: name})
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err == nil && wire.Send(stream, info.Size()) == nil {
		_, _ = io.Copy(stream, file) // The other end notices if it falls short.
	}
}

// Read calls fn on the contents of parcels that are on this host.
func (s *Spool) Read(parcels []Parcel, fn func([]batch.Source) error) error {
	var sources []batch.Source
	for _, p := range parcels {
		if !p.InFile() {
			sources = append(sources, bytes.NewReader(p.Inline))
			continue
		}
		file, err := os.Open(s.path(p.Name))
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		sources = append(sources, bufio.NewReaderSize(file, 64<<10))
	}
	return fn(sources)
}

// Release deletes the files of those parcels that are on this host.
func (s *Spool) Release(parcels ...Parcel) {
	for _, p := range parcels {
		if p.InFile() && p.Host == s.host {
			_ = os.Remove(s.path(p.Name)) // Sweep tries again.
		}
	}
}

// Sweep deletes the files whose agents never came for them.
func (s *Spool) Sweep() {
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()).Abs() > maxAge {
			_ = os.Remove(s.path(entry.Name()))
		}
	}
}
