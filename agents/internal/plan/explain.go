package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Explanation is a plan for people to read. If a side of a join proves larger
// than it supposes, the query goes on without sending that side.
type Explanation struct {
	Steps []Step
	Merge string // the SQL that makes the answer from the steps' results
}

// Step is one subquery and where it runs.
type Step struct {
	Round  int    // from 1
	Name   string // by which later SQL reads its result
	Hosts  []string
	AnyOne bool // one of Hosts is enough
	SQL    string
	Inputs []string // "name = SELECT ...", for each table that is sent with it
}

// Explain describes the plan.
func (p *Plan) Explain() Explanation {
	e := Explanation{Merge: p.first.merge.shown}
	for _, f := range p.first.fragments {
		step := Step{Round: f.round + 1, Name: f.table.Name, Hosts: f.place.hosts, AnyOne: len(f.shares) < len(f.place.hosts), SQL: f.shown}
		for _, in := range f.inputs {
			step.Inputs = append(step.Inputs, in.table.Name+" = "+in.query.shown)
		}
		e.Steps = append(e.Steps, step)
	}
	slices.SortStableFunc(e.Steps, func(a, b Step) int { return cmp.Compare(a.Round, b.Round) })
	return e
}

func (e Explanation) String() string {
	var b strings.Builder
	for _, step := range e.Steps {
		where := strings.Join(step.Hosts, ", ")
		switch {
		case step.AnyOne:
			where = "any of " + where
		case where == "":
			where = "no site"
		}
		fmt.Fprintf(&b, "round %d, at %s:\n", step.Round, where)
		for _, input := range step.Inputs {
			fmt.Fprintf(&b, "  given %s\n", input)
		}
		fmt.Fprintf(&b, "  %s = %s\n", step.Name, step.SQL)
	}
	fmt.Fprintf(&b, "merge:\n  %s\n", e.Merge)
	return b.String()
}
