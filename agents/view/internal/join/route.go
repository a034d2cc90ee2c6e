package join

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Route joins the change to one alias with the other aliases. Every host works it out alike.
//
// Each arm starts at the source, where it reads the change, and then visits its peers. With one arm,
// the last leg gives the result. With more, each brings its peers' columns back to the source,
// labelled with the changed row that they belong to, and Merge puts them together.
type Route struct {
	Arms  [][]*Leg
	Merge *Leg
}

// A Leg is one statement at one site.
//
// Its first column identifies the changed row, and is negative if that row was removed. In a final
// leg the join's keys and the arguments of its measures follow; in others, what later legs need.
type Leg struct {
	At      int   // an alias of the site where it runs
	Aliases []int // those that it reads from the site's shadow
	Inputs  []Input
	SQL     string
	Final   bool
	Width   int
}

// An Input is a temporary table to be loaded with the rows from an earlier leg.
type Input struct {
	Name, Create string
	Width        int
}

// TickParam is the parameter for the moment as of which an alias is read.
func (j Join) TickParam(alias int) int { return len(j.Aliases) + alias + 1 }

// SinceParam is the parameter for the moment at which the change begins.
func (j Join) SinceParam() int { return 2*len(j.Aliases) + 1 }

// OrderByKeys is the clause that sorts the rows of a final leg.
func (j Join) OrderByKeys() string {
	columns := make([]string, len(j.Keys))
	for i := range columns {
		columns[i] = strconv.Itoa(2 + i)
	}
	return " ORDER BY " + strings.Join(columns, ", ")
}

// A Course picks one of a join's routes.
type Course struct {
	Changed int  // the alias
	Serial  bool // its arms are joined into one
}

// Route plans for a change to one alias. Only which sites are equal matters, not their names.
func (j Join) Route(course Course, sites []string) *Route {
	changed := course.Changed
	p := planner{Join: j, changed: changed, sites: sites}
	var local []int
	var remote [][]int
	for _, arm := range p.arms() {
		if slices.ContainsFunc(arm, func(alias int) bool { return sites[alias] != sites[changed] }) {
			remote = append(remote, arm)
		} else {
			local = append(local, arm...)
		}
	}
	if len(remote) <= 1 || course.Serial {
		legs, _ := p.walk(slices.Concat(append([][]int{local}, remote...)...), j.results(), true)
		return &Route{Arms: [][]*Leg{legs}}
	}

	spanning := slices.DeleteFunc(slices.Clone(j.Conditions), func(c Condition) bool {
		return slices.ContainsFunc(remote, func(arm []int) bool { return p.within(c, arm) })
	})
	wanted := append(j.results(), exprsOf(spanning)...)
	route := &Route{Merge: &Leg{At: changed, Aliases: append([]int{changed}, local...), Final: true}}
	var from []string
	for i, arm := range remote {
		legs, carried := p.walk(arm, wanted, false)
		input := p.input(i, carried)
		route.Arms, route.Merge.Inputs = append(route.Arms, legs), append(route.Merge.Inputs, input)
		if from = append(from, fmt.Sprintf("%s AS arm%d", input.Name, i)); i > 0 {
			from[i] += fmt.Sprintf(" ON arm%d.id = arm0.id", i)
		}
	}
	from = append(from, p.shadow(changed, "born AS changed", "true")+" ON changed = abs(arm0.id)")
	route.Merge.SQL = p.statement(route.Merge, "arm0.id", sqlOf(j.results()), strings.Join(from, " CROSS JOIN "), local, spanning)
	return route
}

type planner struct {
	Join
	changed int
	sites   []string
}

func (c Condition) aliases() []int {
	var aliases []int
	for _, r := range c.Expr.Reads {
		if !slices.Contains(aliases, r.Alias) {
			aliases = append(aliases, r.Alias)
		}
	}
	return aliases
}

// within reports whether c can be checked with only the changed alias and these.
func (p planner) within(c Condition, aliases []int) bool {
	return !slices.ContainsFunc(c.Expr.Reads, func(r Ref) bool { return r.Alias != p.changed && !slices.Contains(aliases, r.Alias) })
}

// link rates how well an alias is tied to some others: 2 by an equality, 1 otherwise, 0 not at all.
func (p planner) link(alias int, others []int) int {
	best := 0
	for _, c := range p.Conditions {
		ends := c.aliases()
		if len(ends) != 2 || !slices.Contains(ends, alias) || !slices.Contains(others, ends[0]+ends[1]-alias) {
			continue
		}
		if best = 1; c.Equality {
			return 2
		}
	}
	return best
}

// arms returns the connected parts of the join graph without the changed alias, each in the order
// of its visits. An inequality connects only an alias that nothing better would reach.
func (p planner) arms() [][]int {
	var left []int
	for alias := range p.Aliases {
		if alias != p.changed {
			left = append(left, alias)
		}
	}
	take := func(rate func(alias int) int) (int, bool) {
		best := slices.MaxFunc(left, func(a, b int) int { return cmp.Compare(rate(a), rate(b)) })
		if rate(best) < 0 {
			return 0, false
		}
		left = slices.DeleteFunc(left, func(alias int) bool { return alias == best })
		return best, true
	}
	near := func(alias, here int) int {
		if p.sites[alias] == p.sites[here] {
			return 1
		}
		return 0
	}
	var arms [][]int
	for len(left) > 0 {
		first, _ := take(func(alias int) int { return 2*p.link(alias, []int{p.changed}) + near(alias, p.changed) })
		arm := []int{first}
		for len(left) > 0 {
			next, ok := take(func(alias int) int {
				link := p.link(alias, arm)
				if link == 0 || link == 1 && p.link(alias, append([]int{p.changed}, left...)) == 2 {
					return -1
				}
				return 2*link + near(alias, arm[len(arm)-1])
			})
			if !ok {
				break
			}
			arm = append(arm, next)
		}
		arms = append(arms, arm)
	}
	return arms
}

