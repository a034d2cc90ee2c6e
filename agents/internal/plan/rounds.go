package plan

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/sojourn-agents/sojourn/agents/internal/batch"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// maxInputBytes bounds all that one round's subqueries take with them.
const maxInputBytes = 3 << 20

// Task is all that one site is asked in one round.
type Task struct {
	Hosts  []string // any one of which can run it
	Parts  []string // opaque; its Result repeats them
	Work   []byte   // for Run; equal work on equal data gives equal results
	Tables []string // those it reads
	Copies []string // those of them that are copied, and taken to match their primary
	SQL    []string // its subqueries, for people
}

// Result is the outcome of a task.
type Result struct {
	Hosts, Parts []string // the task's
	// Open gives what Run wrote, as often as it is called. If it is nil the task
	// was given up, and the answer leaves out all of Hosts.
	Open func() (io.ReadCloser, error)
}

// Next returns the tasks of the next round, given the results of all earlier
// ones, or none when it is time to merge. It keeps no state.
func (p *Plan) Next(ctx context.Context, done []Result) ([]Task, error) {
	_, tasks, err := p.execution(ctx, done).advance()
	return tasks, err
}

// Merge streams the answer to row, whose slice it reuses. If every site answers
// by itself, it takes any of the results; otherwise Next must want no more.
func (p *Plan) Merge(ctx context.Context, done []Result, row func([]sitedb.Value) error) error {
	x := p.execution(ctx, done)
	if p.request.Each {
		return x.evaluate(p.first.merge, row)
	}
	s, tasks, err := x.advance()
	if err != nil {
		return err
	}
	if tasks != nil {
		return errors.New("the query still needs rows from " + strings.Join(tasks[0].Hosts, " or "))
	}
	return x.evaluate(s.merge, row)
}

// An execution is a plan and the results so far.
type execution struct {
	*Plan
	ctx      context.Context
	setbacks setbacks
	batches  map[string]batchAt
}

// batchAt finds the batch of one share: a result has one for each of its parts.
type batchAt struct {
	open  func() (io.ReadCloser, error)
	index int
}

func (p *Plan) execution(ctx context.Context, done []Result) *execution {
	x := &execution{Plan: p, ctx: ctx, batches: make(map[string]batchAt, len(done))}
	for _, result := range done {
		if result.Open == nil {
			x.setbacks.missing = append(x.setbacks.missing, result.Hosts...)
			continue
		}
		for i, id := range result.Parts {
			x.batches[id] = batchAt{result.Open, i}
		}
	}
	return x
}

// lostBet is the error that makes advance plan again.
type lostBet struct{ bet }

func (lostBet) Error() string { return "a result is larger than the plan supposed" }

// advance returns the strategy that the results lead to, and what it still needs.
func (x *execution) advance() (*strategy, []Task, error) {
	for {
		s, err := x.replan(x.setbacks)
		if err != nil {
			return nil, nil, err
		}
		tasks, err := x.nextRound(s)
		lost, ok := errors.AsType[lostBet](err)
		if !ok {
			return s, tasks, err
		}
		x.setbacks.refused = append(x.setbacks.refused, lost.bet)
	}
}

func (x *execution) isDone(s share) bool {
	_, done := x.batches[s.id]
	return done
}

func (x *execution) nextRound(s *strategy) ([]Task, error) {
	var ready []*fragment
	complete := func(f *fragment) bool { return all(f.shares, x.isDone) }
	for _, f := range s.fragments {
		if err := x.checkProbe(f); err != nil {
			return nil, err
		}
		if !complete(f) && all(f.inputs, func(in *input) bool { return all(in.query.fragments, complete) }) {
			ready = append(ready, f)
		}
	}
	sent, room := map[*input]sentTable{}, maxInputBytes
	for _, f := range ready {
		for _, in := range f.inputs {
			table, err := x.makeInput(in, room)
			if err != nil {
				return nil, err
			}
			sent[in], room = table, room-len(table.Batch)
		}
	}
	return x.tasks(ready, sent), nil
}

// checkProbe looks for the batch of no columns that a site sends in place of too many rows.
func (x *execution) checkProbe(f *fragment) error {
	if f.probe == nil {
		return nil
	}
	err := x.eachBatch(f, func(r *batch.Reader) error {
		if r.Columns() == 0 {
			return lostBet{f.probe.bet}
		}
		return nil
	})
	for _, s := range f.shares {
		if err == nil && x.isDone(s) { // then it also serves a strategy that does not probe
			x.batches[strings.TrimPrefix(s.id, probeMark)] = x.batches[s.id]
		}
	}
	return err
}

