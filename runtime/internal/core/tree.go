package core

import (
	"iter"
	"strings"

	"github.com/tidwall/btree"
)

// tree is a map by ID that can also find an agent's descendants, whose ids sort together.
type tree[T any] struct {
	byID        map[ID]*T
	sorted      sortedIDs
	descendants map[ID]int // of each launched agent
}

// sortedIDs keeps the B-tree from being compiled again in every package that mentions a host.
type sortedIDs interface {
	Insert(ID)
	Delete(ID)
	Ascend(from ID, yield func(ID) bool)
	Keys() []ID
}

func newTree[T any]() tree[T] {
	return tree[T]{byID: map[ID]*T{}, sorted: new(btree.Set[ID]), descendants: map[ID]int{}}
}

func (t tree[T]) add(id ID, item *T) {
	t.byID[id] = item
	t.sorted.Insert(id)
	if root := id.Root(); root != id {
		t.descendants[root]++
	}
}

func (t tree[T]) remove(id ID) {
	delete(t.byID, id)
	t.sorted.Delete(id)
	if root := id.Root(); root != id {
		if t.descendants[root]--; t.descendants[root] == 0 {
			delete(t.descendants, root)
		}
	}
}

// within yields an agent and its descendants. Items may be removed meanwhile.
func (t tree[T]) within(ancestor ID) iter.Seq[*T] {
	path, _ := ancestor.split()
	prefix := path + "."
	var ids []ID
	t.sorted.Ascend(ID(prefix), func(id ID) bool {
		if id.Within(ancestor) {
			ids = append(ids, id)
		}
		return strings.HasPrefix(string(id), prefix)
	})
	return t.each(append(ids, ancestor))
}

// all yields every item, in an order that simulations can repeat. Items may be removed meanwhile.
func (t tree[T]) all() iter.Seq[*T] { return t.each(t.sorted.Keys()) }

func (t tree[T]) each(ids []ID) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for _, id := range ids {
			if item := t.byID[id]; item != nil && !yield(item) {
				return
			}
		}
	}
}
