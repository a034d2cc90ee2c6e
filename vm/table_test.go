package vm_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sojourn-agents/sojourn/vm"
)

// A naiveTable is its keys in the order of their insertion.
type naiveTable struct{ keys, values []vm.Value }

func (n *naiveTable) get(key vm.Value) vm.Value {
	if at := slices.IndexFunc(n.keys, key.Equal); at >= 0 {
		return n.values[at]
	}
	return vm.Nil
}

func (n *naiveTable) set(key, value vm.Value) {
	switch at := slices.IndexFunc(n.keys, key.Equal); {
	case at >= 0 && value.IsNil():
		n.keys, n.values = slices.Delete(n.keys, at, at+1), slices.Delete(n.values, at, at+1)
	case at >= 0:
		n.values[at] = value
	case !value.IsNil():
		n.keys, n.values = append(n.keys, key), append(n.values, value)
	}
}

func TestTableAgainstNaiveTwin(t *testing.T) {
	objects := []vm.Value{vm.Bool(true), vm.Bool(false), vm.NewTable(0, 0).Value(), vm.NewTable(0, 0).Value()}
	for seed := range uint64(3 * randomPrograms) {
		random := rand.New(rand.NewPCG(seed, 0))
		table, twin := vm.NewTable(random.IntN(6), random.IntN(10)), new(naiveTable)
		span, deletions, sorts := 2+random.IntN(80), 2+random.IntN(6), 2+random.IntN(6)
		for step := range 500 {
			n := random.IntN(span)
			key := []vm.Value{
				vm.Number(float64(n)), vm.Number(float64(table.Len() + n%2)), vm.String(fmt.Sprint("k", n, "-k")),
				vm.Number(float64(n)), vm.Number(float64(n) / -2), objects[n%len(objects)], vm.String(fmt.Sprint(n)),
			}[random.IntN(sorts)]
			value := vm.Number(float64(step))
			if random.IntN(deletions) == 0 {
				value = vm.Nil
			}
			table.Set(key, value)
			twin.set(key, value)
			if fault := compare(table, twin, key); fault != "" {
				t.Fatalf("seed %d, step %d, after [%v] = %v: %s", seed, step, key, value, fault)
			}
		}
	}
}

func compare(table *vm.Table, twin *naiveTable, changed vm.Value) string {
	if got, want := table.Get(changed), twin.get(changed); !got.Equal(want) {
		return fmt.Sprintf("it holds %v", got)
	}
	if n := table.Len(); n > 0 && table.Index(n).IsNil() || !table.Index(n+1).IsNil() {
		return fmt.Sprintf("%d is not a border", n)
	}
	for i, key := range twin.keys {
		if got := table.Get(key); !got.Equal(twin.values[i]) {
			return fmt.Sprintf("[%v] is %v, not %v", key, got, twin.values[i])
		}
	}
	var keys []vm.Value
	for key := range table.All() {
		keys = append(keys, key)
	}
	isNumber := func(v vm.Value) bool { _, ok := v.AsNumber(); return ok }
	others := func(keys []vm.Value) []vm.Value { return slices.DeleteFunc(slices.Clone(keys), isNumber) }
	if len(keys) != len(twin.keys) || !slices.EqualFunc(others(keys), others(twin.keys), vm.Value.Equal) {
		return fmt.Sprintf("its keys are %v, not %v", keys, twin.keys)
	}
	return ""
}

// The interpreter has its own ways into a table, and its loops keep their place in it.
func TestTablesInLua(t *testing.T) {
	prints(t, `
		local seed = 1
		local function random(n) seed = seed * 16807 % 2147483647 return seed % n + 1 end
		local function key(span)
			local n = random(span)
			return ({ n, n, "k" .. n, n + 0.5 })[random(4)]
		end
		for round = 1, 25 do
			local t, twin, span = {}, {}, random(40)
			local function set(k, v) t[k], twin[type(k) .. k] = v, v end
			for _ = 1, 3 do
				for _ = 1, random(60) do set(random(3) == 1 and #t + 1 or key(span), random(4) > 1 and round or nil) end
				local due = {}
				for name in pairs(twin) do due[name] = true end
				for k, v in pairs(t) do
					assert(due[type(k) .. k] and twin[type(k) .. k] == v, "met twice, or after it was cleared")
					due[type(k) .. k] = nil
					if random(2) == 1 then set(k, random(2) == 1 and -v or nil) end
					local other = key(span)
					if random(3) == 1 then set(other, nil) due[type(other) .. other] = nil end
					if random(20) == 1 then for _ in pairs(t) do end end
				end
				assert(next(due) == nil, "missed")
			end
		end
		print("done")`, "done\n")

	// Only a new key may move entries into the array, or a loop that assigns would lose its place.
	for _, assign := range []string{"t[k] = v + 1", "rawset(t, k, v + 1)"} {
		prints(t, `
			local t, sum = {}, 0
			for i = 100, 2, -1 do t[i] = 0 end
			for k, v in pairs(t) do `+assign+` end
			for _, v in pairs(t) do sum = sum + v end
			print(sum)`, "99\n")
	}

	prints(t, `
		local queue, first, last = {}, 1, 0
		for i = 1, 2500 do
			last = last + 1
			queue[last] = i
			if i % 10 > 0 then assert(queue[first] == first) queue[first], first = nil, first + 1 end
		end
		local count = 0
		for k, v in pairs(queue) do assert(k == v) count = count + 1 end
		print(count)`, "250\n")
}
