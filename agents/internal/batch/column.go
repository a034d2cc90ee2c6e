package batch

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// The sections of a column:
//
//	integers = form base planes   form = width in bytes, plus byDelta
//	floats   = 0 integers         their bits
//	         | digits+1 integers  each is that integer divided by 10^digits
//	strings  = 0 words            texts and blobs
//	         | n words integers   each is one of n words, by its position
//	words    = integers bytes     their lengths, then their bytes
//
// Integers are offsets from base (a varint), or with byDelta the zigzagged steps
// from one to the next, starting at base. Planes hold the lowest byte of each,
// then the next byte of each, and so on: like bytes compress better together.
const (
	mixedKinds = 0xFF
	byDelta    = 0x10
	maxWords   = 255
)

var powersOfTen = [...]float64{1, 10, 100, 1e3, 1e4, 1e5, 1e6}

// A column gathers one column of a chunk, when writing or reading.
type column struct {
	kinds    []byte
	integers []int64
	floats   []int64 // their bits
	lengths  []int64
	text     []byte

	positions      []int64
	words, strings []string
}

func (c *column) reset() {
	c.kinds, c.integers, c.floats, c.lengths, c.text = c.kinds[:0], c.integers[:0], c.floats[:0], c.lengths[:0], c.text[:0]
}

func (c *column) add(v sitedb.Value) {
	c.kinds = append(c.kinds, byte(v.Kind()))
	switch v.Kind() {
	case sitedb.KindInt:
		c.integers = append(c.integers, v.Int())
	case sitedb.KindFloat:
		c.floats = append(c.floats, int64(math.Float64bits(v.Float())))
	case sitedb.KindText, sitedb.KindBlob:
		c.lengths = append(c.lengths, int64(len(v.Text())))
		c.text = append(c.text, v.Text()...)
	}
}

func (c *column) appendTo(b []byte) []byte {
	if slices.Min(c.kinds) == slices.Max(c.kinds) {
		b = append(b, c.kinds[0])
	} else {
		b = append(append(b, mixedKinds), c.kinds...)
	}
	b = appendIntegers(b, c.integers)
	if len(c.floats) > 0 {
		b = append(b, toDecimals(c.floats))
		b = appendIntegers(b, c.floats)
	}
	if len(c.lengths) == 0 {
		return b
	}
	words, positions := c.dictionary()
	if words == nil {
		return append(appendIntegers(append(b, 0), c.lengths), c.text...)
	}
	c.lengths = c.lengths[:0]
	for _, word := range words {
		c.lengths = append(c.lengths, int64(len(word)))
	}
	b = appendIntegers(append(b, byte(len(words))), c.lengths)
	return appendIntegers(append(b, bytes.Join(words, nil)...), positions)
}

// dictionary returns the column's distinct strings, and the position among them
// of each string in turn, provided that they are few.
func (c *column) dictionary() (words [][]byte, positions []int64) {
	most := min(maxWords, len(c.lengths)/4)
	if most == 0 {
		return nil, nil
	}
	known, text := map[string]int64{}, c.text
	c.positions = c.positions[:0]
	for _, length := range c.lengths {
		word := text[:length]
		position, found := known[string(word)]
		if !found {
			if len(words) == most {
				return nil, nil
			}
			position = int64(len(words))
			known[string(word)], words = position, append(words, word)
		}
		c.positions, text = append(c.positions, position), text[length:]
	}
	return words, c.positions
}

// toDecimals replaces the bits of floats such as prices by small integers, if
// every one of them comes back exactly. It returns the section's first byte.
func toDecimals(floats []int64) byte {
	scaled := func(raw int64, power float64) (int64, bool) {
		n := math.RoundToEven(math.Float64frombits(uint64(raw)) * power)
		return int64(n), math.Abs(n) < 1<<50 && int64(math.Float64bits(float64(int64(n))/power)) == raw
	}
	for digits, power := range powersOfTen {
		if !slices.ContainsFunc(floats, func(raw int64) bool { _, exact := scaled(raw, power); return !exact }) {
			for i, raw := range floats {
				floats[i], _ = scaled(raw, power)
			}
			return byte(digits + 1)
		}
	}
	return 0
}

func zigzag(n int64) uint64 { return uint64(n<<1 ^ n>>63) }

