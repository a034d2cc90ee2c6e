// Package runtime is a host: it runs Lua agents, hands them to other hosts
// exactly once, and gives them mail, a store and the site's database.
//
// Open a directory that transport.Init or transport.Join has enrolled, or try
// things out with OpenLocal. Modules add functions and built-in agents.
package runtime

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/gofrs/flock"

	"github.com/sojourn-agents/sojourn/runtime/internal/blobs"
	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/runtime/internal/journal"
	"github.com/sojourn-agents/sojourn/runtime/internal/pool"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/vm"
)

// What a host keeps in its directory, beside the transport's files and the embedded database.
const (
	lockFile   = "lock"
	journalDir = "journal"
	blobDir    = "blobs"
)

// ErrInUse is the answer to opening a directory that another host has open.
var ErrInUse = errors.New("another hostd is using this directory")

// Host is a running host. Its methods are safe for concurrent use.
type Host struct {
	dir     string
	config  Config
	core    *core.Host
	node    *transport.Node
	site    *sitedb.DB
	disk    *guardedDisk
	blobs   *blobs.Store
	pool    *pool.Pool
	scripts scriptCache
	failed  chan error

	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	jobs   jobs

	closers   []func() error // run last to first
	closeOnce sync.Once
	closeErr  error
}

// Open starts the host that lives in dir.
func Open(dir string, config Config, modules ...Module) (*Host, error) {
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	h := &Host{dir: dir, config: config, failed: make(chan error, 1)}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	if err := h.open(modules); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

// OpenLocal starts a throwaway host, a fleet of one, whose directory Close removes.
func OpenLocal(modules ...Module) (*Host, error) {
	dir, err := os.MkdirTemp("", "sojourn-local-")
	if err != nil {
		return nil, err
	}
	config := DefaultConfig()
	var h *Host
	if config.Network, err = transport.Init(dir, "local", transport.Config{}); err == nil {
		h, err = Open(dir, config, modules...)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	h.closers = slices.Insert(h.closers, 0, func() error { return os.RemoveAll(dir) })
	return h, nil
}

func lockDir(dir string) (unlock func() error, err error) {
	lock := flock.New(filepath.Join(dir, lockFile))
	if held, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !held {
		return nil, fmt.Errorf("%w: %s", ErrInUse, dir)
	}
	return lock.Unlock, nil
}

func (h *Host) onClose(fn func() error) { h.closers = append(h.closers, fn) }

func (h *Host) open(modules []Module) error {
	if err := h.openParts(); err != nil {
		return err
	}
	h.pool = pool.New()
	h.core = core.New(core.Options{
		Name: h.node.Self().Name, Machinery: h.pool, Network: network{h}, Disk: h.disk, Blobs: h.blobs,
		Database: database{h.site}, Library: core.NewLibrary(), Limits: h.config.Limits.core(), Log: h.Log(),
		Failed: func(err error) { h.failed <- err },
	})
	err := h.core.Load()
	if err == nil {
		h.onClose(h.core.Close)
		err = h.install(modules)
	}
	// Nothing may be running when the modules close and the last commit is made.
	h.onClose(func() error {
		h.jobs.stop()
		err := h.node.Close()
		h.pool.Close()
		return err
	})
	if err != nil {
		return err
	}
	h.serveLinks()
	h.serveQuestions()
	h.node.SetCondition(h.pool.Load, h.Trouble)
	h.checkDisk()
	h.Go(h.watchDisk)
	h.Go(h.housekeep)
	h.Go(h.followRoster)
	h.Go(h.publishTables)
	h.core.Start()
	h.node.Start()
	h.jobs.start(h.ctx)
	return nil
}

func (h *Host) openParts() error {
	if err := h.config.Limits.check(); err != nil {
		return err
	}
	unlock, err := lockDir(h.dir)
	if err != nil {
		return err
	}
	h.onClose(unlock)
	if h.site, err = sitedb.Open(h.dir, h.config.Database); err != nil {
		return err
	}
	h.onClose(h.site.Close)
	if h.blobs, err = blobs.Open(filepath.Join(h.dir, blobDir)); err != nil {
		return err
	}
	h.disk = &guardedDisk{host: h, wrote: make(chan struct{}, 1)}
	if err := h.disk.roomToStart(); err != nil {
		return err
	}
	if h.disk.Store, err = journal.OpenBadger(filepath.Join(h.dir, journalDir)); err != nil {
		return err
	}
	h.onClose(func() error {
		h.blobs.Close()
		return h.disk.Close()
	})
	h.node, err = transport.Open(h.dir, h.config.Network, h.Log())
	return err
}

func (h *Host) install(modules []Module) error {
	h.registerDatabase()
	h.registerHosts()
	for _, module := range modules {
		if err := module.Install(h); err != nil {
			return err
		}
		if closer, ok := module.(io.Closer); ok {
			h.onClose(closer.Close)
		}
	}
	return nil
}

// Close stops the host. Steps in progress run again at the next Open.
func (h *Host) Close() error {
	h.closeOnce.Do(func() {
		// Agents first, or they would see the failures that the rest of the shutdown causes.
		if h.core != nil {
			h.core.Stop()
		}
		h.cancel()
		for _, closer := range slices.Backward(h.closers) {
			h.closeErr = errors.Join(h.closeErr, closer())
		}
	})
	return h.closeErr
}

// Failed delivers the error if the journal cannot be written. The host has then stopped, and should be closed.
func (h *Host) Failed() <-chan error { return h.failed }

// Name is the host's name in the fleet.
func (h *Host) Name() string { return h.core.Name }

// Dir is the host's directory.
func (h *Host) Dir() string { return h.dir }

// Node is the host's place in the network.
func (h *Host) Node() *transport.Node { return h.node }

// Site is the host's database.
func (h *Host) Site() *sitedb.DB { return h.site }

// Log is the host's logger.
func (h *Host) Log() *slog.Logger { return h.config.Logger }

// Library is all that an agent can call.
func (h *Host) Library() *vm.Library { return h.core.Library }

// Incarnation changes when the host is recovered.
func (h *Host) Incarnation() uint64 { return h.core.Incarnation() }

// Stats counts what a host has done since it started, but for Agents, the number that are on it now.
type Stats = core.Stats

// Stats returns the host's counters.
func (h *Host) Stats() Stats { return h.core.Stats() }

// Trouble is why the host takes no agents, or "".
func (h *Host) Trouble() string { return h.core.Trouble() }

// LinkProblems says, per peer that is reachable, why no agents or mail pass between it and this host.
func (h *Host) LinkProblems() map[string]string { return h.core.LinkProblems() }

// Drain makes the host refuse agents and raise help for those it has, or ends that. It outlasts a restart.
func (h *Host) Drain(on bool) error { return h.durably(h.core.Drain(on)) }

// Recover starts a new incarnation after a restore, and holds every agent here for an admin to judge.
func (h *Host) Recover() error {
	var peers []string
	for _, member := range h.node.Members() {
		peers = append(peers, member.Name)
	}
	// The first commit makes the incarnation durable, and the second that it may be used.
	return h.durably(h.durably(h.core.Recover(peers)))
}

func (h *Host) durably(err error) error {
	if err != nil {
		return err
	}
	return h.core.Sync(h.ctx)
}
