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

type redoEntry struct {
	Key, Value []byte
	Deleted    bool
}

// logRedo returns the batch that removes the log.
func (b *Badger) logRedo(batch Batch) (Batch, error) {
	entries := make([]redoEntry, 0, len(batch))
	for key, value := range batch {
		entries = append(entries, redoEntry{[]byte(key), value, value == nil})
	}
	log, removal := Batch{}, Batch{}
	for part := range slices.Chunk(s2.Encode(nil, wire.Marshal(entries)), redoPartSize) {
		key := fmt.Sprintf("%s%08x", redoPrefix, len(log))
		log[key], removal[key] = part, nil
	}
	return removal, b.commit(log)
}

func (b *Badger) applyRedo(batch, removal Batch) error {
	pieces := b.db.NewWriteBatchAt(b.version.Load() + 1)
	defer pieces.Cancel()
	if err := apply(pieces, batch); err != nil {
		return err
	}
	if err := pieces.Flush(); err != nil {
		return err
	}
	b.version.Add(1)
	return b.commit(removal)
}

func (b *Badger) finishRedo() error {
	var log []byte
	removal := Batch{}
	for key, part := range New(b).Scan(redoPrefix, "") {
		log, removal[key] = append(log, part...), nil
	}
	if err := b.Err(); err != nil || len(removal) == 0 {
		return err
	}
	var entries []redoEntry
	log, err := s2.Decode(nil, log)
	if err == nil {
		entries, err = wire.Unmarshal[[]redoEntry](log)
	}
	if err != nil {
		return fmt.Errorf("the journal's redo log is damaged: %w", err)
	}
	batch := make(Batch, len(entries))
	for _, e := range entries {
		if e.Deleted {
			batch[string(e.Key)] = nil
		} else {
			batch[string(e.Key)] = append([]byte{}, e.Value...)
		}
	}
	return b.applyRedo(batch, removal)
}
