package core

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/sojourn-agents/sojourn/vm"
)

const (
	// sliceFuel is about a millisecond of Lua.
	sliceFuel = 100_000
	// A step that has not touched the store commits this often, or when it has gathered this much.
	commitEvery  = time.Second
	commitAtSize = 1 << 20
	// A larger snapshot becomes a blob. That costs two syncs, but a blob that travels holds up no other agent.
	inlineToTravel = 48 << 10
	inlineToStay   = 255 << 10
	blobSaltSize   = 8
)

// Step runs one agent from a wait to the next and gathers its effects, which
// the host then commits together or drops. Its methods are for Lua functions.
type Step struct {
	host    *Host
	agent   *agent
	record  record // the agent's, as this step leaves it; maps and slices are shared and must not change
	from    *snapshot
	machine *vm.Machine
	call    *vm.Call
	salt    uint64
	began   time.Time
	woken   bool

	weight     int // its share of the host's
	favoured   atomic.Bool
	crowdedOut bool

	pause   atomic.Bool // commit at the next chance
	dropped atomic.Bool // nothing of it will commit
	ctx     context.Context
	cancel  context.CancelFunc

	txn      *storeTxn
	hadLease bool
	events   []Event
	deeds    []deed
	size     int            // of what it stores, mails and spawns
	posting  map[ID]*letter // the last deed that is a letter, per recipient
	reading  reading
	joined   map[ID]bool
	printed  int
	spawned  int

	finished bool
	result   *snapshot // nil if the agent ended
	codes    []*vm.Code
}

// deed is something that a step does to another agent. One field is set.
type deed struct {
	letter  *letter
	child   *child
	request *request
}

type child struct {
	id       ID
	snapshot snapshot
	codes    []*vm.Code
}

// slice runs the agent for its share of time, outside the mutex.
func (s *Step) slice() {
	h := s.host
	if !s.dropped.Load() && h.ctx.Err() == nil {
		s.runGuarded()
	}
	h.locked(func() { h.settleStep(s) })
}

func (s *Step) runGuarded() {
	defer func() {
		if p := recover(); p != nil {
			s.host.Log.Error("a function panicked", "agent", s.record.ID, "panic", p, "stack", string(debug.Stack()))
			s.fail(fmt.Sprint("a function of this host panicked: ", p), "")
		}
	}()
	if err := s.run(); err != nil {
		s.fail(err.Error(), "")
	} else {
		s.weigh()
	}
}

func (s *Step) run() error {
	if !s.woken {
		s.woken, s.began = true, s.Now()
		if err := s.restore(); err != nil {
			return fmt.Errorf("cannot continue on %s: %w", s.host.Name, err)
		}
		if runnable, err := s.wake(); err != nil {
			return err
		} else if !runnable {
			return s.save()
		}
	}
	switch s.machine.Run(sliceFuel) {
	case vm.Done:
		return s.succeed()
	case vm.Failed:
		s.fail(s.machine.Err().Message, s.machine.Err().Traceback)
	case vm.Returned:
		s.endAlarm()
		return s.save()
	case vm.Waiting:
		if s.record.Wait.Kind == waitNone {
			return errors.New("a function of this host waited for nothing")
		}
		if err := s.save(); err != nil {
			s.cancelWait()
			s.machine.Raise(err.Error())
			s.dropped.CompareAndSwap(false, s.pause.Load()) // or a loop that catches this would outlast every order
		}
	case vm.Preempted:
		if s.dueToCommit() && s.save() != nil {
			// Too large to stop here. It may run on, unless someone wants it now.
			s.began = s.Now().Add(commitEvery * 10)
			s.dropped.CompareAndSwap(false, s.pause.Load())
		}
	}
	return nil
}

// cancelWait takes back a wait that cannot begin, with the call for help that announced it.
func (s *Step) cancelWait() {
	if s.record.Wait.Kind == waitHelp && s.record.ID.Parent() != "" {
		s.deeds, s.posting = s.deeds[:len(s.deeds)-1], nil
	} else if s.record.Wait.Kind == waitHelp {
		s.events = s.events[:len(s.events)-1]
	}
	s.record.Wait = wait{}
}

