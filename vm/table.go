package vm

import (
	"hash/maphash"
	"iter"
	"math/bits"
	"slices"
)

// Table is a Lua table: an array for the keys 1 to n, then the other keys in insertion order.
// Its methods ignore metatables.
type Table struct {
	header
	array   []Value // never ends in nil, and the key after its end is never among the entries
	entries []entry // a deleted entry keeps its key, for a traversal may stand on it
	index   *index  // nil while the entries are few
	meta    *Table
	filter  uint64 // a bit for each key among the entries
	cursor  uint32 // 1 + the entry that a for loop stands on

	walkers    uint8 // traversals that have begun and not ended
	parentSlot uint8 // where __index was last found
	origin     origin
	numberKeys bool // the entries may have some that the array could reach
}

// origin says whether a table is one of the library's, which travel by name.
type origin uint8

const (
	ofProgram  origin = iota
	ofLibrary         // with entries of its own
	unmodified        // the library's, entries and all, until the first write
)

func (t *Table) inLibrary() bool { return t.origin != ofProgram }
func (t *Table) shared() bool    { return t.origin == unmodified }

type entry struct{ key, value Value }

// index is an open-addressed hash of 1 + the place of each entry.
type index struct{ slots []uint32 }

const (
	tableSize = 96
	entrySize = 2 * valueSize
	// indexedEntrySize includes two slots of the index.
	indexedEntrySize = entrySize + 8
	// fewEntries are searched faster than they are hashed.
	fewEntries = 8
)

// NewTable makes a table with room for that many list items and other keys.
func NewTable(items, keys int) *Table {
	if keys > 0 {
		t := newRecord(keys)
		if items > 0 {
			t.array = make([]Value, 0, items)
		}
		return t
	}
	switch {
	case items == 0:
		return new(Table)
	case items <= 2:
		return withRoom(func(t *Table, room *[2]Value) { t.array = room[:0] })
	case items <= 4:
		return withRoom(func(t *Table, room *[4]Value) { t.array = room[:0] })
	}
	return &Table{array: make([]Value, 0, items)}
}

func newRecord(keys int) *Table {
	switch keys {
	case 1, 2:
		return withRoom(func(t *Table, room *[2]entry) { t.entries = room[:0] })
	case 3:
		return withRoom(func(t *Table, room *[3]entry) { t.entries = room[:0] })
	case 4:
		return withRoom(func(t *Table, room *[4]entry) { t.entries = room[:0] })
	case 5, 6:
		return withRoom(func(t *Table, room *[6]entry) { t.entries = room[:0] })
	}
	return &Table{entries: make([]entry, 0, keys)}
}

// withRoom makes an object and the storage of its slice in one allocation.
func withRoom[Object, Room any](attach func(*Object, *Room)) *Object {
	both := new(struct {
		object Object
		room   Room
	})
	attach(&both.object, &both.room)
	return &both.object
}

// takeKeys gives a new table, which has room for them, the keys of model with nil values.
func (t *Table) takeKeys(model *Table) {
	t.entries, t.filter, t.numberKeys = t.entries[:len(model.entries)], model.filter, model.numberKeys
	for i := range t.entries {
		t.entries[i].key = model.entries[i].key
	}
	if model.index != nil {
		t.index = &index{slices.Clone(model.index.slots)}
	}
}

func (t *Table) footprint() int {
	size := tableSize + cap(t.array)*valueSize + cap(t.entries)*entrySize
	if t.index != nil {
		size += 4 * len(t.index.slots)
	}
	return size
}

// mostGrowth is a quick bound on growthFor.
func (t *Table) mostGrowth() (size int) {
	if len(t.array) == cap(t.array) {
		size = cap(t.array) * valueSize
	}
	if len(t.entries) == cap(t.entries) {
		size += cap(t.entries) * indexedEntrySize
	}
	return size
}

