package vm_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/vm"
)

func tight() vm.Limits {
	limits := vm.DefaultLimits()
	limits.Memory, limits.SnapshotSize, limits.CallDepth = 2<<20, 1<<20, 2000
	return limits
}

// allocated returns the bytes that Go has allocated so far.
func allocated() int {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.TotalAlloc)
}

func live() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// Go's own count is the oracle: what the machine holds when it is stopped, and all it allocated on the way.
func TestMemoryIsBounded(t *testing.T) {
	const big = `local big = ("x"):rep(1e5) `
	for _, source := range []string{
		`local s = "x" while true do s = s .. s end`,
		`return ("x"):rep(1e10)`,
		`return ("xy"):rep(2^62)`,
		`local t = {} for i = 1, 1/0 do t[i] = i end`,
		`local t = {} for i = 1, 1/0 do t[-i] = i end`,
		`local t = {} for i = 1, 1/0 do t["k" .. i] = true end`,
		`local t = {} while true do table.insert(t, t) end`,
		`local t = {} for i = 1, 1/0 do rawset(t, i, i) end`,
		`local t while true do t = { t } end`,
		`local t while true do t = { next = t, a = 1, b = 2, c = 3, d = 4 } end`,
		`local f while true do local g = f f = function() return g end end`,
		`local t = {} for i = 1, 1/0 do t[i] = coroutine.create(print) end`,
		`local t = {} for i = 1, 1/0 do t[i] = loadstring("return 1") end`,
		`local t = {} for i = 1, 1/0 do t[i] = os.date("*t") end`,
		`local t = {} for i = 1, 1/0 do t[i] = tostring(i + 0.123456) end`,
		`local t while true do pcall(function() while true do t = { t } end end) end`,
		`local t = {} for _ = 1, 5 do pcall(function() for i = #t + 1, 1/0 do t[i] = i end end) end t[#t + 1] = 1`,
		`local function f(...) return 1 + f(1, ...) end f()`,
		`return unpack({}, 1, 1e6)`,
		`local t = { 1 } for _ = 1, 60 do t = { t, t } end return json.encode(t)`,
		big + `local t = {} for i = 1, 1/0 do t[i] = big:sub(i) end`,
		big + `local t = {} for i = 1, 1/0 do t[i] = big:upper() end`,
		big + `local t = {} for i = 1, 1/0 do t[i] = select(2, pcall(function() error(big) end)) end`,
		big + `local t = {} for i = 1, 1e4 do t[i] = big end return table.concat(t)`,
		big + `local t = {} for i = 1, 1e4 do t[i] = big end return json.encode(t)`,
		big + `local t = {} for i = 1, 1e4 do t[i] = big end print(unpack(t))`,
		big + `local t = {} for i = 1, 1e4 do t[i] = big end return ("%s"):rep(1e4):format(unpack(t))`,
		big + `return big:gsub(".", big)`,
		big + `return big:gsub(".", function() return big end)`,
		big + `return big:match("." .. ("("):rep(32) .. ".*" .. (")"):rep(32))`,
		big + `return big:find(("[x]"):rep(1e5))`,
		big + `assert(load(function() return big .. " " end))`,
		`return json.decode("[" .. ("[],"):rep(4e5) .. "1]")`,
		`return assert(loadstring("return {" .. ("{},"):rep(4e5) .. "}"))`,
		`return os.date(("%c"):rep(5e5))`,
	} {
		limits := tight()
		a := startCode(t, compile(t, source), limits)
		liveBefore, allocatedBefore := live(), allocated()
		contains(t, source+" => "+a.finish(), "limits.agent_memory is 2.0 MiB")
		if all, held := allocated()-allocatedBefore, live()-liveBefore; all > 32*limits.Memory || held > 5*limits.Memory/2 {
			t.Errorf("%s allocated %d KiB and holds %d KiB", source, all>>10, held>>10)
		}
		runtime.KeepAlive(a)
	}
}

