package shadow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/agents/internal/batch"
	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/share"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// A Term is the part of a ticket that is due to the change to one of the source's aliases.
// The source's aliases change one after another: those before Changed are read at the new version.
type Term struct {
	ticket.Ticket
	join.Course
}

// version is the one as of which t reads an alias.
func (t Term) version(alias int) ticket.Version {
	if t.Sites[alias] == t.Sites[t.Changed] && alias <= t.Changed {
		return t.To
	}
	return t.At[alias]
}

// SQLError is an error that the view's own expressions raised.
type SQLError struct{ error }

// ErrUnreadable means that a table is gone or hidden now, so its past is not given out either.
var ErrUnreadable = errors.New("a table cannot be read")

var errNotServed = errors.New("this host does not serve that view")

func (st *state) served(t ticket.Ticket) (*served, error) {
	j := st.joins[t.Join]
	if j == nil || len(t.Sites) != len(j.Join.Aliases) || len(t.At) != len(t.Sites) {
		return nil, errNotServed
	}
	return j, nil
}

// Terms lists the terms of a ticket for this host that are not plainly empty.
func (s *Shadow) Terms(t ticket.Ticket, host string) ([]Term, error) {
	st := s.state.Load()
	j, err := st.served(t)
	if err != nil {
		return nil, err
	}
	var terms []Term
	for changed, site := range t.Sites {
		if site != host {
			continue
		}
		term, c := Term{t, join.Course{Changed: changed}}, st.Copies[j.copies[changed]]
		for _, v := range [...]ticket.Version{t.At[changed], t.To} {
			if _, ok := c.tick(v); !ok {
				return nil, missing(j, changed, v)
			}
		}
		empty := c.Changed <= t.At[changed].N
		for alias := range t.Sites {
			empty = empty || term.version(alias).Empty()
		}
		if !empty {
			terms = append(terms, term)
		}
	}
	return terms, nil
}

func missing(j *served, alias int, v ticket.Version) error {
	return fmt.Errorf("version %d of %s is not kept here", v.N, j.Join.Aliases[alias].Table)
}

// Route returns the route of a term.
func (s *Shadow) Route(t Term) (*join.Route, error) {
	j, err := s.state.Load().served(t.Ticket)
	if err != nil || t.Changed < 0 || t.Changed >= len(t.Sites) {
		return nil, errNotServed
	}
	pattern := fmt.Append(nil, t.Course)
	for _, site := range t.Sites {
		pattern = append(pattern, byte(slices.Index(t.Sites, site)))
	}
	route, ok := j.routes.Load(string(pattern))
	if !ok {
		route, _ = j.routes.LoadOrStore(string(pattern), j.Join.Route(t.Course, t.Sites))
	}
	return route.(*join.Route), nil
}

// arguments returns a leg's parameters, or says which of its versions is missing.
func (st *state) arguments(t Term, leg *join.Leg) (*served, []sitedb.Value, error) {
	j, err := st.served(t.Ticket)
	if err != nil {
		return nil, nil, err
	}
	args := make([]sitedb.Value, j.Join.SinceParam())
	for alias, site := range t.Sites {
		args[alias] = sitedb.Text(site)
	}
	bind := func(param, alias int, v ticket.Version) error {
		c := st.Copies[j.copies[alias]]
		tick, ok := c.tick(v)
		if c.problem != "" {
			return fmt.Errorf("%w: %s", ErrUnreadable, c.problem)
		} else if !ok {
			return missing(j, alias, v)
		}
		args[param-1] = sitedb.Int(tick)
		return nil
	}
	for _, alias := range leg.Aliases {
		err = cmp.Or(err, bind(j.Join.TickParam(alias), alias, t.version(alias)))
		if alias == t.Changed {
			err = cmp.Or(err, bind(j.Join.SinceParam(), alias, t.At[alias]))
		}
	}
	return j, args, err
}

