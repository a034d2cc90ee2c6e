package vm

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// headroom is the least that a busy process may allocate between collections.
	headroom = 32 << 20
	// A process is busy while its collections are closer together than this.
	busyInterval = 500 * time.Millisecond
)

// PaceCollector makes Go collect garbage less often while the heap is small and fills quickly,
// as it does when Lua runs. It affects the whole process, so it is for main to call. An idle
// process stays as small as it was, and so does one whose GOGC is set.
func PaceCollector() {
	if os.Getenv("GOGC") == "" {
		startPacer()
	}
}

var startPacer = sync.OnceFunc(func() {
	const usual = 100
	relax := time.AfterFunc(busyInterval, func() { debug.SetGCPercent(usual) })
	var collected func(previous time.Time)
	collected = func(previous time.Time) {
		if time.Since(previous) < busyInterval {
			// Go takes the heap to be at least this large.
			const smallest = 4 << 20
			live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
			metrics.Read(live)
			debug.SetGCPercent(max(usual, int(usual*headroom/max(smallest, live[0].Value.Uint64()))))
			relax.Reset(busyInterval)
		}
		runtime.AddCleanup(new(*byte), collected, time.Now())
	}
	runtime.AddCleanup(new(*byte), collected, time.Now())
})
