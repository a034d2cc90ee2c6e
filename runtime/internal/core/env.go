// Package core is a host without its I/O: the scheduler, steps, the hand-off,
// mail, orders and the home's books. Clock, randomness, threads, disk, network
// and database are passed in, so a seeded simulation runs this very code.
//
// One mutex guards a Host. Everything done while holding it lands in one batch
// of the journal, and nothing leaves the host until that batch is durable.
// Lua runs outside the mutex, in a Step, which only gathers its effects.
package core

import (
	"context"
	"crypto/sha256"
	"errors"
	"time"
)

// Machinery is the clock, randomness and threads. No method calls back before it returns, but for Block.
type Machinery interface {
	Now() time.Time
	Random() uint64
	After(d time.Duration, fn func()) Timer
	// Compute runs fn, which uses a core for a short while, in its turn.
	Compute(fn func())
	// Block runs fn from within Compute, and lets others compute meanwhile.
	Block(fn func())
	// Go runs fn, which waits for I/O.
	Go(fn func())
	// Commit runs fn, which writes the journal. Calls never overlap.
	Commit(fn func())
}

// Timer is a pending Machinery.After.
type Timer interface{ Stop() bool }

// ErrRevoked marks a host that has left the fleet for good.
var ErrRevoked = errors.New("revoked")

// Network is the fleet. No method calls back before it returns.
type Network interface {
	// Member says whether a host is an admin, or why it is not in the fleet.
	Member(name string) (admin bool, err error)
	// Dial tries to open a link, and ends in Host.Dialed or Host.DialFailed.
	Dial(peer string)
	// Stage copies a blob to a peer. A Refused error is final; others are worth a retry.
	Stage(peer string, blob BlobID, done func(error))
}

// Refused is a peer's reason for not taking an agent.
type Refused string

func (r Refused) Error() string { return string(r) }

// Link carries frames in order until it breaks. Send does not block.
type Link interface {
	Send(frame []byte)
	Close()
}

// BlobID is the SHA-256 of a blob.
type BlobID [sha256.Size]byte

// Blobs keeps snapshots that are too large for the journal. Put is durable when it returns.
type Blobs interface {
	Put(data []byte) (BlobID, error)
	Get(BlobID) ([]byte, error)
	Has(BlobID) bool
	Remove(BlobID)
}

// ErrRetry marks a database write that should be tried again.
var ErrRetry = errors.New("the database is busy")

// Database is the site's database, as far as exactly-once writes need it.
type Database interface {
	// WriteOnce runs the statements unless it has a record of (writer, step), and returns the rows changed.
	WriteOnce(ctx context.Context, writer string, step uint64, statements []byte) (int64, error)
	// Forget drops the records of writers that will not ask again.
	Forget(ctx context.Context, writers []string) error
}
