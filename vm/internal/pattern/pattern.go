// Package pattern matches Lua's patterns, without recursion and in instalments.
package pattern

import (
	"errors"
	"strings"
)

const maxCaptures = 32

type kind uint8

const (
	literal  kind = iota // text
	one                  // a byte of set
	optional             // set?
	greedy               // set* and set+
	lazy                 // set-
	open
	position
	shut
	repeat   // %1
	balanced // %b
	frontier // %f
	atEnd
	malformed // text is the message: Lua only complains of what a match reaches
)

type item struct {
	kind    kind
	capture uint8
	least   uint8
	// final says that giving back bytes cannot help what follows to match.
	final bool
	text  string
	set   *set
}

type set [256]bool

// Pattern is a compiled pattern, safe to share.
type Pattern struct {
	Source     string
	Anchored   bool
	items      []item
	captures   int
	isPlace    uint32 // a bit for each position capture
	unfinished uint32 // and for each that lacks its bracket, which matters only if it is used
	first      *item  // what any match must begin with, if that is known
}

// Captures is the number of captures.
func (p *Pattern) Captures() int { return p.captures }

// Footprint bounds the bytes that compiling source takes.
func Footprint(source string) int { return 64*len(source) + 256*strings.Count(source, "[") }

// Compile prepares a pattern. Without anchors, a leading ^ is an ordinary byte, as in gmatch.
func Compile(source string, anchors bool) *Pattern {
	c := compiler{Pattern: &Pattern{Source: source}, rest: source}
	if anchors {
		c.rest, c.Anchored = strings.CutPrefix(source, "^")
	}
	var err error
	for c.rest != "" && err == nil {
		err = c.item()
	}
	for _, n := range c.unclosed {
		c.unfinished |= 1 << n
	}
	if err != nil {
		c.items = append(c.items, item{kind: malformed, text: err.Error()})
	}
	for i := range c.items {
		if it := &c.items[i]; it.kind == greedy {
			it.final = excludes(it.set, opening(c.items[i+1:]))
		}
	}
	c.first = opening(c.items)
	return c.Pattern
}

// opening returns the item that must match the first byte of a match of items, or nil.
func opening(items []item) *item {
	for i := range items {
		switch it := &items[i]; {
		case it.kind == literal, it.kind == one, it.kind == greedy && it.least > 0:
			return it
		case it.kind != open && it.kind != shut && it.kind != position:
			return nil
		}
	}
	return nil
}

func excludes(s *set, next *item) bool {
	if next == nil {
		return false
	}
	if next.kind == literal {
		return !s[next.text[0]]
	}
	for b, in := range s {
		if in && next.set[b] {
			return false
		}
	}
	return true
}

type compiler struct {
	*Pattern
	rest     string
	unclosed []uint8
}

func (c *compiler) add(it item, length int) {
	c.items, c.rest = append(c.items, it), c.rest[length:]
}

func (c *compiler) item() error {
	switch rest := c.rest; {
	case rest[0] == '(':
		if c.captures == maxCaptures {
			return errors.New("too many captures")
		}
		n := uint8(c.captures)
		c.captures++
		if strings.HasPrefix(rest, "()") {
			c.isPlace |= 1 << n
			c.add(item{kind: position, capture: n}, 2)
		} else {
			c.unclosed = append(c.unclosed, n)
			c.add(item{kind: open, capture: n}, 1)
		}
	case rest[0] == ')':
		last := len(c.unclosed) - 1
		if last < 0 {
			return errors.New("invalid pattern capture")
		}
		c.add(item{kind: shut, capture: c.unclosed[last]}, 1)
		c.unclosed = c.unclosed[:last]
	case rest == "$":
		c.add(item{kind: atEnd}, 1)
	case strings.HasPrefix(rest, "%b"):
		if len(rest) < 4 {
			return errors.New("unbalanced pattern")
		}
		c.add(item{kind: balanced, text: rest[2:4]}, 4)
	case strings.HasPrefix(rest, "%f"):
		if !strings.HasPrefix(rest, "%f[") {
			return errors.New("missing '[' after '%f' in pattern")
		}
		s, length, err := class(rest[2:])
		if err != nil {
			return err
		}
		c.add(item{kind: frontier, set: s}, 2+length)
	case len(rest) > 1 && rest[0] == '%' && rest[1]-'0' < 10:
		n := rest[1] - '1'
		if int(n) >= c.captures || strings.IndexByte(string(c.unclosed), n) >= 0 {
			return errors.New("invalid capture index")
		}
		c.add(item{kind: repeat, capture: n}, 2)
	default:
		return c.repetition()
	}
	return nil
}

