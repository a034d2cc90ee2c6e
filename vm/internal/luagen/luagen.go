// Package luagen writes random Lua programs for tests. Each one ends, and prints only what
// Lua 5.1 defines, so that two right implementations print the same.
package luagen

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// Dialect is the implementation that a program is meant to be compared with.
type Dialect uint8

const (
	// Lua51 programs have no goto, and print their error messages.
	Lua51 Dialect = iota
	// LuaJIT programs have goto, and keep quiet about messages, which LuaJIT words differently.
	LuaJIT
)

// The prelude hides what may differ: addresses, the sign of zero and NaN, and long numbers.
const prelude = `local function text(v)
  if type(v) == "number" then return v ~= v and "nan" or v == 0 and "0" or string.format("%.14g", v) end
  if type(v) == "string" then return "'" .. v:sub(1, 200) .. "'" end
  if type(v) == "table" and rawget(v, "v") then return "<" .. text(v.v) .. ">" end
  return (type(v) == "boolean" or v == nil) and tostring(v) or type(v)
end
function show(...)
  local parts = {}
  for i = 1, select("#", ...) do parts[i] = text((select(i, ...))) end
  print(table.concat(parts, " "))
  return ...
end
function int(n) return n == n and n > -1e9 and n < 1e9 and math.floor(n) % 100 or 7 end
function pass(...) return ... end
function report(ok) show(ok) end
local meta = {}
function box(n) return setmetatable({v = n}, meta) end
local function value(x) return type(x) == "table" and rawget(x, "v") or #text(x) end
for i, event in ipairs{"add", "sub", "mul", "div", "mod", "pow", "concat"} do
  meta["__" .. event] = function(a, b) show(event, a, b) return box(int(value(a) * i + value(b))), 1 end
end
function meta.__unm(a) return box(-a.v) end
function meta.__eq(a, b) show("eq", a, b) return a.v == b.v and 1 or nil end
function meta.__lt(a, b) show("lt", a, b) return a.v < b.v end
function meta.__index(a, k) show("index", a, k) return k == "call" and meta.__call or a.v end
function meta.__newindex(a, k, v) show("newindex", a, k, v) end
function meta.__call(a, ...) return a.v, ... end
gn, gs, ga, gt, gb = 1, "g", false, {1, 2, 3, x = 4}, box(5)
`

// Program returns the program that seed stands for.
func Program(seed uint64, dialect Dialect) string {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 1)), dialect: dialect}
	g.WriteString(prelude)
	for range 6 {
		g.scope = []variable{{"gn", number}, {"gs", text}, {"ga", anything}, {"gt", table}, {"gb", object}}
		g.vararg = true
		g.line("%s(pcall(function(...)", g.reporter())
		for k := range function {
			g.declare(k)
		}
		g.statements(8)
		g.showScope()
		g.line("end, %s))", g.pick(`1, "two", nil`, "nil", "3, 4, 5, 6"))
	}
	return g.String()
}

// A kind is what a variable or an expression is sure to hold.
type kind uint8

const (
	number kind = iota
	text
	anything
	table
	object
	function
)

type variable struct {
	name string
	kind kind
}

type generator struct {
	*rand.Rand
	strings.Builder
	dialect Dialect
	scope   []variable
	names   int
	depth   int // of blocks
	nesting int // of expressions
	vararg  bool
	inLoop  bool
	labels  []string // that lie ahead in this function
}

func (g *generator) line(format string, args ...any) {
	fmt.Fprintf(&g.Builder, strings.Repeat("  ", g.depth)+format+"\n", args...)
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }
func (g *generator) oneIn(n int) bool              { return g.IntN(n) == 0 }

func (g *generator) reporter() string {
	if g.dialect == LuaJIT {
		return "report"
	}
	return "show"
}

func (g *generator) fresh(prefix string) string {
	g.names++
	return fmt.Sprint(prefix, g.names)
}

