package core

import (
	"slices"
	"sort"
)

// spans is a set of numbers, as sorted runs.
type spans []span

type span struct{ First, Last uint64 }

func (s spans) search(n uint64) int {
	return sort.Search(len(s), func(i int) bool { return s[i].Last >= n })
}

func (s spans) has(n uint64) bool {
	i := s.search(n)
	return i < len(s) && s[i].First <= n
}

// with adds n, which must be new, and may reuse s.
func (s spans) with(n uint64) spans {
	i := s.search(n)
	extendsLeft, extendsRight := i > 0 && s[i-1].Last == n-1, i < len(s) && s[i].First == n+1
	switch {
	case extendsLeft && extendsRight:
		s[i-1].Last = s[i].Last
		return slices.Delete(s, i, i+1)
	case extendsLeft:
		s[i-1].Last = n
	case extendsRight:
		s[i].First = n
	default:
		return slices.Insert(s, i, span{n, n})
	}
	return s
}

func (s spans) count() (n uint64) {
	for _, run := range s {
		n += run.Last - run.First + 1
	}
	return n
}
