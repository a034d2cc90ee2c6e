package tabular

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
)

func TestShortNumbersAreReadAsStrconvReadsThem(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 100_000 {
		decimals := 1 + random.IntN(12)
		whole := random.Int64N(int64(math.Pow10(shortDigits - decimals)))
		s := fmt.Sprintf("%s%d.%0*d", "-"[:random.IntN(2)], whole, decimals, random.Int64N(int64(math.Pow10(decimals))))
		want, _ := strconv.ParseFloat(s, 64)
		if got := readPlain(s); got.kind != Real || math.Float64bits(got.real) != math.Float64bits(want) {
			t.Fatalf("%s is read as %+v", s, got)
		}
	}
	for _, s := range []string{"", "-", ".", "-.", "1.", "1..2", "1.2.3", "01", "-01.5", "1-"} {
		if got := readPlain(s); got.kind != Null {
			t.Errorf("%q is read as %+v", s, got)
		}
	}
}
