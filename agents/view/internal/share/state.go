package share

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// format is the version of the file's layout.
const format = 1

const schema = `
	CREATE TABLE IF NOT EXISTS header(stamp BLOB);
	CREATE TABLE IF NOT EXISTS branches(id INTEGER PRIMARY KEY AUTOINCREMENT, data BLOB);` + createEntries

// Recomputed is the number of the only share of a view that is not kept incrementally.
const Recomputed = 0

// ErrInconsistent means that a delta cannot be right, as it removes rows that the share lacks.
var ErrInconsistent = errors.New("a change does not fit the view's state")

// State is one view's shares. It is not safe for concurrent use.
type State struct {
	conn    *lite.Conn
	parts   map[ticket.JoinID]*part
	order   []*part
	stages  []*stage
	changes Changes
	failing bool // there may be failure entries

	// The transaction in progress.
	additions []*addition
	touches   []*touch
	gathered  int // their size
	budget    int // the size at which they are settled
	debts     int // entries that have lost more than they had, which the rest must make good

	tally   tally
	scratch big.Int
	row     []sitedb.Value
	buffer  []byte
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
	s := &State{conn: conn, parts: map[ticket.JoinID]*part{}, failing: true, budget: maxGathered, changes: Changes{Overflow: true}}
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
				conn.Exec("DELETE FROM header; DELETE FROM branches; DELETE FROM entries"),
				conn.Run("INSERT INTO header VALUES (?)", sitedb.Blob(stamp)))
		}
		for _, shape := range shapes {
			p := &part{Shape: shape, groups: s.addStages(shape)}
			s.parts[shape.Join], s.order = p, append(s.order, p)
			if shape.Scratch != "" {
				err = cmp.Or(err, conn.Exec(shape.Scratch))
			}
			if fresh && p.groups != nil && p.groups.whole() {
				s.touches = append(s.touches, &touch{class: p.groups.prefix})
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
		if err := fn(); err != nil {
			return err
		}
		if err := s.settle(); err != nil || s.debts == 0 {
			return err
		}
		return ErrInconsistent
	})
	if err != nil {
		s.changes, s.additions, s.touches, s.gathered, s.debts = Changes{Overflow: true}, nil, nil, 0, 0
	}
	return err
}

// Changes returns the changes to the view's rows since Published. Of a state that was just opened
// nothing is known, so they overflow.
func (s *State) Changes() Changes { return s.changes }

// Published records that the view's table has the state's rows or, if not sure, may have any.
func (s *State) Published(sure bool) { s.changes = Changes{Overflow: !sure} }

// Problem says why some group has no row, if one has none.
func (s *State) Problem() (reason string, err error) {
	if s.failing {
		err = s.scan(first, failureEntry, func(_, data []byte) error {
			reason = string(data)
			return nil
		})
		s.failing = err != nil || reason != ""
	}
	return reason, err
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
			err = cmp.Or(err, s.conn.Run("DELETE FROM branches WHERE id = ?", sitedb.Int(b.ID)))
		}
		return cmp.Or(err, s.wipe(slices.Collect(maps.Values(unused))))
	})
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
			err = cmp.Or(err, s.scan(every, classEntry+cmp.Or(g.next, g).prefix, func(_, data []byte) error {
				var r record
				if err := r.read(data); err != nil || len(r.row) == 0 {
					return err
				}
				return emit(r.row, 1)
			}))
			continue
		}
		for _, b := range append(branches, ticket.Branch{ID: Recomputed, Join: s.order[0].Join}) {
			if b.Join != p.Join || err != nil {
				continue
			}
			err = s.scanTallies(every, shareOf(b.ID), func(key, tally []byte) error {
				count, _ := binary.Varint(tally)
				return emit(key, count)
			})
		}
	}
	return err
}
