// Package join describes the select-project-join part of a view to its sources, and works out the
// route by which a change to one of its tables is joined with the rest.
//
// All SQL here is in SQLite's dialect and runs on shadows. Column c of alias a is spelled aA_C, and
// the name of alias a's site is parameter A+1.
package join

import (
	"crypto/sha256"
	"fmt"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// A Spec is what a warehouse tells one source about one join.
type Spec struct {
	Join   Join
	Serves []int // the aliases that this source supplies, in some branch
}

// A Join is one SELECT of a view, up to the point where rows are aggregated.
type Join struct {
	Aliases    []Copy
	Conditions []Condition
	Keys       []Expr // the rows of the result are tallied by the exact values of these
	Measures   []Measure
}

// A Copy is the part of a table that a shadow keeps. Aliases with equal Copies share one.
type Copy struct {
	Table   string
	Columns []Column
	Indexes []string // each is a list of terms over the columns c0, c1, ...
	Watch   bool     // keep no rows: only notice that the table was written
}

// A Column has the affinity and collation that the fleet declared, whatever the site's own are.
type Column struct {
	Name      string
	Affinity  sitedb.Affinity
	Collation string
}

// Definition is the column's type, as in CREATE TABLE.
func (c Column) Definition() string {
	definition := c.Affinity.String()
	if c.Collation != "" {
		definition += " COLLATE " + sitedb.QuoteName(c.Collation)
	}
	return definition
}

// Name is the name of the copy's table in any shadow.
func (c Copy) Name() string {
	sum := sha256.Sum256(wire.Marshal(c))
	return fmt.Sprintf("copy_%x", sum[:10])
}

// ColumnNames lists the names of the columns at the site.
func (c Copy) ColumnNames() []string {
	names := make([]string, len(c.Columns))
	for i, column := range c.Columns {
		names[i] = column.Name
	}
	return names
}

// A Ref is a column of an alias.
type Ref struct{ Alias, Column int }

// String spells the column in SQL.
func (r Ref) String() string { return fmt.Sprintf("a%d_%d", r.Alias, r.Column) }

// HostSQL spells the _host of an alias.
func HostSQL(alias int) string { return fmt.Sprintf("CAST(?%d AS TEXT)", alias+1) }

// An Expr is SQL, with the columns that it reads.
type Expr struct {
	SQL   string
	Reads []Ref
}

// A Condition is one conjunct of the WHERE clause.
type Condition struct {
	Expr     Expr
	Equality bool // it equates something of one alias with something of another
}

// A Measure is what the aggregates over one argument need to know about a group.
type Measure struct {
	Arg  Expr
	Kind Kind
}

// Kind is how a measure tallies the values of its argument that are not NULL.
type Kind uint8

// The kinds of measure.
const (
	Count  Kind = iota // how many there are
	Sum                // and their exact sum
	Values             // how many there are of each: for min, max and count(DISTINCT)
)

// Check reports whether a spec from another host is safe to plan with.
func (s Spec) Check() error {
	j := s.Join
	exprs := j.results()
	for _, c := range j.Conditions {
		exprs = append(exprs, c.Expr)
	}
	for _, e := range exprs {
		for _, r := range e.Reads {
			if !within(r.Alias, j.Aliases) || !within(r.Column, j.Aliases[r.Alias].Columns) {
				return fmt.Errorf("the view's definition names no column as %v", r)
			}
		}
	}
	for _, alias := range s.Serves {
		if !within(alias, j.Aliases) {
			return fmt.Errorf("the view's definition has no table %d", alias)
		}
	}
	return nil
}

func within[T any](i int, list []T) bool { return 0 <= i && i < len(list) }

// results are the columns of a route's last leg, after the weight.
func (j Join) results() []Expr {
	exprs := append([]Expr(nil), j.Keys...)
	for _, m := range j.Measures {
		exprs = append(exprs, m.Arg)
	}
	return exprs
}
