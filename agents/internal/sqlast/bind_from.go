package sqlast

import (
	"slices"
	"strings"

	"github.com/sqlc-dev/meyer/ast"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
)

// A scope holds the names that one SELECT's expressions can use.
type scope struct {
	outer   *scope
	owner   *Select
	items   []*item
	results []result // nil while the result columns themselves are bound
	windows []*ast.WindowDef
}

type result struct {
	alias string
	expr  func() *Expr
}

// An item is a name in FROM and its columns.
type item struct {
	name   string
	fields []field
	join   Join
	using  []string
	nested bool // it is inside a parenthesized join, whose own item answers to bare names
}

type field struct {
	name       string
	expr       func() *Expr
	visibility visibility
}

type visibility uint8

const (
	listed   visibility = iota
	hidden              // left out of * and NATURAL
	fallback            // a name for the rowid, if no real column has it
)

func (it *item) find(name string, least visibility) (found []field) {
	for _, f := range it.fields {
		if f.visibility <= least && sameName(f.name, name) {
			found = append(found, f)
		}
	}
	return found
}

func (it *item) merges(name string) bool {
	return slices.ContainsFunc(it.using, func(other string) bool { return sameName(other, name) })
}

func (sc *scope) alias(name string) int {
	return slices.IndexFunc(sc.results, func(r result) bool { return r.alias != "" && sameName(r.alias, name) })
}

// from adds a FROM clause to sc. The function it returns binds the ON clauses,
// which may use the aliases of the result.
func (b *binder) from(list []*ast.TableRef, sc *scope) (conditions func()) {
	for len(list) > 0 && list[0].List != nil && list[0].Alias == nil && list[0].On == nil && list[0].Using == nil {
		list = slices.Concat(list[0].List, list[1:])
	}
	var items []*item
	for i, ref := range list {
		if i == 0 && (ref.On != nil || ref.Using != nil) {
			refuse("a JOIN clause is required before ON or USING")
		}
		source, it := b.source(ref, sc)
		source.Join = joinOf(ref.Join)
		it.join = source.Join
		sc.owner.From, sc.items, items = append(sc.owner.From, source), append(sc.items, it), append(items, it)
	}
	for i, ref := range list {
		it, source := items[i], sc.owner.From[i]
		it.using = usingNames(ref, items[:i], it)
		for _, name := range it.using {
			left, right := mergedField(items[:i], name, sc.owner.KeepsUnmatchedRight()), it.find(name, hidden)
			if left == nil || right == nil {
				refuse("cannot join using column %s - column not present in both tables", name)
			}
			source.On = append(source.On, Binary(left, "=", right[0].expr()))
		}
	}
	return func() {
		for i, ref := range list {
			source := sc.owner.From[i]
			if ref.HasArgs {
				source.Args = b.exprs(ref.Args, sc)
			}
			source.On = append(source.On, conjuncts(b.expr(ref.On, sc))...)
		}
	}
}

func joinOf(operator *ast.JoinOperator) Join {
	if operator == nil {
		return Inner
	}
	sides := operator.Type & (ast.JoinLeft | ast.JoinRight)
	valid := operator.Type&ast.JoinOuter == 0 || sides != 0 && operator.Type&ast.JoinInner == 0
	for _, word := range operator.Words {
		valid = valid && slices.Contains([]string{"natural", "left", "right", "full", "outer", "inner", "cross", "join"}, sitedb.FoldName(word))
	}
	if !valid {
		refuse("unknown join type: %s", strings.Join(operator.Words, " "))
	}
	switch sides {
	case 0:
		return Inner
	case ast.JoinLeft:
		return Left
	case ast.JoinRight:
		return Right
	}
	return Full
}

func usingNames(ref *ast.TableRef, before []*item, it *item) (names []string) {
	if ref.Join == nil || ref.Join.Type&ast.JoinNatural == 0 {
		for _, name := range ref.Using {
			names = append(names, name.Name)
		}
		return names
	}
	if ref.On != nil || ref.Using != nil {
		refuse("a NATURAL join may not have an ON or USING clause")
	}
	for _, f := range it.fields {
		if f.visibility == listed && slices.ContainsFunc(before, func(left *item) bool { return left.find(f.name, listed) != nil }) {
			names = append(names, f.name)
		}
	}
	return names
}

