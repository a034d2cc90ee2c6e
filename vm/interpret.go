package vm

import (
	bc "github.com/sojourn-agents/sojourn/vm/internal/bytecode"
)

// interpret runs the common case of each instruction. It returns the first one that needs
// more, for operate to do, or nil when the fuel is spent. What it calls neither fails nor
// moves the stack, and the commonest cases call nothing.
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
			} else if t = m.stringMeta().parent(); t == nil || !object.isString() {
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
			object, key := r.at(in.b), r.at(in.c)
			if !object.isTable() {
				goto slow
			}
			array, i := object.table().array, int(key.float())
			if float64(i) == key.float() && uint(i-1) < uint(len(array)) && !array[i-1].IsNil() {
				*a = array[i-1]
			} else if !object.table().quickGet(*key, a) {
				goto slow
			}
		case opGetItem:
			if !r.at(in.b).isTable() {
				goto slow
			}
			array, i := r.at(in.b).table().array, int(in.d)
			if uint(i) < uint(len(array)) && !array[i].IsNil() {
				*a = array[i]
			} else if !r.at(in.b).table().quickGet(in.k, a) {
				goto slow
			}
		case bc.SetTable:
			object, key := r.at(in.b), r.at(in.c)
			if !object.isTable() {
				goto slow
			}
			i := int(key.float())
			if (float64(i) != key.float() || !object.table().replaceOrAppend(i-1, a)) && !m.quickSet(object.table(), *key, *a) {
				goto slow
			}
		case opSetItem:
			if object := r.at(in.b); !object.isTable() || !object.table().replaceOrAppend(int(in.d), a) {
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
			b := r.at(in.b)
			if a.n == b.n && a.p != b.p && (a.isLongString() || a.isTable() && a.table().meta.has(eventEq)) {
				goto slow
			}
			in = in.branch(a.Equal(*b))
		case bc.EqK:
			in = in.branch(a.Equal(in.k))
		case bc.Lt:
			if b := r.at(in.b); a.isNumber() && b.isNumber() {
				in = in.branch(a.float() < b.float())
			} else if a.isShortString() && b.isString() {
				in = in.branch(a.text() < b.text())
			} else {
				goto slow
			}
		case bc.Le:
			if b := r.at(in.b); a.isNumber() && b.isNumber() {
				in = in.branch(a.float() <= b.float())
			} else if a.isShortString() && b.isString() {
				in = in.branch(a.text() <= b.text())
			} else {
				goto slow
			}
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
			if !a.IsFunction() {
				goto slow
			}
			if a.closure().proto.iterator == 0 {
				*a.after(3), *a.after(4), *a.after(5) = *a, *a.after(1), *a.after(2)
				a = a.after(3)
				goto call
			}
			if !a.after(1).isTable() || in.want > 2 {
				goto slow
			}
			t = a.after(1).table()
			key := a.after(2)
			if i := int(key.float()); uint(i) < uint(len(t.array)) && *key == integer(i) && !t.array[i].IsNil() &&
				(i > 0 || a.closure().proto.iterator == iteratesList) {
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
			goto call
		case bc.TailCall:
			if !a.IsFunction() || in.count == many {
				goto slow
			}
			p, f := a.closure().proto, th.frame()
			if p.entry == nil || int(f.slot)+p.room > len(th.stack) {
				goto slow
			}
			callee := &th.stack[f.slot]
			callee.fill(p.params+1, a, int(in.count)+1)
			f.base, f.count, f.tail = f.slot+1, 0, true
			in, r = p.entry, registers{callee.after(1)}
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
			f, count := th.frame(), int(in.count)
			if count == many {
				count = th.top - th.slotOf(a)
			}
			want := int(f.want)
			if want == many {
				want = count
			}
			if uint(count) > mostQuickValues || int(f.result)+want >= len(th.stack) {
				goto slow
			}
			th.stack[f.result].fill(want, a, count)
			th.top = int(f.result) + want
			goto leave
		case bc.Vararg:
			f, want := th.frame(), int(in.want)
			if want == many {
				want = int(f.count)
			}
			if th.top = th.slotOf(a) + want; want > mostQuickValues || th.top >= len(th.stack) {
				th.top = 0
				goto slow
			}
			a.fill(want, &th.stack[f.base-1-f.count], int(f.count))
		default:
			goto slow
		}
		continue

	getField:
		if at := int(m.hints[in.site]); at < len(t.entries) {
			if e := &t.entries[at]; e.key == in.k && !e.value.IsNil() {
				*a = e.value
				continue
			}
		}
		if !m.quickField(t, in, a) {
			goto slow
		}
		continue

	setField:
		if at := int(m.hints[in.site]); at < len(t.entries) && !t.shared() {
			if e := &t.entries[at]; e.key == in.k && !e.value.IsNil() {
				e.value = *a
				continue
			}
		}
		if !m.quickSetField(t, in, *a) {
			goto slow
		}
		continue

	call:
		{
			p, n, slot := a.closure().proto, len(th.frames), th.slotOf(a)
			if p.entry == nil || n == cap(th.frames) || slot+p.room > len(th.stack) {
				goto slow
			}
			args := int(in.count)
			if args == many {
				args = max(0, th.top-slot-1)
			}
			for ; args < p.params; args++ {
				*a.after(1 + args) = Nil
			}
			th.frames[n-1].ip = in
			th.frames = th.frames[:n+1]
			th.frames[n].place = place{base: int32(slot + 1), slot: int32(slot), result: int32(slot), want: in.want}
			in, r = p.entry, registers{a.after(1)}
			if m.fuel -= p.cost; m.fuel < 0 {
				goto spent
			}
			continue
		}

	leave:
		th.frames = th.frames[:len(th.frames)-1]
		in, r = th.frame().ip, th.registers(th.frame())
		continue

	loop:
		m.fuel -= int(in.b)
		if in = in.jump(); m.fuel < 0 {
			goto spent
		}
	}

slow:
	th.frame().ip = in
	return in
spent:
	th.frame().ip = in
	return nil
}

// mostQuickValues are moved without a charge of fuel.
const mostQuickValues = 16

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
