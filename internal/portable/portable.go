// Package portable has the elementary functions for code that decides a job's bits. Each gives the same result on every
// processor. Those of package math do not: they have assembly for some, and are compiled with fused multiply-adds for others.
//
// Go may fuse a product with the sum that follows it, unless the product is converted, as in float64(x*y) + z.
// So such code converts its products, or calls math.FMA.
package portable

import "math"

// ln 2 in two parts, of which the first is short enough for its product with an exponent to be exact.
const (
	ln2High = 0x1.62e42feep-1
	ln2Low  = math.Ln2 - ln2High
)

// Exp returns e^x, within a few units of the last place. It follows Shibata's method (ISC 2010), which sums the series for a
// sixteenth of the reduced argument, and squares the result four times.
func Exp(x float64) float64 {
	const (
		high  = 0x1.62e42fefa3p-1
		low   = math.Ln2 - high
		limit = 800 // beyond which the result is zero or infinite
	)
	if math.IsNaN(x) {
		return x
	}
	x = max(-limit, min(limit, x))
	twos := math.RoundToEven(x * math.Log2E)
	r := math.FMA(-twos, low, math.FMA(-twos, high, x)) / 16
	excess := r * fusedSeries(r, 1./40320, 1./5040, 1./720, 1./120, 1./24, 1./6, 1./2, 1) // e^r - 1
	for range 3 {
		excess *= float64(excess) + 2
	}
	return math.Ldexp(math.FMA(excess, float64(excess)+2, 1), int(twos))
}

// Log returns the natural logarithm of x, within a unit of the last place. The reduction and the coefficients are fdlibm's.
func Log(x float64) float64 {
	switch {
	case x == 0:
		return math.Inf(-1)
	case x < 0:
		return math.NaN()
	case !(x <= math.MaxFloat64):
		return x
	}
	fraction, exponent := math.Frexp(x)
	if fraction <= math.Sqrt2/2 {
		fraction, exponent = fraction+fraction, exponent-1
	}
	f, twos := fraction-1, float64(exponent)
	s := f / (2 + f) // log(1 + f) is 2 atanh(s)
	square := s * s
	fourth := square * square
	odd := series(fourth, 0x1.2f112df3e5244p-3, 0x1.7466496cb03dep-3, 0x1.2492494229359p-2, 0x1.5555555555593p-1)
	even := series(fourth, 0x1.39a09d078c69fp-3, 0x1.c71c51d8e78afp-3, 0x1.999999997fa04p-2)
	tail, half := float64(square*odd)+float64(fourth*even), float64(f/2*f)
	small := float64(s*(half+tail)) + float64(twos*ln2Low)
	return float64(twos*ln2High) - (half - small - f)
}

// Log1p returns the logarithm of 1 + x for a finite x above -1, and stays accurate near zero.
func Log1p(x float64) float64 {
	sum := 1 + x
	if sum == 1 {
		return x
	}
	return Log(sum) * (x / (sum - 1)) // the quotient makes up for the rounding of the sum
}

// Pow returns x^y for a positive, finite x, and a y from -1 to 1.
func Pow(x, y float64) float64 {
	switch {
	case y < 0:
		return 1 / Pow(x, -y)
	case y == 0.5:
		return math.Sqrt(x)
	case y > 0.5: // a small exponent keeps the error of the logarithm small
		return x * Exp((y-1)*Log(x))
	}
	return Exp(y * Log(x))
}

// Sincos returns the sine and the cosine of x, each within 3e-16 of the truth while x is smaller than 2^40.
func Sincos(x float64) (sin, cos float64) {
	const (
		high = 0x1.921fb54442d18p0 // the float64 that is nearest to a quarter turn
		low  = math.Pi/2 - high
	)
	if x == 0 {
		return x, 1
	}
	quarters := math.RoundToEven(x * (2 / math.Pi))
	r := math.FMA(-quarters, low, math.FMA(-quarters, high, x))
	minusSquare := -r * r
	sin = math.FMA(r*minusSquare, fusedSeries(minusSquare,
		1./355687428096000, 1./1307674368000, 1./6227020800, 1./39916800, 1./362880, 1./5040, 1./120, 1./6), r)
	cos = fusedSeries(minusSquare, 1./20922789888000, 1./87178291200, 1./479001600, 1./3628800, 1./40320, 1./720, 1./24, 1./2, 1)
	switch int64(quarters) & 3 {
	case 1:
		return cos, -sin
	case 2:
		return -sin, -cos
	case 3:
		return -cos, sin
	}
	return sin, cos
}

// Sin is the first result of Sincos.
func Sin(x float64) float64 {
	sin, _ := Sincos(x)
	return sin
}

// series evaluates a polynomial, whose coefficients go from the highest power down. It rounds each product.
func series(x, highest float64, coefficients ...float64) float64 {
	for _, c := range coefficients {
		highest = float64(highest*x) + c
	}
	return highest
}

// fusedSeries is series with one rounding for each step.
func fusedSeries(x, highest float64, coefficients ...float64) float64 {
	for _, c := range coefficients {
		highest = math.FMA(highest, x, c)
	}
	return highest
}
