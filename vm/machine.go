// Package vm runs Lua 5.1 in a way that can stop anywhere, be written down, and go on elsewhere.
//
// A Machine keeps its calls as data and never on Go's stack. Run gives it fuel; Snapshot and
// Restore move it. Code and snapshots may come from anyone: both are verified before they run.
package vm

import (
	"math/rand/v2"
	"sync"
	"time"
)

// Format is the version of snapshots and bytecode.
const Format = 1

// Limits bound what one machine may use. Sizes are in bytes.
type Limits struct {
	SourceSize   int
	Nesting      int // of a source's blocks and brackets
	CallDepth    int
	Memory       int // that is live
	SnapshotSize int
}

// DefaultLimits are well above what real programs need.
func DefaultLimits() Limits {
	return Limits{SourceSize: 8 << 20, Nesting: 200, CallDepth: 200_000, Memory: 256 << 20, SnapshotSize: 64 << 20}
}

// Host is all that the standard library knows of the world.
type Host interface {
	Print(line string) error
	Now() time.Time
}

// Status says why Run returned.
type Status uint8

// The statuses.
const (
	running   Status = iota
	Done             // see Results
	Failed           // see Err
	Waiting          // a Go function called Wait; see Resume and Raise
	Preempted        // the fuel is spent
	Returned         // the function given to Interrupt has returned
)

func (s Status) String() string {
	return [...]string{"running", "done", "failed", "waiting", "preempted", "returned"}[s]
}

// Error is an error that the program did not catch.
type Error struct{ Message, Traceback string }

func (e *Error) Error() string { return e.Message + "\n" + e.Traceback }

// Machine is one Lua program with all its data. It is for one goroutine at a time.
type Machine struct {
	// Host may be nil, and then print shows nothing. It is no part of a snapshot.
	Host Host

	thread  *thread
	fuel    int
	room    int    // the bytes it may allocate before its memory is measured
	mark    uint32 // of its last census
	status  Status
	current Call
	*turn   // only while it runs

	library  *Library
	limits   Limits
	tables   []Table           // its copies of the library's
	extra    map[string]*Table // typeMetas, and stand-ins for another host's library tables
	patterns *patterns

	modules map[string]*Code
	kept    *Table
	random  rand.PCG
	serials uint32        // objects that tostring has shown
	ran     time.Duration // before this Run, for os.clock

	results []Value
	failure *Error
}

// A turn is what a machine needs only during a Run. Machines pass it on, which keeps them small.
type turn struct {
	// hints has, for each site of an instruction, the entry where it last found its key. A wrong one costs only time.
	hints   [256]uint8
	scratch [smallText]byte
	since   time.Time
}

var spareTurns = sync.Pool{New: func() any { return new(turn) }}

// New makes a machine that has nothing to run yet.
func New(library *Library, limits Limits) *Machine {
	m := &Machine{library: library, limits: limits, room: limits.Memory, mark: censusMark, status: Done}
	m.current.m, m.tables = m, library.instantiate()
	return m
}

func (m *Machine) globals() *Table    { return &m.tables[globalsTable] }
func (m *Machine) stringMeta() *Table { return &m.tables[stringMetaTable] }

// Seed decides what math.random returns.
func (m *Machine) Seed(seed uint64) { m.random.Seed(seed, 0) }

// Start readies a call of main, with the modules that require will find. The machine keeps all three.
func (m *Machine) Start(main *Code, modules map[string]*Code, args ...Value) {
	m.modules, m.results, m.failure = modules, nil, nil
	m.thread = m.newCall(roleMain, m.load(main, m.globals()), args)
	m.status = Preempted
	m.chargeFor(args)
}

func (m *Machine) load(code *Code, env *Table) Value {
	return newClosure(code.protos[0], env, 0).value()
}

// newCall makes a thread that will call fn when it first runs.
func (m *Machine) newCall(bottom role, fn Value, args []Value) *thread {
	th := m.newThread(bottom, m.globals(), fn)
	m.put(th, 2, args)
	th.frames = append(th.frames, frame{&continuation[0], place{
		base: 2, slot: 1, result: 1, count: int32(len(args)), want: many, role: roleBegin,
	}})
	return th
}

// Run runs until the program ends, waits, or has spent the fuel. A unit is about ten nanoseconds.
// What a call that cannot stop has overspent comes off the next Run's fuel.
func (m *Machine) Run(fuel int) Status {
	if m.ended() {
		return m.status
	}
	m.turn = spareTurns.Get().(*turn)
	m.status, m.fuel, m.since = running, max(1, fuel)+min(0, m.fuel), m.now()
	for m.status == running {
		if m.fuel < 0 {
			m.stop(Preempted)
		} else if in := m.interpret(); in != nil {
			err := m.operate(in)
			if err == nil && m.room < 0 && m.status == running {
				err = m.checkMemory(0)
			}
			if err != nil {
				m.raise(err)
			}
		}
	}
	m.ran = m.clock()
	spareTurns.Put(m.turn)
	m.turn = nil
	return m.status
}

func (m *Machine) clock() time.Duration { return m.ran + max(0, m.now().Sub(m.since)) }
func (m *Machine) stop(why Status)      { m.status = why }
func (m *Machine) ended() bool          { return m.status == Done || m.status == Failed }

func (m *Machine) end(message, traceback string) {
	m.failure = &Error{message, traceback}
	m.stop(Failed)
}

// Results is what the program returned.
func (m *Machine) Results() []Value { return m.results }

// Err is why the program failed, or nil.
func (m *Machine) Err() *Error { return m.failure }

func (m *Machine) waiting() bool { return !m.ended() && m.thread.frame().role == roleWait }

// Resume gives a waiting call its results, for the next Run. The machine keeps them.
func (m *Machine) Resume(results ...Value) {
	if m.waiting() {
		m.chargeFor(results)
		m.finish(m.thread, results)
	}
}

// Raise makes a waiting call raise an error, at the next Run.
func (m *Machine) Raise(message string) {
	if m.waiting() {
		f := m.thread.frame()
		f.role, m.thread.stack[f.base] = roleRaise, String(message)
		m.room -= len(message)
	}
}

// Interrupt makes the next Run call fn, which may wait like any other code. When it returns,
// so does Run, with Returned, and the machine is as it was. An error in fn ends the program.
func (m *Machine) Interrupt(fn Value, args ...Value) {
	if !m.ended() {
		m.switchTo(m.newCall(roleInterrupt, fn, args))
	}
}

// Abort makes the innermost call of repl.guard return false and message, past any pcall.
// It reports whether there is such a call.
func (m *Machine) Abort(message string) bool {
	for th := m.thread; th != nil && !m.ended(); th = th.parent {
		for at := len(th.frames) - 1; at > 0; at-- {
			if th.frames[at].role == roleGuard {
				for m.thread != th {
					m.abandon()
				}
				m.unwindTo(at, String(message))
				return true
			}
		}
	}
	return false
}

// Keep stores a value that travels with the machine, out of the program's reach.
func (m *Machine) Keep(name string, value Value) {
	if m.kept == nil {
		m.kept = NewTable(0, 0)
	}
	m.kept.SetField(name, value)
}

// Kept returns what Keep stored.
func (m *Machine) Kept(name string) Value {
	if m.kept == nil {
		return Nil
	}
	return m.kept.Field(name)
}

func (m *Machine) now() time.Time {
	if m.Host == nil {
		return time.Now()
	}
	return m.Host.Now()
}
