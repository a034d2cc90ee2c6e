package main

import (
	"syscall"
	"time"
)

// nap sleeps for less than the millisecond to which Go's timers round.
func nap(d time.Duration) {
	span := syscall.NsecToTimespec(int64(d))
	_ = syscall.Nanosleep(&span, nil) // Waking early only means one more look.
}

// syncDisk gets the writes of the set-up out of the way.
func syncDisk() { syscall.Sync() }
