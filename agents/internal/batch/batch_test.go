package batch

import (
	"bytes"
	"flag"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

var update = flag.Bool("update", false, "rewrite the golden file")

type rows = [][]sitedb.Value

func same(a, b rows) bool { return slices.EqualFunc(a, b, slices.Equal) }

var edgeValues = []sitedb.Value{
	{}, sitedb.Int(0), sitedb.Int(math.MinInt64), sitedb.Int(math.MaxInt64), sitedb.Int(1<<53 + 1),
	sitedb.Float(0), sitedb.Float(math.Copysign(0, -1)), sitedb.Float(0.1), sitedb.Float(math.Inf(-1)), sitedb.Float(5e-324), sitedb.Float(1e300),
	sitedb.Text(""), sitedb.Text("a\x00\xff"), sitedb.Blob(nil), sitedb.Blob([]byte{0, 1}),
}

func TestRoundTrip(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	makers := []func(i int) sitedb.Value{
		func(int) sitedb.Value { return edgeValues[r.IntN(len(edgeValues))] },
		func(i int) sitedb.Value { return sitedb.Int(int64(1e12 - 3*i)) },
		func(int) sitedb.Value { return sitedb.Int(int64(r.Uint64()) >> r.IntN(64)) },
		func(int) sitedb.Value { return sitedb.Float(float64(r.IntN(1e6)-500) / 100) },
		func(int) sitedb.Value { return sitedb.Float(r.NormFloat64()) },
		func(int) sitedb.Value { return sitedb.Text(strings.Repeat("ab", r.IntN(200))) },
		func(int) sitedb.Value { return sitedb.Value{} },
	}
	for range 150 {
		columns := make([]int, r.IntN(5))
		for i := range columns {
			columns[i] = r.IntN(len(makers))
		}
		want := make(rows, r.IntN(1<<r.IntN(16)))
		for i := range want {
			for _, maker := range columns {
				want[i] = append(want[i], makers[maker](i))
			}
		}
		if got, err := Decode(Encode(len(columns), want)); err != nil || !same(got, want) {
			t.Fatalf("%d rows of columns %v came back as %d: %v", len(want), columns, len(got), err)
		}
	}
}

func sample() (list rows) {
	for i := range 200 {
		list = append(list, []sitedb.Value{sitedb.Int(int64(i)), edgeValues[i%len(edgeValues)], sitedb.Float(float64(i) / 4), sitedb.Text("north")})
	}
	return list
}

func TestGolden(t *testing.T) {
	const path = "testdata/v1.batch"
	if *update {
		if err := os.WriteFile(path, Encode(4, sample()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	stored, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := Decode(stored); err != nil || !same(got, sample()) {
		t.Fatalf("the stored batch reads otherwise: %v", err)
	}
	stored[1]++
	if _, err := Decode(stored); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Fatalf("an unknown version gives %v", err)
	}
}

func TestDamageIsNoticed(t *testing.T) {
	whole := Encode(4, sample())
	for i := range whole {
		if _, err := Decode(whole[:i]); err == nil {
			t.Fatalf("cut to %d bytes, it still reads", i)
		}
		flipped := slices.Clone(whole)
		flipped[i] ^= 1 << (i % 8)
		if _, err := Decode(flipped); err == nil {
			t.Fatalf("with byte %d changed, it still reads", i)
		}
	}
}

func TestBatchesFollowOneAnother(t *testing.T) {
	stream := bytes.NewReader(append(Encode(4, sample()), Encode(1, rows{{sitedb.Int(7)}})...))
	first, err := NewReader(stream)
	if err != nil || !first.Next() || first.Skip() != nil {
		t.Fatal(err, first.Err())
	}
	second, err := NewReader(stream)
	if err != nil || !second.Next() || second.Row()[0] != sitedb.Int(7) || second.Next() || second.Err() != nil {
		t.Fatal(err, second.Err())
	}
}

func TestTypicalRowsAreSmall(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	var orders rows
	for i := range 50_000 {
		orders = append(orders, []sitedb.Value{sitedb.Int(int64(i)), sitedb.Float(float64(r.IntN(50_000)) / 100), sitedb.Text([]string{"paid", "open"}[r.IntN(2)])})
	}
	// The price and the status hold a little over two bytes of information.
	if perRow := float64(len(Encode(3, orders))) / float64(len(orders)); perRow > 3.5 {
		t.Errorf("%.1f bytes a row", perRow)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(Encode(4, sample()))
	f.Add(Encode(4, sample()[:3]))
	f.Add(Encode(len(edgeValues), rows{edgeValues}))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := NewReader(bytes.NewReader(data))
		if err != nil {
			return
		}
		// Whatever is read before the checksum is reached must be rows that can be written.
		var read rows
		for len(read) < 1000 && r.Next() {
			read = append(read, slices.Clone(r.Row()))
		}
		if again, err := Decode(Encode(r.Columns(), read)); err != nil || !same(again, read) {
			t.Fatalf("the rows do not survive: %v", err)
		}
	})
}
