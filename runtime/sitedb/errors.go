package sitedb

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/ncruces/go-sqlite3"
)

var (
	// ErrLocked means that the database is locked or unreachable, or that the
	// outcome of a write is unknown. The same call may succeed later.
	ErrLocked = errors.New("the database is locked or unreachable")

	// ErrMemory means that a statement or its result outgrew the heap cap.
	ErrMemory = fmt.Errorf("the statement needs more than %d MiB of memory", heapLimit>>20)

	errChanged = fmt.Errorf("%w: it changed while it was read", ErrLocked)
	errClosed  = fmt.Errorf("%w: the host is stopping", ErrLocked)
)

// stackOverflow matches how SQLite's stack runs out: it grows down from the start
// of SQLite's memory, so its addresses wrap round to just below 2^32.
var stackOverflow = regexp.MustCompile(`^runtime error: .* out of range \[:?4294\d{6}\b`)

// Guard, when deferred, turns the panics with which SQLite reports the end of its
// heap or its stack into ErrMemory. The connection is then fit only for CloseConn.
func Guard(err *error) {
	switch r := recover(); {
	case r == nil:
	case fmt.Sprint(r) == "sqlite3: out of memory": // the library does not export it
		*err = ErrMemory
	case stackOverflow.MatchString(fmt.Sprint(r)):
		*err = &sqliteError{"the statement is nested too deeply; break up its longest chain of UNIONs or operators with subqueries", ErrMemory}
	default:
		panic(r)
	}
}

type sqliteError struct {
	text  string
	cause error
}

func (e *sqliteError) Error() string { return e.text }
func (e *sqliteError) Unwrap() error { return e.cause }

// Explain rewords an error from SQLite for users, and maps a lock to ErrLocked.
func Explain(err error) error {
	var code sqlite3.ExtendedErrorCode
	if err == nil || !strings.HasPrefix(err.Error(), "sqlite3: ") || !errors.As(err, &code) {
		return err
	}
	if code.Code() == sqlite3.BUSY || code.Code() == sqlite3.PROTOCOL || code == sqlite3.READONLY_ROLLBACK {
		return ErrLocked
	}
	text := strings.TrimPrefix(err.Error(), "sqlite3: ")
	for _, noise := range []string{"SQL logic error: ", "constraint failed: "} {
		text = strings.TrimPrefix(text, noise)
	}
	return &sqliteError{text, err}
}

// explainIn is Explain for work done under ctx, whose end is the better reason.
func explainIn(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return Explain(err)
}
