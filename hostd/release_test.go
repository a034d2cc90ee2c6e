//go:build wide

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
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
	wantDemo(t, output(t, commandIn(dist, nil, "root/usr/bin/hostd", "demo")))
}

// This is go install as anyone would type it, with the checkout's last commit standing in for the
// published repository and the module cache for the proxy, so nothing leaves the machine.
func TestAnInstallFromGitRunsTheDemo(t *testing.T) {
	const module = "github.com/sojourn-agents/sojourn"
	ask := func(program string, args ...string) string {
		return strings.TrimSpace(output(t, commandIn("..", nil, need(t, program), args...)))
	}
	work := t.TempDir()
	output(t, commandIn(work, []string{
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_CONFIG_KEY_0=url.file://" + ask("git", "rev-parse", "--show-toplevel") + ".insteadOf",
		"GONOPROXY=" + module, "GOPROXY=file://" + ask("go", "env", "GOMODCACHE") + "/cache/download", "GOSUMDB=off",
		"GOMODCACHE=" + filepath.Join(work, "modules"), "GOBIN=" + work, "CGO_ENABLED=0",
	}, "go", "install", "-modcacherw", "-trimpath", module+"/hostd@"+ask("git", "rev-parse", "HEAD")))
	wantDemo(t, output(t, commandIn(work, nil, "./hostd", "demo")))
}
