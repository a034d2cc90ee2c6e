package sqltext

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sqlc-dev/meyer/ast"
	"github.com/sqlc-dev/meyer/parser"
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

// Division shares a SELECT on one table between PostgreSQL and SQLite.
type Division struct {
	Table string

	// The statement gives the same answer from just the rows that pass Filters and
	// come first by Top (ORDER BY and LIMIT). Either may be empty.
	Filters []string
	Top     string

	// If Grouped is not empty, it is a PostgreSQL query for the columns Keys and then
	// Partials. With those rows in Site.Partials, which also has the table's other
	// columns, Finish gives the answer. It takes the first Params parameters.
	Grouped        string
	Keys, Partials []string
	Finish         string
	Params         int
}

// Divide returns nil unless sql, which SQLite has accepted, reads one table once.
func Divide(sql string, params []Constant, site Site) *Division {
	statement, _ := parser.ParseStatement(sql)
	query := soleQuery(statement)
	if query == nil {
		return nil
	}
	d := &divider{sql: sql, site: site, query: query, scope: scope{params: params}}
	if !d.findTable() {
		return nil
	}
	whole := true
	for _, e := range conjuncts(query.Where) {
		if c := d.condition(e); c != "" {
			d.Filters = append(d.Filters, c)
		} else {
			whole = false
		}
	}

	d.mayFail = true
	switch rewritable := d.rewrite(); {
	case !rewritable:
	case d.aggregates || len(query.GroupBy) > 0 || query.Distinct == ast.DistinctDistinct:
		d.finish(statement)
	case whole:
		d.mayFail = false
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

	table   *Table
	ref     *ast.TableRef
	wrapper *ast.SelectQuery // a subquery around the table that adds constant columns

	aggregates bool
	starred    bool
	keys       []*Column
	partials   []string
	filters    []string
	edits      []edit
}

type edit struct {
	start, end int
	text       string
}

func soleQuery(statement ast.Stmt) *ast.SelectQuery {
	s, ok := statement.(*ast.SelectStmt)
	if !ok || s.With != nil || len(s.Cores) != 1 {
		return nil
	}
	query, ok := s.Cores[0].(*ast.SelectQuery)
	if !ok || len(query.From) != 1 {
		return nil
	}
	return query
}

func (d *divider) findTable() bool {
	d.ref = d.query.From[0]
	inner := d.ref.Select
	alone := true
	ast.Walk(d.query, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.SelectStmt:
			alone = alone && n == inner
		case *ast.InExpr:
			alone = alone && n.Table == nil
		}
		return alone
	})
	if inner != nil {
		w := soleQuery(inner)
		if w == nil || w.Where != nil || w.GroupBy != nil || w.Having != nil || w.Limit != nil || w.Distinct == ast.DistinctDistinct {
			return false
		}
		d.wrapper, d.ref = w, w.From[0]
	}
	if !alone || d.ref.Name == nil || d.ref.HasArgs {
		return false
	}
	d.Table = d.ref.Name.Name.Name
	if d.table = d.site.Table(d.Table); d.table == nil {
		return false
	}
	d.columns = map[string]*Column{}
	for i, c := range d.table.Columns {
		d.columns[fold(c.Name)] = &d.table.Columns[i]
	}
	return d.wrapper == nil || d.seeThroughWrapper()
}

func (d *divider) seeThroughWrapper() bool {
	visible := map[string]*Column{}
	for _, result := range d.wrapper.Columns {
		name, c := nameOf(result.Expr), d.columns[nameOf(result.Expr)]
		if result.Alias != nil {
			name = fold(result.Alias.Name)
		}
		e := result.Expr
		if cast, ok := e.(*ast.CastExpr); ok {
			e = cast.X
		}
		_, literal := e.(*ast.Literal)
		_, param := e.(*ast.BindParam)
		if _, repeated := visible[name]; repeated || c == nil && !literal && !param {
			return false
		}
		visible[name] = c
	}
	d.columns = visible
	return true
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
		} else {
			rest = append(rest, e)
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
		if d.resultNamed(term.Expr) == nil {
			rest = append(rest, term.Expr)
		}
	}
	return d.visitAll(rest...)
}

