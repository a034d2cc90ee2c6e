package vm

import (
	"errors"
	"fmt"
)

// A thread is a stack of calls: the agent's own, a coroutine's, or an interruption's.
type thread struct {
	header
	stack  []Value
	frames []frame // the first says what kind of thread it is; none once it has returned
	top    int     // the end of the values that the last call or "..." gave
	env    *Table
	parent *thread // which it runs for; nil unless it is running or has resumed another
	depth  int     // the frames of its parents
	failed bool    // the frames remain only for debug.traceback
}

// A frame is a call in progress. A Lua function lies just below its registers, and the values
// of its "..." just below that.
type frame struct {
	ip *instruction // the last that it began
	place
}

type place struct {
	base   int32 // its first register or argument
	slot   int32 // where the caller put the function
	result int32 // where its results go
	count  int32 // the values of "...", or the arguments of a Go function
	want   int16 // how many results, or many
	role   role
	tail   bool // it replaced its caller
}

const (
	threadSize = 96
	frameSize  = 32
)

// role says what a frame that is not Lua's does when the call above it returns, which leaves its
// results at the frame's base. The numbers are a stored format.
type role uint8

const (
	roleLua       role = iota
	roleMain           // end the agent
	roleCoroutine      // end the coroutine
	roleInterrupt      // go back to what was interrupted
	roleProtect        // pcall: put true first
	roleGuard          // the same, and Abort stops here
	roleHandle         // xpcall, with the handler in its slot
	roleHandling       // xpcall's handler is running: pass its result to that xpcall
	roleDescribe       // an uncaught error's __tostring is running, with the traceback in its slot
	roleDecide         // a comparison's metamethod: take the caller's branch
	roleDecideNot      // the same, negated
	roleReenter        // call the Go function again, with one more argument
	roleWait           // the host gives the results
	roleYield          // whoever resumes gives the results
	roleResume         // a coroutine gives the results, after true or false
	roleWrap           // a coroutine gives the results, and its errors pass through
	roleBegin          // call the function in its slot
	roleRaise          // raise the host's message
	roleCount
)

// A frame that is not Lua's stands before the one instruction that continues it.
var continuation = [2]instruction{1: {op: opContinue}}

func (m *Machine) newThread(bottom role, env *Table, fn Value) *thread {
	th := &thread{stack: make([]Value, 12), frames: make([]frame, 1, 4), env: env}
	th.frames[0] = frame{&continuation[0], place{base: 1, role: bottom}}
	th.stack[1] = fn
	m.room -= th.footprint()
	return th
}

func (th *thread) footprint() int {
	return threadSize + len(th.stack)*valueSize + cap(th.frames)*frameSize
}

func (th *thread) frame() *frame                { return &th.frames[len(th.frames)-1] }
func (th *thread) registers(f *frame) registers { return registers{&th.stack[f.base]} }
func (th *thread) closure(f *frame) *closure    { return th.stack[f.base-1].closure() }

// pop returns the frame that it takes off, which is valid until the next push.
func (th *thread) pop() *frame {
	f := th.frame()
	th.frames = th.frames[:len(th.frames)-1]
	return f
}

// unused is the first slot that no frame needs.
func (th *thread) unused() int {
	f := th.frame()
	if f.role == roleLua {
		return int(f.base) + th.closure(f).proto.room - frameSlack
	}
	return int(f.base+f.count) + 1
}

// ensure makes the stack longer than end. Memory is checked at the next chance.
func (m *Machine) ensure(th *thread, end int) {
	if end >= len(th.stack) {
		m.growStack(th, end)
	}
}

func (m *Machine) growStack(th *thread, end int) {
	stack := make([]Value, max(end+8, 2*len(th.stack)))
	m.room -= (len(stack) - copy(stack, th.stack)) * valueSize
	th.stack = stack
}

// handlerDepth is the room that an error handler has after a stack overflow.
const handlerDepth = 100

