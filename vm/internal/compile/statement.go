package compile

import (
	"slices"

	"github.com/yuin/gopher-lua/ast"

	bc "github.com/sojourn-agents/sojourn/vm/internal/bytecode"
)

func (f *function) block(stmts []ast.Stmt) {
	f.enter(false)
	f.statements(stmts, true)
	f.leave()
}

// statements compiles a block's contents; closed says that nothing follows them in its scope.
func (f *function) statements(stmts []ast.Stmt, closed bool) {
	lastWork := -1
	for i, stmt := range stmts {
		if label, ok := stmt.(*ast.LabelStmt); ok {
			f.at(label.Line())
			f.announceLabel(label.Name)
		} else {
			lastWork = i
		}
	}
	for i, stmt := range stmts {
		f.at(stmt.Line())
		if label, ok := stmt.(*ast.LabelStmt); ok {
			f.placeLabel(label.Name, closed && i > lastWork)
		} else {
			f.statement(stmt)
		}
		f.free = len(f.active)
	}
}

func (f *function) statement(stmt ast.Stmt) {
	switch s := stmt.(type) {
	case *ast.LocalAssignStmt:
		f.local(s)
	case *ast.AssignStmt:
		if len(s.Lhs) == 1 && len(s.Rhs) == 1 {
			f.assign(s.Lhs[0], s.Rhs[0])
		} else {
			f.assignMany(s.Lhs, s.Rhs)
		}
	case *ast.FuncDefStmt:
		f.define(s)
	case *ast.FuncCallStmt:
		call := s.Expr.(*ast.FuncCallExpr)
		if call.AdjustRet {
			f.fail("syntax error: an expression in parentheses is not a statement")
		}
		f.call(call, bc.Call, 0)
	case *ast.DoBlockStmt:
		f.block(s.Stmts)
	case *ast.IfStmt:
		f.conditional(s)
	case *ast.WhileStmt:
		f.while(s)
	case *ast.RepeatStmt:
		f.repeat(s)
	case *ast.NumberForStmt:
		f.numericFor(s)
	case *ast.GenericForStmt:
		f.genericFor(s)
	case *ast.ReturnStmt:
		f.returns(s.Exprs)
	case *ast.BreakStmt:
		f.breakLoop()
	case *ast.GotoStmt:
		f.goTo(s.Label)
	}
}

func (f *function) local(s *ast.LocalAssignStmt) {
	// The parser tells "local function f" from "local f = function" by this alone.
	if s.LastLine() != 0 {
		name, register := s.Names[0], f.reserve(1)
		boxed := f.nextIsBoxed()
		if boxed {
			f.load(register, bc.Constant{})
			register = f.reserve(1)
		}
		f.declare(name)
		f.closure(name, s.Exprs[0].(*ast.FunctionExpr), register)
		if boxed {
			f.writeVariable(name, register)
		}
		return
	}
	if len(s.Names) == 1 && len(s.Exprs) == 1 {
		f.named(s.Names[0], s.Exprs[0], f.reserve(1))
	} else {
		f.adjusted(s.Exprs, len(s.Names))
	}
	f.declare(s.Names...)
}

func (f *function) define(s *ast.FuncDefStmt) {
	if s.Name.Func != nil {
		f.assign(s.Name.Func, s.Func)
		return
	}
	method := *s.Func
	method.ParList = &ast.ParList{
		HasVargs: s.Func.ParList.HasVargs,
		Names:    append([]string{"self"}, s.Func.ParList.Names...),
	}
	f.assign(&ast.AttrGetExpr{Object: s.Name.Receiver, Key: &ast.StringExpr{Value: s.Name.Method}}, &method)
}

// A place is the left side of an assignment, with its table and key evaluated.
type place struct {
	name       string
	table, key int
	constant   *bc.Constant // the key, if it is one
}

func (f *function) store(p place, from int) {
	switch {
	case p.name != "":
		f.writeVariable(p.name, from)
	case p.constant != nil:
		f.opK(bc.SetField, from, p.table, 0, *p.constant)
	default:
		f.op(bc.SetTable, from, p.table, p.key)
	}
}

func (f *function) field(table int, key ast.Expr, evaluate func(ast.Expr) int) place {
	p := place{table: table}
	if k, ok := constant(key); ok {
		p.constant = &k
	} else {
		p.key = evaluate(key)
	}
	return p
}

func (f *function) assign(target, value ast.Expr) {
	line := f.line
	var p place
	var late lateReads
	switch t := target.(type) {
	case *ast.IdentExpr:
		if v := f.ownVariable(t); v != nil && !v.boxed {
			v.assigned = true
			f.named(t.Value, value, v.register)
			return
		}
		p.name = t.Value
	case *ast.AttrGetExpr:
		evaluate := func(e ast.Expr) int { return f.lateOperand(e, noRegister, &late) }
		p = f.field(evaluate(t.Object), t.Key, evaluate)
	}
	from, ok := f.inRegister(value)
	if !ok {
		from = f.reserve(1)
		f.named(nameOf(target), value, from)
	}
	f.read(late)
	f.at(line)
	f.store(p, from)
}