// The refusal comes before the copy, and counting makes no list of all that it meets.
func TestGrowthIsRefusedBeforeItIsMade(t *testing.T) {
	for _, source := range []string{
		`for i = 1, 1/0 do t[i] = i end`,
		`for i = 1, 1/0 do t[-i] = i end`,
		`for i = 1, 1/0 do rawset(t, i + 0.5, i) end`,
		`while true do table.insert(t, 1) end`,
		`while true do t = { t } end`,
	} {
		a := startCode(t, compile(t, "local t = {} "+source), tight())
		before := allocated()
		contains(t, a.finish(), "limits.agent_memory")
		if all := allocated() - before; all > 3*tight().Memory/2 {
			t.Errorf("%s allocated %d KiB", source, all>>10)
		}
	}
	const full = `local t = {} pcall(function() for i = 1, 1/0 do t[i] = i end end) t.name, t[1] = "other keys fit", 0 print(t.name)`
	sameLines(t, "a full list", startCode(t, compile(t, full), tight()).finish(), "other keys fit\n")
}

// Counting clears the slots that it takes for dead, and may happen in the middle of any call.
func TestCountingMemoryChangesNothing(t *testing.T) {
	t.Parallel()
	sources, _ := samples(t)
	sources = append(sources, `print(#("a b "):rep(3000):gsub("(a) (b)", function(a, b) return b .. a end))`)
	for _, source := range sources {
		a := start(t, source)
		for turn := 0; ; turn++ {
			a.MeasureAfter(turn % 7 * 20)
			if status := a.Run(1 + turn%5*100); status == vm.Done || status == vm.Failed {
				break
			}
			a.Resume()
		}
		sameLines(t, "counting", a.finish(), start(t, source).finish())
	}
}

func TestGarbageIsFree(t *testing.T) {
	for _, source := range []string{
		`for i = 1, 1e5 do local t = { i, { "x" .. i }, function() return i end } end`,
		`for i = 1, 100 do local s = ("x"):rep(5e5) end`,
		`local t, big = {}, ("x"):rep(5e5) for i = 1, 1e4 do t[i] = big end for i = 1, 1e5 do local _ = {} end`,
		`local t = {} for i = 1, 100 do t[i] = (("x"):rep(2e5) .. i):sub(1, 100) end`,
		`local queue = {} for i = 1, 3e5 do queue[i], queue[i - 10] = i, nil end`,
		`local set = {} for i = 1, 1e5 do set["k" .. i], set["k" .. i - 10] = true, nil end`,
		`local cache = setmetatable({}, { __mode = "v" }) for i = 1, 1000 do cache[i] = { ("x"):rep(1e4) } end`,
		`assert(not pcall(function() local t = {} for i = 1, 1/0 do t[i] = { i } end end)) local s = ("x"):rep(1e6)`,
		`local function f(n) if n > 0 then return f(n - 1) end end f(1e5)`,
	} {
		if got := startCode(t, compile(t, source), tight()).finish(); got != "" {
			t.Errorf("%s: %s", source, got)
		}
	}
}

func TestRecursionEnds(t *testing.T) {
	for _, source := range []string{
		`local function f() return 1 + f() end f()`,
		`local function f(...) f() end f()`,
		`local function f() assert(pcall(f)) end f()`,
		`local function f() coroutine.wrap(f)() end f()`,
		`local function f() assert(coroutine.resume(coroutine.create(f))) end f()`,
		`return setmetatable({}, { __index = function(t, k) return t[k] end }).x`,
		`return tostring(setmetatable({}, { __tostring = tostring }))`,
		`local function f() ("x"):gsub(".", f) end f()`,
		`local function f() table.sort({ 1, 2 }, f) end f()`,
		`local function f() f() end error(select(2, xpcall(f, debug.traceback)))`,
	} {
		limits := vm.DefaultLimits()
		limits.CallDepth = 1000
		contains(t, startCode(t, compile(t, source), limits).finish(), "stack overflow; limits.call_depth is 1000")
	}
	contains(t, start(t, `local function f() f() end f()`).finish(), "test.lua:1: stack overflow; limits.call_depth")
	prints(t, `local function f() f() end print(xpcall(error, f))`, "false\terror in error handling\n")
}

