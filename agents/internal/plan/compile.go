package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
)

// A strategy is one way to answer a query: what the sites run, and the merge.
type strategy struct {
	fragments   []*fragment // each after those that its inputs need
	merge       *local
	readsParams bool // other parameters could give another strategy
}

// setbacks are what running a strategy has shown to be otherwise than it assumed.
type setbacks struct {
	missing []string // sites to leave out
	refused []bet
}

// A bet is a rewrite that pays only if some result is small. Its size is checked
// when it is known; if the bet is lost, the query is planned again without it.
type bet struct {
	rewrite Rewrites
	on      [2]int // the ordinals of the sources or SELECTs concerned
}

// A compiler rewrites a query's tree, in place, into the merge. Wherever it
// takes something out for the sites to do, it leaves a scan of a scratch table.
type compiler struct {
	setbacks
	query   *sqlast.Query
	request Request
	enabled Rewrites
	err     error

	strategy  strategy
	fragments map[*sqlast.Table]*fragment
	inputs    map[*sqlast.Table]*input
	scans     map[*sqlast.Source]*scan
	selects   map[*sqlast.Select]int
	nestsJSON bool // some function tells JSON from text by the mark that others leave
}

func compile(q *sqlast.Query, r Request, s setbacks) (*strategy, error) {
	c := &compiler{
		setbacks: s, query: q, request: r, enabled: All &^ r.Disable,
		fragments: map[*sqlast.Table]*fragment{}, inputs: map[*sqlast.Table]*input{},
		scans: map[*sqlast.Source]*scan{}, selects: map[*sqlast.Select]int{},
	}
	c.strategy.readsParams = q.ReadTimeParams(r.Params)
	if q.Entangled {
		c.enabled = 0
	}
	if c.uses(Flatten) {
		q.Flatten()
	}
	c.nestsJSON = q.Select.Contains(takesJSON)
	q.Select.Visit(sqlast.Visitor{Select: c.survey})
	if r.Each {
		c.planEach(q.Select)
	} else {
		c.plan(q.Select, usage{answer: true})
	}
	c.strategy.merge = c.local(q.Select)
	strategy := c.strategy
	return &strategy, c.err
}

func (c *compiler) uses(r Rewrites) bool { return c.enabled&r != 0 }

func (c *compiler) mayBet(b bet) bool { return c.uses(b.rewrite) && !slices.Contains(c.refused, b) }

func takesJSON(e *sqlast.Expr) bool {
	return e.Op == sqlast.Func && e.IsJSON() &&
		!slices.Contains([]string{"json", "json_extract", "json_type", "json_valid", "json_array_length"}, e.Text)
}

// usage says what matters about a SELECT's rows to whatever reads them.
type usage struct {
	answer bool // they go to the user as they are
	set    bool // duplicates make no difference
	// exact is for the arms of a nested compound, whose affinity SQLite guesses
	// from the very form of their result columns.
	exact bool
}

func (c *compiler) plan(s *sqlast.Select, use usage) {
	if c.uses(Whole) && c.sendWhole(s, use) {
		return
	}
	for _, cte := range s.With {
		c.plan(cte.Select, usage{})
	}
	for _, arm := range s.Arms {
		set := use.set && s.Limit == nil || !slices.Contains(s.Operators, "UNION ALL")
		c.plan(arm, usage{set: set, exact: !use.answer})
	}
	if s.From != nil {
		c.planJoin(s, use)
	}
	s.Own(func(e *sqlast.Expr) bool {
		if e.Select != nil {
			c.planSubquery(e)
		}
		return true
	})
}

func (c *compiler) planSubquery(e *sqlast.Expr) {
	s := e.Select
	if e.Op == sqlast.Exists && s.Simple() {
		s.Distinct = false // SQLite ignores it here, even under an OFFSET
	}
	if e.Op != sqlast.In && c.uses(TopK) && s.Limit == nil && s.Simple() && !s.Aggregate && selfContained(s) {
		s.Limit = sqlast.Raw("1") // no more is read
	}
	c.plan(s, usage{set: e.Op != sqlast.Subquery})
}