// walk makes the legs that take the change through some aliases, one leg for each stay at a site.
// If it is not final, it ends with the columns of those aliases that wanted reads.
func (p planner) walk(aliases []int, wanted []Expr, final bool) (legs []*Leg, carried []Ref) {
	pending := slices.DeleteFunc(slices.Clone(p.Conditions), func(c Condition) bool { return !p.within(c, aliases) })
	for done := 0; len(legs) == 0 || done < len(aliases); {
		leg, start := &Leg{At: p.changed}, done
		if len(legs) > 0 {
			leg.At, leg.Inputs = aliases[done], []Input{p.input(0, carried)}
		}
		for done < len(aliases) && p.sites[aliases[done]] == p.sites[leg.At] {
			done++
		}
		here, seen := aliases[start:done], aliases[:done]
		ready := func(c Condition) bool { return p.within(c, seen) }
		conditions := slices.DeleteFunc(slices.Clone(pending), func(c Condition) bool { return !ready(c) })
		pending = slices.DeleteFunc(pending, ready)

		carried = nil
		carry := func(exprs []Expr, ofChange bool) {
			for _, e := range exprs {
				for _, r := range e.Reads {
					if (slices.Contains(seen, r.Alias) || r.Alias == p.changed && ofChange) && !slices.Contains(carried, r) {
						carried = append(carried, r)
					}
				}
			}
		}
		carry(exprsOf(pending), true)
		carry(wanted, final) // A merge reads the changed row again rather than have it travel.
		columns := sqlOf(wanted)
		if leg.Final = final && done == len(aliases); !leg.Final {
			columns = nil
			for _, r := range carried {
				columns = append(columns, r.String())
			}
		}

		if leg.Aliases = here; len(legs) > 0 {
			leg.SQL = p.statement(leg, "id", columns, leg.Inputs[0].Name, here, conditions)
		} else {
			leg.Aliases = append([]int{p.changed}, here...)
			since, until := p.SinceParam(), p.TickParam(p.changed)
			added := p.shadow(p.changed, "born AS id", fmt.Sprintf("born > ?%d AND born <= ?%d AND (+died IS NULL OR +died > ?%[2]d)", since, until))
			removed := p.shadow(p.changed, "-born AS id", fmt.Sprintf("died > ?%d AND died <= ?%d AND +born <= ?%[1]d", since, until))
			leg.SQL = p.statement(leg, "id", columns, added, here, conditions) + "\nUNION ALL " + p.statement(leg, "id", columns, removed, here, conditions)
		}
		legs = append(legs, leg)
	}
	return legs, carried
}

// statement joins from with some aliases, each as of its tick.
func (p planner) statement(leg *Leg, id string, columns []string, from string, aliases []int, conditions []Condition) string {
	leg.Width = 1 + len(columns)
	sql := "SELECT " + strings.Join(append([]string{id}, columns...), ", ") + " FROM " + from
	for _, alias := range aliases {
		// The plus signs keep SQLite from preferring these ranges to the join's own indexes.
		alive := fmt.Sprintf("+born <= ?%d AND (+died IS NULL OR +died > ?%[1]d)", p.TickParam(alias))
		if len(p.Aliases[alias].Indexes) > 0 {
			alive += " AND filed"
		}
		sql += ", " + p.shadow(alias, "1", alive)
	}
	if len(conditions) > 0 {
		sql += " WHERE (" + strings.Join(sqlOf(exprsOf(conditions)), ") AND (") + ")"
	}
	return sql
}

// shadow is a subquery, which SQLite flattens, that gives a copy's columns the names of an alias.
func (p planner) shadow(alias int, first, where string) string {
	columns := []string{first}
	for i := range p.Aliases[alias].Columns {
		columns = append(columns, fmt.Sprintf("c%d AS %v", i, Ref{alias, i}))
	}
	return fmt.Sprintf("(SELECT %s FROM main.%s WHERE %s)", strings.Join(columns, ", "), p.Aliases[alias].Name(), where)
}

func (p planner) input(position int, refs []Ref) Input {
	shape := Copy{Table: fmt.Sprint(position, refs)}
	columns := []string{"id INTEGER"}
	for _, r := range refs {
		column := p.Aliases[r.Alias].Columns[r.Column]
		shape.Columns, columns = append(shape.Columns, column), append(columns, r.String()+" "+column.Definition())
	}
	name := "carried_" + shape.Name()
	input := Input{
		Name:   name,
		Create: fmt.Sprintf("CREATE TEMP TABLE IF NOT EXISTS %s(%s)", name, strings.Join(columns, ", ")),
		Width:  len(columns),
	}
	if position > 0 {
		input.Create += fmt.Sprintf("; CREATE INDEX IF NOT EXISTS temp.%s_id ON %[1]s(id)", name)
	}
	return input
}

func exprsOf(conditions []Condition) []Expr {
	exprs := make([]Expr, len(conditions))
	for i, c := range conditions {
		exprs[i] = c.Expr
	}
	return exprs
}

func sqlOf(exprs []Expr) []string {
	list := make([]string, len(exprs))
	for i, e := range exprs {
		list[i] = e.SQL
	}
	return list
}
