package sitedb

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ncruces/go-sqlite3"
)

// stamp identifies a state of a SQLite file that has no write-ahead log.
type stamp struct {
	counter  uint32 // of commits; WAL mode does not keep it
	size     int64
	modified int64
	wal      bool
}

func readStamp(path string) (stamp, error) {
	file, err := os.Open(path)
	if err != nil {
		return stamp{}, err
	}
	defer func() { _ = file.Close() }()
	var header [28]byte
	if _, err := file.ReadAt(header[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return stamp{}, err
	}
	info, err := file.Stat()
	if err != nil {
		return stamp{}, err
	}
	return stamp{binary.BigEndian.Uint32(header[24:]), info.Size(), info.ModTime().UnixNano(), header[18] == 2}, nil
}

// settled reports whether the next write is sure to change the stamp. Without a
// counter, that takes a time older than the coarsest file system's clock tick.
func (s stamp) settled() bool {
	return !s.wal || time.Since(time.Unix(0, s.modified)) > 2*time.Second
}

// glimpse is a read of a file without a lock: in rollback mode a reader's lock
// fails any writer that does not wait for it. What was read is good if it holds.
type glimpse struct {
	file  *os.File
	stamp stamp
}

// startGlimpse returns nil while a commit is under way.
func startGlimpse(path string) *glimpse {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	s, err := readStamp(path)
	if err != nil || !atRest(file, s) {
		_ = file.Close()
		return nil
	}
	return &glimpse{file, s}
}

// holds reports whether no commit has overlapped the glimpse so far. One that
// did is either still under way or has changed the stamp.
func (g *glimpse) holds() bool {
	if !atRest(g.file, g.stamp) {
		return false
	}
	now, err := readStamp(g.file.Name())
	return err == nil && now == g.stamp
}

func (g *glimpse) close() {
	if g != nil {
		_ = g.file.Close()
	}
}

const (
	// A file this small is copied faster than a query could be run again.
	smallFile = 8 << 20
	// conflictMemory is how long after a failed glimpse queries read a copy.
	conflictMemory = 10 * time.Second
)

// replica is a private copy of such a file, for reads that must not be cut short.
type replica struct {
	source, parent string
	lastConflict   atomic.Pointer[time.Time]

	mu       sync.Mutex
	dir      string
	path     string
	count    int
	stamp    stamp
	identity os.FileInfo
	trusted  bool // the stamp had settled when the copy was made
}

func (r *replica) noteConflict() { r.lastConflict.Store(new(time.Now())) }

// tryGlimpse returns nil if the copy is the better way to read.
func (r *replica) tryGlimpse() *glimpse {
	if last := r.lastConflict.Load(); last != nil && time.Since(*last) < conflictMemory {
		return nil
	}
	g := startGlimpse(r.source)
	if g != nil && (g.stamp.size <= smallFile || !g.stamp.settled()) {
		g.close()
		return nil
	}
	return g
}

// current returns the path of an up-to-date copy, which exists until release.
func (r *replica) current(ctx context.Context) (path string, release func(), err error) {
	r.mu.Lock()
	if err := r.refresh(ctx); err != nil {
		r.mu.Unlock()
		return "", nil, err
	}
	return r.path, r.mu.Unlock, nil
}

func (r *replica) refresh(ctx context.Context) error {
	identity, err := os.Stat(r.source)
	if err != nil {
		return err
	}
	now, err := readStamp(r.source)
	if err != nil || r.trusted && now == r.stamp && os.SameFile(identity, r.identity) && exists(r.path) {
		return err
	}
	if err := r.makeDir(); err != nil {
		return err
	}
	_ = os.Remove(r.path) // its readers keep it open
	r.count++
	r.path, r.identity, r.trusted = filepath.Join(r.dir, strconv.Itoa(r.count)), identity, false

	for start := time.Now(); canSeeLocks && time.Since(start) < lockPatience/2; time.Sleep(200 * time.Microsecond) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if g := startGlimpse(r.source); g != nil {
			settled := g.stamp.settled()
			err := r.copy(g.file, g.holds)
			if g.close(); !errors.Is(err, errChanged) {
				r.stamp, r.trusted = g.stamp, settled && err == nil
				return err
			}
		}
	}
	if canSeeLocks && ctx.Value(yielding{}) != nil {
		return fmt.Errorf("%w: it is being written without pause", ErrLocked)
	}
	return r.copyLocked(ctx)
}

