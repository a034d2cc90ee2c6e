package compile

import (
	"math"

	"github.com/yuin/gopher-lua/ast"

	bc "github.com/sojourn-agents/sojourn/vm/internal/bytecode"
	"github.com/sojourn-agents/sojourn/vm/internal/numeral"
)

const noRegister = -1

func text(s string) bc.Constant    { return bc.Constant{Kind: bc.String, Text: s} }
func number(n float64) bc.Constant { return bc.Constant{Kind: bc.Number, Bits: math.Float64bits(n)} }

func constant(e ast.Expr) (bc.Constant, bool) {
	switch e := e.(type) {
	case *ast.NilExpr:
		return bc.Constant{}, true
	case *ast.TrueExpr:
		return bc.Constant{Kind: bc.True}, true
	case *ast.FalseExpr:
		return bc.Constant{Kind: bc.False}, true
	case *ast.StringExpr:
		return text(e.Value), true
	}
	return numberConstant(e)
}

func numberConstant(e ast.Expr) (bc.Constant, bool) {
	sign := 1.0
	if minus, ok := e.(*ast.UnaryMinusOpExpr); ok {
		sign, e = -1, minus.Expr
	}
	if literal, ok := e.(*ast.NumberExpr); ok {
		n, _ := numeral.Parse(literal.Value)
		return number(sign * n), true
	}
	return bc.Constant{}, false
}

func isMultiple(e ast.Expr) bool {
	switch e := e.(type) {
	case *ast.FuncCallExpr:
		return !e.AdjustRet
	case *ast.Comma3Expr:
		return !e.AdjustRet
	}
	return false
}

// ownVariable returns the local of this function that e names, if it does.
func (f *function) ownVariable(e ast.Expr) *variable {
	if name, ok := e.(*ast.IdentExpr); ok {
		if v := f.lookUp(name.Value); v != nil && v.owner == f {
			return v
		}
	}
	return nil
}

func (f *function) inRegister(e ast.Expr) (int, bool) {
	if v := f.ownVariable(e); v != nil && !v.boxed {
		return v.register, true
	}
	return 0, false
}

// push evaluates e into a new register.
func (f *function) push(e ast.Expr) int {
	register := f.reserve(1)
	f.expression(e, register)
	return register
}

// scratch returns spare if it is a temporary, and a new register otherwise.
func (f *function) scratch(spare int) int {
	if spare >= len(f.active) {
		return spare
	}
	return f.reserve(1)
}

// operand returns a register with the value of e: its own, or a scratch one.
func (f *function) operand(e ast.Expr, spare int) int {
	register, ok := f.inRegister(e)
	if !ok {
		register = f.scratch(spare)
		f.expression(e, register)
	}
	return register
}

// Lua reads a local when it is operated on, after the other operands have been evaluated
// and have perhaps assigned it. Locals in cells must seem to do the same.
type lateReads []struct{ to, cell int }

func (f *function) lateOperand(e ast.Expr, spare int, late *lateReads) int {
	if v := f.ownVariable(e); v != nil && v.boxed {
		to := f.scratch(spare)
		*late = append(*late, struct{ to, cell int }{to, v.register})
		return to
	}
	return f.operand(e, spare)
}

func (f *function) read(late lateReads) {
	for _, r := range late {
		f.op(bc.GetCell, r.to, r.cell, 0)
	}
}

func (f *function) operands(left, right ast.Expr, spare int) (l, r int) {
	var late lateReads
	if l = f.lateOperand(left, spare, &late); l == spare {
		spare = noRegister
	}
	r = f.operand(right, spare)
	f.read(late)
	return l, r
}

// named is expression, with a name for tracebacks if e is a function.
func (f *function) named(name string, e ast.Expr, to int) {
	if body, ok := e.(*ast.FunctionExpr); ok {
		f.closure(name, body, to)
	} else {
		f.expression(e, to)
	}
}

func (f *function) closure(name string, e *ast.FunctionExpr, to int) {
	f.at(e.Line())
	f.opD(bc.Closure, to, 0, 0, f.function(f, name, e))
}

// expression evaluates e into a reserved register. If that is a local's, it is written last.
func (f *function) expression(expr ast.Expr, to int) {
	f.descend()
	free := f.free
	f.at(expr.Line())
	if k, ok := constant(expr); ok {
		f.load(to, k)
	} else {
		f.compute(expr, to)
	}
	f.free = free
	f.ascend()
}

