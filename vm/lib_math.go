package vm

import (
	"errors"
	"math"
	"math/bits"
)

func openMath(l *Library) {
	functions := map[string]Func{
		"max": extreme(1), "min": extreme(-1), "random": mathRandom, "randomseed": mathRandomSeed,
		"modf": mathModf, "frexp": mathFrexp,
		"pow": binary(power), "fmod": binary(remainder), "mod": binary(remainder), "atan2": binary(math.Atan2),
		"ldexp": binary(func(x, e float64) float64 { return math.Ldexp(x, int(max(-1e6, min(e, 1e6)))) }),
	}
	const radiansPerDegree = math.Pi / 180
	for name, fn := range map[string]func(float64) float64{
		"abs": math.Abs, "ceil": math.Ceil, "floor": math.Floor, "sqrt": math.Sqrt,
		"exp": math.Exp, "log": math.Log, "log10": log10,
		"sin": math.Sin, "cos": math.Cos, "tan": math.Tan, "asin": math.Asin, "acos": math.Acos, "atan": math.Atan,
		"sinh": math.Sinh, "cosh": math.Cosh, "tanh": math.Tanh,
		"deg": func(x float64) float64 { return x / radiansPerDegree },
		"rad": func(x float64) float64 { return x * radiansPerDegree },
	} {
		functions[name] = unary(fn)
	}
	l.registerAll("math.", functions)
	l.define("math.pi", number(math.Pi))
	l.define("math.huge", number(math.Inf(1)))
}

func unary(fn func(float64) float64) Func {
	return func(c *Call) error {
		x, err := c.Number(1)
		if err != nil {
			return err
		}
		return c.giveOne(Number(fn(x)))
	}
}

func binary(fn func(x, y float64) float64) Func {
	return func(c *Call) error {
		x, err := c.Number(1)
		if err != nil {
			return err
		}
		y, err := c.Number(2)
		if err != nil {
			return err
		}
		return c.giveOne(Number(fn(x, y)))
	}
}

// power keeps twice the digits on the way to a whole power. Each of math.Pow's multiplications
// rounds, which shows in the interest on a loan, and makes 10^40 differ from 1e40.
func power(x, y float64) float64 {
	if y == 2 {
		return x * x
	}
	if x == 2 && y == math.Trunc(y) && math.Abs(y) < 1024 {
		return math.Ldexp(1, int(y))
	}
	if n := math.Abs(y); n == math.Trunc(n) && n < 1<<20 {
		result, factor := wide{high: 1}, wide{high: x}
		for n := int(n); n > 0; n >>= 1 {
			if n&1 != 0 {
				result = result.times(factor)
			}
			factor = factor.times(factor)
		}
		if size := math.Abs(result.high); 1e-290 < size && size <= math.MaxFloat64 {
			if y < 0 {
				return result.reciprocal()
			}
			return result.high
		}
	}
	return Number(math.Pow(x, y)).float()
}

// wide is the sum of two numbers.
type wide struct{ high, low float64 }

func (a wide) times(b wide) wide {
	product := float64(a.high * b.high)
	rest := math.FMA(a.high, b.high, -product) + float64(a.high*b.low) + float64(a.low*b.high)
	return wide{product + rest, rest - (product + rest - product)}
}

func (a wide) reciprocal() float64 {
	q := 1 / a.high
	return q + float64(q*(math.FMA(-q, a.high, 1)-float64(q*a.low)))
}

// remainder is math.Mod, which is slow. Unless the quotient was rounded up, one fused operation is exact.
func remainder(x, y float64) float64 {
	quotient := math.Trunc(x / y)
	rest := math.FMA(-quotient, y, x)
	if math.Abs(quotient) < 1<<52 && math.Abs(rest) < math.Abs(y) && (rest == 0 || (rest < 0) == (x < 0)) {
		return math.Copysign(rest, x)
	}
	return math.Mod(x, y)
}

// log10 is exact for powers of ten, which math.Log10 is not.
func log10(x float64) float64 {
	log := math.Log10(x)
	if whole := math.Round(log); math.Abs(whole) <= 308 && power(10, whole) == x {
		return whole
	}
	return log
}

func extreme(sign float64) Func {
	return func(c *Call) error {
		best, err := c.Number(1)
		for i := 2; i <= c.args && err == nil; i++ {
			var x float64
			if x, err = c.Number(i); sign*x > sign*best {
				best = x
			}
		}
		if err != nil {
			return err
		}
		return c.giveOne(number(best))
	}
}

func mathModf(c *Call) error {
	x, err := c.Number(1)
	if err != nil {
		return err
	}
	whole, fraction := math.Modf(x)
	if math.IsInf(x, 0) {
		fraction = math.Copysign(0, x)
	}
	return c.give(Number(whole), Number(fraction))
}

func mathFrexp(c *Call) error {
	x, err := c.Number(1)
	if err != nil {
		return err
	}
	fraction, exponent := math.Frexp(x)
	return c.give(Number(fraction), integer(exponent))
}

func mathRandom(c *Call) error {
	random := c.m.random.Uint64()
	if c.args == 0 {
		return c.giveOne(number(float64(random>>11) / (1 << 53)))
	} else if c.args > 2 {
		return errors.New("wrong number of arguments")
	}
	low, err := 1, error(nil)
	if c.args == 2 {
		if low, err = c.integer(1); err != nil {
			return err
		}
	}
	high, err := c.integer(c.args)
	if err != nil {
		return err
	}
	if low > high {
		return c.badArgument(c.args, "interval is empty")
	}
	above, _ := bits.Mul64(random, uint64(high-low+1))
	return c.giveOne(integer(low + int(above)))
}

func mathRandomSeed(c *Call) error {
	seed, err := c.Number(1)
	if err == nil {
		c.m.Seed(math.Float64bits(seed))
	}
	return err
}
