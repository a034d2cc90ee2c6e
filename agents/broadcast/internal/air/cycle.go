package air

import (
	"fmt"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/cache"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// maxItems bounds the items of a cycle, and so what a tuner holds half-heard.
const maxItems = 128

// indexTurn stands for the index in an order, where items count from 1.
const indexTurn = 0

// An Item is one result.
type Item struct {
	Key       cache.Key
	Data      []byte
	Confirmed time.Time // when it was last known to be right
}

// Packets returns how many packets size bytes take.
func Packets(size int) int { return max(1, (size+partSize-1)/partSize) }

// An index lists a cycle's items and the order of their turns, from which a
// tuner works out what each packet of the cycle holds.
type index struct {
	Entries []entry
	Order   []uint8
}

type entry struct {
	Key       cache.Key
	Digest    cache.Key
	Size      uint32
	Confirmed int64 // the station's clock, in Unix milliseconds
}

func newIndex(items []Item, order []uint8) index {
	x := index{Order: order}
	for _, item := range items {
		x.Entries = append(x.Entries, entry{item.Key, cache.KeyOf(item.Data), uint32(len(item.Data)), item.Confirmed.UnixMilli()})
	}
	return x
}

// IndexLength returns the packets that one copy of the index would take.
func IndexLength(items []Item, order []uint8) int {
	return Packets(len(wire.Marshal(newIndex(items, order))))
}

// A layout places the turns of an index in the cycle.
type layout struct {
	index
	starts []int // of each turn, and then the cycle's length
}

func newLayout(x index, indexSize int) (layout, error) {
	if len(x.Entries) > maxItems {
		return layout{}, fmt.Errorf("a cycle has %d items; the limit is %d", len(x.Entries), maxItems)
	}
	if len(x.Order) == 0 || x.Order[0] != indexTurn {
		return layout{}, fmt.Errorf("a cycle must begin with its index")
	}
	sizes := []int{indexSize}
	for _, e := range x.Entries {
		if e.Size > maxItemSize {
			return layout{}, fmt.Errorf("an item has %d bytes; the limit is %d", e.Size, maxItemSize)
		}
		sizes = append(sizes, int(e.Size))
	}
	l := layout{x, make([]int, len(x.Order)+1)}
	for turn, item := range x.Order {
		if int(item) >= len(sizes) {
			return layout{}, fmt.Errorf("a cycle of %d items has a turn for item %d", len(x.Entries), item)
		}
		l.starts[turn+1] = l.starts[turn] + Packets(sizes[item])
	}
	return l, nil
}

// Length returns the number of packets in the cycle.
func (l layout) Length() int { return l.starts[len(l.starts)-1] }

// at returns the turn that a position falls in, and which part is sent there.
func (l layout) at(position int) (turn, part int) {
	turn, exact := slices.BinarySearch(l.starts, position)
	if !exact {
		turn--
	}
	return turn, position - l.starts[turn]
}

// A Cycle is what a station sends, and may send again.
type Cycle struct {
	layout
	contents [][]byte    // the encoded index, then the items
	digests  []cache.Key // of the same
}

// NewCycle lays items out in the given order of turns.
func NewCycle(items []Item, order []uint8) (*Cycle, error) {
	x := newIndex(items, order)
	encoded := wire.Marshal(x)
	l, err := newLayout(x, len(encoded))
	if err != nil {
		return nil, err
	}
	c := &Cycle{l, [][]byte{encoded}, []cache.Key{cache.KeyOf(encoded)}}
	for i, item := range items {
		c.contents = append(c.contents, item.Data)
		c.digests = append(c.digests, x.Entries[i].Digest)
	}
	return c, nil
}

// Idle returns the packets from the last start of an item to the cycle's end.
// One that is not in the cycle has waited all of it.
func (c *Cycle) Idle(key cache.Key) int {
	for turn, item := range slices.Backward(c.Order) {
		if item != indexTurn && c.Entries[item-1].Key == key {
			return c.Length() - c.starts[turn]
		}
	}
	return c.Length()
}

// A Transmitter numbers, signs and seals a station's packets.
type Transmitter struct {
	Seal Seal
	Sign func(message []byte) []byte
	Next uint64 // the number of the next packet
}

// Packet returns the packet at a position of c. Call it for each in order.
func (t *Transmitter) Packet(c *Cycle, position int, now time.Time) []byte {
	turn, part := c.at(position)
	item := c.Order[turn]
	whole := c.contents[item]
	h := heading{
		Sent:      now.UnixMilli(),
		Position:  uint32(position),
		Length:    uint32(c.Length()),
		NextIndex: uint32(c.nextIndex(position) - position),
		IsIndex:   item == indexTurn,
		Digest:    c.digests[item],
		Size:      uint32(len(whole)),
		Part:      uint32(part),
	}
	t.Next++
	return t.Seal.close(t.Next-1, h, whole[part*partSize:min(len(whole), (part+1)*partSize)], t.Sign)
}

// nextIndex returns the first position after this one that holds part of an
// index. The next cycle begins with one.
func (c *Cycle) nextIndex(position int) int {
	turn, _ := c.at(position + 1)
	if ahead := slices.Index(c.Order[turn:], indexTurn); ahead >= 0 {
		return max(position+1, c.starts[turn+ahead])
	}
	return c.Length()
}
