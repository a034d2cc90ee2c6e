package sqlast

import (
	"slices"
	"strings"

	"github.com/sqlc-dev/meyer/ast"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

func (b *binder) exprs(list []ast.Expr, sc *scope) (bound []*Expr) {
	for _, n := range list {
		if n != nil {
			bound = append(bound, b.expr(n, sc))
		}
	}
	return bound
}

func (b *binder) expr(n ast.Expr, sc *scope) *Expr {
	if n == nil {
		return nil
	}
	b.enter()
	defer b.leave()
	node := func(op Op, text string, operands ...ast.Expr) *Expr {
		return &Expr{Op: op, Text: text, Args: b.exprs(operands, sc)}
	}
	switch n := withoutParens(n).(type) {
	case *ast.Ident:
		return b.column("", n, sc)
	case *ast.QualifiedRef:
		last := len(n.Parts) - 1
		return b.column(n.Parts[last-1].Name, n.Parts[last], sc)
	case *ast.Literal:
		return literal(n)
	case *ast.BindParam:
		if n.Number < 1 || n.Number > sitedb.MaxParams {
			refuse("variable number must be between ?1 and ?%d", sitedb.MaxParams)
		}
		return &Expr{Op: Param, Index: n.Number}
	case *ast.UnaryExpr:
		return node(Prefix, n.Op.String(), n.X)
	case *ast.BinaryExpr:
		return node(Infix, n.Op.String(), n.X, n.Y)
	case *ast.LikeExpr:
		return node(Infix, negated(n.Not, strings.ToUpper(n.Op.Name)), n.X, n.Y, n.Escape)
	case *ast.IsExpr:
		return node(Infix, is(n.Not != n.Distinct), n.X, n.Y)
	case *ast.NullCheckExpr:
		return Binary(b.expr(n.X, sc), is(n.Test != ast.TestIsNull), Raw("NULL"))
	case *ast.BetweenExpr:
		return node(Between, negated(n.Not, "BETWEEN"), n.X, n.Lo, n.Hi)
	case *ast.InExpr:
		e := node(In, negated(n.Not, "IN"), append([]ast.Expr{n.X}, n.List...)...)
		e.Select = b.inSubquery(n, sc)
		if len(e.Args) == 2 && e.Args[1].Op == Subquery { // as SQLite reads IN ((SELECT ...))
			e.Args, e.Select = e.Args[:1], e.Args[1].Select
		}
		return e
	case *ast.CaseExpr:
		e := node(Case, "", n.Operand)
		for _, when := range n.Whens {
			e.Args = append(e.Args, b.expr(when.When, sc), b.expr(when.Then, sc))
		}
		otherwise := Raw("NULL")
		if n.Else != nil {
			otherwise = b.expr(n.Else, sc)
		}
		e.Args = append(e.Args, otherwise)
		return e
	case *ast.CastExpr:
		// Only the affinity of the type matters.
		affinity := sitedb.AffinityNumeric
		if n.Type != nil && n.Type.Name != "" {
			affinity = sitedb.AffinityOf(n.Type.Name)
		}
		return node(Cast, affinity.String(), n.X)
	case *ast.CollateExpr:
		return node(Collate, strings.ToUpper(n.Name.Name), n.X)
	case *ast.FuncCall:
		return b.call(n, sc)
	case *ast.ExistsExpr:
		return &Expr{Op: Exists, Select: b.statement(n.Select, sc, nil)}
	case *ast.SubqueryExpr:
		return &Expr{Op: Subquery, Select: b.statement(n.Select, sc, nil)}
	case *ast.VectorExpr:
		return node(Vector, "", n.List...)
	}
	refuse("%s cannot be used in a query", b.sql[n.Pos():n.End()])
	return nil
}

func negated(not bool, operator string) string {
	if not {
		return "NOT " + operator
	}
	return operator
}

func is(not bool) string {
	if not {
		return "IS NOT"
	}
	return "IS"
}

func literal(n *ast.Literal) *Expr {
	switch n.Kind {
	case ast.LitNull:
		return Raw("NULL")
	case ast.LitCurrentDate:
		return withNow(Apply("date"))
	case ast.LitCurrentTime:
		return withNow(Apply("time"))
	case ast.LitCurrentTimestamp:
		return withNow(Apply("datetime"))
	}
	return Raw(n.Raw)
}

func (b *binder) inSubquery(n *ast.InExpr, sc *scope) *Select {
	switch {
	case n.Select != nil:
		return b.statement(n.Select, sc, nil)
	case n.Table == nil:
		return nil
	}
	return b.statement(&ast.SelectStmt{Cores: []ast.SelectCore{&ast.SelectQuery{
		Columns: []*ast.ResultColumn{{Expr: &ast.Star{}}},
		From:    []*ast.TableRef{{Name: n.Table, Args: n.Args, HasArgs: n.HasArgs}},
	}}}, sc, nil)
}

func (b *binder) call(n *ast.FuncCall, sc *scope) *Expr {
	e := Apply(sitedb.FoldName(n.Name.Name), b.exprs(n.Args, sc)...)
	e.Call = Call{Distinct: n.Distinct, Filter: b.expr(n.Filter, sc), OrderBy: b.order(n.OrderBy, sc)}
	if n.Over != nil {
		e.Call.Over = b.window(n.Over, sc.windows, sc)
	}
	if e.IsAggregate() && sc.outer != nil {
		read := e.Sources()
		own := func(s *Source) bool { return sc.owner != nil && slices.Contains(sc.owner.From, s) }
		b.query.Entangled = b.query.Entangled || read != nil && !slices.ContainsFunc(read, own)
	}
	return withNow(e)
}

func (b *binder) order(terms []*ast.OrderingTerm, sc *scope) (order []Order) {
	for _, term := range terms {
		order = append(order, Order{Expr: b.expr(term.Expr, sc), Direction: direction(term)})
	}
	return order
}

// window writes out a window, which may build on one of those named.
func (b *binder) window(n *ast.WindowDef, named []*ast.WindowDef, sc *scope) *Window {
	w := &Window{}
	if n.Base != nil {
		at := slices.IndexFunc(named, func(d *ast.WindowDef) bool { return sameName(d.Name.Name, n.Base.Name) })
		if at < 0 {
			refuse("no such window: %s", n.Base.Name)
		}
		w = b.window(named[at], named[:at], sc)
		if !n.NameOnly && (n.Partition != nil || n.OrderBy != nil && w.OrderBy != nil || w.Unit != "") {
			refuse("cannot override the PARTITION BY, ORDER BY or frame of window %s", n.Base.Name)
		}
	}
	w.Partition = append(w.Partition, b.exprs(n.Partition, sc)...)
	w.OrderBy = append(w.OrderBy, b.order(n.OrderBy, sc)...)
	if n.Frame != ast.FrameNone {
		w.Unit = frameUnits[n.Frame]
		w.Start, w.End, w.Exclude = b.bound(n.StartBound), b.bound(n.EndBound), frameExclusions[n.Exclude]
	}
	return w
}

func (b *binder) bound(n *ast.FrameBound) Bound {
	if n == nil {
		return Bound{Text: frameBounds[ast.BoundCurrentRow]}
	}
	return Bound{Offset: b.expr(n.Expr, &scope{}), Text: frameBounds[n.Type]}
}

var (
	frameUnits      = [...]string{ast.FrameRange: "RANGE", ast.FrameRows: "ROWS", ast.FrameGroups: "GROUPS"}
	frameExclusions = [...]string{ast.ExcludeCurrentRow: "CURRENT ROW", ast.ExcludeGroup: "GROUP", ast.ExcludeTies: "TIES"}
	frameBounds     = [...]string{
		ast.BoundUnboundedPreceding: "UNBOUNDED PRECEDING", ast.BoundPreceding: "PRECEDING", ast.BoundCurrentRow: "CURRENT ROW",
		ast.BoundFollowing: "FOLLOWING", ast.BoundUnboundedFollowing: "UNBOUNDED FOLLOWING",
	}
)
