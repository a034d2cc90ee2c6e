package core

import (
	"errors"
	"fmt"
	"time"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

// keepTransient is how long the log of built-in work outlives it, unless it is forgotten sooner.
const keepTransient = time.Hour

// ErrUnknownAgent is the answer about an id that its home does not know.
var ErrUnknownAgent = errors.New("no such agent")

func unknownAgent(id ID) error {
	return fmt.Errorf("%w: %s does not know %s, or no longer does", ErrUnknownAgent, id.Home(), id)
}

// family is a launched agent and its descendants, which share a home and a log.
type family struct {
	Origin  origin
	Chunks  uint64
	Kills   bool  // some of its agents have been killed
	Adopted bool  // this home has lost its beginning
	Expiry  int64 // 0 while the launched agent lives
}

func familyKey(id ID) string { return prefixFamily + string(id.Root()) }

func (h *Host) family(id ID) (family, bool) {
	f, known := h.families[id.Root()]
	if !known {
		if f, known = fetch[family](h, familyKey(id)); known {
			h.rememberFamily(id, f)
		}
	}
	return f, known
}

func (h *Host) rememberFamily(id ID, f family) {
	const mostRemembered = 1024
	if len(h.families) >= mostRemembered {
		clear(h.families)
	}
	h.families[id.Root()] = f
}

func (h *Host) putFamily(id ID, f family) {
	h.put(familyKey(id), wire.Marshal(f))
	h.rememberFamily(id, f)
}

// foundFamily reports false if the family exists already.
func (h *Host) foundFamily(root ID, o origin) bool {
	if _, known := h.family(root); known {
		return false
	}
	h.putFamily(root, family{Origin: o})
	return true
}

// adopt is ledgerOf for an agent that has shown itself. A recovered home may never have heard of its family.
func (h *Host) adopt(id ID, o origin) *ledger {
	if l := h.ledgerOf(id); l != nil || o.Transient {
		return l
	}
	if _, known := h.family(id); !known {
		h.putFamily(id, family{Origin: o, Adopted: true})
	}
	return h.ledgerOf(id)
}

func expiryKey(root ID, at int64) string { return numbered(prefixExpiry, uint64(at)) + string(root) }

func (h *Host) expireFamilies() {
	due := numbered(prefixExpiry, uint64(max(0, h.now())))
	var roots []ID
	for key := range h.journal.Scan(prefixExpiry, "") {
		if key > due {
			break
		}
		roots = append(roots, ID(key[len(due):]))
	}
	for _, root := range roots {
		if f, _ := h.family(root); f.Origin.Transient || h.agents.descendants[root]+h.ledgers.descendants[root] == 0 {
			h.forgetFamily(root)
		}
	}
}

// Forget kills what is left of a transient family and removes all trace of it.
func (h *Host) Forget(root ID) {
	h.locked(func() {
		if root.Home() != h.Name {
			h.send(root.Home(), &message{Request: &request{ID: root, Order: Order{Kind: forget}}})
		} else if f, _ := h.family(root); f.Origin.Transient {
			h.forgetFamily(root.Root())
		}
	})
}

// forgetFamily leaves the agents that it cannot find to be killed when they are next sighted.
func (h *Host) forgetFamily(root ID) {
	f, _ := h.family(root)
	for n := range f.Chunks {
		entry, _ := fetch[chunk](h, chunkKey(root, n))
		h.delete(chunkKey(root, n))
		if entry.Ended != "" {
			h.delete(prefixEnded + string(entry.Ended))
		}
		if entry.Killed != "" {
			h.delete(prefixKilled + string(entry.Killed))
		}
	}
	h.delete(familyKey(root))
	delete(h.families, root)
	if f.Expiry != 0 {
		h.delete(expiryKey(root, f.Expiry))
	}
	for _, e := range h.early[root] {
		h.delete(e.key)
	}
	delete(h.early, root)
	var lives []sighting
	for l := range h.ledgers.within(root) {
		lives = append(lives, l.Seen)
		h.closeLedger(l, 0)
	}
	h.killSighted(root, lives, h.Name)
	h.wakeWatchers(root)
}
