package transport

import (
	"context"
	"errors"
	"io"
	"testing"
)

func TestEveryHostReachesEveryOtherAtOnce(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	for _, host := range []struct {
		name   string
		config Config
	}{{"depot", listens}, {"shop", dialsOut}, {"van", metered}, {"annex", listens}} {
		f.add(host.name, host.config)
		for other, n := range f.nodes {
			if _, err := n.Member(host.name); err != nil {
				t.Errorf("%s: %v", other, err)
			}
			f.ok(echo(f.ctx(), n, host.name, 1<<20))
			f.ok(f.echo(host.name, other))
		}
	}
	f.agree()
}

// onEveryPath runs test from a host to itself, on a direct link, and through a relay.
func onEveryPath(t *testing.T, test func(f *testFleet, from, to *Node)) {
	t.Parallel()
	for path, target := range map[string]string{"self": "shop", "direct": "hq", "relayed": "van"} {
		t.Run(path, func(t *testing.T) {
			f := newFleet(t)
			f.add("van", dialsOut)
			test(f, f.add("shop", dialsOut), f.nodes[target])
		})
	}
}

func TestCloseDeliversAndEndsTheHandler(t *testing.T) {
	onEveryPath(t, func(f *testFleet, from, to *Node) {
		got := make(chan int64)
		to.Handle("sink", func(ctx context.Context, s Stream) {
			<-ctx.Done()
			size, err := io.Copy(io.Discard, s)
			if err != nil {
				f.Error(err)
			}
			got <- size
		})
		s := must(from.Dial(f.ctx(), to.name, "sink"))
		must(s.Write(make([]byte, 100_000)))
		f.ok(s.Close())
		if size := <-got; size != 100_000 {
			f.Errorf("%d bytes arrived", size)
		}
	})
}

func TestCloseUnblocksAndHalfAWriteIsNoEOF(t *testing.T) {
	onEveryPath(t, func(f *testFleet, from, to *Node) {
		begun, ended := make(chan struct{}), make(chan error, 3)
		to.Handle("slow", func(ctx context.Context, s Stream) {
			must(s.Read(make([]byte, 1)))
			close(begun)
			<-ctx.Done()
			_, err := io.Copy(io.Discard, s)
			ended <- err
		})
		s := must(from.Dial(f.ctx(), to.name, "slow"))
		go func() { _, err := s.Write(make([]byte, 16<<20)); ended <- err }()
		go func() { _, err := s.Read(make([]byte, 1)); ended <- err }()
		<-begun
		f.ok(f.echo(from.name, to.name)) // a stalled stream holds up no other
		f.ok(s.Close())
		for range 3 {
			if err := <-ended; err == nil || errors.Is(err, io.EOF) {
				f.Errorf("got %v, want a failure", err)
			}
		}
	})
}

func TestUnknownService(t *testing.T) {
	onEveryPath(t, func(f *testFleet, from, to *Node) {
		_, err := must(from.Dial(f.ctx(), to.name, "nonesuch")).Read(make([]byte, 1))
		f.fails(err, "does not offer")
		_, err = from.Dial(f.ctx(), to.name, relayService)
		f.fails(err, "cannot be the name")
	})
}

func TestShutdownIsNoEOF(t *testing.T) {
	onEveryPath(t, func(f *testFleet, from, to *Node) {
		to.Handle("wait", func(ctx context.Context, s Stream) {
			must(s.Write([]byte{1}))
			<-ctx.Done()
		})
		s := must(from.Dial(f.ctx(), to.name, "wait"))
		must(s.Read(make([]byte, 1)))
		f.stop(to.name)
		if _, err := s.Read(make([]byte, 1)); err == nil || errors.Is(err, io.EOF) {
			f.Errorf("got %v, want a failure", err)
		}
	})
}
