package sitedb

import (
	"strings"
	"testing"
)

func TestRecastRefusesOnlyWhatWouldChange(t *testing.T) {
	const long = 1<<53 + 1
	for _, c := range []struct {
		value    Value
		declared Affinity
		fix      string
	}{
		{Text("12"), AffinityInteger, ""},
		{Text(" 1.50 "), AffinityInteger, ""},
		{Text("0"), AffinityReal, ""},
		{Text("n/a"), AffinityReal, ""},
		{Text("0x10"), AffinityInteger, ""},
		{Text(""), AffinityInteger, ""},
		{Text("007"), AffinityText, ""},
		{Blob([]byte("007")), AffinityInteger, ""},
		{Float(0.5), AffinityInteger, ""},
		{Value{}, AffinityReal, ""},
		{Int(long), AffinityNumeric, ""},
		{Int(long - 1), AffinityReal, ""},
		{Text("007"), AffinityInteger, "TEXT"},
		{Text("+49301234"), AffinityNumeric, "TEXT"},
		{Text("12E45"), AffinityReal, "TEXT"},
		{Text("12345678901234567890"), AffinityInteger, "TEXT"},
		{Text("9007199254740993"), AffinityReal, "TEXT"},
		{Int(long), AffinityReal, "INTEGER"},
	} {
		parts := &Table{Name: "parts", Columns: []Column{{Name: "code"}}}
		err := parts.RecastCheck([]Column{{Name: "code", Affinity: c.declared}})([]Value{c.value})
		if (err != nil) != (c.fix != "") || err != nil && !strings.HasSuffix(err.Error(), "--type code="+c.fix) {
			t.Errorf("%s as %s: got %v, want the fix %q", c.value.Literal(), c.declared, err, c.fix)
		}
	}
}
