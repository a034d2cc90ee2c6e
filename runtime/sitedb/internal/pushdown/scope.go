package pushdown

import (
	"fmt"
	"slices"

	"github.com/sqlc-dev/meyer/ast"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/sqltext"
)

// scope resolves the names and parameters of one statement.
type scope struct {
	sources []source
	params  []Constant
	mayFail bool // the statement can be run another way if the server raises an error
}

// source is a table in FROM.
type source struct {
	alias string             // folded
	names map[string]meaning // by folded name
}

// meaning is what a name stands for: a column, a constant, or if neither, an alias.
type meaning struct {
	source   int
	table    string
	column   *Column
	constant *ast.CastExpr
}

func (s *scope) resolve(n ast.Node) meaning {
	name := nameOf(n)
	for _, from := range s.sources {
		if ref, ok := n.(*ast.QualifiedRef); ok && sqltext.Fold(ref.Parts[len(ref.Parts)-2].Name) != from.alias {
			continue
		}
		if m, found := from.names[name]; found {
			return m
		}
	}
	return meaning{}
}

// nameOf returns the folded name of the column or alias that n is, or "".
func nameOf(n ast.Node) string {
	switch n := n.(type) {
	case *ast.Ident:
		return sqltext.Fold(n.Name)
	case *ast.QualifiedRef:
		return sqltext.Fold(n.Parts[len(n.Parts)-1].Name)
	}
	return ""
}

func soleQuery(statement ast.Stmt) *ast.SelectQuery {
	s, ok := statement.(*ast.SelectStmt)
	if !ok || s.With != nil || len(s.Cores) != 1 {
		return nil
	}
	query, ok := s.Cores[0].(*ast.SelectQuery)
	if !ok || len(query.From) == 0 {
		return nil
	}
	return query
}

// enter brings a query's tables into scope, and returns its FROM for PostgreSQL.
// It returns "" if the query reads anything else, or joins in a way that differs.
func (s *scope) enter(query *ast.SelectQuery, site Site) (from string) {
	plain := true
	ast.Walk(query, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.SelectStmt:
			plain = plain && slices.ContainsFunc(query.From, func(ref *ast.TableRef) bool { return ref.Select == n })
		case *ast.InExpr:
			plain = plain && n.Table == nil
		}
		return plain
	})
	for i, ref := range query.From {
		var join ast.JoinType
		if ref.Join != nil {
			join = ref.Join.Type
		}
		if !plain || join&(ast.JoinNatural|ast.JoinRight) != 0 || ref.Using != nil {
			return ""
		}
		var alias string
		if len(query.From) > 1 {
			alias = fmt.Sprint("t", i)
		}
		outer := join&ast.JoinLeft != 0
		native := s.addSource(ref, alias, outer, site)
		on := "true"
		if ref.On != nil {
			on = s.condition(ref.On)
		}
		switch {
		case native == "" || on == "":
			return ""
		case i == 0:
			from = native + " " + alias
		case outer:
			from += fmt.Sprintf(" LEFT JOIN %s %s ON %s", native, alias, on)
		default:
			from += fmt.Sprintf(" JOIN %s %s ON %s", native, alias, on)
		}
	}
	return from
}

// addSource takes a table, or a subquery that only picks its columns and adds
// constants. It returns the table's name on the server, or "".
func (s *scope) addSource(ref *ast.TableRef, alias string, optional bool, site Site) string {
	inner, wrapper := ref, (*ast.SelectQuery)(nil)
	if ref.Select != nil {
		w := soleQuery(ref.Select)
		if w == nil || len(w.From) > 1 || w.Where != nil || w.GroupBy != nil || w.Having != nil || w.Limit != nil || w.Distinct == ast.DistinctDistinct {
			return ""
		}
		inner, wrapper = w.From[0], w
	}
	if inner.Name == nil || inner.HasArgs {
		return ""
	}
	name := inner.Name.Name.Name
	table := site.Table(name)
	if table == nil {
		return ""
	}
	from := source{alias: sqltext.Fold(name), names: map[string]meaning{}}
	if ref.Alias != nil {
		from.alias = sqltext.Fold(ref.Alias.Name)
	}
	for _, c := range table.Columns {
		if c.NotNull = c.NotNull && !optional; alias != "" {
			c.Native = alias + "." + c.Native
		}
		from.names[sqltext.Fold(c.Name)] = meaning{source: len(s.sources), table: name, column: &c}
	}
	if wrapper != nil {
		if from.names = pick(wrapper, from.names, !optional); from.names == nil {
			return ""
		}
	}
	s.sources = append(s.sources, from)
	return table.Native
}

func pick(wrapper *ast.SelectQuery, columns map[string]meaning, constants bool) map[string]meaning {
	picked := map[string]meaning{}
	for _, result := range wrapper.Columns {
		name := nameOf(result.Expr)
		m := columns[name]
		if result.Alias != nil {
			name = sqltext.Fold(result.Alias.Name)
		}
		if cast, ok := result.Expr.(*ast.CastExpr); ok && constants && cast.Type != nil {
			switch cast.X.(type) {
			case *ast.Literal, *ast.BindParam:
				m.constant = cast
			}
		}
		if _, repeated := picked[name]; repeated || name == "" || m == (meaning{}) {
			return nil
		}
		picked[name] = m
	}
	return picked
}
