package pushdown

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sqlc-dev/meyer/ast"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/sqltext"
)

// This file turns SQLite expressions into PostgreSQL expressions that mean the
// same. Whatever it is not sure of, it declines, and SQLite does the work.

// Type is a family of PostgreSQL types that convert and compare alike.
type Type uint8

// The families.
const (
	Other Type = iota // read as text, and never compared by the server
	Integer
	Boolean
	Float4
	Float8
	Numeric
	Text // text or varchar, in UTF-8, where equal means the same bytes
	Padded
	Unordered // any other text, varchar or char
	Date
	Timestamp
	TimestampTZ
	UUID
	Bytes
)

// Column is a column of a PostgreSQL table.
type Column struct {
	Name    string
	Native  string // quoted
	Type    Type
	NotNull bool
}

// Constant is a value known before a statement runs. The zero Constant is one
// that cannot be translated.
type Constant struct {
	class class
	i     int64
	f     float64
	s     string
}

// maxExact bounds the numbers on which integers, decimals and floats agree.
const maxExact = 1 << 53

// IntConstant returns an INTEGER.
func IntConstant(n int64) Constant { return Constant{class: integer, i: n} }

// FloatConstant returns a REAL.
func FloatConstant(f float64) Constant {
	if math.Abs(f) >= maxExact {
		return Constant{}
	}
	return Constant{class: float, f: f}
}

// TextConstant returns a TEXT.
func TextConstant(s string) Constant {
	if !utf8.ValidString(s) || strings.Contains(s, "\x00") {
		return Constant{}
	}
	return Constant{class: text, s: s}
}

// class is the kind of value that SQLite sees.
type class uint8

const (
	unknown class = iota
	integer
	float
	decimal // an integer if it is whole, else a float
	text
)

// operand is a translated value.
type operand struct {
	sql      string
	class    class
	column   *Column   // if it is just that
	constant *Constant // likewise

	// For decimals: SQL that is positive when SQLite would see a float, and
	// whether the server computes exactly what SQLite would round.
	fraction string
	computed bool
	nullable []string // columns whose NULL makes it NULL
}

func columnOperand(c *Column) operand {
	o := operand{sql: c.Native, column: c}
	if !c.NotNull {
		o.nullable = []string{c.Native}
	}
	switch c.Type {
	case Integer:
		o.class = integer
	case Boolean:
		o.class, o.sql = integer, c.Native+"::int"
	case Float4:
		o.class, o.sql = float, c.Native+"::text::float8"
	case Float8:
		o.class = float
	case Numeric:
		o.class, o.fraction = decimal, "min_scale("+c.Native+")"
	case Text:
		o.class = text
	case Padded, Date, Timestamp, UUID:
		o.class, o.sql = text, c.Native+"::text"
	case TimestampTZ:
		o.class, o.sql = text, "("+c.Native+" AT TIME ZONE 'UTC')::text"
	}
	return o
}

func (k Constant) operand() operand {
	o := operand{class: k.class, constant: &k}
	switch k.class {
	case integer:
		o.sql = "(" + strconv.FormatInt(k.i, 10) + ")"
	case float:
		o.sql = "(" + strconv.FormatFloat(k.f, 'e', -1, 64) + ")::float8"
	case text:
		o.sql = quote(k.s)
	}
	return o
}

func quote(s string) string {
	return "E'" + strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(s) + "'"
}

// Compare translates `column op constant`, where op is =, <>, <, <=, > or >=. It
// returns "" if it cannot, as it does when affinity would convert the constant.
func Compare(c *Column, op string, k Constant) string {
	return compare(columnOperand(c), op, k.operand())
}

// Among translates `column IN (constants)`, or returns "".
func Among(c *Column, constants []Constant) string {
	list := make([]operand, len(constants))
	for i, k := range constants {
		list[i] = k.operand()
	}
	return among(columnOperand(c), list)
}

func among(x operand, list []operand) string {
	var left string
	rights := make([]string, len(list))
	for i, y := range list {
		l, _, r := sides(x, "=", y)
		if l == "" || y.constant == nil || i > 0 && l != left {
			return ""
		}
		left, rights[i] = l, r
	}
	if len(list) == 0 {
		return "false"
	}
	return "(" + left + " IN (" + strings.Join(rights, ", ") + "))"
}