// mergedField is the left operand of a USING: the first column of that name,
// or, where any of them may be missing, the first that is there.
func mergedField(items []*item, name string, anyMayBeMissing bool) *Expr {
	var found []*Expr
	for _, it := range items {
		if fields := it.find(name, hidden); fields != nil && (found == nil || anyMayBeMissing) {
			if found != nil && !it.merges(name) {
				refuse("ambiguous reference to %s in USING()", name)
			}
			found = append(found, fields[0].expr())
		}
	}
	return firstPresent(found)
}

func firstPresent(columns []*Expr) *Expr {
	switch len(columns) {
	case 0:
		return nil
	case 1:
		return columns[0]
	}
	return Apply("coalesce", columns...)
}

func (b *binder) source(ref *ast.TableRef, sc *scope) (*Source, *item) {
	if b.sources++; b.sources > maxSources {
		refuse("the query reads more than %d tables and subqueries", maxSources)
	}
	source, it := &Source{}, &item{}
	if ref.Name != nil {
		it.name = ref.Name.Name.Name
		if ref.Name.Schema == nil && !ref.HasArgs {
			source.CTE = b.cte(it.name)
		}
	}
	switch {
	case ref.List != nil:
		b.nestedJoin(ref.List, source, it, sc)
	case ref.Select != nil:
		source.Select = b.statement(ref.Select, sc.outer, nil)
		makeNamesUnique(source.Select.Outputs)
	case ref.HasArgs:
		source.Function = sitedb.FoldName(it.name)
		if tableFunctions[source.Function] == nil {
			refuse("%s() cannot be used in a query across the fleet; json_each, json_tree and generate_series can", it.name)
		}
	case source.CTE == nil:
		source.Table = b.table(tableName(ref.Name))
	}
	if ref.Alias != nil {
		it.name = ref.Alias.Name
	}
	source.Alias = it.name
	if ref.List == nil {
		it.fields = fieldsOf(source)
	}
	return source, it
}

func (b *binder) table(name string) *Table {
	table := b.tables[sitedb.FoldName(name)]
	if table == nil {
		var err error
		if table, err = b.resolve(name); err != nil {
			panic(refusal{err})
		}
		b.tables[sitedb.FoldName(name)] = table
		b.query.Tables = append(b.query.Tables, table)
	}
	return table
}

func fieldsOf(source *Source) (fields []field) {
	add := func(name string, index int, v visibility) {
		fields = append(fields, field{name, func() *Expr { return source.Column(index) }, v})
	}
	if body := source.Body(); body != nil {
		for i, output := range body.Outputs {
			add(output.Name, i, listed)
		}
	}
	for i, name := range tableFunctions[source.Function] {
		add(name, i, listed)
	}
	if table := source.Table; table != nil {
		rowID, ownHost := RowIDColumn, false
		for i, column := range table.Columns {
			add(column.Name, i, listed)
			ownHost = ownHost || sameName(column.Name, "_host")
			if len(table.Key) == 1 && sameName(table.Key[0], column.Name) && sameName(column.Type, "integer") {
				rowID = i
			}
		}
		if !ownHost {
			add("_host", HostColumn, hidden)
		}
		for _, name := range rowIDNames {
			add(name, rowID, fallback)
		}
	}
	return fields
}

// nestedJoin turns a parenthesized join into a subquery, which gains a result
// column for each name that is used through it.
func (b *binder) nestedJoin(list []*ast.TableRef, source *Source, group *item, sc *scope) {
	b.enter()
	defer b.leave()
	body := &Select{}
	source.Select = body
	inner := &scope{outer: sc.outer, owner: body}
	b.from(list, inner)()
	expose := func(f field) field {
		return field{f.name, func() *Expr {
			e := f.expr()
			at := slices.IndexFunc(body.Outputs, func(o Output) bool { return o.Expr.Equal(e) })
			if at < 0 {
				at = len(body.Outputs)
				body.Outputs = append(body.Outputs, Output{Name: f.name, Expr: e})
			}
			return source.Column(at)
		}, f.visibility}
	}
	body.Outputs = []Output{{Name: "1", Expr: Raw("1")}} // in case no name is used
	for _, f := range inner.star(nil) {
		group.fields = append(group.fields, expose(f))
	}
	for _, it := range inner.items {
		member := &item{name: it.name, nested: true}
		for _, f := range it.fields {
			member.fields = append(member.fields, expose(f))
			if f.visibility == hidden && !it.nested && !it.merges(f.name) {
				group.fields = append(group.fields, expose(f))
			}
		}
		sc.items = append(sc.items, member)
	}
}

