// Package pushdown finds the part of a SQLite query that a PostgreSQL server can do with the same meaning.
package pushdown

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sqlc-dev/meyer/ast"
	"github.com/sqlc-dev/meyer/parser"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/sqltext"
)

// Table is a PostgreSQL table.
type Table struct {
	Native  string
	Columns []Column
}

// Site is what Divide needs to know of a PostgreSQL site.
type Site struct {
	Table    func(name string) *Table // nil if the name is anything else
	IsScalar func(name string) bool   // whether a function is deterministic and no aggregate
	Partials string                   // the quoted name of the table that will hold Grouped's rows
}

// Division shares a SELECT between PostgreSQL and SQLite.
type Division struct {
	// A statement on one table gives the same answer from just the rows that pass
	// Filters and come first by Top (ORDER BY and LIMIT). Either may be empty.
	Filters []string
	Top     string

	// If Grouped is not empty, it is a PostgreSQL query whose columns are Outputs. With
	// its rows in Site.Partials, Finish gives the answer from the first Params parameters.
	Grouped string
	Outputs []Output
	Finish  string
	Params  int
}

// Output is a column of a table, or if Table is empty, a partial aggregate.
type Output struct{ Name, Table, Column string }

// Divide returns nil unless sql, which SQLite has accepted, is one SELECT on the
// site's tables with no subquery.
func Divide(sql string, params []Constant, site Site) *Division {
	statement, _ := parser.ParseStatement(sql)
	query := soleQuery(statement)
	if query == nil {
		return nil
	}
	d := &divider{sql: sql, site: site, query: query, scope: scope{params: params}, touched: map[int]bool{}}
	from := d.enter(query, site)
	if from == "" {
		return nil
	}
	whole := len(query.From) == 1
	for _, e := range conjuncts(query.Where) {
		if c := d.condition(e); c != "" && len(query.From) == 1 {
			d.Filters = append(d.Filters, c)
		} else {
			whole = false
		}
	}

	d.mayFail = true
	switch rewritable := d.rewrite(); {
	case !rewritable:
	case d.aggregates || len(query.GroupBy) > 0 || query.Distinct == ast.DistinctDistinct:
		d.finish(statement, from)
	case whole:
		d.Top = d.top()
	}
	return &d.Division
}

type divider struct {
	Division
	scope
	sql   string
	site  Site
	query *ast.SelectQuery

	aggregates, starred bool

	outputs []string     // the SQL of each of Outputs
	keys    []string     // the positions of those that are columns
	touched map[int]bool // the sources that the expression last visited reads
	filters []string
	edits   []edit
}

type edit struct {
	start, end int
	text       string
	param      int // the parameter that text uses, if any
}

func conjuncts(e ast.Expr) []ast.Expr {
	switch e := e.(type) {
	case nil:
		return nil
	case *ast.ParenExpr:
		return conjuncts(e.X)
	case *ast.BinaryExpr:
		if e.Op == ast.OpAnd {
			return append(conjuncts(e.X), conjuncts(e.Y)...)
		}
	}
	return []ast.Expr{e}
}

// rewrite has the server filter, and aggregate for each combination of the columns
// that are mentioned anywhere else. SQLite then does all the rest on those rows.
func (d *divider) rewrite() bool {
	var rest []ast.Expr
	for _, e := range conjuncts(d.query.Where) {
		if c := d.condition(e); c != "" {
			d.filters = append(d.filters, c)
			d.replace(e, "1")
		} else if clear(d.touched); !d.visitAll(e) || len(d.touched) > 1 {
			return false // the server would have to join every row with every other
		}
	}
	for _, result := range d.query.Columns {
		rest = append(rest, result.Expr)
	}
	rest = append(rest, d.query.GroupBy...)
	if d.query.Having != nil {
		rest = append(rest, d.query.Having)
	}
	for _, term := range d.query.OrderBy {
		if d.resultNamed(undressed(term.Expr)) == nil {
			rest = append(rest, term.Expr)
		}
	}
	return d.visitAll(rest...)
}

func undressed(e ast.Expr) ast.Expr {
	switch e := e.(type) {
	case *ast.ParenExpr:
		return undressed(e.X)
	case *ast.CollateExpr:
		return undressed(e.X)
	}
	return e
}

// resultNamed returns the result that a term of ORDER BY names, if it does.
func (d *divider) resultNamed(e ast.Expr) ast.Expr {
	for i, result := range d.query.Columns {
		switch e := e.(type) {
		case *ast.Ident:
			if result.Alias != nil && sqltext.Fold(result.Alias.Name) == sqltext.Fold(e.Name) {
				return result.Expr
			}
		case *ast.Literal:
			if e.Raw == strconv.Itoa(i+1) {
				return result.Expr
			}
		}
	}
	return nil
}

