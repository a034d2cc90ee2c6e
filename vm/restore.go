package vm

import (
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	bc "github.com/sojourn-agents/sojourn/vm/internal/bytecode"
)

type decoder struct {
	unpacker
	m       *Machine
	find    func(Hash) *Code
	shells  []shell
	strings []Value
	codes   []*Code
	size    int
}

// A shell is an object whose body is still to be read.
type shell struct {
	object         Value
	items, entries int32
	model          int32 // 1 + the number of the table that it is like
}

var decoders = sync.Pool{New: func() any { return new(decoder) }}

// Restore makes a machine from a snapshot, which may come from anyone. It asks find for the
// code that the snapshot names, and find returns nil if it has none.
func Restore(library *Library, limits Limits, data []byte, find func(Hash) *Code) (*Machine, error) {
	d := decoders.Get().(*decoder)
	defer d.recycle()
	d.reset(data)
	d.m, d.find, d.unclaimed, d.size = New(library, limits), find, len(data), 0
	if format := d.int(0, math.MaxInt32); d.err == nil && format != Format {
		return nil, fmt.Errorf("the snapshot's format is version %d, and this host reads version %d", format, Format)
	}
	chain := d.root()
	for number := 0; number < len(d.shells) && d.err == nil; number++ {
		d.body(d.shells[number])
	}
	if d.check(d.left() == 0); d.err == nil {
		d.link(chain)
	}
	if d.err != nil {
		return nil, fmt.Errorf("cannot restore the snapshot: %w", d.err)
	}
	d.m.status, d.m.room = Preempted, limits.Memory-d.size
	return d.m, nil
}

func (d *decoder) recycle() {
	if len(d.data) <= keptBuffer/16 {
		clear(d.shells)
		clear(d.strings)
		d.reset(nil)
		d.m, d.find, d.shells, d.strings, d.codes = nil, nil, d.shells[:0], d.strings[:0], nil
		decoders.Put(d)
	}
}

// charge reports whether size more bytes may be allocated. The slack is that of checkMemory.
func (d *decoder) charge(size int) bool {
	if d.size += size; d.size > 2*d.m.limits.Memory {
		d.fail(outOfMemory(d.m.limits.Memory))
	}
	return d.err == nil
}

// afford reads the count of things that follow later, and returns 0 unless there is room for them.
func (d *decoder) afford(tokens, size int) int {
	n := d.claim(tokens*d.count()) / tokens
	if !d.charge(n * size) {
		return 0
	}
	return n
}

func (d *decoder) serial() uint32 { return uint32(d.int(0, math.MaxUint32)) }

func (d *decoder) root() (chain []*thread) {
	m := d.m
	d.check(m.random.UnmarshalBinary(d.bytes()) == nil)
	m.serials = d.serial()
	m.ran = time.Duration(d.int(0, 1<<52)) * time.Microsecond
	if n := d.count(); n > 0 {
		for m.modules = map[string]*Code{}; n > 0 && d.err == nil; n-- {
			name := string(d.bytes())
			m.modules[name] = d.code()
		}
	}
	m.kept = d.optionalTable()
	for n := d.count(); n > 0 && d.err == nil; n-- {
		if v := d.value(); d.check(v.isThread()) {
			chain = append(chain, v.thread())
		}
	}
	for d.peek() != msgpcode.Nil {
		t := d.libraryTable(string(d.bytes()))
		items := d.afford(1, valueSize)
		d.check(len(t.array) == 0)
		d.table(t, items, d.afford(2, entrySize))
	}
	d.scalar()
	return chain
}

func (d *decoder) libraryTable(name string) *Table {
	m := d.m
	if number := m.library.findTable(name); number >= 0 {
		return &m.tables[number]
	}
	const mostExtra = 256
	d.check(len(m.extra) <= mostExtra)
	return m.extraTable(name)
}

