package vm

import (
	"fmt"
	"strings"
)

// Go frees the memory; a machine only has to know how much is live. Each allocation comes off
// its room, and when that runs out it walks all that it can reach.

const bytesPerFuel = 64

// reserve makes sure that size more bytes fit, before they are allocated.
func (m *Machine) reserve(size int) error {
	if size > m.room || size > maxString {
		if err := m.checkMemory(size); err != nil {
			return err
		}
	}
	m.room -= size
	m.fuel -= size / bytesPerFuel
	return nil
}

func (m *Machine) checkMemory(more int) error {
	limit := m.limits.Memory
	if more <= min(limit, maxString) {
		live := m.measure()
		if live+more <= limit {
			return nil
		}
		// A table grows first and is charged after, so catching the error must not be a way to go on.
		if live > 2*limit {
			return fatal{outOfMemory(limit)}
		}
	}
	return outOfMemory(limit)
}

func outOfMemory(limit int) error {
	return fmt.Errorf("not enough memory; limits.agent_memory is %s", sizeText(limit))
}

// smallText is built in the machine's scratch space and then copied, so it is allocated exactly.
const smallText = 512

// buffer returns room for a string of at most size bytes, for finishText.
func (m *Machine) buffer(size int) ([]byte, error) {
	if size > smallText {
		if err := m.reserve(size); err != nil {
			return nil, err
		}
		return make([]byte, 0, size), nil
	}
	if m.scratch == nil {
		m.scratch = make([]byte, 0, smallText)
	}
	return m.scratch, nil
}

// grow makes room for more bytes in a buffer.
func (m *Machine) grow(text []byte, more int) ([]byte, error) {
	if len(text)+more <= cap(text) {
		return text, nil
	}
	larger, err := m.buffer(max(len(text)+more, min(2*cap(text), len(text)+m.limits.Memory/8)))
	return append(larger, text[:min(len(text), cap(larger))]...), err
}

func (m *Machine) finishText(text []byte) Value {
	switch {
	case len(text) == 1:
		return oneByte[text[0]]
	case cap(text) <= smallText || len(text) < cap(text)/2:
		m.room -= len(text)
		return String(string(text))
	}
	return adopt(text)
}

// chargeFor counts values that were made outside the machine.
func (m *Machine) chargeFor(values []Value) {
	for _, v := range values {
		if v.isString() {
			m.room -= v.length()
		} else if v.isObject() {
			var c census
			c.reach(v)
			c.spread()
			m.room -= c.size
			m.fuel -= c.work
		}
	}
}

// A roll numbers the objects of one walk. An object's mark is believed only if the roll agrees,
// so marks need no clearing.
type roll []Value

func (r roll) find(object Value) (int, bool) {
	at := int(object.header().mark)
	return at, at < len(r) && r[at] == object
}

func (r *roll) add(object Value) {
	object.header().mark = uint32(len(*r))
	*r = append(*r, object)
}

// A census adds up the memory of all that it reaches.
type census struct {
	objects    roll
	visited    int
	size, work int
	long       map[Value]struct{} // strings that are worth counting only once
	codes      map[*Code]struct{}
	weak       []*Table
	collecting bool
}

// longString is the length from which strings are told apart by address, and not by content.
const longString = 64

func (c *census) reach(v Value) {
	switch {
	case v.isString():
		if v.length() < longString || firstTime(&c.long, v) {
			c.size += v.length()
		}
	case v.isObject() && !v.isBuiltin():
		if _, ok := c.objects.find(v); !ok {
			c.objects.add(v)
		}
	}
}

func firstTime[K comparable](seen *map[K]struct{}, key K) bool {
	if *seen == nil {
		*seen = map[K]struct{}{}
	}
	before := len(*seen)
	(*seen)[key] = struct{}{}
	return len(*seen) > before
}

func (c *census) reachAll(values []Value) {
	c.work += len(values) / 4
	for _, v := range values {
		if !v.isNumber() {
			c.reach(v)
		}
	}
}

