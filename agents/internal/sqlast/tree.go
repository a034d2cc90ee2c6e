// Package sqlast turns a SQLite SELECT into a small tree in which every name is
// resolved, and prints such trees back as SQL. It alone knows the parser.
package sqlast

import (
	"slices"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// Kind says how a table's rows are placed on its holders.
type Kind uint8

const (
	Single Kind = iota // one holder
	Split              // each holder has some of the rows
	Copied             // each holder has all the rows
)

// Table is what a query may assume of a table.
type Table struct {
	Name        string
	Kind        Kind
	Columns     []sitedb.Column
	Holders     []string // sorted
	Stale       []string // holders of a copied table that are read only if _host is mentioned
	AcrossHosts bool     // its ids are fleet-wide
	Rows        int64    // a rough count over all holders, or 0 if unknown
	Key         []string // the primary key, if known
}

// Indexes of the columns that every table has beside its declared ones.
const (
	HostColumn  = -1
	RowIDColumn = -2
)

var rowIDNames = []string{"rowid", "oid", "_rowid_"}

// Column describes the column at index, which may be a hidden one.
func (t *Table) Column(index int) sitedb.Column {
	switch index {
	case HostColumn:
		return sitedb.Column{Name: "_host", Affinity: sitedb.AffinityText}
	case RowIDColumn:
		for _, name := range rowIDNames {
			if !slices.ContainsFunc(t.Columns, func(c sitedb.Column) bool { return sameName(c.Name, name) }) {
				return sitedb.Column{Name: name, Affinity: sitedb.AffinityInteger}
			}
		}
	}
	return t.Columns[index]
}

// Resolver finds a table by the name that a query uses for it.
type Resolver func(name string) (*Table, error)

// Query is one resolved statement.
type Query struct {
	Select  *Select
	Columns []string // the result's names, as SQLite would give them
	Params  int
	Tables  []*Table

	Volatile bool // it calls a function whose result depends on where or how often it runs
	Clock    bool // it reads the current time
	Collated bool // some collation other than BINARY is in play
	// Entangled means that a subquery holds an aggregate of an enclosing SELECT.
	// SQLite gives such a call to the SELECT whose columns it mentions, so moving
	// any expression could change the meaning.
	Entangled bool
}

// Deterministic reports whether the same rows always give the same answer.
func (q *Query) Deterministic() bool { return !q.Volatile && !q.Clock }

// Select is a simple SELECT, a compound of Arms, or a list of Values. The last
// two have Outputs with names only. Stars, USING, NATURAL, aliases and GROUP BY
// ordinals are already expanded.
type Select struct {
	With      []*CTE
	Distinct  bool
	Aggregate bool
	Outputs   []Output
	From      []*Source
	Where     []*Expr // conjuncts
	GroupBy   []*Expr
	Having    *Expr
	OrderBy   []Order
	Limit     *Expr
	Offset    *Expr

	Arms      []*Select
	Operators []string // between the arms: "UNION ALL", "EXCEPT", ...
	Values    [][]*Expr
}

// Simple reports whether s is neither a compound nor a list of values.
func (s *Select) Simple() bool { return s.Arms == nil && s.Values == nil }

// Output is one result column.
type Output struct {
	Name string
	Expr *Expr

	label string // the alias by which an entangled subquery refers to it
}

// Order is one term of an ORDER BY: an expression or a result column.
type Order struct {
	Expr      *Expr
	Output    int    // counted from 1, when Expr is nil
	Collation string // applied to that result column
	Direction string // "", "DESC", "DESC NULLS FIRST", ...
}

// Term returns the expression that o sorts the simple SELECT s by.
func (s *Select) Term(o Order) *Expr {
	switch {
	case o.Expr != nil:
		return o.Expr
	case o.Collation != "":
		return &Expr{Op: Collate, Text: o.Collation, Args: []*Expr{s.Outputs[o.Output-1].Expr}}
	}
	return s.Outputs[o.Output-1].Expr
}

// CTE is a common table expression that the query uses.
type CTE struct {
	Name         string
	Select       *Select
	Recursive    bool
	Materialized bool
}

// Join is how a source attaches to those before it.
type Join uint8

const (
	Inner Join = iota
	Left
	Right
	Full
)

// Source is one item of a FROM: a Table, a Select, a CTE or a Function.
type Source struct {
	Alias    string
	Table    *Table
	Select   *Select
	CTE      *CTE
	Function string
	Args     []*Expr

	Join      Join
	On        []*Expr // conjuncts
	ReadsHost bool    // the query mentions its _host
}

// Body returns the SELECT behind a subquery or CTE, else nil.
func (s *Source) Body() *Select {
	if s.CTE != nil {
		return s.CTE.Select
	}
	return s.Select
}

// Column refers to the column of s at index.
func (s *Source) Column(index int) *Expr { return &Expr{Op: Column, Source: s, Index: index} }

// Op is the form of an expression.
type Op uint8

const (
	Literal  Op = iota // Text is its spelling
	Param              // Index is its number, or NowParam
	Column             // Source and Index
	Prefix             // Text Args[0]
	Infix              // Args[0] Text Args[1], and ESCAPE Args[2]
	Between            // Args[0] Text Args[1] AND Args[2]
	In                 // Args[0] Text (Select, or the other Args)
	Case               // Args are [operand] when then ... else
	Cast               // Args[0] to the type Text
	Collate            // Args[0] under the collation Text
	Func               // Text, in lower case, of Args; count(*) has none
	Exists             // Select
	Subquery           // Select
	Vector             // Args
)

// NowParam stands where the query said 'now', so that every site can be given
// the same instant.
const NowParam = 0

// Expr is an expression. Nodes are never changed, so they may be shared.
type Expr struct {
	Op     Op
	Text   string
	Args   []*Expr
	Source *Source
	Index  int
	Select *Select
	Call   Call
}

// Call holds what only aggregate and window functions have.
type Call struct {
	Distinct bool
	Filter   *Expr
	OrderBy  []Order
	Over     *Window
}

// Window is an OVER clause, with any named window written out.
type Window struct {
	Partition  []*Expr
	OrderBy    []Order
	Unit       string // "ROWS", "RANGE", "GROUPS", or "" for the default frame
	Start, End Bound
	Exclude    string
}

// Bound is one end of a window's frame.
type Bound struct {
	Offset *Expr
	Text   string
}

// Raw makes an expression that prints as sql, which must need no parentheses.
func Raw(sql string) *Expr { return &Expr{Op: Literal, Text: sql} }

// Apply makes a call of a function.
func Apply(function string, args ...*Expr) *Expr { return &Expr{Op: Func, Text: function, Args: args} }

// Binary makes "x operator y".
func Binary(x *Expr, operator string, y *Expr) *Expr {
	return &Expr{Op: Infix, Text: operator, Args: []*Expr{x, y}}
}

// Name returns the name of the column that a Column node refers to.
func (e *Expr) Name() string {
	switch s := e.Source; {
	case s.Table != nil:
		return s.Table.Column(e.Index).Name
	case s.Function != "":
		return tableFunctions[s.Function][e.Index]
	}
	return e.Source.Body().Outputs[e.Index].Name
}
