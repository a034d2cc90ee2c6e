package transport

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/roster"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

func TestBadTokensAreRefused(t *testing.T) {
	t.Parallel()
	f, other := newFleet(t), newFleet(t)
	hq := f.nodes["hq"]
	used := must(hq.Invite(Invitation{}))
	f.ok(f.join("first", used, dialsOut))
	altered := func(text string, change func(*token)) string {
		t := must(parseToken(text))
		change(&t)
		return t.String()
	}
	expired := must(hq.Invite(Invitation{Expires: time.Nanosecond}))
	good := must(hq.Invite(Invitation{}))

	for _, c := range []struct{ name, token, want string }{
		{"shop", used, "has been used"},
		{"shop", expired, "has expired"},
		{"shop", good[:len(good)-5], "cut short"},
		{"shop", "hello", "not a token"},
		{"shop", altered(must(other.nodes["hq"].Invite(Invitation{})), func(t *token) { t.Doors[0] = hq.Self().Address }), "another fleet"},
		{"shop", altered(good, func(t *token) { t.Issuer[0]++ }), "no longer in the fleet"},
		{"shop", altered(good, func(t *token) {
			terms := must(wire.Unmarshal[terms](t.Pass.Terms))
			terms.Invitation.Admin = true
			t.Pass.Terms = wire.Marshal(terms)
		}), "not one that hq issued"},
		{"first", good, "already has a host named first"},
		{"a,b", good, "not a valid host name"},
	} {
		// A refusal does not wait.
		_, err := Join(f.ctx(), f.dir("new"), c.name, c.token, dialsOut, time.Hour)
		f.fails(err, c.want)
	}
	if _, err := Identify(f.dir("new")); !errors.Is(err, fs.ErrNotExist) || len(hq.Members()) != 2 {
		t.Errorf("after refusals: %v, and %d members", err, len(hq.Members()))
	}
	f.ok(f.join("shop", " "+strings.ToUpper(good[:50])+"\r\n"+good[50:]+"\n", dialsOut))
}

func TestTokenUsesAreCountedUnderContention(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	text := must(f.nodes["hq"].Invite(Invitation{Uses: 3, Tags: []string{"shop"}}))
	var joined atomic.Int32
	each([]string{"a", "b", "c", "d", "e", "f"}, func(name string) {
		if _, err := Join(f.ctx(), f.dir(name), name, text, dialsOut, 0); err == nil {
			joined.Add(1)
		}
	})
	if shops := must(f.nodes["hq"].Select("tag:shop")); joined.Load() != 3 || len(shops) != 3 {
		t.Errorf("%d joined, and the roster has %d", joined.Load(), len(shops))
	}
}

func TestJoiningTwiceIsHarmless(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	text := must(f.nodes["hq"].Invite(Invitation{}))
	f.ok(f.join("depot", text, listens))
	first := f.configs["depot"]
	f.ok(f.join("depot", text, listens))
	if f.configs["depot"] != first {
		t.Errorf("%v became %v", first, f.configs["depot"])
	}
	_, err := Join(f.ctx(), f.dir("depot"), "other", text, listens, 0)
	f.fails(err, "already holds the host depot")
	_, err = Init(f.dir("depot"), "depot", Config{})
	f.fails(err, "already holds the host depot")

	// As if the answer had been lost.
	id := must(readDossier(f.dir("depot"))).identity
	id.Fleet = roster.Key{}
	f.ok(id.save(f.dir("depot")))
	f.ok(f.join("depot", text, listens))
	f.start("depot")
	f.reaches("hq", "depot")

	f.stop("depot")
	for _, name := range StateFiles {
		if mode := must(os.Stat(filepath.Join(f.dir("depot"), name))).Mode(); mode != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %v", name, mode)
		}
	}
	f.fails(f.join("twin", must(f.nodes["hq"].Invite(Invitation{})), f.configs["depot"]), "depot already listens at")
}

func TestJoinWaitsForTheIssuer(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	text := must(f.nodes["hq"].Invite(Invitation{}))
	f.stop("hq")
	f.fails(f.join("shop", text, dialsOut), "nothing answers on UDP")
	f.ok(os.RemoveAll(f.dir("shop")))
	done := make(chan error)
	go func() { _, err := Join(f.ctx(), f.dir("shop"), "shop", text, dialsOut, patience); done <- err }()
	f.eventually("the join has begun", func() bool { _, err := os.Stat(f.dir("shop")); return err == nil })
	f.start("hq")
	f.ok(<-done)
}

func TestOtherAdminsEnrolWithTheFounderGone(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.add("away", dialsOut)
	f.stop("away")
	annex := f.addBy("hq", "annex", listens, Invitation{Admin: true})
	f.addBy("hq", "laptop", dialsOut, Invitation{Admin: true})
	f.stop("hq")
	f.addBy("annex", "shop", dialsOut, Invitation{})
	f.reaches("annex", "laptop")
	f.addBy("laptop", "van", dialsOut, Invitation{})
	f.reaches("van", "shop")

	// The founder's machine is rebuilt, and a host that knows only the old key comes back.
	f.ok(annex.Tag("hq", "office"))
	f.ok(os.RemoveAll(f.dir("hq")))
	text := must(annex.Invite(Invitation{Replace: "hq"}))
	f.fails(f.join("head", text, dialsOut), "join under that name")
	f.ok(f.join("hq", text, f.configs["hq"]))
	if self := f.start("hq").Self(); self.Admin || !slices.Equal(self.Tags, []string{"office"}) {
		t.Errorf("the replacement is %+v", self)
	}
	f.start("away")
	f.reaches("away", "hq")
	f.reaches("van", "away")
}

func TestARevokedHostPassesItsTagsToItsReplacement(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	hq := f.nodes["hq"]
	f.addBy("hq", "shop", dialsOut, Invitation{Tags: []string{"north"}})
	for _, move := range [][]string{{"-north", "south"}, {"-south", "west"}} {
		f.ok(hq.Tag("shop", move...))
		f.stop("shop")
		f.ok(hq.Revoke("shop"))
		f.ok(os.RemoveAll(f.dir("shop")))
		if got := f.addBy("hq", "shop", dialsOut, Invitation{Replace: "shop"}).Self().Tags; !slices.Equal(got, move[1:]) {
			t.Errorf("the replacement has the tags %q", got)
		}
	}
}

func TestAddressesAreSettled(t *testing.T) {
	for given, want := range map[Config]string{
		{Listen: "192.0.2.7"}:                             "192.0.2.7:7400 ",
		{Listen: "::1"}:                                   "[::1]:7400 ",
		{Listen: "[::1]:9"}:                               "[::1]:9 ",
		{Listen: "9", Advertise: "hq.example"}:            ":9 hq.example:9",
		{Listen: "0.0.0.0:9", Advertise: "hq.example:10"}: "0.0.0.0:9 hq.example:10",
		{Listen: ":9", Advertise: "0.0.0.0"}:              "nobody can dial",
		{Listen: "hq:99999"}:                              "is not an address",
		{Listen: "udp://hq:9"}:                            "is not an address",
		{Listen: "h q:9"}:                                 "is not an address",
		{Advertise: "hq.example"}:                         "must listen",
	} {
		c, err := given.settle()
		if got := fmt.Sprint(c.Listen, " ", c.Advertise); err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %q, %v; want %q", given, got, err, want)
		}
	}
}