func asExpr(s *sqlast.Select) *sqlast.Expr { return &sqlast.Expr{Op: sqlast.Subquery, Select: s} }

// selfContained reports whether s can run by itself, and gives the same rows each time.
func selfContained(s *sqlast.Select) bool {
	e := asExpr(s)
	return e.Sources() == nil && !e.NeedsCTE() && !e.Contains((*sqlast.Expr).IsVolatile)
}

// sendWhole hands s to a site that has all the rows it reads, if there is one.
func (c *compiler) sendWhole(s *sqlast.Select, use usage) bool {
	var places []placement
	possible := true
	s.Visit(sqlast.Visitor{Source: func(source *sqlast.Source) {
		if source.Table != nil {
			base := c.baseScan(source)
			if possible = possible && base != nil && !base.place.every; possible {
				places = append(places, base.place)
			}
		}
	}})
	if !possible || places == nil {
		return false
	}
	place := slices.MinFunc(places, func(a, b placement) int { return len(a.hosts) - len(b.hosts) })
	if len(place.hosts) == 0 || slices.ContainsFunc(places, func(p placement) bool { return !p.covers(place) }) ||
		!selfContained(s) || !use.answer && !c.storable(s, use) {
		return false
	}
	f := c.newFragment(place, c.estimateSelect(s))
	f.query = c.detach(s, f.table, use.answer)
	c.finish(f)
	return true
}

// storable reports whether a table can stand in for the result of s.
func (c *compiler) storable(s *sqlast.Select, use usage) bool {
	return s.Simple() && !slices.ContainsFunc(s.Outputs, func(o sqlast.Output) bool {
		return !c.survivesStorage(o.Expr) || use.exact && o.Expr.Op != sqlast.Column
	})
}

// detach moves s to a new node, which it returns, and leaves in its place a scan
// of table, to which it adds the columns.
func (c *compiler) detach(s *sqlast.Select, table *sqlast.Table, answer bool) *sqlast.Select {
	moved := *s
	source := &sqlast.Source{Table: table}
	*s = sqlast.Select{From: []*sqlast.Source{source}}
	for _, output := range moved.Outputs {
		if answer {
			output.Expr = sqlast.Raw("NULL") // nothing will compare it
		}
		stored := addColumn(source, output.Name, output.Expr)
		s.Outputs = append(s.Outputs, sqlast.Output{Name: output.Name, Expr: c.standIn(stored, output.Expr)})
	}
	return &moved
}

// planEach has every site that holds all the tables run the query as it is.
func (c *compiler) planEach(s *sqlast.Select) {
	hosts := slices.Sorted(slices.Values(c.request.On))
	var names []string
	for i, table := range c.query.Tables {
		if i == 0 && hosts == nil {
			hosts = table.Holders
		}
		hosts, names = intersect(hosts, table.Holders), append(names, table.Name)
	}
	switch {
	case len(hosts) == 0 && names == nil:
		c.err = errors.New("the query reads no table; say where to run it with --on HOSTS")
	case len(hosts) == 0:
		c.err = fmt.Errorf("none of the hosts asked holds %s; hostd tables lists the holders", strings.Join(names, " and "))
	}
	// A site's count of no rows should still say whose it is.
	s.Replace(func(e *sqlast.Expr) *sqlast.Expr {
		if e.IsHost() && !c.scans[e.Source].nullable {
			return &sqlast.Expr{Op: sqlast.Cast, Text: "TEXT", Args: []*sqlast.Expr{{Op: sqlast.Param, Index: hostParam}}}
		}
		return nil
	})
	f := c.newFragment(placement{hosts: without(slices.Compact(hosts), c.missing), every: true}, estimate{})
	f.query = c.detach(s, f.table, true)
	c.finish(f)
}
