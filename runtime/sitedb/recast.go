package sitedb

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/tabular"
)

// numeral matches the text that SQLite stores as a number in a column of numbers.
var numeral = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)

// RecastCheck returns a check for rows that begin with the given columns of the table, as the fleet has
// declared them. It refuses a value that the declared affinity would make another: the code 007 into 7,
// or a long id rounded.
func (t *Table) RecastCheck(declared []Column) func(row []Value) error {
	var recast []int
	own := make([]*Column, len(declared))
	for i, c := range declared {
		if own[i] = t.Column(c.Name); own[i].Affinity != c.Affinity && c.Affinity != AffinityText && c.Affinity != AffinityBlob {
			recast = append(recast, i)
		}
	}
	return func(row []Value) error {
		for _, i := range recast {
			if err := t.checkAsNumber(own[i], declared[i].Affinity, row[i]); err != nil {
				return err
			}
		}
		return nil
	}
}

func (t *Table) checkAsNumber(c *Column, declared Affinity, v Value) error {
	keeping, number := AffinityInteger, tabular.Cell{Kind: tabular.Integer, Int: v.Int()}
	switch text := strings.TrimSpace(v.bytes); {
	case v.kind == KindText:
		keeping = AffinityText
		if number = tabular.PlainNumber(text); number.Kind == tabular.Null && !numeral.MatchString(text) {
			return nil
		}
	case v.kind != KindInt:
		return nil
	}
	if number.Kind == tabular.Real || number.Kind == tabular.Integer && (declared != AffinityReal || tabular.FitsFloat(number.Int)) {
		return nil
	}
	return fmt.Errorf("%s.%s holds %.40s, which would change if read as the declared %s. Give it one type at every holder or, if the table is split, declare that again with --type %[2]s=%[5]s",
		t.Name, c.Name, v.Literal(), declared, keeping)
}
