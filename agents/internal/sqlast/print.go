package sqlast

import (
	"strconv"
	"strings"

	"github.com/sqlc-dev/meyer/token"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// Style overrides how parts of a tree are spelled. A function that is nil, or
// returns "", leaves the usual spelling.
type Style struct {
	Table  func(*Source) string
	Column func(*Expr) string
	Param  func(number int) string
}

// SQL prints s. The text does not depend on the aliases, spacing or letter case
// that the author chose, so equal subqueries of different queries are equal text.
func (s *Select) SQL(style Style) string {
	p := printer{Style: style}
	sources := 0
	s.Visit(Visitor{Source: func(*Source) { sources++ }})
	p.bare = sources == 1 && len(s.From) == 1
	p.statement(s, false)
	return p.String()
}

// SQL prints e, with each Column node as column spells it. The text may stand
// alone, but needs parentheses to be an operand.
func (e *Expr) SQL(column func(*Expr) string) string {
	p := printer{Style: Style{Column: column}}
	p.expr(e, 0)
	return p.String()
}

// Quote spells a name, in quotes only if it needs them.
func Quote(name string) string {
	plain := name != "" && token.Lookup(name) == token.ID && !sameName(name, "true") && !sameName(name, "false")
	for i, c := range []byte(name) {
		plain = plain && (c == '_' || 'a' <= c|0x20 && c|0x20 <= 'z' || i > 0 && '0' <= c && c <= '9')
	}
	if plain {
		return name
	}
	return sitedb.QuoteName(name)
}

type printer struct {
	strings.Builder
	Style
	bare    bool // there is one source, so columns need no prefix
	sources map[*Source]string
	ctes    map[*CTE]string
	taken   map[string]bool
}

func (p *printer) write(parts ...string) {
	for _, part := range parts {
		p.WriteString(part)
	}
}

// sourceName is unique in the statement, so no scope can shadow it.
func (p *printer) sourceName(s *Source) string {
	if name, ok := p.sources[s]; ok {
		return name
	}
	if p.sources == nil {
		p.sources, p.taken = map[*Source]string{}, map[string]bool{}
	}
	stem := "q"
	if s.Table != nil {
		stem = s.Table.Name
	}
	name := stem
	for n := 2; p.taken[sitedb.FoldName(name)]; n++ {
		name = stem + "_" + strconv.Itoa(n)
	}
	p.taken[sitedb.FoldName(name)] = true
	p.sources[s] = Quote(name)
	return p.sources[s]
}

func (p *printer) cteName(cte *CTE) string {
	if p.ctes == nil {
		p.ctes = map[*CTE]string{}
	}
	if p.ctes[cte] == "" {
		p.ctes[cte] = "_with" + strconv.Itoa(len(p.ctes)+1)
	}
	return p.ctes[cte]
}

// outputName is what an enclosing SELECT calls a result column. VALUES has no
// aliases, so all use the names that SQLite gives to its columns.
func (s *Select) outputName(index int) string {
	if s.Arms != nil {
		s = s.Arms[0]
	}
	if label := s.Outputs[index].label; label != "" {
		return label
	}
	return "column" + strconv.Itoa(index+1)
}

func (p *printer) statement(s *Select, named bool) {
	for i, cte := range s.With {
		p.write(separator(i, "WITH ", ", "), p.cteName(cte), " AS ")
		if cte.Materialized {
			p.write("MATERIALIZED ")
		}
		p.subquery(cte.Select, true)
	}
	if s.With != nil {
		p.write(" ")
	}
	for i, arm := range s.Arms {
		if i > 0 {
			p.write(" ", s.Operators[i-1], " ")
		}
		p.statement(arm, named && i == 0)
	}
	for i, row := range s.Values {
		p.write(separator(i, "VALUES (", ", ("))
		p.list(row)
		p.write(")")
	}
	if s.Simple() {
		p.core(s, named)
	}
	p.order(" ORDER BY ", s.OrderBy, true)
	p.optional(" LIMIT ", s.Limit)
	p.optional(" OFFSET ", s.Offset)
}

func separator(i int, first, later string) string {
	if i == 0 {
		return first
	}
	return later
}

func (p *printer) subquery(s *Select, named bool) {
	p.write("(")
	p.statement(s, named)
	p.write(")")
}

func (p *printer) core(s *Select, named bool) {
	p.write("SELECT ")
	if s.Distinct {
		p.write("DISTINCT ")
	}
	for i, output := range s.Outputs {
		p.write(separator(i, "", ", "))
		p.expr(output.Expr, 0)
		if named || output.label != "" {
			p.write(" AS ", s.outputName(i))
		}
	}
	for i, source := range s.From {
		p.write(separator(i, " FROM ", joinWords[source.Join]))
		p.source(source)
		p.conjunction(" ON ", source.On)
	}
	p.conjunction(" WHERE ", s.Where)
	for i, key := range s.GroupBy {
		p.write(separator(i, " GROUP BY ", ", "))
		p.expr(notOrdinal(key), 0)
	}
	p.optional(" HAVING ", s.Having)
}

var joinWords = [...]string{Inner: " JOIN ", Left: " LEFT JOIN ", Right: " RIGHT JOIN ", Full: " FULL JOIN "}

func (p *printer) source(s *Source) {
	var spelled string
	switch {
	case s.Table != nil:
		if p.Table != nil {
			spelled = p.Table(s)
		}
		if spelled == "" {
			spelled = Quote(s.Table.Name)
		}
		p.write(spelled)
	case s.CTE != nil:
		p.write(p.cteName(s.CTE))
	case s.Select != nil:
		p.subquery(s.Select, true)
	default:
		p.write(s.Function, "(")
		p.list(s.Args)
		p.write(")")
	}
	if !p.bare && p.sourceName(s) != spelled {
		p.write(" AS ", p.sourceName(s))
	}
}

// conjunction nests a long list in halves, to stay under SQLite's limit on depth.
func (p *printer) conjunction(lead string, terms []*Expr) {
	const longest = 64
	if len(terms) > longest {
		p.write(lead)
		p.conjunction("(", terms[:len(terms)/2])
		p.conjunction(") AND (", terms[len(terms)/2:])
		p.write(")")
		return
	}
	for i, term := range terms {
		p.write(separator(i, lead, " AND "))
		p.expr(term, precedenceNot)
	}
}

func (p *printer) order(lead string, terms []Order, ofResult bool) {
	for i, term := range terms {
		p.write(separator(i, lead, ", "))
		switch {
		case term.Expr == nil:
			p.write(strconv.Itoa(term.Output))
		case ofResult:
			p.expr(notOrdinal(term.Expr), 0)
		default:
			p.expr(term.Expr, 0)
		}
		if term.Collation != "" {
			p.write(" COLLATE ", Quote(term.Collation))
		}
		if term.Direction != "" {
			p.write(" ", term.Direction)
		}
	}
}

// notOrdinal keeps a constant that an alias stood for from being read as the number of a column.
func notOrdinal(e *Expr) *Expr {
	bare := e
	for bare.Op == Collate || bare.Op == Prefix {
		bare = bare.Args[0]
	}
	// SQLite's parser folds "x AND 0" and "x IN ()" to constants.
	if bare.Op == Literal || bare.Op == Infix && bare.Text == "AND" || bare.Op == In && len(bare.Args) == 1 && bare.Select == nil {
		return Apply("ifnull", e, Raw("NULL"))
	}
	return e
}

func (p *printer) optional(lead string, e *Expr) {
	if e != nil {
		p.write(lead)
		p.expr(e, 0)
	}
}

func (p *printer) list(list []*Expr) {
	for i, e := range list {
		p.write(separator(i, "", ", "))
		p.expr(e, 0)
	}
}

const (
	precedenceOr = iota + 1
	precedenceAnd
	precedenceNot
	precedenceCompare // all comparisons: one inside another always gets parentheses
	precedenceBits
	precedenceAdd
	precedenceMultiply
	precedenceConcat
	precedenceCollate
	precedenceSign
	precedenceAtom
)

func (e *Expr) precedence() int {
	switch e.Op {
	case Between, In:
		return precedenceCompare
	case Collate:
		return precedenceCollate
	case Prefix:
		if e.Text == "NOT" {
			return precedenceNot
		}
		return precedenceSign
	case Infix:
		switch e.Text {
		case "OR":
			return precedenceOr
		case "AND":
			return precedenceAnd
		case "&", "|", "<<", ">>":
			return precedenceBits
		case "+", "-":
			return precedenceAdd
		case "*", "/", "%":
			return precedenceMultiply
		case "||", "->", "->>":
			return precedenceConcat
		}
		return precedenceCompare
	}
	return precedenceAtom
}

// expr prints e, in parentheses if it binds less tightly than least.
func (p *printer) expr(e *Expr, least int) {
	own := e.precedence()
	if own < least {
		p.write("(")
		defer p.write(")")
	}
	switch e.Op {
	case Literal:
		p.write(e.Text)
	case Param:
		p.param(e.Index)
	case Column:
		p.column(e)
	case Prefix:
		p.write(e.Text)
		if own == precedenceNot {
			p.write(" ")
		}
		p.expr(e.Args[0], own+1)
	case Infix, Between, In:
		p.operation(e, own)
	case Case:
		p.choice(e.Args)
	case Cast:
		p.optional("CAST(", e.Args[0])
		p.write(" AS ", e.Text, ")")
	case Collate:
		p.expr(e.Args[0], own)
		p.write(" COLLATE ", Quote(e.Text))
	case Func:
		p.call(e)
	case Exists:
		p.write("EXISTS ")
		p.subquery(e.Select, false)
	case Subquery:
		p.subquery(e.Select, false)
	case Vector:
		p.write("(")
		p.list(e.Args)
		p.write(")")
	}
}

func (p *printer) param(number int) {
	switch {
	case p.Param != nil:
		p.write(p.Param(number))
	case number == NowParam:
		p.write("'now'")
	default:
		p.write("?", strconv.Itoa(number))
	}
}

func (p *printer) column(e *Expr) {
	if p.Column != nil {
		if spelled := p.Column(e); spelled != "" {
			p.write(spelled)
			return
		}
	}
	if !p.bare {
		p.write(p.sourceName(e.Source), ".")
	}
	if body := e.Source.Body(); body != nil {
		p.write(body.outputName(e.Index))
	} else {
		p.write(Quote(e.Name()))
	}
}

func (p *printer) operation(e *Expr, own int) {
	left := own
	if own == precedenceCompare {
		left++
	}
	p.expr(e.Args[0], left)
	p.write(" ", e.Text, " ")
	switch {
	case e.Select != nil:
		p.subquery(e.Select, false)
	case e.Op == In:
		p.write("(")
		p.list(e.Args[1:])
		p.write(")")
	default:
		p.expr(e.Args[1], own+1)
		if len(e.Args) == 3 {
			if e.Op == Between {
				p.write(" AND ")
			} else {
				p.write(" ESCAPE ")
			}
			p.expr(e.Args[2], own+1)
		}
	}
}

func (p *printer) choice(args []*Expr) {
	p.write("CASE")
	if len(args)%2 == 0 {
		p.optional(" ", args[0])
		args = args[1:]
	}
	for ; len(args) > 1; args = args[2:] {
		p.optional(" WHEN ", args[0])
		p.optional(" THEN ", args[1])
	}
	if otherwise := args[0]; otherwise.Op != Literal || otherwise.Text != "NULL" {
		p.optional(" ELSE ", otherwise)
	}
	p.write(" END")
}

func (p *printer) call(e *Expr) {
	p.write(Quote(e.Text), "(")
	if e.Call.Distinct {
		p.write("DISTINCT ")
	}
	if e.Text == "count" && len(e.Args) == 0 {
		p.write("*")
	}
	p.list(e.Args)
	p.order(" ORDER BY ", e.Call.OrderBy, false)
	p.write(")")
	if e.Call.Filter != nil {
		p.optional(" FILTER (WHERE ", e.Call.Filter)
		p.write(")")
	}
	if w := e.Call.Over; w != nil {
		p.write(" OVER (")
		if w.Partition != nil {
			p.write("PARTITION BY ")
			p.list(w.Partition)
		}
		p.order(separator(len(w.Partition), "ORDER BY ", " ORDER BY "), w.OrderBy, false)
		if w.Unit != "" {
			p.write(" ", w.Unit, " BETWEEN")
			p.optional(" ", w.Start.Offset)
			p.write(" ", w.Start.Text, " AND")
			p.optional(" ", w.End.Offset)
			p.write(" ", w.End.Text)
		}
		if w.Exclude != "" {
			p.write(" EXCLUDE ", w.Exclude)
		}
		p.write(")")
	}
}
