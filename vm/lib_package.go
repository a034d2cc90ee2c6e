package vm

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

func openPackage(l *Library) {
	l.registerAll("", map[string]Func{
		"loadstring": baseLoadString, "load": baseLoad, "require": packageRequire, "module": packageModule,
		"package.seeall": packageSeeAll,
	})
	l.define("package.loaded", l.tables[loadedTable].model.Value())
	l.define("package.preload", l.tables[preloadTable].model.Value())
	l.RegisterHidden(loadingName, func(*Call) error { return errors.New("this module is still loading") })
	l.ProvideFuncs("repl", map[string]Func{"guard": protectAs(roleGuard), "load": replLoad})
}

// loadingName names the function that stands for a module while it loads.
const loadingName = "require.loading"

// chunkName abridges a name as Lua does in its messages.
func chunkName(name string) string {
	const longestName, longestSource = 59, 43
	if strings.HasPrefix(name, "=") || strings.HasPrefix(name, "@") {
		return strings.Clone(name[1:min(len(name), 1+longestName)])
	}
	line := name[:min(len(name), longestSource)]
	if end := strings.IndexAny(line, "\r\n"); end >= 0 {
		line = line[:end]
	}
	if len(line) < len(name) {
		line += "..."
	}
	return `[string "` + line + `"]`
}

func (c *Call) compile(name, source string, console bool) (Value, error) {
	const fuelPerByte, treePerByte = 20, 30
	size := min(len(source), c.m.limits.SourceSize)
	if err := c.m.reserve(size * treePerByte); err != nil {
		return Nil, err
	}
	c.Spend(size * fuelPerByte)
	code, err := compileCode(name, source, c.m.limits, console)
	if err != nil {
		return Nil, err
	}
	c.m.room -= code.size
	return c.m.load(code, c.m.thread.env), nil
}

// giveOrFail returns a value, or nil and the message.
func (c *Call) giveOrFail(v Value, err error) error {
	if err != nil {
		return c.Return(Nil, String(err.Error()))
	}
	return c.giveOne(v)
}

func baseLoadString(c *Call) error {
	source, err := c.String(1)
	if err != nil {
		return err
	}
	name, err := c.stringOr(2, source)
	if err != nil {
		return err
	}
	return c.giveOrFail(c.compile(chunkName(name), source, false))
}

func baseLoad(c *Call) error {
	read, err := c.function(1)
	if err != nil {
		return err
	}
	name, err := c.stringOr(2, "=(load)")
	if err != nil {
		return err
	}
	return c.delegate(c.m.prelude("load"), read, String(name),
		c.builtin("pcall"), c.builtin("type"), c.builtin("table.concat"), c.builtin("loadstring"))
}

// replLoad compiles a line typed at a console: an expression, or statements whose locals outlive them.
func replLoad(c *Call) error {
	line, err := c.String(1)
	if err != nil {
		return err
	}
	name, err := c.String(2)
	if err != nil {
		return err
	}
	if fn, err := c.compile(name, "return "+line, false); err == nil {
		return c.giveOne(fn)
	}
	return c.giveOrFail(c.compile(name, line, true))
}

func packageRequire(c *Call) error {
	name, err := c.String(1)
	if err != nil {
		return err
	}
	m, key := c.m, String(name)
	m.payForText(key)
	loaded, loading := &m.tables[loadedTable], c.builtin(loadingName)
	if found := loaded.Get(key); found == loading {
		return fmt.Errorf("loop or previous error loading module '%.80s'", name)
	} else if found.Truthy() {
		return c.giveOne(found)
	}
	if number := m.library.findTable(name); number >= 0 {
		return c.giveOne(m.tables[number].Value())
	}
	provided := m.library.modules[name]
	if provided.functions != nil {
		t := NewTable(0, len(provided.functions))
		for _, function := range provided.functions {
			t.SetField(function, c.builtin(name+":"+function))
		}
		loaded.Set(key, t.Value())
		return c.giveOne(t.Value())
	}
	loader := m.tables[preloadTable].Get(key)
	if code := cmp.Or(provided.code, m.modules[name]); loader.IsNil() && code != nil {
		loader = m.load(code, m.thread.env)
	}
	if loader.IsNil() {
		return fmt.Errorf("module '%.80s' not found; a script takes along the modules beside it that it requires by a literal name", name)
	}
	return c.delegate(m.prelude("require"), key, loader, loaded.Value(), loading)
}

func packageModule(c *Call) error {
	name, err := c.String(1)
	if err != nil {
		return err
	}
	l, _ := c.m.level(c.m.thread, 1)
	if l.script() == nil {
		return errors.New("'module' not called from a Lua function")
	}
	if err := c.m.reserve(4 * tableSize * (1 + strings.Count(name, "."))); err != nil {
		return err
	}
	loaded := &c.m.tables[loadedTable]
	t, known := loaded.Field(name).AsTable()
	if !known {
		t = c.m.thread.env
		for part := range strings.SplitSeq(name, ".") {
			if t.Field(part).IsNil() {
				t.SetField(part, NewTable(0, 0).Value())
			}
			if t, known = t.Field(part).AsTable(); !known {
				return fmt.Errorf("name conflict for module '%.80s'", name)
			}
		}
		loaded.SetField(name, t.Value())
	}
	if t.Field("_NAME").IsNil() {
		t.SetField("_M", t.Value())
		t.SetField("_NAME", String(name))
		t.SetField("_PACKAGE", String(name[:strings.LastIndexByte(name, '.')+1]))
	}
	l.script().env = t
	return c.delegate(c.m.prelude("module"), t.Value(), c.m.newList(c.argsFrom(2)).Value())
}

func packageSeeAll(c *Call) error {
	t, err := c.Table(1)
	if err != nil {
		return err
	}
	if t.meta == nil {
		t.meta = c.m.newList(nil)
	}
	return c.m.rawSet(t.meta, eventIndex, c.m.thread.env.Value())
}