// code returns nil after an error.
func (d *decoder) code() *Code {
	if !msgpcode.IsString(d.peek()) {
		if number := d.int(0, len(d.codes)-1); d.err == nil {
			return d.codes[number]
		}
		return nil
	}
	name := d.bytes()
	if !d.check(len(name) == len(Hash{})) {
		return nil
	}
	code := d.m.library.findCode(Hash(name))
	if code == nil && d.find != nil {
		code = d.find(Hash(name))
	}
	if code == nil {
		d.fail(fmt.Errorf("this host lacks its code %x", name))
	}
	d.codes = append(d.codes, code)
	return code
}

func (d *decoder) optionalTable() *Table {
	v := d.value()
	t, isTable := v.AsTable()
	d.check(isTable || v.IsNil())
	return t
}

func (d *decoder) environment() *Table {
	t := d.optionalTable()
	d.check(t != nil)
	return t
}

func (d *decoder) value() Value {
	if !d.atList() {
		return d.numberedScalar()
	}
	if operands := d.list() - 1; operands > 0 {
		return d.shell(operands)
	}
	switch number := d.int(-len(d.strings), len(d.shells)-1); {
	case d.err != nil:
		return Nil
	case number < 0:
		return d.strings[-1-number]
	default:
		return d.shells[number].object
	}
}

func (d *decoder) numberedScalar() Value {
	v := d.scalar()
	if v.isString() && v.length() >= shortestNumbered {
		d.strings = append(d.strings, v)
		d.size += v.length()
	}
	return v
}

// name is value for a string, and so never recurses.
func (d *decoder) name() string {
	var v Value
	if !d.atList() {
		v = d.numberedScalar()
	} else if d.check(d.list() == 1) {
		if number := d.int(-len(d.strings), -1); d.err == nil {
			v = d.strings[-1-number]
		}
	}
	name, ok := v.AsString()
	d.check(ok && len(name) <= 256)
	return name
}

func (d *decoder) shell(operands int) Value {
	var s shell
	kind := d.int(shellTable, shellCell)
	hasTwo := kind == shellTable || kind == shellFunction || kind == shellBound
	if !d.check(operands <= 2 && hasTwo == (operands == 2)) || !d.charge(tableSize) {
		return Nil
	}
	switch kind {
	case shellTable:
		s.items, s.entries = int32(d.afford(1, valueSize)), int32(d.afford(2, entrySize))
		s.object = NewTable(int(s.items), int(s.entries)).Value()
	case shellLike:
		if s.model = int32(d.int(0, len(d.shells)-1)) + 1; d.err != nil {
			return Nil
		}
		s.entries = d.shells[s.model-1].entries
		if n := d.claim(int(s.entries)); !d.check(n > 0) || !d.charge(n*entrySize) {
			return Nil
		}
		s.object = newRecord(int(s.entries)).Value()
	case shellFunction:
		code := d.code()
		if code == nil {
			return Nil
		}
		p := code.protos[d.int(0, len(code.protos)-1)]
		d.size += d.claim(len(p.Captures)) * valueSize
		s.object = newClosure(p, nil, len(p.Captures)).value()
	case shellBuiltin:
		return d.m.library.function(d.name()).builtin.value()
	case shellBound:
		p := d.m.library.function(d.name())
		s.object = newClosure(p, nil, d.afford(1, valueSize)).value()
	case shellLibrary:
		s.object = d.libraryTable(d.name()).Value()
	case shellThread:
		d.int(0, 0)
		s.object = new(thread).value()
	case shellCell:
		d.int(0, 0)
		s.object = new(cell).value()
	}
	d.shells = append(d.shells, s)
	return s.object
}

func (d *decoder) values(values []Value) {
	for i := range values {
		values[i] = d.value()
	}
}

func (d *decoder) body(s shell) {
	switch v := s.object; v.kind() {
	case kindTable:
		if t := v.table(); s.model > 0 {
			model := d.shells[s.model-1].object.table()
			t.takeKeys(model)
			t.meta = model.meta
			for i := range t.entries {
				t.entries[i].value = d.value()
			}
		} else if !t.inLibrary() {
			d.table(t, int(s.items), int(s.entries))
		}
	case kindFunction:
		c := v.closure()
		if c.serial = d.serial(); c.proto.native == nil {
			c.env = d.environment()
		}
		d.values(c.up)
	case kindThread:
		d.thread(v.thread())
	case kindCell:
		v.cell().contents = d.value()
	}
}

