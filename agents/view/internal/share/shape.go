package share

import (
	"encoding/binary"
	"slices"

	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
)

// A Shape says how the union of one join's shares becomes rows of the view.
//
// A group's inputs are the join's keys followed by the aggregates. Keys are exact, so the rows of
// one group can have several (1 and 1.0; 'a' and 'A' under NOCASE); one that is present stands for all.
type Shape struct {
	Join       ticket.JoinID
	Keys       int
	Measures   []join.Measure
	Collations []string // of each measure

	Grouped    bool
	GroupBy    []string // the collations of the first keys, which define the groups
	Aggregates []Aggregate
	Outputs    []int // which inputs make the row, unless there is a Finish

	// Finish is SQL that makes the row from the inputs, as parameters, and has none if HAVING fails.
	// Load goes first. It puts the keys in the table that Scratch makes, to give them their affinity.
	Finish, Load, Scratch string

	Distinct []string // the collations of the outputs, if equal rows are to appear once
}

// An Aggregate is a call of count, sum, total, avg, min or max, or "distinct" for count(DISTINCT).
type Aggregate struct {
	Function string
	Measure  int // −1 for count(*)
}

// A stage sums tallies by class and turns each class into a row. DISTINCT is a stage of its own.
type stage struct {
	Shape
	prefix string         // of its classes
	totals []join.Measure // Measures as a class keeps them: of Values it counts the distinct ones
	next   *stage
}

// whole reports whether there is no GROUP BY, so that the one class has a row even when it is empty.
func (g *stage) whole() bool { return g.Grouped && len(g.GroupBy) == 0 }

// addStages returns the first stage of a shape, or nil if it has none.
func (s *State) addStages(shape Shape) (first *stage) {
	if shape.Distinct != nil {
		distinct := Shape{Keys: len(shape.Distinct), GroupBy: shape.Distinct}
		for i := range shape.Distinct {
			distinct.Outputs = append(distinct.Outputs, i)
		}
		first = s.addStage(distinct, nil)
	}
	if shape.Grouped {
		first = s.addStage(shape, first)
	}
	return first
}

func (s *State) addStage(shape Shape, next *stage) *stage {
	g := &stage{Shape: shape, prefix: number(len(s.stages)), totals: slices.Clone(shape.Measures), next: next}
	for i, m := range g.totals {
		if m.Kind == join.Values {
			g.totals[i].Kind = join.Count
		}
	}
	s.stages = append(s.stages, g)
	return g
}

// number spells a stage or a measure in a place, and numberIn reads it.
func number(n int) string { return string(binary.BigEndian.AppendUint16(nil, uint16(n))) }

func numberIn(text string) int { return int(text[0])<<8 | int(text[1]) }
