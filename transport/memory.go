package transport

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/directory"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	memoryHeader = "sojourn directory 1\n"
	// The least time between writes, and what each member adds to it.
	memoryPause, memoryPausePerHost = 100 * time.Millisecond, 4 * time.Millisecond
)

// memory is the directory file. All of it can be learnt again, so it is written
// soon after a change but not synced.
type memory struct {
	Records   []directory.Signed
	Parcels   []parcel
	Sightings []sighting
	Relay     string
}

func (n *Node) recall() {
	m, err := readFile[memory](filepath.Join(n.dir, directoryFile), memoryHeader)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		n.log.Warn("starting without the saved directory", "reason", err)
	}
	members := n.fleet.Load().Roster
	_, _ = n.records.Merge(members, m.Records) // the roster may be from an older backup
	for _, p := range m.Parcels {
		n.courier.parcels[p] = 0
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range m.Sightings {
		n.peer(s.Key).sighting = s
	}
	n.lastRelay = m.Relay
}

func (n *Node) remember() error {
	m := memory{
		Records: directory.Pack(n.records.Where(isLasting)),
		Parcels: n.courier.pending(),
	}
	n.mu.Lock()
	m.Relay = n.lastRelay
	for _, host := range n.fleet.Load().Members() {
		if p := n.peers[host.Key]; p != nil && p.sighting != (sighting{Key: host.Key}) {
			if p.online {
				p.LastSeen = n.now().Unix()
			}
			m.Sightings = append(m.Sightings, p.sighting)
		}
	}
	n.mu.Unlock()
	return replaceFile(filepath.Join(n.dir, directoryFile), append([]byte(memoryHeader), wire.Marshal(m)...), false)
}

func (n *Node) keepMemory(ctx context.Context) {
	for await(ctx, n.unwritten) {
		if err := n.remember(); err != nil {
			n.log.Warn("cannot save the directory", "error", err)
		}
		sleep(ctx, memoryPause+time.Duration(len(n.fleet.Load().Members()))*memoryPausePerHost)
	}
}
