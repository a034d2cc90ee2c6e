package sqlast

import (
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

var (
	jsonColumns = []string{"key", "value", "type", "atom", "id", "parent", "fullkey", "path"}

	// tableFunctions gives the columns of the table-valued functions that may
	// be used. The others, such as the pragmas, describe one database.
	tableFunctions = map[string][]string{
		"json_each": jsonColumns, "json_tree": jsonColumns, "jsonb_each": jsonColumns, "jsonb_tree": jsonColumns,
		"generate_series": {"value"},
	}
)

// IsAggregate reports whether e is a call of an aggregate function, not as a window.
func (e *Expr) IsAggregate() bool {
	if e.Op != Func || e.Call.Over != nil {
		return false
	}
	switch e.Text {
	case "min", "max":
		return len(e.Args) == 1
	case "count", "sum", "total", "avg", "group_concat", "string_agg",
		"json_group_array", "json_group_object", "jsonb_group_array", "jsonb_group_object",
		"median", "percentile", "percentile_cont", "percentile_disc":
		return true
	}
	return false
}

// IsVolatile reports whether the result of the call e depends on where or how often it runs.
func (e *Expr) IsVolatile() bool {
	if e.Op != Func {
		return false
	}
	switch e.Text {
	case "random", "randomblob", "changes", "total_changes", "last_insert_rowid", "current_date", "current_time", "current_timestamp",
		"sqlite_log", "sqlite_version", "sqlite_source_id", "sqlite_compileoption_get", "sqlite_compileoption_used":
		return true
	}
	return timeValue(e) >= 0 && e.Contains(func(arg *Expr) bool { return arg.spells("now", "localtime", "utc") })
}

// IsJSON reports whether e is a JSON function or operator. These mark their
// results as JSON for one another, and the mark does not survive storage.
func (e *Expr) IsJSON() bool {
	return e.Op == Func && strings.HasPrefix(e.Text, "json") || e.Op == Infix && strings.HasPrefix(e.Text, "->") ||
		e.Op == Column && e.Source.Function != ""
}

// MayFail reports whether the node e can raise an error on some values.
func (e *Expr) MayFail() bool {
	return e.Select != nil || e.Op != Column && e.IsJSON() ||
		e.Op == Func && (e.Text == "abs" || e.Text == "zeroblob" || e.Text == "like") || e.Op == Infix && len(e.Args) == 3
}

// timeValue returns the position of the time in a call of a date function, else -1.
func timeValue(e *Expr) int {
	if e.Op == Func {
		switch e.Text {
		case "date", "time", "datetime", "julianday", "unixepoch", "timediff":
			return 0
		case "strftime":
			return 1
		}
	}
	return -1
}

func (e *Expr) spells(words ...string) bool {
	return e.Op == Literal && len(e.Text) > 2 && e.Text[0] == '\'' &&
		slices.Contains(words, sitedb.FoldName(e.Text[1:len(e.Text)-1]))
}

// withNow puts NowParam where a date function would read the clock.
func withNow(call *Expr) *Expr {
	at := timeValue(call)
	if at < 0 || at > len(call.Args) {
		return call
	}
	now := &Expr{Op: Param, Index: NowParam}
	args := slices.Clone(call.Args)
	if at == len(args) || args[at].spells("subsec", "subsecond") {
		args = slices.Insert(args, at, now)
	}
	for i := at; i < len(args) && (i == at || call.Text == "timediff"); i++ {
		if args[i].spells("now") {
			args[i] = now
		}
	}
	changed := *call
	changed.Args = args
	return &changed
}

// ReadTimeParams writes into the query those arguments of date functions that
// make them read the clock or the time zone. It reports whether any date
// function takes a parameter, that is, whether other values could matter.
func (q *Query) ReadTimeParams(params []sitedb.Value) (matter bool) {
	inline := func(e *Expr) *Expr {
		if e.Op != Param || e.Index == NowParam {
			return nil
		}
		matter = true
		if word := Raw(params[e.Index-1].Literal()); word.spells("now", "localtime", "utc", "subsec", "subsecond") {
			return word
		}
		return nil
	}
	var rewrite func(*Expr) *Expr
	rewrite = func(e *Expr) *Expr {
		if timeValue(e) < 0 {
			return nil
		}
		return withNow(e.Map(func(arg *Expr) *Expr { return arg.Replace(inline).Replace(rewrite) }))
	}
	if q.Params > 0 && q.Select.Contains(func(e *Expr) bool { return timeValue(e) >= 0 }) {
		q.Select.Replace(rewrite)
		q.survey()
	}
	return matter
}

// Traits are what decides how SQLite compares an expression's value.
type Traits struct {
	Typed     bool // it has an affinity; even BLOB is not the same as none
	Affinity  sitedb.Affinity
	Collation string // "" if it has none, which yields to the other operand's
	Explicit  bool   // the collation comes from a COLLATE
	// Known means that a table's column with these traits would behave the same. Not
	// so for a compound's column, or for CAST(1.0 AS NUMERIC), which it would store as 1.
	Known bool
}

// Traits works out e's affinity and collation by SQLite's rules.
func (e *Expr) Traits() Traits {
	switch e.Op {
	case Column:
		if table := e.Source.Table; table != nil {
			column := table.Column(e.Index)
			return Traits{Typed: true, Affinity: column.Affinity, Collation: orBinary(column.Collation), Known: true}
		}
		if e.Source.Function != "" {
			return Traits{Typed: true, Collation: "BINARY", Known: true}
		}
		t := e.Source.Body().outputTraits(e.Index)
		t.Collation, t.Explicit = orBinary(t.Collation), false
		return t
	case Subquery:
		t := e.Select.outputTraits(0)
		t.Collation = ""
		t.Explicit = false
		return t
	case Collate:
		t := e.Args[0].Traits()
		t.Collation, t.Explicit = e.Text, true
		return t
	case Cast:
		t := e.Args[0].Traits()
		t.Typed, t.Affinity = true, sitedb.AffinityOf(e.Text)
		t.Known = t.Known && t.Affinity != sitedb.AffinityNumeric
		return t
	case Vector:
		return Traits{}
	case Prefix:
		if e.Text == "+" {
			t := e.Args[0].Traits()
			t.Typed, t.Affinity = false, sitedb.AffinityBlob
			return t
		}
	}
	collation := e.explicitCollation()
	return Traits{Collation: collation, Explicit: collation != "", Known: true}
}

func (e *Expr) explicitCollation() string {
	if e.Op == Collate {
		return e.Text
	}
	for _, operand := range e.Args {
		if collation := operand.explicitCollation(); collation != "" {
			return collation
		}
	}
	return ""
}

func (s *Select) outputTraits(index int) Traits {
	if !s.Simple() {
		return Traits{}
	}
	return s.Outputs[index].Expr.Traits()
}

func orBinary(collation string) string {
	if collation == "" {
		return "BINARY"
	}
	return strings.ToUpper(collation)
}
