package journal

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

// A batch too big for one Badger transaction is first written to this file, followed by its
// CRC-32, and then applied in pieces. After a crash in between, opening the disk applies it again.
const redoFile = "REDO"

type redoLog struct{ *os.File }

func (r redoLog) write(batch Batch) error {
	data := wire.Marshal(batch)
	_, err := r.WriteAt(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)), 0)
	return errors.Join(err, r.Sync())
}

// read returns nothing for a log that was cut short, since none of that was applied.
func (r redoLog) read() (Batch, error) {
	data, err := io.ReadAll(r)
	end := len(data) - crc32.Size
	if err != nil || end <= 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return nil, err
	}
	return wire.Unmarshal[Batch](data[:end])
}

func (r redoLog) clear() error { return errors.Join(r.Truncate(0), r.Sync()) }

func (b *Badger) commitWithRedo(batch Batch) error {
	if err := b.redo.write(batch); err != nil {
		return err
	}
	if err := b.commitInPieces(batch); err != nil {
		return err
	}
	return b.redo.clear()
}

func (b *Badger) finishRedo() error {
	if info, err := b.redo.Stat(); err != nil || info.Size() == 0 {
		return err
	}
	batch, err := b.redo.read()
	if err == nil {
		err = b.commitInPieces(batch)
	}
	if err != nil {
		return err
	}
	return b.redo.clear()
}
