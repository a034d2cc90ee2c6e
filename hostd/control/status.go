package control

import "errors"

const (
	statusDone        = 0
	statusFailed      = 1
	statusUsage       = 2
	statusPartial     = 3
	statusInterrupted = 130 // what shells report for Ctrl-C
)

var (
	// ErrNotServing means that no daemon took the call, so nothing was done.
	ErrNotServing = errors.New("the daemon is not serving")
	// ErrStopped means that the daemon went away during the call.
	ErrStopped = errors.New("the daemon stopped before the command finished")
	// ErrInterrupted means that the user pressed Ctrl-C.
	ErrInterrupted error = &exitError{statusInterrupted, errors.New("interrupted")}
)

type exitError struct {
	status int
	error
}

func (e *exitError) Unwrap() error { return e.error }

// Partial marks err as the reason why an answer that was given is incomplete.
func Partial(err error) error { return &exitError{statusPartial, err} }

// Usage marks err as a mistake in how the command was typed.
func Usage(err error) error { return &exitError{statusUsage, err} }

// Interruption marks err as an account of what Ctrl-C left behind.
func Interruption(err error) error { return &exitError{statusInterrupted, err} }

// Status is the exit status that stands for err.
func Status(err error) int {
	if err == nil {
		return statusDone
	}
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.status
	}
	return statusFailed
}

// An outcome is an error on its way to the client.
type outcome struct {
	Status  int
	Message string
	Stopped bool
}

func outcomeOf(err error) outcome {
	if err == nil {
		return outcome{}
	}
	return outcome{Status(err), err.Error(), errors.Is(err, ErrStopped)}
}

func (o outcome) err() error {
	switch {
	case o.Stopped:
		return ErrStopped
	case o.Status == statusDone:
		return nil
	default:
		return &exitError{o.Status, errors.New(o.Message)}
	}
}
