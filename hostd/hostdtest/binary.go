package hostdtest

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
)

// Binary is the path of a hostd built from this checkout, or $SOJOURN_HOSTD if that is set.
func Binary(t TB) string {
	t.Helper()
	if path := os.Getenv("SOJOURN_HOSTD"); path != "" {
		return path
	}
	path, err := build()
	must(t, err)
	return path
}

// build keeps one binary for each checkout, so that go build can skip linking when nothing changed.
var build = sync.OnceValues(func() (string, error) {
	const mainPackage = "github.com/sojourn-agents/sojourn/hostd"
	source, err := exec.Command("go", "list", "-find", "-f", "{{.Dir}}", mainPackage).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("finding hostd's source: %w\n%s", err, source)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "sojourn-test", fmt.Sprintf("%.6x", sha256.Sum256(source)))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "hostd")
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", path, mainPackage)
	cmd.Dir = strings.TrimSpace(string(source)) // in its own module, whichever the caller is in
	// Linking on the same file system lets the result be renamed into place, under other tests' feet.
	cmd.Env = append(os.Environ(), "GOTMPDIR="+dir)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building hostd: %w\n%s", err, output)
	}
	return path, nil
})