// variable picks a name of the given kind, or returns "" if none is in scope.
func (g *generator) variable(k kind) string {
	fitting := slices.DeleteFunc(slices.Clone(g.scope), func(v variable) bool { return v.kind != k })
	if len(fitting) == 0 {
		return ""
	}
	// The newest few are used most, so that one statement often has the same variable twice.
	return fitting[max(g.IntN(len(fitting)), g.IntN(len(fitting)))].name
}

func (g *generator) declare(k kind) {
	name := g.fresh("v")
	if last := g.scope[len(g.scope)-1]; last.name[0] == 'v' && last.kind == k && g.oneIn(2) {
		name = last.name
	}
	g.line("local %s = %s", name, g.expression(k))
	g.scope = append(g.scope, variable{name, k})
}

func (g *generator) showScope() {
	var names []string
	for _, v := range g.scope {
		if names = append(names, v.name); v.kind == table {
			names = append(names, v.name+"[1]", v.name+"[2]", v.name+".x", v.name+".y")
		}
	}
	g.line("show(%s)", strings.Join(names, ", "))
}

func (g *generator) statements(most int) {
	for range 1 + g.IntN(most) {
		g.statement()
	}
}

// block writes a scope in which the given variables exist, and ends it with last.
func (g *generator) block(last func(), variables ...variable) {
	outer := len(g.scope)
	g.scope = append(g.scope, variables...)
	g.depth++
	g.statements(3)
	if last != nil {
		last()
	}
	g.depth--
	g.scope = g.scope[:outer]
}

func (g *generator) statement() {
	simple := []func(){
		g.assignment, g.assignment, g.assignment, g.locals, g.leave, g.mistake,
		func() { g.declare(kind(g.IntN(int(function)))) },
		func() { g.line("show(%s)", g.list()) },
		func() { g.line("show(pcall(%s))", g.libraryCall()) },
	}
	if g.depth < 3 && g.oneIn(3) {
		simple = []func(){g.conditional, g.loop, g.loop, g.closure, g.closure, g.jump, g.coroutine}
	}
	simple[g.IntN(len(simple))]()
}

func (g *generator) assignment() {
	var targets, values []string
	for range 1 + g.IntN(2)*g.IntN(4) {
		k := kind(g.IntN(int(function)))
		target := g.variable(k)
		if k == anything && !g.oneIn(3) {
			target = g.field()
		}
		value := g.expression(k)
		if k == text {
			value = "(" + value + "):sub(1, 30)"
		}
		targets, values = append(targets, target), append(values, value)
	}
	if g.oneIn(4) {
		targets, values = append(targets, g.variable(anything), g.field()), append(values, g.multiple())
	}
	g.line("%s = %s", strings.Join(targets, ", "), strings.Join(values, ", "))
}

func (g *generator) locals() {
	a, b := g.fresh("a"), g.fresh("a")
	g.line("local %s, %s = %s", a, b, g.list())
	g.scope = append(g.scope, variable{a, anything}, variable{b, anything})
}

// mistake applies an operator to what may not suit it, for the sake of the message.
func (g *generator) mistake() {
	if g.dialect == LuaJIT {
		return
	}
	operand := func() string {
		return g.pick(g.variable(anything), g.variable(table)+".y", g.variable(table), "missing")
	}
	a, b := operand(), operand()
	g.line("show(pcall(function() local own = %s; %s end))", b, g.pick(
		"return "+a+" + own", "return 1 - "+a, "return -own", "return #own.z", "return "+a+" < own", "return 2 >= "+a,
		"local _ = 'x' .. own .. "+a, "own.z.z = 1", "own:absent()", "for i = 1, own and {} do end"))
}

func (g *generator) leave() {
	switch {
	case len(g.labels) > 0 && g.oneIn(2):
		g.line("if %s then goto %s end", g.condition(), g.pick(g.labels...))
	case g.inLoop:
		g.line("if %s then break end", g.condition())
	case g.depth > 1:
		g.line("if %s then return %s end", g.condition(), g.list())
	}
}

