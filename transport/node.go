// Package transport connects the hosts of a fleet: who they are, QUIC links
// between them, relays for those that only dial out, and a directory kept in a
// content-addressable network.
//
// [Init] or [Join] makes a directory a host's. [Open] then gives its [Node],
// whose streams reach any other host by name.
package transport

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/sojourn-agents/sojourn/transport/internal/directory"
	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

// Version is the version of Sojourn.
const Version = "0.1.0"

// How long Start waits for a first link.
const startPatience = 2 * time.Second

var errClosed = errors.New("this host is shutting down")

// A Node is one host's place on the network. It is safe for concurrent use.
type Node struct {
	dir     string
	config  Config
	log     *slog.Logger
	name    string
	id      identity
	private ed25519.PrivateKey
	key     roster.Key
	run     uint64 // tells this process from the host's earlier ones

	// Tests stand in for another release, a wrong clock or a minute's idleness.
	edition   edition
	now       func() time.Time
	idleLimit time.Duration

	dialTLS, acceptTLS *tls.Config
	sockets            sockets
	listener           *quic.Listener
	strangers          chan struct{} // a slot for each connection not yet admitted
	services           map[string]func(context.Context, *stream)

	ctx       context.Context
	cancel    context.CancelCauseFunc
	tasksMu   sync.RWMutex
	tasks     sync.WaitGroup
	started   chan struct{}
	startOnce sync.Once
	closeOnce sync.Once

	fleet     atomic.Pointer[fleet]
	rosterMu  sync.Mutex // taken before mu; guards the next three
	rosterLog *roster.Log
	unsaved   []roster.Signed
	moves     int

	records     directory.Set
	publication publication
	courier     courier
	repairing   chan struct{} // held while asking a host for what this one lacks

	condition atomic.Pointer[condition]
	linkCount atomic.Int64
	changed   signal // the roster, or who is online
	news      signal // anything that visitors are told
	stirred   bell   // anything that decides which links are needed
	tended    bell   // which links are needed has been decided afresh
	unwritten bell   // anything in the directory file
	curious   bell   // someone has asked who is online
	relayUp   signal // a listening host has been heard from

	mu         sync.Mutex
	handlers   map[string]func(context.Context, Stream)
	peers      map[roster.Key]*peer
	successor  *peer // the next online host on the ring
	closing    bool
	newsCount  uint64
	attachment *attachment
	lastRelay  string
}

// Open loads the host in dir and takes its address. Register handlers, then Start.
func Open(dir string, c Config, log *slog.Logger) (*Node, error) {
	d, err := readDossier(dir)
	if err != nil {
		return nil, err
	}
	if c, err = d.keepPort(c).settle(); err != nil {
		return nil, err
	}
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	n := &Node{
		dir: dir, config: c, log: log, name: d.self.Name, id: d.identity, private: d.private(), key: d.self.Key, run: rand.Uint64(),
		edition: edition{protocol, Version}, now: time.Now, idleLimit: idleLimit,
		strangers: make(chan struct{}, maxStrangers), started: make(chan struct{}),
		stirred: newBell(), tended: newBell(), repairing: make(chan struct{}, 1), unwritten: newBell(), curious: newBell(),
		handlers: map[string]func(context.Context, Stream){}, peers: map[roster.Key]*peer{},
		publication: publication{turn: make(chan struct{}, 1), due: newBell(), wanted: map[directory.ID]directory.Content{}, stale: map[directory.ID]bool{}},
		courier:     courier{due: newBell(), parcels: map[parcel]uint64{}},
	}
	n.ctx, n.cancel = context.WithCancelCause(context.Background())
	n.services = n.ownServices()
	n.SetCondition(func() float64 { return 0 }, func() string { return "" })
	n.fleet.Store((&fleet{self: d.self}).with(d.roster))
	if n.Revoked() {
		return nil, n.dismissed()
	}
	if err := n.acquire(d.rosterSize); err != nil {
		n.cancel(errClosed)
		return nil, errors.Join(err, n.release())
	}
	return n, nil
}

func (n *Node) acquire(rosterSize int) (err error) {
	if n.acceptTLS, err = newTLS(n.private, fingerprintOf(n.id.Fleet), forLink, forJoin); err != nil {
		return err
	}
	n.dialTLS = n.acceptTLS.Clone()
	n.dialTLS.NextProtos = []string{forLink}
	n.sockets.onKnock = n.heardKnock
	if n.listening() {
		if n.listener, err = n.sockets.listen(n.config.Listen, derive(n.id.Seed, "reset"), n.acceptTLS); err != nil {
			return err
		}
	}
	if n.rosterLog, err = roster.OpenLog(filepath.Join(n.dir, rosterFile), rosterSize); err != nil {
		return err
	}
	n.recall()
	_, err = n.correctAddress()
	return err
}

func (n *Node) release() error {
	n.sockets.close()
	if n.rosterLog == nil {
		return nil
	}
	return n.rosterLog.Close()
}

func (n *Node) listening() bool { return n.config.Listen != "" }

// Start begins to serve. It waits briefly for a first link, so that the roster
// is fresh and others can find this host.
func (n *Node) Start() {
	n.startOnce.Do(func() {
		close(n.started)
		ctx, cancel := context.WithTimeout(n.ctx, startPatience)
		defer cancel()
		n.spawn(n.keepMemory)
		n.spawn(n.keepLinks)
		if n.listening() {
			n.spawn(n.accept)
			n.spawn(n.keepAnnounced)
			n.spawn(n.keepDelivering)
			n.knock()
			if l, err := n.firstToAnswer(ctx, n.relayCandidates()); err == nil {
				n.repair(ctx, l)
			}
		} else {
			tried := newBell()
			n.spawn(func(ctx context.Context) { n.keepAttached(ctx, tried) })
			await(ctx, tried)
		}
		n.publish(ctx)
		n.spawn(n.keepPublished)
	})
}

// Close tells the linked hosts, ends every stream, and waits for the handlers.
func (n *Node) Close() (err error) {
	n.closeOnce.Do(func() {
		n.publishBriefly()
		// Links first: a peer should hear that the host is going, not that its
		// handlers have finished.
		n.mu.Lock()
		n.closing = true
		var links []*link
		for _, p := range n.peers {
			links = append(links, p.links...)
		}
		n.mu.Unlock()
		for _, l := range links {
			l.close(codeGoodbye, errClosed)
		}
		for _, l := range links {
			if !l.relayed {
				<-l.conn.Context().Done()
			}
		}

		n.tasksMu.Lock()
		n.cancel(errClosed)
		n.tasksMu.Unlock()
		n.tasks.Wait()
		n.rosterMu.Lock()
		defer n.rosterMu.Unlock()
		err = errors.Join(n.remember(), n.release())
	})
	return err
}

// spawn runs fn in a goroutine that Close waits for, unless it is too late.
func (n *Node) spawn(fn func(context.Context)) bool {
	n.tasksMu.RLock()
	defer n.tasksMu.RUnlock()
	if n.ctx.Err() != nil {
		return false
	}
	n.tasks.Go(func() { fn(n.ctx) })
	return true
}

// Changed returns a channel that is closed at the next change of the roster or
// of who is online.
func (n *Node) Changed() <-chan struct{} { return n.changed.next() }