func TestSourceIsBounded(t *testing.T) {
	repeated := func(s string) string { return strings.Repeat(s, 1<<17/len(s)) }
	for _, source := range []string{
		"x = " + strings.Repeat("(", 1<<20), "x = " + repeated("{"), "x = " + repeated("a["), repeated("do "), repeated("f(function() "),
		"x = " + repeated("- ") + "1", "x = " + repeated("not ") + "1", "x = " + repeated("a..") + "a", "x = " + repeated("a^") + "a",
		"x = " + repeated("a+") + "a", "x = " + repeated("a.") + "a", "x = a" + repeated("()"), "x = " + repeated("a or ") + "a",
		"x = " + repeated("a ^ -") + "a", "if " + repeated("a and ") + "a then end", "function " + repeated("a.") + "a() end",
	} {
		_, err := vm.Compile("test.lua", source, vm.DefaultLimits())
		contains(t, fmt.Sprintf("%.20s: %v", source, err), "limits.nesting is 200")
	}
	_, err := vm.Compile("test.lua", strings.Repeat(" ", 9<<20), vm.DefaultLimits())
	contains(t, fmt.Sprint(err), "test.lua is 9.0 MiB; limits.source_size is 8.0 MiB")
}

func TestSnapshotIsBounded(t *testing.T) {
	const cache = `local cache = setmetatable({}, { __mode = "k" }) for i = 1, 20 do cache[{}] = ("x"):rep(1e5) .. i wait() end`
	sameLines(t, "a weak cache", startCode(t, compile(t, cache), tight()).finish(), "")

	a := startCode(t, compile(t, `local s = ("x"):rep(1.5 * 2^20) wait() return s`), tight())
	a.Run(plenty)
	_, _, err := a.Snapshot()
	contains(t, fmt.Sprint(err), "limits.agent_size is 1.0 MiB")

	limits := tight()
	limits.Memory, limits.SnapshotSize = 32<<20, 10_000
	a = startCode(t, compile(t, `local t = {} for i = 1, 5e4 do t[i] = { "n" .. i } end wait() return t`), limits)
	a.Run(plenty)
	before := allocated()
	if _, _, err = a.Snapshot(); err == nil || allocated()-before > 100*limits.SnapshotSize {
		t.Errorf("%v, after allocating %d bytes", err, allocated()-before)
	}

	a = start(t, `local t = {} for i = 1, 1e5 do t[i] = {} end wait() return t`)
	a.Run(plenty)
	data, codes, err := a.Snapshot()
	must(t, err)
	_, err = vm.Restore(library, tight(), data, among(codes))
	contains(t, fmt.Sprint(err), "limits.agent_memory")
}

func TestDecodersAllocateInProportion(t *testing.T) {
	const size = 100_000
	code := compile(t, "")
	a := startCode(t, code, vm.DefaultLimits())
	snapshot, codes, err := a.Snapshot()
	must(t, err)
	for name, c := range map[string]struct {
		start  []byte
		decode func([]byte)
	}{
		"code":     {code.Bytes(), func(data []byte) { _, _ = vm.LoadCode(data) }},
		"snapshot": {snapshot, func(data []byte) { _, _ = vm.Restore(library, vm.DefaultLimits(), data, among(codes)) }},
		"data":     {nil, func(data []byte) { _, _ = vm.Unpack(data) }},
	} {
		// At each place in turn, a large count and then what might be its items.
		for cut := range len(c.start) + 1 {
			for _, count := range []string{"\x80\x80\x08", "\x80\x80\x80\x80\x08", "\xcd\xff\xff", "\xdd\x7f\xff\xff\xff", "\xde\x7f\xff"} {
				data := slices.Concat(c.start[:cut], []byte(count), make([]byte, size))
				before := allocated()
				if c.decode(data); allocated()-before > 100*size {
					t.Errorf("%s, with %q at %d: %d bytes allocated", name, count, cut, allocated()-before)
				}
			}
		}
	}
}

