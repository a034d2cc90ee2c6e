package sim

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/runtime/internal/journal"
	"github.com/sojourn-agents/sojourn/vm"
)

// machine is what outlasts a crash: a disk, blobs and a database.
type machine struct {
	*world
	name    string
	skew    time.Duration
	disk    journal.Memory
	synced  journal.Memory // under ackBeforeSync, what a crash leaves
	blobs   map[core.BlobID][]byte
	written map[string]int    // how often each statement has run
	records map[string]uint64 // the database's record of each writer's last step
	process *process          // nil while it is down
	onStart func(*core.Host)
}

// process is one run of a host. Once it is dead, nothing that it does has any effect.
type process struct {
	*machine
	host *core.Host
	dead bool
}

var library = func() *vm.Library {
	l := core.NewLibrary()
	l.Register("db.exec", core.Bind(func(s *core.Step, c *vm.Call) error {
		if err := s.Here(); err != nil {
			return err
		}
		return s.Write(c, []byte(c.Arg(1).String()))
	}))
	l.Register("work", func(c *vm.Call) error {
		c.Spend(100_000)
		return nil
	})
	l.Register("crash", func(*vm.Call) error {
		crashHost()
		return nil
	})
	return l
}()

// crashHost is what the Lua function crash does.
var crashHost func()

func (m *machine) start() {
	if m.process != nil {
		return
	}
	p := &process{machine: m}
	m.process = p
	p.host = core.New(core.Options{
		Name: m.name, Machinery: p, Network: p, Disk: disk{p}, Blobs: blobs{p}, Database: p, Library: library,
		Limits: core.Limits{VM: vm.DefaultLimits(), Memory: 8 << 20, Output: 1 << 20, Spawns: 100, MessageSize: 1 << 20, StepWrites: 4 << 20, Keep: time.Hour},
		Log:    slog.New(slog.DiscardHandler),
		Failed: func(err error) {
			if !p.dead {
				m.fatal = fmt.Errorf("%s failed: %w", m.name, err)
			}
		},
	})
	if err := p.host.Load(); err != nil {
		m.fatal = err
		return
	}
	p.host.Start()
	m.onStart(p.host)
}

func (m *machine) crash() {
	if m.process == nil {
		return
	}
	m.process.dead, m.process = true, nil
	if m.synced != nil {
		m.disk = maps.Clone(m.synced)
	}
	m.breakPipes(func(p *pipe) bool { return p.from.machine == m || p.to.machine == m })
	m.after(m.delay(100*time.Millisecond), m.start)
}

func (p *process) Now() time.Time  { return time.Unix(1e9, 0).Add(p.now + p.skew) }
func (p *process) Random() uint64  { return p.Uint64() }
func (p *process) Block(fn func()) { fn() }

func (p *process) After(d time.Duration, fn func()) core.Timer {
	return p.after(d, func() {
		if !p.dead {
			fn()
		}
	})
}

func (p *process) Compute(fn func()) { p.After(p.delay(200*time.Microsecond), fn) }
func (p *process) Go(fn func())      { p.After(p.delay(time.Millisecond), fn) }
func (p *process) Commit(fn func())  { p.After(p.delay(time.Millisecond), fn) }

type disk struct{ *process }

func (d disk) Get(key string) ([]byte, bool)             { return d.disk.Get(key) }
func (d disk) Cursor(prefix, from string) journal.Cursor { return d.disk.Cursor(prefix, from) }

func (d disk) Write(batch journal.Batch) error {
	if d.dead {
		return nil
	}
	switch d.flaw {
	case ackBeforeSync:
		d.synced = maps.Clone(d.disk)
	case mailNotDeleted:
		batch = slices.DeleteFunc(batch, func(e journal.Entry) bool { return strings.HasPrefix(e.Key, "m/") && e.Value == nil })
	case storeApartFromStep:
		if d.mishap(20) {
			batch = slices.DeleteFunc(batch, func(e journal.Entry) bool { return !strings.HasPrefix(e.Key, "s/") })
			defer d.crash()
		}
	}
	err := d.disk.Write(batch)
	if d.mishap(400) {
		d.crash() // on disk, and nobody has been told
	}
	return err
}

type blobs struct{ *process }

func (b blobs) Put(data []byte) (core.BlobID, error) {
	id := core.BlobID(sha256.Sum256(data))
	b.blobs[id] = data
	return id, nil
}

func (b blobs) Get(id core.BlobID) ([]byte, error) {
	if !b.Has(id) {
		return nil, os.ErrNotExist
	}
	return b.blobs[id], nil
}

func (b blobs) Has(id core.BlobID) bool { return b.blobs[id] != nil }

func (b blobs) Remove(id core.BlobID) {
	if !b.dead {
		delete(b.blobs, id)
	}
}

func (p *process) WriteOnce(_ context.Context, writer string, step uint64, statement []byte) (int64, error) {
	if p.mishap(10) {
		return 0, core.ErrRetry
	}
	if last, found := p.records[writer]; !found || last != step {
		p.written[string(statement)]++
		if p.flaw != unrecordedWrites {
			p.records[writer] = step
		}
	}
	if p.mishap(40) {
		p.crash()
	} else if p.mishap(20) {
		return 0, core.ErrRetry // done, and the answer was lost
	}
	return 1, nil
}

func (p *process) Forget(_ context.Context, writers []string) error {
	for _, writer := range writers {
		delete(p.records, writer)
	}
	return nil
}
