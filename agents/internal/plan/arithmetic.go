package plan

import (
	"cmp"
	"math"
	"strings"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// A total is a count or a sum. Floats are summed as SQLite does, keeping what
// rounding loses; both halves are sent, so the merge loses nothing either.
type total struct {
	integer             int64
	float, lost         float64
	hasInteger, hasReal bool
}

// add reports whether t could take v.
func (t *total) add(v sitedb.Value, how fold) bool {
	switch v.Kind() {
	case sitedb.KindNull:
	case sitedb.KindInt:
		sum := t.integer + v.Int()
		if (sum > t.integer) != (v.Int() > 0) {
			// Each half of an integer is exact as a float.
			low := t.integer & math.MaxUint32
			if how == foldSum || !t.addFloat(float64(t.integer-low)) || !t.addFloat(float64(low)) {
				return false
			}
			sum = v.Int()
		}
		t.integer, t.hasInteger = sum, true
	case sitedb.KindFloat:
		return t.addFloat(v.Float())
	default:
		return false
	}
	return true
}

func (t *total) addFloat(x float64) bool {
	sum := t.float + x
	switch {
	case math.IsInf(sum, 0):
		return false
	case math.Abs(t.float) > math.Abs(x):
		t.lost += t.float - sum + x
	default:
		t.lost += x - sum + t.float
	}
	t.float, t.hasReal = sum, true
	return true
}

// next takes one of the values that add up to t, or NULL if none is left.
func (t *total) next() (v sitedb.Value) {
	switch {
	case t.hasReal:
		// Adding the halves first often leaves nothing for the second.
		sum := t.float + t.lost
		v, t.float, t.lost = sitedb.Float(sum), t.float-sum+t.lost, 0
		t.hasReal = t.float != 0
	case t.hasInteger:
		v, t.hasInteger = sitedb.Int(t.integer), false
	}
	return v
}

// compare orders values as SQLite does under the BINARY collation.
func compare(a, b sitedb.Value) int {
	switch x, y := a.Kind(), b.Kind(); {
	case x == sitedb.KindInt && y == sitedb.KindInt:
		return cmp.Compare(a.Int(), b.Int())
	case x == sitedb.KindFloat && y == sitedb.KindFloat:
		return cmp.Compare(a.Float(), b.Float())
	case x == sitedb.KindInt && y == sitedb.KindFloat:
		return compareExactly(a.Int(), b.Float())
	case x == sitedb.KindFloat && y == sitedb.KindInt:
		return -compareExactly(b.Int(), a.Float())
	case x != y:
		return cmp.Compare(x, y)
	}
	return strings.Compare(a.Text(), b.Text())
}

func compareExactly(n int64, x float64) int {
	if order := cmp.Compare(float64(n), x); order != 0 {
		return order
	}
	if x >= 1<<63 {
		return -1
	}
	return cmp.Compare(n, int64(x))
}
