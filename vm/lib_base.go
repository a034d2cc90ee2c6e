package vm

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sojourn-agents/sojourn/vm/internal/numeral"
)

func openBase(l *Library) {
	l.Register("next", baseNext)
	l.RegisterHidden("ipairs.next", ipairsNext)
	next, nextItem := l.functions["next"], l.functions["ipairs.next"]
	next.iterator, nextItem.iterator = iteratesPairs, iteratesList
	l.registerAll("", map[string]Func{
		"pairs": iterateWith(next, Nil), "ipairs": iterateWith(nextItem, integer(0)),
		"assert": baseAssert, "error": baseError, "pcall": protectAs(roleProtect), "xpcall": baseXpcall,
		"print": basePrint, "tostring": baseToString, "tonumber": baseToNumber, "type": baseType,
		"select": baseSelect, "unpack": baseUnpack,
		"getmetatable": baseGetMetatable, "setmetatable": baseSetMetatable,
		"rawget": baseRawGet, "rawset": baseRawSet, "rawequal": baseRawEqual,
		"getfenv": baseGetEnv, "setfenv": baseSetEnv,
		"collectgarbage": baseCollectGarbage, "gcinfo": baseGCInfo,
	})
	l.RegisterHidden("print.line", printList)
	l.toString = l.functions["tostring"].builtin
}

func iterateWith(next *proto, first Value) Func {
	return func(c *Call) error {
		if _, err := c.Table(1); err != nil {
			return err
		}
		return c.give(next.builtin.value(), c.Arg(1), first)
	}
}

func baseNext(c *Call) error {
	t, err := c.Table(1)
	if err != nil {
		return err
	}
	key, value, _, err := c.m.next(t, c.Arg(2))
	if err != nil {
		return thrown{String(err.Error())}
	}
	if key.IsNil() {
		return c.giveOne(Nil)
	}
	return c.give(key, value)
}

func ipairsNext(c *Call) error {
	t, err := c.Table(1)
	if err != nil {
		return err
	}
	i, err := c.integer(2)
	if value := t.Index(i + 1); err == nil && !value.IsNil() {
		return c.give(integer(i+1), value)
	}
	return err
}

func baseAssert(c *Call) error {
	if c.Arg(1).Truthy() {
		return c.give(c.Args()...)
	}
	if err := c.needs(1); err != nil {
		return err
	}
	message, err := c.stringOr(2, "assertion failed!")
	if err != nil {
		return err
	}
	return errors.New(message)
}

func baseError(c *Call) error {
	level, err := c.integerOr(2, 1)
	if err != nil {
		return err
	}
	if c.Arg(1).isText() && level > 0 {
		return thrown{c.m.located(level, c.Arg(1).String())}
	}
	return thrown{c.Arg(1)}
}

func protectAs(r role) Func {
	return func(c *Call) error {
		if err := c.needs(1); err != nil {
			return err
		}
		return c.callAbove(r, 0, c.args-1, many)
	}
}

func baseXpcall(c *Call) error {
	if err := c.needs(2); err != nil {
		return err
	}
	c.m.thread.stack[c.slot] = c.Arg(2)
	return c.callAbove(roleHandle, 0, 0, many)
}

// plainText is tostring without metamethods. It numbers an object when it first shows it.
func (m *Machine) plainText(v Value) Value {
	if v.isString() {
		return v
	}
	if v.isObject() && !v.isBuiltin() && v.header().serial == 0 {
		m.serials++
		v.header().serial = m.serials
	}
	m.room -= longestNumber
	return String(v.String())
}

func baseToString(c *Call) error {
	if c.reentered {
		return c.giveOne(c.Arg(1))
	}
	if err := c.needs(1); err != nil {
		return err
	}
	if handler := c.m.metamethod(c.Arg(1), eventToString); !handler.IsNil() {
		c.m.put(c.m.thread, c.slot+1, []Value{handler, c.Arg(1)})
		return c.callAbove(roleReenter, 0, 1, 1)
	}
	return c.giveOne(c.m.plainText(c.Arg(1)))
}