func nameOf(target ast.Expr) string {
	switch t := target.(type) {
	case *ast.IdentExpr:
		return t.Value
	case *ast.AttrGetExpr:
		return nameOf(t.Key)
	case *ast.StringExpr:
		return t.Value
	}
	return ""
}

func (f *function) assignMany(targets, values []ast.Expr) {
	if len(targets) > bc.MaxRegisters {
		f.fail("function or expression too complex")
	}
	line := f.line
	var late lateReads
	// The stores go from right to left, so a variable that a later target assigns is copied.
	later := targets
	evaluate := func(e ast.Expr) int {
		if name, ok := e.(*ast.IdentExpr); ok && slices.ContainsFunc(later, func(target ast.Expr) bool {
			other, ok := target.(*ast.IdentExpr)
			return ok && other.Value == name.Value
		}) {
			return f.push(e)
		}
		return f.lateOperand(e, noRegister, &late)
	}
	places := make([]place, len(targets))
	for i, target := range targets {
		later = targets[i+1:]
		if field, ok := target.(*ast.AttrGetExpr); ok {
			places[i] = f.field(evaluate(field.Object), field.Key, evaluate)
		} else {
			places[i].name = nameOf(target)
		}
	}
	first := f.adjusted(values, len(targets))
	f.read(late)
	f.at(line)
	for i, p := range slices.Backward(places) {
		f.store(p, first+i)
	}
}

func (f *function) conditional(s *ast.IfStmt) {
	var done []int
	for {
		otherwise := f.branch(s.Condition, false, nil)
		f.block(s.Then)
		if len(s.Else) > 0 {
			done = append(done, f.jump())
		}
		f.land(otherwise...)
		if len(s.Else) == 1 {
			if next, ok := s.Else[0].(*ast.IfStmt); ok {
				s = next
				continue
			}
		}
		f.block(s.Else)
		f.land(done...)
		return
	}
}

func (f *function) while(s *ast.WhileStmt) {
	f.enter(true)
	start := len(f.Code)
	f.scope.breaks = f.branch(s.Condition, false, nil)
	f.block(s.Stmts)
	f.opD(bc.Loop, 0, 0, 0, f.back(start))
	f.leave()
}

func (f *function) repeat(s *ast.RepeatStmt) {
	f.enter(true)
	start := len(f.Code)
	f.statements(s.Stmts, false)
	done := f.branch(s.Condition, true, nil)
	f.opD(bc.Loop, 0, 0, 0, f.back(start))
	f.land(done...)
	f.leave()
}

func (f *function) numericFor(s *ast.NumberForStmt) {
	f.enter(true)
	base := f.push(s.Init)
	f.push(s.Limit)
	if s.Step != nil {
		f.push(s.Step)
	} else {
		f.load(f.reserve(1), number(1))
	}
	f.declare("(for index)", "(for limit)", "(for step)")
	f.at(s.Line())
	prepare := f.op(bc.ForPrep, base, 0, 0)
	f.loopBody(s.Stmts, s.Name)
	f.at(s.Line())
	f.opD(bc.ForLoop, base, 0, 0, f.back(prepare+1))
	f.land(prepare)
	f.leave()
}

func (f *function) genericFor(s *ast.GenericForStmt) {
	f.enter(true)
	base := f.adjusted(s.Exprs, 3)
	f.declare("(for generator)", "(for state)", "(for control)")
	start := f.jump()
	f.loopBody(s.Stmts, s.Names...)
	f.land(start)
	f.at(s.Exprs[0].Line())
	f.opD(bc.IterCall, base, 0, len(s.Names), f.back(start+1))
	f.reserve(len(s.Names))
	f.opD(bc.IterLoop, base, 0, 0, f.back(start+1))
	f.reserve(max(0, 3-len(s.Names))) // room for the call
	f.leave()
}

func (f *function) loopBody(stmts []ast.Stmt, names ...string) {
	f.enter(false)
	f.reserve(len(names))
	f.declare(names...)
	f.statements(stmts, true)
	f.leave()
}

func (f *function) returns(values []ast.Expr) {
	if len(values) == 1 {
		if call, ok := values[0].(*ast.FuncCallExpr); ok && !call.AdjustRet {
			f.op(bc.Return, f.call(call, bc.TailCall, bc.Many), bc.Many, 0)
			return
		}
		if !isMultiple(values[0]) {
			f.op(bc.Return, f.operand(values[0], noRegister), 1, 0)
			return
		}
	}
	first := 0
	if len(values) > 0 {
		first = f.free
	}
	f.op(bc.Return, first, f.list(values), 0)
}
