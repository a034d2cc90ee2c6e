// Package fleettest runs fleets of real hosts on loopback inside a test's process.
package fleettest

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/vm"
)

// Patience is how long a test waits for what should take a moment, on a machine that may be busy.
const Patience = 60 * time.Second

// Fleet is stopped when its test ends.
type Fleet struct {
	t       testing.TB
	modules func() []runtime.Module
	root    string

	mu      sync.Mutex
	founder string
	members map[string]*member
}

type member struct {
	dir        string
	config     runtime.Config
	invitation transport.Invitation
	host       *runtime.Host // nil while stopped
}

// Option changes how a host is added.
type Option func(*member)

// DialOut makes a host that does not listen.
func DialOut() Option { return func(m *member) { m.config.Network.Listen = "" } }

// Admin makes an admin. The founder is one anyway.
func Admin() Option { return func(m *member) { m.invitation.Admin = true } }

// Tags labels the host.
func Tags(tags ...string) Option { return func(m *member) { m.invitation.Tags = tags } }

// Configure changes the host's settings.
func Configure(change func(*runtime.Config)) Option { return func(m *member) { change(&m.config) } }

// New returns an empty fleet. Each start of a host calls modules, unless that is nil.
func New(t testing.TB, modules func() []runtime.Module) *Fleet {
	f := &Fleet{t: t, modules: modules, root: t.TempDir(), members: map[string]*member{}}
	t.Cleanup(func() {
		var stopping sync.WaitGroup
		for name := range f.members {
			stopping.Go(func() { f.Stop(name) })
		}
		stopping.Wait()
	})
	return f
}

func (f *Fleet) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// Add enrols and starts a host. The first founds the fleet, and must be running when others are added.
func (f *Fleet) Add(name string, options ...Option) *runtime.Host {
	f.t.Helper()
	m := &member{dir: filepath.Join(f.root, name), config: runtime.DefaultConfig()}
	m.config.Network.Listen = "127.0.0.1:0"
	for _, option := range options {
		option(m)
	}
	f.check(os.MkdirAll(m.dir, 0o700))
	f.mu.Lock()
	f.members[name] = m
	founding := f.founder == ""
	if founding {
		f.founder = name
	}
	f.mu.Unlock()

	var err error
	if founding {
		m.config.Network, err = transport.Init(m.dir, name, m.config.Network)
	} else {
		var token string
		token, err = f.Host(f.founder).Node().Invite(m.invitation)
		f.check(err)
		m.config.Network, err = transport.Join(f.t.Context(), m.dir, name, token, m.config.Network, Patience)
	}
	f.check(err)
	host := f.Start(name)
	if founding && len(m.invitation.Tags) > 0 {
		f.check(host.Node().Tag(name, m.invitation.Tags...))
	}
	return host
}

func (f *Fleet) member(name string) *member {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.members[name]
}

// Dir is a host's directory.
func (f *Fleet) Dir(name string) string { return f.member(name).dir }

// Host returns a host, or nil while it is stopped.
func (f *Fleet) Host(name string) *runtime.Host {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.members[name].host
}

func (f *Fleet) swap(name string, host *runtime.Host) (old *runtime.Host) {
	f.mu.Lock()
	defer f.mu.Unlock()
	old, f.members[name].host = f.members[name].host, host
	return old
}

// Stop closes a host, if it is running.
func (f *Fleet) Stop(name string) {
	if host := f.swap(name, nil); host != nil {
		if err := host.Close(); err != nil {
			f.t.Errorf("closing %s: %v", name, err)
		}
	}
}

// Start opens a host that is stopped.
func (f *Fleet) Start(name string) *runtime.Host {
	f.t.Helper()
	var modules []runtime.Module
	if f.modules != nil {
		modules = f.modules()
	}
	m := f.member(name)
	host, err := runtime.Open(m.dir, m.config, modules...)
	f.check(err)
	f.swap(name, host)
	return host
}

// Launch starts Lua source on a host.
func (f *Fleet) Launch(host, lua string, args ...vm.Value) runtime.ID {
	f.t.Helper()
	id, err := f.Host(host).Launch(f.t.Context(), runtime.Launch{Script: runtime.Script{Name: "test.lua", Source: lua}, Args: args})
	f.check(err)
	return id
}

// Wait returns an agent's results as JSON, a line each, or its error.
func (f *Fleet) Wait(host string, id runtime.ID) (string, error) {
	ctx, cancel := context.WithTimeout(f.t.Context(), Patience)
	defer cancel()
	values, err := f.Host(host).Wait(ctx, id)
	lines := make([]string, len(values))
	for i, value := range values {
		text, err := vm.ToJSON(value)
		if err != nil {
			return "", err
		}
		lines[i] = string(text)
	}
	return strings.Join(lines, "\n"), err
}

// Run launches Lua source and waits for it. An error fails the test.
func (f *Fleet) Run(host, lua string, args ...vm.Value) string {
	f.t.Helper()
	results, err := f.Wait(host, f.Launch(host, lua, args...))
	f.check(err)
	return results
}

// Eventually waits for a condition, and fails the test if it does not come.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
