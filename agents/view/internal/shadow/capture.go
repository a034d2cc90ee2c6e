package shadow

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/agents/view/internal/capture"
	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// Capture brings the copies up to date from one snapshot of the site, as a new version if any of
// them changed. It reports whether it had to compare a whole table.
func (s *Shadow) Capture(ctx context.Context, feed *capture.Feed, effort capture.Effort) (full bool, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	st := s.state.Load()
	wanted := st.wanted()
	var tables []string
	for name, c := range wanted {
		tables = append(tables, sitedb.FoldName(c.Table))
		if _, known := st.Copies[name]; !known || len(wanted) != len(st.Copies) {
			effort = max(effort, capture.Always)
		}
	}
	slices.Sort(tables)
	tables = slices.Compact(tables)

	// An error may spoil the site's transaction, so a copy that cannot be read means starting again.
	unreadable := map[string]string{}
	for {
		c := comparison{Shadow: s}
		err = feed.Read(ctx, tables, effort, func(pass *capture.Pass) error {
			c.next = s.edit()
			defer s.writer.SetInterrupt(s.writer.SetInterrupt(ctx))
			return s.writer.Transact(func() error {
				if err := c.version(pass, wanted, unreadable); err != nil {
					return err
				}
				return pass.Confirm()
			})
		})
		if problem := (capture.Problem{}); errors.As(err, &problem) && ctx.Err() == nil {
			unreadable[c.name] = problem.Error()
			continue
		}
		if err != nil {
			feed.Reset()
		} else if c.next != nil {
			s.state.Store(c.next)
		}
		return c.full, err
	}
}

// A comparison makes one version.
type comparison struct {
	*Shadow
	next *state
	full bool

	// The copy in hand.
	name   string
	spec   join.Copy
	rows   int64
	filed  bool // its indexes are yet to be made, from all its rows
	insert *lite.Inserter
	values []sitedb.Value
	buffer []byte
}

