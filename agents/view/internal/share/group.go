package share

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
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
	share int64
	whole bool // there is no GROUP BY, so the one class has a row even when it is empty
	dirty map[string]bool
	next  *stage
}

func (shape Shape) stages(share int64) *stage {
	var distinct *stage
	if shape.Distinct != nil {
		distinct = &stage{Shape: Shape{Keys: len(shape.Distinct), GroupBy: shape.Distinct}, share: share - 1, dirty: map[string]bool{}}
		for i := range shape.Distinct {
			distinct.Outputs = append(distinct.Outputs, i)
		}
	}
	if !shape.Grouped {
		return distinct
	}
	return &stage{Shape: shape, share: share, whole: len(shape.GroupBy) == 0, dirty: map[string]bool{}, next: distinct}
}

// touch returns the class of a key, and marks it for finishing.
func (s *State) touch(g *stage, key []byte) (class []byte, err error) {
	if s.row, err = lite.ReadRow(s.row[:0], key); err != nil || len(s.row) != g.Keys {
		return nil, errMalformed
	}
	for i, collation := range g.GroupBy {
		class = AppendRank(class, s.row[i], collation)
	}
	g.dirty[string(class)] = true
	return class, nil
}

// passTally takes a change to a share on to the view.
func (s *State) passTally(p *part, key, encoded []byte, sign int64) (err error) {
	if p.groups != nil {
		return s.sumTally(p.groups, key, encoded, sign)
	}
	if s.row, err = lite.ReadRow(s.row[:0], key); err != nil || len(s.row) != p.Keys {
		return errMalformed
	}
	count, _ := binary.Varint(encoded)
	s.changes.add(key, sign*count)
	return nil
}

func (s *State) sumTally(g *stage, key, encoded []byte, sign int64) error {
	class, err := s.touch(g, key)
	if err != nil {
		return err
	}
	return s.addTally(place{g.share, string(class), string(key)}, encoded, sign, g.Measures)
}

// distinctPlace is where the number of ranks that a class has for a measure is kept.
func distinctPlace(share, class sitedb.Value, measure int) []sitedb.Value {
	return []sitedb.Value{share, class, sitedb.Int(int64(-1 - measure)), blob(nil), blob(nil), blob(nil)}
}

func (s *State) passMember(g *stage, key []byte, measure int, value sitedb.Value, count int64) error {
	class, err := s.touch(g, key)
	if err != nil {
		return err
	}
	place := []sitedb.Value{
		sitedb.Int(g.share), blob(class), sitedb.Int(int64(measure)),
		blob(AppendRank(nil, value, g.Collations[measure])), blob(value.Append(nil)), blob(key),
	}
	made, err := s.addMember(count, place...)
	if err != nil || made == 0 || !slices.Contains(g.Aggregates, Aggregate{"distinct", measure}) {
		return err
	}
	other, err := s.conn.Value("SELECT 1 FROM members WHERE share = ? AND class = ? AND measure = ? AND rank = ? AND (value <> ? OR key <> ?) LIMIT 1", place...)
	if err == nil && other.IsNull() {
		_, err = s.addMember(made, distinctPlace(place[0], place[1], measure)...)
	}
	return err
}

// finish works out the rows of the classes that changed, and passes on those that differ.
func (s *State) finish(g *stage) error {
	if err := s.save(); err != nil {
		return err
	}
	outputs := s.conn.Inserter("INSERT OR REPLACE INTO outputs", 3)
	for _, class := range slices.Sorted(maps.Keys(g.dirty)) {
		place := [...]sitedb.Value{sitedb.Int(g.share), blob([]byte(class)), {}}
		row, err := s.evaluate(g, place[0], place[1])
		if errors.Is(err, errOverflow) || errors.Is(err, sqlite3.ERROR) || errors.Is(err, sqlite3.TOOBIG) {
			s.failing = true
			err = s.conn.Run("REPLACE INTO failures VALUES (?, ?, ?)", place[0], place[1], sitedb.Text(sitedb.Explain(err).Error()))
		} else if err == nil && s.failing {
			err = s.conn.Run("DELETE FROM failures WHERE share = ? AND class = ?", place[:]...)
		}
		if err != nil {
			return err
		}
		old, err := s.conn.Value("SELECT row FROM outputs WHERE share = ? AND class = ?", place[:]...)
		if err != nil {
			return err
		}
		if place[2] = blob(row); bytes.Equal(old.Blob(), row) {
			continue
		}
		if !old.IsNull() {
			err = s.output(g, old.Blob(), -1)
		}
		if row == nil {
			err = cmp.Or(err, s.conn.Run("DELETE FROM outputs WHERE share = ? AND class = ?", place[:]...))
		} else {
			err = cmp.Or(err, s.output(g, row, 1), outputs.Add(place[:]...))
		}
		if err != nil {
			return err
		}
	}
	return outputs.Flush()
}

