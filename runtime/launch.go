package runtime

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/vm"
)

// ID names an agent, its ancestry and its home: 7f3k9a2cqd@hq has the children 7f3k9a2cqd.1@hq and so on.
type ID = core.ID

// homesShelf remembers the hosts that have become the home of agents launched here.
const homesShelf = "homes"

// Launch describes an agent to start.
type Launch struct {
	Script Script
	Label  string // for listings; by default the script's name
	Args   []vm.Value
	// Detach makes a listening host the agent's home and first host, so that nothing depends on a dial-out launcher.
	Detach bool
	// Transient work is killed, and all trace of it removed, by Forget or an hour after it ends.
	Transient bool
	// Key, if set, decides the id. Launching it again while its home remembers it does nothing.
	Key string
}

// Launch starts an agent. A detached launch returns once the agent's home has it on disk.
func (h *Host) Launch(ctx context.Context, l Launch) (ID, error) {
	machine, err := h.load(l)
	if err != nil {
		return "", err
	}
	home := h.Name()
	if l.Detach && !h.node.Self().Listening {
		if home, err = h.listeningHome(ctx); err != nil {
			return "", err
		}
		h.Shelf(homesShelf).Put(home, nil)
	}
	bits := rand.Uint64()
	if l.Key != "" {
		sum := sha256.Sum256([]byte(h.Name() + "/" + l.Key))
		bits = binary.BigEndian.Uint64(sum[:])
	}
	id := core.NewID(bits, home)
	launch := core.Launch{ID: id, Label: cmp.Or(l.Label, l.Script.Name), Transient: l.Transient, Machine: machine}
	return id, h.core.Launch(ctx, launch, l.Detach)
}

func (h *Host) load(l Launch) (*vm.Machine, error) {
	limits := h.core.Limits.VM
	main, err := h.scripts.compile(cmp.Or(l.Script.Name, "script"), l.Script.Source, limits)
	if err != nil {
		return nil, err
	}
	modules := make(map[string]*vm.Code, len(l.Script.Modules))
	for name, source := range l.Script.Modules {
		if modules[name], err = h.scripts.compile(modulePath(name)+".lua", source, limits); err != nil {
			return nil, err
		}
	}
	// The agent gets its own copy: the caller may use the same tables again.
	packed, err := vm.Pack(l.Args...)
	if err != nil {
		return nil, err
	}
	args, err := vm.Unpack(packed)
	if err != nil {
		return nil, err
	}
	machine := vm.New(h.Library(), limits)
	machine.Seed(rand.Uint64())
	machine.Start(main, modules, args...)
	return machine, nil
}

// listeningHome picks this host's relay, unless only another would leave an admin's agent its rights.
func (h *Host) listeningHome(ctx context.Context) (string, error) {
	const patience = 30 * time.Second
	giveUp := time.After(patience)
	for {
		changed := h.node.Changed()
		if relay, attached := h.node.Relay(); attached {
			if h.node.Self().Admin && !relay.Admin {
				for _, peer := range h.node.Peers() {
					if peer.Admin && peer.Listening && peer.Online {
						return peer.Name, nil
					}
				}
			}
			return relay.Name, nil
		}
		select {
		case <-changed:
		case <-giveUp:
			return "", errors.New("no listening host can be reached to hold the agent; `hostd hosts` says why")
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
	}
}

// Forget kills a transient agent and its descendants, and removes all trace of them.
func (h *Host) Forget(id ID) {
	if id.Check() == nil {
		h.core.Forget(id)
	}
}
