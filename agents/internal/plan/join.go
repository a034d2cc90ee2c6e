package plan

import (
	"cmp"
	"slices"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
)

// A part is some sources of one FROM that the sites will join by themselves.
type part struct {
	members []*sqlast.Source // in the order in which they joined it
	where   []*sqlast.Expr
	place   placement
	size    estimate
	probe   *limit // a bet that it is small, which the sites check
}

func (p *part) has(source *sqlast.Source) bool { return slices.Contains(p.members, source) }

// reads reports whether p's members are all that e reads.
func (p *part) reads(e *sqlast.Expr) bool {
	return !slices.ContainsFunc(e.Sources(), func(source *sqlast.Source) bool { return !p.has(source) })
}

// A join is one FROM clause being divided into parts.
type join struct {
	*compiler
	s     *sqlast.Select
	use   usage
	parts []*part // those not yet made into fragments
}

// planJoin replaces the tables that s reads by fragments, from the smallest to
// the largest, so that each can use those before it to fetch less.
func (c *compiler) planJoin(s *sqlast.Select, use usage) {
	j := &join{compiler: c, s: s, use: use}
	for _, source := range s.From {
		if base := c.baseScan(source); base != nil {
			j.parts = append(j.parts, &part{members: []*sqlast.Source{source}, place: base.place})
		}
	}
	for j.uses(Joins) && !s.KeepsUnmatchedRight() && j.combineOnce() {
	}
	for _, source := range s.From {
		if source.Select != nil && j.partOf(source) == nil {
			c.plan(source.Select, usage{})
		}
	}
	for _, p := range j.parts {
		j.takeConditions(p)
		p.size = c.estimatePart(p)
	}
	j.betOnFilter()
	for len(j.parts) > 0 {
		for _, p := range j.parts {
			p.size = j.reducedSize(p)
		}
		p := slices.MinFunc(j.parts, func(a, b *part) int { return cmp.Compare(a.size.rows, b.size.rows) })
		last := len(j.parts) == 1
		if !last {
			j.distrustCount(p)
		}
		if !last || !j.shipRest(p) {
			j.reduceByKeys(p)
		}
		j.extract(p, last)
		j.drop(p)
	}
}

func (j *join) drop(p *part) {
	j.parts = slices.DeleteFunc(j.parts, func(other *part) bool { return other == p })
}

func (j *join) partOf(source *sqlast.Source) *part {
	if i := slices.IndexFunc(j.parts, func(p *part) bool { return p.has(source) }); i >= 0 {
		return j.parts[i]
	}
	return nil
}

// isOptional reports whether an outer join may give NULLs in place of p's rows.
func (j *join) isOptional(p *part) bool { return j.scans[p.members[0]].nullable }

// combineOnce lets some part take in one more source, or another part.
func (j *join) combineOnce() bool {
	for _, p := range j.parts {
		if j.isOptional(p) {
			continue
		}
		for _, source := range j.s.From {
			if other := j.partOf(source); other != p && j.combine(p, source, other) {
				j.drop(other)
				return true
			}
		}
	}
	return false
}

// combine adds source, with the rest of its part if it has one, to p.
func (j *join) combine(p *part, source *sqlast.Source, other *part) bool {
	joining := []*sqlast.Source{source}
	if other != nil {
		if joining = other.members; source != joining[0] {
			return false
		}
	}
	both := &part{members: slices.Concat(p.members, joining), place: p.place}
	local := func(e *sqlast.Expr) bool { return j.canEvaluate(e, both) }
	if !all(source.On, local) || !all(source.Args, local) {
		return false
	}
	// A cross product is better made after the rows have travelled.
	links := func(e *sqlast.Expr) bool {
		read := e.Sources()
		return slices.ContainsFunc(read, p.has) && !p.reads(e) && local(e)
	}
	if source.Join == sqlast.Inner && source.Function == "" && !slices.ContainsFunc(j.s.Where, links) {
		return false
	}
	switch {
	case other == nil:
		if !j.runsAnywhere(source, p) {
			return false
		}
	case other.place.covers(p.place):
	case source.Join == sqlast.Left:
		if !isTied(source, source.On, p.members) || !subset(p.place.hosts, j.scans[source].holders) {
			return false
		}
	case slices.ContainsFunc(joining, func(member *sqlast.Source) bool { return isTied(member, j.s.Where, p.members) }):
		both.place = placement{hosts: intersect(p.place.hosts, other.place.hosts), every: true}
	default:
		return false
	}
	*p = *both
	return true
}

func all[T any](list []T, test func(T) bool) bool {
	return !slices.ContainsFunc(list, func(item T) bool { return !test(item) })
}

// runsAnywhere reports whether each of p's sites can read all of a source that is not a table of the fleet.
func (j *join) runsAnywhere(source *sqlast.Source, p *part) bool {
	if source.Select == nil {
		return source.Function != "" && !j.nestsJSON
	}
	return selfContained(source.Select) && j.storable(source.Select, usage{}) && j.available(asExpr(source.Select), p)
}

// canEvaluate reports whether p's sites can work out e for each of p's rows.
func (c *compiler) canEvaluate(e *sqlast.Expr, p *part) bool {
	return p.reads(e) && !e.Contains((*sqlast.Expr).IsVolatile) && c.available(e, p)
}

// conditions returns the list of conditions that p's rows must meet to count, or nil.
func (j *join) conditions(p *part) *[]*sqlast.Expr {
	switch {
	case !j.isOptional(p):
		return &j.s.Where
	case !j.s.KeepsUnmatchedRight():
		return &p.members[0].On
	}
	return nil
}

// takeConditions moves to p the conditions that its sites can test.
func (j *join) takeConditions(p *part) {
	list := j.conditions(p)
	if list == nil || !j.uses(Filters) && len(p.members) == 1 {
		return
	}
	*list = slices.DeleteFunc(*list, func(e *sqlast.Expr) bool {
		taken := j.canEvaluate(e, p) || j.shipSubqueries(e, p)
		if taken {
			p.where = append(p.where, e)
		}
		return taken
	})
}

// extract makes p a fragment, and puts a scan of that in place of p's members.
// Only the last part may be summarized: the others must then be plain rows.
func (j *join) extract(p *part, last bool) {
	s := j.s
	f := j.newFragment(p.place, p.size)
	f.probe, f.origin = p.probe, j.scans[p.members[0]].ordinal
	f.query = &sqlast.Select{Where: p.where}
	x := &extraction{join: j, part: p, fragment: f, source: &sqlast.Source{Table: f.table}, optional: j.isOptional(p)}

	f.query.From = slices.Clone(p.members)
	at := slices.IndexFunc(s.From, func(source *sqlast.Source) bool { return p.has(source) && source.Join != sqlast.Left })
	if len(p.members) == 1 || at < 0 {
		at = slices.Index(s.From, p.members[0])
	}
	first := s.From[at]
	x.source.Join, x.source.On, first.Join, first.On = first.Join, first.On, sqlast.Inner, nil
	s.From[at] = x.source
	s.From = slices.DeleteFunc(s.From, p.has)
	x.alone = len(s.From) == 1 && len(s.Where) == 0

	summarized := last && p.probe == nil && (x.pushLimit() || x.pushAggregates() || x.pushDistinct())
	if !summarized {
		x.pushColumns()
	}
	if f.query.Outputs == nil {
		x.store(sqlast.Raw("1"), foldKey)
	}
	j.finish(f)
}
