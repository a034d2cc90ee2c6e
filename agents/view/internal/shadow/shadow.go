// Package shadow keeps a source's own copy of the columns that views read, with enough of its past
// to answer as of any version that a warehouse holds.
//
// Each change to a copy takes the next tick of one clock, and a version is a tick. A row records the
// tick at which it was born and the one at which it died. So the rows are also the log: the change
// between two versions is the rows born (+1) or dead (−1) between them, and the table as of a
// version is the rows then alive. Deleting the rows that no kept version sees merges the log.
package shadow

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// format is the version of the file's layout.
const format = 1

const (
	writerCache = 64 // MiB
	readerCache = 32
	// maxReaders legs run at once, so that one long fill does not hold up every small change.
	maxReaders = 4
)

// A Shadow is one file. Run may be called at any time; the other methods one at a time.
type Shadow struct {
	path   string
	random func() uint64

	writing sync.Mutex // held to use the writer or to replace the state
	writer  *lite.Conn

	// state is never modified once published, and is published only when the file agrees with it,
	// or has more.
	state atomic.Pointer[state]
	swept map[string][]mark // each copy's marks at the last Sweep

	slots   chan struct{}
	mu      sync.Mutex
	readers []*reader // idle; the last one has the warmest cache
}

type state struct {
	catalog
	joins map[ticket.JoinID]*served
}

// catalog is the part of the state that is stored, in the same transaction as the rows.
type catalog struct {
	Format int
	Newest ticket.Version
	Tick   int64
	Copies map[string]copyState
}

type copyState struct {
	Changed uint64
	Rows    int64
	Unfiled int64  // the rows born from this tick on may not be in its indexes; 0 if all are
	Marks   []mark // the versions as of which it can be read, oldest first

	problem string
}

type mark struct {
	Version ticket.Version
	Tick    int64
}

// served is a join that some warehouse subscribes to.
type served struct {
	join.Spec
	copies []string // the name of each alias's copy
	routes sync.Map // the course and the pattern of sites → *join.Route
}

// checkpointSeldom lets the log grow to twice the file, within bounds. Index pages are written over
// and over, and a checkpoint writes each of them once; but a small shadow should not have a large log.
func checkpointSeldom(path string) func(*sqlite3.Conn, string, int) error {
	const pageSize, fewest, most = 4096, 1000, 16000
	return func(conn *sqlite3.Conn, schema string, pages int) error {
		if pages < fewest {
			return nil
		}
		if file, err := os.Stat(path); err != nil || pages >= min(most, 2*int(file.Size()/pageSize)) {
			_, _, _ = conn.WALCheckpoint(schema, sqlite3.CHECKPOINT_PASSIVE) // the next commit tries again
		}
		return nil
	}
}

// Open opens the shadow at path, or makes an empty one.
func Open(path string, random func() uint64) (_ *Shadow, err error) {
	conn, err := lite.Open(path, writerCache)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, conn.Close())
		}
	}()
	conn.WALHook(checkpointSeldom(path))
	err = conn.Exec(`CREATE TABLE IF NOT EXISTS catalog(id INTEGER PRIMARY KEY, data BLOB)`)
	if err != nil {
		return nil, err
	}
	stored, err := conn.Value("SELECT data FROM catalog")
	if err != nil {
		return nil, err
	}
	c := catalog{Format: format}
	if !stored.IsNull() {
		if c, err = wire.Unmarshal[catalog](stored.Blob()); err != nil || c.Format != format {
			return nil, fmt.Errorf("%s was written by a newer hostd", path)
		}
	}
	s := &Shadow{path: path, random: random, writer: conn, swept: map[string][]mark{}, slots: make(chan struct{}, maxReaders)}
	s.state.Store(&state{catalog: c})
	return s, nil
}

// Close waits for running legs and closes the file.
func (s *Shadow) Close() error {
	for range maxReaders {
		s.slots <- struct{}{}
	}
	var errs []error
	for _, r := range s.readers {
		errs = append(errs, r.Close())
	}
	s.readers, errs = nil, append(errs, s.writer.Close())
	s.state.Store(&state{})
	for range maxReaders {
		<-s.slots
	}
	return errors.Join(errs...)
}

func (s *Shadow) edit() *state {
	next := *s.state.Load()
	next.Copies = maps.Collect(maps.All(next.Copies))
	return &next
}

func (s *Shadow) save(c catalog) error {
	return s.writer.Run("REPLACE INTO catalog VALUES (1, ?)", sitedb.Blob(wire.Marshal(c)))
}

