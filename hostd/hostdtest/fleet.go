// Package hostdtest runs fleets of real hostd processes on loopback, for tests and benchmarks.
package hostdtest

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pelletier/go-toml/v2"
)

// TB is the part of testing.TB that a fleet needs.
type TB interface {
	Helper()
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// patience is long enough for a loaded machine.
const patience = 60 * time.Second

// A Fleet is a set of hosts under one temporary directory.
type Fleet struct {
	t      TB
	binary string
	dir    string

	mu    sync.Mutex
	hosts []*Host
}

// New returns an empty fleet. Its processes and files go when t ends.
func New(t TB) *Fleet {
	t.Helper()
	f := &Fleet{t: t, binary: Binary(t)}
	dir, err := os.MkdirTemp("", "fleet")
	must(t, err)
	f.dir = dir
	t.Cleanup(f.close)
	return f
}

func (f *Fleet) close() {
	outcome, known := f.t.(interface{ Failed() bool })
	for _, h := range f.hosts {
		h.Kill()
		if known && outcome.Failed() {
			log := h.Log()
			f.t.Logf("the log of %s ends:\n%s", h.Name, log[max(0, len(log)-4000):])
		}
	}
	_ = os.RemoveAll(f.dir)
}

// An Option shapes a new host.
type Option func(*enrolment)

type enrolment struct {
	dialOut          bool
	invite, join     []string
	settings, prefix []string
}

// DialOut makes a host that does not listen.
func DialOut() Option { return func(e *enrolment) { e.dialOut = true } }

// Admin makes an admin. The founder is one anyway.
func Admin() Option { return func(e *enrolment) { e.invite = append(e.invite, "--admin") } }

// Replace takes over the name of an enrolled host.
func Replace(name string) Option {
	return func(e *enrolment) { e.invite = append(e.invite, "--replace", name) }
}

// Tags labels a host other than the founder.
func Tags(tags ...string) Option {
	return func(e *enrolment) {
		for _, tag := range tags {
			e.invite = append(e.invite, "--tag", tag)
		}
	}
}

// Flags adds flags to the host's init or join.
func Flags(flags ...string) Option { return func(e *enrolment) { e.join = append(e.join, flags...) } }

// Set gives a key of hostd.toml, such as "limits.agent_size", a value written in TOML.
func Set(key, value string) Option {
	return func(e *enrolment) { e.settings = append(e.settings, key+" = "+value) }
}

// Via runs the host's processes through another command, such as "ip netns exec NAME".
func Via(command ...string) Option { return func(e *enrolment) { e.prefix = command } }

// Add enrols a host and starts it.
func (f *Fleet) Add(name string, options ...Option) *Host {
	f.t.Helper()
	h := f.Enrol(name, options...)
	h.Start()
	return h
}

// Enrol makes a host without starting it. The first founds the fleet, and invites the others.
func (f *Fleet) Enrol(name string, options ...Option) *Host {
	f.t.Helper()
	var e enrolment
	for _, option := range options {
		option(&e)
	}
	if !e.dialOut && !slices.Contains(e.join, "--listen") {
		e.join = append(e.join, "--listen", "127.0.0.1:0")
	}
	h := f.Blank(name)
	h.prefix = e.prefix
	if founder := f.founder(); founder == h {
		h.Run(append([]string{"init", name}, e.join...)...)
	} else {
		token := strings.TrimSpace(founder.Run(append([]string{"invite"}, e.invite...)...))
		h.Run(append([]string{"join", name, token}, e.join...)...)
	}
	if len(e.settings) > 0 {
		h.Configure(e.settings...)
	}
	return h
}

// Blank returns a host whose directory does not exist yet, to enrol, restore or copy into.
func (f *Fleet) Blank(name string) *Host {
	f.t.Helper()
	parent, err := os.MkdirTemp(f.dir, "")
	must(f.t, err)
	h := &Host{Name: name, Dir: filepath.Join(parent, name), fleet: f}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hosts = append(f.hosts, h)
	return h
}

func (f *Fleet) founder() *Host {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.hosts[0]
}

// Configure changes hostd.toml. Each setting is a line such as `log.level = "debug"`.
func (h *Host) Configure(settings ...string) {
	t, path := h.fleet.t, filepath.Join(h.Dir, "hostd.toml")
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	var config, changes map[string]map[string]any
	must(t, toml.Unmarshal(text, &config))
	must(t, toml.Unmarshal([]byte(strings.Join(settings, "\n")), &changes))
	for section, values := range changes {
		if config[section] == nil {
			config[section] = map[string]any{}
		}
		for key, value := range values {
			config[section][key] = value
		}
	}
	text, err = toml.Marshal(config)
	must(t, err)
	must(t, os.WriteFile(path, text, 0o600))
}

// Eventually waits until holds does.
func Eventually(t TB, what string, holds func() bool) {
	t.Helper()
	// Most things hold soon, and asking often would only slow those that do not.
	for began := time.Now(); !holds(); time.Sleep(min(time.Millisecond+time.Since(began)/8, 100*time.Millisecond)) {
		if time.Since(began) > patience {
			t.Fatalf("gave up waiting for this: %s", what)
		}
	}
}

func must(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
