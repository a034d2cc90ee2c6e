package plan

import (
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// Range is the texts from From up to, and without, Before. If that is "", it has no end.
type Range struct{ From, Before string }

func (r Range) and(other Range) Range {
	if r.Before == "" || other.Before != "" && other.Before < r.Before {
		r.Before = other.Before
	}
	return Range{max(r.From, other.From), r.Before}
}

// hull covers all the ranges, of which there must be some.
func hull(ranges []Range) Range {
	whole := ranges[0]
	for _, r := range ranges[1:] {
		if whole.From = min(whole.From, r.From); whole.Before != "" && (r.Before == "" || r.Before > whole.Before) {
			whole.Before = r.Before
		}
	}
	return whole
}

// KeyRange bounds a column of plain text in the rows that a task needs of a table,
// so that whoever supplies the table can leave the others out.
func KeyRange(encoded []byte, table, column string) (Range, error) {
	task, err := decodeWork(encoded)
	var ranges []Range
	for _, sub := range task.Subqueries {
		at := slices.IndexFunc(sub.Reads, func(r read) bool { return r.Table == table })
		if at < 0 {
			continue
		}
		var needed Range
		for _, condition := range (&site{sent: task.Sent}).neededRows(sub, sub.Reads[at], nil).Where {
			if len(condition.Args) > 1 && condition.Args[0].Op == sqlast.Column && condition.Args[0].Name() == column {
				needed = needed.and(sub.rangeOf(condition))
			}
		}
		ranges = append(ranges, needed)
	}
	if ranges == nil {
		return Range{}, err
	}
	return hull(ranges), nil
}

// rangeOf covers the values of a condition's first operand that pass it.
func (sub subquery) rangeOf(condition *sqlast.Expr) Range {
	var points []Range
	for _, operand := range condition.Args[1:] {
		text, known := sub.textOf(operand)
		if !known {
			return Range{}
		}
		points = append(points, Range{text, text + "\x00"})
	}
	switch first := points[0]; condition.Text {
	case "=", "==", "IN", "BETWEEN":
		return hull(points)
	case ">", ">=":
		return Range{From: first.From}
	case "<", "<=":
		return Range{Before: first.Before}
	case "GLOB":
		prefix := literalStart(first.From, "*?[")
		return Range{prefix, afterAllWith(prefix)}
	case "LIKE":
		if prefix := literalStart(first.From, "%_"); len(points) == 1 {
			return Range{strings.ToUpper(prefix), afterAllWith(strings.ToLower(prefix))}
		}
	}
	return Range{}
}

func (sub subquery) textOf(e *sqlast.Expr) (string, bool) {
	switch {
	case e.Op == sqlast.Literal && strings.HasPrefix(e.Text, "'"):
		return strings.ReplaceAll(e.Text[1:len(e.Text)-1], "''", "'"), true
	case e.Op == sqlast.Param && 0 < e.Index && e.Index <= len(sub.Params):
		value := sub.Params[e.Index-1]
		return value.Text(), value.Kind() == sitedb.KindText
	}
	return "", false
}

// literalStart is the printable ASCII that a pattern starts with, before any wildcard.
func literalStart(pattern, wildcards string) string {
	end := strings.IndexFunc(pattern, func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune(wildcards, r) })
	if end < 0 {
		return pattern
	}
	return pattern[:end]
}

func afterAllWith(asciiPrefix string) string {
	last := len(asciiPrefix) - 1
	if last < 0 {
		return ""
	}
	return asciiPrefix[:last] + string(rune(asciiPrefix[last]+1))
}
