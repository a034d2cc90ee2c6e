package compile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// maxBranches bounds a view, as --across-hosts multiplies the holders of its tables.
const maxBranches = 20_000

// Sites gives the hosts from which a table is read. every is set if the view mentions its _host,
// which for a copied table means all the copies.
type Sites func(table string, every bool) []string

// Branches lists the view's branches, and what each of their sources is to be told.
func (p *Plan) Branches(sites Sites) ([]ticket.Branch, map[string]map[ticket.JoinID][]byte, error) {
	var branches []ticket.Branch
	specs := map[string]map[ticket.JoinID][]byte{}
	for _, part := range p.parts {
		assignments, err := part.assign(sites, maxBranches-len(branches))
		if err != nil {
			return nil, nil, err
		}
		serves := map[string][]int{}
		for _, assignment := range assignments {
			branches = append(branches, ticket.Branch{Join: part.id, Sites: assignment})
			for alias, site := range assignment {
				if !slices.Contains(serves[site], alias) {
					serves[site] = append(serves[site], alias)
				}
			}
		}
		for site, aliases := range serves {
			if specs[site] == nil {
				specs[site] = map[ticket.JoinID][]byte{}
			}
			slices.Sort(aliases)
			specs[site][part.id] = wire.Marshal(join.Spec{Join: part.join, Serves: aliases})
		}
	}
	return branches, specs, nil
}

// assign lists the ways to give each alias a site that meet the conditions on _host.
func (p *part) assign(sites Sites, limit int) (all [][]string, err error) {
	// Tied aliases follow the first of them.
	leader := make([]int, len(p.from))
	for alias := range leader {
		leader[alias] = alias
	}
	for range p.ties {
		for _, tie := range p.ties {
			first := min(leader[tie[0]], leader[tie[1]])
			leader[tie[0]], leader[tie[1]] = first, first
		}
	}
	allowed := func([]string) (bool, error) { return true, nil }
	if p.placing != nil {
		conn, err := lite.Open("", 1)
		if err != nil {
			return nil, err
		}
		defer func() { _ = conn.Close() }()
		allowed = func(assignment []string) (_ bool, err error) {
			defer sitedb.Guard(&err)
			var args []sitedb.Value
			for _, site := range assignment {
				args = append(args, sitedb.Text(site))
			}
			v, err := conn.Value("SELECT 1 WHERE ("+strings.Join(p.placing, ") AND (")+")", args...)
			return !v.IsNull(), sitedb.Explain(err)
		}
	}
	var holders [][]string
	for _, source := range p.from {
		holders = append(holders, sites(source.Table.Name, source.ReadsHost && source.Table.Kind == sqlast.Copied))
	}
	tried := 0
	var extend func(assignment []string) error
	extend = func(assignment []string) error {
		alias := len(assignment)
		if alias == len(p.from) {
			ok, err := allowed(assignment)
			if ok {
				all = append(all, slices.Clone(assignment))
			}
			if tried++; len(all) > limit || tried > 100*maxBranches {
				err = cmp.Or(err, fmt.Errorf("the view has more than %d combinations of sites; match its split tables within each site, with a._host = b._host", maxBranches))
			}
			return err
		}
		for _, site := range holders[alias] {
			if leader[alias] == alias || assignment[leader[alias]] == site {
				if err := extend(append(assignment, site)); err != nil {
					return err
				}
			}
		}
		return nil
	}
	err = extend(nil)
	return all, err
}
