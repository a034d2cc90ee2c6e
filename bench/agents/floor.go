package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// A floor does a trial's work on a bare, synced Badger that holds n parts, with no Lua and no decoding.
type floor func(db *badger.DB, n int) error

func (f floor) time(t hostdtest.TB, n int) time.Duration {
	dir, err := os.MkdirTemp("", "floor-")
	check(t, err)
	defer func() { _ = os.RemoveAll(dir) }()
	db, err := badger.Open(badger.DefaultOptions(dir).WithLogger(nil).WithSyncWrites(true).
		WithCompression(options.None).WithBlockCacheSize(0))
	check(t, err)
	defer func() { check(t, db.Close()) }()
	check(t, badgerPuts(db, n))
	began := time.Now()
	check(t, f(db, n))
	return time.Since(began)
}

func partKey(i int) []byte { return fmt.Appendf(nil, "part/%09d", i) }

func badgerPuts(db *badger.DB, n int) error {
	batch := db.NewWriteBatch()
	for i := range n {
		if err := batch.Set(partKey(i), fmt.Appendf(nil, "name part %d price %d", i, i)); err != nil {
			return err
		}
	}
	return batch.Flush()
}

func badgerGets(db *badger.DB, n int) error {
	return db.View(func(txn *badger.Txn) error {
		for range n {
			if _, err := txn.Get(partKey(rand.IntN(n))); err != nil {
				return err
			}
		}
		return nil
	})
}

func badgerScan(db *badger.DB, _ int) error {
	return db.View(func(txn *badger.Txn) error {
		parts := txn.NewIterator(badger.IteratorOptions{})
		defer parts.Close()
		for parts.Rewind(); parts.Valid(); parts.Next() {
			if _, err := parts.Item().ValueCopy(nil); err != nil {
				return err
			}
		}
		return nil
	})
}

func badgerSyncs(db *badger.DB, n int) error {
	for i := range n {
		if err := db.Update(func(txn *badger.Txn) error { return txn.Set(partKey(0), partKey(i)) }); err != nil {
			return err
		}
	}
	return nil
}
