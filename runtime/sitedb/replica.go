package sitedb

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"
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

// replica is a private copy of a file that its application must find unlocked: in
// rollback mode a reader's lock fails any writer that does not wait for it.
type replica struct {
	mu       sync.Mutex
	dir      string
	path     string
	count    int
	stamp    stamp
	identity os.FileInfo
	trusted  bool // the stamp had settled when the copy was made
}

// current returns the path of an up-to-date copy, which exists until release.
func (r *replica) current(ctx context.Context, source string) (path string, release func(), err error) {
	r.mu.Lock()
	if err := r.refresh(ctx, source); err != nil {
		r.mu.Unlock()
		return "", nil, err
	}
	return r.path, r.mu.Unlock, nil
}

func (r *replica) refresh(ctx context.Context, source string) error {
	identity, err := os.Stat(source)
	if err != nil {
		return err
	}
	now, err := readStamp(source)
	if err != nil || r.trusted && now == r.stamp && os.SameFile(identity, r.identity) && exists(r.path) {
		return err
	}
	if !exists(r.dir) {
		if r.dir, err = os.MkdirTemp("", "sojourn-replica-"); err != nil {
			return err
		}
	}
	_ = os.Remove(r.path) // its readers keep it open
	r.count++
	r.path, r.identity, r.trusted = filepath.Join(r.dir, strconv.Itoa(r.count)), identity, false

	for start := time.Now(); canSeeLocks && time.Since(start) < lockPatience/2; time.Sleep(200 * time.Microsecond) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if done, err := r.copyUnlocked(source); done || err != nil {
			return err
		}
	}
	return r.copyLocked(ctx, source)
}

// copyUnlocked copies the file without a lock, and reports whether no commit
// overlapped the copy.
func (r *replica) copyUnlocked(source string) (bool, error) {
	from, err := os.Open(source)
	if err != nil {
		return false, err
	}
	defer func() { _ = from.Close() }()
	before, err := readStamp(source)
	if err != nil || !atRest(from, before) {
		return false, err
	}
	settled := before.settled()
	to, err := os.Create(r.path)
	if err != nil {
		return false, err
	}
	_, err = io.Copy(to, from)
	if err = errors.Join(err, to.Close()); err != nil || !atRest(from, before) {
		return false, err
	}
	after, err := readStamp(source)
	if err != nil || after != before {
		return false, err
	}
	r.stamp, r.trusted = before, settled
	return true, nil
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
func (r *replica) copyLocked(ctx context.Context, source string) error {
	c, err := openSQLite(fileURI(source, "mode=ro"), "")
	if err != nil {
		return err
	}
	defer func() { _ = c.Close() }()
	c.SetInterrupt(ctx)
	if err := c.Exec("BEGIN; PRAGMA schema_version"); err != nil {
		return explainIn(ctx, err)
	}
	if r.stamp, err = readStamp(source); err != nil {
		return err
	}
	_ = os.Remove(r.path)
	err = copyPages(ctx, c, r.path)
	r.trusted = err == nil && !r.stamp.wal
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
