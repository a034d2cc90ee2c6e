package sqlast

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sqlc-dev/meyer/ast"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// A cteScope is one WITH clause. As in SQLite, a CTE is looked at only if it is used.
type cteScope struct {
	outer       *cteScope
	scope       *scope
	definitions []*ast.CTE
	bound       []*CTE
}

// statement binds a SELECT. If it is a CTE's body, named is called as soon as
// the columns are known, so that later arms can refer to it.
func (b *binder) statement(n *ast.SelectStmt, outer *scope, named func(first *Select)) *Select {
	b.enter()
	defer b.leave()
	if n.With == nil {
		return b.compound(n, outer, named)
	}
	with := &cteScope{outer: b.ctes, scope: outer, definitions: n.With.CTEs, bound: make([]*CTE, len(n.With.CTEs))}
	for i, definition := range with.definitions {
		if with.find(definition.Name.Name) != i {
			refuse("duplicate WITH table name: %s", definition.Name.Name)
		}
	}
	b.ctes = with
	s := b.compound(n, outer, named)
	b.ctes = with.outer
	s.With = slices.DeleteFunc(with.bound, func(cte *CTE) bool { return cte == nil })
	return s
}

func (w *cteScope) find(name string) int {
	return slices.IndexFunc(w.definitions, func(d *ast.CTE) bool { return sameName(d.Name.Name, name) })
}

// cte returns the CTE of that name, or nil.
func (b *binder) cte(name string) *CTE {
	for with := b.ctes; with != nil; with = with.outer {
		i := with.find(name)
		if i < 0 {
			continue
		}
		if cte := with.bound[i]; cte != nil {
			if cte.Select == nil {
				refuse("circular reference: %s", name)
			}
			// Until its body is bound, a CTE has only the names of its columns.
			cte.Recursive = cte.Recursive || cte.Select.Simple() && cte.Select.Outputs[0].Expr == nil
			return cte
		}
		definition := with.definitions[i]
		cte := &CTE{Name: definition.Name.Name, Materialized: definition.Materialized == ast.MaterializedYes}
		with.bound[i] = cte
		using := b.ctes
		b.ctes = with
		body := b.statement(definition.Select, with.scope, func(first *Select) {
			cte.Select = &Select{Outputs: cteColumns(definition, first)}
		})
		b.ctes = using
		for i, column := range cte.Select.Outputs {
			body.Outputs[i].Name = column.Name
		}
		cte.Select = body
		return cte
	}
	return nil
}

func cteColumns(definition *ast.CTE, first *Select) []Output {
	columns := namesOnly(first.Outputs)
	if given := definition.Columns; given != nil {
		if len(given) != len(columns) {
			refuse("table %s has %d values for %d columns", definition.Name.Name, len(columns), len(given))
		}
		for i, name := range given {
			columns[i].Name = name.Name
		}
	}
	makeNamesUnique(columns)
	return columns
}

func namesOnly(outputs []Output) []Output {
	names := make([]Output, len(outputs))
	for i, output := range outputs {
		names[i].Name = output.Name
	}
	return names
}

// makeNamesUnique names a subquery's columns as SQLite does: a, a:1, a:2.
func makeNamesUnique(outputs []Output) {
	taken := make(map[string]bool, len(outputs))
	for i := range outputs {
		name := outputs[i].Name
		if sameName(name, "true") || sameName(name, "false") {
			name = "column" + strconv.Itoa(i+1)
		}
		for n := 1; taken[sitedb.FoldName(name)]; n++ {
			if stem := strings.TrimRight(name, "0123456789"); strings.HasSuffix(stem, ":") {
				name = stem[:len(stem)-1]
			}
			name += ":" + strconv.Itoa(n)
		}
		taken[sitedb.FoldName(name)] = true
		outputs[i].Name = name
	}
}

