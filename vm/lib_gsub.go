package vm

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sojourn-agents/sojourn/vm/internal/pattern"
)

// A substitution is a gsub in progress. When it must stop, for a callback or for want of fuel,
// its state becomes further arguments, in the order of save.
type substitution struct {
	*Call
	subject string
	pattern *pattern.Pattern
	with    Value
	most    int

	pieces  *Table // the result so far, up to text
	settled int    // the pieces that are not worth joining again
	text    []byte
	count   int
	copied  int // how much of the subject the result covers
	from    int // where the next search begins
	end     int // of the match that awaits its replacement, which begins at copied; else -1
}

const gsubState = 10

// save writes the state over the arguments, of which the subject and the pattern stay.
func (s *substitution) save() {
	state := (*[gsubState]Value)(s.m.thread.stack[s.slot+1:])
	state[2], state[3], state[4] = s.with, integer(s.most), s.pieces.Value()
	state[5], state[6], state[7] = integer(s.settled), integer(s.count), integer(s.copied)
	state[8], state[9] = integer(s.from), integer(s.end)
}

func (s *substitution) restore() error {
	if s.args <= gsubState {
		return errBadCode
	}
	state := (*[gsubState]Value)(s.Args())
	s.pieces, _ = state[4].AsTable()
	s.settled, s.count, s.copied = int(state[5].float()), int(state[6].float()), int(state[7].float())
	s.from, s.end = int(state[8].float()), int(state[9].float())
	if s.pieces == nil || min(s.settled, s.copied) < 0 || s.settled > s.pieces.Len() || s.from < s.copied ||
		max(s.copied, s.end) > len(s.subject) || s.end >= 0 && (s.end < s.copied || s.from < s.end) {
		return errBadCode
	}
	return nil
}

func stringGsub(c *Call) error {
	subject, source, err := c.subjectAndPattern()
	if err != nil {
		return err
	}
	s := substitution{Call: c, subject: subject, with: c.Arg(3), end: -1}
	if s.with.isNumber() {
		s.with = String(s.with.String())
	} else if !s.with.isString() && !s.with.isTable() && !s.with.IsFunction() {
		return c.badArgument(3, "string/function/table expected")
	}
	if s.most, err = c.integerOr(4, len(subject)+1); err != nil {
		return err
	}
	if s.pattern, err = c.m.pattern(source, true); err != nil {
		return err
	}
	if !c.reentered {
		return s.run(Nil)
	}
	if err := s.restore(); err != nil {
		return err
	}
	last := c.Arg(gsubState + 1)
	if s.end < 0 {
		return s.run(last)
	}
	if err := s.replace(last); err != nil {
		return err
	}
	return s.run(Nil)
}

func (s *substitution) run(progress Value) error {
	for ; s.count < s.most && s.from <= len(s.subject); progress = Nil {
		outcome, err := s.m.search(s.pattern, s.subject, s.from, progress)
		if err != nil {
			return err
		} else if outcome == pattern.Paused {
			return s.rest(s.m.progress())
		} else if outcome == pattern.Failed {
			break
		}
		if err := s.matched(s.m.patterns); err != nil {
			return err
		}
		if s.m.fuel < 0 {
			return s.rest(Nil)
		}
	}
	return s.finish()
}

func (s *substitution) matched(match *patterns) error {
	start := max(match.Start, s.copied)
	if err := s.emit(s.subject[s.copied:start]); err != nil {
		return err
	}
	s.count++
	s.copied, s.end = start, max(match.End, start)
	if s.from = max(s.end, match.resumption()); s.pattern.Anchored {
		s.from = len(s.subject) + 1
	}
	if s.with.isString() {
		return s.expand(s.with.text())
	}
	count := 1
	if s.with.IsFunction() {
		count = max(1, s.pattern.Captures())
	}
	call, err := s.captures(1, count, s.subject)
	if err != nil {
		return err
	}
	if call[0] = s.with; s.with.isTable() {
		t := s.with.table()
		if value := t.Get(call[1]); !value.IsNil() || t.meta == nil {
			return s.replace(value)
		}
		call = []Value{s.m.prelude("index"), s.with, call[1]}
	}
	if err := s.flush(); err != nil {
		return err
	}
	s.m.put(s.m.thread, s.slot+1+gsubState, call)
	s.save()
	return s.callAbove(roleReenter, gsubState, len(call)-1, 1)
}

func (s *substitution) replace(value Value) error {
	text := s.subject[s.copied:s.end]
	if value.isString() && s.with.IsFunction() {
		s.copied, s.end = s.end, -1
		return s.addPiece(value)
	} else if value.isText() {
		text = value.String()
	} else if value.Truthy() {
		return fmt.Errorf("invalid replacement value (a %s)", value.TypeName())
	}
	s.copied, s.end = s.end, -1
	return s.emit(text)
}

func (s *substitution) expand(template string) (err error) {
	whole := s.subject[s.copied:s.end]
	s.copied, s.end = s.end, -1
	for template != "" && err == nil {
		s.Spend(1)
		plain, escaped, found := strings.Cut(template, "%")
		if err := s.emit(plain); err != nil || !found {
			return err
		}
		if escaped == "" {
			return s.emit("\x00") // as Lua 5.1 does
		}
		text := escaped[:1]
		if n := int(escaped[0]) - '1'; n == -1 {
			text = whole
		} else if 0 <= n && n < max(1, s.pattern.Captures()) {
			var place int
			if text, place = s.m.patterns.Capture(n); place > 0 {
				text = integer(place).String()
			} else if place == pattern.Unfinished {
				return errUnfinished
			}
		} else if 0 <= n && n < 9 {
			return errors.New("invalid capture index")
		}
		template, err = escaped[1:], s.emit(text)
	}
	return err
}

func (s *substitution) emit(text string) (err error) {
	if text == "" {
		return nil
	}
	if s.with.IsFunction() { // the buffer would not outlast the next callback
		return s.addPiece(String(text))
	}
	if s.text, err = s.m.grow(s.text, len(text)); err == nil {
		s.text = append(s.text, text...)
	}
	return err
}

func (s *substitution) addPiece(piece Value) error {
	const mostLoose = 1024
	if s.pieces == nil {
		s.pieces = NewTable(4, 0)
	}
	s.m.room -= valueSize + piece.textLength()
	if s.pieces.push(piece); s.pieces.Len() < s.settled+mostLoose {
		return nil
	}
	joined, err := s.m.join(s.pieces.array[s.settled:], "", s.settled+1)
	if err == nil {
		s.pieces.array = append(s.pieces.array[:s.settled], joined)
		s.settled++
	}
	return err
}

func (s *substitution) flush() error {
	if len(s.text) == 0 && s.pieces != nil {
		return nil
	}
	return s.addPiece(s.m.finishText(s.text))
}

func (s *substitution) rest(progress Value) error {
	if err := s.flush(); err != nil {
		return err
	}
	s.m.put(s.m.thread, s.slot+1+gsubState, []Value{progress})
	s.save()
	return s.pause(s.m.thread.stack[s.slot+1:][:gsubState+1]...)
}

func (s *substitution) finish() error {
	if s.count == 0 {
		return s.give(String(s.subject), integer(0))
	}
	if err := s.emit(s.subject[s.copied:]); err != nil {
		return err
	}
	if s.pieces == nil {
		return s.give(s.m.finishText(s.text), integer(s.count))
	}
	if err := s.flush(); err != nil {
		return err
	}
	result, err := s.m.join(s.pieces.array, "", 1)
	if err != nil {
		return err
	}
	return s.give(result, integer(s.count))
}