type yielding struct{}

// Yielding is for reads that nobody waits for. They give ErrLocked rather than
// lock a file in rollback mode to copy it.
func Yielding(ctx context.Context) context.Context { return context.WithValue(ctx, yielding{}, true) }

func (r *replica) makeDir() (err error) {
	if exists(r.dir) {
		return nil
	}
	pattern := "sojourn-replica-*"
	if exists(r.parent) {
		// Those of a crashed process, for this file alone.
		pattern = fmt.Sprintf("replica-%08x-*", crc32.ChecksumIEEE([]byte(r.source)))
		stale, _ := fs.Glob(os.DirFS(r.parent), pattern)
		for _, name := range stale {
			_ = os.RemoveAll(filepath.Join(r.parent, name))
		}
		r.dir, err = os.MkdirTemp(r.parent, pattern)
	} else {
		r.dir, err = os.MkdirTemp("", pattern)
	}
	return err
}

// copy gives errChanged as soon as the file is no longer good.
func (r *replica) copy(from *os.File, good func() bool) error {
	to, err := os.Create(r.path)
	if err != nil {
		return err
	}
	for err == nil {
		if _, err = io.CopyN(to, from, smallFile); !good() {
			err = errChanged
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return cmp.Or(err, to.Close())
}

// The bytes on which SQLite takes its locks.
const (
	reservedByte = 0x40000001
	sharedByte   = 0x40000002
)

// atRest reports whether the file alone holds exactly what is committed.
func atRest(file *os.File, s stamp) bool {
	if s.wal {
		return !exists(file.Name() + "-wal")
	}
	if writeLocked(file, sharedByte) {
		return false
	}
	journal, err := os.Open(file.Name() + "-journal")
	if err != nil {
		return errors.Is(err, os.ErrNotExist)
	}
	defer func() { _ = journal.Close() }()
	var first [1]byte
	_, _ = journal.Read(first[:])
	return first[0] == 0 || writeLocked(file, reservedByte) // else its writer crashed
}

// copyLocked is the last resort, for a file that is written without pause.
func (r *replica) copyLocked(ctx context.Context) error {
	c, err := openSQLite(fileURI(r.source, "mode=ro"), "")
	if err != nil {
		return err
	}
	defer func() { _ = c.Close() }()
	c.SetInterrupt(ctx)
	if err := c.Exec("BEGIN; PRAGMA schema_version"); err != nil {
		return explainIn(ctx, err)
	}
	if r.stamp, err = readStamp(r.source); err != nil {
		return err
	}
	if r.stamp.wal { // its log has appeared meanwhile
		_ = os.Remove(r.path)
		return copyPages(ctx, c, r.path)
	}
	from, err := os.Open(r.source)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	err = r.copy(from, func() bool { return true })
	r.trusted = err == nil
	return err
}

// copyPages copies a database, as the connection's open transaction sees it, to a file.
func copyPages(ctx context.Context, c *sqlite3.Conn, path string) error {
	backup, err := c.BackupInit("main", fileURI(path, "mode=rwc"))
	if err != nil {
		return Explain(err)
	}
	for done := false; !done && err == nil; {
		if done, err = backup.Step(4096); err == nil {
			err = ctx.Err()
		}
	}
	if closeErr := backup.Close(); err == nil {
		err = closeErr
	}
	return explainIn(ctx, err)
}

func (r *replica) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dir != "" {
		_ = os.RemoveAll(r.dir)
	}
}