// push adds a frame that is not Lua's to the running thread.
func (m *Machine) push(r role, slot, count, result, want int) error {
	th := m.thread
	n := len(th.frames)
	if n == cap(th.frames) {
		most := m.limits.CallDepth - th.depth
		if n >= most {
			return m.overflow()
		}
		m.growFrames(th, min(2*n, most))
	}
	th.frames = th.frames[:n+1]
	f := &th.frames[n]
	f.ip, f.role, f.tail, f.want = &continuation[0], r, false, int16(want)
	f.base, f.slot, f.count, f.result = int32(slot+1), int32(slot), int32(count), int32(result)
	return nil
}

func (m *Machine) growFrames(th *thread, size int) {
	m.room -= (size - cap(th.frames)) * frameSize
	th.frames = append(make([]frame, 0, size), th.frames...)
}

func (m *Machine) overflow() error {
	return fmt.Errorf("stack overflow; limits.call_depth is %d", m.limits.CallDepth)
}

// What a Go function may return in place of an error.
type (
	switched  struct{}
	delegated struct{}
)

func (switched) Error() string  { return "the function has arranged what runs next" }
func (delegated) Error() string { return "the function has put another call in its place" }

// call begins a call of the function at slot with the args after it. A Go function runs at once.
func (m *Machine) call(slot, args, result, want int) error {
	for {
		th := m.thread
		if !th.stack[slot].IsFunction() {
			handler := m.metamethod(th.stack[slot], eventCall)
			if !handler.IsFunction() {
				return m.operandError("call", &th.stack[slot])
			}
			m.ensure(th, slot+args+1)
			copy(th.stack[slot+1:], th.stack[slot:slot+args+1])
			th.stack[slot], args = handler, args+1
		}
		p := th.stack[slot].closure().proto
		if p.native == nil {
			return m.enter(p, slot, args, result, want)
		}
		c := &m.current
		c.slot, c.args, c.result, c.want, c.reentered = slot, args, result, want, false
		if again, err := m.runNative(p); !again {
			return err
		}
		slot, args, result, want = c.slot, c.args, c.result, c.want
	}
}

// runNative makes the current call, and reports whether another has taken its place.
func (m *Machine) runNative(p *proto) (again bool, err error) {
	c := &m.current
	m.fuel -= 2
	c.active, c.results = true, 0
	err = p.native(c)
	c.active = false
	switch err.(type) {
	case nil:
		m.settle(m.thread, c.result, c.results, c.want)
	case switched:
		return false, nil
	case delegated:
		return true, nil
	}
	return false, err
}

func (m *Machine) enter(p *proto, slot, args, result, want int) error {
	th := m.thread
	m.ensure(th, slot+max(args, p.params)+1+p.room)
	if err := m.push(roleLua, slot, 0, result, want); err != nil {
		return err
	}
	for ; args < p.params; args++ {
		th.stack[slot+1+args] = Nil
	}
	f := th.frame()
	if f.ip = &p.instructions[0]; p.Vararg {
		f.base, f.count = int32(slot+args+2), int32(args-p.params)
		for i := range p.params + 1 {
			th.stack[slot+args+1+i], th.stack[slot+i] = th.stack[slot+i], Nil
		}
	}
	m.fuel -= p.cost
	return nil
}

// callValues begins a call above all that is in use.
func (m *Machine) callValues(result, want int, call ...Value) error {
	slot := m.thread.unused()
	m.put(m.thread, slot, call)
	if fn := call[0]; fn.IsFunction() && fn.closure().proto.native == nil {
		return m.enter(fn.closure().proto, slot, len(call)-1, result, want)
	}
	return m.call(slot, len(call)-1, result, want)
}

// put copies values, which may be on the stack already.
func (m *Machine) put(th *thread, at int, values []Value) {
	m.ensure(th, at+len(values))
	switch to := th.stack[at:]; len(values) {
	case 0:
	case 1:
		to[0] = values[0]
	case 2:
		to[0], to[1] = values[0], values[1]
	case 3:
		to[0], to[1], to[2] = values[0], values[1], values[2]
	case 4:
		to[0], to[1], to[2], to[3] = values[0], values[1], values[2], values[3]
	default:
		m.fuel -= copy(to, values) / 8
	}
}

// settle makes the count results at their place into as many as are wanted.
func (m *Machine) settle(th *thread, result, count, want int) {
	if th.top = result + count; count < want {
		m.pad(th, result+want)
	}
}