// Serve sets the joins that the shadow is for. The next Capture makes and drops copies to suit.
func (s *Shadow) Serve(specs map[ticket.JoinID]join.Spec) {
	s.writing.Lock()
	defer s.writing.Unlock()
	next := s.edit()
	next.joins = map[ticket.JoinID]*served{}
	for id, spec := range specs {
		j := &served{Spec: spec}
		for _, c := range spec.Join.Aliases {
			j.copies = append(j.copies, c.Name())
		}
		next.joins[id] = j
	}
	s.state.Store(next)
}

// wanted returns the copies that the served joins read here.
func (st *state) wanted() map[string]join.Copy {
	copies := map[string]join.Copy{}
	for _, j := range st.joins {
		for _, alias := range j.Serves {
			copies[j.copies[alias]] = j.Join.Aliases[alias]
		}
	}
	return copies
}

// Newest is the version of the last capture that found a change.
func (s *Shadow) Newest() ticket.Version { return s.state.Load().Newest }

// Changes counts the rows that have ever been added or removed.
func (s *Shadow) Changes() int64 { return s.state.Load().Tick }

// Versions lists every version as of which something can be read.
func (s *Shadow) Versions() []ticket.Version {
	seen := map[ticket.Version]bool{}
	for _, c := range s.state.Load().Copies {
		for _, m := range c.Marks {
			seen[m.Version] = true
		}
	}
	return slices.Collect(maps.Keys(seen))
}

// Status describes the copies that a join reads here. Changed is 0 until they have been captured.
func (s *Shadow) Status(id ticket.JoinID, held []ticket.Version) ticket.Status {
	st, status := s.state.Load(), ticket.Status{Join: id}
	j := st.joins[id]
	if j == nil {
		status.Problem = "this host cannot read the view's definition; upgrade hostd there"
		return status
	}
	for _, alias := range j.Serves {
		c := st.Copies[j.copies[alias]]
		if c.problem != "" || c.Changed == 0 {
			return ticket.Status{Join: id, Problem: c.problem}
		}
		status.Changed, status.Rows = max(status.Changed, c.Changed), status.Rows+c.Rows
		for _, v := range held {
			if _, ok := c.tick(v); !ok && !slices.Contains(status.Lacks, v) {
				status.Lacks = append(status.Lacks, v)
			}
		}
	}
	return status
}

func (c copyState) tick(v ticket.Version) (int64, bool) {
	for _, m := range slices.Backward(c.Marks) {
		if m.Version == v {
			return m.Tick, true
		}
	}
	return 0, v.Empty()
}

// Keep gives up every version but these and the newest. Sweep then deletes their rows.
func (s *Shadow) Keep(kept iter.Seq2[ticket.JoinID, ticket.Version]) {
	type use struct {
		copy    string
		version ticket.Version
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	next, used := s.edit(), map[use]bool{}
	for id, v := range kept {
		if j := next.joins[id]; j != nil {
			for _, alias := range j.Serves {
				used[use{j.copies[alias], v}] = true
			}
		}
	}
	for name, c := range next.Copies {
		c.Marks = slices.DeleteFunc(slices.Clone(c.Marks), func(m mark) bool {
			return m.Version != next.Newest && !used[use{name, m.Version}]
		})
		next.Copies[name] = c
	}
	s.state.Store(next)
}

// Sweep deletes the rows that were born and died between one kept version and the next.
func (s *Shadow) Sweep() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	st := s.state.Load()
	var untidy []string
	for name, c := range st.Copies {
		if !slices.Equal(c.Marks, s.swept[name]) {
			untidy = append(untidy, name)
		}
	}
	if untidy == nil {
		return nil
	}
	err := s.writer.Transact(func() error {
		for _, name := range untidy {
			var previous mark
			for _, m := range st.Copies[name].Marks {
				old := s.swept[name]
				if i := slices.Index(old, m); i < 0 || i > 0 && old[i-1] != previous {
					err := s.writer.Run("DELETE FROM "+name+" WHERE died > ?1 AND died <= ?2 AND +born > ?1", sitedb.Int(previous.Tick), sitedb.Int(m.Tick))
					if err != nil {
						return err
					}
				}
				previous = m
			}
		}
		return s.save(st.catalog)
	})
	if err == nil {
		clear(s.swept)
		for name, c := range st.Copies {
			s.swept[name] = c.Marks
		}
	}
	return err
}
