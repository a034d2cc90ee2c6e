package vm

import (
	bc "github.com/sojourn-agents/sojourn/vm/internal/bytecode"
)

// interpret runs the common case of each instruction. It returns the first one that needs
// more, for operate to do, or nil when the fuel is spent. It calls nothing, which is what lets
// Go keep its variables in the processor's registers.
func (m *Machine) interpret() *instruction {
	th := m.thread
	in, r := th.frame().ip, th.registers(th.frame())
	var t *Table
	for {
		in = in.next()
		a := r.at(in.a)
		switch in.op {
		case bc.Move:
			*a = *r.at(in.b)
		case bc.Load:
			*a = in.k
		case bc.GetUp:
			*a = r.closure().up[in.count]
		case bc.GetUpCell:
			up := r.closure().up[in.count]
			if !up.isCell() {
				goto slow
			}
			*a = up.cell().contents
		case bc.SetUpCell:
			up := r.closure().up[in.count]
			if !up.isCell() {
				goto slow
			}
			up.cell().contents = *a
		case bc.GetCell:
			if !r.at(in.b).isCell() {
				goto slow
			}
			*a = r.at(in.b).cell().contents
		case bc.SetCell:
			if !r.at(in.b).isCell() {
				goto slow
			}
			r.at(in.b).cell().contents = *a

		case bc.GetGlobal:
			t = r.closure().env
			goto getField
		case bc.GetField:
			if !r.at(in.b).isTable() {
				goto slow
			}
			t = r.at(in.b).table()
			goto getField
		case bc.Self:
			object := *r.at(in.b)
			if object.isTable() {
				t = object.table()
			} else if t = m.stringMeta.parent(); t == nil || !object.isString() {
				goto slow
			}
			*a.after(1) = object
			goto getField
		case bc.SetGlobal:
			t = r.closure().env
			goto setField
		case bc.SetField:
			if !r.at(in.b).isTable() {
				goto slow
			}
			t = r.at(in.b).table()
			goto setField
		case bc.GetTable:
			object, key := r.at(in.b), r.at(in.c).float()
			i := int(key)
			if !object.isTable() || float64(i) != key {
				goto slow
			}
			array := object.table().array
			if uint(i-1) >= uint(len(array)) || array[i-1].IsNil() {
				goto slow
			}
			*a = array[i-1]
		case opGetItem:
			if !r.at(in.b).isTable() {
				goto slow
			}
			array, i := r.at(in.b).table().array, int(in.d)
			if uint(i) >= uint(len(array)) || array[i].IsNil() {
				goto slow
			}
			*a = array[i]
		case bc.SetTable:
			object, key := r.at(in.b), r.at(in.c).float()
			i := int(key)
			if !object.isTable() || float64(i) != key || a.IsNil() || !object.table().replaceOrAppend(i-1, a) {
				goto slow
			}
		case opSetItem:
			if object := r.at(in.b); !object.isTable() || a.IsNil() || !object.table().replaceOrAppend(int(in.d), a) {
				goto slow
			}

		case bc.Add:
			b, c := r.at(in.b), r.at(in.c)
			if !b.isNumber() || !c.isNumber() {
				goto slow
			}
			*a = number(b.float() + c.float())
		case bc.Sub:
			b, c := r.at(in.b), r.at(in.c)
			if !b.isNumber() || !c.isNumber() {
				goto slow
			}
			*a = number(b.float() - c.float())
		case bc.Mul:
			b, c := r.at(in.b), r.at(in.c)
			if !b.isNumber() || !c.isNumber() {
				goto slow
			}
			*a = number(b.float() * c.float())
		case bc.Div:
			b, c := r.at(in.b), r.at(in.c)
			if !b.isNumber() || !c.isNumber() {
				goto slow
			}
			*a = number(b.float() / c.float())
		case bc.Mod:
			b, c := r.at(in.b), r.at(in.c)
			rest, ok := smallModulo(b.float(), c.float())
			if !ok || !b.isNumber() || !c.isNumber() {
				goto slow
			}
			*a = number(rest)
		case bc.AddK:
			if !r.at(in.b).isNumber() {
				goto slow
			}
			*a = number(r.at(in.b).float() + in.k.float())
		case bc.SubK:
			if !r.at(in.b).isNumber() {
				goto slow
			}
			*a = number(r.at(in.b).float() - in.k.float())
		case bc.MulK:
			if !r.at(in.b).isNumber() {
				goto slow
			}
			*a = number(r.at(in.b).float() * in.k.float())
		case bc.DivK:
			if !r.at(in.b).isNumber() {
				goto slow
			}
			*a = number(r.at(in.b).float() / in.k.float())
		case bc.ModK:
			rest, ok := smallModulo(r.at(in.b).float(), in.k.float())
			if !ok || !r.at(in.b).isNumber() {
				goto slow
			}
			*a = number(rest)
		case opKSub:
			if !r.at(in.b).isNumber() {
				goto slow
			}
			*a = number(in.k.float() - r.at(in.b).float())
		case opKDiv:
			if !r.at(in.b).isNumber() {
				goto slow
			}
			*a = number(in.k.float() / r.at(in.b).float())
		case bc.Negate:
			if !r.at(in.b).isNumber() {
				goto slow
			}
			*a = number(-r.at(in.b).float())
		case bc.Not:
			*a = Bool(!r.at(in.b).Truthy())
		case bc.Length:
			switch b := r.at(in.b); {
			case b.isTable():
				*a = integer(len(b.table().array))
			case b.isString():
				*a = integer(b.length())
			default:
				goto slow
			}

		case bc.Jump:
			in = in.jump()
		case bc.Loop:
			goto loop
		case bc.Test:
			in = in.branch(a.Truthy())
		case bc.Eq:
			equal, sure := quickEqual(a, r.at(in.b))
			if !sure {
				goto slow
			}
			in = in.branch(equal)
		case bc.EqK:
			equal, sure := quickEqual(a, &in.k)
			if !sure {
				goto slow
			}
			in = in.branch(equal)
		case bc.Lt:
			if !a.isNumber() || !r.at(in.b).isNumber() {
				goto slow
			}
			in = in.branch(a.float() < r.at(in.b).float())
		case bc.Le:
			if !a.isNumber() || !r.at(in.b).isNumber() {
				goto slow
			}
			in = in.branch(a.float() <= r.at(in.b).float())
		case bc.LtK:
			if !a.isNumber() {
				goto slow
			}
			in = in.branch(a.float() < in.k.float())
		case bc.LeK:
			if !a.isNumber() {
				goto slow
			}
			in = in.branch(a.float() <= in.k.float())
		case bc.GtK:
			if !a.isNumber() {
				goto slow
			}
			in = in.branch(a.float() > in.k.float())
		case bc.GeK:
			if !a.isNumber() {
				goto slow
			}
			in = in.branch(a.float() >= in.k.float())

		case bc.ForPrep:
			if !a.isNumber() || !a.after(1).isNumber() || !a.after(2).isNumber() {
				goto slow
			}
			if *a.after(3) = *a; !within(a.float(), a.after(1).float(), a.after(2).float()) {
				in = in.jump()
			}
		case bc.ForLoop:
			step := a.after(2).float()
			if next := a.float() + step; within(next, a.after(1).float(), step) {
				*a = number(next)
				*a.after(3) = number(next)
				goto loop
			}
		case bc.IterCall:
			if !a.IsFunction() || !a.after(1).isTable() || in.want > 2 || a.closure().proto.iterator == 0 {
				goto slow
			}
			t = a.after(1).table()
			key := a.after(2)
			if i := int(key.float()); uint(i) < uint(len(t.array)) && *key == integer(i) && i > 0 && !t.array[i].IsNil() {
				*key, *a.after(4) = integer(i+1), t.array[i]
			} else if at := int(t.cursor); 0 < at && at < len(t.entries) && t.entries[at-1].key == *key &&
				!t.entries[at].value.IsNil() && !key.IsNil() && a.closure().proto.iterator == iteratesPairs {
				*key, *a.after(4) = t.entries[at].key, t.entries[at].value
				t.cursor++
			} else {
				goto slow
			}
			*a.after(3) = *key
			goto loop
		case bc.IterLoop:
			if !a.after(3).IsNil() {
				*a.after(2) = *a.after(3)
				goto loop
			}

		case bc.Call:
			if !a.IsFunction() {
				goto slow
			}
			p, n := a.closure().proto, len(th.frames)
			caller := &th.frames[n-1]
			slot := caller.base + int32(in.a.register())
			if p.entry == nil || n == cap(th.frames) || int(slot)+p.room > len(th.stack) {
				goto slow
			}
			args := int(in.count)
			if args == many {
				args = max(0, th.top-int(slot)-1)
			}
			for ; args < p.params; args++ {
				*a.after(1 + args) = Nil
			}
			caller.ip = in
			th.frames = th.frames[:n+1]
			th.frames[n].place = place{base: slot + 1, slot: slot, result: slot, want: in.want}
			in, r = p.entry, registers{a.after(1)}
			if m.fuel -= p.cost; m.fuel < 0 {
				goto spent
			}
		case opReturnOne:
			f := th.frame()
			if f.want > 1 {
				goto slow
			}
			th.stack[f.result], th.top = *a, int(f.result)+1
			goto leave
		case bc.Return:
			f := th.frame()
			if f.want > 1 || in.count != 0 {
				goto slow
			}
			th.stack[f.result], th.top = Nil, int(f.result)
			goto leave
		default:
			goto slow
		}
		continue

	getField:
		for range maxQuickChain {
			if t.filter&in.k.filterBit() != 0 {
				at := int(m.hints[in.site])
				if at >= len(t.entries) || t.entries[at].key != in.k {
					if at = t.scan(&in.k); at == unsure {
						goto slow
					} else if at >= 0 {
						m.hints[in.site] = uint8(at)
					}
				}
				if at >= 0 && !t.entries[at].value.IsNil() {
					*a = t.entries[at].value
					goto next
				}
			}
			if t.meta == nil {
				*a = Nil
				goto next
			}
			if t = t.meta.parent(); t == nil {
				break
			}
		}
		goto slow

	setField:
		if at := int(m.hints[in.site]); at < len(t.entries) && !t.shared {
			if e := &t.entries[at]; e.key == in.k && !e.value.IsNil() {
				e.value = *a
				continue
			}
		}
		goto slow

	leave:
		th.frames = th.frames[:len(th.frames)-1]
		in, r = th.frame().ip, th.registers(th.frame())
		continue

	loop:
		m.fuel -= int(in.b)
		if in = in.jump(); m.fuel < 0 {
			goto spent
		}
	next:
	}

slow:
	th.frame().ip = in
	return in
spent:
	th.frame().ip = in
	return nil
}

