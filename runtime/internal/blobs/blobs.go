// Package blobs keeps large snapshots as files named by their SHA-256.
package blobs

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
)

const partSuffix = ".part"

// Store implements core.Blobs.
type Store struct {
	dir       string
	receiving sync.Map // of core.BlobID
	removals  sync.WaitGroup
}

// Open creates dir if need be.
func Open(dir string) (*Store, error) { return &Store{dir: dir}, os.MkdirAll(dir, 0o700) }

// Close waits for the space of removed blobs to be freed.
func (s *Store) Close() { s.removals.Wait() }

// Path is the file of a blob.
func (s *Store) Path(id core.BlobID) string { return filepath.Join(s.dir, hex.EncodeToString(id[:])) }

// Put implements core.Blobs.
func (s *Store) Put(data []byte) (core.BlobID, error) {
	// Hashing takes about as long as writing, and needs no disk.
	hashed := make(chan core.BlobID, 1)
	go func() { hashed <- sha256.Sum256(data) }()
	file, err := os.CreateTemp(s.dir, "*"+partSuffix)
	if err != nil {
		return core.BlobID{}, err
	}
	if _, err = file.Write(data); err == nil {
		err = file.Sync()
	}
	id := <-hashed
	if err = errors.Join(err, file.Close()); err != nil {
		return id, errors.Join(err, os.Remove(file.Name()))
	}
	return id, s.install(file.Name(), id)
}

func (s *Store) install(from string, id core.BlobID) error {
	if err := os.Rename(from, s.Path(id)); err != nil || runtime.GOOS == "windows" {
		return err
	}
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Get implements core.Blobs.
func (s *Store) Get(id core.BlobID) ([]byte, error) {
	data, err := os.ReadFile(s.Path(id))
	if err == nil && sha256.Sum256(data) != id {
		err = fmt.Errorf("%s is damaged", s.Path(id))
	}
	return data, err
}

// Has implements core.Blobs.
func (s *Store) Has(id core.BlobID) bool {
	_, err := os.Stat(s.Path(id))
	return err == nil
}

// Remove implements core.Blobs. What it fails to remove, Sweep does.
func (s *Store) Remove(id core.BlobID) {
	// Freeing a large file takes milliseconds, and the caller holds the host's mutex.
	doomed := s.Path(id) + ".gone"
	if os.Rename(s.Path(id), doomed) == nil {
		s.removals.Go(func() { _ = os.Remove(doomed) })
	}
}

// Receive stores a blob that comes from a peer. It calls from with the number
// of bytes that earlier attempts have left, and reads the rest from the result.
func (s *Store) Receive(id core.BlobID, size int64, from func(offset int64) (io.Reader, error)) error {
	if _, busy := s.receiving.LoadOrStore(id, true); busy {
		return errors.New("an earlier attempt has not ended yet")
	}
	defer s.receiving.Delete(id)
	if s.Has(id) {
		_, err := from(size)
		return err
	}
	part := s.Path(id) + partSuffix
	file, err := os.OpenFile(part, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	sum, err := appendRest(file, size, from)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	if sum != id {
		return errors.Join(errors.New("the blob does not match its hash"), os.Remove(part))
	}
	return s.install(part, id)
}

func appendRest(file *os.File, size int64, from func(int64) (io.Reader, error)) (sum core.BlobID, err error) {
	hash := sha256.New()
	have, err := io.Copy(hash, io.LimitReader(file, size))
	if err != nil {
		return sum, err
	}
	rest, err := from(have)
	if err != nil {
		return sum, err
	}
	got, err := io.CopyBuffer(io.MultiWriter(file, hash), io.LimitReader(rest, size-have), make([]byte, 256<<10))
	if err == nil && have+got < size {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return sum, err
	}
	return core.BlobID(hash.Sum(nil)), file.Sync()
}

// Sweep removes the files that are older than age and not in use: what crashes and abandoned transfers left.
func (s *Store) Sweep(age time.Duration, used func(core.BlobID) bool) error {
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		name, _ := hex.DecodeString(entry.Name())
		if len(entry.Name()) == 2*sha256.Size && len(name) == sha256.Size && used(core.BlobID(name)) {
			continue
		}
		if info, statErr := entry.Info(); statErr == nil && time.Since(info.ModTime()) > age {
			err = errors.Join(err, os.Remove(filepath.Join(s.dir, entry.Name())))
		}
	}
	return err
}
