package share

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// A touch is a reason to work out a class's row again.
type touch struct {
	class      string
	key, tally []byte // a change to the rows of one key, if tally is not nil
	sign       int64
	measure    int // otherwise it has sign more distinct values
}

// A record is what is kept of a class, over all branches.
type record struct {
	class   string
	total   []byte // a tally
	key     []byte // one that is present, which stands for all. Most classes have no other.
	keyRows int64
	row     []byte // as last given; empty if none was
}

func (r *record) appendTo(b []byte) []byte {
	b = binary.AppendVarint(b, r.keyRows)
	for _, field := range [...][]byte{r.total, r.key, r.row} {
		b = append(binary.AppendUvarint(b, uint64(len(field))), field...)
	}
	return b
}

// read fills r in from data, which it keeps.
func (r *record) read(data []byte) error {
	var n int
	if r.keyRows, n = binary.Varint(data); n <= 0 {
		return sqlite3.CORRUPT
	}
	data = data[n:]
	for _, field := range [...]*[]byte{&r.total, &r.key, &r.row} {
		size, n := binary.Uvarint(data)
		if n <= 0 || size > uint64(len(data)-n) {
			return sqlite3.CORRUPT
		}
		end := n + int(size)
		*field, data = data[n:end:end], data[end:]
	}
	return nil
}

// classOf returns the class of a key, and leaves the key's values in s.row.
func (s *State) classOf(g *stage, key []byte) (_ string, err error) {
	if s.row, err = lite.ReadRow(s.row[:0], key); err != nil || len(s.row) != g.Keys {
		return "", errMalformed
	}
	s.buffer = append(s.buffer[:0], g.prefix...)
	for i, collation := range g.GroupBy {
		s.buffer = AppendRank(s.buffer, s.row[i], collation)
	}
	return string(s.buffer), nil
}

// countRank notes that a rank entry was made or has gone.
func (s *State) countRank(a *addition, made bool) {
	split := len(a.place) - a.tail
	t := &touch{class: a.place[1:split], measure: numberIn(a.place[split:]), sign: -1}
	if made {
		t.sign = 1
	}
	s.touches = append(s.touches, t)
}

// settle writes all that has gathered, and works out the rows of the classes that it touched. A delta
// may be settled part of the way through, when some counts are negative. The rows then make no sense,
// but the rest of the delta touches their classes again.
func (s *State) settle() error {
	s.gathered = 0
	err := s.merge()
	for err == nil && len(s.touches) > 0 { // DISTINCT takes a second round.
		var records []record
		if records, err = s.total(); err == nil {
			err = cmp.Or(s.merge(), s.finish(records))
		}
	}
	return err
}

// total returns the records of the touched classes, with the touches added.
func (s *State) total() (records []record, err error) {
	stored, err := s.reader()
	if err != nil {
		return nil, err
	}
	err = runs(s.touches, func(t *touch) string { return t.class }, func(run []*touch) error {
		r, sum := record{class: run[0].class}, &s.tally
		g := s.stages[numberIn(r.class)]
		sum.reset(len(g.Measures))
		data, err := stored.find(classEntry + r.class)
		if data != nil {
			err = cmp.Or(r.read(append([]byte(nil), data...)), sum.add(r.total, 1, g.totals, &s.scratch))
		}
		vacant := r.keyRows == 0
		for _, t := range run {
			if t.tally == nil {
				if t.sign != 0 {
					sum.sums[t.measure].count += t.sign
				}
				continue
			}
			before := sum.rows
			if err = cmp.Or(err, sum.add(t.tally, t.sign, g.Measures, &s.scratch)); vacant {
				r.key, vacant = t.key, false
			}
			if rows := sum.rows - before; string(t.key) == string(r.key) {
				r.keyRows += rows
			} else if rows != 0 {
				s.additions = append(s.additions, counting(rows, keyEntry+r.class, string(t.key)))
			}
		}
		if r.total = nil; !sum.zero() {
			r.total = sum.appendTo(nil, g.totals)
		}
		records = append(records, r)
		return err
	})
	s.touches = nil
	return records, cmp.Or(err, stored.stmt.Reset())
}