// growthFor is about the bytes that a new key adds.
func (t *Table) growthFor(key Value) int {
	if i, whole := key.whole(); whole && 1 <= i && i <= len(t.array)+1 {
		if i <= cap(t.array) || t.isMostlyHoles() {
			return 0
		}
		return cap(t.array) * valueSize
	}
	if len(t.entries) < cap(t.entries) {
		return 0
	}
	live, _ := t.count()
	return (t.capacityFor(live) - cap(t.entries)) * indexedEntrySize
}

// Len is Lua's #.
func (t *Table) Len() int { return len(t.array) }

// Index returns t[i].
func (t *Table) Index(i int) Value {
	if uint(i-1) < uint(len(t.array)) {
		return t.array[i-1]
	}
	return t.lookUp(integer(i))
}

// Field returns t[name].
func (t *Table) Field(name string) Value { return t.lookUp(String(name)) }

// SetField sets t[name].
func (t *Table) SetField(name string, value Value) { t.setEntry(String(name), value) }

// Append sets t[#t + 1].
func (t *Table) Append(value Value) { t.setIndex(len(t.array)+1, value) }

// Get returns t[key].
func (t *Table) Get(key Value) Value {
	if i, whole := key.whole(); whole {
		return t.Index(i)
	}
	return t.lookUp(key)
}

// Set sets t[key]. A key that is nil or NaN is ignored.
func (t *Table) Set(key, value Value) {
	if i, whole := key.whole(); whole {
		t.setIndex(i, value)
	} else if !key.IsNil() && key.Equal(key) {
		t.setEntry(key, value)
	}
}

func (v Value) whole() (int, bool) {
	i := int(v.float())
	return i, v.isNumber() && float64(i) == v.float()
}

// All yields the keys and values in the order of pairs.
func (t *Table) All() iter.Seq2[Value, Value] {
	return func(yield func(key, value Value) bool) {
		for i, value := range t.array {
			if !value.IsNil() && !yield(integer(i+1), value) {
				return
			}
		}
		for _, e := range t.entries {
			if !e.value.IsNil() && !yield(e.key, e.value) {
				return
			}
		}
	}
}

func (t *Table) lookUp(key Value) Value {
	if at := t.find(key); at >= 0 {
		return t.entries[at].value
	}
	return Nil
}

func (v Value) filterBit() uint64 { return 1 << (v.n & 63) }

// find returns the place of key's entry, which may be a deleted one, or -1.
func (t *Table) find(key Value) int {
	if t.filter&key.filterBit() == 0 {
		return -1
	}
	if t.index == nil {
		for at := range t.entries {
			if t.entries[at].key.same(key) {
				return at
			}
		}
		return -1
	}
	slots := t.index.slots
	for i, step := key.probes(); ; i += step {
		at := int(slots[i&uint64(len(slots)-1)]) - 1
		if at < 0 || t.entries[at].key.same(key) {
			return at
		}
	}
}

// The seeds keep a script from choosing keys that collide.
var (
	hashSeed = maphash.MakeSeed()
	hashSalt = maphash.String(hashSeed, "")
)

// probes gives a key's first slot, and the odd distance to each next one. Neighbouring whole numbers
// get neighbouring slots, which spares the cache in a queue or a list that is filled backwards.
func (v Value) probes() (first, step uint64) {
	const neighbours = 256
	hash := v.n
	if v.isLongString() {
		hash = maphash.String(hashSeed, v.text())
	} else if !v.isString() {
		if i, whole := v.whole(); whole {
			hash, first = uint64(i)/neighbours, uint64(i)%neighbours
		}
		hi, lo := bits.Mul64(hash^v.address()^hashSalt, 0x9e3779b97f4a7c15)
		hi, lo = bits.Mul64(hi^lo, 0xd6e8feb86659fd93)
		hash = hi ^ lo
	}
	return first + hash, hash>>20 | 1
}

