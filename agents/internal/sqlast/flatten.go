package sqlast

import (
	"slices"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// maxInlined bounds the nodes of a result column that is written out at each of
// its uses; without it, nested subqueries could double the tree at every level.
const maxInlined = 64

// Flatten merges plain FROM subqueries and once-used CTEs into their parents,
// and moves the conditions of inner joins to WHERE. In the subqueries that remain
// it repeats their parents' filters, and blanks the columns that nothing reads.
func (q *Query) Flatten() {
	if q.Entangled {
		return
	}
	q.inlineCTEs()
	var selects []*Select
	q.Select.Visit(Visitor{Select: func(s *Select) bool { selects = append(selects, s); return true }})
	for _, s := range slices.Backward(selects) {
		q.absorbSubqueries(s)
		s.HoistConditions()
	}
	if len(selects) > 1 && !q.Collated {
		q.Select.Visit(Visitor{Select: func(s *Select) bool { s.copyFiltersDown(); return true }})
	}
	for len(selects) > 1 && q.blankUnread() {
	}
}

// HoistConditions moves the ON of inner joins to WHERE, where that means the same.
func (s *Select) HoistConditions() {
	if s.KeepsUnmatchedRight() {
		return
	}
	for _, source := range s.From {
		if source.Join == Inner {
			s.Where, source.On = append(s.Where, source.On...), nil
		}
	}
}

func (q *Query) inlineCTEs() {
	uses := map[*CTE][]*Source{}
	q.Select.Visit(Visitor{Source: func(s *Source) {
		if s.CTE != nil {
			uses[s.CTE] = append(uses[s.CTE], s)
		}
	}})
	if len(uses) == 0 {
		return
	}
	q.Select.Visit(Visitor{Select: func(s *Select) bool {
		s.With = slices.DeleteFunc(s.With, func(cte *CTE) bool {
			if len(uses[cte]) != 1 || cte.Recursive || cte.Materialized {
				return false
			}
			uses[cte][0].CTE, uses[cte][0].Select = nil, cte.Select
			return true
		})
		if len(s.With) == 0 {
			s.With = nil
		}
		return true
	}})
}

func (q *Query) absorbSubqueries(s *Select) {
	if s.KeepsUnmatchedRight() {
		return
	}
	for i := 0; i < len(s.From); i++ {
		source := s.From[i]
		sub := source.Select
		if sub == nil || !q.absorbable(sub, source.Join) {
			continue
		}
		if source.Join == Left {
			sub.From[0].Join, sub.From[0].On = Left, append(source.On, sub.Where...)
		} else {
			s.Where = slices.Concat(sub.Where, source.On, s.Where)
		}
		s.From = slices.Replace(s.From, i, i+1, sub.From...)
		i += len(sub.From) - 1
		s.Replace(func(e *Expr) *Expr {
			if e.Op == Column && e.Source == source {
				return sub.Outputs[e.Index].Expr
			}
			return nil
		})
	}
}

func (q *Query) absorbable(sub *Select, join Join) bool {
	if !sub.Simple() || sub.From == nil || sub.With != nil || sub.Distinct || sub.Aggregate || sub.Having != nil ||
		sub.OrderBy != nil || sub.Limit != nil || sub.KeepsUnmatchedRight() || sub.HasWindow() ||
		q.Volatile && sub.Contains((*Expr).IsVolatile) || join == Left && len(sub.From) > 1 {
		return false
	}
	return !slices.ContainsFunc(sub.Outputs, func(o Output) bool {
		if o.Expr.Op == Column {
			return o.Expr.IsJSON()
		}
		// As a subquery's column an expression gains a collation, loses its mark
		// as JSON, and is NULL when a LEFT JOIN finds no row. And "IS TRUE" is syntax.
		size := 0
		return join == Left || q.Collated || o.Expr.Contains(func(e *Expr) bool {
			size++
			return size > maxInlined || e.Select != nil || e.IsJSON() || e.Op == Literal && (e.Text == "TRUE" || e.Text == "FALSE")
		})
	})
}

// copyFiltersDown repeats, inside each FROM subquery, the conditions of s that
// would drop whole rows or groups of it anyway.
func (s *Select) copyFiltersDown() {
	for _, source := range s.From {
		sub := source.Select
		if sub == nil || source.Join != Inner || s.KeepsUnmatchedRight() || sub.Limit != nil {
			continue
		}
		arms := sub.unionArms()
		for _, condition := range s.Where {
			movable := !condition.Contains(func(e *Expr) bool {
				return e.Select != nil || e.IsVolatile() || e.MayFail() || e.Op == Column && (e.Source != source || !passesThrough(arms, e.Index))
			})
			if !movable || condition.Sources() == nil {
				continue
			}
			for _, arm := range arms {
				arm.Where = append(arm.Where, condition.Replace(func(e *Expr) *Expr {
					if e.Op == Column {
						return arm.Outputs[e.Index].Expr
					}
					return nil
				}))
			}
		}
	}
}

// passesThrough reports whether each arm's result column is a column of its
// rows, of one affinity, whose value decides nothing about any other row.
func passesThrough(arms []*Select, index int) bool {
	for _, arm := range arms {
		if !arm.Simple() || arm.HasWindow() {
			return false
		}
		e := arm.Outputs[index].Expr
		// With no affinity, 1 and 1.0 would fall into one group and yet could be told apart.
		if t := e.Traits(); e.Op != Column || !t.Known || t.Affinity == sitedb.AffinityBlob || t != arms[0].Outputs[index].Expr.Traits() ||
			arm.Aggregate && !slices.ContainsFunc(arm.GroupBy, e.Equal) {
			return false
		}
	}
	return true
}

// blankUnread replaces unread result columns by NULL, and reports whether it found any.
func (q *Query) blankUnread() (changed bool) {
	type output struct {
		of    *Select
		index int
	}
	read := map[output]bool{}
	var bodies []*Select
	q.Select.Visit(Visitor{
		Source: func(s *Source) {
			if s.Body() != nil {
				bodies = append(bodies, s.Body())
			}
		},
		Expr: func(e *Expr) bool {
			if e.Op == Column {
				read[output{e.Source.Body(), e.Index}] = true
			}
			return true
		},
	})
	for _, body := range bodies {
		for _, term := range body.OrderBy {
			read[output{body, term.Output - 1}] = true
		}
		for _, arm := range body.unionArms() {
			if !arm.Simple() || arm.Distinct || arm.Aggregate {
				continue
			}
			for i, o := range arm.Outputs {
				if !read[output{body, i}] && o.Expr.Op != Literal {
					arm.Outputs[i].Expr, changed = Raw("NULL"), true
				}
			}
		}
	}
	return changed
}

// unionArms returns the SELECTs whose rows, put end to end, are those of s; or nil.
func (s *Select) unionArms() []*Select {
	switch {
	case s.Arms == nil:
		return []*Select{s}
	case slices.ContainsFunc(s.Operators, func(operator string) bool { return operator != "UNION ALL" }):
		return nil
	}
	return s.Arms
}

// Branches flattens q and returns the arms of its UNION ALL, or its one SELECT,
// provided that each only selects from, joins and aggregates tables: inner joins
// with every condition in Where, and no aggregate beyond count, sum, total, avg,
// min and max. Otherwise it says what stands in the way.
func (q *Query) Branches() (branches []*Select, why string) {
	q.Flatten()
	branches = q.Select.unionArms()
	switch {
	case branches == nil:
		return nil, "it uses UNION, INTERSECT or EXCEPT"
	case q.Select.Limit != nil:
		return nil, "it has a LIMIT"
	}
	for _, branch := range branches {
		if why = branch.obstacle(); why != "" {
			return nil, why
		}
	}
	return branches, ""
}

func (s *Select) obstacle() (why string) {
	if s.From == nil {
		return "it has a SELECT that reads no table"
	}
	for _, source := range s.From {
		switch {
		case source.Join != Inner:
			return "it has an outer join"
		case source.Function != "":
			return "it uses " + source.Function
		case source.Table == nil:
			return "it has a subquery in FROM"
		}
	}
	s.Own(func(e *Expr) bool {
		switch {
		case e.Select != nil:
			why = "it has a subquery"
		case e.Call.Over != nil:
			why = "it has a window function"
		case e.IsAggregate() && !e.IsMergeable():
			why = "it uses " + e.Text
		}
		return true
	})
	return why
}

// IsMergeable reports whether the aggregate e can be put together from its results over parts of the rows.
func (e *Expr) IsMergeable() bool {
	return slices.Contains([]string{"count", "sum", "total", "avg", "min", "max"}, e.Text)
}
