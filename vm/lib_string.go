package vm

import (
	"slices"
	"strings"
)

func openString(l *Library) {
	l.RegisterHidden("string.gmatch.next", gmatchNext)
	l.registerAll("string.", map[string]Func{
		"len": stringLen, "sub": stringSub, "byte": stringByte, "char": stringChar, "rep": stringRep,
		"upper": transform(shiftCase('a', 'A')), "lower": transform(shiftCase('A', 'a')), "reverse": transform(slices.Reverse),
		"format": stringFormat, "find": stringFind, "match": stringMatch, "gmatch": stringGmatch, "gsub": stringGsub,
	})
	l.define("string.gfind", l.functions["string.gmatch"].builtin.value())
	l.set(stringMetaTable, "__index", l.tables[l.table("string")].model.Value())
}

// fromEnd turns a negative position into one that counts from 1.
func fromEnd(position, length int) int {
	if position < 0 {
		return max(0, position+length+1)
	}
	return position
}

func between(s string, first, last int) string {
	first, last = max(1, fromEnd(first, len(s))), min(len(s), fromEnd(last, len(s)))
	if first > last {
		return ""
	}
	return s[first-1 : last]
}

func stringLen(c *Call) error {
	s, err := c.String(1)
	if err != nil {
		return err
	}
	return c.giveOne(integer(len(s)))
}

func stringSub(c *Call) error {
	s, err := c.String(1)
	if err != nil {
		return err
	}
	first, err := c.integer(2)
	if err != nil {
		return err
	}
	last, err := c.integerOr(3, -1)
	if err != nil {
		return err
	}
	part := between(s, first, last)
	if err := c.m.reserve(len(part)); err != nil {
		return err
	}
	return c.giveOne(excerpt(part, s))
}

func stringByte(c *Call) error {
	s, err := c.String(1)
	if err != nil {
		return err
	}
	first, err := c.integerOr(2, 1)
	if err != nil {
		return err
	}
	last, err := c.integerOr(3, first)
	if err != nil {
		return err
	}
	if s = between(s, first, last); len(s) == 1 {
		return c.giveOne(integer(int(s[0])))
	} else if err := c.afford(len(s), "string slice too long"); err != nil {
		return err
	}
	results := c.spare(len(s))
	for i := range results {
		results[i] = integer(int(s[i]))
	}
	return c.give(results...)
}

func stringChar(c *Call) error {
	text, err := c.m.buffer(c.args)
	if err != nil {
		return err
	}
	for i := 1; i <= c.args; i++ {
		code, err := c.integer(i)
		if err != nil {
			return err
		}
		if code < 0 || code > 255 {
			return c.badArgument(i, "invalid value")
		}
		text = append(text, byte(code))
	}
	return c.giveOne(c.m.finishText(text))
}

func stringRep(c *Call) error {
	s, err := c.String(1)
	if err != nil {
		return err
	}
	count, err := c.integer(2)
	if err != nil {
		return err
	}
	count = min(max(0, count), maxString+1)
	if err := c.m.reserve(count * len(s)); err != nil {
		return err
	}
	return c.giveOne(String(strings.Repeat(s, count)))
}

// transform makes a function that returns a changed copy of a string.
func transform(change func([]byte)) Func {
	return func(c *Call) error {
		s, err := c.String(1)
		if err != nil {
			return err
		}
		text, err := c.m.buffer(len(s))
		if err != nil {
			return err
		}
		text = append(text, s...)
		change(text)
		c.Spend(len(s) / 16)
		return c.giveOne(c.m.finishText(text))
	}
}

func shiftCase(from, to byte) func([]byte) {
	var shifted [256]byte
	for b := range shifted {
		if shifted[b] = byte(b); byte(b)-from < 26 {
			shifted[b] += to - from
		}
	}
	return func(text []byte) {
		for i, b := range text {
			text[i] = shifted[b]
		}
	}
}
