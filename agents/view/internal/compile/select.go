package compile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/share"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// A compiler makes the part and the shape of one SELECT.
type compiler struct {
	*sqlast.Select
	part    *part
	shape   share.Shape
	columns [][]int // per alias, the table's columns that are read, in order

	keys, args []*sqlast.Expr
	aggregates []*sqlast.Expr
	why        string
}

// add plans one SELECT, or says why it cannot be kept incrementally.
func (p *Plan) add(s *sqlast.Select) (why string) {
	c := &compiler{Select: s, part: &part{from: s.From}}
	if len(s.From) == 0 {
		return "it has a SELECT without FROM"
	}
	c.aliases()
	if c.why != "" {
		return c.why
	}
	c.conditions()
	if s.Aggregate {
		c.groups(len(p.parts))
	} else {
		for _, o := range s.Outputs {
			c.keys = append(c.keys, o.Expr)
		}
	}
	if s.Distinct {
		for _, o := range s.Outputs {
			c.shape.Distinct = append(c.shape.Distinct, collation(o.Expr))
		}
	}
	for _, key := range c.keys {
		c.part.join.Keys = append(c.part.join.Keys, c.expr(key))
	}
	c.shape.Keys, c.part.join.Measures = len(c.keys), c.shape.Measures
	p.parts, p.Shapes = append(p.parts, c.part), append(p.Shapes, c.shape)
	return c.why
}

func (c *compiler) aliases() {
	c.columns = make([][]int, len(c.From))
	c.Own(func(e *sqlast.Expr) bool {
		if e.Op == sqlast.Column && e.Index == sqlast.RowIDColumn {
			c.why = "it reads a rowid"
		} else if e.Op == sqlast.Column && e.Index >= 0 {
			alias := slices.Index(c.From, e.Source)
			c.columns[alias] = append(c.columns[alias], e.Index)
		}
		return true
	})
	for alias, source := range c.From {
		if source.Table.Name == catalog.Store { // It is in no database, and can only be watched.
			c.why = "it reads " + catalog.Store
		}
		slices.Sort(c.columns[alias])
		c.columns[alias] = slices.Compact(c.columns[alias])
		kept := join.Copy{Table: source.Table.Name}
		for _, i := range c.columns[alias] {
			column := source.Table.Columns[i]
			kept.Columns = append(kept.Columns, join.Column{Name: column.Name, Affinity: column.Affinity, Collation: notBinary(column.Collation)})
		}
		c.part.join.Aliases = append(c.part.join.Aliases, kept)
	}
}

func (c *compiler) ref(column *sqlast.Expr) join.Ref {
	alias := slices.Index(c.From, column.Source)
	return join.Ref{Alias: alias, Column: slices.Index(c.columns[alias], column.Index)}
}

func (c *compiler) expr(e *sqlast.Expr) join.Expr {
	var reads []join.Ref
	sql := e.SQL(func(column *sqlast.Expr) string {
		ref := c.ref(column)
		if column.IsHost() {
			return join.HostSQL(ref.Alias)
		}
		if !slices.Contains(reads, ref) {
			reads = append(reads, ref)
		}
		return ref.String()
	})
	return join.Expr{SQL: sql, Reads: reads}
}