func (s *State) output(g *stage, row []byte, count int64) error {
	if g.next != nil {
		return s.sumTally(g.next, row, binary.AppendVarint(nil, count), 1)
	}
	s.changes.add(row, count)
	return nil
}

// evaluate returns a class's encoded row, or nil if it has none.
func (s *State) evaluate(g *stage, share, class sitedb.Value) ([]byte, error) {
	t := &s.tally
	t.reset(len(g.Measures))
	var key []byte
	err := s.conn.Each(func(row *sqlite3.Stmt) error {
		before := t.rows
		if err := t.add(row.ColumnRawBlob(1), 1, g.Measures, &s.scratch); err != nil || t.rows <= before {
			return ErrInconsistent
		}
		if before == 0 {
			key = row.ColumnBlob(0, nil)
		}
		return nil
	}, "SELECT key, tally FROM tallies WHERE share = ? AND class = ?", share, class)
	if err != nil || t.rows == 0 && !g.whole {
		return nil, err
	}

	inputs := make([]sitedb.Value, g.Keys, g.Keys+len(g.Aggregates))
	for _, a := range g.Aggregates {
		v, err := s.aggregate(a, share, class, &key)
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, v)
	}
	if _, err := lite.ReadRow(inputs[:0], key); err != nil {
		return nil, err
	}
	var row []byte
	if g.Finish == "" {
		for _, i := range g.Outputs {
			row = inputs[i].Append(row)
		}
		return row, nil
	}
	if g.Load != "" {
		if err := s.conn.Run(g.Load, inputs...); err != nil {
			return nil, err
		}
	}
	err = s.conn.Each(func(result *sqlite3.Stmt) error {
		for i := range result.ColumnCount() {
			row = sitedb.ColumnValue(result, i).Append(row)
		}
		return nil
	}, g.Finish, inputs...)
	return row, err
}

// aggregate computes one aggregate from the tally in hand. As in SQLite, the other columns of a
// group with min or max come from the row that has the extreme, so those also set key.
func (s *State) aggregate(a Aggregate, share, class sitedb.Value, key *[]byte) (v sitedb.Value, err error) {
	if a.Measure < 0 {
		return sitedb.Int(s.tally.rows), nil
	}
	const extreme = "SELECT value, key FROM members WHERE share = ? AND class = ? AND measure = ? ORDER BY rank"
	sum, order := &s.tally.sums[a.Measure], extreme+" LIMIT 1"
	switch a.Function {
	case "count":
		return sitedb.Int(sum.count), nil
	case "sum":
		return sum.value()
	case "total":
		return sitedb.Float(sum.real()), nil
	case "avg":
		if sum.count > 0 {
			v = sitedb.Float(sum.real() / float64(sum.count))
		}
		return v, nil
	case "distinct":
		v, err = s.conn.Value("SELECT count FROM members"+atMember, distinctPlace(share, class, a.Measure)...)
		return sitedb.Int(v.Int()), err
	case "max":
		order = extreme + " DESC LIMIT 1"
		fallthrough
	case "min":
		err = s.conn.Each(func(row *sqlite3.Stmt) (err error) {
			v, _, err = sitedb.ReadValue(row.ColumnRawBlob(0))
			*key = row.ColumnBlob(1, nil)
			return err
		}, order, share, class, sitedb.Int(int64(a.Measure)))
		return v, err
	}
	return v, fmt.Errorf("no aggregate %s", a.Function)
}
