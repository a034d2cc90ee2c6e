package runtime

import (
	"context"
	"errors"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/vm"
)

// The orders in this file find an agent wherever it is. Each returns when the
// agent has obeyed; if its context ends first, the order still stands.

// Suspend stops an agent until Resume.
func (h *Host) Suspend(ctx context.Context, id ID) error {
	return h.core.Give(ctx, id, core.Order{Kind: core.Suspend})
}

// Resume wakes an agent, on the host at unless that is "". Its call for help returns value.
func (h *Host) Resume(ctx context.Context, id ID, at string, value vm.Value) error {
	packed, err := vm.Pack(value)
	if err != nil {
		return err
	}
	return h.core.Give(ctx, id, core.Order{Kind: core.Resume, At: at, Value: packed})
}

// Move sends an agent to a host, whatever it is doing.
func (h *Host) Move(ctx context.Context, id ID, host string) error {
	if _, err := h.node.Member(host); err != nil {
		return err
	}
	return h.core.Give(ctx, id, core.Order{Kind: core.Move, At: host})
}

// Kill ends an agent and its descendants.
func (h *Host) Kill(ctx context.Context, id ID) error {
	return h.core.Give(ctx, id, core.Order{Kind: core.Kill})
}

// Abort interrupts what an agent is running under require("repl").guard.
func (h *Host) Abort(ctx context.Context, id ID) error {
	return h.core.Give(ctx, id, core.Order{Kind: core.Abort})
}

// Send mails a value to an agent, with this host's name as the sender. It
// returns once the agent's home has the mail, or, if the home is slow to
// answer, once the mail is on disk here.
func (h *Host) Send(ctx context.Context, id ID, value vm.Value) error {
	if value.IsNil() {
		return errors.New("nil cannot be mailed: it is how agent.receive says that time is up")
	}
	packed, err := vm.Pack(value)
	if err != nil {
		return err
	}
	const patience = 3 * time.Second
	slow := errors.New("the home is slow")
	waiting, cancel := context.WithTimeoutCause(ctx, patience, slow)
	defer cancel()
	if err := h.core.Give(waiting, id, core.Order{Kind: core.Send, Value: packed}); !errors.Is(err, slow) {
		return err
	}
	return h.core.Sync(ctx)
}
