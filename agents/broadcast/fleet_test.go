//go:build wide

package broadcast_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/agents"
	"github.com/sojourn-agents/sojourn/agents/broadcast"
	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/fleettest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

const (
	total = "SELECT sum(amount) FROM sales"
	noise = "SELECT id, receipt FROM sales" // about 40 packets
)

var metered = fleettest.Configure(func(c *runtime.Config) { c.Network.Metered = true })

// fleet has a station, hq, that holds the sales.
type fleet struct {
	*fleettest.Fleet
	t       *testing.T
	config  map[string]broadcast.Config
	builtIn map[string]*agents.Agents
}

// configured gives each host its own settings.
type configured struct {
	*agents.Agents
	fleet *fleet
}

func (c *configured) Install(h *runtime.Host) error {
	c.Agents = agents.New(agents.Config{Broadcast: c.fleet.config[h.Name()]})
	c.fleet.builtIn[h.Name()] = c.Agents
	return c.Agents.Install(h)
}

func newFleet(t *testing.T, station broadcast.Config) *fleet {
	t.Parallel()
	f := &fleet{t: t, config: map[string]broadcast.Config{}, builtIn: map[string]*agents.Agents{}}
	f.Fleet = fleettest.New(t, func() []runtime.Module { return []runtime.Module{&configured{fleet: f}} })
	f.add("hq", station)
	f.exec(`CREATE TABLE sales(id INTEGER PRIMARY KEY, amount INTEGER, receipt BLOB);
		INSERT INTO sales VALUES (1, 10, randomblob(20000)), (2, 20, randomblob(20000))`)
	return f
}

func (f *fleet) add(name string, c broadcast.Config, options ...fleettest.Option) {
	c.Period = "50ms"
	f.config[name] = c
	f.Add(name, options...)
}

func (f *fleet) exec(sql string) {
	f.t.Helper()
	if _, err := f.Host("hq").Site().Exec(f.t.Context(), sql, func(*sitedb.Rows) error { return nil }); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fleet) ask(host string, r query.Request) (string, query.Outcome) {
	f.t.Helper()
	var rows query.Rows
	outcome, err := f.builtIn[host].Queries.Query(f.t.Context(), r, &rows)
	if err != nil {
		f.t.Fatalf("%s at %s: %v", r.SQL, host, err)
	}
	return fmt.Sprint(rows.Values), outcome
}

// heard waits until a host's store, which it has not asked the network to fill, has the current answer.
func (f *fleet) heard(host, sql string) {
	f.t.Helper()
	want, _ := f.ask("hq", query.Request{SQL: sql, NoCache: true})
	noNetwork, cancel := context.WithCancel(f.t.Context())
	cancel()
	fleettest.Eventually(f.t, host+" hears "+sql, func() bool {
		if _, _, held := f.builtIn[host].Cache.Held(query.Request{SQL: sql}.Question().Key); !held {
			return false
		}
		var rows query.Rows
		_, err := f.builtIn[host].Queries.Query(noNetwork, query.Request{SQL: sql, MaxAge: time.Hour}, &rows)
		return err == nil && fmt.Sprint(rows.Values) == want
	})
}

func (f *fleet) stats(host string) broadcast.Stats { return f.builtIn[host].Broadcast.Stats() }

func (f *fleet) awaitCycles(n uint64) {
	f.t.Helper()
	n += f.stats("hq").Cycles
	fleettest.Eventually(f.t, "more cycles", func() bool { return f.stats("hq").Cycles >= n })
}

func TestClientsHearWhatIsHotAmongThem(t *testing.T) {
	f := newFleet(t, broadcast.Config{})
	for _, client := range []string{"a", "b", "quiet"} {
		f.add(client, broadcast.Config{}, fleettest.DialOut())
	}
	f.add("satellite", broadcast.Config{}, fleettest.DialOut(), metered)
	f.ask("a", query.Request{SQL: noise})
	for _, client := range []string{"a", "b", "satellite"} {
		f.ask(client, query.Request{SQL: total})
	}
	f.heard("quiet", total)

	f.exec("INSERT INTO sales(amount) VALUES (12)")
	if got, _ := f.ask("quiet", query.Request{SQL: total}); got != "[[42]]" {
		t.Errorf("without a maximum age the answer is %s", got)
	}
	f.heard("a", total)
	if f.builtIn["quiet"].Cache.Knows(query.Request{SQL: noise}.Question().Key) {
		t.Error("a query that was asked once was broadcast")
	}
	if stored := f.stats("satellite").ResultsStored; stored != 0 {
		t.Errorf("a metered client was sent %d results", stored)
	}

	f.Stop("hq")
	f.Stop("a")
	stopped := time.Now()
	f.Start("a")
	offline := time.Since(stopped)
	if got, outcome := f.ask("a", query.Request{SQL: total, MaxAge: time.Hour}); got != "[[42]]" || outcome.Age < offline {
		t.Errorf("offline for %v and restarted: %s, %v old", offline, got, outcome.Age)
	}
}