var mirrored = map[string]string{"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}

func compare(x operand, op string, y operand) string {
	if x.constant != nil {
		x, op, y = y, mirrored[op], x
	}
	left, op, right := sides(x, op, y)
	if left == "" {
		return ""
	}
	return "(" + left + " " + op + " " + right + ")"
}

var canonicalUUID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// sides spells the two sides of a comparison, leaving a column bare where
// it can so that the server may use an index. left is "" if it cannot.
func sides(x operand, op string, y operand) (left, newOp, right string) {
	k := y.constant
	switch exact := []class{integer, decimal}; {
	case x.computed || y.computed:
	case x.class == text && y.class == text:
		return textSides(x, op, y)
	case x.class == float && y.class == float,
		slices.Contains(exact, x.class) && slices.Contains(exact, y.class),
		x.class == float && k != nil && k.class == integer && -maxExact < k.i && k.i < maxExact:
		return x.sql, op, y.sql
	case slices.Contains(exact, x.class) && k != nil && k.class == float:
		return x.sql, op, strings.TrimSuffix(y.sql, "::float8")
	}
	return "", "", ""
}

func textSides(x operand, op string, y operand) (left, newOp, right string) {
	if c, k := x.column, y.constant; c != nil && k != nil {
		isTime := c.Type == Timestamp || c.Type == TimestampTZ
		equality := op == "=" || op == "<>"
		switch {
		case c.Type == Text && equality,
			c.Type == UUID && canonicalUUID.MatchString(k.s),
			c.Type == Date && spelled(time.DateOnly, k.s),
			isTime && spelled(time.DateTime, k.s):
			return c.Native, op, y.sql
		case isTime && !equality && spelled(time.DateOnly, k.s):
			// As text, every moment of a day comes after its bare date.
			return c.Native, map[byte]string{'<': "<", '>': ">="}[op[0]], y.sql
		}
	}
	return bytewise(x), op, bytewise(y)
}

func bytewise(o operand) string { return "(" + o.sql + ` COLLATE "C")` }

func spelled(layout, s string) bool {
	t, err := time.Parse(layout, s)
	return err == nil && t.Year() > 0 && t.Format(layout) == s
}

// value translates an expression. The class is unknown if it cannot.
func (s *scope) value(e ast.Expr) operand {
	if c := s.resolve(e).column; c != nil {
		return columnOperand(c)
	}
	switch e := e.(type) {
	case *ast.Ident, *ast.QualifiedRef: // an alias
		return operand{}
	case *ast.ParenExpr:
		return s.value(e.X)
	case *ast.BindParam:
		return s.params[e.Number-1].operand()
	case *ast.Literal:
		if e.Kind == ast.LitString {
			return TextConstant(e.Value).operand()
		}
		return number(e.Raw).operand()
	case *ast.UnaryExpr:
		if literal, ok := e.X.(*ast.Literal); ok && e.Op == ast.OpMinus {
			return number("-" + literal.Raw).operand()
		}
	case *ast.CaseExpr:
		return s.choice(e)
	case *ast.BinaryExpr:
		if op := arithmeticOps[e.Op]; op != "" && s.mayFail {
			return arithmetic(s.value(e.X), op, s.value(e.Y))
		}
	}
	if c := s.condition(e); c != "" {
		return operand{sql: c + "::int", class: integer}
	}
	return operand{}
}

// SQLite and Go are sure to read the same float only from a short decimal.
var shortDecimal = regexp.MustCompile(`^-?[0-9]{1,9}\.[0-9]{1,6}$`)

func number(s string) Constant {
	if n, err := strconv.ParseInt(s, 10, 64); err == nil {
		return IntConstant(n)
	}
	if f, err := strconv.ParseFloat(s, 64); err == nil && shortDecimal.MatchString(s) {
		return FloatConstant(f)
	}
	return Constant{}
}

var arithmeticOps = map[ast.Operator]string{ast.OpAdd: "+", ast.OpSub: "-", ast.OpMul: "*", ast.OpDiv: "/", ast.OpMod: "%"}

// arithmetic may raise an overflow where SQLite would go on in floats.
func arithmetic(x operand, op string, y operand) operand {
	divides := op == "/" || op == "%"
	either := func(c class) bool { return x.class == c || y.class == c }
	o := operand{nullable: slices.Concat(x.nullable, y.nullable)}
	var cast string
	switch {
	case either(unknown) || either(text):
		return operand{}
	case either(float):
		if op == "%" || x.computed || y.computed {
			return operand{}
		}
		o.class, cast = float, "::float8"
	case either(decimal):
		simple := func(o operand) bool { return o.column != nil || o.constant != nil || o.computed }
		if divides || !simple(x) || !simple(y) {
			return operand{}
		}
		o.class, o.computed = decimal, true
		o.fraction = strings.Trim(x.fraction+"+"+y.fraction, "+")
	default:
		o.class, cast = integer, "::int8"
	}
	right := y.sql + cast
	if divides {
		right = "nullif(" + right + ", 0)"
	}
	o.sql = "(" + x.sql + cast + " " + op + " " + right + ")"
	return o
}

// choice translates a searched CASE whose results are numbers of one kind.
func (s *scope) choice(e *ast.CaseExpr) operand {
	if e.Operand != nil {
		return operand{}
	}
	sql, fraction := "(CASE", "(CASE"
	seen := map[class]bool{}
	add := func(lead string, result ast.Expr) {
		r := s.value(result)
		seen[r.class] = true
		if r.computed {
			seen[unknown] = true
		}
		if r.fraction == "" {
			r.fraction = "0"
		}
		sql += lead + r.sql
		fraction += lead + r.fraction
	}
	for _, when := range e.Whens {
		c := s.condition(when.When)
		if c == "" {
			return operand{}
		}
		add(" WHEN "+c+" THEN ", when.Then)
	}
	if e.Else != nil {
		add(" ELSE ", e.Else)
	}
	switch {
	case seen[unknown] || seen[text] || seen[float] && len(seen) > 1:
		return operand{}
	case seen[float]:
		return operand{sql: sql + " END)", class: float}
	case seen[decimal]:
		return operand{sql: sql + " END)", class: decimal, fraction: fraction + " END)"}
	}
	return operand{sql: sql + " END)", class: integer}
}

var comparisonOps = map[ast.Operator]string{ast.OpEq: "=", ast.OpNe: "<>", ast.OpLt: "<", ast.OpLe: "<=", ast.OpGt: ">", ast.OpGe: ">="}

// condition translates a test, or returns "".
func (s *scope) condition(e ast.Expr) string {
	switch e := e.(type) {
	case *ast.ParenExpr:
		return s.condition(e.X)
	case *ast.Ident, *ast.QualifiedRef:
		return compare(s.value(e), "<>", IntConstant(0).operand())
	case *ast.UnaryExpr:
		if e.Op == ast.OpNot {
			return negate(true, s.condition(e.X))
		}
	case *ast.BinaryExpr:
		if e.Op == ast.OpAnd || e.Op == ast.OpOr {
			return connect(s.condition(e.X), e.Op.String(), s.condition(e.Y))
		}
		if op := comparisonOps[e.Op]; op != "" {
			return s.comparison(e.X, op, e.Y)
		}
	case *ast.BetweenExpr:
		return negate(e.Not, connect(s.comparison(e.X, ">=", e.Lo), "AND", s.comparison(e.X, "<=", e.Hi)))
	case *ast.InExpr:
		if e.Select == nil && e.Table == nil {
			x := s.value(e.X)
			list := make([]operand, len(e.List))
			for i, item := range e.List {
				list[i] = withAffinity(s.value(item), x)
			}
			return negate(e.Not, among(x, list))
		}
	case *ast.NullCheckExpr:
		return negate(e.Test != ast.TestIsNull, s.isNull(e.X))
	case *ast.IsExpr:
		if null, ok := e.Y.(*ast.Literal); ok && null.Kind == ast.LitNull {
			return negate(e.Not != e.Distinct, s.isNull(e.X))
		}
	case *ast.LikeExpr:
		x, pattern := s.value(e.X), s.value(e.Y)
		if sqltext.Fold(e.Op.Name) == "like" && e.Escape == nil && x.class == text && pattern.class == text && pattern.constant != nil {
			// SQLite ignores the case of ASCII letters alone, as does the C locale.
			return negate(e.Not, fmt.Sprintf("(lower(%s) LIKE %s ESCAPE '')", bytewise(x), quote(sqltext.Fold(pattern.constant.s))))
		}
	}
	return ""
}

func (s *scope) comparison(left ast.Expr, op string, right ast.Expr) string {
	x, y := s.value(left), s.value(right)
	return compare(withAffinity(x, y), op, withAffinity(y, x))
}

// withAffinity converts a constant as SQLite does when it is compared with a column.
func withAffinity(o, other operand) operand {
	switch {
	case o.constant == nil || other.column == nil:
	case o.class == integer && other.class == text:
		return TextConstant(strconv.FormatInt(o.constant.i, 10)).operand()
	case o.class == text && other.class != text:
		return number(o.constant.s).operand()
	}
	return o
}

func (s *scope) isNull(e ast.Expr) string {
	if x := s.value(e); x.class != unknown {
		return "(" + x.sql + " IS NULL)"
	}
	return ""
}

func negate(not bool, condition string) string {
	if not && condition != "" {
		return "(NOT " + condition + ")"
	}
	return condition
}

func connect(x, op, y string) string {
	if x == "" || y == "" {
		return ""
	}
	return "(" + x + " " + op + " " + y + ")"
}
