package share

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/agents/internal/batch"
	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// format is the version of the file's layout.
const format = 1

// A share is the tallies and members with one number: a branch's id, or a negative number for the
// sum of a part's branches. Only the sums use class and rank, which are the same for the keys and
// the values that SQL holds equal. The outputs are the rows that the classes last gave.
const schema = `
	CREATE TABLE IF NOT EXISTS header(stamp BLOB);
	CREATE TABLE IF NOT EXISTS branches(id INTEGER PRIMARY KEY AUTOINCREMENT, data BLOB);
	CREATE TABLE IF NOT EXISTS tallies(share, class, key, tally, PRIMARY KEY(share, class, key)) WITHOUT ROWID;
	CREATE TABLE IF NOT EXISTS members(share, class, measure, rank, value, key, count,
		PRIMARY KEY(share, class, measure, rank, value, key)) WITHOUT ROWID;
	CREATE TABLE IF NOT EXISTS outputs(share, class, row, PRIMARY KEY(share, class)) WITHOUT ROWID;
	CREATE TABLE IF NOT EXISTS failures(share, class, reason, PRIMARY KEY(share, class)) WITHOUT ROWID`

// Recomputed is the number of the only share of a view that is not kept incrementally.
const Recomputed = 0

// ErrInconsistent means that a delta cannot be right, as it removes rows that the share lacks.
var ErrInconsistent = errors.New("a change does not fit the view's state")

// State is one view's shares. It is not safe for concurrent use.
type State struct {
	conn    *lite.Conn
	parts   map[ticket.JoinID]*part
	order   []*part
	cached  cache
	changes Changes
	failing bool // the table of failures may have rows

	tally   tally
	scratch big.Int
	row     []sitedb.Value
}

type part struct {
	Shape
	groups *stage // nil if its rows are not grouped
}

// Changes are the rows to add to a view's table, and with negative counts those to remove.
type Changes struct {
	Rows     map[string]int64 // by their encoding
	Overflow bool             // there were too many to list: write the table afresh
	bytes    int
}

const maxChangeBytes = 16 << 20

// Empty reports whether there is nothing to do.
func (c Changes) Empty() bool { return !c.Overflow && len(c.Rows) == 0 }

func (c *Changes) add(row []byte, count int64) {
	if c.Overflow {
		return
	}
	if c.Rows == nil {
		c.Rows = map[string]int64{}
	}
	key := string(row)
	if c.Rows[key] += count; c.Rows[key] == 0 {
		delete(c.Rows, key)
	} else if c.bytes += len(key) + 48; c.bytes > maxChangeBytes {
		*c = Changes{Overflow: true}
	}
}