func (c *comparison) version(pass *capture.Pass, wanted map[string]join.Copy, unreadable map[string]string) error {
	next := c.next
	version, changed, dropped := ticket.Version{N: next.Newest.N + 1, Nonce: c.random()}, false, false
	for name := range next.Copies {
		if _, ok := wanted[name]; !ok {
			delete(next.Copies, name)
			c.writer.Forget()
			if err := c.writer.Exec("DROP TABLE IF EXISTS " + name); err != nil {
				return err
			}
			dropped = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		state, tick := next.Copies[name], next.Tick
		stale := state.Changed == 0 || state.problem != ""
		if state.problem = unreadable[name]; state.problem == "" {
			c.name, c.spec, c.rows, c.filed = name, wanted[name], state.Rows, state.Changed == 0
			if err := c.refresh(pass, state.Changed == 0, stale); err != nil {
				return err
			}
			if next.Tick > tick && !c.filed && len(c.spec.Indexes) > 0 {
				state.Unfiled = cmp.Or(state.Unfiled, tick+1)
			}
			if state.Rows = c.rows; next.Tick > tick || state.Changed == 0 {
				state.Changed, changed = version.N, true
			}
		}
		next.Copies[name] = state
	}
	if changed {
		next.Newest = version
		for name, state := range next.Copies {
			if state.Changed > 0 {
				state.Marks = append(slices.Clip(state.Marks), mark{version, next.Tick})
				next.Copies[name] = state
			}
		}
	} else if !dropped {
		return nil
	}
	return c.save(next.catalog)
}

// refresh updates the copy in hand. A stale one has missed marks.
func (c *comparison) refresh(pass *capture.Pass, create, stale bool) error {
	changes, err := pass.Table(c.spec.Table, c.spec.ColumnNames())
	if err != nil {
		return err
	}
	if create {
		if err := c.create(); err != nil {
			return err
		}
	}
	all := stale || changes.All
	switch {
	case !all && len(changes.Keys) == 0:
		return nil
	case c.spec.Watch:
		c.next.Tick++
		return nil
	}
	if err := c.compare(changes, all); err != nil {
		return err
	}
	if create {
		return c.index() // Sorting once beats a million scattered inserts.
	}
	if all {
		return nil
	}
	if complete, err := changes.Complete(c.rows); complete || err != nil {
		return err
	}
	return c.compare(changes, true)
}

func (c *comparison) create() error {
	var columns strings.Builder
	for i, column := range c.spec.Columns {
		fmt.Fprintf(&columns, ", c%d %s", i, column.Definition())
	}
	// The digest is of the row as the site has it, by type and bytes, before our affinities apply.
	return c.writer.Exec(fmt.Sprintf(`
		CREATE TABLE %[1]s(born INTEGER PRIMARY KEY, died INTEGER, key, digest INTEGER, filed INTEGER%[2]s);
		CREATE INDEX %[1]s_live ON %[1]s(key, digest, died) WHERE died IS NULL;
		CREATE INDEX %[1]s_dead ON %[1]s(died) WHERE died IS NOT NULL`, c.name, columns.String()))
}

func (c *comparison) index() error {
	for i, terms := range c.spec.Indexes {
		if err := c.writer.Run(fmt.Sprintf("CREATE INDEX %s_%d ON %[1]s(%[3]s) WHERE filed", c.name, i, terms)); err != nil {
			return c.blame(err)
		}
	}
	return nil
}

// blame makes an error in the view's own SQL a problem of this copy alone.
func (c *comparison) blame(err error) error {
	if errors.Is(err, sqlite3.ERROR) || errors.Is(err, sqlite3.TOOBIG) {
		return capture.Problem{Reason: fmt.Sprintf("indexing %s: %v", c.spec.Table, sitedb.Explain(err))}
	}
	return err
}

func (c *comparison) digest(row []sitedb.Value) int64 {
	c.buffer = lite.AppendRow(c.buffer[:0], row)
	sum := sha256.Sum256(c.buffer)
	return int64(binary.LittleEndian.Uint64(sum[:]))
}

// compare merges two streams in the order of their keys: the site's rows and the copy's live ones.
// Under each key, the rows that only the site has are born, and those that only the copy has die.
func (c *comparison) compare(changes *capture.Changes, all bool) (err error) {
	c.full = c.full || all
	c.insert = c.writer.Inserter("INSERT OR FAIL INTO "+c.name, 5+len(c.spec.Columns))
	live := liveRows{before: c.next.Tick, ranges: [][2]sitedb.Value{{sitedb.Int(math.MinInt64), lastKey}}}
	if !all {
		live.ranges = capture.Runs(changes.Keys)
	}
	live.stmt, err = c.writer.Statement("SELECT key, digest, born FROM " + c.name + " INDEXED BY " + c.name + "_live WHERE died IS NULL AND key BETWEEN ? AND ? ORDER BY key")
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, live.err, live.stmt.Reset()) }()
	live.advance()

	declared := make([]sitedb.Column, len(c.spec.Columns))
	for i, column := range c.spec.Columns {
		declared[i] = sitedb.Column{Name: column.Name, Affinity: column.Affinity}
	}
	checkRecast := changes.Table().RecastCheck(declared)
	var key sitedb.Value
	var unmatched []liveRow // the copy's rows under key
	bury := func() error {
		for _, row := range unmatched {
			c.next.Tick++
			c.rows--
			if err := c.writer.Run("UPDATE "+c.name+" SET died = ? WHERE born = ?", sitedb.Int(c.next.Tick), sitedb.Int(row.born)); err != nil {
				return err
			}
		}
		unmatched = unmatched[:0]
		return nil
	}
	seek := func(to sitedb.Value) error {
		for key = to; ; live.advance() {
			order := 1
			if live.ok {
				order = capture.CompareKeys(live.row.key, to)
			}
			if len(unmatched) > 0 && unmatched[0].key != to {
				if err := bury(); err != nil {
					return err
				}
			}
			if order > 0 {
				return live.err
			}
			unmatched = append(unmatched, live.row)
		}
	}
	err = c.sorted(changes, all, func(k sitedb.Value, row []sitedb.Value) error {
		if k != key {
			if err := seek(k); err != nil {
				return err
			}
		}
		digest := c.digest(row)
		if i := slices.IndexFunc(unmatched, func(r liveRow) bool { return r.digest == digest }); i >= 0 {
			unmatched[i] = unmatched[len(unmatched)-1]
			unmatched = unmatched[:len(unmatched)-1]
			return nil
		}
		if err := checkRecast(row); err != nil {
			return capture.Problem{Reason: err.Error()}
		}
		return c.bear(k, digest, row)
	})
	if err != nil {
		return err
	}
	return cmp.Or(seek(lastKey), c.blame(c.insert.Flush()))
}

