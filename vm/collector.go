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
	// busyHeadroom is the least that a busy process may allocate between collections.
	busyHeadroom = 32 << 20
	// A heap that is larger than largeHeap may grow by that much, or by half.
	largeHeap = 64 << 20
	// A process is busy while its collections are closer together than this.
	busyInterval = 500 * time.Millisecond
)

// PaceCollector makes Go collect garbage less often while the heap is small and fills quickly,
// as it does when Lua runs, and before a large heap has doubled. It affects the whole process,
// so it is for main to call. It does nothing if GOGC is set.
func PaceCollector() {
	if os.Getenv("GOGC") == "" {
		startPacer()
	}
}

var startPacer = sync.OnceFunc(func() {
	relax := time.AfterFunc(busyInterval, func() { pace(0) })
	var collected func(previous time.Time)
	collected = func(previous time.Time) {
		if time.Since(previous) < busyInterval {
			pace(busyHeadroom)
			relax.Reset(busyInterval)
		} else {
			pace(0)
		}
		runtime.AddCleanup(new(*byte), collected, time.Now())
	}
	runtime.AddCleanup(new(*byte), collected, time.Now())
})

func pace(leastHeadroom uint64) {
	const smallest = 4 << 20 // Go takes the heap to be at least this large
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	live := max(smallest, sample[0].Value.Uint64())
	headroom := max(leastHeadroom, min(live, largeHeap), live/2)
	debug.SetGCPercent(int(100 * headroom / live))
}