const maxQuickChain = 8

func (in *instruction) branch(condition bool) *instruction {
	if condition == (in.c != 0) {
		return in.jump()
	}
	return in
}

func within(i, limit, step float64) bool {
	if step > 0 {
		return i <= limit
	}
	return i >= limit
}

// smallModulo does without math.Floor, which is a call on some processors.
func smallModulo(a, b float64) (rest float64, ok bool) {
	quotient := a / b
	floor := float64(int64(quotient))
	if floor > quotient {
		floor--
	}
	return a - float64(floor*b) + 0, -1<<52 < quotient && quotient < 1<<52
}

// quickEqual is not sure of strings that may have the same bytes, or of tables with a metatable.
func quickEqual(a, b *Value) (equal, sure bool) {
	if a.p == b.p {
		return a.n == b.n && !a.isNumber() || a.float() == b.float(), true
	}
	return false, a.n != b.n || a.isTable() && a.table().meta == nil
}

// unsure is a result of scan.
const unsure = -2

// scan is find, for the keys that can be told by their pointer.
func (t *Table) scan(key *Value) int {
	if len(t.entries) > 4*fewEntries {
		return unsure
	}
	for at := range t.entries {
		if found := &t.entries[at].key; found.n == key.n {
			if found.p != key.p {
				return unsure
			}
			return at
		}
	}
	return -1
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

// replaceOrAppend stores a value that is not nil at a place in the array, if nothing else need happen.
func (t *Table) replaceOrAppend(at int, value *Value) bool {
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
