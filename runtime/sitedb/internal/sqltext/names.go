package sqltext

import (
	"slices"
	"strings"

	"github.com/sqlc-dev/meyer/ast"
	"github.com/sqlc-dev/meyer/parser"
)

// Fold lowers the ASCII letters of a name, which is how SQLite compares names.
func Fold(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, name)
}

// AsWritten respells the names of a SELECT's columns in the letter case of its select list. SQLite
// gives them as the table spells them.
func AsWritten(sql string, names []string) []string {
	folded := Fold(sql)
	if !slices.ContainsFunc(names, func(name string) bool { return strings.Count(folded, Fold(name)) != strings.Count(sql, name) }) {
		return names
	}
	written := selectList(sql)
	names = slices.Clone(names)
	respell := func(name *string, column *ast.ResultColumn) (star bool) {
		spelling := ""
		switch e := column.Expr.(type) {
		case *ast.Ident:
			spelling = e.Name
		case *ast.QualifiedRef:
			spelling = e.Parts[len(e.Parts)-1].Name
		case *ast.Star:
			return true
		}
		if column.Alias == nil && Fold(spelling) == Fold(*name) {
			*name = spelling
		}
		return false
	}
	// A star stands for any number of columns, so positions are known only from each end.
	count := min(len(written), len(names))
	for i := 0; i < count && !respell(&names[i], written[i]); i++ {
	}
	for i := 1; i <= count && !respell(&names[len(names)-i], written[len(written)-i]); i++ {
	}
	return names
}

func selectList(sql string) []*ast.ResultColumn {
	statement, _ := parser.ParseStatement(sql)
	if query, ok := statement.(*ast.SelectStmt); ok {
		if first, ok := query.Cores[0].(*ast.SelectQuery); ok {
			return first.Columns
		}
	}
	return nil
}

// Objects lists the tables, views, indexes and triggers that a SQLite statement names.
func Objects(sql string) ([]string, error) {
	statement, err := parser.ParseStatement(sql)
	if err != nil {
		return nil, err
	}
	var names []string
	ast.Walk(statement, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.QualifiedName:
			names = append(names, n.Name.Name)
		case *ast.AlterTableStmt:
			if n.NewName != nil {
				names = append(names, n.NewName.Name)
			}
		}
		return true
	})
	return names, nil
}

// IsQuery reports whether a SQLite statement is a SELECT.
func (s Statement) IsQuery() bool {
	if s.Verb != "WITH" {
		return s.Verb == "SELECT" || s.Verb == "VALUES"
	}
	statement, _ := parser.ParseStatement(s.SQL)
	_, ok := statement.(*ast.SelectStmt)
	return ok
}
