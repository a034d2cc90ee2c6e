package sqlast

import "slices"

// Visitor is called on the parts of a tree, parents first. A function that is
// nil, or returns true, lets the walk go on below its node. A CTE is visited
// where it is defined, not where it is used.
type Visitor struct {
	Select func(*Select) bool
	Source func(*Source)
	Expr   func(*Expr) bool
}

// Visit walks s and everything inside it.
func (s *Select) Visit(v Visitor) {
	if v.Select != nil && !v.Select(s) {
		return
	}
	if v.Source != nil {
		for _, source := range s.From {
			v.Source(source)
		}
	}
	for _, child := range s.Children() {
		child.Visit(v)
	}
	s.Slots(func(e **Expr) { (*e).Visit(v) })
}

// Visit walks e and everything inside it.
func (e *Expr) Visit(v Visitor) {
	if v.Expr != nil && !v.Expr(e) {
		return
	}
	e.slots(func(operand **Expr) { (*operand).Visit(v) })
	if e.Select != nil {
		e.Select.Visit(v)
	}
}

// Walk calls fn on e and, while it returns true, on what is below, subqueries included.
func (e *Expr) Walk(fn func(*Expr) bool) { e.Visit(Visitor{Expr: fn}) }

// Contains reports whether any node of e, subqueries included, passes test.
func (e *Expr) Contains(test func(*Expr) bool) (found bool) {
	e.Walk(func(node *Expr) bool {
		found = found || test(node)
		return !found
	})
	return found
}

// Contains reports whether any expression inside s passes test.
func (s *Select) Contains(test func(*Expr) bool) bool {
	return (&Expr{Op: Subquery, Select: s}).Contains(func(e *Expr) bool { return e.Select != s && test(e) })
}

// Children returns the SELECTs directly inside s, other than those in expressions.
func (s *Select) Children() []*Select {
	children := slices.Clip(s.Arms)
	for _, cte := range s.With {
		children = append(children, cte.Select)
	}
	for _, source := range s.From {
		if source.Select != nil {
			children = append(children, source.Select)
		}
	}
	return children
}

// Slots calls fn with the place of each of s's own top-level expressions.
func (s *Select) Slots(fn func(**Expr)) {
	for i := range s.Outputs {
		slot(&s.Outputs[i].Expr, fn)
	}
	for _, source := range s.From {
		listSlots(source.Args, fn)
		listSlots(source.On, fn)
	}
	listSlots(s.Where, fn)
	listSlots(s.GroupBy, fn)
	slot(&s.Having, fn)
	orderSlots(s.OrderBy, fn)
	slot(&s.Limit, fn)
	slot(&s.Offset, fn)
	for _, row := range s.Values {
		listSlots(row, fn)
	}
}

// Own calls fn on the nodes of s's expressions, as Walk does, but stays out of subqueries.
func (s *Select) Own(fn func(*Expr) bool) {
	v := Visitor{Expr: fn, Select: func(*Select) bool { return false }}
	s.Slots(func(e **Expr) { (*e).Visit(v) })
}

func (e *Expr) slots(fn func(**Expr)) {
	listSlots(e.Args, fn)
	slot(&e.Call.Filter, fn)
	orderSlots(e.Call.OrderBy, fn)
	if w := e.Call.Over; w != nil {
		listSlots(w.Partition, fn)
		orderSlots(w.OrderBy, fn)
		slot(&w.Start.Offset, fn)
		slot(&w.End.Offset, fn)
	}
}

func slot(e **Expr, fn func(**Expr)) {
	if *e != nil {
		fn(e)
	}
}

func listSlots(list []*Expr, fn func(**Expr)) {
	for i := range list {
		fn(&list[i])
	}
}

func orderSlots(terms []Order, fn func(**Expr)) {
	for i := range terms {
		slot(&terms[i].Expr, fn)
	}
}

