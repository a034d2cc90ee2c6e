package tabular

import (
	"fmt"
	"regexp"
	"strings"
)

// Column is a column of a file, with what its cells showed.
type Column struct {
	Name string
	Kind Kind // Null if every cell is empty

	// EmptyIsNull says that the file has no way to tell NULL from empty text.
	EmptyIsNull bool

	index  int // in a record
	filled int64

	numbers     [2]reading // by decimal mark
	twoNumbers  example    // a cell whose number depends on the mark
	notDates    [2]bool    // by order
	respelled   example    // a date that is not in ISO 8601
	twoDates    example    // a cell whose date depends on the order
	recent      recentDates
	style       int
	order       int
	dates       bool
	numberCount int64 // of the first cells
}

// example is the first cell of some sort.
type example struct {
	line int
	cell string
}

func (e *example) note(line int, cell string) {
	if e.line == 0 {
		*e = example{line, strings.Clone(cell)}
	}
}

func (e example) found() bool { return e.line > 0 }

// reading is what a column holds if its numbers are written one way.
type reading struct {
	misfit                  example
	fractions, huge, spaced bool
}

func (r *reading) add(n number, line int, cell string) {
	switch n.kind {
	case Null:
		r.misfit.note(line, cell)
	case Real:
		r.fractions = true
	default:
		r.huge = r.huge || !FitsFloat(n.integer)
	}
	r.spaced = r.spaced || n.spaced
}

func (r *reading) fits() bool { return !r.misfit.found() && (r.fractions || !r.spaced) }

// quantity matches what a reader would take for a number, though it stays text.
var quantity = regexp.MustCompile(`^-?(\p{Sc} ?-?[\d.,]+|[\d.,]+ ?[\p{Sc}%]|[\d.,]+ \pL{1,3}|[０-９．，－]+|\d+\.\d+)$`)

// census is how many cells are still read as numbers after one that is not.
const census = 1000

func (c *Column) observe(cell string, literal, json bool, line int) {
	if cell = trim(cell); cell == "" && !literal {
		return
	}
	c.filled++
	point, comma := &c.numbers[pointDecimal], &c.numbers[commaDecimal]
	if c.filled <= census || !point.misfit.found() || !comma.misfit.found() {
		var p, q number
		switch {
		case literal:
		case json:
			p = readJSONNumber(cell)
		default:
			if p = readPlain(cell); p.kind == Null {
				p = readNumber(cell, pointDecimal)
			} else if p.kind == Integer {
				q = p
				break
			}
			if !comma.misfit.found() {
				q = readNumber(cell, commaDecimal)
			}
		}
		point.add(p, line, cell)
		comma.add(q, line, cell)
		if p.kind != Null && q.kind != Null && p.kind != q.kind {
			c.twoNumbers.note(line, cell)
		}
		if c.filled <= census && (p.kind != Null || q.kind != Null || quantity.MatchString(cell)) {
			c.numberCount++
		}
	}
	if json || c.notDates == [2]bool{true, true} || isISO(cell) {
		return
	}
	d := c.recent.parse(cell)
	c.respelled.note(line, cell)
	c.notDates = [2]bool{c.notDates[0] || d[0] == "", c.notDates[1] || d[1] == ""}
	if d[0] != d[1] {
		c.twoDates.note(line, cell)
	}
}

func trim(s string) string {
	if s != "" && s[0]-'!' < 0x5e && s[len(s)-1]-'!' < 0x5e {
		return s
	}
	return strings.TrimSpace(s)
}

func readJSONNumber(s string) number {
	if i := strings.IndexAny(s, "eE"); i >= 0 && !strings.Contains(s, ".") {
		s = s[:i] + ".0" + s[i:]
	}
	return readPlain(s)
}

// conventions are what a file's unambiguous columns say about the others.
type conventions struct {
	styles, orders [2]bool
}

func (f *File) conventions() (seen conventions) {
	for _, c := range f.Columns {
		for i := range 2 {
			seen.styles[i] = seen.styles[i] || c.numbers[i].fits() && c.numbers[i].fractions && !c.numbers[1-i].fits()
			seen.orders[i] = seen.orders[i] || !c.notDates[i] && c.notDates[1-i]
		}
	}
	return seen
}