func (d *decoder) table(t *Table, items, entries int) {
	t.meta, t.serial, t.walkers = d.optionalTable(), d.serial(), uint8(d.int(0, math.MaxUint8))
	cursor := d.value()
	for range items {
		t.push(d.value())
	}
	t.trim()
	for range entries {
		key := d.value()
		if i, whole := key.whole(); whole {
			key = integer(i)
		}
		if !d.check(!key.IsNil() && key.Equal(key)) {
			return
		}
		if value := d.value(); t.find(key) < 0 {
			t.own()
			t.insert(key, value)
		} else if d.check(t.inLibrary()) {
			// A key of the library's comes twice if it was deleted and then added at the end.
			if t.lookUp(key).IsNil() {
				t.own()
				t.takeEntry(key)
			}
			t.setEntry(key, value)
		}
	}
	if !cursor.IsNil() {
		t.cursor = uint32(t.find(cursor) + 1)
	}
}

func (d *decoder) thread(th *thread) {
	th.serial, th.env, th.failed = d.serial(), d.environment(), d.scalar().Truthy()
	th.top = d.count()
	slots := d.afford(1, valueSize)
	th.stack = make([]Value, slots+8)
	d.values(th.stack[:slots])
	frames := d.afford(8, frameSize)
	th.frames = make([]frame, 0, frames+2)
	needed := 0
	for range frames {
		f := frame{ip: &continuation[0]}
		f.role = role(d.int(0, int(roleCount)-1))
		f.base, f.slot, f.result, f.count = int32(d.int(1, slots)), int32(d.int(0, slots)), int32(d.int(0, slots)), int32(d.int(0, slots))
		f.want, f.tail = int16(d.int(many, bc.Many)), d.int(0, 1) == 1
		if pc := d.int(-1, math.MaxInt32); d.err != nil || !d.check(th.admit(f, pc, slots)) {
			return
		}
		needed = max(needed, th.unused())
	}
	d.check(th.top <= slots)
	d.m.ensure(th, needed+1)
	d.charge((len(th.stack) - slots) * valueSize)
}

// admit adds a frame if it is one that the interpreter can trust. Above all, nothing that it
// writes may reach a function that is running below it.
func (th *thread) admit(f frame, pc, slots int) bool {
	isBottom := roleMain <= f.role && f.role <= roleInterrupt
	if len(th.frames) == 0 {
		th.frames = append(th.frames, f)
		return isBottom && f.place == place{base: 1, role: f.role}
	}
	below, fn := th.frame(), th.stack[f.base-1]
	ok := !isBottom && below.base <= f.result && f.result <= f.slot
	if f.role == roleLua {
		ok = ok && f.slot <= f.base-1-f.count && fn.IsFunction() && fn.closure().proto.native == nil &&
			pc < len(fn.closure().proto.Code)-1
		if ok {
			f.ip = &fn.closure().proto.instructions[pc+1]
		}
	} else {
		ok = ok && f.base == f.slot+1 && int(f.base+f.count) <= slots
	}
	switch f.role {
	case roleReenter:
		ok = ok && fn.IsFunction() && fn.closure().proto.native != nil
	case roleHandling:
		ok = ok && th.frames[th.catcher(len(th.frames))].role == roleHandle
	case roleDecide, roleDecideNot:
		ok = ok && below.role == roleLua && bc.Eq <= below.ip.op && below.ip.op <= bc.GeK
	}
	th.frames = append(th.frames, f)
	return ok
}

// link makes each thread of the chain run for the one before it.
func (d *decoder) link(chain []*thread) {
	m := d.m
	for at, th := range chain {
		if !d.check(len(th.frames) > 0 && !th.failed && th.parent == nil && (at == 0) == (th.frames[0].role == roleMain)) {
			return
		}
		if at == 0 {
			m.thread = th
			continue
		}
		caller := m.thread.frame().role
		d.check(th.frames[0].role == roleInterrupt || caller == roleResume || caller == roleWrap)
		m.switchTo(th)
	}
	d.check(m.thread != nil)
}