// lastKey is beyond every key: no encoded value starts with this byte.
var lastKey = sitedb.Blob([]byte{0xff})

func (c *comparison) bear(key sitedb.Value, digest int64, row []sitedb.Value) error {
	c.next.Tick++
	c.rows++
	filed := sitedb.Int(0)
	if c.filed {
		filed = sitedb.Int(1)
	}
	c.values = append(append(c.values[:0], sitedb.Int(c.next.Tick), sitedb.Value{}, key, sitedb.Int(digest), filed), row...)
	return c.blame(c.insert.Add(c.values...))
}

// sorted yields the site's rows by key. A row with no key goes by its digest.
func (c *comparison) sorted(changes *capture.Changes, all bool, yield func(sitedb.Value, []sitedb.Value) error) error {
	if changes.Ordered() {
		return changes.Rows(c.spec.ColumnNames(), all, yield)
	}
	if err := c.writer.Run("CREATE TEMP TABLE IF NOT EXISTS unsorted(key, row)"); err != nil {
		return err
	}
	err := changes.Rows(c.spec.ColumnNames(), all, func(key sitedb.Value, row []sitedb.Value) error {
		if key.IsNull() {
			key = sitedb.Int(c.digest(row))
		}
		c.buffer = lite.AppendRow(c.buffer[:0], row)
		return c.writer.Run("INSERT INTO unsorted VALUES (?, ?)", key, sitedb.Blob(c.buffer))
	})
	if err != nil {
		return err
	}
	var row []sitedb.Value
	err = c.writer.Each(func(s *sqlite3.Stmt) (err error) {
		if row, err = lite.ReadRow(row[:0], s.ColumnRawBlob(1)); err != nil {
			return err
		}
		return yield(sitedb.ColumnValue(s, 0), row)
	}, "SELECT key, row FROM unsorted ORDER BY key")
	return cmp.Or(err, c.writer.Run("DELETE FROM unsorted"))
}

type liveRow struct {
	key          sitedb.Value
	digest, born int64
}

// liveRows steps through the rows that a copy had, when the comparison began, in some ranges of keys.
type liveRows struct {
	stmt   *sqlite3.Stmt
	ranges [][2]sitedb.Value
	before int64
	open   bool

	row liveRow
	ok  bool
	err error
}

func (l *liveRows) advance() {
	for l.ok = false; l.err == nil && !l.ok; {
		switch {
		case l.open && l.stmt.Step():
			l.row = liveRow{sitedb.ColumnValue(l.stmt, 0), l.stmt.ColumnInt64(1), l.stmt.ColumnInt64(2)}
			l.ok = l.row.born <= l.before
		case l.open:
			l.open, l.err = false, cmp.Or(l.stmt.Err(), l.stmt.Reset())
		case len(l.ranges) > 0:
			l.open, l.err = true, sitedb.BindAll(l.stmt, l.ranges[0][:])
			l.ranges = l.ranges[1:]
		default:
			return
		}
	}
}
