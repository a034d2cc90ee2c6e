//go:build wide

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

func commandIn(dir string, environment []string, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), environment...)
	return cmd
}

func TestThePackageRunsTheDemo(t *testing.T) {
	dist := t.TempDir()
	dpkg := need(t, "dpkg-deb")
	output(t, commandIn("..", []string{"DIST=" + dist}, "bash", ".ci/release", "linux/"+runtime.GOARCH))
	wantParts(t, output(t, commandIn(dist, nil, "sha256sum", "--check", "SHA256SUMS")), ".deb: OK", ".tar.gz: OK")

	packages, err := filepath.Glob(filepath.Join(dist, "*.deb"))
	check(t, err)
	output(t, commandIn(dist, nil, dpkg, "--extract", packages[0], "root"))
	wantParts(t, output(t, commandIn(dist, nil, "root/usr/bin/hostd", "demo")), "shop-3: ")
}

func TestAnInstallFromGitRunsTheDemo(t *testing.T) {
	checkout, err := filepath.Abs("..")
	check(t, err)
	work := t.TempDir()
	output(t, commandIn(work, nil, need(t, "git"), "clone", "--quiet", "file://"+checkout, "clone"))
	output(t, commandIn(filepath.Join(work, "clone"), []string{"GOBIN=" + work, "CGO_ENABLED=0"}, "go", "install", "-trimpath", "./hostd"))
	check(t, os.RemoveAll(filepath.Join(work, "clone")))
	wantParts(t, output(t, commandIn(work, nil, "./hostd", "demo")), "shop-3: ")
}