func (f *function) compute(expr ast.Expr, to int) {
	switch e := expr.(type) {
	case *ast.IdentExpr:
		f.readVariable(e.Value, to)
	case *ast.Comma3Expr:
		f.vararg(to, 1)
	case *ast.FunctionExpr:
		f.closure("", e, to)
	case *ast.AttrGetExpr:
		f.index(e, to)
	case *ast.FuncCallExpr:
		f.release(to)
		f.move(to, f.call(e, bc.Call, 1))
	case *ast.TableExpr:
		f.table(e, to)
	case *ast.ArithmeticOpExpr:
		f.arithmetic(e, to)
	case *ast.StringConcatOpExpr:
		f.concat(e, to)
	case *ast.UnaryMinusOpExpr:
		f.op(bc.Negate, to, f.operand(e.Expr, to), 0)
	case *ast.UnaryNotOpExpr:
		f.op(bc.Not, to, f.operand(e.Expr, to), 0)
	case *ast.UnaryLenOpExpr:
		f.op(bc.Length, to, f.operand(e.Expr, to), 0)
	case *ast.LogicalOpExpr:
		f.logical(e, to)
	case *ast.RelationalOpExpr:
		isTrue := f.comparison(e, true, to)
		f.load(to, bc.Constant{Kind: bc.False})
		done := f.jump()
		f.land(isTrue)
		f.load(to, bc.Constant{Kind: bc.True})
		f.land(done)
	}
}

// release gives back the newest temporary, so that a run of registers can start there.
func (f *function) release(register int) {
	if register == f.free-1 && register >= len(f.active) {
		f.free--
	}
}

func (f *function) index(e *ast.AttrGetExpr, to int) {
	if k, ok := constant(e.Key); ok {
		table := f.operand(e.Object, to)
		f.at(e.Key.Line())
		f.opK(bc.GetField, to, table, 0, k)
		return
	}
	table, key := f.operands(e.Object, e.Key, to)
	f.op(bc.GetTable, to, table, key)
}

var arithmeticOps = map[string]bc.Op{"+": bc.Add, "-": bc.Sub, "*": bc.Mul, "/": bc.Div, "%": bc.Mod, "^": bc.Pow}

func (f *function) arithmetic(e *ast.ArithmeticOpExpr, to int) {
	op := arithmeticOps[e.Operator]
	withConstant := op - bc.Add + bc.AddK
	if k, ok := numberConstant(e.Rhs); ok {
		f.opK(withConstant, to, f.operand(e.Lhs, to), 0, k)
	} else if k, ok := numberConstant(e.Lhs); ok {
		f.opK(withConstant, to, f.operand(e.Rhs, to), 1, k)
	} else {
		l, r := f.operands(e.Lhs, e.Rhs, to)
		f.op(op, to, l, r)
	}
}

func (f *function) concat(e *ast.StringConcatOpExpr, to int) {
	f.release(to)
	first := f.push(e.Lhs)
	rest := e.Rhs
	for {
		next, ok := rest.(*ast.StringConcatOpExpr)
		if !ok {
			break
		}
		f.push(next.Lhs)
		rest = next.Rhs
	}
	f.push(rest)
	f.op(bc.Concat, to, first, f.free-first)
}

func (f *function) logical(e *ast.LogicalOpExpr, to int) {
	result := f.scratch(to)
	var done []int
	if both, ok := e.Lhs.(*ast.LogicalOpExpr); ok && both.Operator == "and" && e.Operator == "or" {
		// In "a and b or c", the value of a is never the result.
		otherwise := f.branch(both.Lhs, false, nil)
		f.expression(both.Rhs, result)
		done = append(done, f.op(bc.Test, result, 0, 1))
		f.land(otherwise...)
	} else {
		f.expression(e.Lhs, result)
		done = append(done, f.op(bc.Test, result, 0, flag(e.Operator == "or")))
	}
	f.expression(e.Rhs, result)
	f.land(done...)
	f.move(to, result)
}

func flag(on bool) int {
	if on {
		return 1
	}
	return 0
}

// branch adds to jumps those that are taken when the truth of expr is when.
func (f *function) branch(expr ast.Expr, when bool, jumps []int) []int {
	f.descend()
	free := f.free
	switch e := expr.(type) {
	case *ast.UnaryNotOpExpr:
		jumps = f.branch(e.Expr, !when, jumps)
	case *ast.RelationalOpExpr:
		jumps = append(jumps, f.comparison(e, when, noRegister))
	case *ast.LogicalOpExpr:
		if decisive := e.Operator == "or"; decisive == when {
			jumps = f.branch(e.Rhs, when, f.branch(e.Lhs, when, jumps))
		} else {
			decided := f.branch(e.Lhs, decisive, nil)
			jumps = f.branch(e.Rhs, when, jumps)
			f.land(decided...)
		}
	default:
		if k, ok := constant(e); !ok {
			jumps = append(jumps, f.op(bc.Test, f.operand(e, noRegister), 0, flag(when)))
		} else if (k.Kind > bc.False) == when {
			jumps = append(jumps, f.jump())
		}
	}
	f.free = free
	f.ascend()
	return jumps
}