// star expands * or table.*.
func (sc *scope) star(table *ast.Ident) (fields []field) {
	for i, it := range sc.items {
		if table == nil && it.nested || table != nil && !sameName(it.name, table.Name) {
			continue
		}
		later := sc.items[i+1:]
		for _, f := range it.fields {
			if f.visibility != listed || table == nil && it.merges(f.name) {
				continue
			}
			if table == nil && slices.ContainsFunc(later, func(it *item) bool { return it.join >= Right }) &&
				slices.ContainsFunc(later, func(it *item) bool { return it.merges(f.name) }) {
				f.expr = func() *Expr { return sc.find("", f.name, hidden) }
			}
			fields = append(fields, f)
		}
	}
	switch {
	case fields == nil && table != nil:
		refuse("no such table: %s", table.Name)
	case fields == nil:
		refuse("no tables specified")
	}
	return fields
}

// find looks a column up in this scope alone.
func (sc *scope) find(table, name string, least visibility) *Expr {
	var found []*Expr
	var first *item
	for _, it := range sc.items {
		if table == "" && it.nested || table != "" && !sameName(it.name, table) {
			continue
		}
		for _, f := range it.find(name, least) {
			switch {
			case found == nil:
				found, first = []*Expr{f.expr()}, it
			case !it.merges(name) && table == "" && first.name != "" && it.name != "" && first != it:
				refuse("ambiguous column name: %s; write %s.%[1]s or %[3]s.%[1]s", name, first.name, it.name)
			case !it.merges(name):
				refuse("ambiguous column name: %s; give each table an alias of its own, and name one", name)
			case it.join == Right:
				found = []*Expr{f.expr()}
			case it.join == Full:
				found = append(found, f.expr())
			}
		}
	}
	return firstPresent(found)
}

func (b *binder) column(table string, name *ast.Ident, from *scope) *Expr {
	for sc := from; sc != nil; sc = sc.outer {
		for _, least := range []visibility{hidden, fallback} {
			if e := sc.find(table, name.Name, least); e != nil {
				return e
			}
		}
		if index := sc.alias(name.Name); table == "" && index >= 0 {
			return b.useAlias(sc, index, from)
		}
	}
	if table == "" && name.Quote == ast.QuoteNone && (sameName(name.Name, "true") || sameName(name.Name, "false")) {
		return Raw(strings.ToUpper(name.Name))
	}
	written := name.Name
	if table != "" {
		written = table + "." + written
	}
	refuse("no such column: %s%s", written, from.hint(table, name))
	return nil
}

// hint ends the error for an unknown column.
func (sc *scope) hint(table string, name *ast.Ident) string {
	var tables, columns []string
	for ; sc != nil; sc = sc.outer {
		for _, it := range sc.items {
			if it.name != "" {
				tables = append(tables, it.name)
			}
			for _, f := range it.fields {
				if f.visibility != fallback && (table == "" || sameName(table, it.name)) && !slices.Contains(columns, f.name) {
					columns = append(columns, f.name)
				}
			}
		}
	}
	const mostListed = 30
	switch near := transport.Suggest(name.Name, columns); {
	case columns == nil && tables != nil:
		return "; the tables here are called " + strings.Join(tables, ", ")
	case near != "":
		return near
	case table == "" && name.Quote == ast.QuoteDouble:
		return "; text goes in single quotes: " + sitedb.QuoteText(name.Name)
	case columns != nil && len(columns) <= mostListed:
		return "; the columns are " + strings.Join(columns, ", ")
	}
	return "; hostd tables lists the columns"
}
