package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// TestMain lets the test binary stand in for hostd, which saves a link and shares -race and -cover.
func TestMain(m *testing.M) {
	const asHostd = "SOJOURN_TEST_AS_HOSTD"
	if os.Getenv(asHostd) != "" {
		main()
	}
	self, err := os.Executable()
	if err == nil && os.Getenv("SOJOURN_HOSTD") == "" {
		err = os.Setenv("SOJOURN_HOSTD", self)
	}
	if err != nil || os.Setenv(asHostd, "1") != nil {
		panic(err)
	}
	m.Run()
}

// need finds an outside program. Without it the test is skipped, except in CI.
func need(t *testing.T, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil && os.Getenv("CI") != "" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	return path
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// output runs an outside program that must succeed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd.Args, err, out)
	}
	return string(out)
}

func tempFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func wantParts(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from\n%s", part, got)
		}
	}
}

func wantFailure(t *testing.T, got hostdtest.Result, status int, parts ...string) {
	t.Helper()
	if got.Status != status {
		t.Errorf("the exit status is %d, not %d:\n%s%s", got.Status, status, got.Stdout, got.Stderr)
	}
	wantParts(t, got.Stderr, parts...)
}

// A job is a command that runs while the test goes on.
type job struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr sharedBuffer
}

func startJob(t *testing.T, cmd *exec.Cmd) *job {
	t.Helper()
	j := &job{t: t, cmd: cmd}
	cmd.Stdout, cmd.Stderr = &j.stdout, &j.stderr
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if t.Failed() {
			t.Logf("%q printed:\n%s%s", cmd.Args[1:], j.stdout.String(), j.stderr.String())
		}
	})
	return j
}

func (j *job) await(text string) {
	j.t.Helper()
	hostdtest.Eventually(j.t, "the command prints "+text, func() bool {
		return strings.Contains(j.stdout.String(), text) || strings.Contains(j.stderr.String(), text)
	})
}

func (j *job) wait() hostdtest.Result {
	_ = j.cmd.Wait() // the status says it
	return hostdtest.Result{Stdout: j.stdout.String(), Stderr: j.stderr.String(), Status: j.cmd.ProcessState.ExitCode()}
}

func (j *job) interrupt() hostdtest.Result {
	check(j.t, j.cmd.Process.Signal(os.Interrupt))
	return j.wait()
}

type sharedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *sharedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *sharedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

type agentRow struct{ ID, Name, Host, State, Why string }

// detach launches Lua and returns the agent's id.
func detach(h *hostdtest.Host, lua string) string {
	return strings.TrimSpace(h.Run("run", "--detach", "-e", lua))
}

// awaitAgent waits until ps shows the agent at that host, with words in its state or its reason.
func awaitAgent(t *testing.T, h *hostdtest.Host, id, host, words string) {
	t.Helper()
	hostdtest.Eventually(t, id+" is at "+host+", "+words, func() bool {
		for _, a := range hostdtest.Rows[agentRow](h, "ps") {
			if a.ID == id && a.Host == host && strings.Contains(a.State+" "+a.Why, words) {
				return true
			}
		}
		return false
	})
}
