package vm

import (
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Library is what every machine starts with. Finish registering before the first machine is
// made; after that any number of goroutines may share it.
//
// Snapshots refer to its functions and tables by name, so those names are a stored format.
type Library struct {
	functions map[string]*proto
	tables    []libraryTable
	modules   map[string]module
	toString  *closure
}

type libraryTable struct {
	name  string
	model *Table // its mark is its number
	links []int  // its entries that hold other tables of the library
}

// A module is what require finds: code to run, or functions to put in a table.
type module struct {
	code      *Code
	functions []string
}

// The tables that the machine itself uses.
const (
	globalsTable = iota
	stringMetaTable
	loadedTable
	preloadTable
)

// typeMetas names the table of what debug.setmetatable gave each type. Few machines have one.
const typeMetas = "type metatables"

// NewLibrary returns Lua's standard library, without files and with json.
func NewLibrary() *Library {
	l := &Library{functions: map[string]*proto{}, modules: map[string]module{}}
	for _, name := range []string{"_G", "string metatable", "package.loaded", "package.preload"} {
		l.addTable(name)
	}
	l.set(globalsTable, "_G", l.tables[globalsTable].model.Value())
	l.set(globalsTable, "_VERSION", intern("Lua 5.1"))
	for _, open := range []func(*Library){
		openBase, openPackage, openString, openTable, openMath, openCoroutine, openOS, openDebug, openJSON,
	} {
		open(l)
	}
	for _, name := range []string{"_G", "package", "string", "table", "math", "coroutine", "os", "debug"} {
		l.set(loadedTable, name, l.tables[l.table(name)].model.Value())
	}
	return l
}

func (l *Library) addTable(name string) int {
	model := NewTable(0, 0)
	model.mark, model.origin = uint32(len(l.tables)), ofLibrary
	l.tables = append(l.tables, libraryTable{name: name, model: model})
	return len(l.tables) - 1
}

func (l *Library) findTable(name string) int {
	return slices.IndexFunc(l.tables, func(t libraryTable) bool { return t.name == name })
}

// table returns the number of a global table such as "math", and makes it if need be.
func (l *Library) table(name string) int {
	number := l.findTable(name)
	if number < 0 {
		number = l.addTable(name)
		l.define(name, l.tables[number].model.Value())
	}
	return number
}

// define gives a value to a name such as "print" or "math.pi".
func (l *Library) define(name string, value Value) {
	if dot := strings.LastIndexByte(name, '.'); dot >= 0 {
		l.set(l.table(name[:dot]), name[dot+1:], value)
	} else {
		l.set(globalsTable, name, value)
	}
}

func (l *Library) set(number int, key string, value Value) {
	t := &l.tables[number]
	t.model.setEntry(intern(key), value)
	t.links = t.links[:0]
	for at, e := range t.model.entries {
		if e.value.isTable() {
			t.links = append(t.links, at)
		}
	}
}

// instantiate makes one machine's tables. They share the library's entries until they are written.
func (l *Library) instantiate() []Table {
	tables := make([]Table, len(l.tables))
	for i, from := range l.tables {
		t := &tables[i]
		*t = *from.model
		// Full entries make the first insertion build its own index too.
		t.entries, t.origin = slices.Clip(t.entries), unmodified
		for _, at := range from.links {
			t.own()
			t.entries[at].value = tables[t.entries[at].value.table().mark].Value()
		}
	}
	return tables
}

// extraTable finds or makes a table that travels by name, though the library lacks it.
func (m *Machine) extraTable(name string) *Table {
	if m.extra == nil {
		m.extra = map[string]*Table{}
	}
	if m.extra[name] == nil {
		m.extra[name] = &Table{origin: ofLibrary}
	}
	return m.extra[name]
}

// Register gives programs a function, by a name such as "hello" or "till.open".
func (l *Library) Register(name string, fn Func) {
	l.RegisterHidden(name, fn)
	l.define(name, l.functions[name].builtin.value())
}

// RegisterHidden names a function for Call.Closure alone.
func (l *Library) RegisterHidden(name string, fn Func) { l.functions[name] = newBuiltin(name, fn) }

func newBuiltin(name string, fn Func) *proto {
	p := &proto{name: name, native: fn}
	p.builtin = &closure{proto: p}
	return p
}

// registerAll registers in the order of the names, which pairs then shows.
func (l *Library) registerAll(prefix string, functions map[string]Func) {
	for _, name := range slices.Sorted(maps.Keys(functions)) {
		l.Register(prefix+name, functions[name])
	}
}

// function finds a function by name. An agent may carry one that this host lacks, until it calls it.
func (l *Library) function(name string) *proto {
	if p := l.functions[name]; p != nil {
		return p
	}
	return newBuiltin(name, func(*Call) error { return fmt.Errorf("this host has no function %.80s", name) })
}

func (c *Call) builtin(name string) Value { return c.m.library.function(name).builtin.value() }

// Provide makes code what require(name) runs.
func (l *Library) Provide(name string, code *Code) { l.modules[name] = module{code: code} }

// ProvideFuncs makes require(name) a table of the functions.
func (l *Library) ProvideFuncs(name string, functions map[string]Func) {
	for key, fn := range functions {
		l.RegisterHidden(name+":"+key, fn)
	}
	l.modules[name] = module{functions: slices.Sorted(maps.Keys(functions))}
}

// Names lists the functions that a program can name, such as "string.rep".
func (l *Library) Names() (names []string) {
	for number, t := range l.tables {
		for key, value := range t.model.All() {
			if value.IsFunction() && number == globalsTable {
				names = append(names, key.text())
			} else if value.IsFunction() {
				names = append(names, t.name+"."+key.text())
			}
		}
	}
	slices.Sort(names)
	return names
}

// findCode finds code that needs no sending.
func (l *Library) findCode(hash Hash) *Code {
	if code := preludeCode(); code.hash == hash {
		return code
	}
	for _, m := range l.modules {
		if m.code != nil && m.code.hash == hash {
			return m.code
		}
	}
	return nil
}

//go:embed prelude.lua
var preludeSource string

const preludeName = "[builtin]"

var preludeCode = sync.OnceValue(func() *Code {
	code, err := Compile(preludeName, preludeSource, DefaultLimits())
	if err != nil {
		panic(err)
	}
	return code
})

// isPrelude goes by name, for an agent may be inside the prelude of an earlier release.
func (c *Code) isPrelude() bool { return c.chunk.Name == preludeName }

// prelude returns a function of prelude.lua.
func (m *Machine) prelude(name string) Value {
	protos := preludeCode().protos
	at := slices.IndexFunc(protos, func(p *proto) bool { return p.name == name })
	return newClosure(protos[at], m.globals(), 0).value()
}
