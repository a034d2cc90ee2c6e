// Package compile turns Lua source into bytecode, with gopher-lua's parser.
package compile

import (
	"fmt"
	"slices"

	"github.com/yuin/gopher-lua/ast"

	bc "github.com/sojourn-agents/sojourn/vm/internal/bytecode"
)

// Options adjusts a compilation.
type Options struct {
	Nesting int
	// Console makes the outermost locals global, so that they outlive the chunk.
	Console bool
}

const maxLocals = 200

// Source compiles a chunk. Its errors are of type *Error.
func Source(name, source string, options Options) (chunk *bc.Chunk, err error) {
	block, err := parseSource(name, source, options.Nesting)
	if err != nil {
		return nil, err
	}
	if options.Console {
		globalize(block)
	}
	defer func() {
		switch fault := recover().(type) {
		case nil:
		case *Error:
			chunk, err = nil, fault
		default:
			panic(fault)
		}
	}()
	// How a variable is used is only known at the end of its scope. The first pass finds
	// out, and a second is needed if it guessed wrong.
	first := newCompiler(name, options, nil)
	first.main(block)
	if !slices.ContainsFunc(first.variables, (*variable).needsSetUp) {
		return first.chunk, nil
	}
	second := newCompiler(name, options, first.variables)
	second.main(block)
	return second.chunk, nil
}

func globalize(block []ast.Stmt) {
	for i, stmt := range block {
		if local, ok := stmt.(*ast.LocalAssignStmt); ok {
			assign := &ast.AssignStmt{Rhs: local.Exprs}
			assign.SetLine(local.Line())
			for _, name := range local.Names {
				assign.Lhs = append(assign.Lhs, &ast.IdentExpr{Value: name})
			}
			block[i] = assign
		}
	}
}

type compiler struct {
	Options
	chunk     *bc.Chunk
	constants map[bc.Constant]int32
	records   map[string]int32
	required  map[string]bool
	variables []*variable // in order of declaration
	learned   []*variable // the same from the first pass
	depth     int
}

func newCompiler(name string, options Options, learned []*variable) *compiler {
	return &compiler{
		Options:   options,
		chunk:     &bc.Chunk{Name: name},
		constants: map[bc.Constant]int32{},
		records:   map[string]int32{},
		required:  map[string]bool{},
		learned:   learned,
	}
}

func (c *compiler) main(block []ast.Stmt) {
	c.function(nil, "", &ast.FunctionExpr{ParList: &ast.ParList{HasVargs: true}, Stmts: block})
}

type variable struct {
	name     string
	owner    *function
	register int
	debug    int // index in owner.Locals
	boxed    bool

	used, captured, assigned bool
	implicit                 bool // Lua 5.1's arg
}

func (v *variable) needsSetUp() bool { return v.captured && v.assigned || v.implicit && v.used }

// A function is the state of compiling one.
type function struct {
	*compiler
	*bc.Function
	parent     *function
	active     []*variable // variable n is in register n
	upvalues   []*variable
	arg        *variable // declared only to learn whether it is used
	scope      *scope
	free       int // the first unused register
	line       int
	usesVararg bool
}

func (c *compiler) function(parent *function, name string, e *ast.FunctionExpr) int32 {
	f := &function{compiler: c, parent: parent, line: e.Line()}
	f.Function = &bc.Function{Name: name, Line: int32(e.Line()), Vararg: e.ParList.HasVargs, Registers: 2}
	index := int32(len(c.chunk.Functions))
	c.chunk.Functions = append(c.chunk.Functions, f.Function)

	f.enter(false)
	f.reserve(len(e.ParList.Names))
	f.declare(e.ParList.Names...)
	f.Params = uint8(f.free)
	if f.Vararg && parent != nil {
		f.declareArg()
	}
	f.statements(e.Stmts, true)
	f.at(e.LastLine())
	f.emit(bc.Instruction{Op: bc.Return})
	f.leave()
	return index
}

// declareArg provides the table arg of Lua 5.0 to the functions that mention it.
func (f *function) declareArg() {
	var learned *variable
	if f.learned != nil {
		learned = f.learned[len(f.variables)]
	}
	switch {
	case learned == nil || !learned.used:
		f.variables = append(f.variables, &variable{name: "arg", owner: f, implicit: true})
		f.arg = f.variables[len(f.variables)-1]
		return
	case learned.owner.usesVararg:
		f.load(f.reserve(1), bc.Constant{})
	default:
		f.op(bc.ArgTable, f.reserve(1), 0, 0)
	}
	f.declare("arg")
}

func (f *function) fail(format string, args ...any) {
	panic(&Error{Name: f.chunk.Name, Line: f.line, Message: fmt.Sprintf(format, args...)})
}

func (f *function) at(line int) {
	if line > 0 {
		f.line = line
	}
}

func (f *function) descend() {
	if f.depth++; f.depth > f.Nesting*chainFactor {
		f.fail("%s", tooDeep(f.Nesting))
	}
}

func (f *function) ascend() { f.depth-- }

// reserve takes n registers and returns the first. A register must stay reserved from the
// instruction that writes it through the last that reads it: snapshots keep no others.
func (f *function) reserve(n int) int {
	first := f.free
	if f.free += n; f.free > bc.MaxRegisters {
		f.fail("function or expression too complex")
	}
	f.Registers = max(f.Registers, uint8(f.free))
	return first
}

func (f *function) emit(in bc.Instruction) int {
	in.Live, in.Line = uint8(f.free), int32(f.line)
	f.Code = append(f.Code, in)
	return len(f.Code) - 1
}

func (f *function) op(op bc.Op, a, b, c int) int {
	return f.emit(bc.Instruction{Op: op, A: uint8(a), B: uint8(b), C: uint8(c)})
}

func (f *function) opD(op bc.Op, a, b, c int, d int32) {
	pc := f.op(op, a, b, c)
	f.Code[pc].D = d
}

func (f *function) opK(op bc.Op, a, b, c int, k bc.Constant) int {
	index, ok := f.constants[k]
	if !ok {
		index = int32(len(f.chunk.Constants))
		f.constants[k] = index
		f.chunk.Constants = append(f.chunk.Constants, k)
	}
	pc := f.op(op, a, b, c)
	f.Code[pc].K = index
	return pc
}

func (f *function) load(register int, k bc.Constant) { f.opK(bc.Load, register, 0, 0, k) }

func (f *function) move(to, from int) {
	if to != from {
		f.op(bc.Move, to, from, 0)
	}
}

func (f *function) jump() int { return f.op(bc.Jump, 0, 0, 0) }

// land points forward jumps at the next instruction.
func (f *function) land(jumps ...int) {
	for _, pc := range jumps {
		f.Code[pc].D = int32(len(f.Code) - pc - 1)
	}
}

// back is the distance from the next instruction to an earlier one.
func (f *function) back(target int) int32 { return int32(target - len(f.Code) - 1) }
