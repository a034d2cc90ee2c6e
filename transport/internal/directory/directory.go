// Package directory holds the records that hosts publish about themselves. Each
// is signed and numbered by its owner, the highest number wins, and none expires.
package directory

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sojourn-agents/sojourn/transport/can"
	"github.com/sojourn-agents/sojourn/transport/internal/roster"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	format    = 1
	maxRecord = 1 << 20
)

// A Kind is what a record tells.
type Kind uint8

const (
	Location Kind = iota + 1 // where a dial-out host is attached
	Tables                   // which tables a host has
	Note                     // anything else that must be known while its owner is offline
	Links                    // whom a listening host is in touch with; every listening host keeps these
)

// An ID names a record, whatever its version.
type ID struct {
	Owner roster.Key
	Kind  Kind
	Topic string // of a Note
}

// A Stamp names one version of a record.
type Stamp struct {
	ID      ID
	Version uint64
}

// A Contact is a host at the other end of a link.
type Contact struct{ Name, Software string }

// Content is what an owner says.
type Content struct {
	Relay   string
	Tables  []string // sorted
	Dropped []string // former tables, whose keepers must hear of this version too
	Value   []byte
	Links   []Contact
}

// Equal ignores Dropped, which only says where a record goes.
func (c Content) Equal(other Content) bool {
	return c.Relay == other.Relay && slices.Equal(c.Tables, other.Tables) &&
		bytes.Equal(c.Value, other.Value) && slices.Equal(c.Links, other.Links)
}

type body struct {
	Format  uint8
	Stamp   Stamp
	Content Content
}

// Signed is a record as it is stored and sent.
type Signed struct{ Body, Signature []byte }

// A Record is a verified record. It must not be changed.
type Record struct {
	Stamp
	Content
	Signed Signed
	Points []can.Point // where it is kept
}

// HostPoint is where a host's location and tables are kept. Its owner is the host's home.
func HostPoint(name string) can.Point { return can.PointOf("host " + name) }

// Point is where to ask for the record, given its owner's name.
func (id ID) Point(owner string) can.Point {
	if id.Kind == Note {
		return can.PointOf("note " + owner + " " + id.Topic)
	}
	return HostPoint(owner)
}

// TablePoint is where the records of a table's holders are kept.
func TablePoint(table string) can.Point { return can.PointOf("table " + table) }

func signedText(body []byte) []byte { return append([]byte("sojourn directory\x00"), body...) }

// Sign makes a version of one of the signer's records.
func Sign(private ed25519.PrivateKey, stamp Stamp, content Content) Signed {
	data := wire.Marshal(body{format, stamp, content})
	return Signed{data, ed25519.Sign(private, signedText(data))}
}

// A Set holds the newest version that it has seen of each record. The zero Set
// is empty, and safe for concurrent use.
type Set struct {
	mu      sync.RWMutex
	records map[ID]*Record
}

// ErrUnknownOwner means that a record is of a host that the roster lacks.
var ErrUnknownOwner = errors.New("a directory record is of an unknown host")

// Merge adds the sound records of members that are newer than those held, and
// returns them. The error is about the unsound ones.
func (s *Set) Merge(members *roster.Roster, batch []Signed) (added []*Record, fault error) {
	for _, signed := range batch {
		r, err := s.admit(members, signed)
		if err != nil {
			fault = err
		} else if r != nil && s.put(r) {
			added = append(added, r)
		}
	}
	return added, fault
}

func (s *Set) admit(members *roster.Roster, signed Signed) (*Record, error) {
	if len(signed.Body) > maxRecord {
		return nil, fmt.Errorf("a directory record of %d bytes is over the limit of %d", len(signed.Body), maxRecord)
	}
	b, err := wire.Unmarshal[body](signed.Body)
	if err != nil {
		return nil, err
	}
	id := b.Stamp.ID
	owner, held := members.Enrolled(id.Owner), s.Get(id)
	switch {
	case b.Format != format || id.Kind < Location || id.Kind > Links:
		return nil, fmt.Errorf("a directory record has unknown format %d or kind %d", b.Format, id.Kind)
	case owner == nil:
		return nil, ErrUnknownOwner
	case members.Host(id.Owner) == nil, held != nil && held.Version >= b.Stamp.Version:
		return nil, nil
	case !ed25519.Verify(id.Owner[:], signedText(signed.Body), signed.Signature):
		return nil, errors.New("a directory record has a false signature")
	}
	r := &Record{Stamp: b.Stamp, Content: b.Content, Signed: signed}
	if id.Kind != Links {
		r.Points = append(r.Points, id.Point(owner.Name))
		for _, table := range slices.Concat(r.Tables, r.Dropped) {
			r.Points = append(r.Points, TablePoint(table))
		}
	}
	return r, nil
}

func (s *Set) put(r *Record) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if held := s.records[r.ID]; held != nil && held.Version >= r.Version {
		return false
	}
	if s.records == nil {
		s.records = map[ID]*Record{}
	}
	s.records[r.ID] = r
	return true
}

// Get returns a record, or nil.
func (s *Set) Get(id ID) *Record {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.records[id]
}

// Where returns the records for which keep is true.
func (s *Set) Where(keep func(*Record) bool) []*Record {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var found []*Record
	for _, r := range s.records {
		if keep(r) {
			found = append(found, r)
		}
	}
	return found
}

// Missing returns what a host that has the given versions lacks: newer versions
// of those, and other records that it wants.
func (s *Set) Missing(has []Stamp, wants func(*Record) bool) []*Record {
	versions := make(map[ID]uint64, len(has))
	for _, stamp := range has {
		versions[stamp.ID] = stamp.Version
	}
	return s.Where(func(r *Record) bool {
		if version, ok := versions[r.ID]; ok {
			return r.Version > version
		}
		return wants(r)
	})
}

// Prune drops the records of hosts that are members no longer.
func (s *Set) Prune(members *roster.Roster) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.records {
		if members.Host(id.Owner) == nil {
			delete(s.records, id)
		}
	}
}

// At reports whether the record is kept at p.
func (r *Record) At(p can.Point) bool { return slices.Contains(r.Points, p) }

// KeptBy reports whether a listening host should have the record.
func (r *Record) KeptBy(space *can.Space[roster.Key], host roster.Key) bool {
	return r.ID.Kind == Links || slices.ContainsFunc(r.Points, func(p can.Point) bool {
		return slices.Contains(space.Keepers(p), host)
	})
}

// Stamps returns the versions of records.
func Stamps(records []*Record) []Stamp {
	stamps := make([]Stamp, len(records))
	for i, r := range records {
		stamps[i] = r.Stamp
	}
	return stamps
}

// Pack returns records ready to store or send.
func Pack(records []*Record) []Signed {
	signed := make([]Signed, len(records))
	for i, r := range records {
		signed[i] = r.Signed
	}
	return signed
}
