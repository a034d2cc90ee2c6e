package query

// The Go that the manager (query.lua) calls. All of it can be repeated: the
// manager's state is the order and the list of results, and both are in Lua.

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/batch"
	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/internal/plan"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/vm"
)

// A batch that is small enough travels in mail and lives in the manager's
// snapshot, which is written at every step.
const (
	inlinePerTask  = 32 << 10
	inlinePerRound = 256 << 10
)

// orderOf reads the order in the first argument.
func (s *Service) orderOf(c *vm.Call) (*prepared, error) {
	data, err := c.String(1)
	if err != nil {
		return nil, err
	}
	if p, ok := s.orders.Load(data); ok {
		return p.(*prepared), nil
	}
	o, err := decode[order](data)
	return &prepared{order: o}, err
}

// progressOf reads the arguments (order, results).
func (s *Service) progressOf(c *vm.Call) (*prepared, []result, error) {
	p, err := s.orderOf(c)
	if err != nil {
		return nil, nil, err
	}
	list, err := c.Table(2)
	if err != nil {
		return nil, nil, err
	}
	results := make([]result, list.Len())
	for i := range results {
		data, _ := list.Index(i + 1).AsString()
		if results[i], err = decode[result](data); err != nil {
			return nil, nil, err
		}
	}
	return p, results, nil
}

// nextRound is next_round(order, results): a list of tasks, which is empty when it
// is time to merge. Each has hosts, a ticket, and either the input for its agent
// or, as hit, what the query table holds.
func (s *Service) nextRound(step *runtime.Step, c *vm.Call) error {
	p, results, err := s.progressOf(c)
	if err != nil {
		return err
	}
	var (
		tasks []plan.Task
		hits  []*finding
	)
	if err := step.Block(func(ctx context.Context) error {
		current, done, err := s.resume(p, step.Agent(), results)
		if err != nil {
			return err
		}
		if tasks, err = current.Next(ctx, done); err != nil {
			return err
		}
		hits, err = s.matchTasks(ctx, step, p, tasks)
		return err
	}); err != nil {
		return err
	}

	list := vm.NewTable(len(tasks), 0)
	rank := s.ranking(p.order, results)
	inputs := map[string]vm.Value{} // sites often have the same work, which a snapshot then holds once
	for i, task := range tasks {
		a, t := p.assign(task, len(tasks)), ticket{Hosts: task.Hosts, Parts: task.Parts}
		entry := vm.NewTable(0, 4)
		entry.SetField("hosts", luaList(rank(task.Hosts)))
		if hits[i] != nil {
			hit := hits[i].report()
			hit.SetField("site", vm.String(hits[i].Site))
			entry.SetField("hit", hit.Value())
		} else {
			input := encode(a)
			if _, seen := inputs[input]; !seen {
				inputs[input] = vm.String(input)
			}
			entry.SetField("input", inputs[input])
			if t.Keep = p.Cacheable; t.Keep {
				t.Key = taskKey(task, a)
			}
		}
		entry.SetField("ticket", vm.String(encode(t)))
		list.Append(entry.Value())
	}
	return c.Return(list.Value())
}

func (o order) assign(task plan.Task, tasksInRound int) assignment {
	a := assignment{
		Work:        task.Work,
		Store:       slices.Contains(task.Tables, catalog.Store),
		InlineLimit: min(inlinePerTask, inlinePerRound/tasksInRound),
		Durable:     !o.Attended,
	}
	for _, name := range task.Copies {
		if table := o.table(name); table != nil && !o.Request.Each {
			a.Copies = append(a.Copies, copyCheck{table.Name, table.Primary, table.Digest.Sum})
		}
	}
	return a
}