// Map returns a copy of e whose operands have gone through fn. It leaves e's own subquery alone.
func (e *Expr) Map(fn func(*Expr) *Expr) *Expr {
	if e.Op <= Column {
		return e
	}
	c := *e
	c.Args, c.Call.OrderBy = slices.Clone(c.Args), slices.Clone(c.Call.OrderBy)
	if c.Call.Over != nil {
		w := *c.Call.Over
		w.Partition, w.OrderBy = slices.Clone(w.Partition), slices.Clone(w.OrderBy)
		c.Call.Over = &w
	}
	c.slots(func(operand **Expr) { *operand = fn(*operand) })
	return &c
}

// Replace returns a copy of e in which each node that fn has a replacement for
// is replaced, from the top down. Subqueries are changed in place.
func (e *Expr) Replace(fn func(*Expr) *Expr) *Expr {
	if replacement := fn(e); replacement != nil {
		return replacement
	}
	if e.Select != nil {
		e.Select.Replace(fn)
	}
	return e.Map(func(operand *Expr) *Expr { return operand.Replace(fn) })
}

// Replace applies Expr.Replace to every expression inside s.
func (s *Select) Replace(fn func(*Expr) *Expr) {
	for _, child := range s.Children() {
		child.Replace(fn)
	}
	s.Slots(func(e **Expr) { *e = (*e).Replace(fn) })
}

// Sources returns the sources that e reads, other than those of its own subqueries.
func (e *Expr) Sources() []*Source {
	var read, own []*Source
	e.Visit(Visitor{
		Source: func(s *Source) { own = append(own, s) },
		Expr: func(node *Expr) bool {
			if node.Op == Column && !slices.Contains(read, node.Source) && !slices.Contains(own, node.Source) {
				read = append(read, node.Source)
			}
			return true
		},
	})
	return read
}

// NeedsCTE reports whether e uses a CTE that is defined outside it.
func (e *Expr) NeedsCTE() (needs bool) {
	var defined []*CTE
	e.Visit(Visitor{
		Select: func(s *Select) bool { defined = append(defined, s.With...); return true },
		Source: func(s *Source) { needs = needs || s.CTE != nil && !slices.Contains(defined, s.CTE) },
	})
	return needs
}

// Equal reports whether e and other are the same expression. Two subqueries, or
// two windows, are equal only if they are one.
func (e *Expr) Equal(other *Expr) bool {
	if e == nil || other == nil || e == other {
		return e == other
	}
	return e.Op == other.Op && e.Text == other.Text && e.Source == other.Source && e.Index == other.Index &&
		e.Select == other.Select && slices.EqualFunc(e.Args, other.Args, (*Expr).Equal) &&
		e.Call.Distinct == other.Call.Distinct && e.Call.Over == other.Call.Over && e.Call.Filter.Equal(other.Call.Filter) &&
		slices.EqualFunc(e.Call.OrderBy, other.Call.OrderBy, func(a, b Order) bool {
			return a.Direction == b.Direction && a.Expr.Equal(b.Expr)
		})
}

func conjuncts(e *Expr) []*Expr {
	switch {
	case e == nil:
		return nil
	case e.Op == Infix && e.Text == "AND":
		return append(conjuncts(e.Args[0]), conjuncts(e.Args[1])...)
	}
	return []*Expr{e}
}

// IsHost reports whether e is a table's _host.
func (e *Expr) IsHost() bool { return e.Op == Column && e.Index == HostColumn }

// HostTie recognizes "a._host = b._host".
func HostTie(e *Expr) (a, b *Source, ok bool) {
	if e.Op != Infix || e.Text != "=" || !e.Args[0].IsHost() || !e.Args[1].IsHost() {
		return nil, nil, false
	}
	return e.Args[0].Source, e.Args[1].Source, true
}

// KeepsUnmatchedRight reports whether s has a RIGHT or FULL join. Without one,
// the ON of an inner join means the same in WHERE.
func (s *Select) KeepsUnmatchedRight() bool {
	return slices.ContainsFunc(s.From, func(source *Source) bool { return source.Join >= Right })
}

// HasWindow reports whether s itself calls a window function.
func (s *Select) HasWindow() (found bool) {
	s.Own(func(e *Expr) bool {
		found = found || e.Call.Over != nil
		return !found
	})
	return found
}
