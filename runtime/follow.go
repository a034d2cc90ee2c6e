package runtime

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/vm"
)

// ErrUnknownAgent is the answer about an agent that its home does not know, or has forgotten.
var ErrUnknownAgent = core.ErrUnknownAgent

// EventKind says what an Event is.
type EventKind = core.EventKind

// The kinds of Event. A killed agent has Failed.
const (
	Printed  = core.Printed
	Helped   = core.Helped
	Returned = core.Returned
	Failed   = core.Failed
)

// OutputLost is the text of a Helped event that marks a gap in a log, and needs no answer.
const OutputLost = core.OutputLost

// Event is something that an agent did.
type Event struct {
	Kind      EventKind
	Agent     ID
	Host      string
	Time      time.Time // by that host's clock
	Text      string    // the line, the reason for help, or the error with its file and line
	Traceback string
	Values    []byte // the results, or the progress of a call for help, for vm.Unpack
}

// AgentError is how an agent failed.
type AgentError struct{ Host, Message, Traceback string }

func (e *AgentError) Error() string { return e.Message + " (on " + e.Host + ")" }

// Follow yields what an agent and its descendants print, from the start and as
// it happens, and last how the agent ended. It waits for a home that is offline.
func (h *Host) Follow(ctx context.Context, id ID) iter.Seq2[Event, error] {
	return h.events(ctx, logRequest{ID: id, Wait: true})
}

// Overhear is Follow without the wait for this host's disk, so a crash may undo
// what it has yielded. It suits an agent that writes nothing.
func (h *Host) Overhear(ctx context.Context, id ID) iter.Seq2[Event, error] {
	return h.events(ctx, logRequest{ID: id, Wait: true, Eager: true})
}

// Logs is Follow without waiting.
func (h *Host) Logs(ctx context.Context, id ID) iter.Seq2[Event, error] {
	return h.events(ctx, logRequest{ID: id})
}

// Wait returns an agent's results, or an *AgentError.
func (h *Host) Wait(ctx context.Context, id ID) ([]vm.Value, error) {
	for event, err := range h.Follow(ctx, id) {
		switch {
		case err != nil:
			return nil, err
		case event.Kind == Returned:
			return vm.Unpack(event.Values)
		case event.Kind == Failed:
			return nil, &AgentError{event.Host, event.Text, event.Traceback}
		}
	}
	return nil, fmt.Errorf("the log of agent %s has no end", id)
}

func (h *Host) events(ctx context.Context, first logRequest) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for request := first; ; {
			page, err := h.readPage(ctx, request)
			if err != nil {
				yield(Event{}, err)
				return
			}
			for i := range page.Events {
				if !yieldEvent(&page.Events[i], yield) {
					return
				}
			}
			if request.From = page.Next; page.Ended || len(page.Events) == 0 {
				return
			}
		}
	}
}

func yieldEvent(e *core.Event, yield func(Event, error) bool) bool {
	event := Event{Kind: e.Kind, Agent: e.Agent, Host: e.Host, Time: time.Unix(0, e.Time)}
	if e.Kind != Printed {
		event.Text, event.Traceback, event.Values = e.Text, e.Traceback, e.Values
		return yield(event, nil)
	}
	for line := range e.Lines() {
		if event.Text = string(line); !yield(event, nil) {
			return false
		}
	}
	return true
}

func (h *Host) readPage(ctx context.Context, request logRequest) (core.Page, error) {
	if err := request.ID.Check(); err != nil {
		return core.Page{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.ctx, cancel)()
	for home := request.ID.Home(); ; {
		if _, err := h.node.Member(home); err != nil {
			return core.Page{}, fmt.Errorf("agent %s has no home: %w", request.ID, err)
		}
		page, err := readLog.ask(ctx, h, home, request)
		if err == nil || home == h.Name() || errors.As(err, new(answeredError)) {
			return page, err
		}
		if !request.Wait {
			return page, fmt.Errorf("%s keeps the output of agent %s: %w", home, request.ID, err)
		}
		const retryDelay = 50 * time.Millisecond
		_ = h.node.Await(ctx, home) // the next round finds out what is wrong
		if !sleep(ctx, retryDelay) {
			return page, context.Cause(ctx)
		}
	}
}
