package vm

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	bc "github.com/sojourn-agents/sojourn/vm/internal/bytecode"
)

// A snapshot is a run of msgpack tokens. An object is written as a shell where it is first met,
// and numbered; the bodies follow in that order, so nothing recurses.
//
//	snapshot = format random serials microseconds n (name code)* kept n thread* change* nil body*
//	change   = name items entries table          of a library table; entries that differ from the library's
//	value    = nil | boolean | number | string | [object number] | [-1 - string number] | shell
//	shell    = [table items entries] | [like object number] | [function code number] | [builtin name]
//	         | [bound name upvalues] | [library name] | [thread 0] | [cell 0]
//	code     = hash | its number among those written so far
//
//	table    = metatable serial walkers cursor value* (key value)*
//	like     = value*                            for the keys and metatable of an earlier table
//	function = serial environment value*
//	bound    = serial value*
//	thread   = serial environment failed top n value* n (role base slot result count want tail pc)*
//	cell     = value
//
// Strings of three bytes or more are numbered as they are met.
const (
	shellTable = iota
	shellLike
	shellFunction
	shellBuiltin
	shellBound
	shellLibrary
	shellThread
	shellCell

	shortestNumbered = 3
	// mostRemembered short strings are enough to catch those that repeat. Others are written again.
	mostRemembered = 1 << 18
)

// A roll numbers the objects of a snapshot. An object's mark is believed only if the roll agrees,
// so marks need no clearing.
type roll []Value

func (r roll) find(object Value) (int, bool) {
	at := int(object.header().mark)
	return at, at < len(r) && r[at] == object
}

func (r *roll) add(object Value) {
	object.header().mark = uint32(len(*r))
	if len(*r) == cap(*r) {
		*r = slices.Grow(*r, len(*r)) // append alone would leave four times as much garbage
	}
	*r = append(*r, object)
}

type encoder struct {
	tokenWriter
	m       *Machine
	forking bool
	metWeak bool
	most    int  // the bytes after which it writes no more values
	cut     bool // it has left some out
	objects roll
	likes   []bool // per object
	short   map[string]int
	long    map[Value]int
	strings int
	models  map[uint64]int // by the sum of a record's keys, the last table that was written in full
	codes   []*Code
	numbers map[*Code]int
	entries []entry
}

var encoders = sync.Pool{New: func() any {
	return &encoder{short: map[string]int{}, long: map[Value]int{}, models: map[uint64]int{}, numbers: map[*Code]int{}}
}}

// Snapshot writes down the machine, which must not be running, and lists the code that Restore will ask for.
func (m *Machine) Snapshot() ([]byte, []*Code, error) {
	if m.ended() {
		return nil, nil, errors.New("the program has ended")
	}
	return m.encode(m, false, false)
}

// Fork is the Snapshot of a new machine that will call fn with a copy of all that it can reach.
// A coroutine that is running now is dead there.
func (m *Machine) Fork(fn Value, args ...Value) ([]byte, []*Code, error) {
	child := &Machine{thread: m.newCall(roleMain, fn, args)}
	child.random.Seed(m.random.Uint64(), m.random.Uint64())
	return m.encode(child, true, true)
}

// encode writes m's data with the threads, clock and random state of root.
func (m *Machine) encode(root *Machine, forking, swept bool) ([]byte, []*Code, error) {
	e := encoders.Get().(*encoder)
	e.reset()
	e.m, e.forking, e.metWeak, e.most, e.cut = m, forking, false, m.limits.SnapshotSize, false
	e.root(root)
	for number := 0; number < len(e.objects) && !e.cut; number++ {
		e.body(e.objects[number], e.likes[number], root.thread)
	}
	if e.metWeak && !swept {
		// Or an agent that moves often would carry the garbage in its caches for ever.
		m.Measure()
		return m.encode(root, forking, true)
	}
	if e.cut {
		return nil, nil, fmt.Errorf("it is too large to write down; limits.agent_size is %s", sizeText(e.most))
	}
	data, codes := e.buffer.Bytes(), e.codes
	size := len(data)
	for _, code := range codes {
		size += len(code.bytes)
	}
	if e.buffer.Cap() <= keptBuffer/16 {
		data = bytes.Clone(data)
		e.recycle()
	}
	if size > m.limits.SnapshotSize {
		return nil, nil, fmt.Errorf("it is %s; limits.agent_size is %s", sizeText(size), sizeText(m.limits.SnapshotSize))
	}
	return data, codes, nil
}

func (e *encoder) recycle() {
	clear(e.objects)
	clear(e.entries[:cap(e.entries)])
	clear(e.short)
	clear(e.long)
	clear(e.models)
	clear(e.numbers)
	e.m, e.objects, e.likes, e.strings, e.codes = nil, e.objects[:0], e.likes[:0], 0, nil
	encoders.Put(e)
}