func TestAnUnchangedResultIsNotSentAgain(t *testing.T) {
	f := newFleet(t, broadcast.Config{Always: []string{noise}})
	f.add("client", broadcast.Config{}, fleettest.DialOut())
	f.heard("client", noise)

	f.exec("UPDATE sales SET amount = 0") // a new version, and the same answer
	f.Stop("client")
	restarted := time.Now()
	f.Start("client")
	fleettest.Eventually(t, "the client's copy is renewed", func() bool {
		held, _, _ := f.builtIn["client"].Cache.Held(query.Request{SQL: noise}.Question().Key)
		return held.Confirmed.After(restarted)
	})
	f.awaitCycles(3)
	if sent := f.stats("hq").ResultsSent; sent != 1 {
		t.Errorf("the result was sent %d times", sent)
	}
}

// A tap passes on the packets that it is sent, losing a third, and keeps a recording.
type tap struct {
	socket   *net.UDPConn
	listener *net.UDPAddr
	cut      atomic.Bool

	mu       sync.Mutex
	recorded [][]byte
}

func newTap(t *testing.T) *tap {
	listen := func() *net.UDPConn {
		socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = socket.Close() })
		return socket
	}
	spare := listen()
	p := &tap{socket: listen(), listener: spare.LocalAddr().(*net.UDPAddr)}
	_ = spare.Close()
	go func() {
		random := rand.New(rand.NewPCG(3, 3))
		for {
			packet := make([]byte, 1500)
			n, err := p.socket.Read(packet)
			if err != nil {
				return
			}
			if random.IntN(3) > 0 && !p.cut.Load() {
				p.mu.Lock()
				p.recorded = append(p.recorded, packet[:n])
				p.mu.Unlock()
				p.send(packet[:n])
			}
		}
	}()
	return p
}

func (p *tap) send(packet []byte) { _, _ = p.socket.WriteToUDP(packet, p.listener) }

func (p *tap) first() []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.recorded[0])
}

func TestTheOneWayCarrier(t *testing.T) {
	p := newTap(t)
	f := newFleet(t, broadcast.Config{Always: []string{total, noise}, Send: []string{p.socket.LocalAddr().String()}, Rate: 1 << 20})
	f.add("ship", broadcast.Config{Listen: p.listener.String()}, fleettest.DialOut(), metered)
	f.heard("ship", noise)

	f.Stop("hq")
	f.Start("hq")
	f.exec("UPDATE sales SET amount = 21, receipt = randomblob(20000)")
	f.heard("ship", total)
	f.heard("ship", noise)

	before := f.stats("ship")
	fleettest.Eventually(t, "ten more cycles are heard", func() bool { return f.stats("ship").PacketsHeard > before.PacketsHeard+400 })
	if now := f.stats("ship"); now.ResultsStored != before.ResultsStored || now.PacketsRead-before.PacketsRead > 100 {
		t.Errorf("with nothing new, the listener went from %+v to %+v", before, now)
	}

	p.cut.Store(true)
	f.Stop("ship")
	f.Start("ship")
	replayed, forged := p.first(), p.first()
	forged[9] = 0xff // a number from the future
	for i, packet := range [][]byte{replayed, forged, []byte("hello")} {
		p.send(packet)
		fleettest.Eventually(t, "a packet is dropped", func() bool { return f.stats("ship").PacketsDropped > uint64(i) })
	}
	if s := f.stats("ship"); s.PacketsRead != 0 {
		t.Errorf("%+v", s)
	}
	f.heard("ship", total)
}

func TestOnlyTrustedStationsAreBelieved(t *testing.T) {
	p := newTap(t)
	f := newFleet(t, broadcast.Config{})
	f.add("ship", broadcast.Config{Listen: p.listener.String()}, fleettest.DialOut(), metered)
	f.add("pirate", broadcast.Config{Always: []string{total}, Send: []string{p.socket.LocalAddr().String()}})
	fleettest.Eventually(t, "packets are dropped", func() bool { return f.stats("ship").PacketsDropped > 3 })
	if s := f.stats("ship"); s.ResultsStored != 0 {
		t.Errorf("%+v", s)
	}
	f.Stop("ship")
	f.config["ship"] = broadcast.Config{Listen: p.listener.String(), Trust: "pirate"}
	f.Start("ship")
	f.heard("ship", total)
}

func TestOtherAgentsCannotUseTheStation(t *testing.T) {
	f := newFleet(t, broadcast.Config{})
	if got := f.Run("hq", `return pcall(require("broadcast.station").hot)`); !strings.Contains(got, "only this host's broadcast agent") {
		t.Errorf("got %s", got)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	t.Parallel()
	address := newTap(t).listener.String()
	for want, c := range map[string]broadcast.Config{
		"broadcast.period":    {Period: "often"},
		"broadcast.rate":      {Send: []string{address}, Rate: 5},
		"broadcast.send":      {Send: []string{"127.0.0.1"}},
		"broadcast.listen":    {Listen: "127.0.0.1:0"},
		"broadcast.interface": {Listen: address, Interface: "no-such-link"},
	} {
		h, err := runtime.OpenLocal(agents.New(agents.Config{Broadcast: c}))
		if err == nil {
			_ = h.Close()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
