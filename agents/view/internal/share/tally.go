package share

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/bits"

	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// A tally is what is known of the rows that have one key. Tallies add, and a removal is a negative
// tally, so they can be merged in any order.
type tally struct {
	rows int64
	sums []sum // one for each measure
}

// A sum counts the values of one measure and adds them up with no rounding.
type sum struct {
	count        int64
	reals        int64 // how many are not integers; one is enough to make the sum a REAL
	above, below int64 // how many are +Inf and −Inf

	// The finite values add up to mantissa × 2^exponent. Integers gather in small until it is full.
	small    int64
	mantissa big.Int
	exponent int
}

// The exponents that sums of doubles can have.
const minExponent, maxExponent = -1074 - 53, 0

func (s *sum) addInt(n, weight int64) {
	s.count += weight
	const safe = 1 << 61
	if -safe < n && n < safe && -safe < s.small && s.small < safe {
		s.small += n * weight
		return
	}
	term := big.NewInt(n)
	s.addBig(term.Mul(term, big.NewInt(weight)), 0)
}

// addFloat adds f once if weight is 1 and removes it if weight is −1. It may change scratch.
func (s *sum) addFloat(f float64, weight int64, scratch *big.Int) {
	s.count += weight
	s.reals += weight
	switch {
	case math.IsInf(f, 1):
		s.above += weight
	case math.IsInf(f, -1):
		s.below += weight
	case f != 0:
		fraction, exponent := math.Frexp(f)
		mantissa := int64(fraction * (1 << 53))
		zeros := bits.TrailingZeros64(uint64(mantissa))
		s.addBig(scratch.SetInt64(mantissa>>zeros*weight), exponent-53+zeros)
	}
}

// addBig adds term × 2^exponent. It may change term.
func (s *sum) addBig(term *big.Int, exponent int) {
	if exponent < s.exponent {
		s.mantissa.Lsh(&s.mantissa, uint(s.exponent-exponent))
		s.exponent = exponent
	}
	s.mantissa.Add(&s.mantissa, term.Lsh(term, uint(exponent-s.exponent)))
}

// settle gives the sum its one form: in small if it is a modest whole number, else in lowest terms.
func (s *sum) settle() {
	if s.mantissa.Sign() == 0 {
		s.exponent = 0
		return
	}
	if s.small != 0 {
		s.addBig(big.NewInt(s.small), 0)
		s.small = 0
	}
	shift := -s.exponent
	if s.mantissa.Sign() != 0 {
		shift = min(shift, int(s.mantissa.TrailingZeroBits()))
	}
	s.mantissa.Rsh(&s.mantissa, uint(shift))
	if s.exponent += shift; s.exponent == 0 && s.mantissa.IsInt64() {
		s.small = s.mantissa.Int64()
		s.mantissa.SetInt64(0)
	}
}

// real is the sum rounded once.
func (s *sum) real() float64 {
	s.settle()
	switch {
	case s.above > 0 && s.below > 0:
		return math.NaN()
	case s.above > 0:
		return math.Inf(1)
	case s.below > 0:
		return math.Inf(-1)
	case s.mantissa.Sign() == 0:
		return float64(s.small)
	case s.mantissa.IsInt64() && s.exponent > -1000:
		return math.Ldexp(float64(s.mantissa.Int64()), s.exponent)
	}
	var f big.Float
	rounded, _ := f.SetMantExp(f.SetInt(&s.mantissa), s.exponent).Float64()
	return rounded
}

var errOverflow = errors.New("integer overflow in sum(); use total(), or cast to REAL")

// value is what SQL's sum() gives.
func (s *sum) value() (sitedb.Value, error) {
	switch s.settle(); {
	case s.count == 0:
		return sitedb.Value{}, nil
	case s.reals > 0:
		return sitedb.Float(s.real()), nil
	case s.mantissa.Sign() != 0:
		return sitedb.Value{}, errOverflow
	}
	return sitedb.Int(s.small), nil
}

func (t *tally) reset(measures int) {
	if cap(t.sums) < measures {
		t.sums = make([]sum, measures)
	}
	t.rows, t.sums = 0, t.sums[:measures]
	for i := range t.sums {
		s := &t.sums[i]
		s.count, s.reals, s.above, s.below, s.small, s.exponent = 0, 0, 0, 0, 0, 0
		s.mantissa.SetInt64(0)
	}
}

// zero reports whether every component is zero. A count of zero rows is not enough: an update
// removes one row and adds another.
func (t *tally) zero() bool {
	for i := range t.sums {
		s := &t.sums[i]
		if s.settle(); s.count|s.reals|s.above|s.below|s.small != 0 || s.mantissa.Sign() != 0 {
			return false
		}
	}
	return t.rows == 0
}

// debt is 1 if no set of rows could have this tally, and otherwise 0.
func (t *tally) debt() int {
	if t.rows > 0 || t.zero() {
		return 0
	}
	return 1
}

// appendTo encodes t as varints: rows; then for a Count its count, and for a Sum its count, reals,
// above, below, small, exponent and the mantissa's length in bytes, signed, followed by those bytes.
func (t *tally) appendTo(b []byte, measures []join.Measure) []byte {
	b = binary.AppendVarint(b, t.rows)
	for i, m := range measures {
		switch s := &t.sums[i]; m.Kind {
		case join.Count:
			b = binary.AppendVarint(b, s.count)
		case join.Sum:
			s.settle()
			size := (s.mantissa.BitLen() + 7) / 8
			for _, n := range [...]int64{s.count, s.reals, s.above, s.below, s.small, int64(s.exponent), int64(size * s.mantissa.Sign())} {
				b = binary.AppendVarint(b, n)
			}
			b = append(b, make([]byte, size)...)
			s.mantissa.FillBytes(b[len(b)-size:])
		}
	}
	return b
}

var errMalformed = fmt.Errorf("%w: it is malformed", ErrInconsistent)

// add adds an encoded tally to t if sign is 1, and subtracts it if sign is −1.
func (t *tally) add(b []byte, sign int64, measures []join.Measure, scratch *big.Int) error {
	ok := true
	next := func() int64 {
		n, size := binary.Varint(b)
		if ok = ok && size > 0; ok {
			b = b[size:]
		}
		return n
	}
	t.rows += sign * next()
	for i, m := range measures {
		switch s := &t.sums[i]; m.Kind {
		case join.Count:
			s.count += sign * next()
		case join.Sum:
			count := s.count + sign*next()
			s.reals += sign * next()
			s.above += sign * next()
			s.below += sign * next()
			s.addInt(next(), sign)
			s.count = count
			exponent, signed := next(), next()
			size := max(signed, -signed)
			if size < 0 || size > int64(len(b)) || exponent < minExponent || exponent > maxExponent {
				return errMalformed
			}
			if size > 0 {
				if scratch.SetBytes(b[:size]); signed*sign < 0 {
					scratch.Neg(scratch)
				}
				s.addBig(scratch, int(exponent))
				b = b[size:]
			}
		}
	}
	if !ok || len(b) > 0 {
		return errMalformed
	}
	return nil
}
