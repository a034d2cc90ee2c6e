package transport

import (
	"cmp"
	"crypto/hmac"
	"encoding/base32"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/roster"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	tokenPrefix     = "sj1"
	defaultValidity = 24 * time.Hour
	maxDoors        = 3
	// An issuer whose clock was set back by more than this cannot tell a token's age.
	clockSlack = 5 * time.Minute
)

// An Invitation says what a token grants.
type Invitation struct {
	Admin   bool
	Tags    []string
	Uses    int           // one if zero
	Expires time.Duration // a day if zero
	Replace string        // the host whose name and tags the newcomer takes; joining revokes it
}

// A token tells a newcomer where to knock and whom to trust.
type token struct {
	Fleet, Issuer fingerprint
	Doors         []string // listening hosts that can reach the issuer
	Pass          pass
}

// A pass is the secret part of a token, which only its issuer is shown. The
// issuer stores nothing: the seal proves the terms and the roster counts the uses.
type pass struct {
	Terms []byte
	Seal  [16]byte
}

type terms struct {
	Serial     uint64
	Issued     int64 // Unix milliseconds on the issuer's clock
	Invitation Invitation
}

var tokenAlphabet = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

func (t token) String() string {
	data := wire.Marshal(t)
	return tokenPrefix + tokenAlphabet.EncodeToString(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
}

func parseToken(text string) (token, error) {
	// Mail and chat wrap long lines.
	text = strings.ToLower(strings.Join(strings.Fields(text), ""))
	body, ok := strings.CutPrefix(text, tokenPrefix)
	if !ok {
		return token{}, fmt.Errorf("that is not a token for this version of hostd: one starts with %q and comes from hostd invite", tokenPrefix)
	}
	damaged := errors.New("the token is damaged or cut short; copy the whole line that hostd invite printed")
	data, err := tokenAlphabet.DecodeString(body)
	end := len(data) - crc32.Size
	if err != nil || end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return token{}, damaged
	}
	t, err := wire.Unmarshal[token](data[:end])
	if err != nil || len(t.Doors) == 0 || len(t.Doors) > maxDoors {
		return token{}, damaged
	}
	for _, door := range t.Doors {
		if roster.CheckAddress(door) != nil {
			return token{}, damaged
		}
	}
	return t, nil
}

func (n *Node) seal(terms []byte) [16]byte {
	mac := derive(n.id.Seed, "token "+string(terms))
	return [16]byte(mac[:16])
}

// Invite returns a token for Join. This host must be serving when it is used.
func (n *Node) Invite(inv Invitation) (string, error) {
	members := n.fleet.Load().Roster
	if err := n.checkAdmin(members, "invite hosts"); err != nil {
		return "", err
	}
	inv.Uses, inv.Expires = cmp.Or(inv.Uses, 1), cmp.Or(inv.Expires, defaultValidity)
	switch {
	case inv.Uses < 0 || inv.Expires < 0:
		return "", errors.New("a token's uses and lifetime must be positive")
	case inv.Replace == "":
	case inv.Uses > 1:
		return "", errors.New("a token that replaces a host has one use")
	case inv.Replace == n.name:
		return "", fmt.Errorf("%s cannot replace itself; ask another admin", n.name)
	case len(members.Bearers(inv.Replace)) == 0:
		return "", absence(members, inv.Replace)
	}
	for _, tag := range inv.Tags {
		if err := roster.CheckName("tag", tag); err != nil {
			return "", err
		}
	}
	t := token{Fleet: fingerprintOf(n.id.Fleet), Issuer: fingerprintOf(n.key)}
	if n.listening() {
		t.Doors = []string{n.config.address()}
	} else {
		for _, relay := range n.relayCandidates() {
			if len(t.Doors) < maxDoors {
				t.Doors = append(t.Doors, relay.Address)
			}
		}
	}
	if len(t.Doors) == 0 {
		return "", errors.New("the fleet has no listening host for a newcomer to dial")
	}
	t.Pass.Terms = wire.Marshal(terms{rand.Uint64(), n.now().UnixMilli(), inv})
	t.Pass.Seal = n.seal(t.Pass.Terms)
	return t.String(), nil
}

// honour returns the terms of a pass that this host issued and that is still good.
func (n *Node) honour(members *roster.Roster, p pass) (terms, error) {
	seal := n.seal(p.Terms)
	if !hmac.Equal(seal[:], p.Seal[:]) {
		return terms{}, fmt.Errorf("the token is not one that %s issued", n.name)
	}
	t, err := wire.Unmarshal[terms](p.Terms)
	if err != nil {
		return t, err
	}
	if age := n.now().Sub(time.UnixMilli(t.Issued)); age > t.Invitation.Expires || age < -clockSlack {
		return t, errors.New("the token has expired; get another with hostd invite")
	}
	if members.Uses(n.key, t.Serial) >= t.Invitation.Uses {
		return t, errors.New("the token has been used; get another with hostd invite")
	}
	return t, nil
}
