package plan

import (
	"slices"
	"strconv"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// An extraction chooses the columns of a part's fragment, and rewrites the
// SELECT that the part came from to read them.
type extraction struct {
	*join
	part     *part
	fragment *fragment
	source   *sqlast.Source // the merge's scan of the fragment
	optional bool           // an outer join may give NULLs in place of its rows
	alone    bool           // the merge has nothing left to join or to filter
	computes bool           // it carries expressions, not only columns
	finished bool           // the sites have whole groups, and so can carry aggregates
	weighs   bool           // some aggregate is left to the merge, and sees every row that the sites send
	folds    []fold
}

// pushColumns carries what the merge needs, and summarizes nothing.
func (x *extraction) pushColumns() {
	x.computes = x.alone && x.uses(Filters) && !x.s.Aggregate
	x.carryAll(nil)
}

// carryAll rewrites the SELECT. If aggregate is given, it rewrites the calls of aggregates.
func (x *extraction) carryAll(aggregate func(*sqlast.Expr) *sqlast.Expr) {
	s := x.s
	// The keys go first, so that other clauses can be worked out from them.
	keys := s.GroupBy
	s.GroupBy = nil
	for i, key := range keys {
		keys[i] = x.carry(key, true, nil)
	}
	s.Slots(func(e **sqlast.Expr) { *e = x.carry(*e, !s.Aggregate, aggregate) })
	s.GroupBy = keys
}

// carry returns what the merge evaluates in place of e. everyRow says that the
// query evaluates e for each row that passes its conditions.
func (x *extraction) carry(e *sqlast.Expr, everyRow bool, aggregate func(*sqlast.Expr) *sqlast.Expr) *sqlast.Expr {
	switch {
	case aggregate != nil && e.IsAggregate():
		return aggregate(e)
	case x.find(e, foldKey) >= 0 || x.canCarry(e, everyRow) && (!x.s.Aggregate || !x.isDerivable(e)):
		return x.standIn(x.store(e, foldKey), e)
	case e.Select != nil:
		e.Select.Replace(func(node *sqlast.Expr) *sqlast.Expr {
			if node.Op == sqlast.Column && x.part.has(node.Source) {
				return x.standIn(x.store(node, foldKey), node)
			}
			return nil
		})
	}
	return e.Map(func(operand *sqlast.Expr) *sqlast.Expr { return x.carry(operand, false, aggregate) })
}

// canCarry reports whether e can be a column of the fragment.
func (x *extraction) canCarry(e *sqlast.Expr, everyRow bool) bool {
	if e.Op == sqlast.Column {
		return x.part.has(e.Source)
	}
	if !x.computes || x.optional || x.use.exact || !x.survivesStorage(e) {
		return false
	}
	// The sites must not meet an error in a row that the query would have passed over.
	careful := !everyRow || !x.alone
	varies, possible := false, true
	e.Visit(sqlast.Visitor{
		Select: func(*sqlast.Select) bool { return false },
		Expr: func(node *sqlast.Expr) bool {
			varies = varies || node.Op == sqlast.Column || node.IsAggregate() || node.Select != nil && node.Sources() != nil
			possible = possible && node.Call.Over == nil && (x.finished || !node.IsAggregate()) && (!careful || !node.MayFail())
			return possible
		},
	})
	return varies && possible && x.canEvaluate(e, x.part)
}

// isDerivable reports whether the merge can work out e from what is carried already.
func (x *extraction) isDerivable(e *sqlast.Expr) bool {
	switch {
	case x.find(e, foldKey) >= 0:
		return true
	case e.Op == sqlast.Column || e.Select != nil || e.IsAggregate():
		return false
	}
	return all(e.Args, x.isDerivable)
}

func (x *extraction) find(e *sqlast.Expr, how fold) int {
	for i, output := range x.fragment.query.Outputs {
		if x.folds[i] == how && output.Expr.Equal(e) {
			return i
		}
	}
	return -1
}

// store returns the fragment's column for e, adding it if need be.
func (x *extraction) store(e *sqlast.Expr, how fold) *sqlast.Expr {
	if i := x.find(e, how); i >= 0 {
		return x.source.Column(i)
	}
	query := x.fragment.query
	query.Outputs, x.folds = append(query.Outputs, sqlast.Output{Expr: e}), append(x.folds, how)
	switch {
	case how == foldCount || how.adds():
		return addColumn(x.source, how.String(), sqlast.Raw("0"))
	case how != foldKey:
		return addColumn(x.source, how.String(), e)
	case e.Op == sqlast.Column:
		return addColumn(x.source, e.Name(), e)
	}
	return addColumn(x.source, "", e)
}

// addColumn gives source's table a column that can hold the values of e.
func addColumn(source *sqlast.Source, name string, e *sqlast.Expr) *sqlast.Expr {
	table, traits := source.Table, e.Traits()
	if name == "" || sqlast.Quote(name) != name {
		name = "value"
	}
	unique := name
	for n := len(table.Columns) + 1; slices.ContainsFunc(table.Columns, func(c sitedb.Column) bool {
		return sitedb.FoldName(c.Name) == sitedb.FoldName(unique)
	}); n++ {
		unique = name + strconv.Itoa(n)
	}
	table.Columns = append(table.Columns, sitedb.Column{Name: unique, Affinity: traits.Affinity, Collation: traits.Collation})
	return source.Column(len(table.Columns) - 1)
}

// survivesStorage reports whether standIn can imitate e.
func (c *compiler) survivesStorage(e *sqlast.Expr) bool {
	t := e.Traits()
	return t.Known && (!t.Typed || t.Collation != "" || !c.query.Collated) && (!c.nestsJSON || !e.Contains((*sqlast.Expr).IsJSON))
}

// standIn makes the column that stores e compare as e would. A column always
// has an affinity and a collation, where an expression may have neither.
func (c *compiler) standIn(column, e *sqlast.Expr) *sqlast.Expr {
	t := e.Traits()
	switch {
	case t.Collation == "" && c.query.Collated:
		column = sqlast.Apply("ifnull", column, sqlast.Raw("NULL"))
	case !t.Typed:
		column = &sqlast.Expr{Op: sqlast.Prefix, Text: "+", Args: []*sqlast.Expr{column}}
	}
	if t.Explicit {
		column = &sqlast.Expr{Op: sqlast.Collate, Text: t.Collation, Args: []*sqlast.Expr{column}}
	}
	return column
}

// storedColumn undoes standIn: it returns the column whose value e has, or nil.
func storedColumn(e *sqlast.Expr) *sqlast.Expr {
	switch {
	case e.Op == sqlast.Column:
		return e
	case e.Op == sqlast.Collate, e.Op == sqlast.Prefix && e.Text == "+",
		e.Op == sqlast.Func && e.Text == "ifnull" && e.Args[1].Equal(sqlast.Raw("NULL")):
		return storedColumn(e.Args[0])
	}
	return nil
}
