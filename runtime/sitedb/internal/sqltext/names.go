package sqltext

import (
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