// pad fills the stack with nil from its top up to end.
func (m *Machine) pad(th *thread, end int) {
	m.ensure(th, end)
	for at := th.top; at < end; at++ {
		th.stack[at] = Nil
	}
}

// wanted drops the results that nobody takes, for their place may be among live registers.
func wanted(results []Value, want int) []Value {
	if want != many && len(results) > want {
		return results[:want]
	}
	return results
}

// finish ends the top frame of th with these results.
func (m *Machine) finish(th *thread, results []Value) {
	p := th.pop()
	results = wanted(results, int(p.want))
	m.put(th, int(p.result), results)
	m.settle(th, int(p.result), len(results), int(p.want))
}

// finishAfter is finish with one more result in front.
func (m *Machine) finishAfter(th *thread, first Value, results []Value) {
	p := th.pop()
	if p.want != many {
		results = wanted(results, max(0, int(p.want)-1))
	}
	m.put(th, int(p.result)+1, results)
	th.stack[p.result] = first
	m.settle(th, int(p.result), 1+len(results), int(p.want))
}

// valuesFrom returns count values from a slot, or if that is many, those up to the top.
func (th *thread) valuesFrom(first, count int) []Value {
	if count == many {
		count = max(0, th.top-first)
	}
	return th.stack[first : first+count]
}

// tailCall replaces the running function. A Go function is simply called, so that its errors have a line.
func (m *Machine) tailCall(slot, args int) error {
	th := m.thread
	fn := th.stack[slot]
	if !fn.IsFunction() {
		fn = m.metamethod(fn, eventCall)
	}
	if !fn.IsFunction() || fn.closure().proto.native != nil {
		return m.call(slot, args, slot, many)
	}
	p := th.pop()
	copy(th.stack[p.slot:], th.stack[slot:slot+args+1])
	err := m.call(int(p.slot), args, int(p.result), int(p.want))
	if err == nil {
		th.frame().tail = true
	}
	return err
}

// proceed continues the top frame, which is not Lua's.
func (m *Machine) proceed() error {
	th := m.thread
	f := th.frame()
	f.ip = &continuation[0]
	results := th.valuesFrom(int(f.base), many)
	switch f.role {
	case roleMain:
		m.results = append([]Value(nil), results...)
		m.stop(Done)
	case roleCoroutine:
		m.handBack(results)
		th.frames, th.stack = nil, nil
	case roleInterrupt:
		m.thread, th.parent = th.parent, nil
		m.stop(Returned)
	case roleProtect, roleGuard, roleHandle:
		m.finishAfter(th, trueValue, results)
	case roleHandling:
		m.unwindTo(th.catcher(len(th.frames)-1), th.stack[f.base])
	case roleDescribe:
		m.end(th.stack[f.base].String(), th.stack[f.slot].String())
	case roleDecide, roleDecideNot:
		verdict := th.stack[f.base].Truthy() == (f.role == roleDecide)
		th.pop()
		th.frame().ip = th.frame().ip.branch(verdict)
	case roleReenter:
		return m.reenter(th.pop())
	case roleBegin:
		p := th.pop()
		return m.call(int(p.slot), int(p.count), int(p.result), int(p.want))
	case roleRaise:
		return errors.New(th.stack[th.pop().base].String())
	default:
		m.stop(Waiting)
	}
	return nil
}

func (m *Machine) reenter(f *frame) error {
	c := &m.current
	c.slot, c.args, c.result, c.want, c.reentered = int(f.slot), int(f.count)+1, int(f.result), int(f.want), true
	if again, err := m.runNative(c.self().proto); !again {
		return err
	}
	return m.call(c.slot, c.args, c.result, c.want)
}

// handBack leaves the running coroutine, and gives values to the call that resumed it.
func (m *Machine) handBack(values []Value) {
	th := m.thread
	m.thread, th.parent = th.parent, nil
	if m.thread.frame().role == roleResume {
		m.finishAfter(m.thread, trueValue, values)
	} else {
		m.finish(m.thread, values)
	}
}

// switchTo makes child the running thread.
func (m *Machine) switchTo(child *thread) {
	child.parent, child.depth = m.thread, m.thread.depth+len(m.thread.frames)
	m.thread = child
}
