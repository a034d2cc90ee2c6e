package vm

import (
	"errors"
	"fmt"
	"math"

	bc "github.com/sojourn-agents/sojourn/vm/internal/bytecode"
	"github.com/sojourn-agents/sojourn/vm/internal/numeral"
)

var (
	eventIndex, eventNewIndex = intern("__index"), intern("__newindex")
	eventCall, eventConcat    = intern("__call"), intern("__concat")
	eventEq, eventLt, eventLe = intern("__eq"), intern("__lt"), intern("__le")
	eventNegate, eventLength  = intern("__unm"), intern("__len")
	eventToString, eventMode  = intern("__tostring"), intern("__mode")
	eventMetatable            = intern("__metatable")

	// In the order of their operations, from Add.
	arithmeticEvents = [...]Value{
		intern("__add"), intern("__sub"), intern("__mul"), intern("__div"), intern("__mod"), intern("__pow"),
	}
)

// operate does all that an instruction means. It is the rest of what interpret began.
func (m *Machine) operate(in *instruction) error {
	th := m.thread
	f := th.frame()
	r := th.registers(f)
	a, slot := r.at(in.a), int(f.base)+in.a.register()
	op := in.op
	if op == opSlow {
		p := th.closure(f).proto
		op = p.Code[p.pcOf(in)].Op
	}
	switch op {
	case bc.Call:
		return m.call(slot, len(th.valuesFrom(slot+1, int(in.count))), slot, int(in.want))
	case bc.TailCall:
		return m.tailCall(slot, len(th.valuesFrom(slot+1, int(in.count))))
	case bc.Return, opReturnOne:
		m.finish(th, th.valuesFrom(slot, int(in.count)))
	case opContinue:
		return m.proceed()
	case bc.IterCall:
		return m.iterate(in, a, slot)
	case bc.ForPrep:
		return m.prepareFor(in, a)

	case bc.GetTable:
		return m.index(r.at(in.b), *r.at(in.c), slot)
	case bc.GetField, opGetItem:
		return m.index(r.at(in.b), in.k, slot)
	case bc.Self:
		*a.after(1) = *r.at(in.b)
		return m.index(r.at(in.b), in.k, slot)
	case bc.GetGlobal:
		env := r.closure().env.Value()
		return m.index(&env, in.k, slot)
	case bc.SetTable:
		return m.assign(r.at(in.b), *r.at(in.c), *a)
	case bc.SetField, opSetItem:
		return m.assign(r.at(in.b), in.k, *a)
	case bc.SetGlobal:
		env := r.closure().env.Value()
		return m.assign(&env, in.k, *a)

	case bc.NewList:
		*a = m.newList(th.valuesFrom(int(f.base)+in.b.register(), int(in.want))).Value()
	case bc.NewRecord:
		model := r.closure().proto.code.records[in.d]
		t := newRecord(len(model.entries))
		t.takeKeys(model)
		for i := range t.entries {
			t.entries[i].value = *r.at(in.b).after(i)
		}
		m.room -= t.footprint()
		*a = t.Value()
	case bc.SetList:
		if !a.isTable() {
			return errBadCode
		}
		m.setList(a.table(), int(in.d), th.valuesFrom(int(f.base)+in.b.register(), int(in.want)))
	case bc.NewCell:
		m.room -= cellSize
		*a = (&cell{contents: *a}).value()
	case bc.Closure:
		m.capture(r, int(in.d), a)
	case bc.Vararg:
		values := wanted(th.stack[f.base-1-f.count:f.base-1], int(in.want))
		m.put(th, slot, values)
		m.settle(th, slot, len(values), int(in.want))
	case bc.ArgTable:
		t := m.newList(th.stack[f.base-1-f.count : f.base-1])
		t.SetField("n", integer(int(f.count)))
		*a = t.Value()

	case bc.Add, bc.Sub, bc.Mul, bc.Div, bc.Mod, bc.Pow:
		return m.arithmetic(op, r.at(in.b), r.at(in.c), slot)
	case bc.AddK, bc.SubK, bc.MulK, bc.DivK, bc.ModK, bc.PowK:
		if in.c != 0 {
			return m.arithmetic(op-bc.AddK+bc.Add, &in.k, r.at(in.b), slot)
		}
		return m.arithmetic(op-bc.AddK+bc.Add, r.at(in.b), &in.k, slot)
	case opKSub:
		return m.arithmetic(bc.Sub, &in.k, r.at(in.b), slot)
	case opKDiv:
		return m.arithmetic(bc.Div, &in.k, r.at(in.b), slot)
	case bc.Negate:
		return m.arithmetic(op, r.at(in.b), r.at(in.b), slot)
	case bc.Length:
		if handler := m.metamethod(*r.at(in.b), eventLength); !handler.IsNil() {
			return m.callValues(slot, 1, handler, *r.at(in.b))
		}
		return m.operandError("get length of", r.at(in.b))
	case bc.Concat:
		return m.concat(th.valuesFrom(int(f.base)+in.b.register(), int(in.want)), slot)

	case bc.Eq:
		return m.equal(*a, *r.at(in.b))
	case bc.EqK:
		return m.equal(*a, in.k)
	case bc.Lt, bc.Le:
		return m.less(*a, *r.at(in.b), op == bc.Le)
	case bc.LtK, bc.LeK:
		return m.less(*a, in.k, op == bc.LeK)
	case bc.GtK, bc.GeK:
		return m.less(in.k, *a, op == bc.GeK)
	default:
		return errBadCode
	}
	return nil
}

