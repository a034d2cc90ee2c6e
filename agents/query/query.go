package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/cache"
	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/vm"
)

// How long a query goes without progress before it gives up on a site. Work at
// a site that answers is progress, however long it takes.
const (
	defaultTimeout        = 30 * time.Second
	defaultPartialTimeout = 3 * time.Second
	detachedTimeout       = 30 * 24 * time.Hour
)

var managerScript = runtime.Script{Name: "query", Source: `return require("query")(...)`}

// Request is a query and how to run it.
type Request struct {
	SQL         string
	Params      []sitedb.Value
	Timeout     time.Duration  // without progress; 0 is the default
	Partial     bool           // answer from the sites that can be used
	AcrossHosts bool           // match the rows of split tables wherever they are
	Each        bool           // run at each site by itself
	On          string         // with Each: at these hosts
	Plain       bool           // no rewrites: fetch the tables, and run the query on them
	MaxAge      time.Duration  // accept a kept answer this old, without asking the sites
	NoCache     bool           // neither read nor fill the query table
	Progress    func(Progress) // optional

	matcher    *cache.Matcher // has already asked some sites their versions
	background bool           // it refreshes a kept answer, and nobody waits for it
}

// Progress counts the tasks of a query or of an `exec --on`.
type Progress struct {
	Done, Tasks int
	Waiting     string // the first site that has yet to answer, and why if that is known
	Blocked     bool   // a task agent has just called for help
}

// Sink takes an answer as it comes.
type Sink interface {
	Columns(names []string) error
	Row(values []sitedb.Value) error // the slice is reused
	Flush() error                    // no more rows for a while
}

// Rows is a Sink that keeps the answer.
type Rows struct {
	Names  []string
	Values [][]sitedb.Value
}

// Columns implements [Sink].
func (r *Rows) Columns(names []string) error { r.Names = names; return nil }

// Row implements [Sink].
func (r *Rows) Row(values []sitedb.Value) error {
	r.Values = append(r.Values, slices.Clone(values))
	return nil
}

// Flush implements [Sink].
func (r *Rows) Flush() error { return nil }

// Outcome is what there is to say of an answer besides its rows.
type Outcome struct {
	Missing Absences // only if Partial was asked for
	Trace   Trace
	Age     time.Duration // of an answer that MaxAge allowed
	Cached  bool          // the whole answer came from the query table

	provenance provenance
}

// errOutdated means that a plan was made from remembered tables that have since changed.
var errOutdated = errors.New("the tables have changed")

// execute has agents answer a query.
func (s *Service) execute(ctx context.Context, r Request, sink Sink) (Outcome, error) {
	// Plan from memory, and check that while the agents are out.
	p, err := s.prepare(ctx, r, s.catalog.Recall)
	if doubted := !r.Each && p != nil && slices.ContainsFunc(p.Tables, unfixed); err == nil {
		outcome, err := s.run(ctx, r, p, sink, doubted)
		if !errors.Is(err, errOutdated) {
			return outcome, err
		}
	} else if !doubted {
		return Outcome{}, err
	}
	if p, err = s.prepare(ctx, r, s.catalog.Current); err != nil {
		return Outcome{}, err
	}
	return s.run(ctx, r, p, sink, false)
}

func unfixed(t catalog.Table) bool { return !t.Fixed() }

func (r Request) timeout() time.Duration {
	if r.Partial {
		return cmp.Or(r.Timeout, defaultPartialTimeout)
	}
	return cmp.Or(r.Timeout, defaultTimeout)
}

