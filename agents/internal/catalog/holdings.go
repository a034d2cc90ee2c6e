package catalog

import (
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

type holding struct {
	shape
	host string
}

// holdings are the tables of one name, in order of host.
type holdings []holding

func (all sites) holding(name string) holdings {
	name = sitedb.FoldName(name)
	var held holdings
	for _, s := range all {
		if at := slices.IndexFunc(s.Tables, func(t shape) bool { return sitedb.FoldName(t.Name) == name }); at >= 0 {
			held = append(held, holding{s.Tables[at], s.name})
		}
	}
	return held
}

// table is the split table that the holdings make, with the columns that most of them have.
func (held holdings) table() Table {
	table := Table{Name: held[0].Name, Kind: Split}
	versions := map[string][]sitedb.Column{}
	for _, h := range held {
		table.Holders = append(table.Holders, h.host)
		table.Rows += min(h.Rows, 1<<40)
		for _, column := range h.Columns {
			name := sitedb.FoldName(column.Name)
			versions[name] = append(versions[name], column)
		}
	}
	usual := commonest(held, holding.columnNames)
	table.Key = usual.Key
	for _, column := range usual.Columns {
		settled := settle(versions[sitedb.FoldName(column.Name)])
		settled.Name = column.Name
		table.Columns = append(table.Columns, settled)
	}
	return table
}

func (h holding) columnNames() string {
	var names strings.Builder
	for _, column := range h.Columns {
		names.WriteString(sitedb.FoldName(column.Name) + "\x00")
	}
	return names.String()
}

// settle chooses among the holders' versions of a column. They often differ only because each
// site's import saw its own rows: no values gave no type, and no fractions gave INTEGER.
func settle(versions []sitedb.Column) sitedb.Column {
	of := func(affinities ...sitedb.Affinity) []sitedb.Column {
		return slices.DeleteFunc(slices.Clone(versions), func(c sitedb.Column) bool { return !slices.Contains(affinities, c.Affinity) })
	}
	voters := versions
	numbers, texts := of(sitedb.AffinityInteger, sitedb.AffinityReal, sitedb.AffinityNumeric), of(sitedb.AffinityText)
	dates := slices.ContainsFunc(numbers, func(c sitedb.Column) bool { return strings.Contains(sitedb.FoldName(c.Type), "date") })
	if len(texts) > len(numbers) || len(texts) == len(numbers) && dates {
		voters = texts
	} else if len(numbers) > 0 {
		voters = numbers
	}
	behaviour := func(c sitedb.Column) sitedb.Column {
		return sitedb.Column{Affinity: c.Affinity, Collation: c.Collation}
	}
	chosen := commonest(voters, behaviour)
	if reals := of(sitedb.AffinityReal); chosen.Affinity == sitedb.AffinityInteger && len(reals) > 0 {
		return commonest(reals, behaviour)
	}
	return chosen
}

// commonest returns an item whose key the most items have.
func commonest[Item any, Key comparable](items []Item, keyOf func(Item) Key) (winner Item) {
	votes, most := map[Key]int{}, 0
	for _, item := range items {
		key := keyOf(item)
		if votes[key]++; votes[key] > most {
			winner, most = item, votes[key]
		}
	}
	return winner
}
