package vm

import (
	"errors"
	"strings"

	"github.com/sojourn-agents/sojourn/vm/internal/pattern"
)

// patterns is a machine's one search in progress, and the patterns it used last.
type patterns struct {
	pattern.Matcher
	recent [16][4]*pattern.Pattern // by hash, newest first
}

func (m *Machine) pattern(source Value, anchors bool) (*pattern.Pattern, error) {
	const largestKept = 16 << 10
	if m.patterns == nil {
		m.patterns = new(patterns)
	}
	text, kept := source.text(), &m.patterns.recent[source.n%uint64(len(m.patterns.recent))]
	for _, p := range kept {
		if p != nil && p.Source == text && p.Anchored == (anchors && strings.HasPrefix(text, "^")) {
			return p, nil
		}
	}
	size := pattern.Footprint(text)
	if err := m.reserve(size); err != nil {
		return nil, err
	}
	m.fuel -= 4 * len(text)
	p := pattern.Compile(text, anchors)
	if size <= largestKept {
		copy(kept[1:], kept[:])
		kept[0] = p
	}
	return p, nil
}

// search looks for p while there is fuel. Progress is that of a search that paused, or nil.
func (m *Machine) search(p *pattern.Pattern, subject string, from int, progress Value) (pattern.Outcome, error) {
	const stepsPerFuel, leastFuel = 2, 100
	matcher := &m.patterns.Matcher
	matcher.Reset(p, subject, from)
	if progress.isString() {
		if err := matcher.Continue([]byte(progress.text())); err != nil {
			return pattern.Failed, err
		}
	}
	budget := stepsPerFuel * min(max(m.fuel, leastFuel+len(p.Source)), 1<<30)
	matcher.Budget = budget
	outcome, err := matcher.Run()
	m.fuel -= 1 + (budget-matcher.Budget)/stepsPerFuel
	return outcome, err
}

func (m *Machine) progress() Value { return adopt(m.patterns.Progress()) }

// resumed returns an argument that only a function that paused has.
func (c *Call) resumed(i int) Value {
	if c.reentered {
		return c.Arg(i)
	}
	return Nil
}

var errUnfinished = errors.New("unfinished capture")

// captures puts count captures of the match in spare slots, after some that it leaves empty.
func (c *Call) captures(skip, count int, subject string) ([]Value, error) {
	results := c.spare(skip + count)
	for n := range count {
		text, place := c.m.patterns.Capture(n)
		if place > 0 {
			results[skip+n] = integer(place)
		} else if place == pattern.Unfinished {
			return nil, errUnfinished
		} else if err := c.m.reserve(len(text)); err != nil {
			return nil, err
		} else {
			results[skip+n] = excerpt(text, subject)
		}
	}
	return results, nil
}

// giveCaptures returns the captures, or the whole match if there are none.
func (c *Call) giveCaptures(p *pattern.Pattern, subject string) error {
	results, err := c.captures(0, max(1, p.Captures()), subject)
	if err != nil {
		return err
	}
	return c.give(results...)
}

func (c *Call) subjectAndPattern() (subject string, source Value, err error) {
	if subject, err = c.String(1); err != nil {
		return "", Nil, err
	}
	if source = c.Arg(2); source.isString() {
		return subject, source, nil
	}
	text, err := c.String(2)
	return subject, String(text), err
}

func stringFind(c *Call) error  { return c.findOrMatch(true) }
func stringMatch(c *Call) error { return c.findOrMatch(false) }

func (c *Call) findOrMatch(find bool) error {
	subject, source, err := c.subjectAndPattern()
	if err != nil {
		return err
	}
	from, err := c.integerOr(3, 1)
	if err != nil {
		return err
	}
	from = min(max(0, fromEnd(from, len(subject))-1), len(subject))
	if source := source.text(); find && (c.Arg(4).Truthy() || pattern.IsPlain(source)) {
		at := strings.Index(subject[from:], source)
		if at < 0 {
			c.Spend((len(subject) - from + len(source)) / bytesPerFuel)
			return c.giveOne(Nil)
		}
		c.Spend((at + len(source)) / bytesPerFuel)
		return c.give(integer(from+at+1), integer(from+at+len(source)))
	}
	p, err := c.m.pattern(source, true)
	if err != nil {
		return err
	}
	switch outcome, err := c.m.search(p, subject, from, c.resumed(5)); {
	case err != nil:
		return err
	case outcome == pattern.Paused:
		return c.pause(c.Arg(1), c.Arg(2), c.Arg(3), Nil, c.m.progress())
	case outcome == pattern.Failed:
		return c.giveOne(Nil)
	case !find:
		return c.giveCaptures(p, subject)
	}
	results, err := c.captures(2, p.Captures(), subject)
	if err != nil {
		return err
	}
	results[0], results[1] = integer(c.m.patterns.Start+1), integer(c.m.patterns.End)
	return c.give(results...)
}

// The upvalues of gmatch's iterator.
const (
	gmatchSubject = iota + 1
	gmatchPattern
	gmatchFrom
)

func stringGmatch(c *Call) error {
	subject, source, err := c.subjectAndPattern()
	if err != nil {
		return err
	}
	return c.giveOne(c.Closure("string.gmatch.next", String(subject), source, integer(0)))
}

func gmatchNext(c *Call) error {
	subject, _ := c.Upvalue(gmatchSubject).AsString()
	source := c.Upvalue(gmatchPattern)
	from, _ := c.Upvalue(gmatchFrom).whole()
	if from < 0 || from > len(subject) || !source.isString() {
		return nil
	}
	p, err := c.m.pattern(source, false)
	if err != nil {
		return err
	}
	switch outcome, err := c.m.search(p, subject, from, c.resumed(1)); {
	case err != nil || outcome == pattern.Failed:
		return err
	case outcome == pattern.Paused:
		return c.pause(c.m.progress())
	}
	c.SetUpvalue(gmatchFrom, integer(c.m.patterns.resumption()))
	return c.giveCaptures(p, subject)
}

// resumption is where the next search begins: an empty match must not be found twice.
func (p *patterns) resumption() int { return max(p.End, p.Start+1) }
