package query

// Whole answers in the query table, at the asker. A hit launches no agent.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/cache"
	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	// Encoding a long answer costs time, so that waits until it is asked for again.
	firstRecording = 16 << 10
	laterRecording = 16 << 20

	// Others stop waiting for an asker who is this slow to take the rows.
	sharingPatience = time.Second

	// A site may take one part in this many of a query's timeout to confirm its version.
	confirmingShare = 3
)

// wording is the part of a request that decides its answer. Every member may
// read the same tables, so who asks is no part of it.
type wording struct {
	SQL                string
	Params             []sitedb.Value
	AcrossHosts, Plain bool
}

// keptAnswer is the data of a cached answer, and what is broadcast.
type keptAnswer struct {
	Columns []string
	Rows    []byte // a batch
}

// premise is a table as it was planned for.
type premise struct {
	Table  string
	Digest cache.Key
	// The answer was read at the table's primary alone, whose version covers its content.
	AtPrimary bool
	Sole      cache.Source // of an undeclared table: its holder's database, if that was read
}

// provenance is what an answer depends on.
type provenance struct {
	repeatable bool // it does not use the time or random()
	tables     []catalog.Table
	sources    []cache.Source
}

// Question gives the request's row of the query table.
func (r Request) Question() cache.Question {
	sql := strings.TrimSpace(r.SQL)
	params := append([]sitedb.Value(nil), r.Params...) // nil and empty encode differently
	text := []byte(sql)
	for i, param := range params {
		text = fmt.Appendf(text, " -- ?%d = %.80s", i+1, param.Literal())
	}
	return cache.Query(string(text), []byte(encode(wording{sql, params, r.AcrossHosts, r.Plain})))
}

// Query answers a SELECT as one database holding all the rows would. When it
// returns, for whatever reason, its agents are ended and its batches removed.
func (s *Service) Query(ctx context.Context, r Request, sink Sink) (outcome Outcome, err error) {
	switch {
	case r.Timeout < 0:
		return Outcome{}, errors.New("the timeout cannot be negative")
	case r.MaxAge < 0:
		return Outcome{}, errors.New("the maximum age cannot be negative")
	case r.MaxAge > 0 && r.Each:
		return Outcome{}, errors.New("--each always asks the sites, so it does not go with --max-age")
	}
	ctx = catalog.Impatient(ctx, r.timeout())
	r.NoCache = r.NoCache || s.cache.Off() || r.Each || r.On != ""
	if r.NoCache {
		err = s.gate.Pass(ctx, func() error { outcome, err = s.execute(ctx, r, sink); return err })
		return outcome, err
	}

	q, asked := r.Question(), time.Now()
	if r.MaxAge > 0 {
		held, _, ok := s.cache.Held(q.Key)
		if age, known := held.Age(asked); ok && known && age <= r.MaxAge {
			if kept, err := decode[keptAnswer](string(held.Data)); err == nil {
				s.cache.Count(q, 1) // here only: nothing goes up the link
				outcome, err := s.replay(q, kept, nil, asked, sink)
				outcome.Age = age
				return outcome, err
			}
		}
	}
	err = s.gate.Pass(ctx, func() error { outcome, err = s.currentAnswer(ctx, r, q, asked, sink); return err })
	if err == nil {
		s.cache.Asked(q)
	}
	return outcome, err
}

// currentAnswer gives an answer that holds every write committed before asked:
// one that the sites confirm, or one from an execution that began later. So a
// query that finds another in flight may have to wait for the next.
func (s *Service) currentAnswer(ctx context.Context, r Request, q cache.Question, asked time.Time, sink Sink) (Outcome, error) {
	// Those who wait together must be willing to wait equally long.
	together := cache.KeyOf(q.Key[:], fmt.Append(nil, r.timeout(), r.Partial))
	for {
		r.matcher = s.cache.Matcher(r.timeout() / confirmingShare)
		result, found := s.match(ctx, q, r.matcher)
		if !found {
			flight, leads := s.cache.Join(together, r.matcher.Began)
			if leads {
				defer flight.Land(nil)
				return s.record(ctx, r, q, sink, flight)
			}
			shared := flight.Wait(ctx)
			if r.matcher = nil; shared == nil {
				return s.record(ctx, r, q, sink, nil)
			}
			if result = *shared; !flight.Began.After(asked) {
				continue
			}
		}
		kept, err := decode[keptAnswer](string(result.Data))
		if err != nil { // kept by another version of hostd
			return s.record(ctx, r, q, sink, nil)
		}
		return s.replay(q, kept, result.Sources, asked, sink)
	}
}

func (s *Service) match(ctx context.Context, q cache.Question, m *cache.Matcher) (cache.Result, bool) {
	return m.Match(ctx, q.Key, func(basis []byte) bool {
		premises, err := wire.Unmarshal[[]premise](basis)
		var checks sync.WaitGroup
		var outdated atomic.Bool
		for _, p := range premises {
			checks.Go(func() { outdated.CompareAndSwap(false, !s.stillHolds(ctx, p)) })
		}
		checks.Wait()
		return err == nil && !outdated.Load()
	})
}