var errBadCode = errors.New("this code was not made by the compiler")

const cellSize = 24

func (m *Machine) newList(items []Value) *Table {
	t := NewTable(len(items), 0)
	t.array = append(t.array, items...)
	t.trim()
	m.room -= t.footprint()
	m.fuel -= len(items) / 8
	return t
}

// setList keeps a constructor's items in the array, nil or not, so that #{1, nil, 3} is 3.
func (m *Machine) setList(t *Table, stored int, items []Value) {
	before := t.footprint()
	m.fuel -= max(0, stored-len(t.array)) / 8
	for len(t.array) < stored && !t.numberKeys {
		t.push(Nil)
	}
	for i, item := range items {
		if len(t.array) == stored+i && !t.numberKeys {
			t.push(item)
		} else {
			t.setIndex(stored+i+1, item)
		}
	}
	t.trim()
	m.room -= t.footprint() - before
	m.fuel -= len(items) / 8
}

func (m *Machine) capture(r registers, function int, to *Value) {
	outer := r.closure()
	p := outer.proto.code.protos[function]
	c := newClosure(p, outer.env, len(p.Captures))
	*to = c.value() // first, for a local function captures itself
	for i := range p.Captures {
		if from := &p.Captures[i]; from.Upvalue {
			c.up[i] = outer.up[from.Index]
		} else {
			c.up[i] = *r.at(offsetOf(from.Index))
		}
	}
	m.room -= closureSize + len(c.up)*valueSize
}

func (m *Machine) prepareFor(in *instruction, a *Value) error {
	for i, name := range [...]string{"initial value", "limit", "step"} {
		m.payForText(*a.after(i))
		n, ok := a.after(i).toNumber()
		if !ok {
			return fmt.Errorf("'for' %s must be a number", name)
		}
		*a.after(i) = number(n)
	}
	if *a.after(3) = *a; !within(a.float(), a.after(1).float(), a.after(2).float()) {
		m.thread.frame().ip = in.jump()
	}
	return nil
}

func (m *Machine) iterate(in *instruction, a *Value, slot int) error {
	if !a.IsFunction() || a.closure().proto.iterator != iteratesPairs || !a.after(1).isTable() {
		*a.after(3), *a.after(4), *a.after(5) = *a, *a.after(1), *a.after(2)
		return m.call(slot+3, 2, slot+3, int(in.want))
	}
	t := a.after(1).table()
	key, value, after, err := m.next(t, *a.after(2))
	if t.cursor = 0; !key.IsNil() {
		t.cursor = uint32(max(0, after-len(t.array)))
	}
	*a.after(3), *a.after(4) = key, value
	m.settle(m.thread, slot+3, 2, int(in.want))
	return err
}