func (b *binder) compound(n *ast.SelectStmt, outer *scope, named func(*Select)) *Select {
	s := &Select{}
	var arms []*scope
	var last *ast.SelectQuery
	for i, core := range n.Cores {
		if last != nil && (last.OrderBy != nil || last.Limit != nil) {
			refuse("ORDER BY and LIMIT should come after the last %s, not before", n.Ops[i-1].Op)
		}
		arm := &scope{outer: outer, owner: &Select{}}
		if last, _ = core.(*ast.SelectQuery); last != nil {
			b.core(last, arm)
		} else {
			b.values(core.(*ast.ValuesClause), arm)
		}
		if i == 0 && named != nil {
			named(arm.owner)
		}
		if i > 0 {
			operator := n.Ops[i-1].Op
			if n.Ops[i-1].All {
				operator += " ALL"
			}
			if len(arm.owner.Outputs) != len(s.Arms[0].Outputs) {
				refuse("SELECTs to the left and right of %s do not have the same number of result columns", operator)
			}
			s.Operators = append(s.Operators, operator)
		}
		arms, s.Arms = append(arms, arm), append(s.Arms, arm.owner)
	}
	if len(arms) == 1 {
		s = s.Arms[0]
	} else {
		s.Outputs = namesOnly(s.Arms[0].Outputs)
	}
	if last != nil {
		for _, term := range last.OrderBy {
			s.OrderBy = append(s.OrderBy, b.resultOrder(term, arms))
		}
		if last.Limit != nil {
			s.Limit, s.Offset = b.expr(last.Limit.Count, &scope{}), b.expr(last.Limit.Offset, &scope{})
		}
	}
	return s
}

func (b *binder) values(n *ast.ValuesClause, sc *scope) {
	for i := range n.Rows[0] {
		sc.owner.Outputs = append(sc.owner.Outputs, Output{Name: "column" + strconv.Itoa(i+1)})
	}
	for _, row := range n.Rows {
		if len(row) != len(n.Rows[0]) {
			refuse("all VALUES must have the same number of terms")
		}
		sc.owner.Values = append(sc.owner.Values, b.exprs(row, sc))
	}
}

func (b *binder) core(n *ast.SelectQuery, sc *scope) {
	s := sc.owner
	s.Distinct = n.Distinct == ast.DistinctDistinct
	sc.windows = n.Windows
	conditions := b.from(n.From, sc)

	var results []result
	for _, column := range n.Columns {
		if star, ok := column.Expr.(*ast.Star); ok {
			for _, f := range sc.star(star.Table) {
				s.Outputs = append(s.Outputs, Output{Name: f.name, Expr: f.expr()})
				results = append(results, result{alias: f.name, expr: f.expr})
			}
			continue
		}
		output, r := Output{Expr: b.expr(column.Expr, sc)}, result{expr: b.rebinder(column.Expr, sc)}
		if column.Alias != nil {
			output.Name, r.alias = column.Alias.Name, column.Alias.Name
		} else {
			output.Name = b.defaultName(column.Expr, output.Expr)
		}
		s.Outputs, results = append(s.Outputs, output), append(results, r)
	}
	sc.results = results

	conditions()
	s.Where = conjuncts(b.expr(n.Where, sc))
	for _, term := range n.GroupBy {
		bare, collation := withoutCollate(term)
		var key *Expr
		if at := ordinal(bare, "GROUP", len(results)); at == 0 {
			key = b.expr(term, sc)
		} else if key = results[at-1].expr(); collation != "" {
			key = &Expr{Op: Collate, Text: collation, Args: []*Expr{key}}
		}
		s.GroupBy = append(s.GroupBy, key)
	}
	s.Having = b.expr(n.Having, sc)
	s.Aggregate = s.GroupBy != nil
	s.Own(func(e *Expr) bool {
		s.Aggregate = s.Aggregate || e.IsAggregate()
		return true
	})
}

// rebinder binds a result column afresh for each use of its alias, so that no
// two places share a subquery.
func (b *binder) rebinder(n ast.Expr, sc *scope) func() *Expr {
	ctes := b.ctes
	return func() *Expr {
		using, results := b.ctes, sc.results
		b.ctes, sc.results = ctes, nil
		defer func() { b.ctes, sc.results = using, results }()
		return b.expr(n, sc)
	}
}

func (b *binder) defaultName(n ast.Expr, e *Expr) string {
	bare := withoutParens(n)
	nested := b.depth > 1 // then a column keeps its name as written, even under COLLATE
	if nested {
		bare, _ = withoutCollate(n)
	}
	var written string
	switch bare := bare.(type) {
	case *ast.Ident:
		written = bare.Name
	case *ast.QualifiedRef:
		written = bare.Parts[len(bare.Parts)-1].Name
	default:
		return b.sql[n.Pos():n.End()]
	}
	if e.Op == Column && !nested {
		return e.Name()
	}
	return written
}

