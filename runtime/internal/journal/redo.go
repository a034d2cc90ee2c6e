package journal

import (
	"fmt"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

// A batch too big for one Badger transaction is first committed compressed, as a few
// large values, which cost a transaction only their pointers, and then applied
// in pieces. After a crash in between, opening the disk applies it again.
const (
	redoPrefix   = "\x00redo/"
	redoPartSize = 8 << 20
)

// logRedo returns the batch that removes the log.
func (b *Badger) logRedo(batch Batch) (removal Batch, _ error) {
	var log Batch
	for part := range slices.Chunk(s2.Encode(nil, wire.Marshal(batch)), redoPartSize) {
		key := fmt.Sprintf("%s%08x", redoPrefix, len(log))
		log, removal = append(log, Entry{key, part}), append(removal, Entry{Key: key})
	}
	return removal, b.commit(log)
}

func (b *Badger) applyRedo(batch, removal Batch) error {
	if err := b.WriteInPieces(batch); err != nil {
		return err
	}
	return b.commit(removal)
}

// WriteInPieces is Write for a batch of which a crash may leave a part.
func (b *Badger) WriteInPieces(batch Batch) error {
	pieces := b.db.NewWriteBatchAt(b.version.Load() + 1)
	defer pieces.Cancel()
	if err := apply(pieces, batch); err != nil {
		return err
	}
	if err := pieces.Flush(); err != nil {
		return err
	}
	b.version.Add(1)
	return nil
}

func (b *Badger) finishRedo() error {
	var log []byte
	var removal Batch
	for key, part := range New(b).Scan(redoPrefix, "") {
		log, removal = append(log, part...), append(removal, Entry{Key: key})
	}
	if err := b.Err(); err != nil || len(removal) == 0 {
		return err
	}
	var batch Batch
	log, err := s2.Decode(nil, log)
	if err == nil {
		batch, err = wire.Unmarshal[Batch](log)
	}
	if err != nil {
		return fmt.Errorf("the journal's redo log is damaged: %w", err)
	}
	return b.applyRedo(batch, removal)
}
