package sqlast

import (
	"errors"
	"fmt"

	"github.com/sqlc-dev/meyer/ast"
	"github.com/sqlc-dev/meyer/parser"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

const (
	maxLength  = 1 << 20
	maxDepth   = 1000 // SQLite's own limit on an expression
	maxNodes   = 1_000_000
	maxSources = 500
)

// Parse resolves one SELECT. The caller owns the tree.
func Parse(sql string, resolve Resolver) (q *Query, err error) {
	statement, err := parseSelect(sql)
	if err != nil {
		return nil, err
	}
	b := &binder{sql: sql, resolve: resolve, query: &Query{}, tables: map[string]*Table{}}
	defer func() {
		switch r := recover().(type) {
		case nil:
		case refusal:
			q, err = nil, r.error
		default:
			panic(r)
		}
	}()
	q = b.query
	q.Select = b.statement(statement, nil, nil)
	for _, output := range q.Select.Outputs {
		q.Columns = append(q.Columns, output.Name)
	}
	// Parameters are counted in the text, since an unused CTE may have some.
	ast.Walk(statement, func(n ast.Node) bool {
		if p, ok := n.(*ast.BindParam); ok {
			q.Params = max(q.Params, p.Number)
		}
		return true
	})
	q.survey()
	return q, nil
}

func parseSelect(sql string) (*ast.SelectStmt, error) {
	if len(sql) > maxLength {
		return nil, fmt.Errorf("the query is %d bytes long; the limit is %d. Pass long values as parameters", len(sql), maxLength)
	}
	statements, err := parser.ParseString(sql)
	switch {
	case err != nil:
		return nil, err
	case len(statements) == 0:
		return nil, errors.New("the query is empty; give one SELECT")
	case len(statements) > 1:
		return nil, fmt.Errorf("a query is one SELECT, and this is %d statements; run them one at a time", len(statements))
	}
	switch statement := statements[0].(type) {
	case *ast.SelectStmt:
		return statement, nil
	case *ast.ExplainStmt:
		return nil, errors.New("a query must be a SELECT; to see its plan, use hostd query --explain")
	}
	return nil, errors.New("a query must be a SELECT; to change data, use hostd exec, or hostd exec --on HOSTS")
}

// tableName keeps a schema as part of the name, as PostgreSQL sites report it.
func tableName(name *ast.QualifiedName) string {
	if name.Schema == nil || sameName(name.Schema.Name, "main") {
		return name.Name.Name
	}
	return name.Schema.Name + "." + name.Name.Name
}

func sameName(a, b string) bool {
	return len(a) == len(b) && (a == b || sitedb.FoldName(a) == sitedb.FoldName(b))
}

// survey records what the finished tree uses.
func (q *Query) survey() {
	q.Select.Visit(Visitor{Expr: func(e *Expr) bool {
		switch e.Op {
		case Param:
			q.Clock = q.Clock || e.Index == NowParam
		case Func:
			q.Volatile = q.Volatile || e.IsVolatile()
		case Collate:
			q.Collated = true
		case Column:
			if table := e.Source.Table; table != nil {
				e.Source.ReadsHost = e.Source.ReadsHost || e.IsHost()
				q.Collated = q.Collated || orBinary(table.Column(e.Index).Collation) != "BINARY"
			}
		}
		return true
	}})
}

// A binder builds the tree from the parser's. It unwinds with a refusal at the
// first error, which Parse recovers.
type binder struct {
	sql     string
	resolve Resolver
	query   *Query
	tables  map[string]*Table
	ctes    *cteScope

	depth, nodes, sources, labels int
}

type refusal struct{ error }

func refuse(format string, args ...any) { panic(refusal{fmt.Errorf(format, args...)}) }

func (b *binder) enter() {
	b.depth++
	b.nodes++
	if b.depth > maxDepth {
		refuse("the query is nested more than %d deep; write a long chain of ORs as IN (...)", maxDepth)
	}
	if b.nodes > maxNodes {
		refuse("the query has more than %d parts once its aliases are written out", maxNodes)
	}
}

func (b *binder) leave() { b.depth-- }
