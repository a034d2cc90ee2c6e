package pattern

import (
	"errors"
	"strings"
)

// Outcome is how a Run ended.
type Outcome uint8

// The outcomes.
const (
	Failed Outcome = iota
	Matched
	Paused
)

// Matcher is a search in progress. Reuse it to avoid allocation.
type Matcher struct {
	// Budget is the work that Run may still do, in bytes looked at and choices tried.
	Budget int
	// Start and End delimit the match.
	Start, End int

	pattern  *Pattern
	subject  string
	item     int // with End, where a paused search goes on
	choices  []choice
	captures [maxCaptures]struct{ start, end int }
}

// A choice is a repetition that can still match another way. There is at most one for each
// item, and captures need no undoing, because a pattern has no alternatives.
type choice struct{ item, at, least int }

// Reset begins a search of subject at the offset from.
func (m *Matcher) Reset(p *Pattern, subject string, from int) {
	m.pattern, m.subject = p, subject
	m.Start, m.End, m.item, m.choices = from, from, 0, m.choices[:0]
}

// Unfinished is the place of a capture that lacks its closing bracket.
const Unfinished = -1

// Capture returns capture n, from 0. For a position capture, place is that position, from 1.
// The whole match stands in for the first capture of a pattern that has none.
func (m *Matcher) Capture(n int) (text string, place int) {
	if m.pattern.captures == 0 {
		return m.subject[m.Start:m.End], 0
	}
	c := m.captures[n]
	if m.pattern.isPlace&(1<<n) != 0 {
		return "", c.start + 1
	}
	if m.pattern.unfinished&(1<<n) != 0 {
		return "", Unfinished
	}
	// Only a forged Progress can put the ends out of order or out of range.
	end := min(c.end, len(m.subject))
	return m.subject[min(c.start, end):end], 0
}

// Run searches until it has an answer or has used up the budget.
func (m *Matcher) Run() (Outcome, error) {
	items, s := m.pattern.items, m.subject
	n, at := m.item, m.End
	for ; m.Budget > 0; m.Budget-- {
		if n == 0 && !m.pattern.Anchored && m.pattern.first != nil {
			at = m.skip(at)
			m.Start = at
		}
		if n == len(items) {
			m.Start, m.End = min(m.Start, at), at
			return Matched, nil
		}
		it, ok := &items[n], true
		switch it.kind {
		case literal:
			ok = strings.HasPrefix(s[at:], it.text)
			at += len(it.text)
			m.Budget -= len(it.text) >> 4
		case one:
			ok = at < len(s) && it.set[s[at]]
			at++
		case optional:
			if at < len(s) && it.set[s[at]] {
				m.choices = append(m.choices, choice{n, at + 1, at})
				at++
			}
		case greedy:
			from, members := at, it.set
			for at < len(s) && members[s[at]] {
				at++
			}
			m.Budget -= (at - from) >> 2
			least := from + int(it.least)
			if ok = at >= least; at > least && !it.final {
				m.choices = append(m.choices, choice{n, at, least})
			}
		case lazy:
			m.choices = append(m.choices, choice{item: n, at: at})
		case open, position:
			m.captures[it.capture].start = at
		case shut:
			m.captures[it.capture].end = at
		case repeat:
			text, place := m.Capture(int(it.capture))
			ok = place == 0 && strings.HasPrefix(s[at:], text)
			at += len(text)
			m.Budget -= len(text) >> 4
		case balanced:
			at, ok = m.balance(at, it.text[0], it.text[1])
		case frontier:
			ok = !it.set[byteAt(s, at-1)] && it.set[byteAt(s, at)]
		case atEnd:
			ok = at == len(s)
		case malformed:
			return Failed, errors.New(it.text)
		}
		if ok {
			n++
		} else if n, at, ok = m.backtrack(); !ok {
			return Failed, nil
		}
	}
	m.item, m.End = n, at
	return Paused, nil
}

// skip passes over the places where no match can begin.
func (m *Matcher) skip(from int) int {
	s, first, at := m.subject, m.pattern.first, from
	if first.kind != literal {
		for at < len(s) && !first.set[s[at]] {
			at++
		}
	} else if i := strings.IndexByte(s[at:], first.text[0]); i >= 0 {
		at += i
	} else {
		at = len(s)
	}
	m.Budget -= (at - from) >> 3
	return at
}

// backtrack takes the newest choice another way, or else moves the start of the match.
func (m *Matcher) backtrack() (item, at int, ok bool) {
	for last := len(m.choices) - 1; last >= 0; last-- {
		c := &m.choices[last]
		if it := &m.pattern.items[c.item]; it.kind == lazy {
			if c.at < len(m.subject) && it.set[m.subject[c.at]] {
				c.at++
				return c.item + 1, c.at, true
			}
		} else if c.at > c.least {
			c.at--
			return c.item + 1, c.at, true
		}
		m.choices = m.choices[:last]
	}
	m.Start++
	return 0, m.Start, !m.pattern.Anchored && m.Start <= len(m.subject)
}

func (m *Matcher) balance(from int, opener, closer byte) (end int, ok bool) {
	s := m.subject
	if from == len(s) || s[from] != opener {
		return 0, false
	}
	depth := 1
	for end = from + 1; end < len(s) && depth > 0; end++ {
		switch s[end] {
		case closer:
			depth--
		case opener:
			depth++
		}
	}
	m.Budget -= (end - from) >> 2
	return end, depth == 0
}

func byteAt(s string, i int) byte {
	if i < 0 || i >= len(s) {
		return 0
	}
	return s[i]
}