// resultNamed returns the result that a term of ORDER BY names, if it does.
func (d *divider) resultNamed(e ast.Expr) ast.Expr {
	for i, result := range d.query.Columns {
		switch e := e.(type) {
		case *ast.Ident:
			if result.Alias != nil && fold(result.Alias.Name) == fold(e.Name) {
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
				name := nameOf(n)
				if c := d.columns[name]; c == nil {
					ok = ok && name != "rowid" && name != "oid" && name != "_rowid_"
				} else if !slices.Contains(d.keys, c) {
					d.keys = append(d.keys, c)
				}
			default:
				return true
			}
			return false
		})
	}
	return ok
}

func (d *divider) visitCall(call *ast.FuncCall) bool {
	name := fold(call.Name.Name)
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
	i := slices.Index(d.partials, sql)
	if i < 0 {
		i = len(d.partials)
		d.partials = append(d.partials, sql)
		d.Partials = append(d.Partials, "_partial_"+strconv.Itoa(i)+"_")
	}
	return d.Partials[i]
}

func (d *divider) replace(n ast.Node, text string) {
	d.edits = append(d.edits, edit{n.Pos(), n.End(), " " + text + " "})
}

func (d *divider) finish(statement ast.Stmt) {
	if d.starred || len(d.keys)+len(d.partials) == 0 {
		return
	}
	var outputs, positions []string
	for i, c := range d.keys {
		sql := c.Native
		switch c.Type { // equality of these may be looser than that of their text, or missing
		case Unordered:
			sql += ` COLLATE "C"`
		case Other:
			sql = fmt.Sprintf(`CASE WHEN %[1]s::text IS NOT NULL THEN format('%%s', %[1]s) END COLLATE "C"`, sql)
		}
		outputs, positions, d.Keys = append(outputs, sql), append(positions, strconv.Itoa(i+1)), append(d.Keys, c.Name)
	}
	d.Grouped = "SELECT " + strings.Join(append(outputs, d.partials...), ", ") + " FROM " + d.table.Native
	if len(d.filters) > 0 {
		d.Grouped += " WHERE " + strings.Join(d.filters, " AND ")
	}
	if len(positions) > 0 {
		d.Grouped += " GROUP BY " + strings.Join(positions, ", ")
	} else {
		d.Grouped += " HAVING count(*) > 0"
	}

	source := d.site.Partials
	if d.ref.Alias == nil {
		source += " AS " + d.ref.Name.Name.Raw
	}
	d.replace(d.ref.Name, source)
	if d.wrapper != nil && len(d.Partials) > 0 {
		end := d.wrapper.Columns[len(d.wrapper.Columns)-1].End()
		d.edits = append(d.edits, edit{end, end, ", " + strings.Join(d.Partials, ", ") + " "})
	}
	ast.Walk(statement, func(n ast.Node) bool {
		if param, ok := n.(*ast.BindParam); ok { // those that stay keep their numbers
			d.edits = append(d.edits, edit{n.Pos(), n.End(), "?" + strconv.Itoa(param.Number) + " "})
		}
		return true
	})
	slices.SortStableFunc(d.edits, func(a, b edit) int { return cmp.Compare(a.start, b.start) })
	var out strings.Builder
	copied := 0
	for _, e := range d.edits {
		if e.start < copied {
			continue
		}
		if n, err := strconv.Atoi(strings.Trim(e.text, "? ")); e.text[0] == '?' && err == nil {
			d.Params = max(d.Params, n)
		}
		out.WriteString(d.sql[copied:e.start] + e.text)
		copied = e.end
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
		// Only a bare name is taken: in parentheses it might be an alias or a column.
		c := d.columns[nameOf(e)]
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