func (d *divider) visitAll(list ...ast.Expr) bool {
	ok := true
	for _, e := range list {
		ast.Walk(e, func(n ast.Node) bool {
			switch n := n.(type) {
			case *ast.Star:
				d.starred = true
			case *ast.FuncCall:
				ok = ok && d.visitCall(n)
			case *ast.Ident, *ast.QualifiedRef:
				ok = ok && d.visitName(n)
			default:
				return true
			}
			return false
		})
	}
	return ok
}

func (d *divider) visitName(n ast.Node) bool {
	switch m := d.resolve(n); {
	case m.column != nil:
		d.touched[m.source] = true
		d.replace(n, d.key(m))
	case m.constant != nil:
		e := edit{start: n.Pos(), end: n.End(), text: d.sql[m.constant.X.Pos():m.constant.X.End()]}
		if param, ok := m.constant.X.(*ast.BindParam); ok {
			e.text, e.param = "?"+strconv.Itoa(param.Number), param.Number
		}
		e.text = fmt.Sprintf("CAST(%s AS %s)", e.text, m.constant.Type.Raw)
		d.edits = append(d.edits, e)
	default:
		return !slices.Contains([]string{"rowid", "oid", "_rowid_"}, nameOf(n))
	}
	return true
}

func (d *divider) visitCall(call *ast.FuncCall) bool {
	name := sqltext.Fold(call.Name.Name)
	extreme := name == "min" || name == "max"
	switch {
	case call.Over != nil || len(call.OrderBy) > 0:
		return false
	case extreme && len(call.Args) > 1 || !extreme && d.site.IsScalar(name):
		return d.visitAll(call.Args...)
	case !extreme && !slices.Contains([]string{"count", "sum", "total", "avg"}, name):
		return false
	}
	d.aggregates = true
	if !call.Distinct {
		if combined := d.splitAggregate(name, call); combined != "" {
			d.replace(call, combined)
			return true
		}
	}
	// These do not care how often a row occurs.
	return (extreme || call.Distinct) && d.visitAll(call.Args...) && (call.Filter == nil || d.visitAll(call.Filter))
}

// splitAggregate adds partial aggregates, and returns the SQL that combines them.
func (d *divider) splitAggregate(name string, call *ast.FuncCall) string {
	var conditions []string
	if call.Filter != nil {
		if conditions = []string{d.condition(call.Filter)}; conditions[0] == "" {
			return ""
		}
	}
	over := func(function, argument string, more ...string) string {
		if all := slices.Concat(conditions, more); len(all) > 0 {
			return fmt.Sprintf("%s(%s) FILTER (WHERE %s)", function, argument, strings.Join(all, " AND "))
		}
		return function + "(" + argument + ")"
	}
	x := operand{sql: "*"}
	if len(call.Args) > 0 {
		x = d.value(call.Args[0])
	}
	switch {
	case x.sql == "":
		return ""
	case name == "count":
		return "coalesce(sum(" + d.partial(over("count", x.sql)) + "), 0)"
	case name == "min" || name == "max":
		if x.class == unknown || x.computed {
			return ""
		}
		if c := x.column; c != nil && (c.Type == Date || c.Type == Timestamp || c.Type == TimestampTZ) {
			x.sql = c.Native
		} else if x.class == text {
			x.sql = bytewise(x)
		}
		return name + "(" + d.partial(over(name, x.sql)) + ")"
	}

	var sum string
	switch x.class {
	case integer:
		sum = d.partial(over("sum", x.sql) + "::int8")
	case decimal:
		var present []string
		if x.computed {
			for _, column := range x.nullable {
				present = append(present, column+" IS NOT NULL")
			}
		}
		fraction, total := over("max", x.fraction, present...), over("sum", x.sql)
		sum = fmt.Sprintf("coalesce(%s, %s)",
			d.partial(fmt.Sprintf("CASE WHEN %s = 0 THEN %s::int8 END", fraction, total)),
			d.partial(fmt.Sprintf("CASE WHEN %s > 0 THEN %s::float8 END", fraction, total)))
	case float:
		// SQLite compensates for rounding and PostgreSQL does not. Multiples of 2^-16
		// add exactly below 2^35, and what is left of each value is too small to matter.
		// Outside that range NaN, which no site may hold, calls the division off.
		coarse := "(" + x.sql + " + 103079215104::float8 - 103079215104::float8)"
		size := over("sum", "abs("+x.sql+")")
		sum = d.partial(fmt.Sprintf("CASE WHEN %[1]s >= 3e10 OR %[1]s > 0 AND %[1]s < 1e-3 THEN 'NaN' ELSE %s + %s END",
			size, over("sum", coarse), over("sum", x.sql+" - "+coarse)))
	default:
		return ""
	}
	if name == "avg" {
		return fmt.Sprintf("(total(%s) / sum(%s))", sum, d.partial(over("count", x.sql)))
	}
	return name + "(" + sum + ")"
}