// Run runs one leg of a term on the rows of earlier legs, and returns how many rows it gave. A final
// leg writes them as a delta, any other as a batch.
func (s *Shadow) Run(ctx context.Context, t Term, leg *join.Leg, inputs []batch.Source, out io.Writer) (rows int64, err error) {
	if len(inputs) != len(leg.Inputs) {
		return 0, fmt.Errorf("this leg takes %d inputs, not %d", len(leg.Inputs), len(inputs))
	}
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	j, args, err := s.state.Load().arguments(t, leg)
	if err != nil {
		return 0, err
	}
	for _, alias := range leg.Aliases {
		if alias != t.Changed {
			err = cmp.Or(err, s.file(ctx, j.copies[alias], args[j.Join.TickParam(alias)-1].Int(), Everything))
		}
	}
	if err != nil {
		return 0, err
	}
	r, err := s.reader()
	if err != nil {
		return 0, err
	}
	r.SetInterrupt(ctx)
	err = r.Transact(func() (err error) {
		rows, err = r.run(j.Join, leg, args, inputs, out)
		return err
	})
	r.SetInterrupt(context.Background())
	if err != nil || len(r.legs) > maxLegs {
		_ = r.Close() // It may be out of memory, or full of the statements of dropped views.
	} else {
		s.mu.Lock()
		s.readers = append(s.readers, r)
		s.mu.Unlock()
	}
	// If the versions were given up meanwhile, some of their rows may have been swept.
	if _, _, gone := s.state.Load().arguments(t, leg); gone != nil {
		return 0, gone
	}
	if errors.Is(err, sitedb.ErrMemory) {
		return 0, SQLError{err}
	}
	return rows, err
}

const maxLegs = 256

type reader struct {
	*lite.Conn
	legs map[*join.Leg]bool // whose temporary tables exist
}

func (s *Shadow) reader() (*reader, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.readers) - 1; last >= 0 {
		r := s.readers[last]
		s.readers = s.readers[:last]
		return r, nil
	}
	conn, err := lite.Open(s.path, readerCache)
	return &reader{conn, map[*join.Leg]bool{}}, err
}

func (r *reader) run(j join.Join, leg *join.Leg, args []sitedb.Value, inputs []batch.Source, out io.Writer) (rows int64, err error) {
	for i, input := range leg.Inputs {
		if !r.legs[leg] {
			if err := r.Exec(input.Create); err != nil {
				return 0, err
			}
		}
		if err := r.load(input, inputs[i]); err != nil {
			return 0, err
		}
	}
	r.legs[leg] = true

	if leg.Final {
		rows, err = r.writeDelta(j, leg, args, out)
	} else {
		rows, err = r.writeCarried(leg, args, out)
	}
	if errors.Is(err, sqlite3.ERROR) || errors.Is(err, sqlite3.TOOBIG) {
		return 0, SQLError{sitedb.Explain(err)}
	}
	for _, input := range leg.Inputs {
		err = cmp.Or(err, r.Run("DELETE FROM "+input.Name))
	}
	return rows, err
}

func (r *reader) writeCarried(leg *join.Leg, args []sitedb.Value, out io.Writer) (rows int64, err error) {
	carried, row := batch.NewWriter(out, leg.Width), make([]sitedb.Value, leg.Width)
	err = r.Each(func(s *sqlite3.Stmt) error {
		for i := range row {
			row[i] = sitedb.ColumnValue(s, i)
		}
		rows++
		return carried.Write(row)
	}, leg.SQL, args...)
	return rows, cmp.Or(err, carried.Close())
}

var errCrowded = errors.New("the delta has many keys")

func (r *reader) writeDelta(j join.Join, leg *join.Leg, args []sitedb.Value, out io.Writer) (rows int64, err error) {
	delta := share.NewWriter(out, len(j.Keys), j.Measures)
	err = r.Each(func(s *sqlite3.Stmt) error {
		if rows++; len(j.Keys) > 0 && delta.Crowded() {
			return errCrowded
		}
		return delta.Add(s)
	}, leg.SQL, args...)
	if errors.Is(err, errCrowded) {
		delta.Reset()
		err = r.Each(delta.Add, leg.SQL+j.OrderByKeys(), args...)
	}
	return rows, cmp.Or(err, delta.Close())
}

func (r *reader) load(input join.Input, from batch.Source) error {
	rows, err := batch.NewReader(from)
	if err != nil {
		return err
	}
	if rows.Columns() != input.Width {
		return fmt.Errorf("this leg takes rows of %d values, not %d", input.Width, rows.Columns())
	}
	insert := r.Inserter("INSERT OR FAIL INTO "+input.Name, input.Width)
	for rows.Next() {
		if err := insert.Add(rows.Row()...); err != nil {
			return err
		}
	}
	return cmp.Or(rows.Err(), insert.Flush())
}
