package sitedb

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// sqliteFile is the engine for a SQLite file.
type sqliteFile struct {
	path   string
	config Config
	ours   bool // we make it if it is missing

	readers, writers pool
	replica          replica
	catalog          atomic.Pointer[catalog] // the latest seen

	mu         sync.Mutex
	identity   fs.FileInfo
	generation uint64 // rises when the file is replaced, or the watcher is
	watcher    *conn  // never writes, so its data_version counts every commit
	closed     bool
}

// newFileDB keeps any replica in scratchDir, or else among the system's temporary files.
func newFileDB(path string, c Config, ours bool, scratchDir string) *DB {
	return newDB(c, &sqliteFile{path: path, config: c, ours: ours, replica: replica{source: path, parent: scratchDir}})
}

// fileState is how the file must be read just now.
type fileState uint8

const (
	unborn   fileState = iota // ours, and not yet made
	direct                    // in WAL mode, where readers never block a writer
	delicate                  // a reader's lock, or its -wal file, could make a writer fail
)

// observe looks at the file. key names it as long as connections to it stay good.
func (f *sqliteFile) observe() (state fileState, key string, err error) {
	info, err := os.Stat(f.path)
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.closed:
		return 0, "", errClosed
	case errors.Is(err, fs.ErrNotExist) && f.ours:
		return unborn, "unborn", nil
	case errors.Is(err, fs.ErrNotExist): // perhaps in the middle of being replaced
		return 0, "", fmt.Errorf("%w: %w", ErrLocked, err)
	case err != nil:
		return 0, "", err
	}
	if f.identity == nil || !os.SameFile(f.identity, info) {
		f.identity = info
		f.dropWatcher()
	}
	key = strconv.FormatUint(f.generation, 10)
	if f.watcher != nil { // the watcher's lock holds the file in WAL mode
		return direct, key, nil
	}
	s, err := readStamp(f.path)
	if err != nil {
		return 0, "", err
	}
	if s.wal && (ownedByUs(info) || exists(f.path+"-wal")) {
		return direct, key, nil
	}
	return delicate, key, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (f *sqliteFile) unborn() bool { return f.ours && !exists(f.path) }

// watch opens the watcher if need be, and reports whether there is one. The caller holds f.mu.
func (f *sqliteFile) watch() bool {
	if f.watcher == nil && !f.closed {
		// It takes its lock with its first read.
		if raw, err := openSQLite(fileURI(f.path, "mode=ro"), "PRAGMA busy_timeout=0; PRAGMA data_version"); err == nil {
			f.watcher = &conn{Conn: raw, statements: map[statementKey]*statement{}}
		}
	}
	return f.watcher != nil
}

func (f *sqliteFile) dropWatcher() {
	if f.watcher != nil {
		f.watcher.close()
	}
	f.watcher = nil
	f.generation++
}

func (f *sqliteFile) version(context.Context) string {
	state, key, err := f.observe()
	switch {
	case err != nil:
		return ""
	case state == unborn:
		return key
	case state == delicate:
		if s, err := readStamp(f.path); err == nil && s.settled() {
			return fmt.Sprint(key, s)
		}
		return ""
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.watch() {
		return ""
	}
	n, err := f.watcher.integer("PRAGMA data_version")
	if err != nil {
		if !errors.Is(err, ErrLocked) {
			f.dropWatcher()
		}
		return ""
	}
	return fmt.Sprint(f.generation, n)
}

func (f *sqliteFile) check(ctx context.Context) (err error) {
	defer Guard(&err)
	tx, err := f.begin(ctx, glancing, lockPatience)
	if err == nil {
		tx.end(true)
	}
	return err
}

func (f *sqliteFile) close() {
	f.mu.Lock()
	f.closed = true
	f.dropWatcher()
	f.mu.Unlock()
	f.readers.close()
	if f.ours && exists(f.path+"-wal") {
		// Only a connection that can write folds the log into the file as it closes.
		if c, err := f.writer(""); err == nil {
			_, _ = c.integer("PRAGMA schema_version")
			c.close()
		}
	}
	f.writers.close()
	f.replica.close()
}

const (
	readerPragmas = "PRAGMA cache_size=-8192"
	lockFree      = "mode=ro&immutable=1"
)

func (t *sqliteTx) openReader(ctx context.Context, state fileState, key string) (c *conn, err error) {
	f := t.file
	if state == delicate && t.mode == glancing {
		t.glimpse = f.replica.tryGlimpse()
	}
	path, query := f.path, lockFree
	switch {
	case state == unborn:
		query = "mode=memory"
	case state == direct:
		query = "mode=ro"
		f.mu.Lock()
		f.watch() // which spares later reads a look at the file's header
		f.mu.Unlock()
	case t.glimpse != nil:
		key = fmt.Sprint(key, t.glimpse.stamp)
	default:
		var release func()
		if path, release, err = f.replica.current(ctx); err != nil {
			return nil, err
		}
		defer release()
		key = path
	}
	if c = f.readers.take(key); c == nil {
		c, err = openConn(key, fileURI(path, query), readerPragmas)
	}
	if err != nil && t.glimpse != nil { // it may have met half a commit
		t.glimpse.close()
		t.glimpse, t.mode = nil, reading
		return t.openReader(ctx, state, key)
	}
	return c, err
}

func (f *sqliteFile) writer(key string) (*conn, error) {
	if c := f.writers.take(key); c != nil {
		return c, nil
	}
	pragmas := "PRAGMA cache_size=-16384;"
	if f.config.Source == "" {
		pragmas += "PRAGMA journal_mode=WAL; PRAGMA journal_size_limit=67108864"
	}
	return openConn(key, fileURI(f.path, "mode=rw"), pragmas)
}

// create makes the file appear whole, in WAL mode, so that no reader meets it half made.
func (f *sqliteFile) create() error {
	draft := f.path + ".new"
	c, err := openSQLite(fileURI(draft, "mode=rwc"), "PRAGMA journal_mode=WAL")
	if err != nil {
		return err
	}
	if err := c.Close(); err != nil {
		return Explain(err)
	}
	for _, stale := range []string{"-wal", "-shm"} { // of a file that was deleted
		_ = os.Remove(f.path + stale)
	}
	return os.Rename(draft, f.path)
}

func (f *sqliteFile) begin(ctx context.Context, mode txMode, patience time.Duration) (transaction, error) {
	if !mode.reads() && f.unborn() {
		if err := f.create(); err != nil {
			return nil, err
		}
	}
	state, key, err := f.observe()
	if err != nil {
		return nil, err
	}
	t := &sqliteTx{file: f, mode: mode, pool: &f.writers}
	if mode.reads() {
		t.pool = &f.readers
		t.conn, err = t.openReader(ctx, state, key)
	} else {
		t.conn, err = f.writer(key)
	}
	if err != nil {
		return nil, err
	}
	t.conn.SetInterrupt(ctx)
	if err := t.start(state, patience); err != nil {
		changed := t.verify() != nil
		if t.end(errors.Is(err, ErrLocked)); changed {
			return f.begin(ctx, reading, patience)
		}
		return nil, err
	}
	return t, nil
}

func (f *sqliteFile) backup(ctx context.Context, path string) (err error) {
	if f.unborn() {
		return fs.ErrNotExist
	}
	defer Guard(&err)
	tx, err := f.begin(ctx, reading, lockPatience)
	if err != nil {
		return err
	}
	defer tx.end(false)
	return copyPages(ctx, tx.(*sqliteTx).conn.Conn, path)
}