func TestOverspendingIsRepaid(t *testing.T) {
	a, turns := start(t, `local s = ("x"):rep(1e6) print("next")`), 0
	for a.Run(1000) == vm.Preempted {
		turns++
	}
	if turns < 10 {
		t.Errorf("a megabyte took %d turns", turns)
	}
}

// Each of these would run for years. It must give way, be able to travel, and be stopped from outside.
func TestEndlessWorkGivesWay(t *testing.T) {
	const exponential = `("a"):rep(60), ("a?"):rep(60) .. ("a"):rep(60) .. "b"`
	for _, source := range []string{
		`while true do end`, `repeat until false`, `::again:: goto again`, `for i = 1, 1/0 do end`, `for i = 1, 0, 0 do end`,
		`for _ in math.abs, 1 do end`,
		`local function f() return f() end f()`,
		`while true do pcall(function() while true do end end) end`,
		`xpcall(error, function() while true do end end)`,
		`coroutine.wrap(function() while true do end end)()`,
		`string.find(` + exponential + `)`, `string.gmatch(` + exponential + `)()`, `pcall(string.gsub, ` + exponential + `, "")`,
		`("a"):rep(1e5):find(".-.-.-b")`,
		`table.sort({ 1, 2 }, function() while true do end end)`,
		`load(function() return " " end)`,
	} {
		a := start(t, `print(require("repl").guard(function() `+source+` end))`)
		for range 20 {
			if status := a.Run(1000); status != vm.Preempted {
				t.Fatalf("%s is %v: %s %v", source, status, a.output.String(), a.Err())
			}
			a.move()
		}
		if !a.Abort("stopped") || a.finish() != "false\tstopped\n" {
			t.Errorf("%s went on, or printed %q", source, a.output.String())
		}
	}
}

// A call that goes over a megabyte must cost more than a thousand plain instructions.
func TestLargeWorkCostsFuel(t *testing.T) {
	const setUp = `
		local s, same, digits, list, holes = ("x"):rep(1e6), ("x"):rep(1e6), ("0"):rep(1e6), {}, {}
		for i = 1, 2e4 do list[i], holes[-i] = i, i end
		for i = 1, 2e4 - 1 do holes[-i] = nil end
		local wide = { a = 1, b = 1, c = 1, d = 1, e = 1, f = 1, g = 1, h = 1, i = 1, [s] = 1 }
		wait() do %s end for _ = 1, 2 do end`
	for _, work := range []string{
		`local _ = s .. s`, `local _ = s == same`, `local _ = s < same`, `local _ = digits + 1`, `local _ = wide[same]`, `wide[same] = 2`,
		`for _ = digits, 0 do end`, `rawequal(s, same)`, `rawget(wide, same)`, `next(wide, same)`, `tonumber(digits)`,
		`s:rep(2)`, `s:upper()`, `s:sub(2)`, `s:byte(1, 1e5)`, `s:find("y")`, `s:match("y")`, `("x"):find(s)`, `s:gsub("y", "")`,
		`("%s"):format(s)`, `("x"):gsub("x", s)`, `pcall(error, s, 2)`, `loadstring(s)`, `json.encode(s)`, `pcall(json.decode, s)`,
		`unpack(list)`, `table.concat(list)`, `table.sort(list)`, `table.insert(list, 1, 0)`, `table.remove(list, 1)`,
		`next(holes)`, `table.maxn(holes)`, `json.encode(holes)`, `collectgarbage()`, `os.time { year = digits, month = 1, day = 1 }`,
	} {
		a := start(t, fmt.Sprintf(setUp, work))
		a.Run(plenty)
		a.Resume()
		if status := a.Run(1000); status != vm.Preempted {
			t.Errorf("%s is %v: %v", work, status, a.Err())
		}
	}
}
