package directory

import (
	"crypto/ed25519"
	"errors"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

func TestOnlyTheOwnersNewestRecordIsKept(t *testing.T) {
	_, owner, _ := ed25519.GenerateKey(nil)
	_, stranger, _ := ed25519.GenerateKey(nil)
	id := ID{Owner: roster.KeyOf(owner), Kind: Location}
	members := roster.New(id.Owner)
	members, _, _ = members.Merge(members.Sign(owner, time.Now(), roster.Entry{Kind: roster.Enrol, Host: id.Owner, Name: "hq", Admin: true}))

	var set Set
	added, err := set.Merge(members, []Signed{
		Sign(owner, Stamp{id, 2}, Content{Relay: "newer"}),
		Sign(owner, Stamp{id, 1}, Content{Relay: "older"}),
		Sign(stranger, Stamp{id, 3}, Content{Relay: "forged"}),
	})
	if len(added) != 1 || err == nil || set.Get(id).Relay != "newer" {
		t.Errorf("%d added, %v; it says %q", len(added), err, set.Get(id).Relay)
	}
	unknown := Sign(stranger, Stamp{ID{Owner: roster.KeyOf(stranger), Kind: Tables}, 1}, Content{})
	if _, err := set.Merge(members, []Signed{unknown}); !errors.Is(err, ErrUnknownOwner) {
		t.Errorf("a stranger's record: %v", err)
	}
	never := func(*Record) bool { return false }
	if len(set.Missing([]Stamp{{id, 1}}, never)) != 1 || len(set.Missing([]Stamp{{id, 2}}, never)) != 0 {
		t.Error("a comparison does not find just what is newer")
	}
}
