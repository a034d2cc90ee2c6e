package vm_test

import (
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/sojourn-agents/sojourn/vm"
)

func (a *agent) runs(want vm.Status) {
	a.t.Helper()
	if got := a.Run(plenty); got != want {
		a.t.Fatalf("it is %v, not %v: %v", got, want, a.Err())
	}
}

// keeping returns an agent that has handed the first value it made to the host.
func keeping(t *testing.T, source string) *agent {
	own := vm.NewLibrary()
	own.Register("wait", (*vm.Call).Wait)
	own.Register("keep", func(c *vm.Call) error { c.Machine().Keep("kept", c.Arg(1)); return nil })
	a := start(t, "")
	a.Machine = vm.New(own, a.limits)
	a.Host = a
	a.Start(compile(t, source), nil)
	a.runs(vm.Waiting)
	a.move()
	return a
}

func TestResumeAndRaise(t *testing.T) {
	a := start(t, `print(wait()) print(pcall(wait)) return "done", 2`)
	a.runs(vm.Waiting)
	a.Resume(vm.Number(1), vm.Nil, vm.String("three"))
	a.move()
	a.runs(vm.Waiting)
	a.Raise("refused")
	a.move()
	sameLines(t, "output", a.finish()+fmt.Sprint(a.Results()), "1\tnil\tthree\nfalse\trefused\n[done 2]")
}

func TestInterruptLeavesTheProgramAsItWas(t *testing.T) {
	a := keeping(t, `
		local n, text = 0, ("x"):rep(100)
		keep(function(by) wait() collectgarbage() n = n + by end)
		wait()
		print(coroutine.wrap(function(...) for _ = 1, 50 do end return string.char(...) end)(text:byte(1, -1)) == text, n > 0)`)
	for a.Resume(); a.Run(1) == vm.Preempted; {
		a.Interrupt(a.Kept("kept"), vm.Number(1))
		a.runs(vm.Waiting)
		a.move()
		a.Resume()
		a.runs(vm.Returned)
	}
	sameLines(t, "output", a.finish(), "true\ttrue\n")
}

func TestForkCopies(t *testing.T) {
	parent := keeping(t, `
		local shared = { n = 1 }
		global = "seen"
		keep(function(by) shared.n = shared.n + by print(shared.n, global) end)
		wait()
		print(shared.n)`)
	data, codes, err := parent.Fork(parent.Kept("kept"), vm.Number(10))
	must(t, err)
	child := start(t, "")
	child.Machine, err = vm.Restore(library, child.limits, data, among(codes))
	must(t, err)
	child.Host = child
	sameLines(t, "child, then parent", child.finish()+parent.finish(), "11\tseen\n1\n")
}

func TestFunctionThatThisHostLacks(t *testing.T) {
	contains(t, keeping(t, `local carried = keep wait() carried()`).finish(), "this host has no function keep")
}

func TestTracebackAndStack(t *testing.T) {
	a := start(t, "local function inner(t)\n  wait()\n  return t.missing.x\nend\nfunction outer() inner({ 1, name = 'x' }) end\nouter()")
	a.runs(vm.Waiting)
	a.move()
	contains(t, fmt.Sprint(a.Stack()), `{function 'inner' test.lua 2 [{t {1, name = "x"}}]}`)
	a.finish()
	sameLines(t, "error", a.Err().Error(), `test.lua:3: attempt to index field 'missing' (a nil value)
stack traceback:
	test.lua:3: in function 'inner'
	test.lua:5: in function 'outer'
	test.lua:6: in main chunk`)
}

