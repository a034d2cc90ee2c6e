package plan

import (
	"math"
	"slices"
	"strconv"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// pushLimit has each site send only its first rows, or its first groups if no
// group spans sites. The merge picks the first among those.
func (x *extraction) pushLimit() bool {
	s, query := x.s, x.fragment.query
	if !x.uses(TopK) || !x.alone || s.HasWindow() || s.Limit == nil && s.Having == nil || s.Aggregate != x.hasWholeGroups() {
		return false
	}
	x.computes, x.finished = true, s.Aggregate
	defer func() { x.finished = false }()
	// What the sites must work out for their order and duplicates to be the query's.
	needed := slices.Clone(s.GroupBy)
	for _, term := range s.OrderBy {
		needed = append(needed, s.Term(term))
	}
	for _, output := range s.Outputs {
		if s.Aggregate || s.Distinct {
			needed = append(needed, output.Expr)
		}
	}
	clause := func(e *sqlast.Expr) bool { return e == nil || x.canEvaluate(e, x.part) }
	constant := func(e *sqlast.Expr) bool {
		return e == nil || !e.Contains(func(node *sqlast.Expr) bool { return node.Select != nil || node.IsVolatile() })
	}
	if !all(needed, func(e *sqlast.Expr) bool { return x.canCarry(e, true) }) || !clause(s.Having) ||
		!constant(s.Limit) || !constant(s.Offset) || s.Distinct && !x.sortsByOutputs() {
		return false
	}

	if s.Limit != nil {
		for _, term := range s.OrderBy {
			at := x.store(s.Term(term), foldKey).Index
			query.OrderBy = append(query.OrderBy, sqlast.Order{Output: at + 1, Direction: term.Direction})
		}
		query.Limit, query.Distinct = rowsNeeded(s.Limit, s.Offset), s.Distinct
		if n, err := strconv.ParseUint(query.Limit.Text, 10, 31); err == nil {
			x.fragment.size.rows = min(x.fragment.size.rows, float64(n)*float64(x.part.place.tasks()))
		}
	}
	query.Aggregate, query.GroupBy, query.Having = s.Aggregate, s.GroupBy, s.Having
	s.Aggregate, s.GroupBy, s.Having = false, nil, nil
	x.carryAll(nil)
	return true
}

func (x *extraction) hasWholeGroups() bool {
	return x.uses(Aggregates) && slices.ContainsFunc(x.s.GroupBy, func(key *sqlast.Expr) bool {
		return x.isRealHost(key) && x.part.has(key.Source)
	})
}

func (x *extraction) sortsByOutputs() bool {
	return all(x.s.OrderBy, func(term sqlast.Order) bool {
		return slices.ContainsFunc(x.s.Outputs, func(o sqlast.Output) bool { return o.Expr.Equal(x.s.Term(term)) })
	})
}

// rowsNeeded is LIMIT plus OFFSET, where a negative limit is none and a negative offset is 0.
func rowsNeeded(limit, offset *sqlast.Expr) *sqlast.Expr {
	if offset == nil {
		return limit
	}
	count, badCount := strconv.ParseUint(limit.Text, 10, 62)
	skipped, badOffset := strconv.ParseUint(offset.Text, 10, 62)
	if badCount == nil && badOffset == nil && limit.Op == sqlast.Literal && offset.Op == sqlast.Literal {
		return sqlast.Raw(strconv.FormatUint(count+skipped, 10))
	}
	zero := sqlast.Raw("0")
	number := func(e *sqlast.Expr) *sqlast.Expr { return sqlast.Binary(e, "+", zero) }
	sum := sqlast.Binary(limit, "+", sqlast.Apply("max", number(offset), zero))
	return choose(sqlast.Binary(number(limit), "<", zero), sqlast.Raw("-1"), sqlast.Apply("min", sum, sqlast.Raw(strconv.FormatInt(math.MaxInt64, 10))))
}

func choose(condition, then, otherwise *sqlast.Expr) *sqlast.Expr {
	return &sqlast.Expr{Op: sqlast.Case, Args: []*sqlast.Expr{condition, then, otherwise}}
}

// pushDistinct has the sites drop rows that repeat in all that the merge reads of them.
func (x *extraction) pushDistinct() bool {
	s := x.s
	if !x.uses(Distinct) || s.Aggregate || !s.Distinct && (!x.use.set || s.Limit != nil) || s.HasWindow() ||
		x.query.Volatile && s.Contains((*sqlast.Expr).IsVolatile) {
		return false
	}
	x.computes = true
	x.carryAll(nil)
	x.setFolds()
	return true
}

func (x *extraction) setFolds() {
	if x.folds == nil {
		x.store(sqlast.Raw("1"), foldKey)
	}
	f := x.fragment
	var keys []*sqlast.Expr
	for i, how := range x.folds {
		if how == foldKey {
			keys = append(keys, f.query.Outputs[i].Expr)
		}
	}
	f.folds = x.folds
	f.final = x.alone && !x.query.Collated && !x.weighs && len(keys) == len(x.s.GroupBy) && all(x.s.GroupBy, func(e *sqlast.Expr) bool { return storedColumn(e) != nil })
	// With no keys SQL makes a row even of no rows, which only a plain total can ignore.
	f.groupable = !x.query.Collated && (keys != nil || f.final) &&
		(x.alone || all(keys, func(e *sqlast.Expr) bool { return e.Op == sqlast.Column }))
}

// pushAggregates has the sites fold the rows that agree in all that the merge
// reads of them outside aggregates: group keys, join keys, arguments of
// count(DISTINCT). Each folded row then joins as each of its rows would have,
// and the merge aggregates the partial results.
func (x *extraction) pushAggregates() bool {
	x.computes = true
	if !x.uses(Aggregates) || !x.s.Aggregate || x.s.KeepsUnmatchedRight() || !x.canFold(x.foldsWhole) {
		return false
	}
	x.carryAll(x.mergeAggregate)
	x.setFolds()
	// SQLite can often find a count, or the least or greatest, without reading the rows.
	if x.alone && !x.weighs && x.s.GroupBy == nil && !slices.Contains(x.folds, foldKey) && !slices.ContainsFunc(x.folds, fold.adds) {
		x.fragment.query, x.fragment.folds = x.fragment.asAggregate(), nil
	}
	return true
}

// canFold reports whether the SELECT gives the same on folded rows, given which
// arguments of aggregates the sites can work out.
func (j *join) canFold(atSites func(*sqlast.Expr) bool) bool {
	perRow := slices.Concat(j.s.Where, j.s.GroupBy)
	for _, source := range j.s.From {
		perRow = slices.Concat(perRow, source.On, source.Args)
	}
	possible := true
	j.s.Own(func(e *sqlast.Expr) bool {
		if e.IsAggregate() {
			perRow = append(perRow, e)
			possible = possible && (ignoresDuplicates(e) || e.IsMergeable() && (e.Text == "count" || atSites(argument(e))))
			// An explicit collation would pass from the argument to the result.
			possible = possible && (ignoresDuplicates(e) || !e.Traits().Explicit)
		}
		return possible
	})
	return possible && all(perRow, func(e *sqlast.Expr) bool { return !e.Contains((*sqlast.Expr).IsVolatile) })
}

func ignoresDuplicates(call *sqlast.Expr) bool {
	return call.Call.Distinct || call.Text == "min" || call.Text == "max"
}

// argument returns the value that an aggregate takes from each row, with its FILTER applied.
func argument(call *sqlast.Expr) *sqlast.Expr {
	value := sqlast.Raw("1")
	if len(call.Args) > 0 {
		value = call.Args[0]
	}
	if call.Call.Filter != nil {
		return choose(call.Call.Filter, value, sqlast.Raw("NULL"))
	}
	return value
}

// foldsWhole reports whether the sites can work out an aggregate's argument.
func (x *extraction) foldsWhole(value *sqlast.Expr) bool {
	return x.canCarry(value, true) || value.Op == sqlast.Literal && !x.optional
}

func (x *extraction) mergeAggregate(call *sqlast.Expr) *sqlast.Expr {
	value, zero := argument(call), sqlast.Raw("0")
	switch {
	case call.Text == "min" || call.Text == "max":
		if collation := call.Args[0].Traits().Collation; x.canCarry(value, true) && (collation == "" || collation == "BINARY") {
			how := foldMin
			if call.Text == "max" {
				how = foldMax
			}
			return sqlast.Apply(call.Text, x.standIn(x.store(value, how), value))
		}
		fallthrough
	case call.Call.Distinct:
		x.weighs = true
		return call.Map(func(operand *sqlast.Expr) *sqlast.Expr { return x.carry(operand, call.Call.Filter == nil, nil) })
	case call.Text == "count" && x.foldsWhole(value):
		return sqlast.Apply("coalesce", sqlast.Apply("sum", x.store(value, foldCount)), zero)
	case call.Text == "count":
		weight := x.store(sqlast.Raw("1"), foldCount)
		if x.optional {
			weight = sqlast.Apply("coalesce", weight, sqlast.Raw("1"))
		}
		counts := sqlast.Binary(x.carry(value, false, nil), "IS NOT", sqlast.Raw("NULL"))
		return sqlast.Apply("coalesce", sqlast.Apply("sum", choose(counts, weight, zero)), zero)
	}
	how := foldTotal
	if call.Text == "sum" {
		how = foldSum
	}
	sum := x.store(asSummand(value), how)
	if call.Text == "avg" {
		return sqlast.Binary(sqlast.Apply("total", sum), "/", sqlast.Apply("sum", x.store(value, foldCount)))
	}
	return sqlast.Apply(call.Text, sum)
}

// asSummand converts text as sum() would, since the sites fold only numbers.
func asSummand(e *sqlast.Expr) *sqlast.Expr {
	if t := e.Traits(); e.Op != sqlast.Column || t.Affinity != sitedb.AffinityText {
		return e
	}
	cast := func(to string) *sqlast.Expr { return &sqlast.Expr{Op: sqlast.Cast, Text: to, Args: []*sqlast.Expr{e}} }
	wellFormed := sqlast.Binary(e, "=", cast("NUMERIC"))
	return choose(wellFormed, sqlast.Binary(e, "+", sqlast.Raw("0")), cast("REAL"))
}
