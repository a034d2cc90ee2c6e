package vm

import "fmt"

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
		live := m.Measure()
		if live+more <= limit {
			return nil
		}
		// A small object is made first and charged after, so catching the error must not be a way to go on.
		if live > 2*limit {
			return fatal{outOfMemory(limit)}
		}
	}
	return outOfMemory(limit)
}

// allowKey refuses a key for which a table would grow past the limit, before the table is copied.
func (m *Machine) allowKey(t *Table, key Value) error {
	if t.mostGrowth() <= m.room || !t.Get(key).IsNil() {
		return nil
	}
	if more := t.growthFor(key); more > m.room {
		return m.checkMemory(more)
	}
	return nil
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
	return m.scratch[:0], nil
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

// chargeFor counts values that were made outside the machine, but for objects that it has counted already.
func (m *Machine) chargeFor(values []Value) {
	for _, v := range values {
		if v.isString() {
			m.room -= v.length()
		} else if v.isObject() {
			c := census{mark: m.mark}
			c.reach(v)
			c.finish()
			m.room -= c.size
			m.fuel -= c.work
		}
	}
}

// Measure returns the live size in bytes. It also lets go of what only weak tables and dead slots hold.
func (m *Machine) Measure() int {
	m.mark = (m.mark + 1) | censusMark
	c := census{mark: m.mark, collecting: true}
	for th := m.thread; th != nil; th = th.parent {
		end := max(th.unused(), th.top)
		if th == m.thread && m.current.active {
			end = max(end, m.current.slot+m.current.args+1)
		}
		clear(th.stack[min(end, len(th.stack)):])
	}
	for th := m.thread; th != nil; th = th.parent {
		c.reach(th.value())
	}
	for i := range m.tables {
		c.reachTable(&m.tables[i])
	}
	for _, t := range m.extra {
		c.reachTable(t)
	}
	c.reachTable(m.kept)
	c.finish()
	c.clearWeakTables()
	m.fuel -= c.work
	// Some slack keeps a program that is near its limit from measuring all the time.
	m.room = max(m.limits.Memory-c.size, m.limits.Memory/16)
	return c.size
}

// Footprint is what was live when last measured, and all that has been allocated since. It costs nothing.
func (m *Machine) Footprint() int { return m.limits.Memory - m.room }
