package runtime

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/runtime/internal/journal"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// Restore puts a backup in place of the host in dir, if there is one. What it
// replaces is moved to a folder in dir named replaced-*. The host then meets no
// peer and runs no agent until Recover.
func Restore(dir string, backup io.Reader) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	unlock, err := lockDir(dir)
	if err != nil {
		return err
	}
	defer func() { _ = unlock() }()
	unpacked, err := os.MkdirTemp(dir, "restoring-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(unpacked) }()
	if err := unpack(unpacked, backup); err != nil {
		return fmt.Errorf("this is not a whole backup of a host, and nothing was changed: %w", err)
	}
	return swapIn(dir, unpacked)
}

func unpack(dir string, backup io.Reader) (err error) {
	decompressor, err := zstd.NewReader(bufio.NewReader(backup), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decompressor.Close()
	archive := tar.NewReader(decompressor)
	if first, err := archive.Next(); err != nil {
		return err
	} else if first.Name != backupMark {
		return fmt.Errorf("it starts with %.40q and not %q", first.Name, backupMark)
	}
	disk, err := journal.OpenBadger(filepath.Join(dir, journalDir))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, disk.Close()) }()
	for {
		member, err := archive.Next()
		if err != nil {
			return err
		}
		if member.Name == backupEnd {
			break
		}
		if err := unpackMember(dir, disk, member.Name, archive); err != nil {
			return err
		}
	}
	// The checksum is at the very end.
	if _, err := io.Copy(io.Discard, decompressor); err != nil {
		return err
	}
	self, err := transport.Identify(dir)
	if err != nil {
		return err
	}
	return core.MarkRestored(disk, self.Name)
}

func unpackMember(dir string, disk *journal.Badger, name string, content io.Reader) error {
	folder := path.Dir(name)
	if folder == journalDir {
		return unpackJournalPart(disk, content)
	}
	if !filepath.IsLocal(name) || folder != blobDir && name != sitedb.EmbeddedFile && !slices.Contains(plainFiles(), name) {
		return fmt.Errorf("it holds a file %.60q", name)
	}
	if err := os.MkdirAll(filepath.Join(dir, folder), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}

func unpackJournalPart(disk *journal.Badger, content io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(content, maxFrame))
	if err != nil {
		return err
	}
	batch, err := wire.Unmarshal[journal.Batch](data)
	if err != nil {
		return err
	}
	return disk.WriteInPieces(batch)
}

// swapIn moves the identity out first and in last, so that a restore cut short leaves no host that would start.
func swapIn(dir, unpacked string) error {
	aside, err := os.MkdirTemp(dir, "replaced-")
	if err != nil {
		return err
	}
	db := sitedb.EmbeddedFile
	names := append([]string{journalDir, blobDir, db, db + "-wal", db + "-shm"}, plainFiles()...)
	backwards := slices.Clone(names)
	slices.Reverse(backwards)
	if err := moveAll(backwards, dir, aside); err != nil {
		return err
	}
	_ = os.Remove(aside) // if it is empty
	return moveAll(names, unpacked, dir)
}

func moveAll(names []string, from, to string) error {
	for _, name := range names {
		if err := os.Rename(filepath.Join(from, name), filepath.Join(to, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