func (s *Step) dueToCommit() bool {
	if s.pause.Load() {
		return true
	}
	if s.txn != nil {
		return false
	}
	running := s.Now().Sub(s.began)
	return running >= commitEvery+time.Duration(s.fromSize())*costPerByte || running >= 0 && s.size >= commitAtSize+s.fromSize()
}

// costPerByte spaces out the commits of a large agent, so that snapshots stay a small part of its time.
const costPerByte = 100 * time.Nanosecond

func (s *Step) fromSize() int {
	if s.from == nil {
		return 0
	}
	return s.from.Size
}

func (s *Step) restore() (err error) {
	if s.machine == nil {
		if s.from == nil {
			s.host.locked(func() {
				from := s.host.snapshotOf(s.agent)
				s.from = &from
			})
		}
		if s.machine, err = s.host.restore(s.from); err != nil {
			return err
		}
	}
	s.machine.Host = s
	return nil
}

func (h *Host) restore(from *snapshot) (*vm.Machine, error) {
	if from == nil {
		return nil, ErrStopped
	}
	data := from.Data
	if from.Blob != nil {
		salted, err := h.Blobs.Get(*from.Blob)
		if err != nil {
			return nil, err
		}
		data = salted[:max(0, len(salted)-blobSaltSize)]
	}
	return vm.Restore(h.Library, h.Limits.VM, data, h.code)
}

// wake gives the waiting call its answer, and reports false if there is none yet.
func (s *Step) wake() (runnable bool, err error) {
	r, m := &s.record, s.machine
	if r.Abort {
		r.Abort = false
		if m.Abort("interrupted") {
			r.Wait, r.Alarm = wait{}, nil
		}
		return r.Wait.Kind == waitNone, nil
	}
	if r.Alarm != nil && !r.Alarm.Started {
		s.startAlarm()
		return true, nil
	}
	var values []vm.Value
	switch w := r.Wait; w.Kind {
	case waitNone:
		return true, nil
	case waitAnswered:
		if w.Text != "" {
			r.Wait = wait{}
			m.Raise(w.Text)
			return true, nil
		}
		values, err = vm.Unpack(w.Data)
	case waitMail:
		values, err = s.takeMail()
	case waitChild:
		values, err = s.takeFarewell(ID(w.Text))
	}
	if values == nil && (r.Wait.Kind == waitMail || r.Wait.Kind == waitChild) {
		values = []vm.Value{vm.Nil}
	}
	r.Wait = wait{}
	m.Resume(values...)
	return true, err
}

// save ends the step with a snapshot.
func (s *Step) save() error {
	state, codes, err := s.machine.Snapshot()
	if err != nil {
		return fmt.Errorf("agent %s: %w", s.record.ID, err)
	}
	result, err := s.stow(state, s.salt)
	if err == nil {
		s.result, s.codes, s.finished = &result, codes, true
	}
	return err
}

// stow makes a large snapshot a blob. The salt makes it differ from every other agent's.
func (s *Step) stow(state []byte, salt uint64) (stowed snapshot, err error) {
	h := s.host
	if len(state) <= inlineToTravel || len(state) <= inlineToStay && s.record.Wait.Kind != waitGo {
		return snapshot{Data: state, Size: len(state)}, nil
	}
	var blob BlobID
	h.Machinery.Block(func() { blob, err = h.Blobs.Put(binary.BigEndian.AppendUint64(state, salt)) })
	return snapshot{Blob: &blob, Size: len(state)}, err
}

func (s *Step) succeed() error {
	values, err := s.pack("the result", s.machine.Results()...)
	if err != nil {
		return err
	}
	end := s.host.event(s.record.ID, Returned, "")
	end.Values = values
	s.events, s.finished = append(s.events, end), true
	return nil
}

func (s *Step) fail(message, traceback string) {
	end := s.host.event(s.record.ID, Failed, message[:min(len(message), s.host.Limits.MessageSize)])
	end.Traceback = traceback
	s.events, s.result, s.finished = append(s.events, end), nil, true
}