// finish gives each record its row, passes on those that differ, and stores it.
func (s *State) finish(records []record) error {
	out := s.writer()
	for i := range records {
		r := &records[i]
		g, old := s.stages[numberIn(r.class)], r.row
		if err := cmp.Or(s.chooseKey(r), s.giveRow(g, r)); err != nil {
			return err
		}
		var err error
		if string(old) != string(r.row) {
			err = cmp.Or(s.output(g, old, -1), s.output(g, r.row, 1))
		}
		if r.total == nil && r.keyRows == 0 && r.row == nil {
			err = cmp.Or(err, s.remove(classEntry+r.class))
		} else {
			if r.total == nil {
				s.tally.reset(len(g.totals))
				r.total = s.tally.appendTo(nil, g.totals)
			}
			s.buffer = r.appendTo(s.buffer[:0])
			err = cmp.Or(err, out.Add(sitedb.Text(classEntry+r.class), sitedb.Blob(s.buffer)))
		}
		if err != nil {
			return err
		}
	}
	return out.Flush()
}

// chooseKey replaces a record's key, if no row has it any more, with one of the class's others.
func (s *State) chooseKey(r *record) error {
	if r.keyRows != 0 {
		return nil
	}
	err := s.scanTallies(first, keyEntry+r.class, func(key, tally []byte) error {
		r.key = key
		r.keyRows, _ = binary.Varint(tally)
		return nil
	})
	if err != nil || r.keyRows == 0 {
		return err
	}
	return s.remove(keyEntry + r.class + string(r.key))
}

// giveRow sets a record's row. An error in the view's SQL leaves it none, and is kept for Problem.
func (s *State) giveRow(g *stage, r *record) (err error) {
	r.row, err = s.evaluate(g, r)
	switch {
	case errors.Is(err, errOverflow) || errors.Is(err, sqlite3.ERROR) || errors.Is(err, sqlite3.TOOBIG):
		s.failing, r.row = true, nil
		return s.conn.Run("INSERT INTO entries VALUES (?, ?)", sitedb.Text(failureEntry+r.class), sitedb.Text(sitedb.Explain(err).Error()))
	case err == nil && s.failing:
		return s.remove(failureEntry + r.class)
	}
	return err
}

func (s *State) output(g *stage, row []byte, count int64) error {
	switch {
	case len(row) == 0:
	case g.next == nil:
		s.changes.add(row, count)
	default:
		class, err := s.classOf(g.next, row)
		s.touches = append(s.touches, &touch{class: class, key: row, tally: binary.AppendVarint(nil, count), sign: 1})
		return err
	}
	return nil
}

// evaluate returns a class's encoded row, or nil if it has none.
func (s *State) evaluate(g *stage, r *record) ([]byte, error) {
	if s.tally.reset(len(g.totals)); r.total != nil {
		if err := s.tally.add(r.total, 1, g.totals, &s.scratch); err != nil {
			return nil, err
		}
	}
	key := r.key
	if s.tally.rows <= 0 {
		if key = nil; !g.whole() {
			return nil, nil
		}
	}

	inputs := make([]sitedb.Value, g.Keys, g.Keys+len(g.Aggregates))
	for _, a := range g.Aggregates {
		v, err := s.aggregate(a, r.class, &key)
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, v)
	}
	_, err := lite.ReadRow(inputs[:0], key)
	if err != nil {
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
func (s *State) aggregate(a Aggregate, class string, key *[]byte) (v sitedb.Value, err error) {
	if a.Measure < 0 {
		return sitedb.Int(s.tally.rows), nil
	}
	sum, extreme := &s.tally.sums[a.Measure], first
	switch a.Function {
	case "count", "distinct":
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
	case "max":
		extreme = last
		fallthrough
	case "min":
		err = s.scanTallies(extreme, memberEntry+class+number(a.Measure), func(tail, _ []byte) error {
			m, err := readMember(tail)
			v, *key = m.value, m.key
			return err
		})
		return v, err
	}
	return v, fmt.Errorf("no aggregate %s", a.Function)
}
