package roster

import (
	"cmp"
	"slices"
)

// authority decides which entries are in force.
//
// A revoked admin still has its key and can sign with any clock, so a
// revocation lists the entries of its host that stand, and voids the rest.
type authority struct {
	enrolments  map[Key]*held   // of every host whose chain to the founder stands, revoked or not
	seniority   map[Key]int     // lower is nearer the founder, then earlier
	revocations map[Key][]*held // by the host that they revoke
}

// judge settles the revocations. Where two would void each other, that of the
// senior signer stands, so a fleet is never left without an admin.
func judge(fleet Key, entries []*held) authority {
	enrolledBy := map[Key][]*held{}
	var claims []*held
	for _, e := range entries {
		switch e.Kind {
		case Enrol:
			enrolledBy[e.Signer] = append(enrolledBy[e.Signer], e)
		case Revoke:
			claims = append(claims, e)
		}
	}
	for {
		a := authority{revocations: map[Key][]*held{}}
		a.trace(fleet, enrolledBy)
		slices.SortStableFunc(claims, func(x, y *held) int { return cmp.Compare(a.seniority[x.Signer], a.seniority[y.Signer]) })
		var accepted []*held
		for _, claim := range claims {
			if !a.inForce(claim) {
				continue
			}
			accepted = append(accepted, claim)
			a.revocations[claim.Host] = append(a.revocations[claim.Host], claim)
			if len(enrolledBy[claim.Host]) > 0 {
				a.trace(fleet, enrolledBy)
			}
		}
		// A junior's revocation may have voided one accepted before it.
		voided := slices.IndexFunc(accepted, func(e *held) bool { return !a.inForce(e) })
		if voided < 0 {
			return a
		}
		claims = slices.DeleteFunc(claims, func(e *held) bool { return e == accepted[voided] })
	}
}

// trace follows the upheld enrolments outward from the founder.
func (a *authority) trace(fleet Key, enrolledBy map[Key][]*held) {
	size := len(enrolledBy[fleet])
	a.enrolments, a.seniority = make(map[Key]*held, size), make(map[Key]int, size)
	for admins := []Key{fleet}; len(admins) > 0; admins = admins[1:] {
		for _, e := range enrolledBy[admins[0]] {
			if a.enrolments[e.Host] != nil || !a.upheld(e) || e.Host == fleet && e.Signer != fleet {
				continue
			}
			a.enrolments[e.Host], a.seniority[e.Host] = e, len(a.seniority)
			if e.Admin && e.Host != fleet {
				admins = append(admins, e.Host)
			}
		}
	}
}

func (a *authority) upheld(e *held) bool {
	for _, revocation := range a.revocations[e.Signer] {
		if revocation != e && !slices.Contains(revocation.Upholds, e.hash) {
			return false
		}
	}
	return true
}

func (a *authority) inForce(e *held) bool {
	signer := a.enrolments[e.Signer]
	return signer != nil && (signer.Admin || e.ownAffair()) && a.upheld(e)
}
