//go:build !unix

package sitedb

import (
	"io/fs"
	"os"
)

// Windows cannot test a lock without taking it.
const canSeeLocks = false

func writeLocked(*os.File, int64) bool { return true }

func ownedByUs(fs.FileInfo) bool { return true }
