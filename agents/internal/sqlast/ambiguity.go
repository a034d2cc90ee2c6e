package sqlast

import (
	"fmt"
	"slices"
)

// Ambiguity refuses a query that matches the rows of two split tables, by a
// join, IN or a correlated subquery, without saying whether that is within each
// site or everywhere. It is said by a condition that relates their _host
// columns, by fixing both, or by declaring either table's ids fleet-wide.
func (q *Query) Ambiguity() error {
	if !slices.ContainsFunc(q.Tables, (*Table).hasLocalIDs) {
		return nil
	}
	m := matches{leader: map[columnID]columnID{}, fixed: map[*Source]bool{}, origins: map[columnID]origin{}}
	q.Select.Visit(Visitor{Select: m.inSelect, Expr: m.inExpr})
	for _, pair := range m.pairs {
		a, b := pair[0], pair[1]
		related := m.find(columnID{a.item, HostColumn}) == m.find(columnID{b.item, HostColumn})
		if !related && (!m.isFixed(a) || !m.isFixed(b)) {
			return ambiguous(a, b)
		}
	}
	return nil
}

func (t *Table) hasLocalIDs() bool { return t.Kind == Split && !t.AcrossHosts }

func ambiguous(a, b side) error {
	tables := a.leaf.Table.Name + " and " + b.leaf.Table.Name + " are both split"
	declare := a.leaf.Table.Name + " " + b.leaf.Table.Name
	if a.leaf.Table == b.leaf.Table {
		tables, declare = a.leaf.Table.Name+" is split and matched with itself", a.leaf.Table.Name
	}
	var expose string
	if a.item != a.leaf || b.item != b.leaf {
		expose = " (select _host in the subquery too)"
	}
	return fmt.Errorf("%s, so the same id may mean different rows at different sites. Say where rows match: "+
		"add %s._host = %s._host%s to match within each site, or give --across-hosts to match everywhere "+
		"(once and for all: hostd tables split %s --across-hosts)", tables, a.name(), b.name(), expose, declare)
}

// A side is an item of some FROM, and the split table that shows through it.
type side struct{ item, leaf *Source }

func (s side) name() string {
	if s.item.Alias != "" {
		return Quote(s.item.Alias)
	}
	return Quote(s.leaf.Alias)
}

type columnID struct {
	source *Source
	index  int
}

// An origin says where a column's values come from, through any subqueries.
type origin struct {
	leaf *Source // a split table with local ids, or nil
	host bool    // the column is a _host
}

type matches struct {
	pairs   [][2]side
	leader  map[columnID]columnID // a union-find of what the query relates to a _host
	fixed   map[*Source]bool      // its _host equals a constant
	origins map[columnID]origin
}

func (m *matches) find(c columnID) columnID {
	for next, ok := m.leader[c]; ok; next, ok = m.leader[c] {
		c = next
	}
	return c
}

func (m *matches) relate(a, b columnID) {
	if a, b = m.find(a), m.find(b); a != b {
		m.leader[a] = b
	}
}

func (m *matches) isFixed(s side) bool { return m.fixed[s.item] || m.fixed[s.leaf] }

func (m *matches) origin(column *Expr) (o origin) {
	source := column.Source
	if source.Table != nil {
		if source.Table.hasLocalIDs() {
			o.leaf = source
		}
		o.host = column.IsHost()
		return o
	}
	id := columnID{source, column.Index}
	if known, ok := m.origins[id]; ok || source.Body() == nil {
		return known
	}
	m.origins[id] = o // ends the descent into a recursive CTE
	for _, e := range source.Body().outputs(column.Index) {
		if sides := m.sides(e); sides != nil {
			o.leaf = sides[0].leaf
		}
		o.host = o.host || m.isHost(e)
	}
	m.origins[id] = o
	return o
}

// outputs returns what each arm of s has at a result column.
func (s *Select) outputs(index int) (list []*Expr) {
	if s.Simple() {
		return []*Expr{s.Outputs[index].Expr}
	}
	for _, arm := range s.Arms {
		list = append(list, arm.outputs(index)...)
	}
	return list
}

func (m *matches) isHost(e *Expr) bool {
	if e.Op == Func && e.Text == "coalesce" { // as a FULL JOIN makes of USING (_host)
		e = e.Args[0]
	}
	return e.Op == Column && m.origin(e).host
}

// columns calls fn for the columns whose values e is made of. An aggregate
// speaks of many rows, and so identifies none.
func columns(e *Expr, fn func(*Expr)) {
	e.Visit(Visitor{
		Select: func(*Select) bool { return false },
		Expr: func(node *Expr) bool {
			if node.Op == Column {
				fn(node)
			}
			return !node.IsAggregate()
		},
	})
}

func (m *matches) sides(e *Expr) (sides []side) {
	columns(e, func(column *Expr) {
		if leaf := m.origin(column).leaf; leaf != nil {
			sides = append(sides, side{column.Source, leaf})
		}
	})
	return sides
}

func (m *matches) match(these, those []side) {
	for _, a := range these {
		for _, b := range those {
			if a.item != b.item {
				m.pairs = append(m.pairs, [2]side{a, b})
			}
		}
	}
}

func (m *matches) inSelect(s *Select) bool {
	var own []side
	conditions := slices.Concat(s.Where, conjuncts(s.Having))
	for _, source := range s.From {
		conditions = append(conditions, source.On...)
		width := 1
		if body := source.Body(); body != nil {
			width = len(body.Outputs)
		}
		for i := range width {
			if leaf := m.origin(source.Column(i)).leaf; leaf != nil {
				own = append(own, side{source, leaf})
				break
			}
		}
	}
	m.match(own, own)
	for _, condition := range conditions {
		m.match(slices.DeleteFunc(m.sides(condition), func(used side) bool { return slices.Contains(s.From, used.item) }), own)
		m.inCondition(condition)
	}
	return true
}

func (m *matches) inCondition(e *Expr) {
	var hosts, others []columnID
	columns(e, func(column *Expr) {
		if m.isHost(column) {
			hosts = append(hosts, columnID{column.Source, HostColumn})
		} else {
			others = append(others, columnID{column.Source, column.Index})
		}
	})
	for _, host := range hosts {
		m.relate(hosts[0], host)
	}
	equality := e.Op == Infix && (e.Text == "=" || e.Text == "IS") || e.Op == In && e.Text == "IN" && len(e.Args) == 2
	switch {
	case !equality || len(hosts) != 1:
	case others == nil:
		m.fixed[hosts[0].source] = true
	case len(others) == 1: // such as the name in a table of shops
		m.relate(hosts[0], others[0])
	}
}

func (m *matches) inExpr(e *Expr) bool {
	if e.Op != In || e.Select == nil {
		return true
	}
	left := e.Args[:1]
	if left[0].Op == Vector {
		left = left[0].Args
	}
	for i := range min(len(left), len(e.Select.Outputs)) {
		for _, right := range e.Select.outputs(i) {
			m.match(m.sides(left[i]), m.sides(right))
			if m.isHost(left[i]) && m.isHost(right) {
				m.inCondition(Binary(left[i], "=", right))
			}
		}
	}
	return true
}
