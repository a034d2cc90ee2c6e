// Package sitedb is a host's SQL database: the embedded SQLite file, or the
// SQLite file or PostgreSQL database that the site already has.
//
// Read and Query take untrusted SELECTs in SQLite's dialect, whatever the
// database. WriteOnce, Exec and Import write under the site's policy. Inspect
// and Update are trusted, for Sojourn's own tables.
package sitedb

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"
)

// EmbeddedFile is the name of the embedded database in a host's directory.
const EmbeddedFile = "site.db"

const (
	maxReaders = 32

	// statementDeadline bounds untrusted SQL whose context has no deadline.
	statementDeadline = 10 * time.Minute
)

// engine is one kind of database.
type engine interface {
	// begin starts a transaction. One that writes waits for locks for about patience.
	begin(ctx context.Context, mode txMode, patience time.Duration) (transaction, error)
	// version changes whenever the data may have. It is empty if that cannot be known.
	version(ctx context.Context) string
	check(ctx context.Context) error
	close()
}

// DB is a site's database. It opens connections when they are needed and closes
// them when they are not. Its methods are safe for concurrent use.
type DB struct {
	config Config
	engine engine
	local  *DB
	nonce  string // tells this process's versions from any other's

	readers chan struct{}
	writer  chan struct{} // held during a write to SQLite, which admits one at a time
	overlay atomic.Pointer[overlay]
	changed atomic.Pointer[chan struct{}]

	mu     sync.Mutex
	queue  []*write // waiting for the next shared commit
	merged mergedSchema
}

// Open prepares the database of the host in dir, without connecting to it.
func Open(dir string, c Config) (*DB, error) {
	if c.Source == "" {
		return newFileDB(filepath.Join(dir, EmbeddedFile), c, true, dir), nil
	}
	db, err := openExisting(dir, c)
	if err != nil {
		return nil, err
	}
	db.local = newFileDB(filepath.Join(dir, EmbeddedFile), Config{}, true, dir)
	return db, nil
}

// OpenTarget opens a PostgreSQL database or a SQLite file, which it makes if
// need be, for a view to write.
func OpenTarget(source string) (*DB, error) {
	c := Config{Source: source, Writable: []string{"*"}}
	if isPostgresURL(source) {
		return openPostgres(c, false)
	}
	if !isPath(source) {
		return nil, errBadSource
	}
	if _, err := os.Stat(filepath.Dir(source)); err != nil {
		return nil, err
	}
	return newFileDB(source, c, true, ""), nil
}

var errBadSource = errors.New("a database is the path of a SQLite file, or a postgres:// URL")

func openExisting(dir string, c Config) (*DB, error) {
	if isPostgresURL(c.Source) {
		return openPostgres(c, true)
	}
	if !isPath(c.Source) {
		return nil, errBadSource
	}
	path, err := filepath.EvalSymlinks(c.Source) // SQLite keeps its journals beside the real file
	if err != nil {
		return nil, fmt.Errorf("cannot open the site's database %s: %w", c.Source, cmp.Or(errors.Unwrap(err), err))
	}
	return newFileDB(path, c, false, dir), nil
}

func newDB(c Config, e engine) *DB {
	db := &DB{
		config: c, engine: e, nonce: rand.Text(),
		readers: make(chan struct{}, maxReaders), writer: make(chan struct{}, 1),
	}
	db.local = db
	db.overlay.Store(&overlay{mounts: map[string]*mount{}, faults: map[string]error{}})
	db.changed.Store(new(make(chan struct{})))
	return db
}

// Check connects to the database and reports what would keep a host from serving it.
func (db *DB) Check(ctx context.Context) error {
	if db.Embedded() {
		return nil
	}
	if err := db.engine.check(ctx); err != nil {
		return fmt.Errorf("%s: %w", db.config, err)
	}
	return nil
}

// Close releases the connections. Those in use are closed as their users finish.
func (db *DB) Close() error {
	db.engine.close()
	if db.local != db {
		return db.local.Close()
	}
	return nil
}

// Config returns the settings that db was opened with.
func (db *DB) Config() Config { return db.config }

// Postgres reports whether the database is PostgreSQL.
func (db *DB) Postgres() bool { return isPostgresURL(db.config.Source) }

// Embedded reports whether the database is the host's own file.
func (db *DB) Embedded() bool { return db.config.Source == "" }

// MayInstallTriggers reports whether views may put capture triggers in the database.
func (db *DB) MayInstallTriggers() bool { return db.Embedded() || db.config.Triggers }

// Local returns the embedded database, which is db itself unless the site has its own.
func (db *DB) Local() *DB { return db.local }

// unborn reports whether the database is a file that we have yet to make.
func (db *DB) unborn() bool {
	file, ok := db.engine.(*sqliteFile)
	return ok && file.unborn()
}

// Backup writes a consistent copy of the embedded database to a new file. It
// returns fs.ErrNotExist if nothing was ever written there.
func (db *DB) Backup(ctx context.Context, path string) error {
	file, ok := db.local.engine.(*sqliteFile)
	if !ok {
		return errors.ErrUnsupported
	}
	return file.backup(ctx, path)
}

// Version returns a string that changes with any write by anyone, and with a
// restart. It reads no table and waits for no lock.
func (db *DB) Version(ctx context.Context) (version string, proved bool) {
	o := db.overlay.Load()
	own := db.engine.version(ctx)
	if own == "" {
		return "", false
	}
	text := fmt.Appendf(nil, "%s %d %s", db.nonce, o.edition, own)
	for _, m := range o.elsewhere {
		version, proved := m.from.Version(ctx)
		if !proved {
			return "", false
		}
		text = append(text, version...)
	}
	sum := sha256.Sum256(text)
	return base64.RawURLEncoding.EncodeToString(sum[:12]), true
}

// Changed returns a channel that is closed at the next commit made through db.
func (db *DB) Changed() <-chan struct{} { return *db.changed.Load() }

func (db *DB) notify() { close(*db.changed.Swap(new(make(chan struct{})))) }

var errDeadline = fmt.Errorf("the SQL ran for more than %v: %w", statementDeadline, context.DeadlineExceeded)

func withDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithTimeoutCause(ctx, statementDeadline, errDeadline)
}

// acquire takes a place in a semaphore, or gives ErrLocked after patience.
func acquire(ctx context.Context, semaphore chan struct{}, patience time.Duration) error {
	select {
	case semaphore <- struct{}{}:
		return nil
	default:
	}
	select {
	case semaphore <- struct{}{}:
		return nil
	case <-time.After(patience):
		return ErrLocked
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
