package core

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sojourn-agents/sojourn/runtime/internal/journal"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// witness is a point in a host's journal. Each start draws a nonce and counts
// its commits, and the journal keeps the count of every start. A journal that
// lacks a point which a peer has seen is a restored backup or a clone.
type witness struct {
	Incarnation, Boot, Commit uint64
}

const recoverHint = "run `hostd recover` there"

func (h *Host) newIncarnation() uint64 { return h.Machinery.Random() | 1 }

// Incarnation changes when the host is recovered.
func (h *Host) Incarnation() uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.self.Incarnation
}

// checkWitness stops this host's agents if the peer has seen a state that the journal lacks.
func (h *Host) checkWitness(peer string, seen witness) error {
	if h.self.Stale == "" && seen.Incarnation == h.self.Incarnation && seen.Boot != 0 {
		if commits, _ := fetch[uint64](h, numbered(prefixBoot, seen.Boot)); commits < seen.Commit {
			h.self.Stale = fmt.Sprintf("%s was restored from a backup or cloned: %s has seen a later state of it; %s", h.Name, peer, recoverHint)
			h.Log.Error(h.self.Stale)
			h.saveSelf()
			h.urgent = true
			h.advanceAll()
		}
	}
	if h.self.Stale != "" {
		return errors.New(h.self.Stale)
	}
	return nil
}

// witness records how far the peer's journal has gone.
func (h *Host) witness(c *channel, s *Session, commit uint64) {
	if c.Witness.Boot != s.peer.Boot {
		c.Witness.Boot, c.Witness.Commit = s.peer.Boot, 0
		// A link to another start is dead, or leads to a clone, which must meet this witness.
		for _, other := range []*Session{c.in, c.out} {
			if other != nil && other != s && (other.peer == nil || other.peer.Boot != s.peer.Boot) {
				other.close(0)
			}
		}
	}
	if commit > c.Witness.Commit {
		c.Witness.Commit = commit
		h.channelChanged(c)
	}
}

// meet notices that a peer has been recovered or replaced, and so knows nothing of what we sent it.
func (h *Host) meet(c *channel, s *Session, incarnation uint64) error {
	known := c.Witness.Incarnation
	if incarnation == known {
		return nil
	}
	if slices.Contains(c.Retired, incarnation) {
		return fmt.Errorf("another copy of %s has been recovered since this one was made; if this one should serve, %s", c.peer, recoverHint)
	}
	c.Witness = witness{Incarnation: incarnation}
	h.channelChanged(c)
	if known == 0 {
		return nil
	}
	c.Retired = append(c.Retired, known)
	c.Received, c.Refusals, c.ack = 0, nil, ack{}
	for _, other := range []*Session{c.in, c.out} {
		if other != s {
			other.close(0)
		}
	}
	h.recall(c, hold{holdLost, c.peer + " was recovered or replaced before it answered"})
	h.skipLostReports()
	h.sightAgain(c.peer)
	return nil
}

// recall takes back the agents in doubt on a channel, to be judged by an admin. Their numbers stay, empty.
func (h *Host) recall(c *channel, why hold) {
	for _, p := range slices.Clone(c.outbox) {
		if p.agent == nil {
			continue
		}
		if a := h.takeBack(c, p); a != nil {
			a.Hold = why
			h.advance(a)
		}
		h.dropParcel(c, p)
		h.put(c.key(p.n), wire.Marshal(message{}))
	}
}

// isGone reports whether that incarnation of a host will never speak again.
func (h *Host) isGone(p place) bool {
	if p.Host == h.Name {
		return p.Incarnation != h.self.Incarnation
	}
	if _, err := h.Network.Member(p.Host); isRevoked(err) {
		return true
	}
	c := h.channels[p.Host]
	return c != nil && slices.Contains(c.Retired, p.Incarnation)
}

func isRevoked(err error) bool { return errors.Is(err, ErrRevoked) }

// RosterChanged lets go of the hosts that have been revoked.
func (h *Host) RosterChanged() { h.locked(h.rosterChanged) }

func (h *Host) rosterChanged() {
	for c := range h.eachChannel() {
		if _, err := h.Network.Member(c.peer); !isRevoked(err) {
			h.connect(c)
			continue
		}
		c.hangUp()
		h.recall(c, hold{holdLost, c.peer + " was revoked before it answered"})
		for _, p := range c.outbox {
			h.dropParcel(c, p)
			h.channelChanged(c)
		}
		c.outbox, c.Settled = nil, c.Assigned
		h.advanceLeavers(c)
	}
	h.skipLostReports()
}

// Recover starts a new incarnation. Every agent here may have a twin that went
// on in the lost future, so each is held until an admin resumes or kills it. The peers are
// greeted, since each that meets the new incarnation says which agents of this home it has.
func (h *Host) Recover(peers []string) error {
	return h.try(func() error {
		revived := hold{holdRevived, h.Name + " was recovered; resume it only if it has not run on elsewhere"}
		h.self.Incarnation, h.self.Stale = h.newIncarnation(), h.Name+" is being recovered"
		for a := range h.agents.all() {
			if a.step != nil {
				a.step.dropped.Store(true)
			}
			a.Hold = revived
			h.changed(a)
			h.advance(a)
		}
		for c := range h.eachChannel() {
			c.hangUp()
			c.Received, c.Refusals, c.ack, c.problem = 0, nil, ack{}, ""
			h.channelChanged(c)
			h.recall(c, revived)
		}
		h.reviveLetters()
		for l := range h.ledgers.all() {
			if l.Gaps = true; h.agents.byID[l.Seen.ID] == nil {
				l.Seen.Status = h.unheard()
			}
			h.ledgerChanged(l)
		}
		for _, peer := range peers {
			h.send(peer, &message{})
		}
		h.saveSelf()
		// No peer may meet the new incarnation before it is on disk.
		h.soonDurable(func() {
			h.self.Stale = ""
			h.saveSelf()
			h.rosterChanged()
			h.advanceAll()
		})
		return nil
	})
}

// MarkRestored makes a journal that was put back from a backup wait for Recover.
func MarkRestored(disk journal.Disk, name string) error {
	data, _ := disk.Get(keySelf)
	restored, err := wire.Unmarshal[self](data)
	if err != nil || restored.Format != Format {
		return fmt.Errorf("the backup's journal is not in format %d", Format)
	}
	restored.Stale, restored.Crashes = fmt.Sprintf("%s was restored from a backup; %s", name, recoverHint), 0
	return disk.Write(journal.Batch{{Key: keySelf, Value: wire.Marshal(restored)}})
}
