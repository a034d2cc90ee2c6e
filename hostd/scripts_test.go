package main

import (
	"encoding/json"
	"io/fs"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/scripts"
	"github.com/sojourn-agents/sojourn/vm"
)

// A shopFleet is the demo's fleet, with the real binary aimed at each host.
type shopFleet struct {
	*demoFleet
	hq    *hostdtest.Host
	shops []*hostdtest.Host
}

func startShops(t *testing.T) shopFleet {
	fleet, err := startDemoFleet(t.Context())
	t.Cleanup(func() { check(t, fleet.close()) })
	check(t, err)
	clients := hostdtest.New(t)
	client := func(name string) *hostdtest.Host {
		h := clients.Blank(name)
		h.Dir = fleet.dir(name)
		return h
	}
	f := shopFleet{demoFleet: fleet, hq: client(demoFounder)}
	for _, name := range demoShops {
		f.shops = append(f.shops, client(name))
	}
	return f
}

// restart waits for the host's port and lock. These hosts share a process with other tests, and a
// command that one of those is starting holds a copy of every open file until it has executed.
func (f shopFleet) restart(t *testing.T, name string) {
	hostdtest.Eventually(t, name+" starts", func() bool {
		err := f.start(name)
		if err != nil {
			t.Log(err)
		}
		return err == nil
	})
}

func number(h *hostdtest.Host, expression, from string) float64 {
	return hostdtest.Rows[struct{ N float64 }](h, "exec", "SELECT "+expression+" AS n FROM "+from)[0].N
}

func lastLine(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return lines[len(lines)-1]
}

var scriptTests = map[string]func(t *testing.T, f shopFleet, script string){
	"tour.lua": func(t *testing.T, f shopFleet, script string) {
		want := 0.0
		for _, shop := range f.shops {
			want += number(shop, "sum(total)", "orders")
		}
		got, err := strconv.ParseFloat(lastLine(f.hq.Run("run", script)), 64)
		if err != nil || want == 0 || math.Abs(got-want) > 1e-6 {
			t.Errorf("the total is %v (%v), not %v", got, err, want)
		}
	},
	"fanout.lua": func(t *testing.T, f shopFleet, script string) {
		check(t, f.stop("shop-2"))
		got := f.hq.Run("run", script, "coffee", "tea", "chocolate", "hats")
		if strings.Count(got, `"products":10`) != 3 || !strings.Contains(lastLine(got), `"products":0`) {
			t.Error(got)
		}
		f.restart(t, "shop-2")
	},
	"trace.lua": func(t *testing.T, f shopFleet, script string) {
		wantText(t, lastLine(f.hq.Run("run", script, "SN-1001")), `["hq","shop-2","shop-1","shop-3"]`)
	},
	"recall.lua": func(t *testing.T, f shopFleet, script string) {
		check(t, f.stop("shop-1"))
		recall := startJob(t, f.hq.Command("run", script, "7", "loose lid"))
		recall.await("shop-3 has the recall")
		f.restart(t, "shop-1")
		var sold map[string]float64
		check(t, json.Unmarshal([]byte(lastLine(recall.wait().Stdout)), &sold))
		for _, shop := range f.shops {
			if number(shop, "count(*)", "recalls") != 1 || sold[shop.Name] != number(shop, "sum(quantity)", "orders WHERE product_id = 7") {
				t.Errorf("%s is wrong; the script says %v", shop.Name, sold)
			}
		}
	},
	"watch.lua": func(t *testing.T, f shopFleet, script string) {
		watcher := startJob(t, f.hq.Command("run", script, "500", "0.05"))
		watcher.await("watching shop-2")
		f.shops[1].Run("exec", "INSERT INTO orders (id, total) VALUES (9001, 20), (9002, 900)")
		watcher.await("shop-2: order 9002 came to 900.00")
		if got := watcher.interrupt().Stdout; strings.Count(got, "order") != 1 {
			t.Error(got)
		}
	},
	"evacuate.lua": func(t *testing.T, f shopFleet, script string) {
		id := strings.TrimSpace(f.hq.Run("run", "--detach", script, "shop-1"))
		worker := startJob(t, f.hq.Command("wait", id))
		worker.await("working at shop-1")
		f.shops[0].Run("drain")
		worker.await("left shop-1 for hq")
		f.shops[0].Run("drain", "--cancel")
		f.hq.Run("send", id, "true")
		wantParts(t, worker.wait().Stdout, "\"hq\"\n")
	},
	"least_loaded.lua": func(t *testing.T, f shopFleet, script string) {
		wantParts(t, f.hq.Run("run", script, "1000"), `"primes":168`)
	},
	"price.lua": func(t *testing.T, f shopFleet, script string) {
		wantText(t, lastLine(f.hq.Run("run", script, "7", "12.5")), "4")
		for _, h := range append(f.shops, f.hq) {
			if price := number(h, "price", "products WHERE id = 7"); price != 12.5 {
				t.Errorf("the price at %s is %v", h.Name, price)
			}
		}
	},
}

