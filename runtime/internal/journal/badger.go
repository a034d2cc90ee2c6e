package journal

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
)

// Badger is the Disk of a real host.
//
// It runs Badger in managed mode: there is one writer, so we can number the
// versions ourselves, and readers then never wait for a commit's sync.
type Badger struct {
	db      *badger.DB
	version atomic.Uint64
	failure atomic.Pointer[error]
}

// OpenBadger opens or creates the database in dir. The caller must hold the host's lock.
func OpenBadger(dir string) (*Badger, error) {
	if err := removeEmptyLogs(dir); err != nil {
		return nil, err
	}
	db, err := badger.OpenManaged(badger.DefaultOptions(dir).
		WithLogger(nil).WithMetricsEnabled(false).
		WithSyncWrites(true).WithDetectConflicts(false).
		WithMemTableSize(8 << 20).WithNumMemtables(2).WithNumCompactors(2).
		WithBaseLevelSize(16 << 20).WithBaseTableSize(4 << 20).
		WithValueThreshold(64 << 10).WithValueLogFileSize(64 << 20).
		WithCompression(options.None).WithBlockCacheSize(0).
		WithVerifyValueChecksum(true).WithChecksumVerificationMode(options.OnBlockRead))
	if err != nil {
		return nil, fmt.Errorf("opening the journal in %s: %w", dir, err)
	}
	b := &Badger{db: db}
	b.version.Store(db.MaxVersion())
	if err := b.finishRedo(); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return b, nil
}

// removeEmptyLogs deletes files that a crash left between creating and sizing
// them. They hold nothing, and Badger refuses to open with one present.
func removeEmptyLogs(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, e := range entries {
		if ext := filepath.Ext(e.Name()); ext != ".mem" && ext != ".vlog" {
			continue
		}
		if info, statErr := e.Info(); statErr == nil && info.Size() == 0 {
			err = errors.Join(err, os.Remove(filepath.Join(dir, e.Name())))
		}
	}
	return err
}

// Close flushes and releases the database.
func (b *Badger) Close() error { return b.db.Close() }

// Tidy reclaims the space of large values that were deleted.
func (b *Badger) Tidy() {
	for b.db.RunValueLogGC(0.5) == nil {
	}
}

// Err reports the first failed read.
func (b *Badger) Err() error {
	if failure := b.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (b *Badger) readFailed(err error) {
	err = fmt.Errorf("reading the journal: %w", err)
	b.failure.CompareAndSwap(nil, &err)
}

// Get implements Disk.
func (b *Badger) Get(key string) ([]byte, bool) {
	txn := b.db.NewTransactionAt(math.MaxUint64, false)
	defer txn.Discard()
	item, err := txn.Get([]byte(key))
	if errors.Is(err, badger.ErrKeyNotFound) {
		return nil, false
	}
	if err != nil {
		b.readFailed(err)
		return nil, false
	}
	return b.valueOf(item)
}

func (b *Badger) valueOf(item *badger.Item) ([]byte, bool) {
	value, err := item.ValueCopy([]byte{})
	if err != nil {
		b.readFailed(err)
	}
	return value, err == nil
}

// Cursor implements Disk.
func (b *Badger) Cursor(prefix, from string) Cursor {
	txn := b.db.NewTransactionAt(b.version.Load(), false)
	return &badgerCursor{
		disk: b, txn: txn, from: []byte(from),
		it: txn.NewIterator(badger.IteratorOptions{Prefix: []byte(prefix)}),
	}
}

type badgerCursor struct {
	disk    *Badger
	txn     *badger.Txn
	it      *badger.Iterator
	from    []byte
	started bool
}

func (c *badgerCursor) Next() (string, []byte, bool) {
	if c.started {
		c.it.Next()
	} else {
		c.it.Seek(c.from)
		c.started = true
	}
	if !c.it.Valid() {
		return "", nil, false
	}
	value, ok := c.disk.valueOf(c.it.Item())
	return string(c.it.Item().Key()), value, ok
}

func (c *badgerCursor) Close() {
	c.it.Close()
	c.txn.Discard()
}

// Write implements Disk.
func (b *Badger) Write(batch Batch) error {
	if err := b.Err(); err != nil {
		return err
	}
	// A cursor made during this write reads the version before it.
	b.db.SetDiscardTs(b.version.Load())
	err := b.commit(batch)
	if !errors.Is(err, badger.ErrTxnTooBig) {
		return err
	}
	parts, err := b.logRedo(batch)
	if err != nil {
		return err
	}
	return b.applyRedo(batch, parts)
}

func (b *Badger) commit(batch Batch) error {
	version := b.version.Load()
	txn := b.db.NewTransactionAt(version, true)
	defer txn.Discard()
	if err := apply(txn, batch); err != nil {
		return err
	}
	if err := txn.CommitAt(version+1, nil); err != nil {
		return err
	}
	b.version.Add(1)
	return nil
}

type setter interface {
	Set(key, value []byte) error
	Delete(key []byte) error
}

func apply(to setter, batch Batch) (err error) {
	for _, e := range batch {
		if e.Value == nil {
			err = to.Delete([]byte(e.Key))
		} else {
			err = to.Set([]byte(e.Key), e.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