var comparisons = map[string]struct {
	registers, constantRight, constantLeft bc.Op
	swapped                                bool
}{
	"==": {bc.Eq, bc.EqK, bc.EqK, false},
	"~=": {bc.Eq, bc.EqK, bc.EqK, false},
	"<":  {bc.Lt, bc.LtK, bc.GtK, false},
	"<=": {bc.Le, bc.LeK, bc.GeK, false},
	">":  {bc.Lt, bc.GtK, bc.LtK, true},
	">=": {bc.Le, bc.GeK, bc.LeK, true},
}

// comparison returns a jump that is taken when the result of e is when.
func (f *function) comparison(e *ast.RelationalOpExpr, when bool, spare int) int {
	f.at(e.Line())
	ops, sense := comparisons[e.Operator], flag(when != (e.Operator == "~="))
	literal := numberConstant
	if ops.registers == bc.Eq {
		literal = constant
	}
	if k, ok := literal(e.Rhs); ok {
		return f.opK(ops.constantRight, f.operand(e.Lhs, spare), 0, sense, k)
	}
	if k, ok := literal(e.Lhs); ok {
		return f.opK(ops.constantLeft, f.operand(e.Rhs, spare), 0, sense, k)
	}
	l, r := f.operands(e.Lhs, e.Rhs, spare)
	if ops.swapped {
		l, r = r, l
	}
	return f.op(ops.registers, l, r, sense)
}

// call leaves the results in new registers, of which it returns the first.
func (f *function) call(e *ast.FuncCallExpr, op bc.Op, results int) int {
	base := f.reserve(1)
	if e.Receiver != nil {
		receiver := f.operand(e.Receiver, base)
		f.reserve(1)
		f.opK(bc.Self, base, receiver, 0, text(e.Method))
	} else {
		f.noteRequire(e)
		f.expression(e.Func, base)
	}
	line := f.line
	args := f.list(e.Args)
	if args != bc.Many {
		args = f.free - base - 1
	}
	f.at(line)
	f.op(op, base, args, results)
	f.keep(base, results)
	return base
}

// keep leaves count registers reserved from first. Many keeps one, so that first is in the frame.
func (f *function) keep(first, count int) {
	if count == bc.Many {
		count = 1
	}
	f.free = first
	f.reserve(count)
}

// noteRequire records the module of require("name") and of pcall(require, "name").
func (f *function) noteRequire(e *ast.FuncCallExpr) {
	isNamed := func(e ast.Expr, name string) bool {
		ident, ok := e.(*ast.IdentExpr)
		return ok && ident.Value == name
	}
	callee, args := e.Func, e.Args
	if isNamed(callee, "pcall") && len(args) > 0 {
		callee, args = args[0], args[1:]
	}
	if !isNamed(callee, "require") || len(args) == 0 {
		return
	}
	if module, ok := args[0].(*ast.StringExpr); ok && !f.required[module.Value] {
		f.required[module.Value] = true
		f.chunk.Requires = append(f.chunk.Requires, module.Value)
	}
}

func (f *function) vararg(to, count int) {
	if !f.Vararg {
		f.fail("cannot use '...' outside a vararg function near '...'")
	}
	f.usesVararg = true
	f.op(bc.Vararg, to, 0, count)
}

// multiple pushes count values of a call or of "...".
func (f *function) multiple(e ast.Expr, count int) {
	f.at(e.Line())
	if call, ok := e.(*ast.FuncCallExpr); ok {
		f.call(call, bc.Call, count)
		return
	}
	first := f.reserve(1)
	f.vararg(first, count)
	f.keep(first, count)
}

// list pushes all the values of exprs, and returns their count or Many.
func (f *function) list(exprs []ast.Expr) int {
	for i, e := range exprs {
		if i == len(exprs)-1 && isMultiple(e) {
			f.multiple(e, bc.Many)
			return bc.Many
		}
		f.push(e)
	}
	return len(exprs)
}

// adjusted pushes exactly count values, and returns the first one's register.
func (f *function) adjusted(exprs []ast.Expr, count int) int {
	if count > bc.MaxRegisters {
		f.fail("function at line %d has more than %d local variables", f.Line, maxLocals)
	}
	first := f.free
	for i, e := range exprs {
		if i == len(exprs)-1 && isMultiple(e) {
			f.multiple(e, max(0, count-i))
		} else {
			f.push(e)
		}
	}
	for f.free < first+count {
		f.load(f.reserve(1), bc.Constant{})
	}
	f.free = first + count
	return first
}
