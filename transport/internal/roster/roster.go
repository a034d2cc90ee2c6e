package roster

import (
	"crypto/ed25519"
	"crypto/subtle"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

// A Roster is an immutable set of entries, and what follows from them.
type Roster struct {
	fleet   Key
	entries []*held // in order
	byHash  map[Hash]*held
	digest  Hash
	state
}

// New returns the empty roster of the fleet that founder founds.
func New(founder Key) *Roster { return &Roster{fleet: founder, byHash: map[Hash]*held{}} }

// ErrUnknownSigner means that an entry depends on one that has not arrived.
var ErrUnknownSigner = errors.New("a roster entry is signed by a host that has no right to")

// Merge returns the roster with every sound entry of batch added, and those of
// them that were new. The error is about the others.
func (r *Roster) Merge(batch []Signed) (*Roster, []Signed, error) { return r.merge(batch, true) }

func (r *Roster) merge(batch []Signed, verify bool) (*Roster, []Signed, error) {
	var waiting []*held
	var fault error
	for _, s := range batch {
		if r.byHash[s.Hash()] != nil {
			continue
		}
		if e, err := decode(s); err != nil {
			fault = err
		} else {
			waiting = append(waiting, e)
		}
	}
	if len(waiting) == 0 {
		return r, nil, fault
	}

	next := &Roster{fleet: r.fleet, entries: slices.Clone(r.entries), byHash: maps.Clone(r.byHash), digest: r.digest}
	// Revoked hosts count here, so that every host keeps the same entries.
	everAdmin := map[Key]bool{r.fleet: true}
	note := func(e *held) {
		if e.Kind == Enrol {
			everAdmin[e.Host] = everAdmin[e.Host] || e.Admin
		}
	}
	for _, e := range r.entries {
		note(e)
	}
	var added []Signed
	for before := -1; before != len(waiting); {
		before = len(waiting)
		waiting = slices.DeleteFunc(waiting, func(e *held) bool {
			admin, enrolled := everAdmin[e.Signer]
			switch {
			case !admin && (!enrolled || !e.ownAffair()):
				return false
			case next.byHash[e.hash] != nil:
			case verify && !ed25519.Verify(e.Signer[:], signedText(r.fleet, e.signed.Body), e.signed.Signature):
				fault = errors.New("a roster entry has a false signature")
			default:
				note(e)
				next.entries, next.byHash[e.hash] = append(next.entries, e), e
				subtle.XORBytes(next.digest[:], next.digest[:], e.hash[:])
				added = append(added, e.signed)
			}
			return true
		})
	}
	if len(waiting) > 0 {
		fault = ErrUnknownSigner
	}
	if len(added) == 0 {
		return r, nil, fault
	}
	slices.SortFunc(next.entries, inOrder)
	next.state = evaluate(next.fleet, next.entries)
	return next, added, fault
}

// Sign completes and signs entries, which take effect in the order given.
//
// Their clocks exceed all that the signer has seen, whatever the time is. The
// time only orders entries whose signers had not heard from each other, such as
// one made on a host restored from a backup.
func (r *Roster) Sign(private ed25519.PrivateKey, now time.Time, entries ...Entry) []Signed {
	signer := KeyOf(private)
	clock := uint64(max(0, now.UnixMicro()))
	for _, e := range r.entries {
		// A member must not be able to run the admins' clock out.
		if e.Signer == signer || !e.ownAffair() && r.inForce(e) {
			clock = max(clock, e.Clock)
		}
	}
	var signed []Signed
	for _, e := range entries {
		clock++
		e.Format, e.Signer, e.Clock = format, signer, clock
		if e.Kind == Revoke {
			for _, earlier := range r.entries {
				if earlier.Signer == e.Host {
					e.Upholds = append(e.Upholds, earlier.hash)
				}
			}
		}
		body := wire.Marshal(e)
		signed = append(signed, Signed{body, ed25519.Sign(private, signedText(r.fleet, body))})
	}
	return signed
}

// Digest is equal for rosters that hold the same entries.
func (r *Roster) Digest() Hash { return r.digest }

// Hashes names every entry.
func (r *Roster) Hashes() []Hash { return slices.Collect(maps.Keys(r.byHash)) }

// Except returns the entries that are not among hashes.
func (r *Roster) Except(hashes []Hash) []Signed {
	known := make(map[Hash]bool, len(hashes))
	for _, h := range hashes {
		known[h] = true
	}
	var rest []Signed
	for _, e := range r.entries {
		if !known[e.hash] {
			rest = append(rest, e.signed)
		}
	}
	return rest
}

// chain returns the enrolments that lead from the founder to a host.
func (r *Roster) chain(host Key) []Signed {
	var chain []Signed
	for e := r.enrolments[host]; e != nil; e = r.enrolments[e.Signer] {
		chain = append(chain, e.signed)
		if e.Host == r.fleet {
			break
		}
	}
	slices.Reverse(chain)
	return chain
}

// Credentials returns what proves to any member, however long it has been away,
// that host is one: its enrolment, and the dismissal of others that had its name.
func (r *Roster) Credentials(host *Host) []Signed {
	proof := r.chain(host.Key)
	for _, bearer := range r.Bearers(host.Name) {
		proof = append(proof, r.Dismissal(bearer.Key)...)
	}
	return proof
}

// Vouch returns the part of credentials that can be believed, if it makes host a
// member. A stranger's word is taken for enrolments, and for revocations only if
// their signer is in good standing here.
func (r *Roster) Vouch(host Key, credentials []Signed) []Signed {
	var believed []Signed
	for _, kind := range []Kind{Enrol, Revoke} {
		var batch []Signed
		for _, s := range credentials {
			if e, err := decode(s); err == nil && e.Kind == kind && (kind == Enrol || r.Host(e.Signer) != nil) {
				batch = append(batch, s)
			}
		}
		r, batch, _ = r.Merge(batch)
		believed = append(believed, batch...)
	}
	if r.Host(host) == nil {
		return nil
	}
	return believed
}

// Dismissal returns the entries that prove to a host that it is no member, if
// it ever was one.
func (r *Roster) Dismissal(host Key) []Signed {
	if revocations := r.revocations[host]; len(revocations) > 0 {
		return append(r.chain(revocations[0].Signer), revocations[0].signed)
	}
	return nil
}

// Uses counts the hosts that joined with an invitation.
func (r *Roster) Uses(issuer Key, token uint64) int {
	uses := 0
	for _, e := range r.entries {
		if e.Kind == Enrol && e.Signer == issuer && e.Token == token {
			uses++
		}
	}
	return uses
}