func (g *generator) conditional() {
	g.line("if %s then", g.condition())
	g.block(nil)
	for g.oneIn(3) {
		g.line("elseif %s then", g.condition())
		g.block(nil)
	}
	if g.oneIn(2) {
		g.line("else")
		g.block(nil)
	}
	g.line("end")
}

// loop keeps a closure from each round, and calls them when the loop is over.
func (g *generator) loop() {
	kept, counter, i := g.fresh("kept"), g.fresh("n"), variable{g.fresh("i"), number}
	keep := func() {
		v := g.variable(number)
		g.line("%s[#%[1]s + 1] = function() %s return %s, %s end", kept, g.pick("", v+" = "+v+" + 1"), v, i.name)
	}
	wasInLoop := g.inLoop
	g.inLoop = true
	g.line("do local %s, %s = {}, 0", kept, counter)
	last := "end"
	switch g.IntN(6) {
	case 0:
		g.line("for %s = %s do", i.name, g.pick("1, 3", "3, 1, -1", "1, 0", "0.5, 1.5, 0.5", "'1', '2'", "1, int("+g.expression(number)+") % 4"))
	case 1:
		g.line("for %s, _ in %s do", i.name, g.pick("ipairs{4, 5, 6}", "pairs{7, 8}", "next, {9}", "ipairs{1, nil, 3}"))
	case 2:
		g.line("for %s in function(limit, n) if n < limit then return n + 1 end end, 3, 0 do", i.name)
	case 3, 4:
		g.line("while %s < 3 and (%s or %[1]s < 1) do %[1]s = %[1]s + 1 local %[3]s = %[1]s", counter, g.condition(), i.name)
	default:
		g.line("repeat %s = %[1]s + 1 local %s = %[1]s", counter, i.name)
		last = fmt.Sprintf("until %s > 2 or %s > 1", counter, i.name)
	}
	g.block(keep, i)
	g.inLoop = wasInLoop
	g.line("%s", last)
	g.line("for _, f in ipairs(%s) do show(f()) show(f()) end end", kept)
}

// body writes the statements of a function, which can call only those made before it.
func (g *generator) body(vararg bool, params ...variable) {
	scope, wasVararg, inLoop, labels := g.scope, g.vararg, g.inLoop, g.labels
	g.scope = slices.Clone(scope)
	if !g.oneIn(4) {
		g.scope = slices.DeleteFunc(g.scope, func(v variable) bool { return v.kind == function })
	}
	g.vararg, g.inLoop, g.labels = vararg, false, nil
	g.block(func() { g.line("return %s", g.list()) }, params...)
	g.scope, g.vararg, g.inLoop, g.labels = scope, wasVararg, inLoop, labels
}

func (g *generator) closure() {
	name, param, vararg := g.fresh("f"), g.fresh("p"), g.pick("", ", ...")
	g.line(g.pick("local function %s(%s%s)", "local %s = function(%s%s)"), name, param, vararg)
	g.body(vararg != "", variable{param, anything})
	g.line("end")
	g.scope = append(g.scope, variable{name, function})
	g.line("show(%s(%s))", name, g.list())
}

func (g *generator) coroutine() {
	name := g.fresh("co")
	g.line("do local %s = coroutine.create(function(...) show(coroutine.yield(...))", name)
	g.body(true)
	g.line("end)")
	for range 2 {
		g.line("show(coroutine.resume(%s, %s)) show(coroutine.status(%[1]s))", name, g.list())
	}
	g.line("end")
}

func (g *generator) jump() {
	if g.dialect != LuaJIT {
		g.conditional()
		return
	}
	again, out, counter := g.fresh("again"), g.fresh("out"), g.fresh("n")
	g.labels = append(g.labels, out)
	g.line("do local %s = 0 ::%s:: do %[1]s = %[1]s + 1", counter, again)
	g.block(func() { g.line("if %s < 3 then goto %s end", counter, again) })
	g.line("end ::%s:: end", out)
	g.labels = g.labels[:len(g.labels)-1]
}
