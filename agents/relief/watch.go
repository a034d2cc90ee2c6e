package relief

import (
	"bufio"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
	"github.com/sojourn-agents/sojourn/vm"
)

const (
	rollCallService = "relief.rollcall/1"
	rollCallLimit   = 4 << 20
	// A host that is slower than this is taken to be down. A mistake costs one
	// more agent, never a wrong result.
	rollCallTimeout = 3 * time.Second
)

// rollCall is a host's answer to "are you there?".
type rollCall struct {
	Trouble   string
	Suspended []runtime.ID
}

// sighting is the outcome of the last roll call of one host.
type sighting struct {
	rollCall
	asked   time.Time
	pending bool
}

// watch holds roll calls for all the managers on a host, one at a time per host asked.
type watch struct {
	host *runtime.Host

	mu        sync.Mutex
	sightings map[string]sighting
}

func installWatch(h *runtime.Host) {
	w := &watch{host: h, sightings: map[string]sighting{}}
	h.Node().Handle(rollCallService, w.answer)
	h.ProvideFuncs("relief.watch", map[string]runtime.Func{
		"ask": w.ask,
		"now": func(_ *runtime.Step, c *vm.Call) error {
			return c.Return(vm.Number(seconds(time.Now())))
		},
		"admin": func(s *runtime.Step, c *vm.Call) error { return c.Return(vm.Bool(s.Admin())) },
	})
}

func seconds(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }

// ask(host, since, agent) gives the outcome of a roll call begun after the time
// since: whether the host takes agents, why not, whether that is for good, and
// whether the agent is suspended there; or nothing yet. It never waits, but
// begins the next roll call.
func (w *watch) ask(_ *runtime.Step, c *vm.Call) error {
	name, nameErr := c.String(1)
	since, sinceErr := c.Number(2)
	agent, agentErr := c.String(3)
	if err := errors.Join(nameErr, sinceErr, agentErr); err != nil {
		return err
	}
	if _, err := w.host.Node().Member(name); err != nil {
		return c.Return(vm.Bool(false), vm.String(err.Error()), vm.Bool(true))
	}
	last := w.look(name)
	// A time in the future means that the clock was set back.
	if since > seconds(time.Now()) {
		since = 0
	}
	switch {
	case last.asked.IsZero() || seconds(last.asked) < since:
		return c.Return()
	case last.Trouble != "":
		return c.Return(vm.Bool(false), vm.String(last.Trouble))
	case slices.Contains(last.Suspended, runtime.ID(agent)):
		return c.Return(vm.Bool(true), vm.Nil, vm.Nil, vm.Bool(true))
	}
	return c.Return(vm.Bool(true))
}

func (w *watch) look(name string) sighting {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := w.sightings[name]
	if last.pending {
		return last
	}
	last.pending = true
	w.sightings[name] = last
	w.host.Go(func(ctx context.Context) {
		next := sighting{asked: time.Now()}
		var err error
		if next.rollCall, err = w.call(ctx, name); err != nil {
			next.Trouble = "unreachable: " + strings.TrimPrefix(err.Error(), "cannot reach "+name+": ")
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.sightings[name] = next
	})
	return last
}

func (w *watch) call(ctx context.Context, name string) (rollCall, error) {
	ctx, cancel := context.WithTimeout(ctx, rollCallTimeout)
	defer cancel()
	stream, err := w.host.Node().Dial(ctx, name, rollCallService)
	if err != nil {
		return rollCall{}, err
	}
	defer func() { _ = stream.Close() }()
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	if err := stream.CloseWrite(); err != nil {
		return rollCall{}, err
	}
	answer, err := wire.Receive[rollCall](bufio.NewReader(stream), rollCallLimit)
	if err != nil && ctx.Err() != nil {
		err = errors.New("it does not answer")
	}
	return answer, err
}

func (w *watch) answer(_ context.Context, stream transport.Stream) {
	_ = wire.Send(stream, rollCall{w.host.Trouble(), w.host.Suspended()}) // the caller takes no answer for silence
}