func (c *census) reachTable(t *Table) {
	if t != nil {
		c.reach(t.Value())
	}
}

func (c *census) spread() {
	for ; c.visited < len(c.objects); c.visited++ {
		c.work += 2
		switch v := c.objects[c.visited]; v.kind() {
		case kindTable:
			c.visitTable(v.table())
		case kindFunction:
			fn := v.closure()
			c.size += closureSize + len(fn.up)*valueSize
			c.reachAll(fn.up)
			c.reachTable(fn.env)
			if code := fn.proto.code; code != nil && firstTime(&c.codes, code) {
				c.size += code.size
			}
		case kindThread:
			th := v.thread()
			c.size += th.footprint()
			c.reachAll(th.stack)
			c.reachTable(th.env)
		case kindCell:
			c.size += cellSize
			c.reach(v.cell().contents)
		}
	}
}

func (t *Table) weakness() (keys, values bool) {
	if t.meta == nil {
		return false, false
	}
	mode, _ := t.meta.lookUp(eventMode).AsString()
	mode = mode[:min(len(mode), longString)]
	return strings.Contains(mode, "k"), strings.Contains(mode, "v")
}

func (c *census) visitTable(t *Table) {
	c.size += t.footprint()
	c.work += len(t.entries) / 2
	c.reachTable(t.meta)
	weakKeys, weakValues := t.weakness()
	if !c.collecting {
		weakKeys, weakValues = false, false
	} else if weakKeys || weakValues {
		c.weak = append(c.weak, t)
	}
	for _, v := range t.array {
		if !v.isNumber() && (!weakValues || !v.isObject()) {
			c.reach(v)
		}
	}
	c.work += len(t.array) / 4
	for i := range t.entries {
		e := &t.entries[i]
		if e.value.IsNil() && t.walkers == 0 && c.collecting {
			e.key = Nil
		}
		// A deleted key names its object no more than a weak one does.
		if e.value.IsNil() && e.key.isObject() && c.collecting {
			if len(c.weak) == 0 || c.weak[len(c.weak)-1] != t {
				c.weak = append(c.weak, t)
			}
		} else if !weakKeys || !e.key.isObject() {
			c.reach(e.key)
		}
		if !weakValues || !e.value.isObject() {
			c.reach(e.value)
		}
	}
}

func (c *census) missed(v Value) bool {
	if !v.isObject() || v.isBuiltin() {
		return false
	}
	_, reached := c.objects.find(v)
	return !reached
}

func (c *census) clearWeakTables() {
	for _, t := range c.weak {
		for i, v := range t.array {
			if c.missed(v) {
				t.array[i] = Nil
			}
		}
		t.trim()
		for i, e := range t.entries {
			if c.missed(e.key) {
				t.entries[i] = entry{}
			} else if c.missed(e.value) {
				t.entries[i].value = Nil
			}
		}
	}
}

// measure returns the live size. It also lets go of what only weak tables and dead slots hold.
func (m *Machine) measure() int {
	c := census{collecting: true}
	for th := m.thread; th != nil; th = th.parent {
		end := max(th.unused(), th.top)
		if th == m.thread && m.current.active {
			end = max(end, m.current.slot+m.current.args+1)
		}
		clear(th.stack[min(end, len(th.stack)):])
		c.reach(th.value())
	}
	for i := range m.tables {
		c.reachTable(&m.tables[i])
	}
	for _, t := range m.foreign {
		c.reachTable(t)
	}
	c.reachTable(m.kept)
	c.spread()
	c.clearWeakTables()
	m.fuel -= c.work
	// Some slack keeps a program that is near its limit from measuring all the time.
	m.room = max(m.limits.Memory-c.size, m.limits.Memory/16)
	return c.size
}

// kilobytes is what was live when last measured, and all that has been allocated since.
func (m *Machine) kilobytes() float64 { return float64(m.limits.Memory-m.room) / 1024 }
