package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/table"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// explain is hostd query --explain. People get the plan and then what became of
// it; CSV and JSON hold one table, which is the tasks if there are any.
func (d *daemon) explain(ctx context.Context, request query.Request, analyze bool, r *control.Reply) error {
	plan, err := d.agents.Queries.Explain(ctx, request)
	if err != nil {
		return err
	}
	forPeople := r.Style.Format != table.CSV && r.Style.Format != table.JSON
	if forPeople {
		for _, t := range plan.Tables {
			r.Printf("%v", t)
		}
		r.Printf("%s", strings.TrimSuffix(plan.String(), "\n"))
	} else if !analyze {
		return listSteps(plan, r)
	}
	if !analyze {
		return nil
	}

	var rows rowCounter
	request.Progress = showTasks(r)
	began := time.Now()
	outcome, failure := d.agents.Queries.Query(ctx, request, &rows)
	took := time.Since(began)
	if forPeople {
		r.Printf("")
	}
	if err := listTasks(outcome, r); err != nil {
		return err
	}
	if failure != nil {
		return failure
	}
	if forPeople {
		r.Printf("\n%s in %v", count(int64(rows), "row"), took.Round(10*time.Microsecond))
	}
	return qualify(outcome, r)
}

func listSteps(plan query.Explanation, r *control.Reply) error {
	t := r.Table("round", "name", "sites", "any_one", "given", "sql")
	for _, step := range plan.Steps {
		err := t.Row(table.Int(int64(step.Round)), table.Text(step.Name), table.List(step.Hosts), table.Bool(step.AnyOne),
			optional(strings.Join(step.Inputs, "; ")), table.Text(step.SQL))
		if err != nil {
			return err
		}
	}
	if err := t.Row(table.Null, table.Text("merge"), table.Null, table.Null, table.Null, table.Text(plan.Merge)); err != nil {
		return err
	}
	return t.Close()
}

func listTasks(outcome query.Outcome, r *control.Reply) error {
	trace := outcome.Trace
	takeovers := make([][]string, len(trace.Tasks))
	for _, over := range trace.Takeovers {
		takeovers[over.Task] = append(takeovers[over.Task],
			fmt.Sprintf("%s took over at %s from %s at %s (%s)", over.Helper, over.To, over.Blocked, over.From, over.Why))
	}
	t := r.Table("round", "site", "agent", "state", "rows", "bytes", "time", "cached", "takeovers", "note")
	for i, task := range trace.Tasks {
		rows, bytes, took := table.Int(task.Rows), table.Size(task.Bytes), table.Null
		if outcome.Cached {
			rows, bytes, task.Note = table.Null, table.Null, "the whole answer was cached"
		}
		if !task.End.IsZero() {
			took = table.Duration(task.End.Sub(task.Start))
		}
		err := t.Row(table.Int(int64(task.Round)), table.Text(task.Site), optional(string(task.Agent)), table.Text(string(task.State)),
			rows, bytes, took, table.Bool(task.Cached),
			optional(strings.Join(takeovers[i], "; ")), optional(task.Note))
		if err != nil {
			return err
		}
	}
	return t.Close()
}

// rowCounter is a query.Sink that keeps nothing else.
type rowCounter int64

func (*rowCounter) Columns([]string) error     { return nil }
func (c *rowCounter) Row([]sitedb.Value) error { *c++; return nil }
func (*rowCounter) Flush() error               { return nil }
