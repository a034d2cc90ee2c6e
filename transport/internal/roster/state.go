package roster

import (
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/transport/can"
)

// A Host is what the roster says of one key. It must not be changed.
type Host struct {
	Key      Key
	Name     string
	Admin    bool
	Address  string // empty if it only dials out
	Metered  bool
	Tags     []string // sorted
	Enroller Key
	Revoked  bool
}

// Listening reports whether the host accepts connections.
func (h *Host) Listening() bool { return h.Address != "" }

type state struct {
	authority
	enrolled     map[Key]*Host
	byName       map[string]*Host
	bearers      map[string][]*Host
	members      []*Host
	declarations map[string][]byte
	history      []can.Change[Key]
}

func evaluate(fleet Key, entries []*held) state {
	s := state{authority: judge(fleet, entries), bearers: map[string][]*Host{}, declarations: map[string][]byte{}}
	s.enrolled, s.byName = make(map[Key]*Host, len(s.enrolments)), make(map[string]*Host, len(s.enrolments))
	for key, e := range s.enrolments {
		s.enrolled[key] = &Host{Key: key, Name: e.Name, Admin: e.Admin, Address: e.Address, Metered: e.Metered, Enroller: e.Signer}
		s.enrolled[key].retag(e.Tags)
	}
	hasZone := map[Key]bool{}
	for _, e := range entries {
		host := s.enrolled[e.Host]
		if e == s.enrolments[e.Host] {
			s.bearers[host.Name] = append(s.bearers[host.Name], host)
		}
		if !s.inForce(e) {
			continue
		}
		switch {
		case e.Kind == Declare && len(e.Value) == 0:
			delete(s.declarations, e.Name)
		case e.Kind == Declare:
			s.declarations[e.Name] = e.Value
		case host == nil:
		case e.Kind == Tag:
			host.retag(e.Tags)
		case e.Kind == Move:
			host.Address, host.Metered = e.Address, e.Metered
		case e.Kind == Revoke:
			host.Revoked = slices.Contains(s.revocations[e.Host], e) || host.Revoked
		case e == s.enrolments[e.Host] && len(s.revocations[e.Host]) == 0 && s.byName[host.Name] == nil:
			// If two admins gave out one name, the earlier host has it.
			s.byName[host.Name] = host
			s.members = append(s.members, host)
		}
		if host == nil {
			continue
		}
		outnamed := len(s.revocations[e.Host]) == 0 && s.byName[host.Name] != host
		if owns := host.Listening() && !host.Revoked && !outnamed; owns != hasZone[e.Host] {
			hasZone[e.Host] = owns
			s.history = append(s.history, can.Change[Key]{Host: e.Host, Joins: owns})
		}
	}
	slices.SortFunc(s.members, func(a, b *Host) int { return strings.Compare(a.Name, b.Name) })
	return s
}

func (h *Host) retag(changes []string) {
	for _, change := range changes {
		tag, remove := strings.CutPrefix(change, "-")
		if i, has := slices.BinarySearch(h.Tags, tag); has && remove {
			h.Tags = slices.Delete(h.Tags, i, i+1)
		} else if !has && !remove {
			h.Tags = slices.Insert(h.Tags, i, tag)
		}
	}
	h.Tags = slices.Clip(h.Tags)
}

// Members returns the present members, sorted by name.
func (s *state) Members() []*Host { return s.members }

// Named returns the member with a name, or nil.
func (s *state) Named(name string) *Host { return s.byName[name] }

// Host returns the member with a key, or nil.
func (s *state) Host(key Key) *Host {
	if h := s.enrolled[key]; h != nil && s.byName[h.Name] == h {
		return h
	}
	return nil
}

// Enrolled is like Host, but also finds one that was revoked or lost its name.
func (s *state) Enrolled(key Key) *Host { return s.enrolled[key] }

// Bearers returns every host that was ever given a name, in the order of their enrolment.
func (s *state) Bearers(name string) []*Host { return s.bearers[name] }

// Declarations returns the latest value of each key. It must not be changed.
func (s *state) Declarations() map[string][]byte { return s.declarations }

// History lists hosts' starting and ceasing to listen, in the order that fixes the zones.
func (s *state) History() []can.Change[Key] { return s.history }
