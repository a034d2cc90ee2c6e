package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// conform returns sub's SQL, made to see this site's tables as they are declared.
// Where a column's affinity or collation differs, it reads a copy that has the right ones.
func (s *site) conform(sub subquery) (string, error) {
	sql := sub.SQL
	for _, r := range sub.Reads {
		unlike, err := s.differences(r)
		if err != nil {
			return "", err
		}
		if unlike == nil || sub.AsStored {
			continue
		}
		copyName, err := s.copyAsDeclared(sub, r, unlike)
		if err != nil {
			return "", err
		}
		shadow := "WITH " + sqlast.Quote(r.Table) + " AS NOT MATERIALIZED (SELECT * FROM " + copyName + ")"
		if rest, has := strings.CutPrefix(sql, "WITH "); has {
			sql = shadow + ", " + rest
		} else {
			sql = shadow + " " + sql
		}
	}
	return sql, nil
}

// differences returns the names of the columns that do not behave as declared.
func (s *site) differences(r read) (unlike []string, err error) {
	schema, err := s.Schema()
	if err != nil || s.IsTemp(r.Table) { // then the caller has supplied it
		return nil, err
	}
	table := schema.Table(r.Table)
	if table == nil {
		return nil, fmt.Errorf("%w the table %s", ErrLacks, r.Table)
	}
	if r.RowID != "" && !table.RowID {
		return nil, fmt.Errorf("%s has no rowid at this site; use its primary key", r.Table)
	}
	for _, declared := range r.Columns {
		actual := table.Column(declared.Name)
		if actual == nil {
			return nil, fmt.Errorf("%w the column %s.%s", ErrLacks, r.Table, declared.Name)
		}
		if !declared.behavesLike(columnOf(*actual)) {
			unlike = append(unlike, declared.Name)
		}
	}
	return unlike, nil
}

func (r read) columns() []column {
	if r.RowID == "" {
		return r.Columns
	}
	return append(slices.Clip(r.Columns), column{Name: r.RowID, Affinity: sitedb.AffinityInteger})
}

func (s *site) copyAsDeclared(sub subquery, r read, unlike []string) (name string, err error) {
	scan := s.neededRows(sub, r, unlike)
	for i := range r.columns() {
		scan.Outputs = append(scan.Outputs, sqlast.Output{Expr: scan.From[0].Column(i)})
	}
	st := render(scan, nil)
	if !all(st.params, func(number int) bool { return 0 < number && number <= len(sub.Params) }) {
		return "", fmt.Errorf("a task is corrupt: it has only %s", plural(len(sub.Params), "parameter"))
	}
	rows, err := s.Query(st.sql, st.values(Request{Params: sub.Params})...)
	if err != nil {
		return "", err
	}
	defer func() { _ = rows.Close() }()
	schema, err := s.Schema()
	if err != nil {
		return "", err
	}
	checked := &recastRows{stream: rows, check: schema.Table(r.Table).RecastCheck(siteColumns(r.Columns))}
	s.recast++
	name = "_declared" + strconv.Itoa(s.recast)
	return name, s.load(name, r.columns(), sitedb.Lookup{}, checked)
}

// recastRows ends in an error at the first value that its declared type would change.
type recastRows struct {
	stream
	check   func([]sitedb.Value) error
	row     []sitedb.Value
	refusal error
}

func (r *recastRows) Next() bool {
	if !r.stream.Next() {
		return false
	}
	r.row = r.stream.Row()
	r.refusal = r.check(r.row)
	return r.refusal == nil
}

func (r *recastRows) Row() []sitedb.Value { return r.row }

func (r *recastRows) Err() error { return cmp.Or(r.refusal, r.stream.Err()) }

// neededRows returns the FROM and WHERE for a copy of r's table. The subquery's
// conditions on columns that do behave as declared can spare most of the copying.
func (s *site) neededRows(sub subquery, r read, unlike []string) *sqlast.Select {
	own := &sqlast.Table{Name: r.Table, Columns: siteColumns(r.columns())}
	tables := map[string]*sqlast.Table{}
	for _, other := range sub.Reads {
		tables[other.Table] = &sqlast.Table{Name: other.Table, Columns: siteColumns(other.columns())}
	}
	for _, sent := range s.sent {
		tables[sent.Name] = &sqlast.Table{Name: sent.Name, Columns: siteColumns(sent.Columns)}
	}
	tables[r.Table] = own
	q, err := sqlast.Parse(sub.SQL, func(name string) (*sqlast.Table, error) {
		if tables[name] == nil {
			return nil, ErrLacks
		}
		return tables[name], nil
	})
	whole := &sqlast.Select{From: []*sqlast.Source{{Table: own}}}
	if err != nil || q.Entangled {
		return whole
	}
	q.Flatten()
	var uses []*sqlast.Source
	q.Select.Visit(sqlast.Visitor{Source: func(source *sqlast.Source) {
		if source.Table == own {
			uses = append(uses, source)
		}
	}})
	if len(uses) != 1 || !slices.Contains(q.Select.From, uses[0]) || uses[0].Join != sqlast.Inner || q.Select.KeepsUnmatchedRight() {
		return whole
	}
	isSent := func(source *sqlast.Source) bool {
		return source.Table != nil && slices.ContainsFunc(s.sent, func(t sentTable) bool { return t.Name == source.Table.Name })
	}
	where := slices.DeleteFunc(q.Select.Where, func(condition *sqlast.Expr) bool {
		return !all(condition.Sources(), func(source *sqlast.Source) bool { return source == uses[0] }) ||
			condition.Contains(func(e *sqlast.Expr) bool {
				if e.Select != nil {
					return !e.Select.Simple() || !all(e.Select.From, isSent)
				}
				return e.MayFail() || e.IsVolatile() || e.Op == sqlast.Column && slices.Contains(unlike, e.Name())
			})
	})
	return &sqlast.Select{From: uses, Where: where}
}
