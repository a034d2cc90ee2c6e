package vm

import "strings"

func openDebug(l *Library) {
	l.registerAll("debug.", map[string]Func{
		"traceback": debugTraceback, "getinfo": debugGetInfo, "getfenv": debugGetEnv, "setfenv": debugSetEnv,
		"getmetatable": func(c *Call) error { return c.giveOne(tableOrNil(c.m.metatable(c.Arg(1)))) },
		"setmetatable": debugSetMetatable,
	})
}

func debugSetMetatable(c *Call) error {
	meta, err := c.tableOrNil(2)
	switch v := c.Arg(1); {
	case err != nil:
		return err
	case v.isTable():
		v.table().meta = meta
	case v.isString():
		return c.badArgument(1, "the metatable of strings can be changed but not replaced")
	default:
		c.m.extraTable(typeMetas).setEntry(typeNames[v.kind()], tableOrNil(meta))
	}
	return c.giveOne(trueValue)
}

// environment returns where a coroutine or a Lua function keeps its environment, or nil.
func (v Value) environment() **Table {
	switch {
	case v.isThread():
		return &v.thread().env
	case v.IsFunction() && v.closure().proto.native == nil:
		return &v.closure().env
	}
	return nil
}

func debugGetEnv(c *Call) error {
	if env := c.Arg(1).environment(); env != nil {
		return c.giveOne((*env).Value())
	}
	return c.giveOne(Nil)
}

func debugSetEnv(c *Call) error {
	t, err := c.Table(2)
	if err != nil {
		return err
	}
	env := c.Arg(1).environment()
	if env == nil {
		return errFixedEnvironment
	}
	*env = t
	return c.giveOne(c.Arg(1))
}

// sourceOf undoes chunkName, but for what that abridged.
func sourceOf(name string) string {
	if given, ok := strings.CutPrefix(name, `[string "`); ok {
		return strings.TrimSuffix(given, `"]`)
	}
	return "@" + name
}

// optionalThread returns the thread to look at, and the number of the next argument.
func (c *Call) optionalThread() (*thread, int) {
	if c.Arg(1).isThread() {
		return c.Arg(1).thread(), 2
	}
	return c.m.thread, 1
}

func debugTraceback(c *Call) error {
	th, i := c.optionalThread()
	message := c.Arg(i)
	if i <= c.args && !message.isText() {
		return c.giveOne(message)
	}
	from, err := c.integerOr(i+1, 1)
	if err != nil {
		return err
	}
	text := c.m.traceback(th, max(1, from))
	if message.isText() {
		if err := c.m.reserve(message.textLength()); err != nil {
			return err
		}
		text = message.String() + "\n" + text
	}
	return c.giveText(text)
}

func debugGetInfo(c *Call) error {
	th, i := c.optionalThread()
	fn, line := c.Arg(i), -1
	if !fn.IsFunction() {
		n, err := c.integer(i)
		if err != nil {
			return c.badArgument(i, "function or level expected")
		}
		l, found := c.m.level(th, n)
		if fn = Nil; !found && n != 0 {
			return c.giveOne(Nil)
		} else if script := l.script(); script != nil {
			fn, line = script.value(), l.describe().Line
		}
	}
	what, source, defined, name := "C", "[builtin]", -1, ""
	if fn.IsFunction() {
		p := fn.closure().proto
		if name = p.name; p.native == nil {
			if what, source, defined = "Lua", p.code.chunk.Name, int(p.Line); p.number == 0 {
				what = "main"
			}
		}
	}
	info := NewTable(0, 8)
	info.SetField("what", String(what))
	info.SetField("source", String(sourceOf(source)))
	info.SetField("short_src", String(source))
	info.SetField("currentline", integer(line))
	info.SetField("linedefined", integer(defined))
	info.SetField("func", fn)
	if name != "" {
		info.SetField("name", String(name))
	}
	c.m.room -= info.footprint() + len(source)
	c.Spend(20 + len(source)/bytesPerFuel)
	return c.giveOne(info.Value())
}
