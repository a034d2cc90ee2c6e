package transport

import (
	"bytes"
	"context"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/directory"
	"github.com/sojourn-agents/sojourn/transport/internal/roster"
)

func TestOnlineIsKnownWithoutALink(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.grow(7)
	van := f.add("van", metered)
	f.add("shop", dialsOut)
	f.ok(f.nodes["shop"].Attach(f.ctx(), "depot-6"))
	f.agree()
	f.eventually("van knows where shop is", func() bool { return f.sees("van", "shop").Relay == "depot-6" })
	if seen := f.sees("van", "shop"); seen.Version != Version || seen.Home == "" || len(van.directLinks()) != 1 {
		t.Errorf("van sees %+v, with %d links", seen, len(van.directLinks()))
	}

	// With all its neighbours gone, hq is still of the fleet, and they are missed.
	neighbours := f.sees("hq", "hq").Neighbours
	for _, name := range neighbours {
		f.stop(name)
	}
	f.stop("shop")
	f.agree()
	if seen := f.sees("van", "shop"); seen.LastSeen.IsZero() {
		t.Errorf("van sees %+v", seen)
	}
	for _, name := range neighbours {
		f.start(name)
	}
	f.agree()
}

func TestProbeMeasuresAndExplains(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.prepare = func(n *Node) { n.SetCondition(func() float64 { return 0.5 }, func() string { return "" }) }
	for _, name := range []string{"laptop", "shop", "closed"} {
		f.add(name, dialsOut)
	}
	for _, name := range []string{"crashed", "squatted", "newer"} {
		f.add(name, listens)
	}
	f.ok(f.join("never", must(f.nodes["hq"].Invite(Invitation{})), dialsOut))
	f.stop("closed")
	f.crash("crashed")
	f.stop("squatted")
	f.configs["squatter"] = must(Init(f.dir("squatter"), "squatted", f.configs["squatted"]))
	f.start("squatter")
	f.stop("newer")
	f.prepare = func(n *Node) { n.edition = edition{protocol + 1, "9.0.0"} }
	f.start("newer")

	peers := f.nodes["laptop"].Probe(f.ctx())
	for name, want := range map[string]string{
		"closed":   "not connected; it was last attached to hq",
		"never":    "has never connected",
		"crashed":  "nothing answers on UDP at " + f.configs["crashed"].Listen,
		"squatted": "belongs to another fleet",
		"newer":    "runs a newer version, 9.0.0",
	} {
		if p := peerNamed(peers, name); p.Online || !strings.Contains(p.Trouble, want) {
			t.Errorf("%s: online %v, %q; want %q", name, p.Online, p.Trouble, want)
		}
	}
	if p := peerNamed(peers, "shop"); !p.Online || p.RTT == 0 || p.Load != 0.5 || p.BytesIn == 0 || p.BytesOut == 0 || p.Trouble != "" {
		t.Errorf("shop: %+v", p)
	}
	f.fails(f.echo("newer", "hq"), "runs an older version")
}

func TestStrangersAreRefused(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	hq := f.nodes["hq"]
	// It knows the fleet's key, and has made up a roster in which it is a member.
	id := newIdentity()
	id.Fleet = hq.id.Fleet
	key := roster.KeyOf(id.private())
	forged := hq.fleet.Load().Sign(id.private(), time.Now(), roster.Entry{Kind: roster.Enrol, Host: key, Name: "stranger", Admin: true})
	var network sockets
	defer network.close()
	conn := must(network.dial(f.ctx(), hq.Self().Address, must(newTLS(id.private(), fingerprintOf(id.Fleet), forLink)), patience))
	s := &stream{quic: must(conn.OpenStream())}
	must(ask[edition](s, hq.edition))
	if answer := must(ask[hello](s, hello{Entries: forged})); !strings.Contains(answer.Refusal, "not a member") || len(answer.Entries) > 0 {
		t.Errorf("got %+v", answer)
	}
	// Nothing reads its other streams, and it may not fill them.
	for conn.Context().Err() == nil {
		if raw, err := conn.OpenStream(); err == nil {
			_, _ = raw.Write(append([]byte("\x04echo"), make([]byte, 100<<10)...))
		}
	}
	if len(hq.Members()) != 1 || hq.linkCount.Load() != 0 {
		t.Errorf("hq has %d members and %d links", len(hq.Members()), hq.linkCount.Load())
	}
}

func TestCrashedHostsAreMissedAndWelcomedBack(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.add("van", metered)
	shop := f.add("shop", dialsOut)
	s := must(shop.Dial(f.ctx(), "van", "echo"))
	must(io.ReadFull(s, make([]byte, len("shop>van:"))))

	f.crash("hq")
	_, err := s.Read(make([]byte, 1))
	f.fails(err, "stream with van: the path through the relay broke")
	back := make(chan error)
	go func() { back <- shop.Await(f.ctx(), "van") }()
	f.start("hq")
	f.ok(<-back)
	f.reaches("shop", "van")

	f.crash("van")
	f.start("van")
	f.reaches("shop", "van")
	ctx, cancel := context.WithTimeout(f.ctx(), 50*time.Millisecond)
	defer cancel()
	f.stop("van")
	f.agree()
	f.fails(shop.Await(ctx, "van"), "cannot reach van")
}

