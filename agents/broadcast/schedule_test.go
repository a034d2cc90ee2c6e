//go:build wide

package broadcast_test

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sojourn-agents/sojourn/vm"
)

//go:embed schedule.lua
var scheduleSource string

type scheduled struct {
	Frequency float64 `json:"frequency"`
	Length    int     `json:"length"`
	Idle      int     `json:"idle"`
}

// runSchedule evaluates an expression over schedule and items, giving an order.
func runSchedule(t *testing.T, expression string, items []scheduled) (order []int) {
	t.Helper()
	encoded, _ := json.Marshal(items)
	source := fmt.Sprintf("local schedule = (function() %s end)() local items = json.decode(...) return json.encode(%s)", scheduleSource, expression)
	code, err := vm.Compile("schedule.lua", source, vm.DefaultLimits())
	if err != nil {
		t.Fatal(err)
	}
	m := vm.New(vm.NewLibrary(), vm.DefaultLimits())
	m.Start(code, nil, vm.String(string(encoded)))
	if status := m.Run(math.MaxInt32); status != vm.Done {
		t.Fatalf("status %v: %v", status, m.Err())
	}
	if err := json.Unmarshal([]byte(m.Results()[0].String()), &order); err != nil {
		t.Fatal(err)
	}
	return order
}

func TestTheMeanWaitIsNearTheSquareRootBound(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, skew := range []float64{0, 0.8, 1.5} {
		var items []scheduled
		var total, roots float64
		for rank := range 40 {
			item := scheduled{Frequency: math.Pow(float64(rank+1), -skew), Length: 1 + random.IntN(8)}
			items = append(items, item)
			total += item.Frequency
			roots += math.Sqrt(item.Frequency * float64(item.Length))
		}
		bound := roots * roots / total / 2

		// Whoever comes in a gap of g packets waits g/2 on average.
		now, last := 0.0, map[int]float64{}
		waited, spanned := make([]float64, len(items)), make([]float64, len(items))
		for _, turn := range runSchedule(t, "schedule.square_root(items, 15000)", items) {
			if began, sent := last[turn]; sent {
				waited[turn-1] += (now - began) * (now - began) / 2
				spanned[turn-1] += now - began
			}
			last[turn] = now
			now += float64(items[turn-1].Length)
		}
		wait := 0.0
		for i, item := range items {
			wait += item.Frequency / total * waited[i] / spanned[i]
		}
		if !(wait < 1.05*bound) {
			t.Errorf("skew %v: the mean wait is %.1f packets; the bound is %.1f", skew, wait, bound)
		}
	}
}

func TestEveryItemGetsATurnHoweverCold(t *testing.T) {
	items := []scheduled{{Frequency: 1e9, Length: 1}, {Frequency: 1e9, Length: 1}, {Frequency: 1, Length: 1000}}
	if order := runSchedule(t, "schedule.square_root(items, 0)", items); !slices.Contains(order, 3) {
		t.Errorf("the cold item is not among %d turns", len(order))
	}
}

func TestTheIndexComesMTimesEvenly(t *testing.T) {
	items := slices.Repeat([]scheduled{{Frequency: 1, Length: 2}}, 9)
	got := runSchedule(t, "schedule.with_index({1, 2, 3, 4, 5, 6, 7, 8, 9}, items, 2)", items) // m = √(18 ÷ 2)
	if want := []int{0, 1, 2, 3, 0, 4, 5, 6, 0, 7, 8, 9}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