func basePrint(c *Call) error {
	toString := c.m.thread.env.lookUp(nameToString)
	hasOwnText := func(v Value) bool { return !c.m.metamethod(v, eventToString).IsNil() }
	if toString.IsNil() {
		toString = c.builtin("tostring")
	}
	if toString.IsFunction() && toString.closure() == c.m.library.toString && !slices.ContainsFunc(c.Args(), hasOwnText) {
		for i, v := range c.Args() {
			c.Args()[i] = c.m.plainText(v)
		}
		return c.printLine(c.Args())
	}
	return c.delegate(c.m.prelude("print"), c.m.newList(c.Args()).Value(), integer(c.args), toString, c.builtin("print.line"))
}

var nameToString = intern("tostring")

// printList prints what tostring made of print's arguments.
func printList(c *Call) error {
	texts, err := c.Table(1)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(texts.array, func(v Value) bool { return !v.isText() }) {
		return thrown{c.m.located(2, "'tostring' must return a string to 'print'")}
	}
	return c.printLine(texts.array)
}

func (c *Call) printLine(texts []Value) error {
	line, err := c.m.join(texts, "\t", 1)
	if c.Spend(10); err != nil || c.m.Host == nil {
		return err
	}
	return c.m.Host.Print(line.text())
}

func baseToNumber(c *Call) error {
	base, err := c.integerOr(2, 10)
	if err != nil {
		return err
	}
	c.m.payForText(c.Arg(1))
	if base == 10 {
		if n, ok := c.Arg(1).toNumber(); ok {
			return c.giveOne(number(n))
		}
		if err := c.needs(1); err != nil {
			return err
		}
		return c.giveOne(Nil)
	}
	text, err := c.String(1)
	if err != nil {
		return err
	}
	if base < 2 || base > 36 {
		return c.badArgument(2, "base out of range")
	}
	digits, negative := strings.CutPrefix(strings.ToLower(strings.Trim(text, numeral.Space)), "-")
	if !negative {
		digits = strings.TrimPrefix(digits, "+")
	}
	if base == 16 {
		digits = strings.TrimPrefix(digits, "0x")
	}
	n, err := strconv.ParseUint(digits, base, 64)
	switch {
	case err != nil && !errors.Is(err, strconv.ErrRange):
		return c.giveOne(Nil)
	case negative:
		return c.giveOne(number(0 - float64(n)))
	}
	return c.giveOne(number(float64(n)))
}

func baseType(c *Call) error {
	if err := c.needs(1); err != nil {
		return err
	}
	return c.giveOne(typeNames[c.Arg(1).kind()])
}

func baseSelect(c *Call) error {
	if text, _ := c.Arg(1).AsString(); strings.HasPrefix(text, "#") {
		return c.giveOne(integer(c.args - 1))
	}
	i, err := c.integer(1)
	if err != nil {
		return err
	}
	if i < 0 {
		i += c.args
	}
	if i < 1 {
		return c.badArgument(1, "index out of range")
	}
	return c.give(c.argsFrom(i + 1)...)
}

func baseUnpack(c *Call) error {
	t, err := c.Table(1)
	if err != nil {
		return err
	}
	first, last, err := c.span(2, 1, t.Len())
	if err != nil || first > last {
		return err
	}
	if err := c.afford(last-first+1, "too many results to unpack"); err != nil {
		return err
	}
	results := c.spare(last - first + 1)
	for i := range results {
		results[i] = t.Index(first + i)
	}
	return c.give(results...)
}

// span reads two optional integers, from argument i on.
func (c *Call) span(i, first, last int) (int, int, error) {
	first, err := c.integerOr(i, first)
	if err == nil {
		last, err = c.integerOr(i+1, last)
	}
	return first, last, err
}

func tableOrNil(t *Table) Value {
	if t == nil {
		return Nil
	}
	return t.Value()
}

