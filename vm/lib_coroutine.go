package vm

import (
	"errors"
	"fmt"
)

func openCoroutine(l *Library) {
	l.RegisterHidden("coroutine.wrapped", coroutineWrapped)
	wrapped := l.functions["coroutine.wrapped"]
	l.registerAll("coroutine.", map[string]Func{
		"create": func(c *Call) error {
			co, err := c.newCoroutine()
			if err != nil {
				return err
			}
			return c.giveOne(co)
		},
		"wrap": func(c *Call) error {
			co, err := c.newCoroutine()
			if err != nil {
				return err
			}
			return c.giveOne(c.m.bind(wrapped, co))
		},
		"resume": coroutineResume, "yield": coroutineYield, "status": coroutineStatus, "running": coroutineRunning,
	})
}

func (c *Call) newCoroutine() (Value, error) {
	if !c.Arg(1).IsFunction() {
		return Nil, c.badArgument(1, "Lua function expected")
	}
	return c.m.newThread(roleCoroutine, c.m.thread.env, c.Arg(1)).value(), nil
}

func (c *Call) coroutine(i int) (*thread, error) {
	if !c.Arg(i).isThread() {
		return nil, c.badArgument(i, "coroutine expected")
	}
	return c.Arg(i).thread(), nil
}

const suspended = "suspended"

func (m *Machine) statusOf(co *thread) string {
	switch {
	case co == m.thread:
		return "running"
	case co.failed || len(co.frames) == 0:
		return "dead"
	case co.parent != nil || co.frames[0].role != roleCoroutine:
		return "normal"
	}
	return suspended
}

func (m *Machine) checkResumable(co *thread) error {
	if status := m.statusOf(co); status != suspended {
		return fmt.Errorf("cannot resume %s coroutine", status)
	}
	if m.thread.depth+len(m.thread.frames) >= m.limits.CallDepth {
		return m.overflow()
	}
	return nil
}

func (c *Call) resume(as role, co *thread, args []Value) error {
	if err := c.suspend(as, 0); err != nil {
		return err
	}
	c.m.switchTo(co)
	if len(co.frames) > 1 {
		c.m.finish(co, args)
		return switched{}
	}
	c.m.put(co, 2, args)
	c.slot, c.args, c.result, c.want = 1, len(args), 1, many
	return delegated{}
}

func coroutineResume(c *Call) error {
	co, err := c.coroutine(1)
	if err != nil {
		return err
	}
	if err := c.m.checkResumable(co); err != nil {
		return c.Return(falseValue, String(err.Error()))
	}
	return c.resume(roleResume, co, c.argsFrom(2))
}

func coroutineWrapped(c *Call) error {
	co := c.Upvalue(1)
	if !co.isThread() {
		return errBadCode
	}
	if err := c.m.checkResumable(co.thread()); err != nil {
		return err
	}
	return c.resume(roleWrap, co.thread(), c.Args())
}

func coroutineYield(c *Call) error {
	if c.m.thread.frames[0].role != roleCoroutine {
		return errors.New("attempt to yield from outside a coroutine")
	}
	if err := c.suspend(roleYield, 0); err != nil {
		return err
	}
	c.m.handBack(c.Args())
	return switched{}
}

func coroutineStatus(c *Call) error {
	co, err := c.coroutine(1)
	if err != nil {
		return err
	}
	return c.giveOne(String(c.m.statusOf(co)))
}

func coroutineRunning(c *Call) error {
	if c.m.thread.frames[0].role != roleCoroutine {
		return c.giveOne(Nil)
	}
	return c.giveOne(c.m.thread.value())
}
