package control

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
)

const (
	// The socket has a private folder, so it is never open to others between bind and chmod.
	socketFolder = "run"
	socketName   = "hostd.sock"
	// maxSocketPath is the shortest limit on a socket's address, that of macOS.
	maxSocketPath = 103
)

// withAddress calls use with an address for dir's socket. If the path is too long for one, the
// address goes through a short-lived link.
func withAddress[T any](dir string, use func(*net.UnixAddr) (T, error)) (result T, err error) {
	folder, err := filepath.Abs(filepath.Join(dir, socketFolder))
	if err != nil {
		return result, err
	}
	if len(filepath.Join(folder, socketName)) > maxSocketPath {
		parent := "/tmp" // TMPDIR may be long too
		if runtime.GOOS == "windows" {
			parent = ""
		}
		short, err := os.MkdirTemp(parent, "hostd")
		if err != nil {
			return result, err
		}
		defer func() { _ = os.RemoveAll(short) }()
		shortcut := filepath.Join(short, socketFolder)
		if err := os.Symlink(folder, shortcut); err != nil {
			return result, err
		}
		folder = shortcut
	}
	return use(&net.UnixAddr{Net: "unix", Name: filepath.Join(folder, socketName)})
}

func listen(dir string) (*net.UnixListener, error) {
	folder := filepath.Join(dir, socketFolder)
	if err := os.RemoveAll(socketPath(dir)); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	if err := os.Chmod(folder, 0o700); err != nil {
		return nil, err
	}
	listener, err := withAddress(dir, func(a *net.UnixAddr) (*net.UnixListener, error) { return net.ListenUnix("unix", a) })
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // its address may have been a link
	if err := os.Chmod(socketPath(dir), 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func socketPath(dir string) string { return filepath.Join(dir, socketFolder, socketName) }

func dial(dir string) (*net.UnixConn, error) {
	conn, err := withAddress(dir, func(a *net.UnixAddr) (*net.UnixConn, error) { return net.DialUnix("unix", nil, a) })
	switch {
	case err == nil:
		return conn, nil
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%s belongs to another user; run the command as its owner", dir)
	default:
		return nil, fmt.Errorf("%w %s", ErrNotServing, dir)
	}
}
