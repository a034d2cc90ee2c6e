// Package compile turns a view's SQL into the joins that its sources compute and the shapes by which
// the warehouse makes rows of them.
package compile

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/sojourn-agents/sojourn/agents/internal/sqlast"
	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/share"
	"github.com/sojourn-agents/sojourn/agents/view/internal/target"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// A Plan is how one view is kept.
type Plan struct {
	SQL     string // the query with its stars expanded, so that a new column does not change it
	Why     string // why the view is recomputed; "" if it is incremental
	Columns []target.Column
	Index   []int // the columns by which the table's rows are found
	Shapes  []share.Shape
	Stamp   []byte // differs if state made under another plan would not do

	parts []*part
}

// A part is one SELECT of a UNION ALL, or one watched table of a recomputed view.
type part struct {
	id      ticket.JoinID
	join    join.Join
	from    []*sqlast.Source
	ties    [][2]int // aliases that must be at the same site
	placing []string // conditions on the sites alone
}

// New plans a view. The salt keeps its joins apart from those of every other view.
func New(sql string, acrossHosts bool, salt string, resolve sqlast.Resolver) (*Plan, error) {
	q, err := sqlast.Parse(sql, resolve)
	switch {
	case err != nil:
		return nil, err
	case q.Params > 0:
		return nil, errors.New("a view cannot have parameters; write the values in its SQL")
	case !q.Deterministic():
		return nil, errors.New("a view must give the same rows for the same data, so it cannot use the current time, the time zone or random()")
	}
	if !acrossHosts {
		if err := q.Ambiguity(); err != nil {
			return nil, err
		}
	}
	p := &Plan{SQL: q.Select.SQL(sqlast.Style{})}
	if p.Columns, err = columns(q); err != nil {
		return nil, err
	}
	for i := range p.Columns {
		p.Index = append(p.Index, i)
	}
	watched := watchParts(q)
	selects, why := q.Branches()
	for _, s := range selects {
		if why == "" {
			why = p.add(s)
		}
	}
	if p.Why = why; why != "" {
		p.parts, p.Shapes = watched, nil
		for range max(len(watched), 1) {
			p.Shapes = append(p.Shapes, share.Shape{Keys: len(p.Columns)})
		}
	} else if len(selects) == 1 {
		p.Index = groupIndex(selects[0], p.Index)
	}

	stamp := sha256.New()
	stamp.Write([]byte(salt))
	stamp.Write(wire.Marshal(p.Shapes))
	for _, part := range p.parts {
		stamp.Write(wire.Marshal(part.join))
	}
	p.Stamp = stamp.Sum(nil)
	for i, part := range p.parts {
		part.id = ticket.JoinID(binary.BigEndian.Uint64(p.Stamp) + uint64(i))
		p.Shapes[i].Join = part.id
	}
	return p, nil
}

// columns describes the view's table. A column gets a type only if that cannot change its values.
func columns(q *sqlast.Query) ([]target.Column, error) {
	var list []target.Column
	for i, name := range q.Columns {
		if slices.ContainsFunc(list, func(c target.Column) bool { return sitedb.FoldName(c.Name) == sitedb.FoldName(name) }) {
			return nil, fmt.Errorf("the view would have two columns named %s; rename one with AS", name)
		}
		if sitedb.FoldName(name) == "_host" {
			return nil, errors.New("every table has its own _host; give the view's column another name, as in _host AS host")
		}
		column := describe(q.Select, i)
		column.Name = name
		list = append(list, column)
	}
	return list, nil
}

func describe(s *sqlast.Select, i int) target.Column {
	if !s.Simple() {
		var first target.Column
		for n, arm := range s.Arms {
			if column := describe(arm, i); n == 0 {
				first = column
			} else if column.Affinity != first.Affinity {
				first.Affinity = sitedb.AffinityBlob
			}
		}
		return first
	}
	e := s.Outputs[i].Expr
	var column target.Column
	if e.IsAggregate() {
		switch e.Text {
		case "count":
			column.Affinity = sitedb.AffinityInteger
		case "avg", "total":
			column.Affinity = sitedb.AffinityReal
		case "min", "max":
			e = e.Args[0]
		}
	}
	if column.Collation = collation(e); e.Op == sqlast.Column && e.Source.Table != nil {
		column.Affinity = e.Traits().Affinity
	}
	return column
}

// collation is the one by which e's values are grouped and ordered; "" stands for BINARY.
func collation(e *sqlast.Expr) string { return notBinary(e.Traits().Collation) }

func notBinary(collation string) string {
	for _, known := range []string{"NOCASE", "RTRIM"} {
		if sitedb.FoldName(collation) == sitedb.FoldName(known) {
			return known
		}
	}
	return ""
}

// groupIndex returns the outputs that are the GROUP BY terms, if they are all there.
func groupIndex(s *sqlast.Select, otherwise []int) []int {
	var index []int
	for _, term := range s.GroupBy {
		i := slices.IndexFunc(s.Outputs, func(o sqlast.Output) bool { return o.Expr.Equal(term) })
		if i < 0 {
			return otherwise
		}
		index = append(index, i)
	}
	if index == nil {
		return otherwise
	}
	return index
}

// watchParts makes a part for each table that q reads, which asks only to hear of writes.
func watchParts(q *sqlast.Query) []*part {
	var parts []*part
	of := func(source *sqlast.Source) *part {
		for _, p := range parts {
			if p.from[0].Table.Name == source.Table.Name {
				return p
			}
		}
		parts = append(parts, &part{
			from: []*sqlast.Source{{Table: source.Table}},
			join: join.Join{Aliases: []join.Copy{{Table: source.Table.Name, Watch: true}}},
		})
		return parts[len(parts)-1]
	}
	q.Select.Visit(sqlast.Visitor{
		Source: func(source *sqlast.Source) {
			if source.Table != nil {
				watched := of(source).from[0]
				watched.ReadsHost = watched.ReadsHost || source.ReadsHost
			}
		},
		Expr: func(e *sqlast.Expr) bool {
			if e.Op == sqlast.Column && e.Source.Table != nil && e.Index >= 0 {
				c := &of(e.Source).join.Aliases[0]
				if column := (join.Column{Name: e.Name()}); !slices.Contains(c.Columns, column) {
					c.Columns = append(c.Columns, column)
				}
			}
			return true
		},
	})
	return parts
}
