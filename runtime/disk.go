package runtime

import (
	"context"
	"fmt"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/internal/diskspace"
	"github.com/sojourn-agents/sojourn/runtime/internal/journal"
)

// recheckDiskAfter is how much may be committed between looks at the disk.
const recheckDiskAfter = 1 << 20

// guardedDisk keeps Badger away from a full disk, which would kill the process.
type guardedDisk struct {
	journal.Store
	host      *Host
	wrote     chan struct{}
	unchecked int
	checked   time.Time
}

// reserve is the free space under which commits wait. Badger's compactions need it.
func (d *guardedDisk) reserve() uint64 { return uint64(d.host.config.Limits.MinFreeDisk) / 4 }

func (d *guardedDisk) roomToStart() error { return d.room(0) }

func (d *guardedDisk) room(size int) error {
	free, err := diskspace.Free(d.host.dir)
	// A large batch is written twice.
	if need := d.reserve() + 2*uint64(size); err == nil && free < need {
		return fmt.Errorf("the disk of %s has %s free and the journal needs %s; make room", d.host.dir, Size(free), Size(need))
	}
	return err
}

// Write waits while the disk is too full.
func (d *guardedDisk) Write(batch journal.Batch) error {
	size := 0
	for _, e := range batch {
		size += len(e.Key) + len(e.Value)
	}
	if d.unchecked += size; d.unchecked > recheckDiskAfter || time.Since(d.checked) > 100*time.Millisecond {
		for attempt := 0; ; attempt++ {
			err := d.room(size)
			if err == nil {
				break
			}
			if attempt == 0 {
				d.host.Log().Error("commits wait", "why", err)
			}
			if !sleep(d.host.ctx, time.Second) {
				return err
			}
		}
		d.unchecked, d.checked = 0, time.Now()
		// A fast writer would cross the whole margin between two rounds of housekeeping.
		select {
		case d.wrote <- struct{}{}:
		default:
		}
	}
	return d.Store.Write(batch)
}

func (h *Host) watchDisk(ctx context.Context) {
	for {
		select {
		case <-h.disk.wrote:
		case <-time.After(housekeepEvery):
		case <-ctx.Done():
			return
		}
		h.checkDisk()
	}
}

func (h *Host) checkDisk() {
	free, err := diskspace.Free(h.dir)
	floor := uint64(h.config.Limits.MinFreeDisk)
	// The gap keeps a disk at the edge from raising help again and again.
	if low := free < floor; err == nil && (low || free > floor+floor/8) {
		h.core.SetLowDisk(low)
	}
}
