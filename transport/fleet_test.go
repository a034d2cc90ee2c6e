package transport

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 30 * time.Second

var (
	listens  = Config{Listen: "127.0.0.1:0"}
	dialsOut = Config{}
	metered  = Config{Metered: true}
)

// A testFleet is real nodes on loopback. Each serves "echo", which answers with
// the two hosts' names and then with what it is sent.
type testFleet struct {
	testing.TB
	root    string
	configs map[string]Config
	nodes   map[string]*Node
	prepare func(*Node) // between Open and Start
}

// newFleet founds a fleet at "hq".
func newFleet(t testing.TB) *testFleet {
	f := &testFleet{TB: t, root: t.TempDir(), configs: map[string]Config{}, nodes: map[string]*Node{}}
	t.Cleanup(func() {
		for name := range f.nodes {
			f.stop(name)
		}
	})
	f.configs["hq"] = must(Init(f.dir("hq"), "hq", Config{}))
	f.start("hq")
	return f
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (f *testFleet) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *testFleet) fails(err error, phrase string) {
	f.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		f.Fatalf("got %v, want an error with %q", err, phrase)
	}
}

func (f *testFleet) ctx() context.Context {
	ctx, cancel := context.WithTimeout(f.Context(), patience)
	f.Cleanup(cancel)
	return ctx
}

func (f *testFleet) dir(name string) string { return filepath.Join(f.root, name) }

func (f *testFleet) join(name, token string, c Config) (err error) {
	if c, err = Join(f.ctx(), f.dir(name), name, token, c, 0); err == nil {
		f.configs[name] = c
	}
	return err
}

func (f *testFleet) add(name string, c Config) *Node { return f.addBy("hq", name, c, Invitation{}) }

func (f *testFleet) addBy(admin, name string, c Config, inv Invitation) *Node {
	f.Helper()
	f.ok(f.join(name, must(f.nodes[admin].Invite(inv)), c))
	return f.start(name)
}

func (f *testFleet) start(name string) *Node {
	f.Helper()
	var log *slog.Logger
	if os.Getenv("SOJOURN_TEST_LOG") != "" {
		log = slog.New(slog.NewTextHandler(f.Output(), &slog.HandlerOptions{Level: slog.LevelDebug})).With("host", name)
	}
	n, err := Open(f.dir(name), f.configs[name], log)
	f.ok(err)
	n.Handle("echo", func(_ context.Context, s Stream) {
		_, _ = fmt.Fprintf(s, "%s>%s:", s.Peer().Name, n.name)
		_, _ = io.Copy(s, s)
	})
	if f.prepare != nil {
		f.prepare(n)
	}
	f.nodes[name] = n
	n.Start()
	return n
}

func (f *testFleet) stop(name string) {
	f.Helper()
	f.ok(f.nodes[name].Close())
	delete(f.nodes, name)
}

// crash stops a node without a word to its peers.
func (f *testFleet) crash(name string) {
	f.nodes[name].sockets.close()
	f.stop(name)
}

func (f *testFleet) eventually(what string, holds func() bool) {
	f.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("still not so: %s", what)
		}
	}
}

func echo(ctx context.Context, from *Node, to string, size int) error {
	s, err := from.Dial(ctx, to, "echo")
	if err != nil {
		return err
	}
	defer func() { _ = s.Close() }()
	sent := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		_, _ = s.Write(sent)
		_ = s.CloseWrite()
	}()
	got, err := io.ReadAll(s)
	if err == nil && !bytes.Equal(got, append([]byte(from.name+">"+to+":"), sent...)) {
		err = fmt.Errorf("%s got %d wrong bytes from %s: %.30q", from.name, len(got), to, got)
	}
	return err
}

func (f *testFleet) echo(from, to string) error { return echo(f.ctx(), f.nodes[from], to, 100) }

func (f *testFleet) reaches(from, to string) {
	f.Helper()
	f.eventually(from+" reaches "+to, func() bool { return f.echo(from, to) == nil })
}

func peerNamed(peers []Peer, name string) Peer {
	if i := slices.IndexFunc(peers, func(p Peer) bool { return p.Name == name }); i >= 0 {
		return peers[i]
	}
	return Peer{}
}

func (f *testFleet) sees(from, name string) Peer { return peerNamed(f.nodes[from].Peers(), name) }

// agree waits until every running node takes just the running nodes to be online.
func (f *testFleet) agree() {
	f.Helper()
	for name, n := range f.nodes {
		f.eventually(name+" knows who is online", func() bool {
			return !slices.ContainsFunc(n.Peers(), func(p Peer) bool { return p.Online != (f.nodes[p.Name] != nil) })
		})
	}
}

func (f *testFleet) holds(from, table string, want ...string) {
	f.Helper()
	f.eventually(fmt.Sprintf("%s finds %s at %v", from, table, want), func() bool {
		got, err := f.nodes[from].Holders(f.ctx(), table)
		return err == nil && slices.Equal(got, want)
	})
}