func TestScripts(t *testing.T) {
	t.Parallel()
	f := startShops(t)
	names, err := fs.Glob(scripts.Files, "*.lua")
	check(t, err)
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			test := scriptTests[name]
			if test == nil {
				t.Fatal("this script has no test")
			}
			test(t, f, "../scripts/"+name)
		})
	}
}

func TestLuaDefinitionsMatchTheHost(t *testing.T) {
	t.Parallel()
	d, err := openLocal()
	check(t, err)
	defer func() { check(t, d.close()) }()
	standard := vm.NewLibrary().Names()
	registered := slices.DeleteFunc(slices.Clone(d.host.Library().Names()), func(name string) bool {
		return slices.Contains(standard, name) && !strings.HasPrefix(name, "json.")
	})

	source, err := os.ReadFile("../scripts/types/sojourn.lua")
	check(t, err)
	_, err = vm.Compile("sojourn.lua", string(source), vm.DefaultLimits())
	check(t, err)
	var defined []string
	for _, match := range regexp.MustCompile(`(?m)^function ([\w.]+)\(`).FindAllSubmatch(source, -1) {
		defined = append(defined, string(match[1]))
	}
	slices.Sort(registered)
	slices.Sort(defined)
	if diff := cmp.Diff(registered, defined); diff != "" {
		t.Errorf("-registered +defined\n%s", diff)
	}
}

func TestDemo(t *testing.T) {
	t.Parallel()
	scratch := t.TempDir()
	cmd := hostdtest.New(t).Blank("nobody").Command("demo")
	cmd.Env = append(cmd.Env, "TMPDIR="+scratch)
	wantDemo(t, output(t, cmd))
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
		t.Errorf("the demo left %v behind (%v)", left, err)
	}
}

// wantDemo checks each chapter of the demo's output.
func wantDemo(t *testing.T, story string) {
	t.Helper()
	wantParts(t, story, "shop-3: ", "(shop-2 is stopped)", "shop-3 takes over from shop-2", "10 kinds of tea, counted at shop-3")
	if !regexp.MustCompile(`(?s)hostd hot\n.*SELECT[^\n]* 1 +[\d.]+ K?i?B`).MatchString(story) {
		t.Errorf("the query table shows no hit in\n%s", story)
	}
	var revenues []float64
	for _, row := range regexp.MustCompile(`(?m)^coffee +([\d.]+)$`).FindAllStringSubmatch(story, -1) {
		revenue, err := strconv.ParseFloat(row[1], 64)
		check(t, err)
		revenues = append(revenues, revenue)
	}
	if len(revenues) != 3 || revenues[1] != revenues[0] || revenues[2] != revenues[0]+90000 {
		t.Errorf("the query, its repeat and the view after a sale of 90000 give %v", revenues)
	}
}