func baseGetMetatable(c *Call) error {
	if err := c.needs(1); err != nil {
		return err
	}
	if mask := c.m.metamethod(c.Arg(1), eventMetatable); !mask.IsNil() {
		return c.giveOne(mask)
	}
	return c.giveOne(tableOrNil(c.m.metatable(c.Arg(1))))
}

func baseSetMetatable(c *Call) error {
	t, err := c.Table(1)
	if err != nil {
		return err
	}
	meta, err := c.tableOrNil(2)
	if err != nil {
		return err
	}
	if t.meta != nil && !t.meta.lookUp(eventMetatable).IsNil() {
		return errors.New("cannot change a protected metatable")
	}
	t.meta = meta
	return c.giveOne(t.Value())
}

func baseRawGet(c *Call) error {
	t, err := c.Table(1)
	if err == nil {
		err = c.needs(2)
	}
	if err != nil {
		return err
	}
	c.m.payForText(c.Arg(2))
	return c.giveOne(t.Get(c.Arg(2)))
}

func baseRawSet(c *Call) error {
	t, err := c.Table(1)
	if err == nil {
		err = c.needs(3)
	}
	if err != nil {
		return err
	}
	c.m.payForText(c.Arg(2))
	if err := c.m.rawSet(t, c.Arg(2), c.Arg(3)); err != nil {
		return thrown{String(err.Error())}
	}
	return c.giveOne(t.Value())
}

func baseRawEqual(c *Call) error {
	if err := c.needs(2); err != nil {
		return err
	}
	c.m.payForText(c.Arg(1))
	return c.giveOne(Bool(c.Arg(1).Equal(c.Arg(2))))
}

// envHolder returns the Lua function that the first argument is or counts to, or nil for another.
func (c *Call) envHolder() (*closure, error) {
	if fn := c.Arg(1); fn.IsFunction() {
		if fn.closure().proto.native != nil {
			return nil, nil
		}
		return fn.closure(), nil
	}
	n, err := c.integerOr(1, 1)
	if err != nil {
		return nil, err
	}
	if n < 0 {
		return nil, c.badArgument(1, "level must be non-negative")
	}
	if n == 0 {
		return nil, nil
	}
	l, ok := c.m.level(c.m.thread, n)
	if !ok {
		return nil, c.badArgument(1, "invalid level")
	}
	if l.f == nil {
		return nil, fmt.Errorf("no function environment for tail call at level %d", n)
	}
	return l.script(), nil
}

func baseGetEnv(c *Call) error {
	fn, err := c.envHolder()
	if err != nil {
		return err
	}
	if fn == nil {
		return c.giveOne(c.m.thread.env.Value())
	}
	return c.giveOne(fn.env.Value())
}

var errFixedEnvironment = errors.New("'setfenv' cannot change environment of given object")

func baseSetEnv(c *Call) error {
	env, err := c.Table(2)
	if err != nil {
		return err
	}
	if !c.Arg(1).IsFunction() {
		if n, err := c.integer(1); err != nil {
			return err
		} else if n == 0 {
			c.m.thread.env = env
			return nil
		}
	}
	fn, err := c.envHolder()
	if err != nil {
		return err
	}
	if fn == nil {
		return errFixedEnvironment
	}
	fn.env = env
	return c.giveOne(fn.value())
}

func baseCollectGarbage(c *Call) error {
	option, err := c.stringOr(1, "collect")
	if err != nil {
		return err
	}
	switch option {
	case "count":
		return c.giveOne(number(float64(c.m.Footprint()) / 1024))
	case "collect":
		clear(c.m.thread.stack[c.slot+c.args+1:])
		c.m.Measure()
	case "step":
		return c.giveOne(trueValue)
	case "stop", "restart", "setpause", "setstepmul":
	default:
		return c.badArgument(1, fmt.Sprintf("invalid option '%.40s'", option))
	}
	return c.giveOne(integer(0))
}

func baseGCInfo(c *Call) error { return c.giveOne(number(math.Floor(float64(c.m.Footprint()) / 1024))) }
