package compile

import (
	"slices"

	bc "github.com/sojourn-agents/sojourn/vm/internal/bytecode"
)

type scope struct {
	outer  *scope
	locals int // how many were active on entry
	loop   bool
	breaks []int
	labels map[string]int
	gotos  map[string][]pendingGoto
}

type pendingGoto struct{ pc, line, locals int }

func (f *function) enter(loop bool) {
	f.scope = &scope{outer: f.scope, locals: len(f.active), loop: loop}
}

func (f *function) leave() {
	s := f.scope
	for _, v := range f.active[s.locals:] {
		f.Locals[v.debug].End = int32(len(f.Code))
	}
	f.active, f.free, f.scope = f.active[:s.locals], s.locals, s.outer
	f.land(s.breaks...)
	unresolved, first := "", pendingGoto{pc: len(f.Code)}
	for label, gotos := range s.gotos {
		for _, g := range gotos {
			if s.outer != nil {
				g.locals = s.locals
				s.outer.await(label, g)
			} else if g.pc < first.pc {
				unresolved, first = label, g
			}
		}
	}
	if unresolved != "" {
		f.at(first.line)
		f.fail("no visible label '%s' for goto", unresolved)
	}
}

func (s *scope) await(label string, g pendingGoto) {
	if s.gotos == nil {
		s.gotos = map[string][]pendingGoto{}
	}
	s.gotos[label] = append(s.gotos[label], g)
}

// goTo jumps to the label in the innermost block that has it, before or after this point.
func (f *function) goTo(label string) {
	for s := f.scope; s != nil; s = s.outer {
		if pc, ok := s.labels[label]; ok {
			if pc == unplaced {
				break
			}
			f.opD(bc.Loop, 0, 0, 0, f.back(pc))
			return
		}
	}
	f.scope.await(label, pendingGoto{f.jump(), f.line, len(f.active)})
}

const unplaced = -1

func (f *function) announceLabel(name string) {
	s := f.scope
	if _, ok := s.labels[name]; ok {
		f.fail("label '%s' already defined", name)
	}
	if s.labels == nil {
		s.labels = map[string]int{}
	}
	s.labels[name] = unplaced
}

// placeLabel resolves the gotos that wait for name. At the end of a block, the block's
// locals are already out of scope.
func (f *function) placeLabel(name string, atEnd bool) {
	s := f.scope
	s.labels[name] = len(f.Code)
	for _, g := range s.gotos[name] {
		if !atEnd && g.locals < len(f.active) {
			f.at(g.line)
			f.fail("<goto %s> jumps into the scope of local '%s'", name, f.active[g.locals].name)
		}
		f.land(g.pc)
	}
	delete(s.gotos, name)
}

func (f *function) breakLoop() {
	for s := f.scope; s != nil; s = s.outer {
		if s.loop {
			s.breaks = append(s.breaks, f.jump())
			return
		}
	}
	f.fail("no loop to break")
}

// declare names the next reserved registers, and puts those that need it in cells.
func (f *function) declare(names ...string) {
	for _, name := range names {
		if len(f.active) == maxLocals {
			f.fail("function at line %d has more than %d local variables", f.Line, maxLocals)
		}
		v := &variable{name: name, owner: f, register: len(f.active), debug: len(f.Locals), boxed: f.nextIsBoxed()}
		if v.boxed {
			f.op(bc.NewCell, v.register, 0, 0)
		}
		f.variables = append(f.variables, v)
		f.active = append(f.active, v)
		f.Locals = append(f.Locals, bc.Local{Name: name, Register: uint8(v.register), Start: int32(len(f.Code))})
	}
}

func (f *function) nextIsBoxed() bool {
	if f.learned == nil {
		return false
	}
	v := f.learned[len(f.variables)]
	return v.captured && v.assigned
}

// lookUp finds the variable that name means here, or nil for a global.
func (f *function) lookUp(name string) *variable {
	for in := f; in != nil; in = in.parent {
		var found *variable
		for _, v := range slices.Backward(in.active) {
			if v.name == name {
				found = v
				break
			}
		}
		if found == nil && name == "arg" {
			found = in.arg
		}
		if found != nil {
			found.used = true
			found.captured = found.captured || in != f
			return found
		}
	}
	return nil
}

// upvalue returns the index of an outer function's variable among f's upvalues.
func (f *function) upvalue(v *variable) int {
	if i := slices.Index(f.upvalues, v); i >= 0 {
		return i
	}
	if len(f.upvalues) == bc.MaxCaptures {
		f.fail("function at line %d has more than %d upvalues", f.Line, bc.MaxCaptures)
	}
	capture := bc.Capture{Name: v.name, Index: uint8(v.register)}
	if v.owner != f.parent {
		capture.Upvalue, capture.Index = true, uint8(f.parent.upvalue(v))
	}
	f.upvalues, f.Captures = append(f.upvalues, v), append(f.Captures, capture)
	return len(f.upvalues) - 1
}

func (f *function) readVariable(name string, to int) {
	switch v := f.lookUp(name); {
	case v == nil:
		f.opK(bc.GetGlobal, to, 0, 0, text(name))
	case v.owner != f && v.boxed:
		f.op(bc.GetUpCell, to, f.upvalue(v), 0)
	case v.owner != f:
		f.op(bc.GetUp, to, f.upvalue(v), 0)
	case v.boxed:
		f.op(bc.GetCell, to, v.register, 0)
	default:
		f.move(to, v.register)
	}
}

func (f *function) writeVariable(name string, from int) {
	v := f.lookUp(name)
	if v == nil {
		f.opK(bc.SetGlobal, from, 0, 0, text(name))
		return
	}
	v.assigned = true
	switch {
	case v.owner != f:
		f.op(bc.SetUpCell, from, f.upvalue(v), 0)
	case v.boxed:
		f.op(bc.SetCell, from, v.register, 0)
	default:
		f.move(v.register, from)
	}
}