// partial has the server compute sql for each group, and names the result.
func (d *divider) partial(sql string) string {
	i := slices.Index(d.outputs, sql)
	if i < 0 {
		i = len(d.outputs)
		d.outputs, d.Outputs = append(d.outputs, sql), append(d.Outputs, Output{Name: fmt.Sprintf("_output_%d_", i)})
	}
	return d.Outputs[i].Name
}

// key has the server group by a column, and names the result.
func (d *divider) key(m meaning) string {
	sql := m.column.Native
	switch m.column.Type { // equality of these may be looser than that of their text, or missing
	case Unordered:
		sql += ` COLLATE "C"`
	case Other:
		sql = fmt.Sprintf(`CASE WHEN %[1]s::text IS NOT NULL THEN format('%%s', %[1]s) END COLLATE "C"`, sql)
	}
	known := len(d.outputs)
	name := d.partial(sql)
	if len(d.outputs) > known {
		d.keys = append(d.keys, strconv.Itoa(known+1))
		d.Outputs[known].Table, d.Outputs[known].Column = m.table, m.column.Name
	}
	return name
}

func (d *divider) replace(n ast.Node, text string) {
	d.edits = append(d.edits, edit{start: n.Pos(), end: n.End(), text: text})
}

func (d *divider) finish(statement ast.Stmt, from string) {
	if d.starred || len(d.outputs) == 0 {
		return
	}
	d.Grouped = "SELECT " + strings.Join(d.outputs, ", ") + " FROM " + from
	if len(d.filters) > 0 {
		d.Grouped += " WHERE " + strings.Join(d.filters, " AND ")
	}
	if len(d.keys) > 0 {
		d.Grouped += " GROUP BY " + strings.Join(d.keys, ", ")
	} else {
		d.Grouped += " HAVING count(*) > 0"
	}

	tables := d.query.From
	d.edits = append(d.edits, edit{start: tables[0].Pos(), end: tables[len(tables)-1].End(), text: d.site.Partials})
	ast.Walk(statement, func(n ast.Node) bool {
		if param, ok := n.(*ast.BindParam); ok { // those that stay keep their numbers
			d.edits = append(d.edits, edit{n.Pos(), n.End(), "?" + strconv.Itoa(param.Number), param.Number})
		}
		return true
	})
	slices.SortStableFunc(d.edits, func(a, b edit) int { return cmp.Compare(a.start, b.start) })
	var out strings.Builder
	copied := 0
	for _, e := range d.edits {
		if e.start >= copied {
			out.WriteString(d.sql[copied:e.start] + " " + e.text + " ")
			copied, d.Params = e.end, max(d.Params, e.param)
		}
	}
	d.Finish = out.String() + d.sql[copied:]
}

// top translates ORDER BY and LIMIT, or returns "".
func (d *divider) top() string {
	limit := d.query.Limit
	if limit == nil {
		return ""
	}
	var rows int64
	for _, e := range []ast.Expr{limit.Count, limit.Offset} {
		if e == nil {
			continue
		}
		k := d.value(e).constant
		if k == nil || k.class != integer || k.i < 0 || k.i > maxExact {
			return ""
		}
		rows += k.i
	}
	var terms []string
	for _, term := range d.query.OrderBy {
		e := term.Expr
		if _, ordinal := e.(*ast.Literal); ordinal && d.starred {
			return ""
		}
		if result := d.resultNamed(e); result != nil {
			e = result
		}
		c := d.resolve(e).column
		if c == nil || c.Type == Other || c.Type == Unordered || d.starred && e != term.Expr {
			return ""
		}
		sql := c.Native
		if c.Type == Text || c.Type == Padded {
			sql = bytewise(columnOperand(c))
		}
		descending := term.Order == ast.SortDesc
		if descending {
			sql += " DESC"
		}
		switch {
		case c.NotNull: // and so an index can give the order
		case term.Nulls == ast.NullsLast || term.Nulls == ast.NullsDefault && descending:
			sql += " NULLS LAST"
		default:
			sql += " NULLS FIRST"
		}
		terms = append(terms, sql)
	}
	if len(terms) == 0 {
		return fmt.Sprint("LIMIT ", rows)
	}
	return fmt.Sprint("ORDER BY ", strings.Join(terms, ", "), " LIMIT ", rows)
}
