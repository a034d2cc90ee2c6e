package runtime

import (
	"bufio"
	"context"
	"errors"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// question is something that a host asks another without changing it, so it may be asked again.
type question[Q, A any] struct {
	service string
	answer  func(ctx context.Context, h *Host, asker string, q Q) (A, error)
}

type reply[A any] struct {
	Answer  A
	Failure string
	Unknown bool // the failure is ErrUnknownAgent
}

// answeredError is a failure that the other host reported, as opposed to not reaching it.
type answeredError struct {
	text    string
	unknown bool
}

func (e answeredError) Error() string { return e.text }

func (e answeredError) Is(target error) bool { return e.unknown && target == ErrUnknownAgent }

func (q question[Q, A]) serve(h *Host) {
	h.node.Handle(q.service, func(ctx context.Context, stream transport.Stream) {
		asked, err := wire.Receive[Q](bufio.NewReader(stream), maxQuestion)
		if err != nil {
			return
		}
		var r reply[A]
		if r.Answer, err = q.answer(ctx, h, stream.Peer().Name, asked); err != nil {
			if ctx.Err() != nil || errors.Is(err, core.ErrStopped) {
				return
			}
			r.Failure, r.Unknown = err.Error(), errors.Is(err, ErrUnknownAgent)
		}
		_ = wire.Send(stream, r) // an asker that does not hear asks again
	})
}

func (q question[Q, A]) ask(ctx context.Context, h *Host, peer string, asked Q) (A, error) {
	if peer == h.Name() {
		return q.answer(ctx, h, peer, asked)
	}
	var r reply[A]
	err := h.converse(ctx, peer, q.service, func(stream transport.Stream, reader *bufio.Reader) (err error) {
		if err = wire.Send(stream, asked); err == nil {
			r, err = wire.Receive[reply[A]](reader, maxFrame)
		}
		return err
	})
	if err == nil && r.Failure != "" {
		err = answeredError{r.Failure, r.Unknown}
	}
	return r.Answer, err
}

type logRequest = core.LogRequest

var readLog = question[logRequest, core.Page]{"runtime.log",
	func(ctx context.Context, h *Host, asker string, q logRequest) (core.Page, error) {
		return h.core.ReadLog(ctx, asker, q)
	},
}

// listAgents takes a launcher's name, or "" for all.
var listAgents = question[string, []core.Listing]{"runtime.list",
	func(_ context.Context, h *Host, _, launcher string) ([]core.Listing, error) {
		return h.core.List(launcher), nil
	},
}

var locateAgent = question[ID, []core.Listing]{"runtime.locate",
	func(_ context.Context, h *Host, _ string, id ID) ([]core.Listing, error) {
		return h.core.Locate(id), nil
	},
}

var inspectAgent = question[ID, core.Inspection]{"runtime.inspect",
	func(_ context.Context, h *Host, asker string, id ID) (core.Inspection, error) {
		return h.core.Inspect(asker, id)
	},
}

func (h *Host) serveQuestions() {
	readLog.serve(h)
	listAgents.serve(h)
	locateAgent.serve(h)
	inspectAgent.serve(h)
}