// ranking orders a task's copies by how long each may be expected to take. This
// host's own comes first; but once a copy has proved stale the others may well be
// too, so the primary does.
func (s *Service) ranking(o order, results []result) func(hosts []string) []string {
	const smallTask = 5 * time.Millisecond
	delays := sync.OnceValue(func() map[string]float64 {
		delays := map[string]float64{}
		for _, peer := range s.host.Node().Peers() {
			delays[peer.Name] = (cmp.Or(peer.RTT, time.Hour) + smallTask).Seconds() * (1 + peer.Load)
		}
		delays[s.host.Name()] = -1
		for _, r := range results {
			for _, name := range r.Finding.Stale {
				if table := o.table(name); table != nil {
					delays[table.Primary] = -2
				}
			}
		}
		return delays
	})
	return func(hosts []string) []string {
		return slices.SortedStableFunc(slices.Values(hosts), func(a, b string) int { return cmp.Compare(delays()[a], delays()[b]) })
	}
}

// accept is accept(order, ticket [, finding]): a task's result. With no finding the task is missing.
func (s *Service) accept(step *runtime.Step, c *vm.Call) (err error) {
	var r result
	if r.Ticket, err = argument[ticket](c, 2); err != nil {
		return err
	}
	if c.Arg(3).IsNil() {
		return c.Return(vm.String(encode(r)))
	}
	if r.Finding, err = argument[finding](c, 3); err != nil {
		return err
	}
	if r.Ticket.Keep {
		p, err := s.orderOf(c)
		if err != nil {
			return err
		}
		if err := s.keepFinding(step, p, r); err != nil {
			return err
		}
	}
	return c.Return(vm.String(encode(r)))
}

// answer is answer(order, results): what the manager returns.
func (s *Service) answer(step *runtime.Step, c *vm.Call) error {
	p, results, err := s.progressOf(c)
	if err != nil {
		return err
	}
	a, err := s.conclude(step, p, results)
	if err != nil {
		return err
	}
	return c.Return(vm.String(a))
}

// answerOfOne is answer_of_one(order, result): one site's answer to --each, as text for the log.
func (s *Service) answerOfOne(step *runtime.Step, c *vm.Call) error {
	p, err := s.orderOf(c)
	if err != nil {
		return err
	}
	r, err := argument[result](c, 2)
	if err != nil {
		return err
	}
	a, err := s.conclude(step, p, []result{r})
	if err != nil {
		return err
	}
	return c.Return(vm.String(base64.StdEncoding.EncodeToString([]byte(a))))
}

// conclude merges results into a batch for the asker, unless the asker is here to do it.
func (s *Service) conclude(step *runtime.Step, p *prepared, results []result) (string, error) {
	if p.Attended {
		return encode(answer{Results: results}), nil
	}
	a := answer{Merged: true, Sources: sourcesOf(results)}
	err := step.Block(func(ctx context.Context) error {
		current, done, err := s.resume(p, step.Agent(), results)
		if err != nil {
			return err
		}
		a.Columns = current.Columns()
		out := s.spool.draft(inlinePerTask)
		defer out.discard()
		rows := batch.NewWriter(out, len(a.Columns))
		if err := current.Merge(ctx, done, func(row []sitedb.Value) error { return rows.Write(row) }); err != nil {
			return err
		}
		if err := rows.Close(); err != nil {
			return err
		}
		a.Rows, err = s.spool.keep(step.Agent(), answers, out, true)
		return err
	})
	return encode(a), err
}

// lacking is lacking(missing), where missing is relief's list as JSON: the error of a query that lacks sites.
func lacking(_ *runtime.Step, c *vm.Call) error {
	text, err := c.String(1)
	if err != nil {
		return err
	}
	var gaps []event
	if err := json.Unmarshal([]byte(text), &gaps); err != nil {
		return err
	}
	var missing Absences
	for _, gap := range gaps {
		missing = missing.add(gap.Hosts)
	}
	otherwise := "add what they lack"
	if slices.ContainsFunc(missing, func(a Absence) bool { return !strings.HasPrefix(a.Why, plan.ErrLacks.Error()) }) {
		otherwise = "--detach to wait for them"
	}
	return c.Return(vm.String("no answer from " + missing.String() + ". Use --partial to answer without them, or " + otherwise))
}