// specials are the bytes that make a pattern more than plain text.
const specials = "^$*+?.([%-"

var isSpecial set

// IsPlain reports whether source can match only itself.
func IsPlain(source string) bool {
	for i := range len(source) {
		if isSpecial[source[i]] {
			return false
		}
	}
	return true
}

func (c *compiler) repetition() error {
	plain := strings.IndexAny(c.rest, specials+")")
	if plain < 0 {
		plain = len(c.rest)
	} else if strings.IndexByte("*+?-", c.rest[plain]) >= 0 {
		plain--
	}
	if plain > 0 {
		c.add(item{kind: literal, text: c.rest[:plain]}, plain)
		return nil
	}
	s, length, err := class(c.rest)
	if err != nil {
		return err
	}
	it := item{kind: one, set: s}
	if length < len(c.rest) {
		switch c.rest[length] {
		case '?':
			it.kind = optional
		case '+':
			it.kind, it.least = greedy, 1
		case '*':
			it.kind = greedy
		case '-':
			it.kind = lazy
		}
	}
	if it.kind != one {
		length++
	}
	c.add(it, length)
	return nil
}

// class reads the single-byte class at the start of s.
func class(s string) (members *set, length int, err error) {
	switch s[0] {
	case '.':
		return anything, 1, nil
	case '%':
		if len(s) < 2 {
			return nil, 0, errors.New("malformed pattern (ends with '%')")
		}
		return escapes[s[1]], 2, nil
	case '[':
		return bracket(s)
	}
	return &singles[s[0]], 1, nil
}

func bracket(s string) (members *set, length int, err error) {
	start := 1
	negated := strings.HasPrefix(s, "[^")
	if negated {
		start++
	}
	end := start
	for end == start || end < len(s) && s[end] != ']' {
		if end < len(s) && s[end] == '%' {
			end++
		}
		end++
	}
	if end >= len(s) {
		return nil, 0, errors.New("malformed pattern (missing ']')")
	}
	members = new(set)
	for i := start; i < end; i++ {
		switch {
		case s[i] == '%':
			i++
			for b, in := range escapes[s[i]] {
				members[b] = members[b] || in
			}
		case i+2 < end && s[i+1] == '-':
			for b := int(s[i]); b <= int(s[i+2]); b++ {
				members[b] = true
			}
			i += 2
		default:
			members[s[i]] = true
		}
	}
	if negated {
		members = complement(members)
	}
	return members, end + 1, nil
}

func complement(s *set) *set {
	other := new(set)
	for b, in := range s {
		other[b] = !in
	}
	return other
}

var (
	anything = complement(new(set))
	singles  [256]set
	escapes  [256]*set // the meaning of % and a byte
)

func init() {
	for _, b := range specials {
		isSpecial[b] = true
	}
	for b := range singles {
		singles[b][b] = true
		escapes[b] = &singles[b]
	}
	for letter, ranges := range map[byte]string{
		'a': "azAZ", 'c': "\x00\x1f\x7f\x7f", 'd': "09", 'l': "az", 'p': "!/:@[`{~",
		's': "\t\r  ", 'u': "AZ", 'w': "azAZ09", 'x': "afAF09", 'z': "\x00\x00",
	} {
		members := new(set)
		for ; ranges != ""; ranges = ranges[2:] {
			for b := ranges[0]; b <= ranges[1]; b++ {
				members[b] = true
			}
		}
		escapes[letter], escapes[letter-'a'+'A'] = members, complement(members)
	}
}
