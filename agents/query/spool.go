package query

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/transport"
)

// The spool is DIR/spool. It has a folder for each query managed here whose
// batches were too large for mail, and the files being written are at its top.
const (
	spoolFolder = "spool"
	findings    = "findings" // from the sites; they go when the merge is done
	answers     = "answers"  // they go when the manager is forgotten
	nameLength  = 32
)

var errEnded = errors.New("the query has ended")

type spool struct {
	host *runtime.Host
	dir  string

	mu       sync.Mutex
	queries  map[runtime.ID]*folder
	incoming map[string]*transfer
}

// folder is the state of one query's files.
type folder struct {
	ended bool
	stop  chan struct{} // closed when the files are removed
}

func openSpool(h *runtime.Host) (*spool, error) {
	s := &spool{
		host: h, dir: filepath.Join(h.Dir(), spoolFolder),
		queries: map[runtime.ID]*folder{}, incoming: map[string]*transfer{},
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if id, err := url.PathUnescape(entry.Name()); err == nil && entry.IsDir() {
			s.watch(runtime.ID(id), true)
		} else if err := os.RemoveAll(filepath.Join(s.dir, entry.Name())); err != nil {
			return nil, err
		}
	}
	h.Node().Handle(deliverService, s.receive)
	h.Node().Handle(fetchService, s.send)
	return s, nil
}

func (s *spool) folderOf(manager runtime.ID) string {
	return filepath.Join(s.dir, url.PathEscape(string(manager)))
}

// path checks names that come from peers and from Lua before it uses them.
func (s *spool) path(manager runtime.ID, shelf, name string) (string, error) {
	if _, err := hex.DecodeString(name); err != nil || len(name) != nameLength {
		return "", fmt.Errorf("%q is not the name of a batch", name)
	}
	if manager.Home() != s.host.Name() || manager != manager.Root() || manager[0] == '.' {
		return "", fmt.Errorf("query %s is not managed at %s", manager, s.host.Name())
	}
	return filepath.Join(s.folderOf(manager), shelf, name), nil
}

// admit makes room for a file of a query that is still running.
func (s *spool) admit(manager runtime.ID, shelf, name string) (string, error) {
	path, err := s.path(manager, shelf, name)
	if err != nil {
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queries[manager] == nil {
		s.watch(manager, false)
	}
	if s.queries[manager].ended {
		return "", errEnded
	}
	return path, os.MkdirAll(filepath.Dir(path), 0o700)
}

// watch ties a query's files to its manager, so that none outlives its use
// whatever becomes of the asker.
func (s *spool) watch(manager runtime.ID, restarted bool) {
	f := &folder{stop: make(chan struct{})}
	s.queries[manager] = f
	s.host.Go(func(ctx context.Context) {
		values, err := s.host.Wait(ctx, manager)
		if !hasEnded(err) {
			return
		}
		s.mu.Lock()
		f.ended = true
		s.mu.Unlock()
		if err == nil {
			a, _ := returnedAnswer(values)
			switch {
			case a.Merged:
				s.remove(filepath.Join(s.folderOf(manager), findings))
			case restarted && len(a.Results) > 0:
				s.host.Forget(manager) // its asker went down with this host
			}
			s.awaitOblivion(ctx, manager, f.stop)
		}
		if ctx.Err() == nil {
			s.release(manager)
		}
	})
}

// hasEnded tells the end of an agent from the end of the wait for it, as when this host stops.
func hasEnded(waited error) bool {
	return waited == nil || errors.As(waited, new(*runtime.AgentError)) ||
		errors.Is(waited, runtime.ErrUnknownAgent) || errors.Is(waited, transport.ErrRevoked)
}

func (s *spool) awaitOblivion(ctx context.Context, manager runtime.ID, stop <-chan struct{}) {
	for waited := time.Duration(0); ; {
		pause := min(max(waited/10, 50*time.Millisecond), time.Hour)
		waited += pause
		select {
		case <-time.After(pause):
		case <-stop:
			return
		case <-ctx.Done():
			return
		}
		for _, err := range s.host.Logs(ctx, manager) {
			if errors.Is(err, runtime.ErrUnknownAgent) {
				return
			}
			break
		}
	}
}

// release removes a query's files.
func (s *spool) release(manager runtime.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.queries[manager]; f != nil {
		delete(s.queries, manager)
		close(f.stop)
		s.remove(s.folderOf(manager))
	}
}

func (s *spool) remove(path string) {
	if err := os.RemoveAll(path); err != nil {
		s.host.Log().Warn("cannot remove a query's batches", "error", err)
	}
}

// open reads a site's batch at the manager's host.
func (s *spool) open(manager runtime.ID, p parcel) (io.ReadCloser, error) {
	if p.Name == "" {
		return io.NopCloser(bytes.NewReader(p.Inline)), nil
	}
	path, err := s.path(manager, findings, p.Name)
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

// keep puts a finished draft among the files of a query managed here.
func (s *spool) keep(manager runtime.ID, shelf string, d *draft, durable bool) (parcel, error) {
	p := d.parcel()
	if p.Name == "" {
		return p, nil
	}
	path, err := s.admit(manager, shelf, p.Name)
	if err != nil {
		return p, err
	}
	return p, settle(d.file, path, durable)
}

// settle closes a complete file and gives it its name.
func settle(file *os.File, path string, durable bool) error {
	if durable {
		if err := file.Sync(); err != nil {
			return err
		}
	}
	if err := file.Close(); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// draft is a batch being written: in memory up to a limit, then in a file.
type draft struct {
	dir    string
	limit  int
	memory []byte
	file   *os.File
	hash   hash.Hash
	size   int64
}

func (s *spool) draft(inlineLimit int) *draft { return &draft{dir: s.dir, limit: inlineLimit} }

func (d *draft) Write(data []byte) (n int, err error) {
	d.size += int64(len(data))
	if d.file == nil {
		if d.size <= int64(d.limit) {
			d.memory = append(d.memory, data...)
			return len(data), nil
		}
		if d.file, err = os.CreateTemp(d.dir, "draft-"); err != nil {
			return 0, err
		}
		d.hash = sha256.New()
		if _, err := io.MultiWriter(d.hash, d.file).Write(d.memory); err != nil {
			return 0, err
		}
	}
	return io.MultiWriter(d.hash, d.file).Write(data)
}

func (d *draft) parcel() parcel {
	if d.file == nil {
		return parcel{Inline: d.memory, Size: d.size}
	}
	return parcel{Name: nameOf(d.hash), Size: d.size}
}

func nameOf(h hash.Hash) string { return hex.EncodeToString(h.Sum(nil))[:nameLength] }

// discard removes the file, unless it was kept.
func (d *draft) discard() {
	if d.file != nil {
		_ = d.file.Close()
		_ = os.Remove(d.file.Name())
	}
}
