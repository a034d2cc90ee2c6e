package core

import (
	"fmt"
	"iter"
	"regexp"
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
