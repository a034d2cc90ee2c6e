// Package plan answers a SELECT over tables that are spread across hosts. It
// splits the query into subqueries, each of which one site can answer alone, and
// a merge that runs over their results in a scratch SQLite database.
//
// The plan that is always right fetches the needed columns of every table and
// merges with the query itself. Everything else is a rewrite of that plan, which
// can be turned off. The package moves no data: Next says what to ask of whom,
// Run answers at a site, and Merge takes the answers.
package plan

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// Rewrites is a set of the ways in which a plan may improve on the plain one.
type Rewrites uint16

const (
	Flatten    Rewrites = 1 << iota // merge subqueries in FROM into their parents
	Prune                           // skip the sites that a condition on _host rules out
	Whole                           // send a whole SELECT to a site that has all its rows
	Filters                         // filter rows, and compute values, at the sites
	Joins                           // join at a site that has both sides
	Aggregates                      // aggregate partly at the sites, also below a join
	Distinct                        // drop duplicates at the sites
	TopK                            // apply ORDER BY and LIMIT at the sites as well
	Keys                            // fetch only the rows that match the small side of a join
	Ship                            // send a small side, or a subquery's result, to the large side

	All = Ship<<1 - 1
)

// Request is everything but the catalog that a plan depends on.
type Request struct {
	SQL         string
	Params      []sitedb.Value
	AcrossHosts bool      // rows of split tables match across sites
	Each        bool      // every site that holds the tables answers by itself
	On          []string  // with Each, only these sites
	Now         time.Time // what 'now' means at every site
	Disable     Rewrites
}

// Plan is a query ready to run. It never changes, and may be shared.
type Plan struct {
	request Request
	*prepared
}

// prepared is the part of a plan that queries with the same text can share.
type prepared struct {
	tables   []*sqlast.Table
	names    []string // by which the query asked for them
	params   int
	specific bool // it depends on the values of the parameters
	columns  []string
	stable   bool
	first    *strategy
}

// New plans a query, and reports every error that can be known without data.
func New(r Request, resolve sqlast.Resolver) (*Plan, error) {
	if r.Now.IsZero() {
		r.Now = time.Now()
	}
	p := &Plan{request: r}
	if p.prepared = recall(r, resolve); p.prepared != nil {
		return p, nil
	}
	p.prepared = &prepared{}
	q, err := sqlast.Parse(r.SQL, func(name string) (*sqlast.Table, error) {
		table, err := resolve(name)
		if err != nil {
			return nil, err
		}
		own := *table
		own.Holders, own.Stale = slices.Clone(own.Holders), slices.Clone(own.Stale)
		p.names = append(p.names, name)
		return &own, nil
	})
	if err != nil {
		return nil, err
	}
	if len(r.Params) != q.Params {
		return nil, fmt.Errorf("the query takes %s but was given %d", plural(q.Params, "parameter"), len(r.Params))
	}
	if err := validate(q); err != nil {
		return nil, err
	}
	if !r.AcrossHosts && !r.Each {
		if err := q.Ambiguity(); err != nil {
			return nil, err
		}
	}
	p.tables, p.params, p.columns = q.Tables, q.Params, q.Columns
	if p.first, err = compile(q, r, setbacks{}); err != nil {
		return nil, err
	}
	// Rewrites add columns, such as a sum and a count for each average. The plain plan has only the tables' own.
	if r.Disable != All && slices.ContainsFunc(p.first.fragments, func(f *fragment) bool { return len(f.table.Columns) > maxColumns }) {
		r.Disable = All
		return New(r, resolve)
	}
	p.stable, p.specific = q.Deterministic(), p.first.readsParams
	remember(p)
	return p, nil
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Columns returns the names of the answer's columns.
func (p *Plan) Columns() []string { return p.columns }

// Deterministic reports whether the same rows always give the same answer.
func (p *Plan) Deterministic() bool { return p.stable }

// replan makes another strategy, for when the first has met with setbacks.
func (p *Plan) replan(s setbacks) (*strategy, error) {
	if len(s.missing) == 0 && len(s.refused) == 0 {
		return p.first, nil
	}
	q, err := sqlast.Parse(p.request.SQL, func(name string) (*sqlast.Table, error) {
		return p.tables[slices.Index(p.names, name)], nil
	})
	if err != nil {
		return nil, err
	}
	return compile(q, p.request, s)
}

const (
	maxRemembered    = 512
	maxRememberedSQL = 16 << 10
)

type cacheKey struct {
	sql, on           string
	acrossHosts, each bool
	disable           Rewrites
}

func keyOf(r Request) cacheKey {
	return cacheKey{r.SQL, strings.Join(r.On, ","), r.AcrossHosts, r.Each, r.Disable}
}

var cache = struct {
	sync.Mutex
	plans map[cacheKey]*Plan
}{plans: map[cacheKey]*Plan{}}

func remember(p *Plan) {
	if len(p.request.SQL) > maxRememberedSQL {
		return
	}
	kept := &Plan{prepared: p.prepared}
	if p.specific {
		kept.request.Params = slices.Clone(p.request.Params)
	}
	cache.Lock()
	defer cache.Unlock()
	if len(cache.plans) >= maxRemembered {
		for key := range cache.plans { // any one
			delete(cache.plans, key)
			break
		}
	}
	cache.plans[keyOf(p.request)] = kept
}

// recall returns an earlier plan of the same query, if the catalog still says the same.
func recall(r Request, resolve sqlast.Resolver) *prepared {
	cache.Lock()
	p := cache.plans[keyOf(r)]
	cache.Unlock()
	if p == nil || p.params != len(r.Params) || p.specific && !slices.Equal(p.request.Params, r.Params) {
		return nil
	}
	for i, name := range p.names {
		if table, err := resolve(name); err != nil || !reflect.DeepEqual(table, p.tables[i]) {
			return nil
		}
	}
	return p.prepared
}
