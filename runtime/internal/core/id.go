package core

import (
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// ID names an agent, its ancestry and its home. The agent 7f3k9a2cqd@hq has
// the children 7f3k9a2cqd.1@hq, 7f3k9a2cqd.2@hq and so on.
type ID string

const (
	idAlphabet = "0123456789abcdefghjkmnpqrstvwxyz"
	idStemSize = 10
	// maxGenerations bounds the length of an id.
	maxGenerations = 100
	maxIDSize      = 1024
)

var idPattern = regexp.MustCompile(`^[0-9a-z]{10}(\.[1-9][0-9]*)*@[^@/\s]+$`)

// NewID returns the id of an agent without a parent, made from 50 of the bits.
func NewID(bits uint64, home string) ID {
	var stem [idStemSize]byte
	for i := range stem {
		stem[i] = idAlphabet[bits%32]
		bits /= 32
	}
	return ID(string(stem[:]) + "@" + home)
}

// Check reports whether the id is well formed. The other methods assume that it is.
func (id ID) Check() error {
	if len(id) > maxIDSize || !idPattern.MatchString(string(id)) {
		return fmt.Errorf("%.60q is not an agent id; they look like 7f3k9a2cqd@hq", string(id))
	}
	return nil
}

func (id ID) split() (path, home string) {
	path, home, _ = strings.Cut(string(id), "@")
	return path, home
}

// Home is the host that keeps the agent's output and forwards its mail.
func (id ID) Home() string {
	_, home := id.split()
	return home
}

// Root is the ancestor that was launched, or the agent itself.
func (id ID) Root() ID {
	path, home := id.split()
	if stem, _, nested := strings.Cut(path, "."); nested {
		return ID(stem + "@" + home)
	}
	return id
}

// Parent is the agent that spawned this one, or "".
func (id ID) Parent() ID {
	path, home := id.split()
	dot := strings.LastIndexByte(path, '.')
	if dot < 0 {
		return ""
	}
	return ID(path[:dot] + "@" + home)
}

// Within reports whether the agent is ancestor or descends from it.
func (id ID) Within(ancestor ID) bool {
	path, home := id.split()
	ancestorPath, ancestorHome := ancestor.split()
	rest, ok := strings.CutPrefix(path, ancestorPath)
	return ok && home == ancestorHome && (rest == "" || rest[0] == '.')
}

func (id ID) child(n uint64) ID {
	path, home := id.split()
	return ID(path + "." + strconv.FormatUint(n, 10) + "@" + home)
}

// ordinal is n for the nth child of its parent.
func (id ID) ordinal() uint64 {
	path, _ := id.split()
	n, _ := strconv.ParseUint(path[strings.LastIndexByte(path, '.')+1:], 10, 64)
	return n
}

func (id ID) generation() int {
	path, _ := id.split()
	return strings.Count(path, ".")
}

// lineage yields the agent and then its ancestors.
func (id ID) lineage() iter.Seq[ID] {
	return func(yield func(ID) bool) {
		for at := id; at != "" && yield(at); at = at.Parent() {
		}
	}
}

// tree is a map by ID that also counts each agent's descendants, so that the
// usual question about an agent with none needs no search.
type tree[T any] struct {
	byID        map[ID]*T
	descendants map[ID]int
}

func newTree[T any]() tree[T] {
	return tree[T]{byID: map[ID]*T{}, descendants: map[ID]int{}}
}

func (t tree[T]) add(id ID, item *T) {
	t.byID[id] = item
	for ancestor := range id.Parent().lineage() {
		t.descendants[ancestor]++
	}
}

func (t tree[T]) remove(id ID) {
	delete(t.byID, id)
	for ancestor := range id.Parent().lineage() {
		if t.descendants[ancestor]--; t.descendants[ancestor] == 0 {
			delete(t.descendants, ancestor)
		}
	}
}

// within yields an agent and its descendants. Items may be removed meanwhile.
func (t tree[T]) within(ancestor ID) iter.Seq[*T] {
	if t.descendants[ancestor] == 0 {
		return t.each([]ID{ancestor})
	}
	return t.where(func(id ID) bool { return id.Within(ancestor) })
}

// all yields every item. Items may be removed meanwhile.
func (t tree[T]) all() iter.Seq[*T] {
	return t.where(func(ID) bool { return true })
}

// where sorts, since the order of a map would make simulations unrepeatable.
func (t tree[T]) where(match func(ID) bool) iter.Seq[*T] {
	var ids []ID
	for id := range t.byID {
		if match(id) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return t.each(ids)
}

func (t tree[T]) each(ids []ID) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for _, id := range ids {
			if item := t.byID[id]; item != nil && !yield(item) {
				return
			}
		}
	}
}
