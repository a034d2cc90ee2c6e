package query

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/cache"
	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/internal/plan"
	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// prepared is an order with its plan.
type prepared struct {
	order
	plan    *plan.Plan
	matcher *cache.Matcher // the asker's, if it has one
}

type resolver func(ctx context.Context, name string) (catalog.Table, error)

// prepare plans a request at the asker. All of the user's mistakes are found here.
func (s *Service) prepare(ctx context.Context, r Request, resolve resolver) (*prepared, error) {
	p := &prepared{order: order{Request: plan.Request{
		SQL: r.SQL, Params: r.Params, AcrossHosts: r.AcrossHosts, Each: r.Each, Now: time.Now(),
	}}}
	if r.Plain {
		p.Request.Disable = plan.All
	}
	var err error
	switch {
	case r.Each:
		if p.Request.On, err = s.hosts(r.On); err != nil {
			return nil, err
		}
		if resolve = s.resolveAtEach(nil); r.On != "" {
			resolve = s.resolveAtEach(p.Request.On)
		}
	case r.On != "":
		return nil, errors.New("--on goes with --each; to choose the sites of one answer, say WHERE _host IN (...)")
	}

	p.plan, err = plan.New(p.Request, func(name string) (*sqlast.Table, error) {
		if table := p.table(name); table != nil {
			return table.ForPlanner(), nil
		}
		table, err := resolve(ctx, name)
		if err != nil {
			return nil, err
		}
		p.Tables = append(p.Tables, table)
		return table.ForPlanner(), nil
	})
	if err != nil {
		return p, s.hintAtNewColumns(ctx, p.order, err)
	}
	p.matcher = r.matcher
	p.Cacheable = !r.NoCache && !r.Each && p.plan.Deterministic()
	return p, nil
}

// resolveAtEach finds the sites for --each, which combines nothing and so needs
// no declaration. Every host that is named is asked, and is missing if it lacks the table.
func (s *Service) resolveAtEach(named []string) resolver {
	return func(ctx context.Context, name string) (table catalog.Table, err error) {
		table, declared := s.catalog.Declared(name)
		if !declared {
			table, err = s.catalog.Anywhere(ctx, name)
		}
		if len(named) > 0 {
			table.Kind, table.Holders = catalog.Split, slices.Sorted(slices.Values(named))
		}
		return table, err
	}
}

// hosts expands HOSTS; none means every host.
func (s *Service) hosts(selector string) ([]string, error) {
	members := s.host.Node().Members()
	if selector != "" {
		var err error
		if members, err = s.host.Node().Select(selector); err != nil {
			return nil, err
		}
	}
	if len(members) == 0 {
		return nil, fmt.Errorf("no host matches %s", selector)
	}
	names := make([]string, len(members))
	for i, member := range members {
		names[i] = member.Name
	}
	return names, nil
}

// hintAtNewColumns adds the fix to a planning error that a new declaration would cure.
func (s *Service) hintAtNewColumns(ctx context.Context, o order, failure error) error {
	if errors.Is(failure, catalog.ErrUnknown) || errors.Is(failure, catalog.ErrAmbiguous) {
		return failure
	}
	var fix string
	o.Tables = slices.Clone(o.Tables)
	for i, table := range o.Tables {
		if table.Kind == catalog.Single || table.Name == catalog.Store {
			continue
		}
		if wider, gained := s.catalog.Widened(ctx, table); gained {
			o.Tables[i], fix = wider, fmt.Sprintf("hostd tables %s %s", table.Kind, table.Name)
		}
	}
	if fix == "" {
		return failure
	}
	if _, err := o.replan(nil); err != nil {
		return failure
	}
	return fmt.Errorf("%w (a holder has it, but the declaration does not; once most holders do, declare it again: %s)", failure, fix)
}

func (o order) table(name string) *catalog.Table {
	name = sitedb.FoldName(name)
	for i := range o.Tables {
		if sitedb.FoldName(o.Tables[i].Name) == name {
			return &o.Tables[i]
		}
	}
	return nil
}

// replan plans the order without the copies that the results show to be stale.
func (o order) replan(results []result) (*plan.Plan, error) {
	return plan.New(o.Request, func(name string) (*sqlast.Table, error) {
		table := o.table(name)
		if table == nil {
			return nil, fmt.Errorf("%w: %s", catalog.ErrUnknown, name)
		}
		var stale []string
		for _, r := range results {
			if slices.Contains(r.Finding.Stale, table.Name) {
				stale = append(stale, r.Finding.Site)
			}
		}
		stale = slices.Compact(slices.Sorted(slices.Values(stale)))
		if len(stale) > 0 && len(stale) == len(table.Holders) {
			return nil, fmt.Errorf("no copy of %s matches its last primary, %s. Name another: hostd tables copied %[1]s --primary HOST",
				table.Name, table.Primary)
		}
		return table.ForPlanner(stale...), nil
	})
}

// resume gives the plan that holds after these results, and the results as it reads them.
func (s *Service) resume(p *prepared, manager runtime.ID, results []result) (*plan.Plan, []plan.Result, error) {
	current := p.plan
	done := make([]plan.Result, 0, len(results))
	for _, r := range results {
		if len(r.Finding.Stale) > 0 {
			current = nil
			continue
		}
		read := plan.Result{Hosts: r.Ticket.Hosts, Parts: r.Ticket.Parts}
		if r.Finding.Site != "" {
			read.Open = func() (io.ReadCloser, error) { return s.spool.open(manager, r.Finding.Batch) }
		}
		done = append(done, read)
	}
	if current != nil {
		return current, done, nil
	}
	current, err := p.replan(results)
	return current, done, err
}

// Explanation is a plan for people to read.
type Explanation struct {
	plan.Explanation
	Tables []catalog.Table // those that the query reads
}

// Explain plans a query without running it.
func (s *Service) Explain(ctx context.Context, r Request) (Explanation, error) {
	p, err := s.prepare(ctx, r, s.catalog.Resolve)
	if err != nil {
		return Explanation{}, err
	}
	return Explanation{p.plan.Explain(), p.Tables}, nil
}
