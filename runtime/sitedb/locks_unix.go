//go:build unix

package sitedb

import (
	"io/fs"
	"os"
	"syscall"
)

const canSeeLocks = true

// writeLocked reports whether anyone holds a write lock on a byte, without taking a lock.
func writeLocked(file *os.File, offset int64) bool {
	lock := syscall.Flock_t{Type: syscall.F_RDLCK, Start: offset, Len: 1}
	return syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock) != nil || lock.Type != syscall.F_UNLCK
}

func ownedByUs(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}
