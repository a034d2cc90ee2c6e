package transport

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestTagsSelectHosts(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	hq, shop := f.nodes["hq"], f.addBy("hq", "shop-2", dialsOut, Invitation{Tags: []string{"shop", "new"}})
	changed := shop.Changed()
	f.ok(hq.Tag("shop-2", "north", "-new"))
	f.ok(hq.Tag("hq", "north"))
	<-changed
	f.ok(shop.SyncRoster(f.ctx(), "hq"))
	var names []string
	for _, m := range must(shop.Select("tag:shop, tag:north,hq")) {
		names = append(names, m.Name)
	}
	if !slices.Equal(names, []string{"shop-2", "hq"}) || !slices.Equal(shop.Self().Tags, []string{"north", "shop"}) {
		t.Errorf("selected %v; shop-2 has %v", names, shop.Self().Tags)
	}
	for hosts, want := range map[string]string{
		"shpo-2":    `no host "shpo-2"; did you mean "shop-2"?`,
		"HQ":        `no host "HQ"; did you mean "hq"?`,
		"warehouse": `no host "warehouse"`,
		"tag:shops": `no host has the tag "shops"; did you mean "shop"?`,
	} {
		if _, err := shop.Select(hosts); !errors.Is(err, errUnknownHost) || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	f.fails(hq.Tag("hq", "a b"), "not a valid tag")

	_, inviteErr := shop.Invite(Invitation{})
	for _, err := range []error{inviteErr, shop.Tag("hq", "x"), shop.Revoke("hq"), shop.Declare("k", []byte("v"))} {
		if !errors.Is(err, ErrNotAdmin) {
			t.Errorf("a member got %v", err)
		}
	}
	if signature := shop.Sign([]byte("m")); !must(hq.Member("shop-2")).Verify([]byte("m"), signature) || hq.Self().Verify([]byte("m"), signature) {
		t.Error("a signature does not tell its host")
	}
	if hq.Secret("a") != shop.Secret("a") || hq.Secret("a") == hq.Secret("b") {
		t.Error("a secret is not the fleet's, or not its purpose's")
	}
}

func TestRevocationCutsLinksAndReachesTheAbsent(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	hq, depot := f.nodes["hq"], f.add("depot", listens)
	thief := f.add("thief", dialsOut)
	for _, name := range []string{"asleep", "lost"} {
		f.add(name, listens)
		f.stop(name)
	}
	depot.Handle("hold", func(ctx context.Context, s Stream) { must(s.Write([]byte{1})); <-ctx.Done() })
	s := must(thief.Dial(f.ctx(), "depot", "hold"))
	must(s.Read(make([]byte, 1)))
	waiting := make(chan error)
	go func() { waiting <- depot.Await(f.ctx(), "lost") }()

	f.ok(hq.Revoke("thief"))
	f.ok(hq.Revoke("lost"))
	_, err := s.Read(make([]byte, 1))
	f.fails(err, "revoked")
	if err := <-waiting; !errors.Is(err, ErrRevoked) {
		t.Errorf("waiting for a revoked host: %v", err)
	}
	f.eventually("thief knows", thief.Revoked)
	f.fails(f.echo("thief", "hq"), "this host, thief, was revoked")

	asleep := f.start("asleep")
	f.eventually("asleep knows", func() bool { _, err := asleep.Member("thief"); return errors.Is(err, ErrRevoked) })
	f.eventually("lost knows", f.start("lost").Revoked)
	f.stop("lost")
	if _, err := Open(f.dir("lost"), f.configs["lost"], nil); !errors.Is(err, ErrRevoked) {
		t.Errorf("opening a revoked host: %v", err)
	}
}

func TestLeavingStrandsNobody(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	hq, shop := f.nodes["hq"], f.add("shop", dialsOut)
	f.fails(hq.Revoke("hq"), "hostd leave")
	f.fails(hq.Leave(f.ctx()), "only admin")
	laptop := f.addBy("hq", "laptop", dialsOut, Invitation{Admin: true})
	f.fails(hq.Leave(f.ctx()), "only listening host")
	f.fails(laptop.Revoke("hq"), "only listening host")
	f.stop("hq")
	f.fails(shop.Leave(f.ctx()), "has not left")

	hq = f.start("hq")
	f.agree()
	f.add("depot", listens)
	f.ok(hq.Leave(f.ctx()))
	f.reaches("laptop", "shop")
	f.ok(shop.Leave(f.ctx()))
	f.eventually("two are left", func() bool { return len(laptop.Members()) == 2 })
	if !hq.Revoked() || !shop.Revoked() {
		t.Error("a host that left does not know it")
	}
}

func TestATornRosterIsMadeWhole(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.add("shop", dialsOut)
	f.ok(f.nodes["hq"].Declare("key", []byte("value")))
	f.ok(f.nodes["shop"].SyncRoster(f.ctx(), "hq"))
	f.stop("shop")
	path := filepath.Join(f.dir("shop"), rosterFile)
	f.ok(os.Truncate(path, must(os.Stat(path)).Size()-3))
	f.ok(os.WriteFile(filepath.Join(f.dir("shop"), directoryFile), nil, 0o600))
	f.ok(f.start("shop").SyncRoster(f.ctx(), "hq"))
	f.stop("shop")
	f.stop("hq")
	if got := string(f.start("shop").Declarations("")["key"]); got != "value" {
		t.Errorf("got %q", got)
	}
}

// The tree that carries a change must not lose the branch behind a host that has fallen silent.
func TestAChangeGoesRoundASilentHost(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.grow(15)
	f.ok(f.add("shop", dialsOut).Attach(f.ctx(), "depot-14"))
	f.agree()
	hq, gateway := f.nodes["hq"], f.nodes["depot-0"] // hq's only neighbour in the other half of the space
	toGateway := must(hq.connect(f.ctx(), gateway.fleet.Load().self))
	f.crash(gateway.name)
	squatter := must(listenUDP(gateway.config.Listen)) // so that the port is silent, and not closed
	defer func() { _ = squatter.Close() }()

	f.ok(hq.Declare("key", []byte("value")))
	for name, n := range f.nodes {
		f.eventually(name+" has the change", func() bool { return len(n.Declarations("key")) == 1 })
	}
	if toGateway.ctx.Err() != nil {
		t.Error("the change waited for the silent link to be closed")
	}
}
