package share

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/sojourn-agents/sojourn/agents/internal/batch"
	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/parcel"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	// Changes gather in memory, up to about this many bytes, so that they can be made in order.
	maxGathered      = 16 << 20
	gatheredOverhead = 200
	// Rows that are not grouped are kept in the order of this much of their first value.
	rowOrderBytes = 16
)

// Apply adds the steps' deltas to their shares and records their versions, in one transaction.
func (s *State) Apply(ctx context.Context, steps []ticket.Step, spool *parcel.Spool) error {
	return s.transact(ctx, func() error {
		var replaced []ticket.Branch
		for _, step := range steps {
			if step.Replace { // It is its branch's first.
				replaced = append(replaced, step.Branch)
			}
		}
		if err := s.wipe(replaced); err != nil {
			return err
		}
		for _, step := range steps {
			err := spool.Read(step.Delta, func(deltas []batch.Source) (err error) {
				for i := 0; i < len(deltas) && err == nil; i++ {
					err = s.addDelta(step.Branch, deltas[i])
				}
				return err
			})
			if err != nil {
				return err
			}
			if err := s.conn.Run("UPDATE branches SET data = ? WHERE id = ?", sitedb.Blob(wire.Marshal(step.Branch)), sitedb.Int(step.ID)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *State) addDelta(b ticket.Branch, delta batch.Source) error {
	rows, err := batch.NewReader(delta)
	if err != nil || rows.Columns() != deltaColumns {
		return fmt.Errorf("%w: %w", errMalformed, cmp.Or(err, errors.New("it has the wrong columns")))
	}
	for p := s.parts[b.Join]; rows.Next(); {
		row := rows.Row()
		key, measure := row[0].Blob(), row[1].Int()
		switch {
		case row[1].IsNull():
			err = s.addTally(p, b.ID, key, row[2].Blob(), 1)
		case p.groups == nil || measure < 0 || measure >= int64(len(p.Measures)) || p.Measures[measure].Kind != join.Values:
			err = errMalformed
		default:
			err = s.addMember(p.groups, storedMember{b.ID, member{int(measure), row[2]}, key}, row[3].Int())
		}
		if err != nil {
			return err
		}
	}
	if err := rows.Err(); err != nil {
		return fmt.Errorf("%w: %w", errMalformed, err)
	}
	return nil
}

func shareOf(branch int64) string {
	return string(binary.AppendUvarint([]byte(shareEntry), uint64(branch)))
}

// addTally adds a tally, times sign, to a branch's share and to the view.
func (s *State) addTally(p *part, branch int64, key, tally []byte, sign int64) (err error) {
	var class string
	if p.groups != nil {
		if class, err = s.classOf(p.groups, key); err != nil {
			return err
		}
		s.touches = append(s.touches, &touch{class: class, key: key, tally: tally, sign: sign})
	} else {
		if s.row, err = lite.ReadRow(s.row[:0], key); err != nil || len(s.row) != p.Keys {
			return errMalformed
		}
		s.buffer = AppendRank(s.buffer[:0], s.row[0], "")
		class = string(s.buffer[:min(len(s.buffer), rowOrderBytes)])
		count, _ := binary.Varint(tally)
		s.changes.add(key, sign*count)
	}
	return s.gather(&addition{shareOf(branch) + class + string(key), len(key), tally, sign, p.Measures})
}

// A storedMember is the tail of a member entry.
type storedMember struct {
	branch int64
	member
	key []byte
}

func (m storedMember) tail() string {
	return string(append(lite.AppendRow(nil, []sitedb.Value{sitedb.Int(m.branch), sitedb.Int(int64(m.measure)), m.value}), m.key...))
}

func readMember(tail []byte) (m storedMember, err error) {
	var head [3]sitedb.Value
	for i := 0; i < len(head) && err == nil; i++ {
		head[i], tail, err = sitedb.ReadValue(tail)
	}
	return storedMember{head[0].Int(), member{int(head[1].Int()), head[2]}, tail}, err
}

// addMember adds to how often a branch has a value.
func (s *State) addMember(g *stage, m storedMember, count int64) error {
	class, err := s.classOf(g, m.key)
	if err != nil {
		return err
	}
	if n := len(s.touches); n == 0 || s.touches[n-1].class != class {
		s.touches = append(s.touches, &touch{class: class})
	}
	rank := number(m.measure) + string(AppendRank(s.buffer[:0], m.value, g.Collations[m.measure]))
	if slices.Contains(g.Aggregates, Aggregate{"distinct", m.measure}) {
		s.additions = append(s.additions, counting(count, rankEntry+class, rank))
		s.gathered += gatheredOverhead + len(class) + len(rank)
	}
	return s.gather(counting(count, memberEntry+class+rank, m.tail()))
}

func (s *State) gather(a *addition) error {
	s.additions = append(s.additions, a)
	if s.gathered += gatheredOverhead + 2*len(a.place); s.gathered < s.budget {
		return nil
	}
	return s.settle()
}

// wipe takes some branches' shares out of the view. Nothing has gathered yet.
func (s *State) wipe(branches []ticket.Branch) error {
	filled := map[*stage]map[int64]bool{}
	for _, b := range branches {
		p := s.parts[b.Join]
		err := s.scanTallies(every, shareOf(b.ID), func(key, tally []byte) error {
			if filled[p.groups] == nil {
				filled[p.groups] = map[int64]bool{}
			}
			filled[p.groups][b.ID] = true
			return s.addTally(p, b.ID, key, tally, -1)
		})
		if err != nil {
			return err
		}
	}
	delete(filled, nil)
	for g, ids := range filled { // The members of all branches lie mixed, so one pass serves them all.
		err := s.scanTallies(every, memberEntry+g.prefix, func(tail, tally []byte) error {
			m, err := readMember(tail)
			if err != nil || !ids[m.branch] {
				return err
			}
			count, _ := binary.Varint(tally)
			return s.addMember(g, m, -count)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
