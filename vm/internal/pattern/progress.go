package pattern

import (
	"encoding/binary"
	"errors"
)

// Progress writes down a paused search, as varints: the start, the end and the item;
// the start and end of each capture; and the item, place and least place of each choice.
func (m *Matcher) Progress() (data []byte) {
	put := func(numbers ...int) {
		for _, n := range numbers {
			data = binary.AppendUvarint(data, uint64(n))
		}
	}
	put(m.Start, m.End, m.item)
	for _, c := range m.captures[:m.pattern.captures] {
		// One that this search has not reached may be left from a longer subject.
		put(min(c.start, len(m.subject)), min(c.end, len(m.subject)))
	}
	for _, c := range m.choices {
		put(c.item, c.at, c.least)
	}
	return data
}

// Continue takes up, after a Reset, a search from its Progress, which may come from anywhere.
func (m *Matcher) Continue(data []byte) error {
	var err error
	get := func(most int) int {
		n, size := binary.Uvarint(data)
		if size <= 0 || most < 0 || n > uint64(most) {
			err, data = errors.New("the state of this pattern match is damaged"), nil
			return 0
		}
		data = data[size:]
		return int(n)
	}
	items, length := m.pattern.items, len(m.subject)
	m.Start, m.End, m.item = get(length), get(length), get(len(items))
	for i := range m.pattern.captures {
		m.captures[i].start, m.captures[i].end = get(length), get(length)
	}
	for len(data) > 0 {
		c := choice{get(len(items) - 1), get(length), get(length)}
		if err == nil && items[c.item].set != nil {
			m.choices = append(m.choices, c)
		}
	}
	return err
}
