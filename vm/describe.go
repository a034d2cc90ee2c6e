package vm

import (
	"fmt"
	"iter"
	"math"
	"strconv"
	"strings"

	bc "github.com/sojourn-agents/sojourn/vm/internal/bytecode"
)

// A level is a call as Lua counts them. It has no frame if a tail call has erased it.
type level struct {
	th *thread
	f  *frame
}

// levels yields the calls of a thread, innermost first.
func (th *thread) levels() iter.Seq[level] {
	return func(yield func(level) bool) {
		for at := len(th.frames) - 1; at > 0; at-- {
			f := &th.frames[at]
			if f.role >= roleHandling && f.role <= roleDecideNot || f.role == roleBegin {
				continue
			}
			if !yield(level{th, f}) || f.tail && !yield(level{th, nil}) {
				return
			}
		}
	}
}

// level finds a call of a thread. The caller of the running Go function is 1.
func (m *Machine) level(th *thread, n int) (level, bool) {
	for l := range th.levels() {
		if m.fuel--; n == 1 {
			return l, true
		}
		n--
	}
	return level{}, false
}

// script returns the function of a level if it is the program's own, and not the library's.
func (l level) script() *closure {
	if l.f == nil || l.f.role != roleLua || l.th.closure(l.f).proto.code.isPrelude() {
		return nil
	}
	return l.th.closure(l.f)
}

func (l level) pc() int { return max(0, l.th.closure(l.f).proto.pcOf(l.f.ip)) }

func (l level) describe() Frame {
	if l.f == nil {
		return Frame{Source: "(tail call)", Function: "?"}
	}
	if c := l.script(); c != nil {
		p := c.proto
		found := Frame{Source: p.code.chunk.Name, Line: int(p.Code[l.pc()].Line), Function: "main chunk"}
		if p.name != "" {
			found.Function = "function '" + p.name + "'"
		} else if p.number > 0 {
			found.Function = fmt.Sprintf("function <%s:%d>", found.Source, p.Line)
		}
		return found
	}
	name := "xpcall"
	if fn := l.th.stack[l.f.base-1]; fn.IsFunction() && l.f.role != roleHandle {
		name = fn.closure().proto.name
	}
	return Frame{Source: "[builtin]", Function: "function '" + name + "'"}
}

// located puts the file and line of a level before a message.
func (m *Machine) located(n int, message string) Value {
	if l, ok := m.level(m.thread, n); ok && l.script() != nil {
		at := l.describe()
		message = at.Source + ":" + strconv.Itoa(at.Line) + ": " + message
		m.fuel -= len(message) / bytesPerFuel
	}
	m.room -= len(message)
	return String(message[:min(len(message), maxString)])
}

// Frame describes a call in progress.
type Frame struct {
	Function string
	Source   string
	Line     int // 0 in a built-in function
	Locals   []Local
}

// Local is a variable, with a short text of its value.
type Local struct{ Name, Value string }

// abridgedLevels yields the calls of a thread and its parents from level n on. Of a deep stack
// it leaves out the middle, and says so in a frame that has no level.
func (m *Machine) abridgedLevels(th *thread, n, ends int) iter.Seq2[level, Frame] {
	all := func(yield func(level) bool) {
		for th := th; th != nil; th = th.parent {
			for l := range th.levels() {
				if !yield(l) {
					return
				}
			}
		}
	}
	return func(yield func(level, Frame) bool) {
		total, seen := 0, 0
		for range all {
			total++
		}
		m.fuel -= total
		for l := range all {
			switch seen++; {
			case seen < n:
			case seen < n+ends || seen > total-ends:
				if !yield(l, l.describe()) {
					return
				}
			case seen == n+ends:
				if !yield(level{}, Frame{Source: "...", Function: fmt.Sprintf("%d more calls", total-ends-seen+1)}) {
					return
				}
			}
		}
	}
}

func (m *Machine) traceback(th *thread, from int) string {
	var text strings.Builder
	text.WriteString("stack traceback:")
	for _, f := range m.abridgedLevels(th, from, 11) {
		fmt.Fprintf(&text, "\n\t%.200s:", f.Source)
		if f.Line > 0 {
			fmt.Fprintf(&text, "%d:", f.Line)
		}
		fmt.Fprintf(&text, " in %.200s", f.Function)
	}
	return text.String()
}