func TestVisitorsMoveAndFailOver(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.grow(2)
	shop, van := f.add("shop", dialsOut), f.add("van", metered)
	f.fails(shop.Attach(f.ctx(), "van"), "only dials out")
	f.fails(f.nodes["hq"].Attach(f.ctx(), "depot-0"), "needs no relay")
	f.ok(f.echo("depot-0", "shop")) // a link through hq, which is no way to attach
	f.ok(shop.Attach(f.ctx(), "depot-0"))
	if location, _, err := van.fetch(f.ctx(), "shop", shop.own(directory.Location)); err != nil || location.Relay != "depot-0" {
		t.Errorf("its home says %+v, %v", location, err)
	}
	f.ok(f.echo("van", "shop"))

	f.stop("shop")
	shop = f.start("shop")
	f.eventually("shop is back at depot-0", func() bool { relay, _ := shop.Relay(); return relay.Name == "depot-0" })
	f.stop("depot-0")
	f.stop("hq")
	f.reaches("van", "shop")
	if relay, _ := shop.Relay(); relay.Name != "depot-1" {
		t.Errorf("shop is attached to %q", relay.Name)
	}
}

func TestARelaySeesOnlyCiphertext(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	var seen tap
	f.stop("hq")
	f.prepare = func(n *Node) {
		n.services[relayService] = func(ctx context.Context, caller *stream) {
			_, _ = receive[roster.Key](caller, maxGreeting)
			callee, err := n.openTo(ctx, n.fleet.Load().Named("shop"), tunnelService)
			if err != nil {
				return
			}
			_ = send(caller, true)
			defer callee.close()
			go func() { _, _ = io.Copy(caller, io.TeeReader(callee, &seen)) }()
			_, _ = io.Copy(callee, io.TeeReader(caller, &seen))
		}
	}
	f.start("hq")
	f.add("shop", dialsOut)
	secret := bytes.Repeat([]byte("takings "), 1000)
	s := must(f.add("van", dialsOut).Dial(f.ctx(), "shop", "echo"))
	must(s.Write(secret))
	must(io.ReadFull(s, make([]byte, len(secret))))
	seen.Lock()
	defer seen.Unlock()
	if len(seen.bytes) < 2*len(secret) || bytes.Contains(seen.bytes, []byte("takings")) {
		t.Errorf("the relay carried %d bytes, and may have read them", len(seen.bytes))
	}
}

type tap struct {
	sync.Mutex
	bytes []byte
}

func (t *tap) Write(p []byte) (int, error) {
	t.Lock()
	defer t.Unlock()
	t.bytes = append(t.bytes, p...)
	return len(p), nil
}

func TestAListenerMayChangeItsAddress(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.add("depot", listens)
	f.add("shop", dialsOut)
	for _, c := range []Config{must(listens.settle()), dialsOut, must(listens.settle())} {
		f.stop("depot")
		f.configs["depot"] = c
		f.start("depot")
		f.eventually("shop has the address", func() bool { return f.sees("shop", "depot").Address == c.Listen })
		f.reaches("shop", "depot")
	}
}

func TestIdleLinksAreRetired(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.stop("hq")
	f.prepare = func(n *Node) { n.idleLimit = 50 * time.Millisecond }
	hq := f.start("hq")
	depot, shop, van := f.add("depot", listens), f.add("shop", dialsOut), f.add("van", dialsOut)
	held := must(van.Dial(f.ctx(), "depot", "echo"))
	f.ok(f.echo("shop", "depot"))
	f.ok(f.echo("shop", "van"))
	f.eventually("only needed links are left", func() bool {
		return shop.linkCount.Load() == 1 && van.linkCount.Load() == 2 && depot.linkCount.Load() == 2 && hq.linkCount.Load() == 3
	})
	f.agree()
	f.ok(held.CloseWrite())
	if got := string(must(io.ReadAll(held))); got != "van>depot:" {
		t.Errorf("got %q", got)
	}
}

func TestAHostAwayForAYearConnects(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.add("cabin", dialsOut)
	f.stop("cabin")
	f.stop("hq")
	f.prepare = func(n *Node) { n.now = func() time.Time { return time.Now().AddDate(1, 0, 0) } }
	f.start("hq")
	f.addBy("hq", "annex", listens, Invitation{Admin: true})
	f.addBy("annex", "shop", dialsOut, Invitation{})
	f.prepare = func(n *Node) { n.now = func() time.Time { return time.Unix(0, 0) } }
	f.start("cabin")
	f.reaches("cabin", "shop")
	f.agree()
}

// Every listening host pays for each announcement, so a newcomer must not make all its neighbours announce it at once.
func TestOnlyVitalLinksAreAnnouncedAtOnce(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.grow(3)
	f.agree()
	hq := f.nodes["hq"] // zone 00; its successor is depot-1, in 01, and its other neighbour depot-0, in 10
	f.eventually("hq has announced both", func() bool { return len(hq.announcedBy(hq.key)) == 2 })
	for listed, want := range map[string]bool{"depot-1": false, "depot-0": true, "depot-0 depot-1 gone": true} {
		var record directory.Content
		for name := range strings.FieldsSeq(listed) {
			record.Links = append(record.Links, directory.Contact{Name: name, Software: Version})
		}
		if _, _, urgent := hq.contacts(record.Links); urgent != want {
			t.Errorf("with %s announced, urgent is %v", listed, urgent)
		}
	}
}