func (m *Machine) next(t *Table, previous Value) (key, value Value, after int, err error) {
	place, ok := t.placeAfter(previous)
	if !ok {
		return Nil, Nil, 0, errors.New("invalid key to 'next'")
	}
	key, value, after = t.nextFrom(place)
	m.fuel -= (after - place) / 16
	m.payForText(previous)
	return key, value, after, nil
}

// payForText charges for hashing or comparing v.
func (m *Machine) payForText(v Value) {
	if v.isString() {
		m.fuel -= v.length() / 64
	}
}

func (m *Machine) metatable(v Value) *Table {
	if v.isTable() {
		return v.table().meta
	}
	if v.isString() {
		return m.stringMeta()
	}
	if metas := m.extra[typeMetas]; metas != nil {
		meta, _ := metas.lookUp(typeNames[v.kind()]).AsTable()
		return meta
	}
	return nil
}

func (m *Machine) metamethod(v, event Value) Value {
	if meta := m.metatable(v); meta != nil {
		return meta.lookUp(event)
	}
	return Nil
}

// maxChain bounds the tables that __index and __newindex lead through.
const maxChain = 100

func (m *Machine) index(operand *Value, key Value, result int) error {
	object := *operand
	for range maxChain {
		value := Nil
		if object.isTable() {
			m.payForText(key)
			value = object.table().Get(key)
		}
		handler := Nil
		if meta := m.metatable(object); meta != nil && value.IsNil() {
			if at := meta.find(eventIndex); at >= 0 {
				if meta.parentSlot, handler = uint8(at), meta.entries[at].value; !meta.shared() {
					meta.entries[at].key = eventIndex
				}
			}
		}
		switch {
		case handler.IsFunction():
			return m.callValues(result, 1, handler, object, key)
		case !handler.IsNil():
			object, operand = handler, nil
		case object.isTable():
			m.thread.stack[result] = value
			return nil
		default:
			return m.typeError("index", object, operand)
		}
	}
	return errors.New("loop in gettable")
}

func (m *Machine) assign(operand *Value, key, value Value) error {
	object := *operand
	for range maxChain {
		handler := m.metamethod(object, eventNewIndex)
		if object.isTable() {
			m.payForText(key)
			if t := object.table(); handler.IsNil() || !t.Get(key).IsNil() {
				return m.rawSet(t, key, value)
			}
		}
		switch {
		case handler.IsFunction():
			return m.callValues(m.thread.unused(), 0, handler, object, key, value)
		case handler.IsNil():
			return m.typeError("index", object, operand)
		}
		object, operand = handler, nil
	}
	return errors.New("loop in settable")
}

func (m *Machine) rawSet(t *Table, key, value Value) error {
	if key.IsNil() {
		return errors.New("table index is nil")
	}
	if key.isNumber() && math.IsNaN(key.float()) {
		return errors.New("table index is NaN")
	}
	if !value.IsNil() {
		if err := m.allowKey(t, key); err != nil {
			return err
		}
	}
	m.set(t, key, value)
	return nil
}

// set is Table.Set, charged for.
func (m *Machine) set(t *Table, key, value Value) {
	before, length := t.footprint(), len(t.array)
	t.Set(key, value)
	m.room -= t.footprint() - before
	m.fuel -= max(0, length-len(t.array)) / 16
}

func (m *Machine) arithmetic(op bc.Op, left, right *Value, result int) error {
	m.payForText(*left)
	m.payForText(*right)
	x, leftOK := left.toNumber()
	y, rightOK := right.toNumber()
	if leftOK && rightOK {
		m.thread.stack[result] = number(calculate(op, x, y))
		return nil
	}
	event := eventNegate
	if op != bc.Negate {
		event = arithmeticEvents[op-bc.Add]
	}
	if handler := m.eitherMetamethod(*left, *right, event); !handler.IsNil() {
		return m.callValues(result, 1, handler, *left, *right)
	}
	if leftOK {
		left = right
	}
	return m.operandError("perform arithmetic on", left)
}

