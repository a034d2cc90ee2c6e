package vm_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/vm"
)

// library adds pause(...), which waits for the host and then returns its arguments.
var library = func() *vm.Library {
	l := vm.NewLibrary()
	l.Register("wait", (*vm.Call).Wait)
	return l
}()

const pause = `function pause(...) wait() return ... end `

// An agent is a machine and the host that it runs on.
type agent struct {
	*vm.Machine
	t      testing.TB
	limits vm.Limits
	output strings.Builder
	moves  int
}

func (a *agent) Print(line string) error {
	a.output.WriteString(line + "\n")
	return nil
}

func (*agent) Now() time.Time { return time.Unix(1700000000, 0) }

func compile(t testing.TB, source string) *vm.Code {
	t.Helper()
	code, err := vm.Compile("test.lua", source, vm.DefaultLimits())
	must(t, err)
	return code
}

func start(t testing.TB, source string) *agent {
	t.Helper()
	return startCode(t, compile(t, source), vm.DefaultLimits())
}

func startCode(t testing.TB, code *vm.Code, limits vm.Limits) *agent {
	a := &agent{Machine: vm.New(library, limits), t: t, limits: limits}
	a.Host = a
	a.Start(code, nil)
	return a
}

// move replaces the machine with one restored from its snapshot, and returns the snapshot's size.
func (a *agent) move() int {
	a.t.Helper()
	data, codes, err := a.Snapshot()
	must(a.t, err)
	a.Machine, err = vm.Restore(library, a.limits, data, among(codes))
	must(a.t, err)
	a.Host = a
	a.moves++
	return len(data)
}

func among(codes []*vm.Code) func(vm.Hash) *vm.Code {
	return func(hash vm.Hash) *vm.Code {
		for _, code := range codes {
			if code.Hash() == hash {
				return code
			}
		}
		return nil
	}
}

// plenty is more fuel than any test needs.
const plenty = 1 << 31

// finish runs to the end, and returns the output and any error. It moves whenever the agent waits.
func (a *agent) finish() string {
	a.t.Helper()
	return a.travel(plenty)
}

// travel is finish with a move each time the fuel is spent. A large agent gets more fuel
// between moves, or the cost would be quadratic.
func (a *agent) travel(fuel int) string {
	a.t.Helper()
	for size := 0; ; {
		switch a.Run(fuel + max(0, size-smallAgent)/4) {
		case vm.Done:
			return a.output.String()
		case vm.Failed:
			return a.output.String() + "error: " + a.Err().Message + "\n"
		case vm.Waiting:
			a.move()
			a.Resume()
		default:
			if fuel == plenty {
				a.t.Fatalf("it does not end, after printing:\n%s", a.output.String())
			}
			size = a.move()
		}
	}
}

// prints checks a program's output, both when it stays and when it moves at every chance.
func prints(t *testing.T, source, want string) {
	t.Helper()
	code, err := vm.LoadCode(compile(t, source).Bytes())
	must(t, err)
	if sameLines(t, "staying", startCode(t, code, vm.DefaultLimits()).finish(), want) {
		sameLines(t, "moving", startCode(t, code, vm.DefaultLimits()).travel(1), want)
	}
}

func sameLines(t testing.TB, what, got, want string) bool {
	t.Helper()
	gotLines, wantLines, reported := strings.Split(got, "\n"), strings.Split(want, "\n"), 0
	for i := range min(len(gotLines), len(wantLines)) {
		if gotLines[i] != wantLines[i] {
			t.Errorf("%s, line %d:\n got %q\nwant %q", what, i+1, gotLines[i], wantLines[i])
			if reported++; reported == 50 || len(gotLines) != len(wantLines) {
				break
			}
		}
	}
	if got != want && reported == 0 {
		t.Errorf("%s: got %d lines, want %d", what, len(gotLines), len(wantLines))
	}
	return got == want
}

// reference returns what another implementation prints.
func reference(t *testing.T, program, source string) string {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") == "" {
		t.Skipf("%s is not installed", program)
	}
	cmd, stderr := exec.Command(program, "-e", `assert(loadstring(io.read("*a"), "@test.lua"))()`), new(bytes.Buffer)
	cmd.Stdin, cmd.Stderr, cmd.Env = strings.NewReader(source), stderr, []string{"TZ=UTC"}
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v: %s", program, err, stderr)
	}
	return string(output)
}

// eachFile runs a subtest for each file that matches.
func eachFile(t *testing.T, pattern string, test func(t *testing.T, path string)) {
	paths, _ := filepath.Glob(pattern)
	if len(paths) == 0 {
		t.Fatalf("no file matches %s", pattern)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			test(t, path)
		})
	}
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t testing.TB, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %.300q, want it to contain %q", got, want)
	}
}