func (c *compiler) conditions() {
	indexes := map[[2]int][]string{} // an alias and the one from which it is reached → terms
	for _, e := range c.Where {
		if a, b, ok := sqlast.HostTie(e); ok {
			c.part.ties = append(c.part.ties, [2]int{slices.Index(c.From, a), slices.Index(c.From, b)})
			continue
		}
		condition := join.Condition{Expr: c.expr(e)}
		if condition.Expr.Reads == nil && e.Contains((*sqlast.Expr).IsHost) {
			c.part.placing = append(c.part.placing, condition.Expr.SQL)
			continue
		}
		for _, pair := range equated(e) {
			left, right := pair[0].Sources(), pair[1].Sources()
			if len(left) != 1 || len(right) != 1 || left[0] == right[0] {
				continue
			}
			condition.Equality = true
			ends := [2]int{slices.Index(c.From, left[0]), slices.Index(c.From, right[0])}
			for side, operand := range pair {
				// An index is kept for all rows, even those that a filter would have spared an error.
				if !operand.Contains(func(e *sqlast.Expr) bool { return e.IsHost() || e.MayFail() }) {
					term := operand.SQL(func(column *sqlast.Expr) string { return fmt.Sprint("c", c.ref(column).Column) })
					link := [2]int{ends[side], ends[1-side]}
					indexes[link] = append(indexes[link], "("+term+") COLLATE "+comparedBy(pair))
				}
			}
		}
		c.part.join.Conditions = append(c.part.join.Conditions, condition)
	}
	for _, link := range slices.SortedFunc(maps.Keys(indexes), func(a, b [2]int) int { return slices.Compare(a[:], b[:]) }) {
		kept, index := &c.part.join.Aliases[link[0]], strings.Join(indexes[link], ", ")
		if !slices.Contains(kept.Indexes, index) {
			kept.Indexes = append(kept.Indexes, index)
		}
	}
}

// equated returns the pairs of values that e requires to be equal.
func equated(e *sqlast.Expr) (pairs [][2]*sqlast.Expr) {
	if e.Op != sqlast.Infix || e.Text != "=" && e.Text != "IS" {
		return nil
	}
	left, right := e.Args[0], e.Args[1]
	if left.Op != sqlast.Vector || right.Op != sqlast.Vector {
		return [][2]*sqlast.Expr{{left, right}}
	}
	for i := range min(len(left.Args), len(right.Args)) {
		pairs = append(pairs, [2]*sqlast.Expr{left.Args[i], right.Args[i]})
	}
	return pairs
}

// comparedBy is the collation that SQLite picks for two operands.
func comparedBy(pair [2]*sqlast.Expr) string {
	left, right := pair[0].Traits(), pair[1].Traits()
	if left.Collation == "" || right.Explicit && !left.Explicit {
		left = right
	}
	return cmp.Or(notBinary(left.Collation), "BINARY")
}

// groups splits the outputs and HAVING into what sources compute for each row, the keys and the
// aggregates' arguments, and what the warehouse computes for each group.
func (c *compiler) groups(number int) {
	c.shape.Grouped, c.keys = true, slices.Clone(c.GroupBy)
	for _, term := range c.GroupBy {
		c.shape.GroupBy = append(c.shape.GroupBy, collation(term))
	}
	var exprs []*sqlast.Expr
	for _, o := range c.Outputs {
		exprs = append(exprs, o.Expr)
	}
	if c.Having != nil {
		exprs = append(exprs, c.Having)
	}
	for _, e := range exprs {
		e.Walk(func(node *sqlast.Expr) bool {
			switch {
			case node.IsAggregate():
				c.aggregate(node)
			case !c.isKey(node, node == e):
				return true
			case index(c.keys, node) < 0:
				c.keys = append(c.keys, node)
				if len(c.GroupBy) == 0 && node.Op != sqlast.Column {
					c.why = "it has an expression over a column that is neither grouped nor aggregated"
				}
			}
			return false
		})
	}

	input := func(e *sqlast.Expr) int {
		if i := index(c.aggregates, e); i >= 0 {
			return len(c.keys) + i
		}
		return index(c.keys, e)
	}
	for _, o := range c.Outputs {
		c.shape.Outputs = append(c.shape.Outputs, input(o.Expr))
	}
	if c.Having != nil || slices.Contains(c.shape.Outputs, -1) {
		c.shape.Outputs = nil
		c.finish(fmt.Sprint("finish_", number), input)
	}
}

func index(list []*sqlast.Expr, e *sqlast.Expr) int { return slices.IndexFunc(list, e.Equal) }

