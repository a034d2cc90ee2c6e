package air

import (
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/cache"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// maxSkew is how far a listener's clock may be behind its station's. With no
// way to ask the station anything, only the clock shows that a packet was
// recorded and played late.
const maxSkew = 5 * time.Second

// A Store keeps what a tuner hears. Times are on the listener's clock.
type Store interface {
	// Renew notes that the item with this digest was still right at
	// confirmed. It reports false if the store wants that item and lacks it.
	Renew(key cache.Key, digest cache.Key, confirmed time.Time) bool
	Put(Item)
}

// A Tuner follows one station. It reads a packet to find the index, reads the
// index, and then reads only the parts that its store lacks. Lost parts are
// picked up from later turns and later cycles.
type Tuner struct {
	seal   Seal
	verify func(message, signature []byte) bool
	store  Store
	heard  window

	start, end uint64 // the numbers that the current cycle spans
	nextIndex  uint64
	index      *assembly
	layout     *layout // nil until this cycle's index is whole
	ahead      time.Duration
	missing    map[cache.Key]*assembly
}

// NewTuner returns a tuner that refuses packets numbered up to newest.
func NewTuner(seal Seal, verify func(message, signature []byte) bool, store Store, newest uint64) *Tuner {
	return &Tuner{seal: seal, verify: verify, store: store, heard: window{newest, ^uint64(0)}}
}

// Newest returns the highest number heard, for the next NewTuner.
func (t *Tuner) Newest() uint64 { return t.heard.newest }

// Wants reports whether a packet is worth reading.
func (t *Tuner) Wants(number uint64) bool {
	switch {
	case number >= t.end || number < t.start:
		return true
	case t.layout == nil:
		return number >= t.nextIndex
	}
	turn, part := t.layout.at(int(number - t.start))
	item := t.layout.Order[turn]
	if item == indexTurn {
		return false
	}
	a := t.missing[t.layout.Entries[item-1].Digest]
	return a != nil && a.lacks(part)
}

// Read takes in a packet. One that gives an error has changed nothing.
func (t *Tuner) Read(packet []byte, now time.Time) error {
	label, ok := ReadLabel(packet)
	if !ok {
		return errForged
	}
	if t.heard.has(label.Number) || label.Number < t.start {
		return errReplayed
	}
	h, data, err := t.seal.open(packet, t.verify)
	if err != nil {
		return err
	}
	if uint64(h.Position) > label.Number {
		return errForged
	}
	ahead := max(0, time.UnixMilli(h.Sent).Sub(now))
	if ahead > maxSkew {
		return errClock
	}
	t.heard.add(label.Number)
	t.ahead = ahead

	if label.Number >= t.end {
		t.start = label.Number - uint64(h.Position)
		t.end = t.start + uint64(h.Length)
		t.layout = nil
	}
	t.nextIndex = label.Number + uint64(h.NextIndex)
	if h.IsIndex {
		t.readIndex(h, data)
	} else {
		t.readItem(h, data)
	}
	return nil
}

func (t *Tuner) readIndex(h heading, data []byte) {
	if t.index == nil || t.index.digest != h.Digest {
		t.index = newAssembly(h.Digest, h.Size)
	}
	encoded, whole := t.index.add(int(h.Part), data)
	if !whole {
		return
	}
	x, err := wire.Unmarshal[index](encoded)
	if err != nil {
		return
	}
	l, err := newLayout(x, len(encoded))
	if err != nil || uint64(l.Length()) != t.end-t.start {
		return
	}
	missing := map[cache.Key]*assembly{}
	for _, e := range l.Entries {
		if t.store.Renew(e.Key, e.Digest, t.confirmed(e)) {
			continue
		}
		if missing[e.Digest] = t.missing[e.Digest]; missing[e.Digest] == nil {
			missing[e.Digest] = newAssembly(e.Digest, e.Size)
		}
	}
	t.layout, t.missing = &l, missing
}

func (t *Tuner) readItem(h heading, data []byte) {
	a := t.missing[h.Digest]
	if a == nil || t.layout == nil {
		return
	}
	data, whole := a.add(int(h.Part), data)
	if !whole {
		return
	}
	delete(t.missing, h.Digest)
	for _, e := range t.layout.Entries {
		if e.Digest == h.Digest {
			t.store.Put(Item{e.Key, data, t.confirmed(e)})
		}
	}
}

// confirmed moves a time to the listener's clock, erring towards older.
func (t *Tuner) confirmed(e entry) time.Time {
	return time.UnixMilli(e.Confirmed).Add(-t.ahead)
}

// An assembly gathers the parts of an item or index, in any order.
type assembly struct {
	digest cache.Key
	size   int
	parts  map[int][]byte
}

func newAssembly(digest cache.Key, size uint32) *assembly {
	return &assembly{digest, int(size), map[int][]byte{}}
}

func (a *assembly) lacks(part int) bool {
	_, held := a.parts[part]
	return !held
}

// add returns the whole once every part is there.
func (a *assembly) add(part int, data []byte) ([]byte, bool) {
	count := Packets(a.size)
	if part < count && len(data) <= partSize {
		a.parts[part] = data
	}
	if len(a.parts) < count {
		return nil, false
	}
	whole := make([]byte, 0, a.size)
	for part := range count {
		whole = append(whole, a.parts[part]...)
	}
	if cache.KeyOf(whole) != a.digest {
		clear(a.parts)
		return nil, false
	}
	return whole, true
}

// A window remembers which of the last 64 numbers were heard, so that packets
// may overtake each other. Anything older counts as heard.
type window struct {
	newest uint64
	bits   uint64 // bit n stands for newest-n
}

func (w window) has(number uint64) bool {
	if number > w.newest {
		return false
	}
	behind := w.newest - number
	return behind >= 64 || w.bits>>behind&1 == 1
}

func (w *window) add(number uint64) {
	if number > w.newest {
		w.bits <<= number - w.newest
		w.newest = number
	}
	w.bits |= 1 << (w.newest - number)
}