func (x *index) add(key Value, at int) {
	mask := uint64(len(x.slots) - 1)
	i, step := key.probes()
	for x.slots[i&mask] != 0 {
		i += step
	}
	x.slots[i&mask] = uint32(at + 1)
}

// A list that starts at 2, or has gaps, becomes an array when it gets a key this far past the array's end.
const reach = 32

func (t *Table) setIndex(i int, value Value) {
	switch n := len(t.array); {
	case uint(i-1) < uint(n):
		if t.array[i-1] = value; i == n {
			t.trim()
		}
	case i == n+1 && !value.IsNil() && !t.spill():
		t.push(value)
		t.absorb(i)
	default:
		reached := i == n+reach && !value.IsNil() && t.Index(i).IsNil() && t.countBetween(n, i) >= reach/2
		if t.setEntry(integer(i), value); reached {
			for key := n + 1; key <= i; key++ {
				t.push(t.takeEntry(integer(key)))
			}
			t.absorb(i)
		}
	}
}

func (t *Table) push(value Value) {
	if n := len(t.array); n == cap(t.array) {
		t.array = append(make([]Value, 0, max(4, 2*n)), t.array...)
	}
	t.array = append(t.array, value)
}

func (t *Table) trim() {
	n := len(t.array)
	for n > 0 && t.array[n-1].IsNil() {
		n--
	}
	t.array = t.array[:n]
}

func (t *Table) countBetween(after, before int) (count int) {
	for i := after + 1; i < before; i++ {
		if !t.Index(i).IsNil() {
			count++
		}
	}
	return count
}

// absorb moves into the array the entries that continue it from its last key.
func (t *Table) absorb(last int) {
	if !t.numberKeys {
		return
	}
	t.takeEntry(integer(last))
	for at := len(t.entries); ; {
		// In a list that was filled backwards, each is just before the last.
		key := integer(len(t.array) + 1)
		if at--; at < 0 || t.entries[at].key != key {
			if at = t.find(key); at < 0 {
				return
			}
		}
		value := t.entries[at].value
		if t.entries[at] = (entry{}); value.IsNil() {
			return
		}
		t.push(value)
	}
}

func (t *Table) isMostlyHoles() bool {
	n := len(t.array)
	return n >= 1024 && t.array[0].IsNil() && t.countBetween(0, n) <= n/4
}

// spill turns a full array that is mostly holes, as a queue's becomes, into entries.
func (t *Table) spill() bool {
	if len(t.array) < cap(t.array) || !t.isMostlyHoles() {
		return false
	}
	array := t.array
	t.array = nil
	for i, value := range array {
		t.setEntry(integer(i+1), value)
	}
	return true
}

// takeEntry removes an entry, key and all.
func (t *Table) takeEntry(key Value) (value Value) {
	if at := t.find(key); at >= 0 {
		value, t.entries[at] = t.entries[at].value, entry{}
	}
	return value
}

func (t *Table) own() {
	if t.shared() {
		t.entries, t.origin = slices.Clip(slices.Clone(t.entries)), ofLibrary
	}
}

func (t *Table) setEntry(key, value Value) { t.setEntryAt(t.find(key), key, value) }

// setEntryAt is setEntry after find.
func (t *Table) setEntryAt(at int, key, value Value) {
	if at < 0 && value.IsNil() {
		return
	}
	t.own()
	if at >= 0 {
		// A key that comes back goes to the end, unless a loop would then meet it twice.
		if e := &t.entries[at]; !e.value.IsNil() || value.IsNil() || t.isLast(at) || at+1 == int(t.cursor) {
			e.value = value
			return
		}
		if t.index == nil && t.cursor == 0 {
			t.moveLast(at, value)
			return
		}
		t.entries[at].key = Nil
	}
	t.insert(key, value)
}

// isLast reports whether only a few entries follow, and all of them are deleted.
func (t *Table) isLast(at int) bool {
	rest := t.entries[at+1:]
	return len(rest) < fewEntries && !slices.ContainsFunc(rest, func(e entry) bool { return !e.value.IsNil() })
}

