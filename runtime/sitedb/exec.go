package sitedb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/sqltext"
)

// commandPatience is how long a user's command waits for a lock.
const commandPatience = 30 * time.Second

// Statements with these verbs manage transactions, or cannot run inside one.
var standaloneVerbs = []string{"BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT", "VACUUM", "PRAGMA", "ATTACH", "DETACH"}

// Exec runs a script from the host's own user, in the database's own dialect, and
// returns the rows changed. It calls result, unless that is nil, for each statement
// that has columns. The script is one transaction unless it manages its own.
func (db *DB) Exec(ctx context.Context, script string, result func(*Rows) error) (changed int64, err error) {
	statements := sqltext.Split(script, db.dialect())
	locate := func(s sqltext.Statement, err error) error {
		if len(statements) > 1 {
			return fmt.Errorf("line %d: %w", s.Line, err)
		}
		return err
	}
	if db.suitsSnapshot(statements) {
		return 0, db.read(ctx, reading, func(snapshot *Snapshot) error {
			for _, s := range statements {
				rows, err := snapshot.Query(s.SQL)
				if err == nil {
					err = deliver(rows, result)
				}
				if err != nil {
					return locate(s, err)
				}
			}
			return nil
		})
	}

	mode, who := writing, db.caller(owner)
	switch {
	case db.config.readOnly():
		mode = reading
	case slices.ContainsFunc(statements, func(s sqltext.Statement) bool { return slices.Contains(standaloneVerbs, s.Verb) }):
		mode = autocommit
	}
	err = db.update(ctx, mode, commandPatience, func(tx *Tx) error {
		tx.notify = mode != reading
		for _, s := range statements {
			n, err := tx.inner.run(ctx, s, nil, who, result)
			if err != nil {
				return locate(s, err)
			}
			changed += n
		}
		if mode == autocommit && tx.inner.active() {
			return errors.New("the script ended before its COMMIT, so its last transaction was rolled back")
		}
		return tx.inner.audit(who)
	})
	if err != nil {
		return 0, err
	}
	return changed, nil
}

// suitsSnapshot reports whether a script only reads. At a PostgreSQL site it must
// also name a mounted table, which the server does not have.
func (db *DB) suitsSnapshot(statements []sqltext.Statement) bool {
	mounts := db.overlay.Load().mounts
	suits := !db.Postgres()
	for _, s := range statements {
		if !s.IsQuery() {
			return false
		}
		if !suits && len(mounts) > 0 {
			names, _ := sqltext.Objects(s.SQL)
			suits = slices.ContainsFunc(names, func(name string) bool { return mounts[FoldName(name)] != nil })
		}
	}
	return suits
}

// deliver gives rows to result if they have columns, and runs their statement to its end.
func deliver(rows *Rows, result func(*Rows) error) error {
	if result != nil && len(rows.Columns()) > 0 {
		if err := result(rows); err != nil {
			_ = rows.Close()
			return err
		}
	}
	return rows.each(nil)
}
