//go:build unix

package diskspace

import "golang.org/x/sys/unix"

// Free returns the bytes that an unprivileged user may still write in dir.
func Free(dir string) (uint64, error) {
	var fs unix.Statfs_t
	err := unix.Statfs(dir, &fs)
	return fs.Bavail * uint64(fs.Bsize), err
}
