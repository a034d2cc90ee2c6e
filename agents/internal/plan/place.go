package plan

import (
	"fmt"
	"slices"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// A placement says where some rows are.
type placement struct {
	hosts []string // sorted
	every bool     // each host has some of them; otherwise each has them all
}

// covers reports whether all of p's rows are at each host of other.
func (p placement) covers(other placement) bool { return !p.every && subset(other.hosts, p.hosts) }

// tasks is how many hosts must be asked.
func (p placement) tasks() int {
	if p.every {
		return max(len(p.hosts), 1)
	}
	return 1
}

func has(sorted []string, host string) bool {
	_, found := slices.BinarySearch(sorted, host)
	return found
}

func subset(these, of []string) bool {
	return !slices.ContainsFunc(these, func(host string) bool { return !has(of, host) })
}

func intersect(a, b []string) []string {
	return slices.DeleteFunc(slices.Clone(a), func(host string) bool { return !has(b, host) })
}

func without(hosts, unwanted []string) []string {
	if len(unwanted) == 0 {
		return hosts
	}
	return slices.DeleteFunc(slices.Clone(hosts), func(host string) bool { return slices.Contains(unwanted, host) })
}

// A scan is what is known of one of the query's own sources.
type scan struct {
	ordinal  int
	nullable bool      // an outer join may give NULLs in place of its row
	holders  []string  // of its table, where it can be read
	place    placement // of the rows that the query can use
}

// baseScan returns the scan of a source that reads a table of the fleet, else nil.
func (c *compiler) baseScan(source *sqlast.Source) *scan {
	if source.Table == nil {
		return nil
	}
	return c.scans[source]
}

// readsOneCopy reports whether source stands for any one of its table's copies.
func readsOneCopy(source *sqlast.Source) bool {
	return source.Table.Kind == sqlast.Copied && !source.ReadsHost
}

// survey places the sources of s. Enclosing SELECTs have been surveyed.
func (c *compiler) survey(s *sqlast.Select) bool {
	c.selects[s] = len(c.selects)
	s.HoistConditions()
	if c.uses(Joins) {
		simplifyLeftJoins(s)
	}
	for i, source := range s.From {
		sc := &scan{ordinal: len(c.scans)}
		c.scans[source] = sc
		sc.nullable = source.Join == sqlast.Left || source.Join == sqlast.Full ||
			slices.ContainsFunc(s.From[i+1:], func(later *sqlast.Source) bool { return later.Join >= sqlast.Right })
		table := source.Table
		if table == nil {
			continue
		}
		sc.holders = table.Holders
		if sc.place.every = table.Kind != sqlast.Single && !readsOneCopy(source); !sc.place.every && !c.request.Each {
			if sc.holders = without(sc.holders, table.Stale); len(sc.holders) == 0 {
				c.err = fmt.Errorf("no host has a copy of %s that can be read; hostd tables says why", table.Name)
			}
		}
		sc.place.hosts = sc.holders
	}
	if c.uses(Prune) && !c.request.Each {
		c.prune(s)
	}
	for _, source := range s.From {
		sc := c.scans[source]
		// Missing sites go last, so that losing one changes as few subqueries as can be.
		sc.place.every = sc.place.every && len(sc.place.hosts) != 1
		sc.holders, sc.place.hosts = without(sc.holders, c.missing), without(sc.place.hosts, c.missing)
	}
	return true
}

// simplifyLeftJoins makes inner joins of those whose rows of NULLs WHERE would drop anyway.
func simplifyLeftJoins(s *sqlast.Select) {
	if s.KeepsUnmatchedRight() {
		return
	}
	for _, source := range slices.Backward(s.From) {
		if source.Join == sqlast.Left && slices.ContainsFunc(s.Where, func(e *sqlast.Expr) bool { return rejectsNull(e, source) }) {
			source.Join = sqlast.Inner
			s.HoistConditions()
		}
	}
}

func rejectsNull(e *sqlast.Expr, source *sqlast.Source) bool {
	isColumn := func(operand *sqlast.Expr) bool { return operand.Op == sqlast.Column && operand.Source == source }
	switch e.Text {
	case "=", "<>", "<", "<=", ">", ">=", "LIKE", "GLOB":
		return e.Op == sqlast.Infix && slices.ContainsFunc(e.Args[:2], isColumn)
	case "IN", "BETWEEN":
		return e.Op != sqlast.Collate && isColumn(e.Args[0])
	}
	return false
}

// conditionsOn returns the conditions that each row of source must meet to count.
func (c *compiler) conditionsOn(source *sqlast.Source, s *sqlast.Select) []*sqlast.Expr {
	switch {
	case !c.scans[source].nullable:
		return s.Where
	case !s.KeepsUnmatchedRight():
		return source.On
	}
	return nil
}

// prune narrows the sites of s's sources by the conditions on their _host. The
// conditions stay, so a site that is asked for another reason adds no rows.
func (c *compiler) prune(s *sqlast.Select) {
	for _, source := range s.From {
		if !source.ReadsHost || !c.scans[source].place.every {
			continue
		}
		var tests []*sqlast.Expr
		for _, e := range c.conditionsOn(source, s) {
			other := func(node *sqlast.Expr) bool {
				return node.Op == sqlast.Column && (!node.IsHost() || node.Source != source) ||
					node.Select != nil || node.IsVolatile() || node.Op == sqlast.Param && node.Index == sqlast.NowParam
			}
			if e.Contains((*sqlast.Expr).IsHost) && !e.Contains(other) {
				tests = append(tests, e)
			}
		}
		if place := &c.scans[source].place; tests != nil && place.hosts != nil {
			place.hosts = c.hostsThatPass(place.hosts, tests)
		}
	}
	for narrowed := true; narrowed; {
		narrowed = false
		for _, source := range s.From {
			place := &c.scans[source].place
			for _, e := range c.conditionsOn(source, s) {
				if other := c.scans[tiedTo(e, source)]; other != nil && place.every && !subset(place.hosts, other.place.hosts) {
					place.hosts, narrowed = intersect(place.hosts, other.place.hosts), true
				}
			}
		}
	}
}

// tiedTo returns the source whose _host e equates with that of source, or nil.
func tiedTo(e *sqlast.Expr, source *sqlast.Source) *sqlast.Source {
	switch a, b, _ := sqlast.HostTie(e); source {
	case a:
		return b
	case b:
		return a
	}
	return nil
}

func (c *compiler) hostsThatPass(hosts []string, tests []*sqlast.Expr) []string {
	list := &sqlast.Select{Outputs: []sqlast.Output{{}}}
	for _, host := range hosts {
		list.Values = append(list.Values, []*sqlast.Expr{sqlast.Raw(sitedb.QuoteText(host))})
	}
	source := &sqlast.Source{Select: list}
	s := &sqlast.Select{From: []*sqlast.Source{source}, Outputs: []sqlast.Output{{Expr: source.Column(0)}}, Where: tests}
	s.Replace(func(e *sqlast.Expr) *sqlast.Expr {
		if e.IsHost() {
			return &sqlast.Expr{Op: sqlast.Cast, Text: "TEXT", Args: []*sqlast.Expr{source.Column(0)}}
		}
		return nil
	})
	l := c.local(s)
	c.strategy.readsParams = c.strategy.readsParams || l.params != nil
	var passed []string
	err := evaluateAlone(l, c.request, func(row []sitedb.Value) error {
		passed = append(passed, row[0].Text())
		return nil
	})
	if err != nil {
		c.err = err
	}
	slices.Sort(passed)
	return passed
}

// available reports whether the subqueries of e give the same at each of p's
// sites as they would over the whole fleet.
func (c *compiler) available(e *sqlast.Expr, p *part) bool {
	if !e.Contains(func(node *sqlast.Expr) bool { return node.Select != nil }) {
		return true
	}
	if !c.uses(Joins) || e.NeedsCTE() {
		return false
	}
	// Sources whose rows count only if they are at the site where e is evaluated.
	here := slices.Clone(p.members)
	ok := true
	e.Visit(sqlast.Visitor{
		Expr: func(node *sqlast.Expr) bool {
			if source := c.matchedByHost(node, here); source != nil {
				here = append(here, source)
			}
			return ok
		},
		Select: func(s *sqlast.Select) bool {
			for count := -1; count != len(here); {
				count = len(here)
				for _, source := range s.From {
					if !slices.Contains(here, source) && c.baseScan(source) != nil && isTied(source, c.conditionsOn(source, s), here) {
						here = append(here, source)
					}
				}
			}
			return ok
		},
		Source: func(source *sqlast.Source) {
			if base := c.baseScan(source); base != nil {
				ok = ok && (base.place.covers(p.place) || slices.Contains(here, source) && subset(p.place.hosts, base.holders))
			} else {
				ok = ok && c.fragments[source.Table] == nil
			}
		},
	})
	return ok
}

func isTied(source *sqlast.Source, conditions []*sqlast.Expr, to []*sqlast.Source) bool {
	return slices.ContainsFunc(conditions, func(e *sqlast.Expr) bool { return slices.Contains(to, tiedTo(e, source)) })
}

// matchedByHost returns b for "(a._host, ...) IN (SELECT b._host, ... FROM b)", with a among here.
func (c *compiler) matchedByHost(e *sqlast.Expr, here []*sqlast.Source) *sqlast.Source {
	s := e.Select
	if e.Op != sqlast.In || s == nil || e.Args[0].Op != sqlast.Vector || !s.Simple() || s.Aggregate || s.Limit != nil || s.HasWindow() {
		return nil
	}
	for i, left := range e.Args[0].Args {
		if right := s.Outputs[i].Expr; c.isRealHost(left) && c.isRealHost(right) &&
			slices.Contains(here, left.Source) && slices.Contains(s.From, right.Source) {
			return right.Source
		}
	}
	return nil
}

// isRealHost reports whether e is a _host that is never NULL.
func (c *compiler) isRealHost(e *sqlast.Expr) bool { return e.IsHost() && !c.scans[e.Source].nullable }