// resultOrder binds one term of the ORDER BY of a SELECT with these arms.
func (b *binder) resultOrder(term *ast.OrderingTerm, arms []*scope) Order {
	bare, collation := withoutCollate(term.Expr)
	order := Order{Collation: collation, Direction: direction(term), Output: ordinal(bare, "ORDER", len(arms[0].owner.Outputs))}
	b.query.Collated = b.query.Collated || collation != ""
	for _, arm := range arms {
		if name, ok := bare.(*ast.Ident); ok && order.Output == 0 {
			order.Output = 1 + arm.alias(name.Name)
		}
		if order.Output == 0 && len(arms) > 1 {
			order.Output = 1 + b.matchOutput(bare, arm)
		}
	}
	switch {
	case order.Output > 0:
		return order
	case len(arms) > 1:
		refuse("ORDER BY %s does not match any column in the result set", b.sql[bare.Pos():bare.End()])
	}
	return Order{Expr: b.expr(term.Expr, arms[0]), Direction: order.Direction}
}

// matchOutput finds the result column of arm that n spells, or -1. It is no
// error if n means nothing in this arm.
func (b *binder) matchOutput(n ast.Expr, arm *scope) (index int) {
	depth, ctes := b.depth, b.ctes
	defer func() {
		if r := recover(); r != nil {
			if _, ok := r.(refusal); !ok {
				panic(r)
			}
			index, b.depth, b.ctes = -1, depth, ctes
		}
	}()
	if !arm.owner.Simple() {
		return -1
	}
	wanted := b.expr(n, arm)
	return slices.IndexFunc(arm.owner.Outputs, func(o Output) bool {
		e := o.Expr
		for e.Op == Collate {
			e = e.Args[0]
		}
		return e.Equal(wanted)
	})
}

// ordinal returns the number of the result column that n names, or 0.
func ordinal(n ast.Expr, clause string, columns int) int {
	value, ok := smallInteger(n)
	if ok && (value < 1 || value > columns) {
		refuse("%s BY %d is out of range; it should be between 1 and %d", clause, value, columns)
	}
	return value
}

func smallInteger(n ast.Expr) (int, bool) {
	switch n := withoutParens(n).(type) {
	case *ast.Literal:
		digits, base := strings.ToLower(n.Value), 10
		if hex, ok := strings.CutPrefix(digits, "0x"); ok {
			digits, base = hex, 16
		}
		if value, err := strconv.ParseInt(digits, base, 32); n.Kind == ast.LitInteger && err == nil {
			return int(value), true
		}
	case *ast.UnaryExpr:
		if value, ok := smallInteger(n.X); n.Op == ast.OpPlus {
			return value, ok
		} else if n.Op == ast.OpMinus {
			return -value, ok
		}
	}
	return 0, false
}

func direction(term *ast.OrderingTerm) string {
	switch descending := term.Order == ast.SortDesc; {
	case descending && term.Nulls == ast.NullsFirst:
		return "DESC NULLS FIRST"
	case descending:
		return "DESC"
	case term.Nulls == ast.NullsLast:
		return "NULLS LAST"
	}
	return ""
}

func withoutParens(n ast.Expr) ast.Expr {
	for {
		inner, ok := n.(*ast.ParenExpr)
		if !ok {
			return n
		}
		n = inner.X
	}
}

// withoutCollate also returns the outermost collation, which is the one that counts.
func withoutCollate(n ast.Expr) (ast.Expr, string) {
	n = withoutParens(n)
	collate, ok := n.(*ast.CollateExpr)
	if !ok {
		return n, ""
	}
	bare, _ := withoutCollate(collate.X)
	return bare, strings.ToUpper(collate.Name.Name)
}

// useAlias binds a use, in the scope from, of the alias of one of sc's results.
func (b *binder) useAlias(sc *scope, index int, from *scope) *Expr {
	output := &sc.owner.Outputs[index]
	if from == sc || !output.Expr.Contains(func(e *Expr) bool { return e.IsAggregate() || e.Call.Over != nil }) {
		return sc.results[index].expr()
	}
	// Written out inside the subquery, the aggregate would become the subquery's.
	b.query.Entangled = true
	if output.label == "" {
		b.labels++
		output.label = fmt.Sprintf("_result%d", b.labels)
	}
	return Raw(output.label)
}
