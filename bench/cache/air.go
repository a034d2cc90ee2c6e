package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

const (
	hotResults   = 64
	cyclePackets = 273 // at the default rate and period
)

type item struct {
	Frequency float64 `json:"frequency"`
	Length    int     `json:"length"`
	Idle      int     `json:"idle"`
}

// zipfItems are from one to eight packets long, whatever their rank.
func zipfItems() (items []item) {
	random := rand.New(rand.NewPCG(1, 2))
	for rank := range hotResults {
		items = append(items, item{Frequency: 1 / float64(rank+1), Length: 1 + random.IntN(8)})
	}
	return items
}

// The host's own schedule makes cycle after cycle, each told how the last one ended.
const cycles = `
local items, packets = json.decode((...)), tonumber((select(2, ...)))
local turns = {}
for _ = 1, 50 do
  for _, turn in ipairs(require("broadcast.schedule").square_root(items, packets)) do
    turns[#turns + 1], items[turn].idle = turn, 0
    for _, item in ipairs(items) do item.idle = item.idle + items[turn].length end
  end
end
return turns`

func wait(t hostdtest.TB) {
	hq := hostdtest.New(t).Add("hq")
	defer hq.Kill()
	items := zipfItems()
	encoded, _ := json.Marshal(items) // plain data
	var turns, flat []int
	if err := json.Unmarshal([]byte(hq.Run("run", "-e", cycles, string(encoded), fmt.Sprint(cyclePackets))), &turns); err != nil {
		t.Fatalf("%v", err)
	}
	for i := range 50 * len(items) {
		flat = append(flat, 1+i%len(items))
	}

	var total, roots float64
	for _, item := range items {
		total += item.Frequency
		roots += math.Sqrt(item.Frequency * float64(item.Length))
	}
	bound := roots * roots / total / 2
	line := func(what string, turns []int, target string) {
		wait := meanWait(items, turns) / total
		fmt.Printf("| %s | %.1f packets | %.1f, the bound | %+.1f%% | %s |\n", what, wait, bound, 100*(wait/bound-1), target)
	}
	line("mean wait for a broadcast result, Zipf demand", turns, "within 5%")
	line("the same with a flat cycle", flat, "")
}

// meanWait sums each item's frequency times the wait for its next start.
// Whoever comes in a gap of g packets waits g/2 on average.
func meanWait(items []item, turns []int) (sum float64) {
	now, last := 0.0, map[int]float64{}
	waited, spanned := make([]float64, len(items)), make([]float64, len(items))
	for _, turn := range turns {
		if began, sent := last[turn]; sent {
			waited[turn-1] += (now - began) * (now - began) / 2
			spanned[turn-1] += now - began
		}
		last[turn] = now
		now += float64(items[turn-1].Length)
	}
	for i, item := range items {
		sum += item.Frequency * waited[i] / spanned[i]
	}
	return sum
}

// listener runs a real station and a real one-way listener, with time sped up twenty times.
func listener(t hostdtest.TB) {
	const period = 500 * time.Millisecond
	address := strconv.Quote(spareAddress(t))
	fleet := hostdtest.New(t)
	hq := fleet.Add("hq", hostdtest.Set("broadcast.send", "["+address+"]"),
		hostdtest.Set("broadcast.period", strconv.Quote(period.String())),
		hostdtest.Set("broadcast.rate", fmt.Sprintf(`"%.0f B"`, cyclePackets*1200/period.Seconds())))
	defer hq.Kill()
	hq.Run("exec", "CREATE TABLE results(id INTEGER PRIMARY KEY, body BLOB)")
	items := zipfItems()
	rewrite := func(id int) {
		hq.Run("exec", fmt.Sprintf("REPLACE INTO results VALUES (%d, randomblob(%d))", id, items[id].Length*1024-200))
	}
	for id := range items {
		rewrite(id)
	}
	for id, item := range items {
		for range int(3 * hotResults * item.Frequency) {
			ask(t, hq, control.QueryRequest{SQL: fmt.Sprint("SELECT body FROM results WHERE id = ", id)})
		}
	}

	ship := fleet.Enrol("ship", hostdtest.DialOut(), hostdtest.Flags("--metered"), hostdtest.Set("broadcast.listen", address))
	ship.Start("--http", "0")
	defer ship.Kill()
	hostdtest.Eventually(t, "the listener holds every result", func() bool { return counter(t, ship, "results_stored") >= hotResults })
	var read, heard int
	line := func(what, target string) {
		r, h := counter(t, ship, "packets_read")-read, counter(t, ship, "packets_heard")-heard
		fmt.Printf("| %s | %d packets read | %d sent | %.1f%% | %s |\n", what, r, h, 100*float64(r)/float64(h), target)
		read, heard = read+r, heard+h
	}
	line(fmt.Sprintf("a new listener, until it holds all %d results", hotResults), "")
	for id := range 20 {
		rewrite(id * 3)
		time.Sleep(period)
	}
	line("a listener, while one result changes each period", "under 10%")
}

func spareAddress(t hostdtest.TB) string {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("%v", err)
	}
	defer func() { _ = socket.Close() }()
	return socket.LocalAddr().String()
}

func counter(t hostdtest.TB, h *hostdtest.Host, name string) int {
	response, err := http.Get(regexp.MustCompile(`http://[0-9.:]+`).FindString(h.Log()) + "/metrics")
	if err != nil {
		t.Fatalf("%v", err)
	}
	defer func() { _ = response.Body.Close() }()
	metrics, _ := io.ReadAll(response.Body) // a short read fails to match
	found := regexp.MustCompile(`(?m)^sojourn_broadcast_` + name + `_total (\d+)$`).FindSubmatch(metrics)
	if found == nil {
		t.Fatalf("%s has no metric for %s", h.Name, name)
	}
	n, _ := strconv.Atoi(string(found[1]))
	return n
}
