package plan

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// hostParam stands for the name of the site that runs a subquery.
const hostParam = -1

// A statement is SQL, and for each of its parameters the number of the query's parameter that it takes.
type statement struct {
	sql    string
	params []int
}

// render numbers the parameters afresh, so that a subquery holds only those it uses.
func render(s *sqlast.Select, table func(source *sqlast.Source, param func(int) string) string) (st statement) {
	renumbered := map[int]int{}
	style := sqlast.Style{Param: func(number int) string {
		if again := renumbered[number]; again > 0 {
			return "?" + strconv.Itoa(again)
		}
		st.params = append(st.params, number)
		renumbered[number] = len(st.params)
		return "?" // SQLite takes quadratic time over parameters that are written with numbers
	}}
	if table != nil {
		style.Table = func(source *sqlast.Source) string { return table(source, style.Param) }
	}
	st.sql = s.SQL(style)
	return st
}

// values leaves NULL in the place of hostParam.
func (st statement) values(r Request) []sitedb.Value {
	values := make([]sitedb.Value, len(st.params))
	for i, number := range st.params {
		switch number {
		case hostParam:
		case sqlast.NowParam:
			values[i] = sitedb.Text(r.Now.UTC().Format("2006-01-02 15:04:05.000Z"))
		default:
			values[i] = r.Params[number-1]
		}
	}
	return values
}

// A fragment is a subquery for the sites, and the scratch table that takes its rows.
type fragment struct {
	table *sqlast.Table
	query *sqlast.Select
	folds []fold // how the sites combine the query's rows, if they do
	place placement
	size  estimate
	probe *limit // of rows at each site
	// groupable says that SQL's GROUP BY, which is coarser than folding, would do as well.
	groupable bool
	final     bool // its keys are the merge's groups
	origin    int  // the ordinal of the source or SELECT that it replaces

	statement
	grouped string // for PostgreSQL sites; see subquery
	shown   string // the SQL with the folding written out, for people
	reads   []read
	copies  []string
	inputs  []*input
	round   int
	shares  []share
}

// probeMark starts the id of a share that a site may decline to send.
const probeMark = "?"

// A share is what one task contributes to a fragment.
type share struct {
	hosts []string // any one of which can answer
	id    string   // the same, in any strategy for this query, for the same rows
}

func (c *compiler) newFragment(place placement, size estimate) *fragment {
	f := &fragment{table: &sqlast.Table{Name: "_part" + strconv.Itoa(len(c.fragments)+1)}, place: place, size: size, origin: -1 - len(c.fragments)}
	c.fragments[f.table] = f
	return f
}

// finish prints f's subquery, and works out what it needs and who can answer it.
func (c *compiler) finish(f *fragment) {
	pinned := f.place.every
	f.query.Visit(sqlast.Visitor{Select: func(s *sqlast.Select) bool {
		// At one site these always hold, and would only make subqueries look correlated.
		s.Where = slices.DeleteFunc(s.Where, func(e *sqlast.Expr) bool {
			_, _, tie := sqlast.HostTie(e)
			return tie && all(e.Args, c.isRealHost)
		})
		return true
	}})
	used := usedColumns(f.query)
	f.query.Visit(sqlast.Visitor{Source: func(source *sqlast.Source) {
		if in := c.inputs[source.Table]; in != nil {
			f.inputs = append(f.inputs, in)
		} else if source.Table != nil {
			f.addRead(source.Table, used[source])
			if !readsOneCopy(source) || c.request.Each {
				pinned = true
			} else if !slices.Contains(f.copies, source.Table.Name) {
				f.copies = append(f.copies, source.Table.Name)
			}
		}
	}})
	withHost := func(source *sqlast.Source, param func(int) string) string {
		if !slices.Contains(used[source], sqlast.HostColumn) {
			return ""
		}
		return "(SELECT " + columnList(source.Table, used[source], func(index int, name string) string {
			if index == sqlast.HostColumn {
				return "CAST(" + param(hostParam) + " AS TEXT) AS " + name
			}
			return name + " AS " + name
		}) + " FROM " + sqlast.Quote(source.Table.Name) + ")"
	}
	f.statement = render(f.query, withHost)
	shown := f.query
	if f.folds != nil {
		if shown = f.asAggregate(); f.groupable {
			f.grouped = render(shown, withHost).sql
		}
	}
	f.shown = renderForPeople(shown)

	digest := sha256.New()
	_, _ = fmt.Fprintf(digest, "%v %v", f.statement, f.folds)
	for _, in := range f.inputs {
		_, _ = fmt.Fprint(digest, in.query.statement)
		for _, needed := range in.query.fragments {
			_, _ = fmt.Fprint(digest, needed.shares)
			f.round = max(f.round, needed.round+1)
		}
	}
	id := base64.RawStdEncoding.EncodeToString(digest.Sum(nil)[:12])
	if f.probe != nil {
		id = probeMark + id
	}
	if pinned {
		for i, host := range f.place.hosts {
			f.shares = append(f.shares, share{f.place.hosts[i : i+1], id + "@" + host})
		}
	} else if len(f.place.hosts) > 0 {
		f.shares = []share{{f.place.hosts, id}}
	}
	f.query = nil
	c.strategy.fragments = append(c.strategy.fragments, f)
}

