package runtime

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"github.com/klauspost/compress/zstd"

	"github.com/sojourn-agents/sojourn/runtime/internal/journal"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// A backup is a tar archive compressed with zstd. Its first member is the mark
// and its last is "end". Between them are the host's files under their own
// names, and the journal in parts, each a list of entries.
const (
	backupMark     = "sojourn-backup-1"
	backupEnd      = "end"
	backupPartSize = 1 << 20
	// ConfigFile is where hostd keeps a host's settings. Backups include it.
	ConfigFile = "hostd.toml"
)

func plainFiles() []string { return append([]string{ConfigFile}, transport.StateFiles...) }

// Backup writes the host's state, with its private key and the embedded database, while it serves.
func (h *Host) Backup(ctx context.Context, w io.Writer) error {
	compressor, err := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(compressor)
	if err := h.backUp(ctx, archive); err != nil {
		return err
	}
	return errors.Join(archive.Close(), compressor.Close())
}

func (h *Host) backUp(ctx context.Context, archive *tar.Writer) error {
	if err := addBytes(archive, backupMark, nil); err != nil {
		return err
	}
	for _, name := range plainFiles() {
		if err := addFile(archive, name, filepath.Join(h.dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// The journal comes first. A write that it still intends is then either
	// missing from the database's copy or recorded there, and is made once.
	if err := h.backUpJournal(ctx, archive); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(h.dir, "backup-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	copied := filepath.Join(scratch, sitedb.EmbeddedFile)
	if err = h.site.Backup(ctx, copied); err == nil {
		err = addFile(archive, sitedb.EmbeddedFile, copied)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return addBytes(archive, backupEnd, nil)
}

func (h *Host) backUpJournal(ctx context.Context, archive *tar.Writer) error {
	cursor, blobs, unpin, err := h.core.Dump()
	if err != nil {
		return err
	}
	defer unpin()
	defer cursor.Close()
	for part, more := 0, true; more; part++ {
		var entries journal.Batch
		for size := 0; size < backupPartSize; {
			var key string
			var value []byte
			if key, value, more = cursor.Next(); !more {
				break
			}
			entries, size = append(entries, journal.Entry{Key: key, Value: value}), size+len(key)+len(value)
		}
		err := addBytes(archive, path.Join(journalDir, strconv.Itoa(part)), wire.Marshal(entries))
		if err = errors.Join(err, ctx.Err(), h.disk.Err()); err != nil {
			return err
		}
	}
	for _, id := range blobs {
		file := h.blobs.Path(id)
		if err := addFile(archive, path.Join(blobDir, filepath.Base(file)), file); err != nil {
			return err
		}
	}
	return nil
}

func addBytes(archive *tar.Writer, name string, data []byte) error {
	return addMember(archive, name, int64(len(data)), bytes.NewReader(data))
}

func addFile(archive *tar.Writer, name, from string) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return addMember(archive, name, info.Size(), file)
}

func addMember(archive *tar.Writer, name string, size int64, content io.Reader) error {
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600}); err != nil {
		return err
	}
	_, err := io.CopyN(archive, content, size)
	return err
}
