package vm

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"
)

func openTable(l *Library) {
	l.registerAll("table.", map[string]Func{
		"insert": tableInsert, "remove": tableRemove, "concat": tableConcat, "sort": tableSort,
		"maxn": tableMaxN, "getn": tableGetN, "foreach": visitWith("foreach", "next"), "foreachi": visitWith("foreachi", "rawget"),
		"setn": func(*Call) error { return errors.New("'setn' is obsolete") },
	})
}

func tableInsert(c *Call) error {
	t, err := c.Table(1)
	if err != nil {
		return err
	}
	n, value := t.Len(), c.Arg(c.args)
	at := n + 1
	if c.args == 3 {
		if at, err = c.integer(2); err != nil {
			return err
		}
	} else if c.args != 2 {
		return errors.New("wrong number of arguments to 'insert'")
	}
	if at < -maxResults {
		return c.badArgument(2, "position out of bounds")
	}
	if err := c.m.allowKey(t, integer(max(at, n+1))); err != nil {
		return err
	}
	before := t.footprint()
	if 1 <= at && at <= n {
		t.push(Nil)
		copy(t.array[at:], t.array[at-1:])
		t.array[at-1] = value
		t.absorb(n + 1)
		c.Spend((n - at) / 16)
	} else {
		for i := n + 1; i > at; i-- {
			t.setIndex(i, t.Index(i-1))
			c.Spend(2)
		}
		t.setIndex(at, value)
	}
	c.m.room -= t.footprint() - before
	return nil
}

func tableRemove(c *Call) error {
	t, err := c.Table(1)
	if err != nil {
		return err
	}
	n := t.Len()
	at, err := c.integerOr(2, n)
	if err != nil || at < 1 || at > n {
		return err
	}
	removed := t.array[at-1]
	t.array = slices.Delete(t.array, at-1, at)
	t.trim()
	c.Spend((n - min(at, t.Len())) / 16)
	return c.giveOne(removed)
}

func tableConcat(c *Call) error {
	separator, err := c.stringOr(2, "")
	if err != nil {
		return err
	}
	t, err := c.Table(1)
	if err != nil {
		return err
	}
	first, last, err := c.span(3, 1, t.Len())
	if err != nil {
		return err
	}
	var items []Value
	if 1 <= first && first <= last && last <= t.Len() {
		items = t.array[first-1 : last]
	} else {
		for i := first; i <= last && (i == first || !items[i-first-1].IsNil()); i++ {
			items = append(items, t.Index(i))
		}
	}
	joined, err := c.m.join(items, separator, first)
	if err != nil {
		return err
	}
	return c.giveOne(joined)
}

// join concatenates the items of a list, of which the first has that index.
func (m *Machine) join(items []Value, separator string, first int) (Value, error) {
	m.fuel -= len(items)
	size := 0
	for i, item := range items {
		if !item.isText() {
			return Nil, fmt.Errorf("invalid value (%s) at index %d in table for 'concat'", item.TypeName(), first+i)
		}
		size += item.textLength() + len(separator)
	}
	text, err := m.buffer(size)
	if err != nil {
		return Nil, err
	}
	for i, item := range items {
		if i > 0 {
			text = append(text, separator...)
		}
		text = item.appendText(text)
	}
	return m.finishText(text), nil
}

func tableSort(c *Call) error {
	t, err := c.Table(1)
	if err != nil {
		return err
	}
	before := c.Arg(2)
	if before.IsNil() {
		if c.sortPlain(t.array) {
			return nil
		}
		before = c.m.prelude("less")
	} else if !before.IsFunction() {
		return c.expected(2, "function")
	}
	sort, raise := c.m.prelude("sort"), c.builtin("error")
	if t.meta == nil {
		return c.delegate(sort, t.Value(), before, raise)
	}
	return c.delegate(c.m.prelude("sortCopy"), t.Value(), c.m.newList(t.array).Value(), before, raise, sort, c.builtin("rawset"))
}

// sortPlain sorts numbers or short strings, if they are few enough to sort without stopping.
func (c *Call) sortPlain(items []Value) bool {
	const most = 1 << 18
	if len(items) > most {
		return false
	}
	c.Spend(len(items) * bits.Len(uint(len(items))) / 2)
	switch {
	case !slices.ContainsFunc(items, func(v Value) bool { return !v.isNumber() }):
		numbers := make([]float64, len(items))
		for i, v := range items {
			numbers[i] = v.float()
		}
		slices.Sort(numbers)
		for i, n := range numbers {
			items[i] = number(n)
		}
	case !slices.ContainsFunc(items, func(v Value) bool { return !v.isString() || v.length() > smallText }):
		slices.SortFunc(items, func(a, b Value) int { return strings.Compare(a.text(), b.text()) })
	default:
		return false
	}
	return true
}

func tableMaxN(c *Call) error {
	t, err := c.Table(1)
	if err != nil {
		return err
	}
	highest := float64(t.Len())
	for _, e := range t.entries {
		if e.key.isNumber() && !e.value.IsNil() {
			highest = max(highest, e.key.float())
		}
	}
	c.Spend(len(t.entries) / 4)
	return c.giveOne(number(highest))
}

func tableGetN(c *Call) error {
	t, err := c.Table(1)
	if err != nil {
		return err
	}
	return c.giveOne(integer(t.Len()))
}

// visitWith makes a function of the prelude's that needs one built-in function.
func visitWith(name, needs string) Func {
	return func(c *Call) error {
		if _, err := c.Table(1); err != nil {
			return err
		}
		visit, err := c.function(2)
		if err != nil {
			return err
		}
		return c.delegate(c.m.prelude(name), c.Arg(1), visit, c.builtin(needs))
	}
}