// Settle decides how to read a column. With asText, its numbers stay as they are written.
func (f *File) Settle(c *Column, asText bool) error {
	c.Kind = Text
	if c.filled == 0 {
		c.Kind = Null
		return nil
	}
	seen := f.conventions()
	if !asText {
		if err := f.settleNumbers(c, seen); err != nil || c.Kind != Text {
			return err
		}
	}
	return f.settleDates(c, seen)
}

func (f *File) settleNumbers(c *Column, seen conventions) error {
	point, comma := c.numbers[pointDecimal], c.numbers[commaDecimal]
	commaFile := seen.styles == [2]bool{commaDecimal: true}
	ambiguous := func(e example, question string) error {
		return fmt.Errorf(`line %d: column %s has %q: %s Say which mark is the decimal one: --decimal . or --decimal ,`, e.line, c.Name, e.cell, question)
	}
	switch {
	case f.options.Decimal == ",":
		c.style = commaDecimal
	case f.options.Decimal == "." || f.json:
	case !point.fits() && comma.fits() && comma.fractions && f.delimiter == ',':
		return ambiguous(point.misfit, "a fraction, or a list?")
	case !point.fits() && comma.fits() && (comma.fractions || commaFile):
		c.style = commaDecimal
	case !point.fits() && point.misfit.line < comma.misfit.line && commaFile:
		c.style = commaDecimal // for the sake of the message
	case !point.fits() || !comma.fits() || !c.twoNumbers.found() || seen.styles == [2]bool{pointDecimal: true}:
	case commaFile && f.delimiter != ',':
		c.style = commaDecimal
	case f.delimiter == ';' || strings.Contains(c.twoNumbers.cell, ","):
		return ambiguous(c.twoNumbers, "a fraction, or thousands?")
	}
	if f.json {
		c.style = pointDecimal
	}
	switch r := c.numbers[c.style]; {
	case !r.fits():
		if looked := min(c.filled, census); r.misfit.found() && c.numberCount*2 > looked {
			f.note("column %s is text, because line %d has %.40q", c.Name, r.misfit.line, r.misfit.cell)
		}
	case !r.fractions:
		c.Kind = Integer
	case r.huge:
		c.Kind = Numeric
	default:
		c.Kind = Real
	}
	return nil
}

func (f *File) settleDates(c *Column, seen conventions) error {
	if !c.respelled.found() || c.notDates == [2]bool{true, true} || f.options.Dates == "text" {
		return nil
	}
	switch {
	case f.options.Dates == "mdy":
		c.order = monthFirst
	case f.options.Dates == "dmy":
	case c.notDates[dayFirst]:
		c.order = monthFirst
	case c.notDates[monthFirst] || !c.twoDates.found() || seen.orders == [2]bool{dayFirst: true}:
	case seen.orders == [2]bool{monthFirst: true}:
		c.order = monthFirst
	default:
		return fmt.Errorf("line %d: column %s has %q: which is the day? Say --dates dmy or --dates mdy, or --dates text to keep them as they are",
			c.twoDates.line, c.Name, c.twoDates.cell)
	}
	c.dates = true
	if d, _ := parseDate(c.respelled.cell); d[c.order] != "" {
		f.note("column %s: dates such as %s are stored as %s; --dates text keeps them as they are", c.Name, c.respelled.cell, d[c.order])
	}
	return nil
}

// Number reads one cell of a Text column as a number, if it is exactly one.
func (c *Column) Number(text string) (Cell, bool) {
	n := readNumber(trim(text), c.style)
	return n.cell(), n.kind != Null
}

// convert fills in to, which is Null. Returning a Cell would double the cost.
func (c *Column) convert(to *Cell, cell string, literal, json bool) error {
	if c.Kind == Text && !c.dates || literal {
		if cell != "" || literal {
			to.Kind, to.Text = Text, cell
		}
		return nil
	}
	if cell = trim(cell); cell == "" {
		return nil
	}
	var n number
	switch {
	case c.dates:
		if to.Kind, to.Text = Text, c.recent.parse(cell)[c.order]; to.Text == "" {
			return fmt.Errorf("column %s: %q is not a date in the order that --dates gives", c.Name, cell)
		}
		return nil
	case json:
		n = readJSONNumber(cell)
	case c.style == pointDecimal:
		n = readPlain(cell)
	}
	if n.kind == Null {
		n = readNumber(cell, c.style)
	}
	to.Kind, to.Int, to.Float = n.kind, n.integer, n.real
	return nil
}
