package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/internal/journal"
	"github.com/sojourn-agents/sojourn/transport/wire"
	"github.com/sojourn-agents/sojourn/vm"
)

// Limits bound what agents may use.
type Limits struct {
	VM          vm.Limits
	Memory      int // of all agents together
	Output      int // bytes printed in an agent's life
	Spawns      int // children not yet joined, and live agents of one family on one host
	MessageSize int // a letter, a result or a value in the store
	StepWrites  int // bytes that one step stores, mails and spawns
	Keep        time.Duration
}

// Options are the parts of a Host.
type Options struct {
	Name      string
	Machinery Machinery
	Network   Network
	Disk      journal.Disk
	Blobs     Blobs
	Database  Database
	Library   *vm.Library
	Limits    Limits
	Log       *slog.Logger
	// Failed is told that the journal cannot be written. The host has then stopped.
	Failed func(error)
}

// Stats count what a host has done since it started, but for Agents, which is the number here now.
type Stats struct {
	Agents, Steps, HopsIn, HopsOut, Commits, Conflicts, Letters uint64
}

// Host runs agents. It is safe for concurrent use.
type Host struct {
	Options
	journal *journal.Journal
	ctx     context.Context // ends when the host stops
	stop    context.CancelFunc

	mu      sync.Mutex
	self    self
	boot    uint64 // the nonce of this start
	serving bool
	stats   Stats

	committer
	scheduler
	memory
	storeState
	books
	agents   tree[agent]
	channels map[string]*channel
	codes    map[vm.Hash]*codeEntry
	blobRefs map[BlobID]int
	traps    map[ID]*trap
	tickets  map[uint64]func(error)
	forget   forgetting
	lowDisk  trouble
}

// self is the host's own record.
type self struct {
	Format      int
	Incarnation uint64
	Stale       string // why this journal must not meet the fleet until it is recovered
	Draining    trouble
	Crashes     int // starts since the last clean stop or steady minute
}

// ErrStopped is the answer of a host that has been stopped.
var ErrStopped = errors.New("the host has stopped")

// New returns a host that does nothing until Load and Start. Its Library can still be added to.
func New(o Options) *Host {
	h := &Host{
		Options:  o,
		journal:  journal.New(o.Disk),
		agents:   newTree[agent](),
		channels: map[string]*channel{},
		codes:    map[vm.Hash]*codeEntry{},
		blobRefs: map[BlobID]int{},
		traps:    map[ID]*trap{},
		tickets:  map[uint64]func(error){},
	}
	h.spawning, h.warm = map[ID]int{}, map[*agent]int{}
	h.books = newBooks()
	h.ctx, h.stop = context.WithCancel(context.Background())
	return h
}

// Load reads the journal and durably records this start.
func (h *Host) Load() error {
	if err := h.loadSelf(); err != nil {
		return err
	}
	h.boot = h.Machinery.Random()
	h.self.Crashes++
	h.wary = h.self.Crashes > crashesUntilWary
	h.journal.Put(keySelf, wire.Marshal(h.self))
	for _, load := range []func() error{h.loadCodes, h.loadAgents, h.loadMail, h.loadChannels, h.loadBooks, h.loadWriters} {
		if err := load(); err != nil {
			return fmt.Errorf("the journal is damaged: %w", err)
		}
	}
	return h.commitNow()
}

func (h *Host) loadSelf() error {
	data, found := h.journal.Get(keySelf)
	if !found {
		h.self = self{Format: Format, Incarnation: h.newIncarnation()}
		return nil
	}
	var err error
	if h.self, err = wire.Unmarshal[self](data); err != nil || h.self.Format != Format {
		return fmt.Errorf("the journal is not in format %d; it was written by another release of hostd", Format)
	}
	return nil
}

// Start sets the loaded agents and messages going.
func (h *Host) Start() {
	h.locked(func() {
		h.serving = true
		h.rosterChanged()
		h.advanceAll()
		h.flushWriters()
		h.scheduleSightings()
		h.after(steadyAfter, h.steady)
		h.after(sweepEvery, h.sweep)
	})
}

// Stop ends all activity. The caller then waits for its Machinery to drain, and calls Close.
func (h *Host) Stop() {
	h.locked(h.halt)
}

func (h *Host) halt() {
	h.stop()
	for _, c := range h.channels {
		c.hangUp()
	}
	for _, a := range h.agents.byID {
		a.stopTimer()
	}
}

// Close commits what is left and records a clean stop.
func (h *Host) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.broken {
		return nil
	}
	h.self.Crashes = 0
	h.journal.Put(keySelf, wire.Marshal(h.self))
	return h.commitNow()
}

// locked runs fn under the mutex, unless the host has stopped, and then commits what fn wrote.
func (h *Host) locked(fn func()) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ctx.Err() != nil {
		return false
	}
	fn()
	h.scheduleCommit()
	return true
}

// try is locked for a function that can fail.
func (h *Host) try(fn func() error) error {
	err := ErrStopped
	h.locked(func() { err = fn() })
	return err
}

func (h *Host) after(d time.Duration, fn func()) Timer {
	return h.Machinery.After(d, func() { h.locked(fn) })
}

func (h *Host) now() int64 { return h.Machinery.Now().UnixNano() }

func (h *Host) here() place { return place{h.Name, h.self.Incarnation} }

func (h *Host) isAdmin(host string) bool {
	admin, err := h.Network.Member(host)
	return admin && err == nil
}

func (h *Host) saveSelf() { h.put(keySelf, wire.Marshal(h.self)) }

// Stats returns the counters.
func (h *Host) Stats() Stats {
	h.mu.Lock()
	defer h.mu.Unlock()
	stats := h.stats
	stats.Agents, stats.Commits = uint64(len(h.agents.byID)), h.durable
	return stats
}

const sweepEvery = 10 * time.Minute

// sweep drops what has outlived its use.
func (h *Host) sweep() {
	h.expireFamilies()
	h.expireTraps()
	h.collectCode()
	h.after(sweepEvery, h.sweep)
}
