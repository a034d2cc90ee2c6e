package main

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/table"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

type queryCommand struct {
	Text *string `arg:"" optional:"" name:"sql" help:"The SELECT. Default: standard input."`
	control.QueryRequest
	formatFlags
}

func (c *queryCommand) Run(s *session) (err error) {
	switch {
	case c.On != "" && !c.Each:
		return usagef("--on goes with --each; to choose the sites of one answer, say WHERE _host IN (...)")
	case c.Detach && (c.Explain || c.Analyze):
		return usagef("--detach does not go with --explain; hostd progress shows how a detached query fares")
	case c.MaxAge > 0 && (c.Detach || c.Each || c.NoCache):
		return usagef("--detach, --each and --no-cache always ask the sites, so they do not go with --max-age")
	}
	if c.SQL, err = s.readSQL(c.Text); err != nil {
		return err
	}
	return ask(s, control.Query, c.QueryRequest, c.formatFlags)
}

// readSQL gives a command's argument, or else standard input.
func (s *session) readSQL(argument *string) (string, error) {
	if argument != nil && *argument != "-" {
		return *argument, nil
	}
	if isTerminal(s.stdin) {
		s.notef("Type SQL, then Ctrl-D.")
	}
	input, err := s.readInput()
	return strings.TrimPrefix(string(input), "\ufeff"), err
}

var (
	// A leading zero or plus sign marks a code or a phone number, which is text.
	wholeParam = regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)
	realParam  = regexp.MustCompile(`^-?(0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]+)?$`)
)

// parseParam gives a --param the type that it looks like.
func parseParam(typed string) sitedb.Value {
	switch {
	case typed == "NULL":
		return sitedb.Value{}
	case wholeParam.MatchString(typed):
		if n, err := strconv.ParseInt(typed, 10, 64); err == nil {
			return sitedb.Int(n)
		}
	case realParam.MatchString(typed):
		if f, err := strconv.ParseFloat(typed, 64); err == nil && !math.IsInf(f, 0) {
			return sitedb.Float(f)
		}
	case len(typed) >= 2 && typed[0] == '\'' && typed[len(typed)-1] == '\'':
		return sitedb.Text(strings.ReplaceAll(typed[1:len(typed)-1], "''", "'"))
	}
	return sitedb.Text(typed)
}

func (d *daemon) query(ctx context.Context, req control.QueryRequest, r *control.Reply) error {
	request := query.Request{
		SQL: req.SQL, Timeout: req.Timeout, Partial: req.Partial, AcrossHosts: req.AcrossHosts, Each: req.Each, On: req.On,
		Plain: req.Plain, MaxAge: req.MaxAge, NoCache: req.NoCache,
	}
	for _, param := range req.Params {
		request.Params = append(request.Params, parseParam(param))
	}
	switch {
	case req.Explain || req.Analyze:
		return d.explain(ctx, request, req.Analyze, r)
	case req.Detach:
		id, err := d.agents.Queries.Detach(ctx, request)
		if err == nil {
			r.Printf("%s", id)
		}
		return err
	}
	return printAnswer(r, func(sink query.Sink, progress func(query.Progress)) (query.Outcome, error) {
		request.Progress = progress
		return d.agents.Queries.Query(ctx, request, sink)
	})
}

// printAnswer writes a query's rows as they come, and then what must be said of them.
func printAnswer(r *control.Reply, run func(query.Sink, func(query.Progress)) (query.Outcome, error)) error {
	sink := &tableSink{reply: r}
	outcome, err := run(sink, showTasks(r))
	if err != nil {
		return err
	}
	if err := sink.table.Close(); err != nil {
		return err
	}
	return qualify(outcome, r)
}

// qualify tells the user if an answer is old or partial.
func qualify(outcome query.Outcome, r *control.Reply) error {
	if outcome.Age > 0 {
		precision := time.Second
		if outcome.Age < 10*time.Second {
			precision = time.Millisecond
		}
		r.Notef("This answer is %v old.", outcome.Age.Round(precision))
	}
	if len(outcome.Missing) > 0 {
		return control.Partial(fmt.Errorf("the answer is partial: it lacks %v", outcome.Missing))
	}
	return nil
}

// tableSink is a query.Sink that writes to the client.
type tableSink struct {
	reply *control.Reply
	table *table.Writer
	cells []table.Cell
	rows  int64
}

func (t *tableSink) Columns(names []string) error {
	t.table = t.reply.Table(names...)
	return nil
}

func (t *tableSink) Row(values []sitedb.Value) error {
	const rowsPerReport = 1 << 12
	if t.rows++; t.rows%rowsPerReport == 0 {
		t.reply.Progress(control.Progress{Label: "answering", Done: t.rows, Unit: "rows"})
	}
	t.cells = appendCells(t.cells[:0], values)
	return t.table.Row(t.cells...)
}

func (t *tableSink) Flush() error { return t.table.Flush() }
