package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// tour is timed from outside, so starting hostd run, the spawns and the joins all count against it.
const tour = `
local travellers, laps, size = tonumber((...)), tonumber((select(2, ...))), tonumber((select(3, ...)))
local function travel()
  local bytes = {}
  for i = 1, 1024 do bytes[i] = math.random(0, 255) end
  local state = string.char(unpack(bytes)):rep(size / 1024)
  bytes = nil
  for _ = 1, laps do agent.go("b") agent.go("c") agent.go("a") end
  return #state
end
local children = {}
for i = 1, travellers do children[i] = agent.spawn(travel) end
for _, child in ipairs(children) do assert(select(2, agent.join(child)) == size) end`

func threeHosts(t hostdtest.TB) []*hostdtest.Host {
	fleet := hostdtest.New(t)
	return []*hostdtest.Host{fleet.Add("a"), fleet.Add("b"), fleet.Add("c")}
}

func tourArgs(travellers, laps, size int) []string {
	return []string{"run", "-e", tour, strconv.Itoa(travellers), strconv.Itoa(laps), strconv.Itoa(size)}
}

func timeTour(from *hostdtest.Host, travellers, laps, size int) float64 {
	began := time.Now()
	from.Run(tourArgs(travellers, laps, size)...)
	return time.Since(began).Seconds()
}

func sojournRing(t hostdtest.TB) ring {
	hosts := threeHosts(t)
	return func(travellers, laps int) float64 { return timeTour(hosts[0], travellers, laps, stateSize) }
}

func milliseconds(seconds float64) string { return fmt.Sprintf("%.1f ms", 1000*seconds) }

func bigAgent(t hostdtest.TB) {
	const laps = 4
	a, floor := threeHosts(t)[0], startFloor(t)
	timeTour(a, 1, 1, bulkSize)
	var ours, bare []float64
	for range *rounds {
		ours = append(ours, timeTour(a, 1, laps, bulkSize)/(3*laps))
		bare = append(bare, floor.seconds("bulk"), floor.seconds("bulk"), floor.seconds("bulk"))
	}
	hop, send := median(ours), median(bare)
	row("a hop with 10 MB", milliseconds(hop), "send and sync "+milliseconds(send), fmt.Sprintf("%.1f×", hop/send), "under 3×")

	const smallLaps = 200
	timeTour(a, 1, 1, stateSize)
	alone := timeTour(a, 1, smallLaps, stateSize) / (3 * smallLaps)
	big := strings.TrimSpace(a.Run(append(tourArgs(1, 1e6, bulkSize), "--detach")...))
	beside := timeTour(a, 1, smallLaps, stateSize) / (3 * smallLaps)
	a.Run("kill", big)
	row("a small agent's hop while that one circles", milliseconds(beside), "alone "+milliseconds(alone), fmt.Sprintf("%.1f×", beside/alone), "not held up")
}

func resident(h *hostdtest.Host) string {
	return fmt.Sprintf("%.0f MB", float64(h.Usage().Resident)/1e6)
}

func sleepers(t hostdtest.TB) {
	h := hostdtest.New(t).Add("a")
	h.Run("run", "-e", `for i = 1, 1e5 do agent.spawn(function() agent.sleep(1e6 + i) end) end agent.sleep(1)`)
	time.Sleep(12 * time.Second)
	row("100,000 sleeping agents", resident(h), "", "", "under 200 MB")
	h.Kill()
	began := time.Now()
	h.Start()
	h.Run("run", "-e", "return 1")
	row("serving them again after kill -9", fmt.Sprintf("%.2f s, %s", time.Since(began).Seconds(), resident(h)), "", "", "under 3 s")
	began = time.Now()
	listed := strings.Count(h.Run("ps", "--format", "csv"), "sleeping")
	row(fmt.Sprintf("`ps` of all %d", listed), fmt.Sprintf("%.2f s", time.Since(began).Seconds()), "", "", "")
}

func idleHost(t hostdtest.TB) {
	const settle, watch = 12 * time.Second, 20 * time.Second
	hosts := threeHosts(t)
	timeTour(hosts[0], 1, 1, stateSize)
	h := hosts[0]
	time.Sleep(settle)
	before := h.Usage().CPU
	time.Sleep(watch)
	share := float64(h.Usage().CPU-before) / float64(watch)
	row("an idle host with two peers", fmt.Sprintf("%s, %.2f%% of a core", resident(h), 100*share), "", "", "under 40 MB and 0.5%")
}

// stayingLevel shows memory and disk after each of three million hops.
func stayingLevel(t hostdtest.TB) {
	hosts := threeHosts(t)
	for million := 1; million <= 3; million++ {
		timeTour(hosts[0], crowd, 334, stateSize)
		var size int64
		check(t, filepath.WalkDir(hosts[1].Dir, func(path string, _ fs.DirEntry, _ error) error {
			// Badger's open logs are sparse, and of a fixed size.
			if info, err := os.Stat(path); err == nil && filepath.Ext(path) != ".mem" && filepath.Ext(path) != ".vlog" {
				size += info.Size()
			}
			return nil
		}))
		row(fmt.Sprintf("a host after %d million hops", million), fmt.Sprintf("%s, %.0f MB of tables", resident(hosts[1]), float64(size)/1e6), "", "", "level")
	}
}
