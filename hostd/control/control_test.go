package control

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sojourn-agents/sojourn/hostd/table"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const probe Command[string] = "probe"

// serve answers probe with fn, in a directory too long for a socket's address.
func serve(t *testing.T, fn func(context.Context, string, *Reply) error) (dir string, stop func()) {
	dir = filepath.Join(t.TempDir(), strings.Repeat("long", 40))
	s, err := Listen(dir, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	probe.Handle(s, fn)
	ctx, cancel := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	go func() { s.Serve(ctx); close(stopped) }()
	t.Cleanup(func() { <-stopped })
	return dir, cancel
}

func TestCallCarriesEverything(t *testing.T) {
	dir, _ := serve(t, func(_ context.Context, request string, r *Reply) error {
		r.Notef("%s as %s", request, r.Style.Format)
		r.Progress(Progress{Done: 3})
		if _, err := io.Copy(r, r.Input); err != nil {
			return err
		}
		return Partial(errors.New("shop-2 is missing"))
	})
	input := bytes.Repeat([]byte("0123456789"), 300_000)
	var output bytes.Buffer
	var note string
	var progress Progress
	err := probe.Call(t.Context(), dir, "rows", Terminal{
		Input: bytes.NewReader(input), Output: &output, Style: table.Style{Format: table.CSV},
		Note: func(s string) { note = s }, Progress: func(p Progress) { progress = p },
	})
	if Status(err) != statusPartial || err.Error() != "shop-2 is missing" {
		t.Errorf("got %v with status %d", err, Status(err))
	}
	if !bytes.Equal(output.Bytes(), input) || note != "rows as csv" || progress.Done != 3 {
		t.Errorf("got %d bytes, note %q, progress %v", output.Len(), note, progress)
	}
	if info, err := os.Stat(socketPath(dir)); runtime.GOOS != "windows" && (err != nil || info.Mode().Perm() != 0o600) {
		t.Errorf("the socket is not private: %v, %v", info, err)
	}
}

func TestBrokenInputDoesNotLookComplete(t *testing.T) {
	seen := make(chan error, 1)
	dir, _ := serve(t, func(_ context.Context, _ string, r *Reply) error {
		_, err := io.ReadAll(r.Input)
		seen <- err
		return err
	})
	broken := errors.New("bad sector")
	input := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broken))
	if err := probe.Call(t.Context(), dir, "", Terminal{Input: input}); err != broken {
		t.Errorf("the client got %v", err)
	}
	if <-seen == nil {
		t.Error("the daemon took half of the input for all of it")
	}
}

func TestInterruptAndShutdown(t *testing.T) {
	dir, stop := serve(t, func(ctx context.Context, _ string, r *Reply) error {
		r.Notef("started")
		<-ctx.Done()
		if context.Cause(ctx) == ErrInterrupted {
			return errors.New("the order stands")
		}
		return ctx.Err()
	})
	ctx, interrupt := context.WithCancel(t.Context())
	err := probe.Call(ctx, dir, "", Terminal{Note: func(string) { interrupt() }})
	if Status(err) != statusInterrupted || err.Error() != "the order stands" {
		t.Errorf("after Ctrl-C: %v, status %d", err, Status(err))
	}
	if err := probe.Call(t.Context(), dir, "", Terminal{Note: func(string) { stop() }}); !errors.Is(err, ErrStopped) {
		t.Errorf("at shutdown: %v", err)
	}
	if err := probe.Call(t.Context(), dir, "", Terminal{}); !errors.Is(err, ErrNotServing) {
		t.Errorf("after shutdown: %v", err)
	}
}

func TestDaemonSurvivesBadCalls(t *testing.T) {
	dir, _ := serve(t, func(context.Context, string, *Reply) error { panic("oops") })
	if err := probe.Call(t.Context(), dir, "", Terminal{}); err == nil || !strings.Contains(err.Error(), "oops") {
		t.Errorf("a panic gave %v", err)
	}
	if err := Command[int]("newer").Call(t.Context(), dir, 1, Terminal{}); err == nil || err.Error() != errOtherVersion.Error() {
		t.Errorf("an unknown command gave %v", err)
	}
}

func TestGoldenFrames(t *testing.T) {
	for want, got := range map[string][]byte{
		"93a27073" + "93a3637376c2c3" + "c40101": wire.Marshal(header{"ps", table.Style{Format: table.CSV, Screen: true}, []byte{1}}),
		"9303a178c2":                             wire.Marshal(outcomeOf(Partial(errors.New("x")))),
		"94a1610102a162":                         wire.Marshal(Progress{"a", 1, 2, "b"}),
	} {
		if hex.EncodeToString(got) != want {
			t.Errorf("got %x, want %s; a change of format needs a new protocolVersion", got, want)
		}
	}
}
