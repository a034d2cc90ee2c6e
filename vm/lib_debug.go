package vm

func openDebug(l *Library) {
	l.registerAll("debug.", map[string]Func{"traceback": debugTraceback, "getinfo": debugGetInfo})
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
	info.SetField("source", String("@"+source))
	info.SetField("short_src", String(source))
	info.SetField("currentline", integer(line))
	info.SetField("linedefined", integer(defined))
	info.SetField("func", fn)
	if name != "" {
		info.SetField("name", String(name))
	}
	c.m.room -= info.footprint() + len(source)
	return c.giveOne(info.Value())
}