func (e *encoder) root(root *Machine) {
	m := e.m
	e.int(Format)
	var state [32]byte
	random, _ := root.random.AppendBinary(state[:0])
	e.text(string(random))
	e.int(int(m.serials))
	e.int(int(root.ran.Microseconds()))
	e.int(len(m.modules))
	for _, name := range sortedKeys(m.modules) {
		e.text(name)
		e.code(m.modules[name])
	}
	e.value(tableOrNil(root.kept))
	var chain []*thread
	for th := root.thread; th != nil; th = th.parent {
		chain = append(chain, th)
	}
	e.int(len(chain))
	for _, th := range slices.Backward(chain) {
		e.value(th.value())
	}
	for i := range m.tables {
		e.change(m.library.tables[i].name, &m.tables[i], m.library.tables[i].model.entries)
	}
	for _, name := range sortedKeys(m.extra) {
		e.change(name, m.extra[name], nil)
	}
	e.scalar(Nil)
}

func sortedKeys[V any](m map[string]V) []string {
	if len(m) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(m))
}

func (e *encoder) change(name string, t *Table, original []entry) {
	changed := e.entries[:0]
	if !t.shared() {
		rest := t.entries
		for _, was := range original {
			for len(rest) > 0 && (rest[0].key.IsNil() || rest[0].value.IsNil() && !rest[0].key.same(was.key)) {
				rest = rest[1:]
			}
			if was.value.isTable() {
				was.value = e.m.tables[was.value.table().mark].Value()
			}
			now := entry{key: was.key}
			if len(rest) > 0 && rest[0].key.same(was.key) {
				now, rest = rest[0], rest[1:]
			}
			if !now.value.same(was.value) {
				changed = append(changed, now)
			}
		}
		changed = t.appendKept(changed, rest)
	}
	if e.entries = changed; len(changed) > 0 || !t.isPlain() || t.meta != nil {
		e.text(name)
		e.int(len(t.array))
		e.int(len(changed))
		e.table(t, changed)
	}
}

// isPlain reports whether t is no more than its entries and its metatable.
func (t *Table) isPlain() bool {
	return len(t.array) == 0 && t.serial == 0 && t.walkers == 0 && t.cursor == 0
}

// keeps reports whether an entry travels. A deleted one does while a traversal may stand on it.
func (t *Table) keeps(e *entry) bool { return !e.value.IsNil() || t.walkers > 0 && !e.key.IsNil() }

func (t *Table) appendKept(kept, entries []entry) []entry {
	for i := range entries {
		if t.keeps(&entries[i]) {
			kept = append(kept, entries[i])
		}
	}
	return kept
}

func (e *encoder) code(c *Code) {
	if number, written := e.numbers[c]; written {
		e.int(number)
		return
	}
	e.numbers[c] = len(e.codes)
	e.codes = append(e.codes, c)
	e.text(string(c.hash[:]))
}

func (e *encoder) reference(number int) {
	e.list(1)
	e.int(number)
}

func (e *encoder) shell(kind, operands int) {
	e.list(1 + operands)
	e.int(kind)
}

func (e *encoder) value(v Value) {
	switch {
	case e.buffer.Len() > e.most:
		e.cut = true
	case v.isString() && v.length() >= shortestNumbered:
		e.numberedText(v)
	case !v.isObject():
		e.scalar(v)
	case v.isBuiltin():
		e.shell(shellBuiltin, 1)
		e.value(String(v.closure().proto.name))
	default:
		if number, written := e.objects.find(v); written {
			e.reference(number)
		} else {
			e.object(v)
		}
	}
}

func (e *encoder) numberedText(v Value) {
	var number int
	var written bool
	if v.length() < longString {
		if number, written = e.short[v.text()]; !written {
			if len(e.short) == mostRemembered {
				clear(e.short)
			}
			e.short[v.text()] = e.strings
		}
	} else if number, written = e.long[v]; !written {
		e.long[v] = e.strings
	}
	if written {
		e.reference(-1 - number)
	} else {
		e.strings++
		e.text(v.text())
	}
}

func (e *encoder) object(v Value) {
	e.objects.add(v)
	e.likes = append(e.likes, false)
	switch v.kind() {
	case kindTable:
		e.tableShell(v.table())
	case kindFunction:
		if c := v.closure(); c.proto.native != nil {
			e.shell(shellBound, 2)
			e.value(String(c.proto.name))
			e.int(len(c.up))
		} else {
			e.shell(shellFunction, 2)
			e.code(c.proto.code)
			e.int(c.proto.number)
		}
	case kindThread:
		e.shell(shellThread, 1)
		e.int(0)
	case kindCell:
		e.shell(shellCell, 1)
		e.int(0)
	}
}

