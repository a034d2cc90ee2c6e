package core

import (
	"fmt"
	"strconv"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

// The journal's keys. Numbers in keys are 16 hexadecimal digits.
const (
	keySelf      = "i"  // self
	prefixAgent  = "a/" // id → storedAgent
	prefixBoot   = "b/" // nonce of a start → its last commit
	prefixCode   = "c/" // hash → bytecode
	prefixWriter = "d/" // a writer whose record the database can drop
	prefixEnded  = "e/" // id of an ended agent of this home
	prefixFamily = "f/" // root id → family
	prefixLedger = "g/" // id → ledgerRecord
	prefixHeld   = "h/" // number → a letter whose recipient is being sought
	prefixKilled = "k/" // id killed with its descendants
	prefixLog    = "l/" // root id/number → chunk
	prefixMail   = "m/" // number → a letter for a resident
	prefixOutbox = "o/" // peer/number → message
	prefixPeer   = "p/" // peer → channelRecord
	prefixStrike = "q/" // id → steps begun and not finished
	prefixEarly  = "r/" // number → a report that came before its turn
	prefixStore  = "s/" // the store
	prefixShelf  = "t/" // shelf/key
	prefixExpiry = "x/" // time/root id
)

func numbered(prefix string, n uint64) string {
	const digits = "0123456789abcdef"
	var hex [16]byte
	for i := range hex {
		hex[i] = digits[n>>(60-4*i)&15]
	}
	return prefix + string(hex[:])
}

// fetch decodes a value that this host wrote. One that is damaged stops the host.
func fetch[T any](h *Host, key string) (value T, found bool) {
	data, found := h.journal.Get(key)
	if !found {
		return value, false
	}
	value, err := wire.Unmarshal[T](data)
	if err != nil {
		h.fail(fmt.Errorf("the journal is damaged at %q: %w", key, err))
	}
	return value, err == nil
}

// loadEach decodes every value under a prefix.
func loadEach[T any](h *Host, prefix string, use func(key string, value *T)) error {
	for key, data := range h.journal.Scan(prefix, "") {
		value, err := wire.Unmarshal[T](data)
		if err != nil {
			return fmt.Errorf("at %q: %w", key, err)
		}
		use(key, &value)
	}
	return nil
}

func (h *Host) nextKey(prefix string) string {
	h.keySerial++
	return numbered(prefix, h.keySerial)
}

// sawKey keeps nextKey ahead of a key that was loaded.
func (h *Host) sawKey(key string) { h.keySerial = max(h.keySerial, keyNumber(key)) }

func keyNumber(key string) uint64 {
	n, _ := strconv.ParseUint(key[max(0, len(key)-16):], 16, 64)
	return n
}
