package vm

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/sojourn-agents/sojourn/vm/internal/numeral"
)

// Func is a function written in Go. It ends with Return or Wait, with nil for no results, or with
// an error, which Lua can catch.
type Func func(*Call) error

// Call is a call of a Func. It is valid until the Func returns.
type Call struct {
	m          *Machine
	slot, args int // the function's place on the stack, and how many values follow it
	result     int
	want       int
	results    int
	active     bool
	reentered  bool
}

// Machine is the one that made the call.
func (c *Call) Machine() *Machine { return c.m }

// Arg returns an argument, counted from 1, or nil.
func (c *Call) Arg(i int) Value {
	if uint(i-1) < uint(c.args) {
		return c.m.thread.stack[c.slot+i]
	}
	return Nil
}

// Args returns all the arguments. The slice must not be kept.
func (c *Call) Args() []Value { return c.argsFrom(1) }

func (c *Call) argsFrom(i int) []Value {
	end := c.slot + c.args + 1
	return c.m.thread.stack[min(c.slot+i, end):end:end]
}

// String returns an argument that is a string or a number.
func (c *Call) String(i int) (string, error) {
	switch v := c.Arg(i); {
	case v.isString():
		return v.text(), nil
	case v.isNumber():
		return v.String(), nil
	}
	return "", c.expected(i, "string")
}

// Number returns an argument that is a number, or a string that spells one.
func (c *Call) Number(i int) (float64, error) {
	v := c.Arg(i)
	if v.isNumber() {
		return v.float(), nil
	}
	c.m.payForText(v)
	if n, ok := v.toNumber(); ok {
		return n, nil
	}
	return 0, c.expected(i, "number")
}

// Table returns an argument that is a table.
func (c *Call) Table(i int) (*Table, error) {
	if v := c.Arg(i); v.isTable() {
		return v.table(), nil
	}
	return nil, c.expected(i, "table")
}

// integer truncates an argument, within bounds that leave room to add two.
func (c *Call) integer(i int) (int, error) {
	n, err := c.Number(i)
	if -numeral.MaxExact < n && n < numeral.MaxExact {
		return int(n), err
	}
	if math.IsNaN(n) {
		return 0, err
	}
	return int(math.Copysign(numeral.MaxExact, n)), err
}

func (c *Call) integerOr(i, otherwise int) (int, error) {
	if c.Arg(i).IsNil() {
		return otherwise, nil
	}
	return c.integer(i)
}

func (c *Call) stringOr(i int, otherwise string) (string, error) {
	if c.Arg(i).IsNil() {
		return otherwise, nil
	}
	return c.String(i)
}

func (c *Call) tableOrNil(i int) (*Table, error) {
	t, isTable := c.Arg(i).AsTable()
	if !isTable && (c.args < i || !c.Arg(i).IsNil()) {
		return nil, c.badArgument(i, "nil or table expected")
	}
	return t, nil
}

func (c *Call) function(i int) (Value, error) {
	if v := c.Arg(i); v.IsFunction() {
		return v, nil
	}
	return Nil, c.expected(i, "function")
}

func (c *Call) needs(args int) error {
	if c.args < args {
		return c.badArgument(c.args+1, "value expected")
	}
	return nil
}

func (c *Call) expected(i int, typeName string) error {
	got := "no value"
	if i <= c.args {
		got = c.Arg(i).TypeName()
	}
	return c.badArgument(i, typeName+" expected, got "+got)
}

func (c *Call) badArgument(i int, problem string) error {
	kind, name := c.m.describe(&c.m.thread.stack[c.slot])
	if name == "" {
		name = c.self().proto.name
		name = name[strings.LastIndexByte(name, '.')+1:]
	}
	if kind == "method" {
		if i--; i == 0 {
			return fmt.Errorf("calling '%s' on bad self (%s)", name, problem)
		}
	}
	return fmt.Errorf("bad argument #%d to '%s' (%s)", i, name, problem)
}

// Return sets the results, which may overwrite the arguments. The machine keeps them.
func (c *Call) Return(results ...Value) error {
	c.m.chargeFor(results)
	return c.give(results...)
}

