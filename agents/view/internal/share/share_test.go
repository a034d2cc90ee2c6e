package share

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sojourn-agents/sojourn/agents/internal/batch"
	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/agents/view/internal/parcel"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

func TestRanksCompareAsSQLiteDoes(t *testing.T) {
	values := []sitedb.Value{{}, sitedb.Blob(nil), sitedb.Blob([]byte{0}), sitedb.Blob([]byte{0, 0}), sitedb.Blob([]byte("a"))}
	for _, n := range []int64{0, 1, -1, 1 << 53, 1<<53 + 1, -1<<53 - 1, math.MaxInt64, math.MaxInt64 - 1, math.MinInt64, math.MinInt64 + 1} {
		values = append(values, sitedb.Int(n), sitedb.Float(float64(n)))
	}
	for _, f := range []float64{math.Copysign(0, -1), 0.5, -0.5, 1e300, math.Inf(1), math.Inf(-1), 5e-324} {
		values = append(values, sitedb.Float(f))
	}
	for _, s := range []string{"", " ", "a", "A", "a ", "aB", "ab", "_", "É", "é", "\xff", "\xfe"} {
		values = append(values, sitedb.Text(s))
	}
	conn, err := lite.Open("", 1)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	for _, collation := range []string{"BINARY", "NOCASE", "RTRIM"} {
		for _, a := range values {
			for _, b := range values {
				want, err := conn.Value("SELECT coalesce((?1 > ?2 COLLATE "+collation+") - (?1 < ?2 COLLATE "+collation+"), (?1 NOTNULL) - (?2 NOTNULL))", a, b)
				if got := bytes.Compare(AppendRank(nil, a, collation), AppendRank(nil, b, collation)); err != nil || int64(got) != want.Int() {
					t.Errorf("%s against %s under %s: %d, want %v (%v)", a.Literal(), b.Literal(), collation, got, want, err)
				}
			}
		}
	}
}

func TestSumsAreExact(t *testing.T) {
	r, measures := rand.New(rand.NewPCG(1, 1)), []join.Measure{{Kind: join.Sum}}
	var scratch big.Int
	for range 300 {
		var total tally
		var parts [][]byte
		total.reset(1)
		want := new(big.Rat)
		for range 1 + r.IntN(6) {
			var part tally
			part.reset(1)
			for range r.IntN(5) {
				weight, term := int64(1-2*r.IntN(2)), new(big.Rat)
				if r.IntN(2) == 0 {
					n := int64(r.Uint64()) >> (r.IntN(3) * 30)
					part.sums[0].addInt(n, weight)
					term.SetInt64(n)
				} else {
					f := math.Ldexp(r.NormFloat64(), []int{0, 3, 60, -1060, 1000}[r.IntN(5)])
					part.sums[0].addFloat(f, weight, &scratch)
					term.SetFloat64(f)
				}
				want.Add(want, term.Mul(term, big.NewRat(weight, 1)))
			}
			parts = append(parts, part.appendTo(nil, measures))
		}
		for _, sign := range []int64{1, -1} {
			for _, part := range parts {
				if err := total.add(part, sign, measures, &scratch); err != nil {
					t.Fatal(err)
				}
			}
			if rounded, _ := want.Float64(); sign == 1 && total.sums[0].real() != rounded {
				t.Fatalf("the sum is %g, want %g", total.sums[0].real(), rounded)
			}
		}
		if !total.zero() {
			t.Fatalf("removing every part left %+v", total)
		}
	}
}

func applyRows(t *testing.T, s *State, branch int64, replace bool, rows [][]sitedb.Value) error {
	step := ticket.Step{Branch: ticket.Branch{ID: branch}, Replace: replace, Delta: ticket.Result{{Inline: batch.Encode(deltaColumns, rows)}}}
	return s.Apply(t.Context(), []ticket.Step{step}, &parcel.Spool{})
}

