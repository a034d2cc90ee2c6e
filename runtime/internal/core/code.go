package core

import (
	"github.com/sojourn-agents/sojourn/vm"
)

// codeEntry is bytecode that this host has.
type codeEntry struct {
	code    *vm.Code // nil until it is needed
	stored  bool
	builtin bool
	unused  bool // no agent had it at the last sweep, nor since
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

// keepCodes stores code that an agent refers to. Built-in code is stored too: the next release may not have it.
func (h *Host) keepCodes(codes []*vm.Code) []vm.Hash {
	hashes := make([]vm.Hash, len(codes))
	for i, code := range codes {
		hashes[i] = code.Hash()
		entry := h.codeEntry(hashes[i])
		entry.code, entry.unused = code, false
		if !entry.stored {
			entry.stored = true
			h.put(codeKey(hashes[i]), code.Bytes())
		}
	}
	return hashes
}

// lackedCodes keeps the code that an arriving agent needs, and returns what is missing.
func (h *Host) lackedCodes(hashes []vm.Hash) (lacked []vm.Hash) {
	for _, hash := range hashes {
		if code := h.findCode(hash); code == nil {
			lacked = append(lacked, hash)
		} else if entry := h.codes[hash]; entry.stored {
			entry.unused = false
		} else {
			h.keepCodes([]*vm.Code{code})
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
