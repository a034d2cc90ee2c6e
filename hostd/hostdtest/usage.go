package hostdtest

import (
	"time"

	"github.com/prometheus/procfs"
)

// Usage is what a process has taken of the machine.
type Usage struct {
	Resident, Peak int64 // bytes
	CPU            time.Duration
}

// UsageOf measures a process. It works on Linux only.
func UsageOf(pid int) (Usage, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return Usage{}, err
	}
	status, err := process.NewStatus()
	if err != nil {
		return Usage{}, err
	}
	usage := Usage{Resident: int64(status.VmRSS), Peak: int64(status.VmHWM)}
	// The process's own count is in ticks of 10 ms, too coarse for an idle host.
	threads, err := procfs.AllThreads(pid)
	for _, thread := range threads {
		if stat, err := thread.Schedstat(); err == nil { // it may have ended
			usage.CPU += time.Duration(stat.RunningNanoseconds)
		}
	}
	return usage, err
}

// Usage measures the daemon.
func (h *Host) Usage() Usage {
	usage, err := UsageOf(h.PID())
	must(h.fleet.t, err)
	return usage
}
