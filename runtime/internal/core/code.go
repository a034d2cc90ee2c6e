package core

import (
	"slices"

	"github.com/sojourn-agents/sojourn/vm"
)

// offeredCode is the size up to which new code goes with an agent unasked. A peer
// that lacks it would otherwise refuse the agent once, which costs a round trip.
const offeredCode = 32 << 10

// codeEntry is bytecode that this host has.
type codeEntry struct {
	code    *vm.Code // nil until it is needed
	stored  bool
	builtin bool
	unused  bool // no agent had it at the last sweep, nor since
	fresh   bool // it is new to this host since its start, and so probably to the peers
	// carriers has the peers that should have it, each with our last message that carried it there, or 0.
	carriers map[string]uint64
}

func (e *codeEntry) carried(peer string, message uint64) {
	if e.carriers == nil {
		e.carriers = map[string]uint64{}
	}
	e.carriers[peer] = max(e.carriers[peer], message)
}

func codeKey(hash vm.Hash) string { return prefixCode + string(hash[:]) }

// KnowCode makes code available to arriving agents without its being sent.
func (h *Host) KnowCode(code *vm.Code) {
	h.mu.Lock()
	defer h.mu.Unlock()
	entry := h.codeEntry(code.Hash())
	entry.code, entry.builtin = code, true
}

func (h *Host) codeEntry(hash vm.Hash) *codeEntry {
	if h.codes[hash] == nil {
		h.codes[hash] = &codeEntry{}
	}
	return h.codes[hash]
}

func (h *Host) loadCodes() error {
	for key := range h.journal.Scan(prefixCode, "") {
		var hash vm.Hash
		copy(hash[:], key[len(prefixCode):])
		h.codeEntry(hash).stored = true
	}
	return nil
}

// code is the look-up for vm.Restore.
func (h *Host) code(hash vm.Hash) *vm.Code {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.findCode(hash)
}

func (h *Host) findCode(hash vm.Hash) *vm.Code {
	entry := h.codes[hash]
	if entry == nil {
		return nil
	}
	if entry.code == nil {
		data, _ := h.journal.Get(codeKey(hash))
		entry.code, _ = vm.LoadCode(data) // an agent whose code does not verify fails to restore
	}
	return entry.code
}

// keepCode stores code that an agent refers to. Built-in code is stored too: the next release may not have it.
func (h *Host) keepCode(code *vm.Code) *codeEntry {
	entry := h.codeEntry(code.Hash())
	entry.code, entry.unused = code, false
	if !entry.stored {
		entry.stored, entry.fresh = true, !entry.builtin
		h.put(codeKey(code.Hash()), code.Bytes())
	}
	return entry
}

func (h *Host) keepCodes(codes []*vm.Code) []vm.Hash {
	hashes := make([]vm.Hash, len(codes))
	for i, code := range codes {
		h.keepCode(code)
		hashes[i] = code.Hash()
	}
	return hashes
}

// codeFor returns the code to send in the channel's next message, with an agent that needs some and was asked for some.
func (h *Host) codeFor(c *channel, needed, asked []vm.Hash) (sent [][]byte) {
	for _, hash := range needed {
		code := h.findCode(hash)
		if code == nil {
			continue
		}
		entry := h.codes[hash]
		_, has := entry.carriers[c.peer]
		if slices.Contains(asked, hash) || !has && entry.fresh && len(code.Bytes()) <= offeredCode {
			sent = append(sent, code.Bytes())
			entry.carried(c.peer, c.Assigned+1)
		}
	}
	return sent
}

// lackedCodes keeps the code that an agent from a peer needs, and returns what is missing.
func (h *Host) lackedCodes(peer string, hashes []vm.Hash) (lacked []vm.Hash) {
	for _, hash := range hashes {
		if code := h.findCode(hash); code == nil {
			lacked = append(lacked, hash)
		} else {
			h.keepCode(code).carried(peer, 0)
		}
	}
	return lacked
}

// collectCode drops code that two sweeps in a row find unused.
func (h *Host) collectCode() {
	used := map[vm.Hash]bool{}
	use := func(r *record) {
		for _, hash := range r.Codes {
			used[hash] = true
		}
	}
	for _, a := range h.agents.byID {
		use(&a.record)
	}
	for p := range h.outbound() {
		use(p.agent)
	}
	for hash, entry := range h.codes {
		switch {
		case used[hash] || entry.builtin:
			entry.unused = false
		case entry.unused:
			delete(h.codes, hash)
			h.delete(codeKey(hash))
		default:
			entry.unused = true
		}
	}
}
