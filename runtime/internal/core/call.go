package core

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sojourn-agents/sojourn/vm"
)

// Func is a Go function for agents. A step may run twice, so it must be pure or idempotent.
type Func func(*Step, *vm.Call) error

// Bind makes fn callable from the library of a Host.
func Bind(fn Func) vm.Func {
	return func(c *vm.Call) error {
		s := c.Machine().Host.(*Step)
		s.call = c
		return fn(s, c)
	}
}

// Agent is the id of the calling agent.
func (s *Step) Agent() ID { return s.record.ID }

// Launcher is the host that launched the agent's family.
func (s *Step) Launcher() string { return s.record.Origin.Launcher }

// Admin reports whether the agent has an admin's rights.
func (s *Step) Admin() bool { return s.record.Rights.Admin }

// Native reports whether the agent was launched here and no other member could have altered it since.
func (s *Step) Native() bool { return s.record.Rights.Site == s.host.Name }

// Now implements vm.Host.
func (s *Step) Now() time.Time { return s.host.Machinery.Now() }

// maxStepOutput keeps a report within what a link carries, whatever limits.output is.
const maxStepOutput = 64 << 20

// Print implements vm.Host.
func (s *Step) Print(line string) error {
	limits := s.host.Limits
	if len(line) > limits.MessageSize {
		return tooLarge("the line", len(line), "message_size", limits.MessageSize)
	}
	if total := s.record.Printed + int64(len(line)) + 1; total > int64(limits.Output) {
		return fmt.Errorf("agent %s has printed all it may; limits.output is %s", s.record.ID, bytesText(limits.Output))
	}
	if s.printed += len(line) + 1; s.printed > maxStepOutput {
		return fmt.Errorf("one step may print %s; call agent.checkpoint() between parts", bytesText(maxStepOutput))
	}
	s.record.Printed += int64(len(line)) + 1
	s.size += len(line) + 1
	// Lines share an event, or short ones would cost many times their size.
	if n := len(s.events) - 1; n >= 0 && s.events[n].Kind == Printed && len(s.events[n].Values) < commitAtSize {
		s.events[n].Values = appendItem(s.events[n].Values, line)
		return nil
	}
	event := s.host.event(s.record.ID, Printed, "")
	event.Values = appendItem(nil, line)
	s.events = append(s.events, event)
	return nil
}

// Block runs fn, which may wait for I/O, while other agents use the core.
// If its context ends because the agent is wanted, the step is dropped.
func (s *Step) Block(fn func(context.Context) error) (err error) {
	h := s.host
	if s.ctx == nil {
		if !h.locked(func() {
			s.ctx, s.cancel = context.WithCancel(h.ctx)
			h.interruptIfWanted(s)
		}) {
			return ErrStopped
		}
	}
	// A loop of slow calls must reach the end of its slice too.
	s.call.Spend(sliceFuel / 64)
	h.Machinery.Block(func() { err = fn(s.ctx) })
	return err
}

// Here fails if the script does not know which host it is on.
func (s *Step) Here() error {
	if from := s.record.Displaced; from != "" {
		return fmt.Errorf("moved from %s to %s; call host.name() or agent.go() before using this host's data", from, s.host.Name)
	}
	return nil
}

// Write ends the step. The call returns once the database has run the statements, exactly once.
func (s *Step) Write(c *vm.Call, statements []byte) error {
	if err := s.charge(len(statements)); err != nil {
		return err
	}
	s.record.Wrote = true
	return s.await(c, wait{Kind: waitWrite, Data: statements})
}

func (s *Step) await(c *vm.Call, w wait) error {
	s.record.Wait = w
	return c.Wait()
}

// chargeOverhead stands for the bookkeeping of each thing that a step writes.
const chargeOverhead = 64

// charge counts bytes that the step will commit.
func (s *Step) charge(size int) error {
	if limit := s.host.Limits.StepWrites; s.size+size+chargeOverhead > limit {
		return fmt.Errorf("this step writes more than limits.step_writes, which is %s; call agent.checkpoint() between parts", bytesText(limit))
	}
	s.size += size + chargeOverhead
	return nil
}

func (s *Step) pack(what string, values ...vm.Value) ([]byte, error) {
	data, err := vm.Pack(values...)
	if err != nil {
		return nil, fmt.Errorf("%s is not plain data: %w", what, err)
	}
	if limit := s.host.Limits.MessageSize; len(data) > limit {
		return nil, tooLarge(what, len(data), "message_size", limit)
	}
	return data, nil
}

func tooLarge(what string, size int, name string, limit int) error {
	return fmt.Errorf("%s is %s; limits.%s is %s", what, bytesText(size), name, bytesText(limit))
}

func bytesText(n int) string { return humanize.IBytes(uint64(n)) }