// appendIntegers uses up values.
func appendIntegers(b []byte, values []int64) []byte {
	if len(values) == 0 {
		return b
	}
	base, previous := slices.Min(values), values[0]
	var offsets, steps uint64
	var offsetBits, stepBits int
	for _, n := range values {
		offset, step := uint64(n-base), zigzag(n-previous)
		offsets, offsetBits = offsets|offset, offsetBits+bits.Len64(offset)
		steps, stepBits = steps|step, stepBits+bits.Len64(step)
		previous = n
	}
	width, form := (bits.Len64(offsets)+7)/8, 0
	if stepBits+len(values) < offsetBits {
		width, form, base = (bits.Len64(steps)+7)/8, byDelta, values[0]
	}
	previous = base
	for i, n := range values {
		if values[i] = n - base; form == byDelta {
			values[i], previous = int64(zigzag(n-previous)), n
		}
	}
	b = binary.AppendVarint(append(b, byte(form|width)), base)
	for plane := range width {
		for _, n := range values {
			b = append(b, byte(n>>(8*plane)))
		}
	}
	return b
}

// A cursor reads a plain chunk. Once it has run out or met nonsense it stays bad.
type cursor struct {
	rest []byte
	bad  bool
}

func (r *cursor) take(n int) []byte {
	if r.bad = r.bad || n > len(r.rest); r.bad {
		return nil
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *cursor) byte() byte {
	if b := r.take(1); b != nil {
		return b[0]
	}
	return 0
}

func (r *cursor) integers(into []int64, count int) []int64 {
	into = slices.Grow(into, count)[:count]
	clear(into)
	if count == 0 {
		return into
	}
	form := r.byte()
	base, size := binary.Varint(r.rest)
	width := int(form &^ byDelta)
	if r.bad = r.bad || size <= 0 || width > 8; r.bad {
		return into
	}
	r.take(size)
	for plane := range width {
		for i, b := range r.take(count) {
			into[i] |= int64(b) << (8 * plane)
		}
	}
	for i, n := range into {
		if form&byDelta == 0 {
			into[i] = base + n
		} else {
			base += int64(uint64(n)>>1) ^ -(n & 1)
			into[i] = base
		}
	}
	return into
}

// read decodes one column of rows values into every stride-th place of out.
func (c *column) read(r *cursor, out []sitedb.Value, rows, stride int) {
	c.reset()
	if kind := r.byte(); kind == mixedKinds {
		c.kinds = append(c.kinds, r.take(rows)...)
	} else {
		for range rows {
			c.kinds = append(c.kinds, kind)
		}
	}
	var counts [256]int
	for _, kind := range c.kinds {
		counts[kind]++
	}
	c.integers = r.integers(c.integers, counts[sitedb.KindInt])
	var digits byte
	if counts[sitedb.KindFloat] > 0 {
		digits = r.byte()
	}
	c.floats = r.integers(c.floats, counts[sitedb.KindFloat])
	strings := c.readStrings(r, counts[sitedb.KindText]+counts[sitedb.KindBlob])
	known := counts[sitedb.KindNull] + len(c.integers) + len(c.floats) + len(strings)
	if r.bad = r.bad || known != rows || int(digits) > len(powersOfTen); r.bad {
		return
	}

	integers, floats := c.integers, c.floats
	for i, kind := range c.kinds {
		var v sitedb.Value
		switch sitedb.Kind(kind) {
		case sitedb.KindInt:
			v, integers = sitedb.Int(integers[0]), integers[1:]
		case sitedb.KindFloat:
			if digits == 0 {
				v = sitedb.Float(math.Float64frombits(uint64(floats[0])))
			} else {
				v = sitedb.Float(float64(floats[0]) / powersOfTen[digits-1])
			}
			floats = floats[1:]
		case sitedb.KindText:
			v, strings = sitedb.Text(strings[0]), strings[1:]
		case sitedb.KindBlob:
			v, strings = sitedb.Blob([]byte(strings[0])), strings[1:]
		}
		out[i*stride] = v
	}
}

func (c *column) readStrings(r *cursor, count int) []string {
	if count == 0 {
		return nil
	}
	words := int(r.byte())
	if words == 0 {
		return c.readWords(r, count)
	}
	dictionary := c.readWords(r, words)
	c.positions, c.strings = r.integers(c.positions, count), c.strings[:0]
	for _, position := range c.positions {
		if position < 0 || position >= int64(len(dictionary)) {
			return nil
		}
		c.strings = append(c.strings, dictionary[position])
	}
	return c.strings
}

func (c *column) readWords(r *cursor, count int) []string {
	c.lengths, c.words = r.integers(c.lengths, count), c.words[:0]
	total := 0
	for _, length := range c.lengths {
		if total += int(length); length < 0 || length > maxChunk {
			r.bad = true
		}
	}
	text := string(r.take(total)) // one allocation, which the words share
	if r.bad {
		return nil
	}
	for _, length := range c.lengths {
		c.words, text = append(c.words, text[:length]), text[length:]
	}
	return c.words
}
