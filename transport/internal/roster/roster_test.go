package roster

import (
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/transport/can"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

func private(who string) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(who))
	return ed25519.NewKeyFromSeed(seed[:])
}

func key(who string) Key { return KeyOf(private(who)) }

// by signs with a clock stuck at 1970, so that no test rests on the time.
func by(r *Roster, signer string, entries ...Entry) *Roster {
	r, _, _ = r.Merge(r.Sign(private(signer), time.Unix(0, 0), entries...))
	return r
}

func admin(who string) Entry {
	return Entry{Kind: Enrol, Host: key(who), Name: who, Admin: true, Address: who + ":1"}
}
func member(who string) Entry { return Entry{Kind: Enrol, Host: key(who), Name: who} }
func revoke(who string) Entry { return Entry{Kind: Revoke, Host: key(who)} }

func founded(entries ...Entry) *Roster {
	return by(New(key("hq")), "hq", append([]Entry{admin("hq")}, entries...)...)
}

func union(a, b *Roster) *Roster {
	a, _, _ = a.Merge(b.Except(nil))
	return a
}

func names(r *Roster) string {
	var all []string
	for _, host := range r.Members() {
		all = append(all, host.Name)
	}
	return strings.Join(all, " ")
}

func TestWhoIsAMember(t *testing.T) {
	base := by(founded(admin("a"), admin("b"), member("m")), "a", member("early"))
	for name, c := range map[string]struct {
		roster *Roster
		want   string
	}{
		"a member enrols nobody":        {by(base, "m", member("x")), "a b early hq m"},
		"a member revokes nobody":       {by(base, "m", revoke("a")), "a b early hq m"},
		"a member may leave":            {by(base, "m", revoke("m")), "a b early hq"},
		"revocation wins":               {by(base, "hq", revoke("m"), member("m")), "a b early hq"},
		"earlier enrolments stand":      {by(base, "b", revoke("hq"), revoke("a")), "b early m"},
		"later enrolments do not":       {union(by(base, "hq", revoke("a")), by(by(base, "a", admin("x")), "x", member("y"))), "b early hq m"},
		"nor do later revocations":      {union(by(base, "b", revoke("hq")), by(base, "hq", revoke("m"))), "a b early m"},
		"the senior wins a duel":        {union(by(base, "hq", revoke("a")), by(base, "a", revoke("hq"))), "b early hq m"},
		"also against a puppet":         {union(by(base, "hq", revoke("a")), by(by(base, "a", admin("x")), "x", revoke("hq"))), "b early hq m"},
		"a void enrolment ousts nobody": {union(by(base, "hq", revoke("a")), by(founded(admin("a")), "a", member("m"))), "b early hq m"},
		"a name is held once":           {union(by(base, "a", member("x")), by(base, "b", Entry{Kind: Enrol, Host: key("y"), Name: "x"})), "a b early hq m x"},
	} {
		if got := names(c.roster); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAMemberCannotStopTheClock(t *testing.T) {
	r := founded(member("m"))
	body := wire.Marshal(Entry{Format: format, Kind: Move, Signer: key("m"), Host: key("m"), Clock: math.MaxUint64 - 1})
	r, added, err := r.Merge([]Signed{{body, ed25519.Sign(private("m"), signedText(r.fleet, body))}})
	for _, value := range []string{"1", "2", "3"} {
		r = by(r, "hq", Entry{Kind: Declare, Name: "k", Value: []byte(value)})
	}
	if got := string(r.Declarations()["k"]); len(added) != 1 || got != "3" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestForgeriesAreRefused(t *testing.T) {
	r := founded()
	forged := r.Sign(private("hq"), time.Now(), member("x"))
	forged[0].Signature[0]++
	foreign := New(key("other")).Sign(private("hq"), time.Now(), member("x"))
	for _, batch := range [][]Signed{forged, foreign, r.Sign(private("x"), time.Now(), admin("x"))} {
		if _, added, err := r.Merge(batch); len(added) > 0 || err == nil {
			t.Errorf("%d added, %v", len(added), err)
		}
	}
}

func TestCredentialsConvinceTheAbsent(t *testing.T) {
	stale := founded(admin("a"), member("shop"))
	now := by(by(stale, "a", admin("b")), "b", revoke("shop"), Entry{Kind: Enrol, Host: key("new"), Name: "shop"})
	credentials := now.Credentials(now.Named("shop"))
	if r, _, _ := stale.Merge(stale.Vouch(key("new"), credentials)); r.Named("shop").Key != key("new") {
		t.Error("a replacement is not believed")
	}
	if by(stale, "hq", revoke("a")).Vouch(key("new"), credentials) != nil {
		t.Error("a revoked admin's word is taken")
	}
	// Nor may the revoked founder slip a revocation in with a good host's credentials.
	wary := by(stale, "a", revoke("hq"))
	if r, _, _ := wary.Merge(wary.Vouch(key("new"), append(credentials, by(stale, "hq", revoke("a")).Except(nil)...))); names(r) != "a b shop" {
		t.Errorf("the members are %s", names(r))
	}
}

func describe(r *Roster) string {
	var text strings.Builder
	space := can.Replay(r.History())
	for _, host := range r.Members() {
		zone, has := space.Zone(host.Key)
		fmt.Fprintln(&text, *host, zone, has == host.Listening())
	}
	fmt.Fprintln(&text, r.Declarations(), r.Digest())
	return text.String()
}

// Hosts act on stale rosters, honestly or not. Then each hears everything, in
// its own order, and all must say the same.
func TestOrderDoesNotMatter(t *testing.T) {
	who := strings.Fields("hq a b c d e f g")
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func() string { return who[random.IntN(len(who))] }
		views := slices.Repeat([]*Roster{founded(admin("a"), admin("b"))}, 3)
		for range 40 {
			i, signer, host := random.IntN(3), who[random.IntN(4)], pick()
			choices := []Entry{
				admin(host), member(host), revoke(host), {Kind: Enrol, Host: key(host), Name: pick(), Address: "x:2"},
				{Kind: Tag, Host: key(host), Tags: []string{pick(), "-" + pick()}},
				{Kind: Move, Host: key(signer), Address: []string{"", "y:3"}[random.IntN(2)]},
				{Kind: Declare, Name: pick(), Value: []byte(pick())},
			}
			if views[i] = by(views[i], signer, choices[random.IntN(len(choices))]); random.IntN(4) == 0 {
				views[i] = union(views[i], views[random.IntN(3)])
			}
		}
		whole := union(union(views[0], views[1]), views[2])
		want := describe(whole)
		if strings.Contains(want, " false\n") || len(can.Replay(whole.History()).Keepers(0)) > len(whole.Members()) {
			t.Fatalf("seed %d: zones and listening hosts differ:\n%s", seed, want)
		}
		for _, view := range views {
			entries := whole.Except(nil)
			random.Shuffle(len(entries), func(i, j int) { entries[i], entries[j] = entries[j], entries[i] })
			view, _, _ = view.merge(entries[:len(entries)/2], false)
			if view, _, _ = view.merge(entries, false); describe(view) != want {
				t.Fatalf("seed %d:\n%s\nwant\n%s", seed, describe(view), want)
			}
		}
	}
}

func TestEveryTearLeavesAnEarlierRoster(t *testing.T) {
	first := founded()
	second := by(first, "hq", revoke("x"), member("shop"))
	file := append(first.Encode(), encodeBatch(second.Except(first.Hashes()))...)
	for size := len(first.Encode()); size <= len(file); size++ {
		want, wantSound := first, len(first.Encode())
		if size == len(file) {
			want, wantSound = second, size
		}
		if r, sound, err := Decode(key("hq"), file[:size]); err != nil || r.Digest() != want.Digest() || sound != wantSound {
			t.Fatalf("cut at %d: %d sound, %v", size, sound, err)
		}
	}
}

// An admin can sign any bytes, and they must not crash a host.
func FuzzEntry(f *testing.F) {
	base := founded(admin("a"), member("m"))
	for _, s := range by(base, "hq", revoke("a"), Entry{Kind: Tag, Host: key("m"), Tags: []string{"-x"}}, Entry{Kind: Move, Host: key("hq")}).Except(nil) {
		f.Add(s.Body)
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		r, _, _ := base.merge([]Signed{{Body: body}}, false)
		for _, host := range r.Members() {
			r.Credentials(host)
		}
		if again, _, err := Decode(key("hq"), r.Encode()); err != nil || describe(again) != describe(r) {
			t.Errorf("the roster does not survive its file: %v", err)
		}
		_, _, _ = Decode(key("hq"), append([]byte(logHeader), body...))
	})
}
