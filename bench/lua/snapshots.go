package main

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/agents"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/vm"
)

const records = `
local rows, seed = {}, 42
for i = 1, %d do
  seed = seed * 16807 %% 2147483647
  rows[i] = { id = i, name = "customer" .. i, city = "city" .. seed %% 500, total = seed %% 100000 / 100, paid = seed %% 3 ~= 0 }
end
`

// asSource is the fastest way we know for lua5.1: it knows the fields. A chunk can hold only so many constants.
const asSource = `
local rounds, batch, began = 5, 10000, os.clock()
for _ = 1, rounds do
  local loaded = {}
  for before = 0, #rows - 1, batch do
    local parts = {}
    for i = 1, batch do
      local r = rows[before + i]
      parts[i] = ("{id=%d,name=%q,city=%q,total=%.14g,paid=%s},"):format(r.id, r.name, r.city, r.total, tostring(r.paid))
    end
    loaded[#loaded + 1] = loadstring("return {" .. table.concat(parts) .. "}")()
  end
end
print((os.clock() - began) / rounds)`

const smallAgent = `
local shops, total = { "shop-1", "shop-2", "shop-3" }, 0
local function visit(shop)
  wait(shop)
  return 1
end
for _, shop in ipairs(shops) do total = total + visit(shop) end
return total`

func compareSnapshots() {
	library.Register("wait", (*vm.Call).Wait)
	fmt.Print("| measure | Sojourn | lua5.1 | ratio | target |\n|---|---|---|---|---|\n")
	for _, count := range []int{10_000, 100_000} {
		program := fmt.Sprintf(records, count)
		size, seconds := roundTrip(program + "wait() return rows")
		peer := must(strconv.ParseFloat(strings.TrimSpace(string(must(exec.Command("lua5.1", "-e", program+asSource).Output()))), 64))
		fmt.Printf("| snapshot and restore of %d records | %.1f ms | %.1f ms | %.2f | 0.33 |\n", count, 1e3*seconds, 1e3*peer, seconds/peer)
		fmt.Printf("| their snapshot | %d KB | | | %d KB |\n", size/1000, 35*count/1000)
	}
	size, seconds := roundTrip(smallAgent)
	fmt.Printf("| a small agent's snapshot | %d B | | | 300 B |\n", size)
	fmt.Printf("| its snapshot and restore | %.1f µs | | | 10 µs |\n", 1e6*seconds)

	host := must(runtime.OpenLocal(agents.New(agents.Config{})))
	defer func() { check(host.Close()) }()
	code := must(vm.Compile("bench", smallAgent, vm.DefaultLimits()))
	started := testing.Benchmark(func(b *testing.B) {
		for b.Loop() {
			vm.New(host.Library(), vm.DefaultLimits()).Start(code, nil)
		}
	})
	fmt.Printf("| a new VM, with a host's libraries and its first call | %d B | | | 4096 B |\n", started.AllocedBytesPerOp())
}

// roundTrip runs a program until it waits, then times a snapshot and a restore.
func roundTrip(source string) (size int, seconds float64) {
	m := start(source)
	run(m)
	result := testing.Benchmark(func(b *testing.B) {
		for b.Loop() {
			data, codes, err := m.Snapshot()
			check(err)
			size, m = len(data), must(vm.Restore(library, vm.DefaultLimits(), data, func(vm.Hash) *vm.Code { return codes[0] }))
		}
	})
	return size, result.T.Seconds() / float64(result.N)
}
