package journal

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
)

// Badger is the Disk of a real host.
//
// It runs Badger in managed mode: there is one writer, so we can number the
// versions ourselves, and readers then never wait for a commit's sync.
type Badger struct {
	db         *badger.DB
	redo       redoLog
	extraParts map[string]int // the writer's
	failure    atomic.Pointer[error]

	mu      sync.Mutex
	version uint64   // of the last commit; the writer reads it without the mutex
	reading []uint64 // the versions that readers need, in order
}

// OpenBadger opens or creates the database in dir. The caller must hold the host's lock.
func OpenBadger(dir string) (*Badger, error) {
	if err := errors.Join(os.MkdirAll(dir, 0o700), removeEmptyLogs(dir)); err != nil {
		return nil, err
	}
	// Badger syncs the directory as it opens, which makes this file's name durable.
	redo, err := os.OpenFile(filepath.Join(dir, redoFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	db, err := badger.OpenManaged(badger.DefaultOptions(dir).
		WithLogger(nil).WithMetricsEnabled(false).
		WithSyncWrites(true).WithDetectConflicts(false).
		WithMemTableSize(8 << 20).WithNumMemtables(2).WithNumCompactors(2).WithNumLevelZeroTables(2).
		WithBaseLevelSize(16 << 20).WithBaseTableSize(4 << 20).
		WithValueThreshold(2 * partSize).WithValueLogFileSize(1 << 20).
		WithCompression(options.None).WithBlockCacheSize(0).
		WithChecksumVerificationMode(options.OnBlockRead))
	if err != nil {
		return nil, errors.Join(fmt.Errorf("opening the journal in %s: %w", dir, err), redo.Close())
	}
	b := &Badger{db: db, redo: redoLog{redo}, extraParts: map[string]int{}, version: db.MaxVersion()}
	if err := b.finishRedo(); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.countParts()
	return b, nil
}

// removeEmptyLogs deletes files that a crash left between creating and sizing
// them. They hold nothing, and Badger refuses to open with one present.
func removeEmptyLogs(dir string) error {
	entries, err := os.ReadDir(dir)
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
func (b *Badger) Close() error { return errors.Join(b.db.Close(), b.redo.Close()) }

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
	item := b.find(txn, key)
	if item != nil && item.ValueSize() >= partSize {
		// Its parts must all come from one commit.
		txn = b.snapshot()
		defer b.release(txn)
		item = b.find(txn, key)
	}
	if item == nil {
		return nil, false
	}
	return b.whole(txn, item)
}

func (b *Badger) find(txn *badger.Txn, key string) *badger.Item {
	item, err := txn.Get([]byte(key))
	if err != nil && !errors.Is(err, badger.ErrKeyNotFound) {
		b.readFailed(err)
	}
	return item
}

// snapshot reads the last commit, which compactions keep until release.
func (b *Badger) snapshot() *badger.Txn {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reading = append(b.reading, b.version)
	return b.db.NewTransactionAt(b.version, false)
}

func (b *Badger) release(txn *badger.Txn) {
	txn.Discard()
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.Index(b.reading, txn.ReadTs())
	b.reading = slices.Delete(b.reading, i, i+1)
}

func (b *Badger) committed() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.version++
	if len(b.reading) > 0 {
		b.db.SetDiscardTs(b.reading[0])
	} else {
		b.db.SetDiscardTs(b.version)
	}
}

// Cursor implements Disk.
func (b *Badger) Cursor(prefix, from string) Cursor {
	txn := b.snapshot()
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
	value, ok := c.disk.whole(c.txn, c.it.Item())
	return string(c.it.Item().Key()), value, ok
}

func (c *badgerCursor) Close() {
	c.it.Close()
	c.disk.release(c.txn)
}

// Write implements Disk.
func (b *Badger) Write(batch Batch) error {
	if err := b.Err(); err != nil {
		return err
	}
	batch = b.inParts(batch)
	if err := b.commit(batch); !errors.Is(err, badger.ErrTxnTooBig) {
		return err
	}
	return b.commitWithRedo(batch)
}

// WriteInPieces is Write for a batch of which a crash may leave a part.
func (b *Badger) WriteInPieces(batch Batch) error { return b.commitInPieces(b.inParts(batch)) }

func (b *Badger) commit(batch Batch) error {
	txn := b.db.NewTransactionAt(b.version, true)
	defer txn.Discard()
	if err := apply(txn, batch); err != nil {
		return err
	}
	if err := txn.CommitAt(b.version+1, nil); err != nil {
		return err
	}
	b.committed()
	return nil
}

func (b *Badger) commitInPieces(batch Batch) error {
	pieces := b.db.NewWriteBatchAt(b.version + 1)
	defer pieces.Cancel()
	if err := apply(pieces, batch); err != nil {
		return err
	}
	if err := pieces.Flush(); err != nil {
		return err
	}
	b.committed()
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