// The simulation checks states that settle each transaction at once. This one settles in pieces, in which
// rows go before they come.
func TestSettlingInPiecesChangesNothing(t *testing.T) {
	shape := Shape{
		Keys: 2, Measures: []join.Measure{{Kind: join.Values}}, Collations: []string{""}, Grouped: true, GroupBy: []string{""},
		Aggregates: []Aggregate{{"count", -1}, {"max", 0}, {"distinct", 0}}, Outputs: []int{2, 3, 4}, Distinct: []string{"", "", ""},
	}
	var states [2]*State
	for i, budget := range []int{maxGathered, 1000} {
		s, err := Open("", nil, []Shape{shape})
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = s.Close() }()
		states[i], s.budget = s, budget
	}
	r, held := rand.New(rand.NewPCG(3, 3)), map[int64][][3]int64{}
	const rounds = 100
	for round := range int64(rounds + 2) {
		var delta [][]sitedb.Value
		change := func(row [3]int64, weight int64) {
			key := sitedb.Blob(lite.AppendRow(nil, []sitedb.Value{sitedb.Int(row[0]), sitedb.Int(row[1])}))
			delta = append(delta, []sitedb.Value{key, {}, sitedb.Blob(binary.AppendVarint(nil, weight)), {}}, []sitedb.Value{key, sitedb.Int(0), sitedb.Int(row[2]), sitedb.Int(weight)})
		}
		branch, replace := 1+round%2, round >= rounds || r.IntN(10) == 0
		if replace {
			held[branch] = nil
		}
		for n := r.IntN(12); n > 0 && round < rounds; n-- {
			row := [3]int64{r.Int64N(4), r.Int64N(3), r.Int64N(6)}
			held[branch] = append(held[branch], row)
			change(row, 1)
		}
		held[branch] = slices.DeleteFunc(held[branch], func(row [3]int64) bool {
			gone := r.IntN(2) == 0
			if gone {
				change(row, -1)
			}
			return gone
		})
		r.Shuffle(len(delta), func(i, j int) { delta[i], delta[j] = delta[j], delta[i] })
		var changes [2]map[string]int64
		for i, s := range states {
			s.Published(true)
			if err := applyRows(t, s, branch, replace, delta); err != nil {
				t.Fatal(err)
			}
			changes[i] = s.Changes().Rows
		}
		if !maps.Equal(changes[0], changes[1]) {
			t.Fatalf("round %d changed %v at once, and %v in pieces", round, changes[0], changes[1])
		}
	}
	for _, s := range states {
		if left, err := s.conn.Value("SELECT count(*) FROM entries"); err != nil || left.Int() != 0 {
			t.Errorf("an empty view has %v entries (%v)", left, err)
		}
		key := sitedb.Blob(lite.AppendRow(nil, make([]sitedb.Value, 2)))
		if err := applyRows(t, s, 1, false, [][]sitedb.Value{{key, sitedb.Int(0), sitedb.Int(1), sitedb.Int(-1)}}); !errors.Is(err, ErrInconsistent) {
			t.Errorf("removing a value that is not there gave %v", err)
		}
	}
}

// FuzzApply checks that whatever a source sends is either applied or refused whole.
func FuzzApply(f *testing.F) {
	key := sitedb.Text("k").Append(nil)
	f.Add(key, []byte{2, 2, 0, 0, 0, 6, 0, 0}, int64(1), int64(1))
	f.Add(key, []byte{2, 2, 2, 0, 0, 0, 1, 2, 3}, int64(7), int64(-1))
	shape := Shape{
		Keys: 1, Measures: []join.Measure{{Kind: join.Sum}, {Kind: join.Values}}, Collations: []string{"", ""}, Grouped: true, GroupBy: []string{""},
		Aggregates: []Aggregate{{"avg", 0}, {"sum", 0}, {"max", 1}, {"distinct", 1}}, Outputs: []int{0, 1, 2, 3, 4},
	}
	f.Fuzz(func(t *testing.T, key, encoded []byte, measure, count int64) {
		s, err := Open("", nil, []Shape{shape})
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = s.Close() }()
		applied := applyRows(t, s, 1, false, [][]sitedb.Value{
			{sitedb.Blob(key), {}, sitedb.Blob(encoded), {}},
			{sitedb.Blob(key), sitedb.Int(measure), sitedb.Int(3), sitedb.Int(count)},
		})
		stored, err := s.conn.Value("SELECT count(*) FROM entries")
		if err != nil || applied != nil && (!errors.Is(applied, ErrInconsistent) || stored.Int() != 0) {
			t.Fatalf("%v left %v rows", cmp.Or(err, applied), stored)
		}
	})
}