func (m *Machine) eitherMetamethod(left, right, event Value) Value {
	if handler := m.metamethod(left, event); !handler.IsNil() {
		return handler
	}
	return m.metamethod(right, event)
}

func calculate(op bc.Op, x, y float64) float64 {
	switch op {
	case bc.Add:
		return x + y
	case bc.Sub:
		return x - y
	case bc.Mul:
		return x * y
	case bc.Div:
		return x / y
	case bc.Mod:
		return x - float64(math.Floor(x/y)*y)
	case bc.Pow:
		return power(x, y)
	}
	return -x
}

func (v Value) isText() bool { return v.isString() || v.isNumber() }

// longestNumber bounds the text of a number.
const longestNumber = 24

func (v Value) textLength() int {
	if v.isString() {
		return v.length()
	}
	return longestNumber
}

func (v Value) appendText(b []byte) []byte {
	if v.isString() {
		return append(b, v.text()...)
	}
	return numeral.Append(b, v.float())
}

func (m *Machine) concat(operands []Value, result int) error {
	size := 0
	for i := len(operands) - 1; i >= 0; i-- {
		if !operands[i].isText() {
			return m.concatObjects(operands, i, result)
		}
		size += operands[i].textLength()
	}
	text, err := m.buffer(size)
	if err != nil {
		return err
	}
	for _, v := range operands {
		text = v.appendText(text)
	}
	m.thread.stack[result] = m.finishText(text)
	return nil
}

// concatObjects handles operands of which the last that is not text is the culprit.
func (m *Machine) concatObjects(operands []Value, culprit, result int) error {
	left := min(culprit, len(operands)-2)
	handler := m.eitherMetamethod(operands[left], operands[left+1], eventConcat)
	switch {
	case handler.IsNil() && operands[left].isText():
		return m.operandError("concatenate", &operands[left+1])
	case handler.IsNil():
		return m.operandError("concatenate", &operands[left])
	case len(operands) == 2:
		return m.callValues(result, 1, handler, operands[0], operands[1])
	}
	return m.callValues(result, 1, m.prelude("concat"), m.newList(operands).Value(), integer(len(operands)))
}

func (m *Machine) branch(verdict bool) error {
	f := m.thread.frame()
	f.ip = f.ip.branch(verdict)
	return nil
}

// decide calls the metamethod of a comparison.
func (m *Machine) decide(how role, handler, left, right Value) error {
	th := m.thread
	slot := th.unused()
	m.put(th, slot+1, []Value{handler, left, right})
	if err := m.push(how, slot, 0, slot, 0); err != nil {
		return err
	}
	return m.call(slot+1, 2, slot+1, 1)
}

func (m *Machine) sharedMetamethod(left, right, event Value) Value {
	if handler := m.metamethod(left, event); handler.Equal(m.metamethod(right, event)) {
		return handler
	}
	return Nil
}

func (m *Machine) equal(left, right Value) error {
	if left.isTable() && right.isTable() && left != right {
		if handler := m.sharedMetamethod(left, right, eventEq); !handler.IsNil() {
			return m.decide(roleDecide, handler, left, right)
		}
	}
	m.payForText(left)
	return m.branch(left.Equal(right))
}

func (m *Machine) less(left, right Value, orEqual bool) error {
	if left.kind() != right.kind() {
		return fmt.Errorf("attempt to compare %s with %s", left.TypeName(), right.TypeName())
	}
	if left.isString() {
		if m.payForText(left); orEqual {
			return m.branch(left.text() <= right.text())
		}
		return m.branch(left.text() < right.text())
	}
	if orEqual {
		if handler := m.sharedMetamethod(left, right, eventLe); !handler.IsNil() {
			return m.decide(roleDecide, handler, left, right)
		}
	}
	if handler := m.sharedMetamethod(left, right, eventLt); handler.IsNil() {
		return fmt.Errorf("attempt to compare two %s values", left.TypeName())
	} else if orEqual {
		return m.decide(roleDecideNot, handler, right, left)
	} else {
		return m.decide(roleDecide, handler, left, right)
	}
}
