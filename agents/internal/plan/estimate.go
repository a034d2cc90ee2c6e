package plan

import (
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
)

// An estimate guesses at the size of a result. It decides only which side of a
// join goes first; every bet on it is checked against the real size.
type estimate struct {
	rows float64
	base float64 // before any filter
}

func (e estimate) isFiltered() bool { return e.rows < e.base }

// Sizes to assume of a table that nobody has counted.
const (
	assumedRows        = 10_000
	assumedRowsPerSite = 100_000
)

func (c *compiler) tableRows(source *sqlast.Source) float64 {
	table := source.Table
	switch {
	case table.Rows > 0 && !slices.Contains(c.refused, c.countBet(source)):
		return float64(table.Rows)
	case table.Kind == sqlast.Split:
		return assumedRowsPerSite * float64(max(len(table.Holders), 1))
	}
	return assumedRows
}

func (c *compiler) estimateSource(source *sqlast.Source) estimate {
	if f := c.fragments[source.Table]; f != nil {
		return f.size
	}
	if base := c.baseScan(source); base != nil {
		rows := c.tableRows(source)
		if source.Table.Kind == sqlast.Split && len(base.place.hosts) > 0 {
			return estimate{max(1, rows*float64(len(base.place.hosts))/float64(len(source.Table.Holders))), rows}
		}
		return estimate{rows, rows}
	}
	if source.Select != nil {
		return c.estimateSelect(source.Select)
	}
	return estimate{1, 1}
}

func (c *compiler) estimatePart(p *part) estimate { return c.estimateJoin(p.members, p.where) }

// estimateJoin supposes that each row of the largest source matches one of each other.
func (c *compiler) estimateJoin(sources []*sqlast.Source, conditions []*sqlast.Expr) estimate {
	base, share := 1.0, 1.0
	for _, source := range sources {
		size := c.estimateSource(source)
		base, share = max(base, size.base), share*size.rows/size.base
	}
	for _, e := range conditions {
		share *= c.selectivity(e)
	}
	return estimate{max(1, base*share), base}
}

func (c *compiler) estimateSelect(s *sqlast.Select) estimate {
	size := c.estimateJoin(s.From, s.Where)
	for _, arm := range s.Arms {
		more := c.estimateSelect(arm)
		size.rows, size.base = size.rows+more.rows, size.base+more.base
	}
	switch {
	case s.Aggregate && s.GroupBy == nil:
		size.rows = 1
	case s.Aggregate || s.Distinct:
		size.rows, size.base = max(1, size.rows/20), max(1, size.base/20)
	}
	if s.Having != nil {
		size.rows = max(1, size.rows/4)
	}
	if s.Limit != nil {
		size.rows = min(size.rows, 100)
	}
	return size
}

// selectivity is the share of rows that a condition may be expected to pass.
func (c *compiler) selectivity(e *sqlast.Expr) float64 {
	if len(e.Sources()) != 1 || e.Op != sqlast.In && e.Contains((*sqlast.Expr).IsHost) {
		return 1 // a join, or counted by pruning
	}
	oneValue := func(column *sqlast.Expr) float64 {
		if isKey(column) {
			table := column.Source.Table
			return min(0.05, float64(max(len(table.Holders), 1))/c.tableRows(column.Source))
		}
		return 0.05
	}
	switch {
	case e.Op == sqlast.In && e.Text == "IN" && e.Select == nil:
		return min(0.5, float64(len(e.Args)-1)*oneValue(e.Args[0]))
	case e.Op == sqlast.Infix && (e.Text == "=" || e.Text == "IS"):
		return min(oneValue(e.Args[0]), oneValue(e.Args[1]))
	case e.Op == sqlast.Infix && e.Text == "OR":
		return min(0.9, c.selectivity(e.Args[0])+c.selectivity(e.Args[1]))
	case e.Text == "<>" || strings.Contains(e.Text, "NOT"):
		return 0.9
	case e.Text == "LIKE" || e.Text == "GLOB" || e.Op == sqlast.Between:
		return 0.1
	}
	return 0.25
}

// isKey reports whether e is its table's whole primary key.
func isKey(e *sqlast.Expr) bool {
	return e.Op == sqlast.Column && e.Source.Table != nil && len(e.Source.Table.Key) == 1 && e.Source.Table.Key[0] == e.Name()
}