// stillHolds asks the sites no more than their versions leave open.
func (s *Service) stillHolds(ctx context.Context, p premise) bool {
	var table catalog.Table
	var found bool
	switch {
	case p.AtPrimary:
		table, found = s.catalog.Declared(p.Table)
	case p.Sole.Version != "":
		table, found = s.catalog.SoleAt(ctx, p.Table, p.Sole.Site, p.Sole.Version)
	default:
		var err error
		table, err = s.catalog.Current(ctx, p.Table)
		found = err == nil
	}
	return found && p.digestOf(table) == p.Digest
}

func premiseOf(t catalog.Table, sources []cache.Source) premise {
	p := premise{Table: t.Name, AtPrimary: t.Kind == catalog.Copied}
	for _, source := range sources {
		p.AtPrimary = p.AtPrimary && source.Site == t.Primary
		if t.Kind == catalog.Single && !source.Store && slices.Contains(t.Holders, source.Site) {
			p.Sole = source
		}
	}
	p.Digest = p.digestOf(t)
	return p
}

func (p premise) digestOf(t catalog.Table) cache.Key {
	t.Rows = 0 // an estimate changes plans, and no answer
	if p.AtPrimary {
		t.Digest = catalog.Digest{}
	}
	return cache.KeyOf(wire.Marshal(t))
}

// Confirm reports whether the sites confirm the kept answer to q, which renews its age.
func (s *Service) Confirm(ctx context.Context, q cache.Question, m *cache.Matcher) bool {
	_, found := s.match(ctx, q, m)
	return found
}

// Refresh runs a query of the query table again and keeps its answer, without counting it as asked.
func (s *Service) Refresh(ctx context.Context, q cache.Question) error {
	w, err := decode[wording](string(q.Request))
	if err != nil {
		return err
	}
	r := Request{SQL: w.SQL, Params: w.Params, AcrossHosts: w.AcrossHosts, Plain: w.Plain, Timeout: defaultPartialTimeout, background: true}
	_, err = s.record(ctx, r, q, discard{}, nil)
	return err
}

// record runs a query and keeps its answer. It lands the flight, if there is one,
// with the answer, or without as soon as it is clear that nobody should wait for it.
func (s *Service) record(ctx context.Context, r Request, q cache.Question, sink Sink, flight *cache.Flight) (Outcome, error) {
	rec := &recorder{Sink: sink, flight: flight, wanted: r.background || r.MaxAge > 0 || s.cache.Knows(q.Key)}
	defer rec.stop()
	if !r.background {
		s.cache.Miss()
	}
	// Each asker waits for a blocked site by its own timeout, and is told why.
	tell := r.Progress
	r.Progress = func(p Progress) {
		if p.Blocked {
			flight.Land(nil)
		}
		if tell != nil {
			tell(p)
		}
	}
	if r.matcher == nil {
		r.matcher = s.cache.Matcher(r.timeout() / confirmingShare)
	}
	outcome, err := s.execute(ctx, r, rec)
	from := outcome.provenance
	if err != nil || len(outcome.Missing) > 0 || !from.repeatable || !rec.complete() {
		return outcome, err
	}

	var premises []premise
	for _, table := range from.tables {
		premises = append(premises, premiseOf(table, from.sources))
	}
	result := cache.Result{
		Data:  []byte(encode(keptAnswer{rec.columns, rec.batch.Bytes()})),
		Basis: wire.Marshal(premises), Sources: from.sources, Confirmed: r.matcher.Began,
	}
	// The answer of a site that was being written can never be confirmed, but its age is known.
	if len(from.sources) > 0 && !slices.ContainsFunc(from.sources, func(s cache.Source) bool { return s.Volatile }) {
		s.cache.Keep(q, result)
	}
	flight.Land(&result)
	return outcome, nil
}

func (s *Service) replay(q cache.Question, kept keptAnswer, confirmed []cache.Source, asked time.Time, sink Sink) (Outcome, error) {
	s.cache.Hit(q.Key)
	trace := Trace{Job: QueryJob, SQL: q.Text, Start: asked, End: time.Now()}
	for _, source := range confirmed {
		if !source.Store {
			trace.Tasks = append(trace.Tasks, TaskTrace{Round: 1, Site: source.Site, State: Done, Start: asked, End: trace.End, Cached: true})
		}
	}
	s.recent.add(trace)
	outcome := Outcome{Trace: trace, Cached: true}
	if err := sink.Columns(kept.Columns); err != nil {
		return outcome, err
	}
	return outcome, pourBatch(bytes.NewReader(kept.Rows), len(kept.Columns), sink)
}

type discard struct{}

func (discard) Columns([]string) error   { return nil }
func (discard) Row([]sitedb.Value) error { return nil }
func (discard) Flush() error             { return nil }
