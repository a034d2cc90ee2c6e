//go:build windows

package diskspace

import "golang.org/x/sys/windows"

// Free returns the bytes that this user may still write in dir.
func Free(dir string) (free uint64, err error) {
	path, err := windows.UTF16PtrFromString(dir)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(path, &free, nil, nil)
	}
	return free, err
}
