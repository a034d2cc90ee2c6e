//go:build wide && linux

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

func TestAFullDiskRaisesHelpAndLosesNothing(t *testing.T) {
	fleet := hostdtest.New(t)
	hq, small := fleet.Add("hq"), fleet.Enrol("small", hostdtest.Set("limits.min_free_disk", `"32 MiB"`))
	enrolled := filepath.Join(t.TempDir(), "enrolled")
	if out, err := exec.Command("cp", "-a", small.Dir, enrolled).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if err := unix.Mount("tmpfs", small.Dir, "tmpfs", 0, "size=96m,mode=700"); err != nil && os.Getenv("CI") == "" {
		t.Skipf("mounting a small disk needs root: %v", err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(small.Dir, unix.MNT_DETACH) })
	if out, err := exec.Command("cp", "-a", enrolled+"/.", small.Dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	ballast := filepath.Join(small.Dir, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 56<<20), 0o600); err != nil {
		t.Fatal(err)
	}
	small.Start()

	// It stores more than there is room for while the ballast is there.
	id := strings.TrimSpace(hq.Run("run", "--detach", "-e", `
		agent.go("small")
		for i = 1, 100 do store.put("k" .. i, ("x"):rep(4e5)) agent.checkpoint() end
		local n = 0 for _ in store.scan("k") do n = n + 1 end
		return n`))
	hostdtest.Eventually(t, "help is raised", func() bool { return strings.Contains(hq.Run("ps"), "help: low disk") })
	if refused := hq.Try("run", "-e", `agent.go("small")`); !strings.Contains(refused.Stderr, "small refused the agent: low disk") {
		t.Errorf("%+v", refused)
	}
	if err := os.Remove(ballast); err != nil {
		t.Fatal(err)
	}
	if got := hq.Run("wait", id); got != "100\n" {
		t.Errorf("got %q", got)
	}
	small.Stop()
}