func (t *Table) moveLast(at int, value Value) {
	entries, key := t.entries, t.entries[at].key
	for ; at+1 < len(entries); at++ {
		entries[at].key, entries[at].value = entries[at+1].key, entries[at+1].value
	}
	entries[at].key, entries[at].value = key, value
}

// insert adds an entry for a key that has none. An index is shared only while its entries are full.
func (t *Table) insert(key, value Value) {
	n := len(t.entries)
	if n == cap(t.entries) || t.index != nil && 2*n >= len(t.index.slots) {
		t.rebuild()
	} else if t.index == nil && n >= fewEntries {
		t.reindex()
	}
	if t.index != nil {
		t.index.add(key, len(t.entries))
	}
	t.append(key, value)
}

func (t *Table) append(key, value Value) {
	t.entries = append(t.entries, entry{key, value})
	t.filter |= key.filterBit()
	t.numberKeys = t.numberKeys || key.float() >= 1
}

// capacityFor leaves room for as many entries again, unless keys come and go and the storage will do.
func (t *Table) capacityFor(live int) int {
	if size := cap(t.entries); live < size && (size <= fewEntries || live <= size*2/3 && size <= 4*live) {
		return size
	}
	return max(4, 2*live)
}

// rebuild drops deleted entries and makes room for more.
func (t *Table) rebuild() {
	old, cursor, live := t.entries, int(t.cursor), 0
	for at := range old {
		if !old[at].value.IsNil() || at+1 == cursor {
			live++
		}
	}
	size := t.capacityFor(live)
	inPlace := size == cap(old) && !t.inLibrary()
	if t.entries = old[:0]; !inPlace {
		t.entries, t.index = make([]entry, 0, size), nil
	}
	t.filter, t.cursor, t.numberKeys = 0, 0, false
	for at := range old {
		if at+1 == cursor {
			t.cursor = uint32(len(t.entries) + 1)
		} else if old[at].value.IsNil() {
			continue
		}
		t.append(old[at].key, old[at].value)
	}
	if inPlace {
		clear(old[live:])
	}
	if t.index != nil || cap(t.entries) > fewEntries {
		t.reindex()
	}
}

func (t *Table) reindex() {
	if size := 1 << bits.Len(uint(2*cap(t.entries)-1)); t.index != nil && len(t.index.slots) == size {
		clear(t.index.slots)
	} else {
		t.index = &index{make([]uint32, size)}
	}
	for at := range t.entries {
		if key := t.entries[at].key; !key.IsNil() {
			t.index.add(key, at)
		}
	}
}

// placeAfter says where a traversal goes on after key. Places count the array, then the entries.
func (t *Table) placeAfter(key Value) (place int, ok bool) {
	if key.IsNil() {
		t.walkers += min(1, 255-t.walkers)
		return 0, true
	}
	i, whole := key.whole()
	if whole {
		if key = integer(i); uint(i-1) < uint(len(t.array)) {
			return i, true
		}
	}
	if at := t.find(key); at >= 0 {
		return len(t.array) + at + 1, true
	}
	// The array shrinks when a loop clears its last item.
	return len(t.array), whole && i > 0
}

// nextFrom returns the first key and value from a place on, and the place after theirs.
func (t *Table) nextFrom(place int) (key, value Value, after int) {
	for ; place < len(t.array); place++ {
		if value := t.array[place]; !value.IsNil() {
			return integer(place + 1), value, place + 1
		}
	}
	for ; place < len(t.array)+len(t.entries); place++ {
		if e := t.entries[place-len(t.array)]; !e.value.IsNil() {
			return e.key, e.value, place + 1
		}
	}
	if t.walkers < 255 {
		t.walkers -= min(1, t.walkers)
	}
	return Nil, Nil, place
}