// renderForPeople keeps the query's own parameter numbers, and _host as it is written.
func renderForPeople(s *sqlast.Select) string {
	return s.SQL(sqlast.Style{Param: func(number int) string {
		switch number {
		case hostParam:
			return "_host"
		case sqlast.NowParam:
			return "'now'"
		}
		return "?" + strconv.Itoa(number)
	}})
}

// usedColumns returns the indexes of the columns that s reads of each table, sorted.
func usedColumns(s *sqlast.Select) map[*sqlast.Source][]int {
	used := map[*sqlast.Source][]int{}
	s.Visit(sqlast.Visitor{Expr: func(e *sqlast.Expr) bool {
		if e.Op == sqlast.Column {
			if at, found := slices.BinarySearch(used[e.Source], e.Index); !found {
				used[e.Source] = slices.Insert(used[e.Source], at, e.Index)
			}
		}
		return true
	}})
	return used
}

func columnList(table *sqlast.Table, indexes []int, spell func(index int, name string) string) string {
	list := make([]string, len(indexes))
	for i, index := range indexes {
		list[i] = spell(index, sqlast.Quote(table.Column(index).Name))
	}
	return strings.Join(list, ", ")
}

func (f *fragment) addRead(table *sqlast.Table, indexes []int) {
	at := slices.IndexFunc(f.reads, func(r read) bool { return r.Table == table.Name })
	if at < 0 {
		at, f.reads = len(f.reads), append(f.reads, read{Table: table.Name})
	}
	r := &f.reads[at]
	for _, index := range indexes {
		switch declared := columnOf(table.Column(index)); {
		case index == sqlast.RowIDColumn:
			r.RowID = declared.Name
		case index != sqlast.HostColumn && !slices.Contains(r.Columns, declared):
			r.Columns = append(r.Columns, declared)
		}
	}
}

// asAggregate returns f's query with its folding written in SQL.
func (f *fragment) asAggregate() *sqlast.Select {
	s := *f.query
	s.Outputs = slices.Clone(s.Outputs)
	if s.Distinct = all(f.folds, func(how fold) bool { return how == foldKey }); s.Distinct {
		return &s
	}
	s.Aggregate = true
	for i, how := range f.folds {
		switch e := &s.Outputs[i].Expr; {
		case how == foldKey:
			s.GroupBy = append(s.GroupBy, *e)
		case how == foldCount && (*e).Equal(sqlast.Raw("1")):
			*e = sqlast.Apply("count")
		default:
			*e = sqlast.Apply(how.String(), *e)
		}
	}
	return &s
}

// A local is a SELECT that the manager runs over fragments.
type local struct {
	statement
	shown     string
	fragments []*fragment
	// runs is set if the answer is just some fragments' columns, end to end, and so needs no SQL.
	runs    []run
	indexes map[*fragment][]int
}

type run struct {
	fragment *fragment
	columns  []int
}

func (c *compiler) local(s *sqlast.Select) *local {
	l := &local{statement: render(s, nil), runs: c.runs(s), shown: renderForPeople(s), indexes: c.indexes(s)}
	needed := map[string]*fragment{}
	s.Visit(sqlast.Visitor{Source: func(source *sqlast.Source) {
		if f := c.fragments[source.Table]; f != nil {
			needed[f.table.Name] = f
		}
	}})
	for _, name := range slices.Sorted(maps.Keys(needed)) {
		l.fragments = append(l.fragments, needed[name])
	}
	return l
}

func (c *compiler) runs(s *sqlast.Select) (runs []run) {
	if s.OrderBy != nil || s.Limit != nil || !all(s.Operators, func(operator string) bool { return operator == "UNION ALL" }) {
		return nil
	}
	for _, arm := range s.Arms {
		more := c.runs(arm)
		if more == nil {
			return nil
		}
		runs = append(runs, more...)
	}
	if len(s.From) != 1 || len(s.Where) > 0 || s.Distinct || s.Aggregate || c.fragments[s.From[0].Table] == nil {
		return runs
	}
	r := run{fragment: c.fragments[s.From[0].Table]}
	for _, output := range s.Outputs {
		column := storedColumn(output.Expr)
		if column == nil {
			return nil
		}
		r.columns = append(r.columns, column.Index)
	}
	return []run{r}
}
