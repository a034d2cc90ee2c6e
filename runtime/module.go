package runtime

import (
	"context"
	"sync"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/vm"
)

// Module extends a host. Install runs before any agent does, and is the only
// time to register functions. A module that is an io.Closer is closed with the host.
type Module interface{ Install(h *Host) error }

// Funcs is a Module of global functions, by names such as "till.open".
type Funcs map[string]Func

// Install implements Module.
func (funcs Funcs) Install(h *Host) error {
	for name, fn := range funcs {
		h.Register(name, fn)
	}
	return nil
}

// Func is a Go function for agents. A step may run twice, so it must be pure or
// idempotent; and any member's agent may call it, so it checks its caller.
type Func func(s *Step, c *vm.Call) error

func (h *Host) bind(fn Func) vm.Func {
	return core.Bind(func(s *core.Step, c *vm.Call) error { return fn(&Step{h, s}, c) })
}

// Register gives agents a global function.
func (h *Host) Register(name string, fn Func) { h.Library().Register(name, h.bind(fn)) }

// ProvideLua makes source what require(module) runs. It is never sent between hosts that both have it.
func (h *Host) ProvideLua(module, source string) error {
	code, err := vm.Compile(module, source, vm.DefaultLimits())
	if err == nil {
		h.core.KnowCode(code)
		h.Library().Provide(module, code)
	}
	return err
}

// ProvideFuncs makes require(module) a table of the functions.
func (h *Host) ProvideFuncs(module string, funcs map[string]Func) {
	bound := make(map[string]vm.Func, len(funcs))
	for name, fn := range funcs {
		bound[name] = h.bind(fn)
	}
	h.Library().ProvideFuncs(module, bound)
}

// Step is the agent that calls a Func. It is valid during the call.
type Step struct {
	host *Host
	step *core.Step
}

// Host is where the agent is.
func (s *Step) Host() *Host { return s.host }

// Agent is the agent's id.
func (s *Step) Agent() ID { return s.step.Agent() }

// Launcher is the host that the agent says launched it or its ancestor.
func (s *Step) Launcher() string { return s.step.Launcher() }

// Admin reports whether the agent has an admin's rights.
func (s *Step) Admin() bool { return s.step.Admin() }

// MayWrite reports whether the agent may write this site's writable tables.
func (s *Step) MayWrite() bool {
	return s.step.Admin() || s.step.Native() || s.host.config.Database.MembersWrite
}

// Block runs fn, which may wait for I/O, while other agents use the core. The
// context ends if the agent is killed, moved or suspended, or the host stops;
// the step is then dropped, and runs again if the agent goes on.
func (s *Step) Block(fn func(ctx context.Context) error) error { return s.step.Block(fn) }

// Shelf is a module's own keys in the host's journal.
type Shelf = core.Shelf

// Shelf returns the shelf of that name.
func (h *Host) Shelf(name string) *Shelf { return h.core.Shelf(name) }

// ScanStore calls fn for each entry of one snapshot of the store, in key order,
// starting at from and, unless that is "", stopping at before.
func (h *Host) ScanStore(from, before string, fn func(key string, value vm.Value) error) error {
	for key, data := range h.core.ScanStore(from) {
		if before != "" && key >= before {
			break
		}
		value, err := core.UnpackOne(data)
		if err == nil {
			err = fn(key, value)
		}
		if err != nil {
			return err
		}
	}
	return h.disk.Err()
}

// StoreVersion changes with every write to the store and every restart.
func (h *Host) StoreVersion() string { return h.core.StoreVersion() }

// Go runs fn in the background from when the host serves. Close ends its context and waits for it.
func (h *Host) Go(fn func(ctx context.Context)) { h.jobs.add(fn) }

type jobs struct {
	mu      sync.Mutex
	ctx     context.Context // nil until the start
	waiting []func(context.Context)
	stopped bool
	running sync.WaitGroup
}

func (j *jobs) add(fn func(context.Context)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.ctx == nil {
		j.waiting = append(j.waiting, fn)
	} else if !j.stopped {
		j.running.Go(func() { fn(j.ctx) })
	}
}

func (j *jobs) start(ctx context.Context) {
	j.mu.Lock()
	waiting := j.waiting
	j.ctx, j.waiting = ctx, nil
	j.mu.Unlock()
	for _, fn := range waiting {
		j.add(fn)
	}
}

func (j *jobs) stop() {
	j.mu.Lock()
	j.stopped = true
	j.mu.Unlock()
	j.running.Wait()
}
