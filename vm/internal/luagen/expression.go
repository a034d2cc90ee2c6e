package luagen

import (
	"fmt"
	"strings"
)

// expand replaces each placeholder in one of the templates with an expression of its kind.
func (g *generator) expand(templates ...string) string {
	var b strings.Builder
	g.nesting++
	for _, c := range g.pick(templates...) {
		switch k := strings.IndexRune("NSATO", c); {
		case k >= 0:
			b.WriteString(g.expression(kind(k)))
		case c == 'C':
			b.WriteString(g.condition())
		case c == 'L':
			b.WriteString(g.list())
		case c == 'M':
			b.WriteString(g.multiple())
		default:
			b.WriteRune(c)
		}
	}
	g.nesting--
	return b.String()
}

func (g *generator) deepEnough() bool { return g.IntN(4) < g.nesting+1 }

func (g *generator) expression(k kind) string {
	if g.deepEnough() {
		return g.leaf(k)
	}
	if v := g.variable(k); k != text && g.oneIn(12) {
		return fmt.Sprintf("(function() %s = %s return %s end)()", v, g.leaf(k), g.leaf(k))
	}
	switch k {
	case number:
		return g.expand("N + N", "N - N", "N * N", "(N + N)", "(N) / 4", "(N) % 7", "(N) % -3", "(N) ^ 2", "2 ^ int(N)", "(- N)",
			"#(S)", "(show(N))", "(C and N or N)", `("10" + N)`, "select('#', L)", "math.max(int(N), 3)", "(O).anything")
	case text:
		return g.expand("S .. S", "S .. int(N) .. S", "(S):upper()", "(S):sub(int(N) % 5, -2)", "type((A))", "(C and S or S)", "(show(S))")
	case table:
		return g.expand("{L}", "{x = A, y = A}", "{A, A; x = A, L}", "{[2] = A, y = A}", "{x = A, M}", "(C and T or T)")
	case object:
		return g.expand("(O + (N))", "((N) - O)", "(O * O)", "(O / 2)", "(2 % O)", "(O ^ (S))", "(O .. S)", "(S .. S .. O)", "(- O)", "box(int(N))")
	}
	return g.expand("N", "S", "T", "O", "C", "C", "(A and A)", "(A or A)", "(A and A or A)", "(A or A and A)", "(M)", g.field())
}

func (g *generator) leaf(k kind) string {
	if !g.oneIn(3) {
		return g.variable(k)
	}
	switch k {
	case number:
		return g.pick("0", "1", "2", "3", "10", "0.5", "255", "1e3", "0x10", "(-1)")
	case text:
		return g.pick(`""`, `"a"`, `'xy'`, `"12"`, `[[long]]`, `"\65\t"`)
	case table:
		return g.pick("{}", "{1, 2}", "{x = 1}")
	case object:
		return "box(2)"
	}
	return g.pick("nil", "true", "false", g.leaf(number), g.leaf(text))
}

func (g *generator) condition() string {
	if g.deepEnough() {
		return g.leaf(anything)
	}
	op := g.pick("<", "<=", ">", ">=", "==", "~=")
	return g.expand("(N "+op+" N)", "(N "+op+" 2)", "(3 "+op+" N)", "(S "+op+" S)", "(O "+op+" O)", "((A) == (A))", "((A) ~= nil)",
		"not (C)", "not not (A)", "(C and C)", "(C or C)", "(C and C or C)")
}

func (g *generator) field() string {
	return g.variable(table) + g.pick(".x", ".y", "[1]", "[2]", "[int("+g.variable(number)+") % 3]", "["+g.variable(text)+"]")
}

func (g *generator) list() string {
	if g.deepEnough() {
		return g.leaf(anything)
	}
	return g.expand("A", "A, A", "A, A, A", "M", "A, M", "M, A")
}

