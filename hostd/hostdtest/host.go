package hostdtest

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/control"
)

// A Host is a directory, and the daemon that serves it if one is running.
type Host struct {
	Name, Dir string

	fleet  *Fleet
	prefix []string
	daemon *exec.Cmd
	exited chan struct{}
}

// Command returns hostd with these arguments, aimed at the host's directory and not yet started.
func (h *Host) Command(args ...string) *exec.Cmd {
	argv := slices.Concat(h.prefix, []string{h.fleet.binary}, args)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), "SOJOURN_DIR="+h.Dir)
	return cmd
}

// Start runs the daemon and waits until it serves.
func (h *Host) Start(flags ...string) {
	t := h.fleet.t
	t.Helper()
	log, err := os.OpenFile(h.logPath(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	must(t, err)
	defer func() { _ = log.Close() }()
	daemon, exited := h.Command(append([]string{"serve"}, flags...)...), make(chan struct{})
	daemon.Stdout, daemon.Stderr = log, log
	dieWithParent(daemon)
	must(t, daemon.Start())
	h.daemon, h.exited = daemon, exited
	go func() { _ = daemon.Wait(); close(exited) }()

	Eventually(t, h.Name+" serves", func() bool {
		select {
		case <-exited:
			t.Fatalf("hostd serve at %s ended with %v:\n%s", h.Name, daemon.ProcessState, h.Log())
		default:
		}
		_, err := control.Health.First(context.Background(), h.Dir, control.Nothing{})
		return err == nil
	})
}

// Stop sends SIGTERM and demands a clean exit.
func (h *Host) Stop() {
	t := h.fleet.t
	t.Helper()
	_ = h.daemon.Process.Signal(syscall.SIGTERM) // it may have left by itself
	select {
	case <-h.exited:
	case <-time.After(patience):
		t.Fatalf("%s ignored SIGTERM:\n%s", h.Name, h.Log())
	}
	if !h.daemon.ProcessState.Success() {
		t.Fatalf("%s stopped with %v:\n%s", h.Name, h.daemon.ProcessState, h.Log())
	}
}

// Kill is kill -9. It does nothing to a host that is not running.
func (h *Host) Kill() {
	if h.daemon != nil {
		_ = h.daemon.Process.Kill()
		<-h.exited
	}
}

// PID is the process id of the daemon.
func (h *Host) PID() int { return h.daemon.Process.Pid }

// Log is all that the host's daemons have logged.
func (h *Host) Log() string {
	log, _ := os.ReadFile(h.logPath()) // absent until the first start
	return string(log)
}

func (h *Host) logPath() string { return h.Dir + ".log" }

// A Result is what a command left behind.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// commandLimit turns a command that hangs into a failure with its output.
const commandLimit = 5 * patience

// Pipe runs a command with the given standard input.
func (h *Host) Pipe(stdin string, args ...string) Result {
	t := h.fleet.t
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := h.Command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	dieWithParent(cmd)
	must(t, cmd.Start())
	defer time.AfterFunc(commandLimit, func() { _ = cmd.Process.Kill() }).Stop()
	_ = cmd.Wait() // the status says it
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Try runs a command that may fail.
func (h *Host) Try(args ...string) Result {
	h.fleet.t.Helper()
	return h.Pipe("", args...)
}

// Run runs a command that must succeed, and returns its standard output.
func (h *Host) Run(args ...string) string {
	h.fleet.t.Helper()
	result := h.Try(args...)
	if result.Status != 0 {
		h.fleet.t.Fatalf("at %s, hostd %q exited with %d:\n%s%s", h.Name, args, result.Status, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// Rows runs a listing or a query, and decodes its JSON.
func Rows[Row any](h *Host, args ...string) (rows []Row) {
	h.fleet.t.Helper()
	output := h.Run(slices.Concat(args, []string{"--format", "json"})...)
	if err := json.Unmarshal([]byte(output), &rows); err != nil {
		h.fleet.t.Fatalf("hostd %q: %v in\n%s", args, err, output)
	}
	return rows
}
