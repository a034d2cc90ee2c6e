package transport

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/transport/internal/directory"
)

func (f *testFleet) grow(listeners int) {
	for i := range listeners {
		f.add(fmt.Sprint("depot-", i), listens)
	}
}

func (f *testFleet) reads(from, host, topic, want string) {
	f.Helper()
	f.eventually(fmt.Sprintf("%s reads %q from %s", from, want, host), func() bool {
		got, err := f.nodes[from].Lookup(f.ctx(), host, topic)
		return err == nil && string(got) == want
	})
}

func TestDirectoryFollowsItsOwners(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	hq, shop := f.nodes["hq"], f.add("shop", dialsOut)
	hq.PublishTables([]string{"Orders", "staff"})
	shop.PublishTables([]string{"orders", "stock"})
	shop.Publish("schema", []byte("v1"))
	if got := must(hq.Holders(f.ctx(), "ORDERS")); !slices.Equal(got, []string{"hq", "shop"}) {
		t.Errorf("straight after publishing: %v", got)
	}

	// The records must outlast their owner's link, and every split of their zone.
	f.stop("shop")
	f.grow(11)
	f.agree()
	for name := range f.nodes {
		f.holds(name, "orders", "hq", "shop")
		f.holds(name, "nonesuch")
		f.reads(name, "shop", "schema", "v1")
		f.reads(name, "shop", "nonesuch", "")
	}

	f.start("shop").PublishTables([]string{"stock"})
	for name := range f.nodes {
		f.holds(name, "orders", "hq")
	}
	f.ok(hq.Revoke("shop"))
	f.holds("depot-7", "stock")
}

func TestDirectorySurvivesItsKeepers(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.grow(7)
	shop := f.add("shop", dialsOut)
	f.agree()
	shop.PublishTables([]string{"orders"})
	members := shop.fleet.Load()
	keepers := members.space.Keepers(directory.TablePoint("orders"))
	name := func(i int) string { return members.Host(keepers[i]).Name }
	asker := ""
	for _, m := range members.Members() {
		if m.Listening() && !slices.Contains(keepers, m.Key) {
			asker = m.Name
		}
	}

	for i := range 3 {
		f.stop(name(i))
		f.holds(asker, "orders", "shop")
	}
	f.stop(name(3))
	f.agree()
	_, err := f.nodes[asker].Holders(f.ctx(), "orders")
	f.fails(err, "none of them can be reached")

	// The change is made while no keeper can hear it, and one of them returns with nothing.
	shop.PublishTables(nil)
	f.start(name(2))
	f.holds(asker, "orders")
	shop.PublishTables([]string{"orders"})
	f.ok(os.Remove(f.dir(name(0)) + "/" + directoryFile))
	returned := f.start(name(0))
	f.eventually("the keeper is repaired", func() bool { return returned.records.Get(shop.own(directory.Tables)) != nil })
	f.stop(name(2))
	f.holds(asker, "orders", "shop")
}

func TestRestoredHostOutdoesItsFormerSelf(t *testing.T) {
	t.Parallel()
	for _, c := range []Config{listens, dialsOut} {
		f := newFleet(t)
		f.addBy("hq", "annex", c, Invitation{Admin: true})
		f.stop("annex")
		f.ok(os.CopyFS(f.dir("backup"), os.DirFS(f.dir("annex"))))
		annex := f.start("annex")
		annex.PublishTables([]string{"later"})
		annex.Publish("schema", []byte("later"))
		f.ok(annex.Declare("key", []byte("later")))
		f.stop("annex")

		f.ok(os.RemoveAll(f.dir("annex")))
		f.ok(os.Rename(f.dir("backup"), f.dir("annex")))
		f.prepare = func(n *Node) {
			n.now = func() time.Time { return time.Unix(0, 0) }
			n.PublishTables([]string{"restored"})
			n.Publish("schema", []byte("restored"))
		}
		annex = f.start("annex")
		f.agree()
		f.holds("hq", "restored", "annex")
		f.holds("hq", "later")
		f.reads("hq", "annex", "schema", "restored")
		f.ok(annex.SyncRoster(f.ctx(), "hq"))
		f.ok(annex.Declare("key", []byte("restored")))
		f.eventually("the declaration wins", func() bool { return string(f.nodes["hq"].Declarations("k")["key"]) == "restored" })
	}
}

func TestZonesAreHandedBack(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	zones := func(want string) {
		t.Helper()
		f.eventually("the zones are "+want, func() bool {
			got := ""
			for _, p := range f.nodes["hq"].Peers() {
				got += fmt.Sprintf("%s=%s%v ", p.Name, p.Zone, p.Neighbours)
			}
			return got == want
		})
	}
	zones("hq=*[] ")
	a := f.add("a", listens)
	f.add("b", listens).PublishTables([]string{"orders"})
	zones("a=1[b hq] b=01[a hq] hq=00[a b] ")
	f.ok(a.Leave(f.ctx()))
	zones("b=1[hq] hq=0[b] ")
	f.holds("hq", "orders", "b")
	f.ok(f.nodes["hq"].Revoke("b"))
	zones("hq=*[] ")
}
