package vm

// These are the reads and writes of tables that call no metamethod and cannot fail. Each
// reports whether it was one; if not it has done nothing, and operate takes over.

// has reports whether a metatable, which may be nil, has a handler for an event.
func (t *Table) has(event Value) bool {
	return t != nil && t.filter&event.filterBit() != 0 && !t.lookUp(event).IsNil()
}

// parent returns the __index of a metatable, if that is a table and where it was last time.
func (t *Table) parent() *Table {
	if at := int(t.parentSlot); at < len(t.entries) {
		if e := &t.entries[at]; e.key == eventIndex && e.value.isTable() {
			return e.value.table()
		}
	}
	return nil
}

func (t *Table) quickGet(key Value, to *Value) bool {
	var value Value
	if i, whole := key.whole(); !whole {
		if key.isLongString() {
			return false
		}
		value = t.lookUp(key)
	} else if i < 1 || t.numberKeys || i <= len(t.array) {
		value = t.Index(i)
	}
	if value.IsNil() && t.meta != nil {
		return false
	}
	*to = value
	return true
}

// findNamed is find for the key of an instruction. It leaves a hint, and makes the entry's key
// the very string that the instruction has, so that next time two words settle it.
func (m *Machine) findNamed(t *Table, in *instruction) int {
	at := int(m.hints[in.site])
	if at < len(t.entries) && t.entries[at].key == in.k {
		return at
	}
	if at = t.find(in.k); at >= 0 {
		m.hints[in.site] = uint8(at)
		if e := &t.entries[at]; !t.shared() && e.key != in.k {
			e.key = in.k
		}
	}
	return at
}

func (m *Machine) quickField(t *Table, in *instruction, to *Value) bool {
	const longestChain = 8
	for range longestChain {
		if t.filter&in.k.filterBit() != 0 {
			if at := m.findNamed(t, in); at >= 0 && !t.entries[at].value.IsNil() {
				*to = t.entries[at].value
				return true
			}
		}
		if t.meta == nil {
			*to = Nil
			return true
		}
		if t = t.meta.parent(); t == nil {
			break
		}
	}
	return false
}

func (m *Machine) quickSetField(t *Table, in *instruction, value Value) bool {
	at := -1
	if t.filter&in.k.filterBit() != 0 {
		at = m.findNamed(t, in)
	}
	return m.quickSetEntry(t, at, in.k, value)
}

func (m *Machine) quickSet(t *Table, key, value Value) bool {
	i, whole := key.whole()
	switch n := len(t.array); {
	case !whole:
		return !key.IsNil() && !key.isLongString() && key.Equal(key) && m.quickSetEntry(t, t.find(key), key, value)
	case uint(i-1) > uint(n) && i != n+reach:
		return m.quickSetEntry(t, t.find(integer(i)), integer(i), value)
	case t.meta.has(eventNewIndex) || t.mostGrowth() > m.room:
		return false
	}
	m.set(t, key, value)
	return true
}

func (m *Machine) quickSetEntry(t *Table, at int, key, value Value) bool {
	if at >= 0 && !t.entries[at].value.IsNil() && !t.shared() {
		t.entries[at].value = value
		return true
	}
	if t.meta.has(eventNewIndex) || t.mostGrowth() > m.room {
		return false
	}
	before := t.footprint()
	t.setEntryAt(at, key, value)
	m.room -= t.footprint() - before
	return true
}

// replaceOrAppend stores a value at a place in the array, if nothing else need happen.
func (t *Table) replaceOrAppend(at int, value *Value) bool {
	if value.IsNil() {
		return false
	}
	if uint(at) < uint(len(t.array)) {
		if t.meta != nil && t.array[at].IsNil() {
			return false
		}
	} else if at == len(t.array) && at < cap(t.array) && t.meta == nil && !t.numberKeys {
		t.array = t.array[:at+1]
	} else {
		return false
	}
	t.array[at] = *value
	return true
}
