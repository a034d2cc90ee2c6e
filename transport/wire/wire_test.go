package wire

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"math"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

type sample struct {
	Name   string
	Count  int64
	Ratio  float64
	Blob   []byte
	Hash   [4]byte
	When   time.Time
	Labels map[string]uint32
	Next   *sample
	Parts  []sample
}

func samples() []sample {
	all := []sample{{}, {Count: math.MinInt64, When: time.Unix(1<<35, 7), Next: &sample{When: time.Unix(9, 0)}}}
	for _, n := range []int{1, 15, 16, 31, 32, 255, 256, 65535, 65536} {
		all = append(all, sample{
			Name: strings.Repeat("x", n), Count: int64(n * n), Ratio: 1 / float64(n), Blob: make([]byte, n),
			Labels: map[string]uint32{"n": uint32(n)}, Parts: make([]sample, n%300),
		})
	}
	return all
}

func TestValuesSurviveAStream(t *testing.T) {
	var stream bytes.Buffer
	for _, want := range samples() {
		if err := Send(&stream, want); err != nil {
			t.Fatal(err)
		}
	}
	r := bufio.NewReader(&stream)
	for _, want := range samples() {
		got, err := Receive[sample](r, 1<<20)
		if err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(Marshal(got), Marshal(want)) || !cmp.Equal(got.Next, want.Next) {
			t.Errorf("the sample of size %d changed", len(want.Name))
		}
	}
	if _, err := Receive[sample](r, 1<<20); err != io.EOF {
		t.Errorf("after the last frame: %v, want EOF", err)
	}
}

func TestFormat(t *testing.T) {
	var stream bytes.Buffer
	if err := Send(&stream, struct {
		Name  string
		Count uint64
	}{"hq", 300}); err != nil {
		t.Fatal(err)
	}
	if got, want := hex.EncodeToString(stream.Bytes()), "0792a26871cd012c"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestEveryTruncationIsRefused(t *testing.T) {
	data := Marshal(samples()[3])
	var stream bytes.Buffer
	if err := WriteFrame(&stream, data); err != nil {
		t.Fatal(err)
	}
	for n := 1; n < len(data); n++ {
		if _, err := Unmarshal[sample](data[:n]); !errors.Is(err, errTruncated) {
			t.Fatalf("value cut at %d: %v", n, err)
		}
		if _, err := ReadFrame(bufio.NewReader(bytes.NewReader(stream.Bytes()[:n])), 1<<20); err != io.ErrUnexpectedEOF {
			t.Fatalf("frame cut at %d: %v", n, err)
		}
	}
}

func TestLiesCostNoMemory(t *testing.T) {
	deep := append(bytes.Repeat([]byte{0x91}, 1000), 0xc0)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, data := range [][]byte{{0xdd, 0x7f, 0xff, 0xff, 0xff}, {0xc6, 0x7f, 0xff, 0xff, 0xff}, {0xdf, 0xff, 0xff, 0xff, 0xff}, {0xc0, 0xc0}, deep} {
		if _, err := Unmarshal[any](data); err == nil {
			t.Errorf("%.8x was accepted", data)
		}
	}
	for _, limit := range []int{10, 1 << 30} {
		if _, err := ReadFrame(bufio.NewReader(strings.NewReader("\xff\xff\xff\x7fabc")), limit); err == nil {
			t.Errorf("a false length passed a limit of %d", limit)
		}
	}
	runtime.ReadMemStats(&after)
	if spent := after.TotalAlloc - before.TotalAlloc; spent > 1<<20 {
		t.Errorf("allocated %d bytes", spent)
	}
}

func FuzzReceive(f *testing.F) {
	for _, s := range samples()[:5] {
		var stream bytes.Buffer
		if err := Send(&stream, s); err != nil {
			f.Fatal(err)
		}
		f.Add(stream.Bytes())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := Receive[sample](bufio.NewReader(bytes.NewReader(data)), 1<<16)
		if err != nil {
			return
		}
		if _, err := Unmarshal[sample](Marshal(s)); err != nil {
			t.Errorf("what was accepted does not decode again: %v", err)
		}
	})
}
