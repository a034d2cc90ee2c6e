package query

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/batch"
	"github.com/sojourn-agents/sojourn/agents/internal/cache"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/vm"
)

// answerReader follows a manager's log, and pours what it answers into a sink.
type answerReader struct {
	*Service
	prepared *prepared // nil when collecting
	sink     Sink
	patience time.Duration
	progress func(Progress)
	mayBegin func() error
	begun    bool
	sources  []cache.Source // of what was poured
}

func (r *answerReader) follow(ctx context.Context, id runtime.ID) (Outcome, error) {
	log := r.host.Follow
	if r.prepared != nil {
		log = r.host.Overhear // the asker would not outlive a crash of this host
	}
	trace, err := watch(ctx, id, log(ctx, id), r.progress, func(entry runtime.Event, e event) error {
		if entry.Kind == runtime.Returned {
			values, err := vm.Unpack(entry.Values)
			if err != nil {
				return err
			}
			a, err := returnedAnswer(values)
			if err != nil {
				return err
			}
			return r.pour(ctx, id, a)
		}
		if e.Answer == nil {
			return nil
		}
		a, err := decode[answer](string(e.Answer))
		if err != nil {
			return err
		}
		if err := r.pour(ctx, id, a); err != nil {
			return err
		}
		return r.sink.Flush()
	})
	return Outcome{Missing: trace.Missing, Trace: trace}, err
}

// watch follows a manager to its end.
func watch(ctx context.Context, id runtime.ID, log iter.Seq2[runtime.Event, error], progress func(Progress), see func(runtime.Event, event) error) (Trace, error) {
	trace, done, open := Trace{ID: id}, 0, 0
	for entry, err := range log {
		if err != nil {
			return trace, cmp.Or(context.Cause(ctx), err)
		}
		if entry.Agent != id {
			continue
		}
		e := trace.apply(entry)
		if e.Kind == "done" || e.Kind == "failed" {
			done++
		}
		for open < len(trace.Tasks) && trace.Tasks[open].State != Pending {
			open++
		}
		if progress != nil && open < len(trace.Tasks) {
			progress(Progress{done, len(trace.Tasks), Absence{trace.Tasks[open].Site, trace.Tasks[open].Note}.String(), e.Kind == "help"})
		}
		if entry.Kind == runtime.Failed {
			return trace, errors.New(trace.Error)
		}
		if err := see(entry, e); err != nil {
			return trace, err
		}
	}
	if trace.End.IsZero() {
		return trace, cmp.Or(context.Cause(ctx), errEnded)
	}
	return trace, nil
}

func returnedAnswer(values []vm.Value) (answer, error) {
	if len(values) == 0 {
		return answer{}, errors.New("the agent returned no answer")
	}
	data, _ := values[0].AsString()
	return decode[answer](data)
}

func (r *answerReader) begin(columns []string) error {
	if r.begun {
		return nil
	}
	if err := r.mayBegin(); err != nil {
		return err
	}
	r.begun = true
	return r.sink.Columns(columns)
}

func (r *answerReader) pour(ctx context.Context, id runtime.ID, a answer) error {
	if !a.Merged {
		if r.prepared == nil {
			return fmt.Errorf("query %s was not detached, so its answer went to its asker alone", id)
		}
		current, done, err := r.resume(r.prepared, id, a.Results)
		if err != nil {
			return err
		}
		if err := r.begin(current.Columns()); err != nil {
			return err
		}
		r.sources = sourcesOf(a.Results)
		return current.Merge(ctx, done, r.sink.Row)
	}

	r.sources = a.Sources
	if err := r.begin(a.Columns); err != nil {
		return err
	}
	source, err := r.spool.fetch(ctx, id, a.Rows, r.patience)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	return pourBatch(bufio.NewReader(tee(source, a.Rows.Size, r.sink)), len(a.Columns), r.sink)
}

func pourBatch(source batch.Source, columns int, sink Sink) error {
	rows, err := batch.NewReader(source)
	if err != nil {
		return err
	}
	if rows.Columns() != columns {
		return errors.New("the answer's rows do not fit its columns")
	}
	for rows.Next() {
		if err := sink.Row(rows.Row()); err != nil {
			return err
		}
	}
	return rows.Err()
}
