package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
)

// Below this many bytes in all, no order of joining can be slow.
const minOrganizedBytes = 4 << 10

// A search is how a SELECT finds a source's rows, given those of other sources.
type search struct {
	equal []int // columns that must equal something
	bound []int // at most one that must lie above or below something
}

// searchOf looks at the conditions of s that compare a column of source with what is known.
func searchOf(source *sqlast.Source, s *sqlast.Select, known func(*sqlast.Source) bool) (found search) {
	for _, e := range slices.Concat(source.On, s.Where) {
		if e.Op != sqlast.Infix && e.Op != sqlast.Between {
			continue
		}
		for i, operand := range e.Args {
			other := e.Args[0]
			if i == 0 {
				other = e.Args[1]
			}
			if read := other.Sources(); operand.Op != sqlast.Column || operand.Source != source ||
				read == nil || slices.Contains(read, source) || !all(read, known) || slices.Contains(found.equal, operand.Index) {
				continue
			}
			switch e.Text {
			case "=", "IS":
				found.equal = append(found.equal, operand.Index)
			case "<", "<=", ">", ">=", "BETWEEN":
				found.bound = []int{operand.Index}
			}
		}
	}
	return found
}

// indexes chooses what the sites' own indexes would have spared the query. SQLite
// makes one by itself for an equality in a join, but not for a range, and not
// reliably in a subquery that runs for each row.
func (c *compiler) indexes(root *sqlast.Select) (wanted map[*fragment][]int) {
	root.Visit(sqlast.Visitor{Select: func(s *sqlast.Select) bool {
		changes := func(source *sqlast.Source) bool {
			return !slices.Contains(s.From, source) || source.CTE != nil && source.CTE.Recursive
		}
		repeats := slices.ContainsFunc(s.From, changes) || asExpr(s).Sources() != nil
		for _, source := range s.From {
			f := c.fragments[source.Table]
			if f == nil {
				continue
			}
			by := searchOf(source, s, changes)
			if by.equal == nil {
				by = searchOf(source, s, func(*sqlast.Source) bool { return true })
			}
			if columns := slices.Concat(by.equal, by.bound); columns != nil && (repeats || by.equal == nil) {
				if wanted == nil {
					wanted = map[*fragment][]int{}
				}
				wanted[f] = columns
			}
		}
		return true
	}})
	return wanted
}

// organize gives the loaded tables their indexes, and tells SQLite their sizes.
func (db *scratch) organize(l *local) error {
	if db.stored < minOrganizedBytes || len(l.fragments) < 2 && l.indexes == nil {
		return nil
	}
	var sql strings.Builder
	for f, columns := range l.indexes {
		list := columnList(f.table, columns, func(_ int, name string) string { return name })
		fmt.Fprintf(&sql, "CREATE INDEX %s_search ON %[1]s (%s); ", f.table.Name, list)
	}
	return db.Exec(sql.String() + "PRAGMA analysis_limit = 1000; ANALYZE")
}
