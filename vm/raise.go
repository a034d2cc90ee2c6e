package vm

import "errors"

// thrown is an error that is a Lua value. Other errors become strings, after the place of the fault.
type thrown struct{ value Value }

func (t thrown) Error() string { return t.value.String() }

// fatal is an error that no program can catch.
type fatal struct{ error }

// raise takes an error to whatever catches it.
func (m *Machine) raise(err error) {
	for err != nil {
		var value Value
		if t, ok := errors.AsType[thrown](err); ok {
			value = t.value
		} else if value = m.located(1, err.Error()); errors.As(err, new(fatal)) {
			m.end(value.text(), m.traceback(m.thread, 1))
			return
		}
		err = m.throw(value)
	}
}

// throw returns an error if it had to make a call, and that failed.
func (m *Machine) throw(value Value) error {
	if !m.catches() {
		return m.giveUp(value)
	}
	for {
		th := m.thread
		at := th.catcher(len(th.frames))
		switch {
		case at == 0:
			if m.abandon(); m.thread.frame().role == roleResume {
				m.finishAfter(m.thread, falseValue, []Value{value})
				return nil
			}
			if m.thread.pop(); value.isText() {
				value = m.located(1, value.String())
			}
		case th.frames[at].role == roleHandle:
			return m.callHandler(roleHandling, Nil, th.stack[th.frames[at].slot], value)
		case th.frames[at].role == roleHandling:
			m.unwindTo(th.catcher(at), String("error in error handling"))
			return nil
		default:
			m.unwindTo(at, value)
			return nil
		}
	}
}

// catcher returns the highest frame below that stops an error, or 0.
func (th *thread) catcher(below int) int {
	at := below - 1
	for at > 0 && (th.frames[at].role < roleProtect || th.frames[at].role > roleDescribe) {
		at--
	}
	return at
}

func (m *Machine) catches() bool {
	for th := m.thread; ; th = th.parent {
		if at := th.catcher(len(th.frames)); at > 0 {
			return th.frames[at].role != roleDescribe
		}
		if th.frames[0].role != roleCoroutine {
			return false
		}
		if th.parent.frame().role == roleResume {
			return true
		}
	}
}

// abandon leaves the running thread, for good.
func (m *Machine) abandon() {
	th := m.thread
	m.thread, th.parent, th.failed = th.parent, nil, true
}

// callHandler calls a function with an error, above the frames that raised it.
func (m *Machine) callHandler(r role, note, handler, value Value) error {
	th := m.thread
	if n := len(th.frames); n+handlerDepth > cap(th.frames) && n+handlerDepth > m.limits.CallDepth-th.depth {
		if n > m.limits.CallDepth+10*handlerDepth {
			return fatal{m.overflow()}
		}
		m.growFrames(th, n+handlerDepth)
	}
	slot := th.unused()
	m.put(th, slot, []Value{note, handler, value})
	if err := m.push(r, slot, 0, slot, 0); err != nil {
		return fatal{err}
	}
	return m.call(slot+1, 1, slot+1, 1)
}

// unwindTo makes the protected call at a frame return false and value.
func (m *Machine) unwindTo(at int, value Value) {
	th := m.thread
	th.frames = th.frames[: at+1 : max(at+1, min(cap(th.frames), m.limits.CallDepth-th.depth))]
	m.finishAfter(th, falseValue, []Value{value})
}

// giveUp ends the program, once it has a text for the error.
func (m *Machine) giveUp(value Value) error {
	traceback := m.traceback(m.thread, 1)
	describing := false
	for th := m.thread; th != nil; th = th.parent {
		for i := range th.frames {
			describing = describing || th.frames[i].role == roleDescribe
		}
	}
	if handler := m.metamethod(value, eventToString); value.isTable() && handler.IsFunction() && !describing {
		return m.callHandler(roleDescribe, String(traceback), handler, value)
	}
	message := value.String()
	if !value.isText() {
		if text, err := encodeJSON(value, 64<<10); err == nil && value.isTable() {
			message = string(text)
		}
		message = m.located(1, "error with the value "+message).text()
	}
	m.end(message, traceback)
	return nil
}
