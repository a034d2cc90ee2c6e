package vm

import "strings"

// A census adds up the memory of all that it reaches. It marks the objects themselves and goes
// depth first, so that counting a full machine takes little more memory.
type census struct {
	mark       uint32
	depth      int
	deferred   []Value // objects that lay too deep to visit at once
	size, work int
	long       map[uint64]struct{} // strings that are worth counting only once
	codes      map[*Code]struct{}
	weak       []*Table
	collecting bool
}

const (
	// censusMark is set in the mark of every census, and in no object's number in a snapshot.
	censusMark = 1 << 31
	// longString is the length from which strings are told apart by address, and not by content.
	longString  = 64
	censusDepth = 64
)

func (c *census) reach(v Value) {
	switch {
	case v.isString():
		if v.length() < longString || firstTime(&c.long, v.address()^uint64(v.length())<<48) {
			c.size += v.length()
		}
	case !c.missed(v):
	case c.depth == censusDepth:
		v.header().mark, c.deferred = c.mark, append(c.deferred, v)
	default:
		v.header().mark = c.mark
		c.depth++
		c.visit(v)
		c.depth--
	}
}

// missed reports whether v is an object of the machine's that has not been reached.
func (c *census) missed(v Value) bool {
	return v.isObject() && v.header().mark != c.mark && !v.isBuiltin()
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

// finish visits what was deferred.
func (c *census) finish() {
	for len(c.deferred) > 0 {
		last := len(c.deferred) - 1
		v := c.deferred[last]
		c.deferred = c.deferred[:last]
		c.visit(v)
	}
}

func (c *census) visit(v Value) {
	c.work += 2
	switch v.kind() {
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
	c.work += len(t.entries)/2 + len(t.array)/4
	c.reachTable(t.meta)
	var weakKeys, weakValues, deletedObjects bool
	if c.collecting {
		weakKeys, weakValues = t.weakness()
	}
	for _, v := range t.array {
		if !v.isNumber() && (!weakValues || !v.isObject()) {
			c.reach(v)
		}
	}
	for i := range t.entries {
		e := &t.entries[i]
		deleted := e.value.IsNil() && c.collecting
		if deleted && t.walkers == 0 {
			e.key = Nil
		}
		// A deleted key names its object no more than a weak one does.
		if deleted && e.key.isObject() {
			deletedObjects = true
		} else if !weakKeys || !e.key.isObject() {
			c.reach(e.key)
		}
		if !weakValues || !e.value.isObject() {
			c.reach(e.value)
		}
	}
	if weakKeys || weakValues || deletedObjects {
		c.weak = append(c.weak, t)
	}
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