func (x *execution) makeInput(in *input, room int) (sentTable, error) {
	var encoded bytes.Buffer
	w := batch.NewWriter(&encoded, len(in.table.Columns))
	// Rising integers are distinct, and a scan by primary key gives just those.
	rising := len(in.lookup) == 1 && in.table.Columns[in.lookup[0]].Affinity == sitedb.AffinityInteger
	var previous sitedb.Value
	write := func(row []sitedb.Value) error {
		if w.Rows() >= in.rows || encoded.Len() > room {
			return lostBet{in.bet}
		}
		if rising {
			key := row[in.lookup[0]]
			rising, previous = key.Kind() == sitedb.KindInt && compare(previous, key) < 0, key
		}
		return w.Write(row)
	}
	var err error
	if in.distinct {
		// The folder also sorts numbers, which suits both the batch and the site's index.
		unique := newFolder(make([]fold, len(in.table.Columns)), write)
		err = x.evaluate(in.query, func(row []sitedb.Value) error {
			if int64(unique.groups()) > in.rows {
				return lostBet{in.bet}
			}
			return unique.add(valueRow(row))
		})
		if err == nil {
			err = unique.flush()
		}
	} else {
		err = x.evaluate(in.query, write)
	}
	if err == nil {
		err = w.Close()
	}
	if err == nil && encoded.Len() > room {
		err = lostBet{in.bet}
	}
	table := sentTable{Name: in.table.Name, Batch: encoded.Bytes()}
	if table.Lookup.Small = float64(w.Rows()) <= in.fewRows; rising || !in.distinct { // IN makes its own index
		table.Lookup.Columns, table.Lookup.Unique = in.lookup, rising
	}
	for _, c := range in.table.Columns {
		table.Columns = append(table.Columns, columnOf(c))
	}
	return table, err
}

// tasks gathers the unanswered shares of fragments by the hosts that can answer them.
func (x *execution) tasks(fragments []*fragment, sent map[*input]sentTable) (tasks []Task) {
	var contents [][]*fragment
	byHosts := map[string]int{}
	for _, f := range fragments {
		for _, s := range f.shares {
			if x.isDone(s) {
				continue
			}
			hosts := strings.Join(s.hosts, ",")
			at, found := byHosts[hosts]
			if !found {
				at, byHosts[hosts] = len(tasks), len(tasks)
				tasks, contents = append(tasks, Task{Hosts: slices.Clone(s.hosts)}), append(contents, nil)
			}
			if !slices.Contains(tasks[at].Parts, s.id) {
				tasks[at].Parts, contents[at] = append(tasks[at].Parts, s.id), append(contents[at], f)
			}
		}
	}
	for i := range tasks {
		task := &tasks[i]
		// Most sites are asked the same, and share one copy of it.
		if same := slices.IndexFunc(contents[:i], func(other []*fragment) bool { return slices.Equal(other, contents[i]) }); same >= 0 {
			task.Work, task.Tables, task.Copies, task.SQL = tasks[same].Work, tasks[same].Tables, tasks[same].Copies, tasks[same].SQL
		} else {
			x.fill(task, contents[i], sent)
		}
	}
	return tasks
}

func (x *execution) fill(task *Task, fragments []*fragment, sent map[*input]sentTable) {
	var w work
	for _, f := range fragments {
		sub := subquery{SQL: f.sql, Params: f.values(x.request), Host: 1 + slices.Index(f.params, hostParam), Folds: f.folds, Grouped: f.grouped, Reads: f.reads}
		sub.AsStored = x.request.Each
		if f.probe != nil {
			sub.MaxRows = max(f.probe.rows, 1)
		}
		w.Subqueries = append(w.Subqueries, sub)
		for _, in := range f.inputs {
			w.Sent = append(w.Sent, sent[in])
		}
		for _, r := range f.reads {
			task.Tables = append(task.Tables, r.Table)
		}
		task.Copies, task.SQL = append(task.Copies, f.copies...), append(task.SQL, f.shown)
	}
	slices.Sort(task.Tables)
	slices.Sort(task.Copies)
	task.Work, task.Tables, task.Copies = w.encode(), slices.Compact(task.Tables), slices.Compact(task.Copies)
}

var buffers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 32<<10) }}

// eachBatch calls fn with each batch of f that has arrived.
func (x *execution) eachBatch(f *fragment, fn func(*batch.Reader) error) error {
	buffer := buffers.Get().(*bufio.Reader)
	defer buffers.Put(buffer)
	defer buffer.Reset(nil)
	for _, s := range f.shares {
		if at, done := x.batches[s.id]; done {
			if err := at.read(buffer, fn); err != nil {
				return err
			}
		}
	}
	return nil
}

func (at batchAt) read(buffer *bufio.Reader, fn func(*batch.Reader) error) error {
	stream, err := at.open()
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	buffer.Reset(stream)
	for i := 0; ; i++ {
		r, err := batch.NewReader(buffer)
		if err != nil {
			return err
		}
		if i == at.index {
			return fn(r)
		}
		if err := r.Skip(); err != nil {
			return err
		}
	}
}
