package sitedb

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/tabular"
)

// numeral matches the text that SQLite stores as a number in a column of numbers.
var numeral = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)

// CheckRecast refuses a value of one of the table's columns if it would become another value when
// read with the affinity that the fleet has declared: the code 007 as 7, or a long id rounded.
func (t *Table) CheckRecast(c *Column, declared Affinity, v Value) error {
	if c.Affinity == declared || declared == AffinityText || declared == AffinityBlob {
		return nil
	}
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
