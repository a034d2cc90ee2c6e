package share

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// The state is one ordered table of entries. An entry's place begins with its kind:
//
//	shareEntry    branch, class | key                                 the branch's tally for that key
//	memberEntry   class, measure, rank | branch, measure, value, key  how often the branch has that value
//	rankEntry     class | measure, rank                               how often all do, for count(DISTINCT)
//	keyEntry      class | key                                         the rows of a key that is not the class's own
//	classEntry    class                                               a record
//	failureEntry  class                                               why the class has no row
//
// A class is the number of a stage and the ranks of a group's keys. The part after the bar is the tail,
// which can be read back: the first four kinds hold its length and then a tally.
//
// A place is TEXT though it holds any bytes, since SQLite compares that fastest. The conflict clauses
// spare each INSERT a journal of its own.
const createEntries = `CREATE TABLE IF NOT EXISTS entries(
	place TEXT NOT NULL ON CONFLICT FAIL, data, PRIMARY KEY(place) ON CONFLICT REPLACE) WITHOUT ROWID`

const (
	shareEntry   = "s"
	memberEntry  = "m"
	rankEntry    = "r"
	keyEntry     = "k"
	classEntry   = "c"
	failureEntry = "f"
)

// beyond is the first place that does not begin with prefix.
func beyond(prefix string) sitedb.Value {
	end := []byte(prefix)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return sitedb.Text(string(end))
}

// The ways to scan.
const (
	every = "SELECT place, data FROM entries WHERE place >= ? AND place < ? ORDER BY place"
	first = every + " LIMIT 1"
	last  = every + " DESC LIMIT 1"
)

// scan calls fn on entries whose places begin with prefix. The bytes are valid only during the call.
func (s *State) scan(which, prefix string, fn func(place, data []byte) error) error {
	return s.conn.Each(func(row *sqlite3.Stmt) error {
		return fn(row.ColumnRawText(0), row.ColumnRawBlob(1))
	}, which, sitedb.Text(prefix), beyond(prefix))
}

// scanTallies is scan for the kinds that have a tail. fn may keep its arguments.
func (s *State) scanTallies(which, prefix string, fn func(tail, tally []byte) error) error {
	return s.scan(which, prefix, func(place, data []byte) error {
		size, n := binary.Uvarint(data)
		if n <= 0 || size > uint64(len(place)) {
			return sqlite3.CORRUPT
		}
		both := slices.Concat(place[len(place)-int(size):], data[n:])
		return fn(both[:size:size], both[size:])
	})
}

func (s *State) remove(place string) error {
	return s.conn.Run("DELETE FROM entries WHERE place = ?", sitedb.Text(place))
}

// A reader finds entries at rising places. Where they lie close together it steps from one to the next,
// and where there are none it does nothing at all.
type reader struct {
	stmt         *sqlite3.Stmt
	begun, ended bool
	at           []byte
}

func (s *State) reader() (*reader, error) {
	stmt, err := s.conn.Statement("SELECT place, data FROM entries WHERE place >= ? ORDER BY place")
	return &reader{stmt: stmt}, err
}

// find returns the data at a place, or nil. It is valid until the next statement.
func (r *reader) find(place string) ([]byte, error) {
	const stepsPerSeek = 3
	for steps := 0; !r.ended && (!r.begun || string(r.at) < place); steps++ {
		if !r.begun || steps == stepsPerSeek {
			if err := cmp.Or(r.stmt.Reset(), r.stmt.BindText(1, place)); err != nil {
				return nil, err
			}
		}
		if r.begun, r.ended = true, !r.stmt.Step(); !r.ended {
			r.at = append(r.at[:0], r.stmt.ColumnRawText(0)...)
		}
	}
	if r.ended || string(r.at) != place {
		return nil, r.stmt.Err()
	}
	return r.stmt.ColumnRawBlob(1), nil
}

// An addition is a tally to add to an entry's.
type addition struct {
	place    string
	tail     int
	tally    []byte
	sign     int64
	measures []join.Measure
}

func counting(count int64, head, tail string) *addition {
	return &addition{place: head + tail, tail: len(tail), tally: binary.AppendVarint(nil, count), sign: 1}
}

// runs calls fn on each stretch of a list that has one place, in the order of the places.
func runs[T any](list []*T, place func(*T) string, fn func([]*T) error) error {
	slices.SortFunc(list, func(a, b *T) int { return strings.Compare(place(a), place(b)) })
	for len(list) > 0 {
		n := 1
		for n < len(list) && place(list[n]) == place(list[0]) {
			n++
		}
		if err := fn(list[:n]); err != nil {
			return err
		}
		list = list[n:]
	}
	return nil
}

// merge makes the additions that have gathered, in one pass over the table.
func (s *State) merge() error {
	if len(s.additions) == 0 {
		return nil
	}
	stored, err := s.reader()
	if err != nil {
		return err
	}
	out := s.writer()
	err = runs(s.additions, func(a *addition) string { return a.place }, func(run []*addition) error {
		old, err := stored.find(run[0].place)
		return cmp.Or(err, s.addUp(old, run, out))
	})
	s.additions = nil
	return cmp.Or(err, stored.stmt.Reset(), out.Flush())
}

func (s *State) writer() *lite.Inserter { return s.conn.Inserter("INSERT INTO entries", 2) }

// addUp makes the additions to one entry.
func (s *State) addUp(old []byte, run []*addition, out *lite.Inserter) (err error) {
	a, t := run[0], &s.tally
	s.buffer = binary.AppendUvarint(s.buffer[:0], uint64(a.tail))
	if t.reset(len(a.measures)); len(old) > len(s.buffer) {
		err = t.add(old[len(s.buffer):], 1, a.measures, &s.scratch)
	}
	owed := t.debt()
	for _, a := range run {
		err = cmp.Or(err, t.add(a.tally, a.sign, a.measures, &s.scratch))
	}
	if err != nil {
		return err
	}
	if a.place[:1] != keyEntry { // Those follow from the shares.
		s.debts += t.debt() - owed
	}
	if had, has := old != nil, !t.zero(); had != has && a.place[:1] == rankEntry {
		s.countRank(a, has)
	}
	if !t.zero() {
		if s.buffer = t.appendTo(s.buffer, a.measures); string(s.buffer) == string(old) {
			return nil
		}
		return out.Add(sitedb.Text(a.place), sitedb.Blob(s.buffer))
	} else if old != nil {
		return s.remove(a.place)
	}
	return nil
}