// give is Return for values whose memory has been charged.
func (c *Call) give(results ...Value) error {
	results = wanted(results, c.want)
	c.m.put(c.m.thread, c.result, results)
	c.results = len(results)
	return nil
}

func (c *Call) giveOne(result Value) error {
	c.m.thread.stack[c.result], c.results = result, 1
	return nil
}

// giveText returns a string that has just been allocated.
func (c *Call) giveText(s string) error {
	c.m.room -= len(s)
	return c.giveOne(String(s))
}

// maxResults bounds the values that unpack and its like put on the stack.
const maxResults = 1 << 20

// afford makes sure that there is memory for n results.
func (c *Call) afford(n int, tooMany string) error {
	if n > maxResults {
		return errors.New(tooMany)
	}
	if n*valueSize > c.m.room {
		return c.m.checkMemory(n * valueSize)
	}
	return nil
}

// spare returns n slots above the arguments, in which to gather results.
func (c *Call) spare(n int) []Value {
	first := c.slot + c.args + 1
	c.m.ensure(c.m.thread, first+n)
	c.m.fuel -= n / 4
	c.m.thread.top = first + n // so that Measure leaves them alone
	return c.m.thread.stack[first : first+n]
}

// Spend charges for work, in the units of Run's fuel.
func (c *Call) Spend(fuel int) { c.m.fuel -= fuel }

// Wait stops the machine, whose Resume or Raise will end this call.
func (c *Call) Wait() error {
	c.m.stop(Waiting)
	if err := c.suspend(roleWait, 0); err != nil {
		c.m.stop(running)
		return err
	}
	return switched{}
}

// suspend gives the call a frame, with its first count arguments.
func (c *Call) suspend(r role, count int) error {
	c.m.ensure(c.m.thread, c.slot+count+2)
	return c.m.push(r, c.slot, count, c.result, c.want)
}

// delegate ends the call by making another in its place.
func (c *Call) delegate(call ...Value) error {
	c.m.put(c.m.thread, c.slot, call)
	c.args = len(call) - 1
	return delegated{}
}

// callAbove suspends the call with its first count arguments, and calls the function that follows
// them with the args after that. With roleReenter, the result then becomes one more argument.
func (c *Call) callAbove(r role, count, args, want int) error {
	if err := c.suspend(r, count); err != nil {
		return err
	}
	slot := c.slot + 1 + count
	c.slot, c.args, c.result, c.want = slot, args, slot, want
	return delegated{}
}

// pause lets others run, and then calls this function again with these arguments.
func (c *Call) pause(args ...Value) error {
	c.m.put(c.m.thread, c.slot+1, args)
	if err := c.suspend(roleReenter, len(args)-1); err != nil {
		return err
	}
	c.m.fuel = min(c.m.fuel, -1)
	return switched{}
}

func (c *Call) self() *closure { return c.m.thread.stack[c.slot].closure() }

// Closure makes a function of a registered name that has values of its own, and can travel.
func (c *Call) Closure(name string, upvalues ...Value) Value {
	return c.m.bind(c.m.library.function(name), upvalues...)
}

func (m *Machine) bind(p *proto, upvalues ...Value) Value {
	bound := newClosure(p, nil, len(upvalues))
	copy(bound.up, upvalues)
	m.room -= closureSize + len(upvalues)*valueSize
	return bound.value()
}

// Upvalue returns one of the running Closure's values, counted from 1. After a move it could be anything.
func (c *Call) Upvalue(i int) Value {
	if up := c.self().up; uint(i-1) < uint(len(up)) {
		return up[i-1]
	}
	return Nil
}

// SetUpvalue replaces one of the running Closure's values.
func (c *Call) SetUpvalue(i int, v Value) {
	if up := c.self().up; uint(i-1) < uint(len(up)) {
		if v.isString() && (!up[i-1].isString() || v.length() > up[i-1].length()) {
			c.m.room -= v.length()
		}
		up[i-1] = v
	}
}