// Open opens or makes the state at path. One that was made under another stamp is started afresh.
func Open(path string, stamp []byte, shapes []Shape) (_ *State, err error) {
	conn, err := lite.Open(path, 32)
	if err != nil {
		return nil, err
	}
	s := &State{conn: conn, parts: map[ticket.JoinID]*part{}, failing: true, cached: newCache(), changes: Changes{Overflow: true}}
	stamp = append([]byte{format}, stamp...)
	err = s.transact(context.Background(), func() error {
		if err := conn.Exec(schema); err != nil {
			return err
		}
		old, err := conn.Value("SELECT stamp FROM header")
		if err != nil {
			return err
		}
		fresh := !bytes.Equal(old.Blob(), stamp)
		if fresh {
			if len(old.Blob()) > 0 && old.Blob()[0] > format {
				return fmt.Errorf("%s was written by a newer hostd", path)
			}
			err = cmp.Or(
				conn.Exec("DELETE FROM header; DELETE FROM branches; DELETE FROM tallies; DELETE FROM members; DELETE FROM outputs; DELETE FROM failures"),
				conn.Run("INSERT INTO header VALUES (?)", sitedb.Blob(stamp)))
		}
		for i, shape := range shapes {
			p := &part{Shape: shape, groups: shape.stages(int64(-1 - 2*i))}
			s.parts[shape.Join], s.order = p, append(s.order, p)
			if shape.Scratch != "" {
				err = cmp.Or(err, conn.Exec(shape.Scratch))
			}
			if fresh && p.groups != nil && p.groups.whole {
				p.groups.dirty[""] = true
			}
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return s, nil
}

// Close closes the file.
func (s *State) Close() error { return s.conn.Close() }

// transact runs fn and then brings the outputs up to date, all or nothing.
func (s *State) transact(ctx context.Context, fn func() error) error {
	defer s.conn.SetInterrupt(s.conn.SetInterrupt(ctx))
	err := s.conn.Transact(func() error {
		err := fn()
		for _, p := range s.order {
			for g := p.groups; g != nil; g = g.next {
				if err == nil {
					err = s.finish(g)
				}
				clear(g.dirty)
			}
		}
		if err != nil {
			return err
		}
		return s.save()
	})
	if err != nil {
		s.changes, s.cached = Changes{Overflow: true}, newCache()
	}
	return err
}

// Changes returns the changes to the view's rows since Published. Of a state that was just opened
// nothing is known, so they overflow.
func (s *State) Changes() Changes { return s.changes }

// Published records that the view's table has the state's rows or, if not sure, may have any.
func (s *State) Published(sure bool) { s.changes = Changes{Overflow: !sure} }

// Problem says why some group has no row, if one has none.
func (s *State) Problem() (string, error) {
	if !s.failing {
		return "", nil
	}
	reason, err := s.conn.Value("SELECT reason FROM failures LIMIT 1")
	s.failing = err != nil || !reason.IsNull()
	return reason.Text(), err
}

func (s *State) branches() ([]ticket.Branch, error) {
	var all []ticket.Branch
	err := s.conn.Each(func(row *sqlite3.Stmt) error {
		b, err := wire.Unmarshal[ticket.Branch](row.ColumnRawBlob(1))
		b.ID = row.ColumnInt64(0)
		all = append(all, b)
		return err
	}, "SELECT id, data FROM branches")
	return all, err
}

// Arrange makes the view consist of these branches, and fills in their IDs and versions. The shares
// of other branches leave the view.
func (s *State) Arrange(ctx context.Context, branches []ticket.Branch) error {
	identity := func(b ticket.Branch) string { return fmt.Sprintf("%d %q", b.Join, b.Sites) }
	return s.transact(ctx, func() error {
		stored, err := s.branches()
		if err != nil {
			return err
		}
		unused := map[string]ticket.Branch{}
		for _, b := range stored {
			unused[identity(b)] = b
		}
		for i, b := range branches {
			if old, ok := unused[identity(b)]; ok {
				branches[i] = old
				delete(unused, identity(b))
				continue
			}
			if err := s.conn.Run("INSERT INTO branches(data) VALUES (?)", sitedb.Blob(wire.Marshal(b))); err != nil {
				return err
			}
			branches[i].ID = s.conn.LastInsertRowID()
		}
		for _, b := range unused {
			if err := cmp.Or(s.wipe(s.parts[b.Join], b.ID), s.conn.Run("DELETE FROM branches WHERE id = ?", sitedb.Int(b.ID))); err != nil {
				return err
			}
		}
		return nil
	})
}

// Deltas calls fn on each of a step's deltas.
type Deltas[D any] func(result D, fn func(batch.Source) error) error

// Apply adds the steps' deltas to their shares and records their versions, in one transaction.
func Apply[D any](ctx context.Context, s *State, steps []ticket.Step[D], read Deltas[D]) error {
	return s.transact(ctx, func() error {
		for _, step := range steps {
			p := s.parts[step.Join]
			if step.Replace {
				if err := s.wipe(p, step.ID); err != nil {
					return err
				}
			}
			if err := read(step.Delta, func(delta batch.Source) error { return s.addDelta(p, step.ID, delta) }); err != nil {
				return err
			}
			if err := s.conn.Run("UPDATE branches SET data = ? WHERE id = ?", sitedb.Blob(wire.Marshal(step.Branch)), sitedb.Int(step.ID)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *State) addDelta(p *part, share int64, delta batch.Source) error {
	rows, err := batch.NewReader(delta)
	if err != nil || rows.Columns() != deltaColumns {
		return fmt.Errorf("%w: %w", ErrInconsistent, cmp.Or(err, errMalformed))
	}
	for rows.Next() {
		row := rows.Row()
		key, measure := row[0].Blob(), row[1].Int()
		switch {
		case row[1].IsNull():
			err = cmp.Or(s.addTally(place{share: share, key: row[0].Text()}, row[2].Blob(), 1, p.Measures), s.passTally(p, key, row[2].Blob(), 1))
		case p.groups == nil || measure < 0 || measure >= int64(len(p.Measures)) || p.Measures[measure].Kind != join.Values:
			err = errMalformed
		default:
			value := row[2].Append(nil)
			_, err = s.addMember(row[3].Int(), sitedb.Int(share), blob(nil), row[1], blob(nil), blob(value), blob(key))
			err = cmp.Or(err, s.passMember(p.groups, key, int(measure), row[2], row[3].Int()))
		}
		if errors.Is(err, errMalformed) {
			return fmt.Errorf("%w: %w", ErrInconsistent, err)
		} else if err != nil {
			return err
		}
	}
	if err := rows.Err(); err != nil {
		return fmt.Errorf("%w: %w", ErrInconsistent, err)
	}
	return nil
}

func blob(b []byte) sitedb.Value { return sitedb.Blob(b) }

// wipe takes a share out of the view.
func (s *State) wipe(p *part, share int64) error {
	if err := s.save(); err != nil {
		return err
	}
	maps.DeleteFunc(s.cached.cells, func(at place, _ *cell) bool { return at.share == share })
	id := sitedb.Int(share)
	err := s.conn.Each(func(row *sqlite3.Stmt) error {
		return s.passTally(p, row.ColumnBlob(0, nil), row.ColumnBlob(1, nil), -1)
	}, "SELECT key, tally FROM tallies WHERE share = ?", id)
	if err != nil {
		return err
	}
	err = s.conn.Each(func(row *sqlite3.Stmt) error {
		value, _, err := sitedb.ReadValue(row.ColumnRawBlob(2))
		return cmp.Or(err, s.passMember(p.groups, row.ColumnBlob(0, nil), row.ColumnInt(1), value, -row.ColumnInt64(3)))
	}, "SELECT key, measure, value, count FROM members WHERE share = ?", id)
	return cmp.Or(err, s.conn.Run("DELETE FROM tallies WHERE share = ?", id), s.conn.Run("DELETE FROM members WHERE share = ?", id))
}

const atMember = " WHERE share = ?1 AND class = ?2 AND measure = ?3 AND rank = ?4 AND value = ?5 AND key = ?6"

// addMember adds to the count at a place. It returns 1 if that made the row, and −1 if it ended it.
func (s *State) addMember(count int64, place ...sitedb.Value) (int64, error) {
	old, err := s.conn.Value("SELECT count FROM members"+atMember, place...)
	switch count += old.Int(); {
	case err != nil || count == old.Int():
		return 0, err
	case count == 0:
		return -1, s.conn.Run("DELETE FROM members"+atMember, place...)
	}
	err = s.conn.Run("REPLACE INTO members VALUES (?, ?, ?, ?, ?, ?, ?)", append(slices.Clip(place), sitedb.Int(count))...)
	if old.IsNull() {
		return 1, err
	}
	return 0, err
}

// Rows calls fn on each row of the view. The row is valid only during the call.
func (s *State) Rows(fn func([]sitedb.Value) error) error {
	branches, err := s.branches()
	if err != nil {
		return err
	}
	var row []sitedb.Value
	emit := func(encoded []byte, count int64) (err error) {
		row, err = lite.ReadRow(row[:0], encoded)
		for ; err == nil && count > 0; count-- {
			err = fn(row)
		}
		return err
	}
	for _, p := range s.order {
		if g := p.groups; g != nil {
			err = cmp.Or(err, s.conn.Each(func(stored *sqlite3.Stmt) error { return emit(stored.ColumnRawBlob(0), 1) },
				"SELECT row FROM outputs WHERE share = ?", sitedb.Int(cmp.Or(g.next, g).share)))
			continue
		}
		for _, b := range append(branches, ticket.Branch{ID: Recomputed, Join: s.order[0].Join}) {
			if b.Join != p.Join || err != nil {
				continue
			}
			err = s.conn.Each(func(stored *sqlite3.Stmt) error {
				s.tally.reset(0)
				return cmp.Or(s.tally.add(stored.ColumnRawBlob(1), 1, nil, nil), emit(stored.ColumnRawBlob(0), s.tally.rows))
			}, "SELECT key, tally FROM tallies WHERE share = ?", sitedb.Int(b.ID))
		}
	}
	return err
}