// multiple is an expression that may have any number of values.
func (g *generator) multiple() string {
	switch f := g.variable(function); {
	case g.vararg && g.oneIn(3):
		return "..."
	case f != "" && g.oneIn(2):
		return g.expand(f + "(L)")
	}
	return g.expand("pass()", "pass(L)", "show(L)", "unpack(T, 1, 2)", "select(2, A, L)", "(O)(L)", "(O):call(L)", "pcall(pass, L)")
}

// libraryCall is a function of the string library and its arguments.
func (g *generator) libraryCall() string {
	subject := `"` + g.several(12, "a", "a", "b", "ab", "A", "1", "42", " ", "(", ")", ".", "-", "%", "]", `\n`) + `"`
	start := g.pick("", "", ", 2", ", -3", ", 0")
	switch g.IntN(7) {
	case 0:
		return fmt.Sprintf("string.find, %s, %s%s", subject, g.pattern(), start)
	case 1:
		return fmt.Sprintf("string.match, %s, %s%s", subject, g.pattern(), start)
	case 2:
		return fmt.Sprintf("function() for a, b in (%s):gmatch(%s) do show(a, b) end end", subject, g.pattern())
	case 3, 4:
		replacement := g.pick(`"<%0>"`, `"%1%1"`, `"%%"`, `""`, `{a = "A", b = false, [1] = 2}`, "show", "function() end")
		return fmt.Sprintf("string.gsub, %s, %s, %s%s", subject, g.pattern(), replacement, g.pick("", "", ", 2"))
	}
	return "string.format, " + g.format()
}

func (g *generator) several(most int, choices ...string) string {
	var b strings.Builder
	for range g.IntN(most + 1) {
		b.WriteString(g.pick(choices...))
	}
	return b.String()
}

func (g *generator) pattern() string {
	item := func() string {
		return g.pick("a", "b", ".", ".", "%a", "%d", "%s", "%w", "%p", "%l", "%u", "%x", "%c", "%S", "%W", "%.", "%%", "%]",
			"[ab]", "[^a]", "[%d.]", "[a-b1-4]", "[]%-]", "[^%s%p]") + g.pick("", "", "*", "+", "-", "?")
	}
	pattern := g.pick("", "", "", "^")
	for range 1 + g.IntN(3) {
		pattern += g.pick(item(), item(), item(), item(), "("+item()+")", "("+item()+"("+item()+"))", "("+item()+")%1", "()", "%b()", "%f[%w]")
	}
	if g.dialect == Lua51 && g.oneIn(20) {
		pattern += g.pick("%", "[a", "(", ")", "%b(", "%f", "%9")
	}
	return `"` + pattern + g.pick("", "", "", "$") + `"`
}

func (g *generator) format() string {
	width := g.pick("", "", "1", "6", "12") + g.pick("", "", ".", ".0", ".2", ".10")
	verb, flags, arguments := "s", g.pick("", "-"), []string{`"text"`, `""`, "12.5", `"\195\169t\195\169"`}
	switch g.IntN(5) {
	case 0:
		verb, flags, arguments = g.pick("d", "i"), g.several(2, "-", "+", " ", "0"), []string{"0", "42", "-7", "3.9", `"15"`, "2^31 - 1"}
	case 1:
		verb, flags, arguments = g.pick("x", "X", "o", "u"), g.several(2, "-", "0", "#"), []string{"0", "8", "255", "2^31 - 1"}
	case 2, 3:
		verb, flags = g.pick("e", "E", "f", "g", "G"), g.several(2, "-", "+", " ", "0", "#")
		arguments = []string{"0", "1", "-1.7", "1/3", "100000", "1234567.8", "1e-5", "0.0001", "1e20", "1/0", "-1/0"}
	}
	if g.dialect == LuaJIT {
		flags = strings.ReplaceAll(flags, "#", "")
	}
	return fmt.Sprintf(`"[%%%s%s%s]", %s`, flags, width, verb, g.pick(arguments...))
}