// Run with -race, this also shows that running writes nothing that machines share.
func TestMachinesShareNothing(t *testing.T) {
	code := compile(t, `
		assert(string.mine == nil and mine == nil and math.pi > 3 and not getmetatable(math) and #os == 0)
		for name in pairs(table) do table[name] = nil end
		string.mine, mine, math.pi, os[1] = 1, 2, 3, 4
		for i = 1, 40 do string[i .. ""] = tostring(print) end
		setmetatable(math, coroutine)
		getmetatable("").__index = { upper = 1 }
		package.loaded.json = nil
		collectgarbage()`)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for range 3 {
				sameLines(t, "output", startCode(t, code, vm.DefaultLimits()).travel(50), "")
			}
		})
	}
	all.Wait()
}

func TestSizes(t *testing.T) {
	for source, most := range map[string]int{
		`local shops, total = { "shop-1", "shop-2", "shop-3" }, 0 for _, shop in ipairs(shops) do wait(shop) end`: 300,
		`do local dead = ("x"):rep(1e5) end local t = { ("y"):rep(1e5) } t = nil wait()`:                          300,
		`local rows = {}
		 for i = 1, 1e4 do rows[i] = { id = i, name = "customer" .. i, city = "city" .. i % 500, total = i / 100, paid = true } end
		 wait() return rows`: 350_000,
	} {
		a := start(t, source)
		if a.runs(vm.Waiting); a.move() > most {
			t.Errorf("the snapshot is %d bytes, not at most %d: %s", a.move(), most, source)
		}
	}
	code, machines := compile(t, ""), make([]*vm.Machine, 1000)
	before := allocated()
	for i := range machines {
		machines[i] = vm.New(library, vm.DefaultLimits())
		machines[i].Start(code, nil)
	}
	if after := allocated(); (after-before)/len(machines) > 4000 {
		t.Errorf("a new machine takes %d bytes", (after-before)/len(machines))
	}
	runtime.KeepAlive(machines)
}

func TestJSON(t *testing.T) {
	for expression, want := range map[string]string{
		`json.encode({ 1, "a\n", { k = true }, {}, 0.1, 2^53 })`:      `[1,"a\n",{"k":true},[],0.1,9007199254740992]`,
		`json.encode({ b = 1, a = 2, [5] = 3 })`:                      `{"b":1,"a":2,"5":3}`,
		`json.encode(json.decode(' [1, null, "\\u00e9", {"a": 1}]'))`: `[1,null,"é",{"a":1}]`,
		`type(json.decode("12345678901234567890"))`:                   "string",
		`json.encode({ print })`:                                      "it has a function in it",
		`json.encode(_G)`:                                             "cannot encode as JSON",
		`json.encode(0/0)`:                                            "JSON has no number nan",
		`json.encode("\255")`:                                         "is not UTF-8",
		`json.decode("[1,]")`:                                         "cannot decode the JSON",
		`json.decode("1 2")`:                                          "more follows the value",
		`json.decode(("["):rep(1e5))`:                                 "nests more than 200 deep",
	} {
		contains(t, start(t, "print("+expression+")").finish(), want)
	}
}

func TestPackRefusesWhatIsNotData(t *testing.T) {
	for source, want := range map[string]string{
		`return { { print } }`:          "it has a function in it",
		`local t = {} t.t = t return t`: "a table holds itself",
	} {
		a := start(t, source)
		a.runs(vm.Done)
		_, err := vm.Pack(a.Results()...)
		contains(t, fmt.Sprint(err), want)
	}
}

func Example() {
	library, limits := vm.NewLibrary(), vm.DefaultLimits()
	library.Register("ask", (*vm.Call).Wait)
	code, _ := vm.Compile("hello.lua", `return ("hello, %s"):format(ask())`, limits)

	here := vm.New(library, limits)
	here.Start(code, nil)
	fmt.Println(here.Run(1000))
	snapshot, _, _ := here.Snapshot()

	there, _ := vm.Restore(library, limits, snapshot, func(vm.Hash) *vm.Code { return code })
	there.Resume(vm.String("world"))
	fmt.Println(there.Run(1000), there.Results())
	// Output:
	// waiting
	// done [hello, world]
}