func (e *encoder) tableShell(t *Table) {
	if t.inLibrary() {
		e.shell(shellLibrary, 1)
		e.value(String(e.m.nameOf(t)))
		return
	}
	e.metWeak = e.metWeak || t.meta.has(eventMode)
	kept, sum := 0, tableOrNil(t.meta).address()
	for i := range t.entries {
		if entry := &t.entries[i]; t.keeps(entry) {
			kept, sum = kept+1, sum*31+entry.key.n
		}
	}
	if kept > 0 && t.isPlain() {
		if number, known := e.models[sum]; known && t.isLike(e.objects[number].table()) {
			e.likes[t.mark] = true
			e.shell(shellLike, 1)
			e.int(number)
			return
		}
		if len(t.entries) <= 2*kept+fewEntries { // or each comparison would pass over its deleted entries
			e.models[sum] = int(t.mark)
		}
	}
	e.shell(shellTable, 2)
	e.int(len(t.array))
	e.int(kept)
}

func (m *Machine) nameOf(t *Table) string {
	for i := range m.tables {
		if t == &m.tables[i] {
			return m.library.tables[i].name
		}
	}
	for name, extra := range m.extra {
		if t == extra {
			return name
		}
	}
	panic("vm: a table of another machine's library")
}

// isLike reports whether two plain tables have the same metatable, and the same keys in the same order.
func (t *Table) isLike(model *Table) bool {
	for ours, theirs := t.entries, model.entries; t.meta == model.meta; {
		switch {
		case len(ours) > 0 && ours[0].value.IsNil():
			ours = ours[1:]
		case len(theirs) > 0 && theirs[0].value.IsNil():
			theirs = theirs[1:]
		case len(ours) == 0 || len(theirs) == 0 || !ours[0].key.same(theirs[0].key):
			return len(ours)+len(theirs) == 0
		default:
			ours, theirs = ours[1:], theirs[1:]
		}
	}
	return false
}

func (e *encoder) values(values []Value) {
	for _, v := range values {
		e.value(v)
	}
}

func (e *encoder) body(v Value, like bool, running *thread) {
	switch v.kind() {
	case kindTable:
		if t := v.table(); like {
			for i := range t.entries {
				if value := t.entries[i].value; !value.IsNil() {
					e.value(value)
				}
			}
		} else if !t.inLibrary() {
			e.table(t, t.entries)
		}
	case kindFunction:
		c := v.closure()
		if e.int(int(c.serial)); c.proto.native == nil {
			e.value(c.env.Value())
		}
		e.values(c.up)
	case kindThread:
		th := v.thread()
		if e.forking && th != running && th.parent != nil {
			th = &thread{header: th.header, env: th.env}
		}
		e.thread(th)
	case kindCell:
		e.value(v.cell().contents)
	}
}

func (e *encoder) table(t *Table, entries []entry) {
	e.value(tableOrNil(t.meta))
	e.int(int(t.serial))
	e.int(int(t.walkers))
	if at := int(t.cursor) - 1; at >= 0 && t.keeps(&t.entries[at]) {
		e.value(t.entries[at].key)
	} else {
		e.scalar(Nil)
	}
	e.values(t.array)
	for i := range entries {
		if t.inLibrary() || t.keeps(&entries[i]) {
			e.value(entries[i].key)
			e.value(entries[i].value)
		}
	}
}

func (e *encoder) thread(th *thread) {
	e.int(int(th.serial))
	e.value(th.env.Value())
	e.scalar(Bool(th.failed))
	end, top := th.extent()
	e.int(top)
	e.int(end)
	written := 0
	for at := 1; at < len(th.frames); at++ {
		// What lies between a function's live registers and the call above them is left behind.
		if below, next := &th.frames[at-1], int(th.frames[at].slot); below.role == roleLua {
			p := th.closure(below).proto
			live := min(next, int(below.base)+int(p.Code[max(0, p.pcOf(below.ip))].Live))
			e.values(th.stack[written:live])
			for written = live; written < next; written++ {
				e.scalar(Nil)
			}
		}
	}
	e.values(th.stack[written:end])
	e.int(len(th.frames))
	for at := range th.frames {
		f, pc, tail := &th.frames[at], -1, 0
		if f.role == roleLua {
			pc = th.closure(f).proto.pcOf(f.ip)
		}
		if f.tail {
			tail = 1
		}
		for _, n := range [...]int{int(f.role), int(f.base), int(f.slot), int(f.result), int(f.count), int(f.want), tail, pc} {
			e.int(n)
		}
	}
}

// extent returns where the live values of a thread at rest end, and its top if that is about to be read.
func (th *thread) extent() (end, top int) {
	if len(th.frames) == 0 {
		return 0, 0
	}
	switch f := th.frame(); f.role {
	case roleLua:
		p := th.closure(f).proto
		pc := p.pcOf(f.ip)
		if op := f.ip.op; pc >= 0 && f.ip.want == many && (op == bc.Call || op == bc.TailCall || op == bc.Vararg) {
			top = th.top
		}
		end = int(f.base) + int(p.Code[pc+1].Live)
	case roleWait, roleYield, roleResume, roleWrap:
		end = int(f.base)
	case roleMain, roleCoroutine, roleInterrupt, roleProtect, roleGuard, roleHandle:
		end, top = th.unused(), th.top
	default:
		end = th.unused()
	}
	return max(end, top), top
}
