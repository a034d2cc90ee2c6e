//go:build !linux

package main

import "time"

func nap(d time.Duration) { time.Sleep(d) }

func syncDisk() {}