// Stack describes the calls in progress, innermost first.
func (m *Machine) Stack() (frames []Frame) {
	for l, f := range m.abridgedLevels(m.thread, 1, 50) {
		if c := l.script(); c != nil {
			pc := l.pc()
			if l.f == l.th.frame() {
				pc = c.proto.pcOf(l.f.ip) + 1
			}
			for _, local := range c.proto.Locals {
				if int(local.Start) <= pc && pc < int(local.End) && !strings.HasPrefix(local.Name, "(") && len(f.Locals) < bc.MaxRegisters {
					f.Locals = append(f.Locals, Local{local.Name, preview(l.th.stack[int(l.f.base)+int(local.Register)], 2)})
				}
			}
		}
		frames = append(frames, f)
	}
	return frames
}

// preview shows the beginning of a value.
func preview(v Value, depth int) string {
	const longestText, mostFields = 80, 8
	if v.isCell() {
		v = v.cell().contents
	}
	switch {
	case v.isString() && v.length() > longestText:
		return fmt.Sprintf("%q... (%d bytes)", v.text()[:longestText], v.length())
	case v.isString():
		return strconv.Quote(v.text())
	case !v.isTable():
		return v.String()
	case depth == 0:
		return "{...}"
	}
	var fields []string
	for key, value := range v.table().All() {
		if len(fields) == mostFields {
			fields = append(fields, "...")
			break
		}
		field := preview(value, depth-1)
		if key.isString() && isName(key.text()) {
			field = key.text() + " = " + field
		} else if key != integer(len(fields)+1) {
			field = "[" + preview(key, 0) + "] = " + field
		}
		fields = append(fields, field)
	}
	return "{" + strings.Join(fields, ", ") + "}"
}

func isName(s string) bool {
	return s != "" && len(s) <= 64 && s[0] > '9' && strings.IndexFunc(s, func(r rune) bool {
		return r != '_' && (r < '0' || r > '9') && (r|0x20 < 'a' || r|0x20 > 'z')
	}) < 0
}

func (m *Machine) operandError(action string, operand *Value) error {
	return m.typeError(action, *operand, operand)
}

// typeError names the variable, if operand is a register that holds one.
func (m *Machine) typeError(action string, v Value, operand *Value) error {
	if kind, name := m.describe(operand); name != "" {
		return fmt.Errorf("attempt to %s %s '%s' (a %s value)", action, kind, name, v.TypeName())
	}
	return fmt.Errorf("attempt to %s a %s value", action, v.TypeName())
}

// describe says where the value in a register of the running function came from.
func (m *Machine) describe(operand *Value) (kind, name string) {
	l := level{m.thread, m.thread.frame()}
	if c := l.script(); c != nil {
		for register := range c.proto.Registers {
			if operand == &l.th.stack[int(l.f.base)+int(register)] {
				m.fuel -= 20 + len(c.proto.Locals)
				return c.proto.origin(register, l.pc())
			}
		}
	}
	return "", ""
}

func (p *proto) origin(register uint8, pc int) (kind, name string) {
	for _, local := range p.Locals {
		if local.Register == register && int(local.Start) <= pc && pc < int(local.End) {
			return "local", local.Name
		}
	}
	at, ok := p.lastWrite(register, pc)
	if !ok {
		return "", ""
	}
	key := "?"
	if k := p.instructions[at+1].k; k.isString() {
		key = k.text()
	}
	switch in := p.Code[at]; in.Op {
	case bc.Move, bc.GetCell:
		if in.B < in.A {
			return p.origin(in.B, at)
		}
	case bc.GetUp, bc.GetUpCell:
		return "upvalue", p.Captures[in.B].Name
	case bc.GetGlobal:
		return "global", key
	case bc.GetField, bc.GetTable:
		return "field", key
	case bc.Self:
		return "method", key
	}
	return "", ""
}

// lastWrite finds the instruction that filled a register, if only one can have.
func (p *proto) lastWrite(register uint8, pc int) (at int, ok bool) {
	const farthest = 1000
	if p.Code[pc].Op == bc.IterCall {
		return 0, false
	}
	at = math.MinInt
	for i := pc - 1; i >= max(0, pc-farthest); i-- {
		in := p.Code[i]
		target := i + 1 + int(in.D)
		if at < 0 && in.A == register && in.Op.Operands()&bc.WritesA != 0 {
			at = i
		} else if at >= 0 && in.Op.Operands()&bc.Forward != 0 && at < target && target <= pc {
			return 0, false
		}
	}
	return at, at >= 0
}
