// Package roster is the fleet's membership: a grow-only set of signed entries.
// What it says depends only on which entries it holds, never on the order in
// which they came, so hosts merge rosters without agreeing on anything.
package roster

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	format = 1

	maxEntry   = 4 << 20
	maxAddress = 300
)

// A Key is a host's public key, which is its identity. The founder's is also
// the fleet's.
type Key [ed25519.PublicKeySize]byte

// KeyOf returns the public half of private.
func KeyOf(private ed25519.PrivateKey) Key { return Key(private.Public().(ed25519.PublicKey)) }

// A Hash names an entry, or a whole set of them.
type Hash [sha256.Size]byte

// A Kind is what an entry does.
type Kind uint8

const (
	Enrol   Kind = iota + 1 // an admin admits Host
	Revoke                  // an admin removes Host, or it leaves
	Move                    // Host changes its own Address or Metered
	Tag                     // an admin adds Tags to Host, and removes those that start with "-"
	Declare                 // an admin sets Name to Value
)

// An Entry is one statement about the fleet.
type Entry struct {
	Format uint8
	Kind   Kind
	Signer Key
	Clock  uint64 // above that of every entry its signer had seen
	Host   Key

	Name    string
	Admin   bool
	Address string
	Metered bool
	Tags    []string
	Token   uint64 // the invitation that an enrolment used up
	Upholds []Hash // the entries signed by a revoked host that stay in force
	Value   []byte
}

// Signed is an entry as it is stored and sent.
type Signed struct{ Body, Signature []byte }

// Hash names the entry.
func (s Signed) Hash() Hash { return sha256.Sum256(s.Body) }

type held struct {
	Entry
	signed Signed
	hash   Hash
}

func inOrder(a, b *held) int {
	if a.Clock != b.Clock {
		return cmp.Compare(a.Clock, b.Clock)
	}
	return bytes.Compare(a.hash[:], b.hash[:])
}

// ownAffair reports whether any member may sign the entry.
func (e *Entry) ownAffair() bool {
	return e.Signer == e.Host && (e.Kind == Move || e.Kind == Revoke)
}

func signedText(fleet Key, body []byte) []byte {
	return slices.Concat([]byte("sojourn roster\x00"), fleet[:], body)
}

func decode(s Signed) (*held, error) {
	if len(s.Body) > maxEntry {
		return nil, fmt.Errorf("a roster entry of %d bytes is over the limit of %d", len(s.Body), maxEntry)
	}
	e, err := wire.Unmarshal[Entry](s.Body)
	if err != nil {
		return nil, err
	}
	return &held{e, s, s.Hash()}, e.validate()
}

func (e *Entry) validate() error {
	switch {
	case e.Format != format:
		return fmt.Errorf("a roster entry has format %d; this hostd knows %d", e.Format, format)
	case e.Kind < Enrol || e.Kind > Declare:
		return fmt.Errorf("unknown kind of roster entry %d", e.Kind)
	case e.Kind == Move && e.Signer != e.Host:
		return errors.New("only a host itself may change its address")
	case e.Kind == Enrol:
		if err := CheckName("host name", e.Name); err != nil {
			return err
		}
	}
	for _, tag := range e.Tags {
		if e.Kind == Tag {
			tag = strings.TrimPrefix(tag, "-")
		}
		if err := CheckName("tag", tag); err != nil {
			return err
		}
	}
	if e.Address == "" {
		return nil
	}
	return CheckAddress(e.Address)
}

var (
	namePattern    = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	addressPattern = regexp.MustCompile(`^[][A-Za-z0-9._:%-]+:[0-9]+$`)
)

// CheckName refuses a host name or tag that would be ambiguous in a list of
// hosts or an agent's id.
func CheckName(what, name string) error {
	if len(name) > 63 || !namePattern.MatchString(name) {
		return fmt.Errorf("%.70q is not a valid %s: use up to 63 letters, digits, dots, dashes and underscores, starting with a letter or digit", name, what)
	}
	return nil
}

// CheckAddress refuses what is not HOST:PORT.
func CheckAddress(address string) error {
	if _, _, err := net.SplitHostPort(address); err != nil || len(address) > maxAddress || !addressPattern.MatchString(address) {
		return fmt.Errorf("%.70q is not an address such as hq.example.com:7400", address)
	}
	return nil
}