// isKey reports whether e can be computed from one row and carried as a value.
func (c *compiler) isKey(e *sqlast.Expr, outermost bool) bool {
	switch {
	case e.Op == sqlast.Vector || len(e.Sources()) == 0 || e.Contains((*sqlast.Expr).IsAggregate):
		return false
	case outermost || index(c.GroupBy, e) >= 0:
		return true
	}
	return !e.Contains((*sqlast.Expr).IsJSON) // An enclosing JSON function must see that it is JSON.
}

func (c *compiler) aggregate(call *sqlast.Expr) {
	if index(c.aggregates, call) >= 0 {
		return
	}
	c.aggregates = append(c.aggregates, call)
	if len(call.Args) == 0 && call.Call.Filter == nil {
		c.shape.Aggregates = append(c.shape.Aggregates, share.Aggregate{Function: "count", Measure: -1})
		return
	}
	arg := sqlast.Raw("1")
	if len(call.Args) > 0 {
		arg = call.Args[0]
	}
	by := collation(arg)
	if call.Call.Filter != nil {
		arg = &sqlast.Expr{Op: sqlast.Case, Args: []*sqlast.Expr{call.Call.Filter, arg, sqlast.Raw("NULL")}}
	}
	function, kind := call.Text, join.Sum
	switch {
	case function == "min" || function == "max":
		kind = join.Values
	case function == "count" && call.Call.Distinct:
		function, kind = "distinct", join.Values
	case function == "count":
		kind = join.Count
	case call.Call.Distinct:
		c.why = "it has " + function + "(DISTINCT)"
	}
	measure := 0
	for measure < len(c.args) && (!c.args[measure].Equal(arg) || c.shape.Measures[measure].Kind != kind) {
		measure++
	}
	if measure == len(c.args) {
		c.args, c.shape.Collations = append(c.args, arg), append(c.shape.Collations, by)
		c.shape.Measures = append(c.shape.Measures, join.Measure{Arg: c.expr(arg), Kind: kind})
	}
	c.shape.Aggregates = append(c.shape.Aggregates, share.Aggregate{Function: function, Measure: measure})
}

// finish writes the SQL that makes a group's row. A parameter has no affinity and no collation, so an
// input that had them goes through a column of a one-row table.
func (c *compiler) finish(table string, input func(*sqlast.Expr) int) {
	definitions, values := []string{"id INTEGER PRIMARY KEY"}, []string{"1"}
	spell := func(e *sqlast.Expr) *sqlast.Expr {
		i := input(e)
		if i < 0 || len(e.Sources()) == 0 && !e.IsAggregate() {
			return nil
		}
		traits, spelled := e.Traits(), fmt.Sprint("?", i+1)
		if traits.Typed || traits.Collation != "" && !traits.Explicit {
			name := fmt.Sprint("k", i)
			if !slices.Contains(values, spelled) {
				column := join.Column{Affinity: traits.Affinity, Collation: notBinary(traits.Collation)}
				definitions, values = append(definitions, name+" "+column.Definition()), append(values, spelled)
			}
			if spelled = name; !traits.Typed {
				spelled = "(+" + name + ")"
			}
		}
		if traits.Explicit {
			spelled = "(" + spelled + " COLLATE " + sitedb.QuoteName(traits.Collation) + ")"
		}
		return sqlast.Raw(spelled)
	}
	var outputs []string
	for _, o := range c.Outputs {
		if i := input(o.Expr); i >= 0 {
			outputs = append(outputs, fmt.Sprint("?", i+1))
		} else {
			outputs = append(outputs, o.Expr.Replace(spell).SQL(nil))
		}
	}
	var having string
	if c.Having != nil {
		having = " WHERE " + c.Having.Replace(spell).SQL(nil)
	}
	c.shape.Finish = "SELECT " + strings.Join(outputs, ", ")
	if len(values) > 1 {
		c.shape.Scratch = fmt.Sprintf("CREATE TEMP TABLE %s(%s)", table, strings.Join(definitions, ", "))
		c.shape.Load = fmt.Sprintf("REPLACE INTO %s VALUES (%s)", table, strings.Join(values, ", "))
		c.shape.Finish += " FROM " + table
	}
	c.shape.Finish += having
}
