package sitedb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Statement is SQL with its parameters. It may hold several statements if it has none.
type Statement struct {
	SQL  string
	Args []Value
}

// The record of writes has one row per writer: its latest step and that step's
// result. The number in its name is its format version.
const (
	recordTable  = ownPrefix + "writes_1"
	createRecord = "CREATE TABLE IF NOT EXISTS " + recordTable + " (writer TEXT PRIMARY KEY, step BIGINT, changed BIGINT)"

	// Reading the row by writing it waits for an earlier attempt that is still committing.
	claimRecord = "INSERT INTO " + recordTable + " (writer) VALUES (?) " +
		"ON CONFLICT (writer) DO UPDATE SET step = " + recordTable + ".step RETURNING step, changed"
	updateRecord = "UPDATE " + recordTable + " SET step = ?, changed = ? WHERE writer = ?"
	deleteRecord = "DELETE FROM " + recordTable + " WHERE writer = ?"
)

// maxGroup keeps a shared commit within PostgreSQL's cache of subtransactions.
const maxGroup = 60

type write struct {
	ctx        context.Context
	writer     string
	step       uint64
	statements []Statement

	changed int64
	err     error
	done    chan struct{}
}

// WriteOnce runs statements as one transaction, unless this step of this writer
// has already done so, and returns the rows changed either way. A writer's steps
// must rise. After ErrLocked the outcome is unknown, and the caller tries again.
// Concurrent calls share a commit.
func (db *DB) WriteOnce(ctx context.Context, writer string, step uint64, statements []Statement) (changed int64, err error) {
	if db.config.readOnly() {
		return 0, errReadOnly
	}
	ctx, cancel := withDeadline(ctx)
	defer cancel()
	w := &write{ctx: ctx, writer: writer, step: step, statements: statements, done: make(chan struct{})}
	db.mu.Lock()
	db.queue = append(db.queue, w)
	db.mu.Unlock()

	patience := time.NewTimer(lockPatience)
	defer patience.Stop()
	for {
		select {
		case <-w.done:
			return w.changed, w.err
		case db.writer <- struct{}{}:
			db.commitQueue()
			continue
		case <-patience.C:
			err = ErrLocked
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if db.withdraw(w) {
			return 0, err
		}
		<-w.done
		return w.changed, w.err
	}
}

var errReadOnly = errors.New("this site's database is read-only; list tables in --writable, or database.writable in hostd.toml")

func (db *DB) withdraw(w *write) bool {
	db.mu.Lock()
	defer db.mu.Unlock()
	i := slices.Index(db.queue, w)
	if i >= 0 {
		db.queue = slices.Delete(db.queue, i, i+1)
	}
	return i >= 0
}

// commitQueue commits the writes that have waited longest, and gives up db.writer.
func (db *DB) commitQueue() {
	defer func() { <-db.writer }()
	db.mu.Lock()
	group := slices.Clone(db.queue[:min(len(db.queue), maxGroup)])
	db.queue = slices.Delete(db.queue, 0, len(group))
	db.mu.Unlock()
	if len(group) > 0 {
		db.commitGroup(group)
	}
	for _, w := range group {
		close(w.done)
	}
}

func (db *DB) commitGroup(group []*write) {
	ctx, cancel := untilAllLeave(group)
	defer cancel()
	err := db.transact(ctx, writing, lockPatience, func(tx *Tx) error {
		tx.Notify()
		if err := db.ensureRecord(tx); err != nil {
			return err
		}
		if len(group) == 1 {
			return db.apply(tx, group[0])
		}
		for i, w := range group {
			if err := db.applyApart(tx, w); err != nil {
				return err
			}
			if errors.Is(w.err, ErrLocked) { // do not hold the others up a second time
				fail(group[i:], w.err)
				break
			}
		}
		return nil
	})
	switch {
	case err == nil:
	case len(group) == 1 || errors.Is(err, ErrLocked) || ctx.Err() != nil:
		fail(group, err)
	default:
		// One write sank them all, by ON CONFLICT ROLLBACK or a deferred constraint.
		for _, w := range group {
			db.commitGroup([]*write{w})
		}
	}
}

// untilAllLeave returns a context that ends when nobody waits for the group any more.
func untilAllLeave(group []*write) (context.Context, func()) {
	if len(group) == 1 {
		return group[0].ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		for _, w := range group {
			select {
			case <-w.ctx.Done():
			case <-ctx.Done():
			}
		}
		cancel(ErrLocked)
	}()
	return ctx, func() { cancel(nil) }
}

func fail(group []*write, err error) {
	for _, w := range group {
		w.changed, w.err = 0, err
	}
}

func (db *DB) hasRecord(tx *Tx) (found bool, err error) {
	sql := "SELECT 1 FROM sqlite_schema WHERE name = '" + recordTable + "'"
	if db.Postgres() {
		sql = "SELECT 1 WHERE to_regclass('" + recordTable + "') IS NOT NULL"
	}
	err = tx.each(sql, nil, func([]Value) { found = true })
	return found, err
}

func (db *DB) ensureRecord(tx *Tx) error {
	if found, err := db.hasRecord(tx); found || err != nil {
		return err
	}
	if _, err := tx.Exec(createRecord); err != nil {
		return fmt.Errorf("cannot make the table that keeps writes from happening twice: %w; have the database's owner run %s, and grant all on it to this role", err, createRecord)
	}
	return nil
}

// applyApart is apply inside a savepoint. It fails only if the transaction is lost.
func (db *DB) applyApart(tx *Tx, w *write) error {
	if _, err := tx.Exec("SAVEPOINT w"); err != nil {
		return err
	}
	end := "RELEASE w"
	if err := db.apply(tx, w); err != nil {
		if !tx.inner.active() {
			return err
		}
		w.changed, w.err = 0, err
		end = "ROLLBACK TO w; RELEASE w"
	}
	_, err := tx.Exec(end)
	return err
}

func (db *DB) apply(tx *Tx, w *write) error {
	w.changed, w.err = 0, nil
	var step, result Value
	err := tx.each(claimRecord, []Value{Text(w.writer)}, func(row []Value) { step, result = row[0], row[1] })
	switch last := uint64(step.Int()); {
	case err != nil:
		return err
	case step.IsNull():
	case last == w.step:
		w.changed = result.Int()
		return nil
	case last > w.step:
		return fmt.Errorf("the database already has a later write by %s (step %d, after %d); was this host restored from a backup?", w.writer, last, w.step)
	}
	who := db.caller(agent)
	for i, s := range w.statements {
		n, err := tx.runAll(w.ctx, s, who)
		if err != nil && len(w.statements) > 1 {
			return fmt.Errorf("statement %d: %w", i+1, err)
		} else if err != nil {
			return err
		}
		w.changed += n
	}
	if err := tx.inner.audit(who); err != nil {
		return err
	}
	_, err = tx.Exec(updateRecord, Int(int64(w.step)), Int(w.changed), Text(w.writer))
	return err
}

// Forget drops the records of writers that will not write again.
func (db *DB) Forget(ctx context.Context, writers ...string) error {
	if db.config.readOnly() || db.unborn() || len(writers) == 0 {
		return nil
	}
	return db.UpdateUnsynced(ctx, func(tx *Tx) error {
		if found, err := db.hasRecord(tx); !found {
			return err
		}
		for _, writer := range writers {
			if _, err := tx.Exec(deleteRecord, Text(writer)); err != nil {
				return err
			}
		}
		return nil
	})
}