// run has a manager answer a prepared query. If its tables are doubted, nothing
// reaches the sink until they are confirmed.
func (s *Service) run(ctx context.Context, r Request, p *prepared, sink Sink, doubted bool) (outcome Outcome, err error) {
	if len(p.Tables) == 0 && !r.Each {
		if err := sink.Columns(p.plan.Columns()); err != nil {
			return outcome, err
		}
		return outcome, p.plan.Merge(ctx, nil, sink.Row)
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var confirming sync.WaitGroup
	if doubted {
		confirming.Go(func() {
			if !s.catalog.Confirm(ctx, p.Tables) {
				cancel(errOutdated)
			}
		})
	}
	reader := answerReader{Service: s, sink: sink, patience: r.timeout(), progress: r.Progress}
	reader.mayBegin = func() error { confirming.Wait(); return context.Cause(ctx) }
	reader.prepared = p
	defer func() {
		if !reader.begun {
			err = cmp.Or(reader.mayBegin(), err)
		}
		if trace := outcome.Trace; trace.ID != "" && !r.background && !errors.Is(err, errOutdated) {
			trace.SQL = r.SQL
			s.recent.add(trace)
		}
	}()

	p.Attended = s.managesHere(ctx, p)
	encoded := encode(p.order)
	s.orders.Store(encoded, p)
	defer s.orders.Delete(encoded)
	id, err := s.launch(ctx, r, encoded, runtime.Launch{Detach: !p.Attended, Transient: true}, r.timeout())
	if err != nil {
		return outcome, err
	}
	s.recent.running.Store(id, r.SQL)
	defer s.recent.running.Delete(id)
	defer s.spool.release(id)
	defer s.host.Forget(id)
	if !p.Attended {
		defer s.mindLink(ctx, id.Home(), r.timeout(), cancel)()
	}
	outcome, err = reader.follow(ctx, id)
	if _, attached := s.host.Node().Relay(); err != nil && len(outcome.Missing) > 0 && !attached && !s.host.Node().Self().Listening {
		err = fmt.Errorf("no answer from %s: this host is attached to no listening host, and hostd hosts says why. "+
			"Use --partial to answer without them, or --max-age to accept an earlier answer", strings.Join(outcome.Missing.sites(), ", "))
	}
	outcome.provenance = provenance{p.plan.Deterministic(), p.Tables, reader.sources}
	return outcome, err
}

// managesHere says whether the manager runs at this host. A dial-out host leaves
// that to its relay, so that its thin link carries only the answer, unless the
// relay is out of reach or would only send the agents back here.
func (s *Service) managesHere(ctx context.Context, p *prepared) bool {
	if _, attached := s.host.Node().Relay(); !attached || s.host.Node().Self().Listening {
		return true
	}
	tasks, err := p.plan.Next(ctx, nil)
	for _, task := range tasks {
		if !slices.Contains(task.Hosts, s.host.Name()) {
			return false
		}
	}
	return err == nil
}

// mindLink gives up on a query whose manager's host stays out of reach.
func (s *Service) mindLink(ctx context.Context, home string, timeout time.Duration, fail context.CancelCauseFunc) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	go func() {
		for {
			select {
			case <-time.After(min(timeout/4, time.Second)):
			case <-ctx.Done():
				return
			}
			waiting, cancel := context.WithTimeout(ctx, timeout)
			err := s.host.Node().Await(waiting, home)
			cancel()
			if err != nil && ctx.Err() == nil {
				fail(fmt.Errorf("no answer from %s, which manages the query, for %v. Use --detach to wait for it", home, timeout))
				return
			}
		}
	}()
	return stop
}

// launch starts a query's manager.
func (s *Service) launch(ctx context.Context, r Request, order string, how runtime.Launch, timeout time.Duration) (runtime.ID, error) {
	options := vm.NewTable(0, 4)
	options.SetField("timeout", vm.Number(timeout.Seconds()))
	options.SetField("partial", vm.Bool(r.Partial))
	options.SetField("each", vm.Bool(r.Each))
	how.Script, how.Label, how.Args = managerScript, "query", []vm.Value{vm.String(order), options.Value()}
	return s.launchWithin(ctx, how, min(timeout, defaultTimeout))
}

func (s *Service) launchWithin(ctx context.Context, how runtime.Launch, limit time.Duration) (runtime.ID, error) {
	if !how.Detach {
		return s.host.Launch(ctx, how)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	id, err := s.host.Launch(ctx, how)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no listening host answered within %v; see hostd hosts", limit)
	}
	return id, err
}

// Detach starts a query that needs nothing more from this host, and by default
// waits for its sites as long as the answer would be kept. Collect reads it.
func (s *Service) Detach(ctx context.Context, r Request) (runtime.ID, error) {
	p, err := s.prepare(ctx, r, s.catalog.Current)
	if err != nil {
		return "", err
	}
	timeout := r.timeout()
	if r.Timeout == 0 && !r.Partial {
		timeout = detachedTimeout
	}
	return s.launch(ctx, r, encode(p.order), runtime.Launch{Detach: true}, timeout)
}

// Collect waits for a detached query and reads its answer, as often as wanted.
func (s *Service) Collect(ctx context.Context, id runtime.ID, sink Sink, progress func(Progress)) (Outcome, error) {
	reader := answerReader{Service: s, sink: sink, patience: detachedTimeout, progress: progress}
	reader.mayBegin = ctx.Err
	return reader.follow(ctx, id)
}
