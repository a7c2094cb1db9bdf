package kernels

import (
	"math"

	"github.com/x448/float16"
)

// lanes is the number of running sums in a reduction. Lengths in this file are multiples of it.
const lanes = 8

const (
	largestHalf = 65504
	// A softmax term below e^leastExponent counts as zero, which keeps subnormal numbers out.
	leastExponent = -60
	// expLimit keeps e^x a normal float32.
	expLimit = 80
)

func requireLanes(n int, others ...[]float32) {
	require(n > 0 && n%lanes == 0, "length is not whole vectors")
	for _, other := range others {
		require(len(other) >= n, "vector is too short")
	}
}

// RMSNorm writes x over its root mean square, times weights, to dst.
func (c *Core) RMSNorm(dst, x, weights []float32, epsilon float32) {
	requireLanes(len(x), dst, weights)
	factor := float32(1 / math.Sqrt(float64(c.Dot(x, x)/float32(len(x))+epsilon)))
	if c.isa != Plain {
		scaleByVector(dst, x, weights, factor)
		return
	}
	for i, v := range x {
		dst[i] = v * factor * weights[i]
	}
}

// Dot returns the sum of the products of x and y.
func (c *Core) Dot(x, y []float32) float32 {
	requireLanes(len(x), y)
	if c.isa != Plain {
		return dotVector(x, y)
	}
	var sums [lanes]float32
	for i, v := range x {
		sums[i%lanes] = fma(v, y[i], sums[i%lanes])
	}
	return fold(sums)
}

func fold(s [lanes]float32) float32 {
	return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]))
}

// AddScaled adds x times factor to dst.
func (c *Core) AddScaled(dst, x []float32, factor float32) {
	requireLanes(len(x), dst)
	if c.isa != Plain {
		addScaledVector(dst, x, factor)
		return
	}
	for i, v := range x {
		dst[i] = fma(v, factor, dst[i])
	}
}

// AddProduct adds x times y to dst, value by value.
func (c *Core) AddProduct(dst, x, y []float32) {
	requireLanes(len(x), dst, y)
	if c.isa != Plain {
		addProductVector(dst, x, y)
		return
	}
	for i, v := range x {
		dst[i] = fma(v, y[i], dst[i])
	}
}

// Multiply multiplies x by y, value by value.
func (c *Core) Multiply(x, y []float32) {
	requireLanes(len(x), y)
	if c.isa != Plain {
		scaleByVector(x, x, y, 1)
		return
	}
	for i := range x {
		x[i] *= y[i]
	}
}

// Clamp holds x between low and high. It keeps a NaN, and may lose the sign of a zero.
func (c *Core) Clamp(x []float32, low, high float32) {
	requireLanes(len(x))
	if c.isa != Plain {
		clampVector(x, low, high)
		return
	}
	for i, v := range x {
		x[i] = max(low, min(high, v))
	}
}

// Exp replaces x with e to its power. Exponents beyond ±80 count as that.
func (c *Core) Exp(x []float32) {
	requireLanes(len(x))
	if c.isa != Plain {
		expVector(x)
		return
	}
	for i, v := range x {
		x[i] = exp(v)
	}
}

// Scale multiplies x by factor.
func (c *Core) Scale(x []float32, factor float32) {
	requireLanes(len(x))
	if c.isa != Plain {
		scaleVector(x, factor)
		return
	}
	for i := range x {
		x[i] *= factor
	}
}

// SwiGLU replaces gate with silu(gate) * up.
func (c *Core) SwiGLU(gate, up []float32) {
	requireLanes(len(gate), up)
	if c.isa != Plain {
		swiGLUVector(gate, up)
		return
	}
	for i, g := range gate {
		gate[i] = g * up[i] / (1 + exp(-g))
	}
}

// GeGLU replaces gate with gelu(gate) * up, in the approximation with tanh.
func (c *Core) GeGLU(gate, up []float32) {
	requireLanes(len(gate), up)
	if c.isa != Plain {
		geGLUVector(gate, up)
		return
	}
	const (
		linear = -2 * math.Sqrt2 / math.SqrtPi // (1 + tanh(z)) / 2 is 1 / (1 + e^(-2z))
		cubic  = linear * 0.044715
	)
	for i, g := range gate {
		gate[i] = g * up[i] / (1 + exp(g*fma(g*g, cubic, linear)))
	}
}

// GELUForm is one of the two functions that are called GELU.
type GELUForm int

// The forms of GELU.
const (
	ErfGELU  GELUForm = iota // x times the normal distribution function, to within 4e-6
	TanhGELU                 // the usual approximation of that
)

// geluSeries writes each form as x / (1 + e^(x * p(x²))). It has p's coefficients, from the highest power down.
// Those for erf are a minimax fit.
var geluSeries = [...][5]float32{
	ErfGELU:  {-2.22526424e-06, 6.09344114e-05, 0.000250952324, -0.0729398614, -1.59565515},
	TanhGELU: {0, 0, 0, -2 * math.Sqrt2 / math.SqrtPi * 0.044715, -2 * math.Sqrt2 / math.SqrtPi},
}

// GELU replaces x with gelu(x).
func (c *Core) GELU(x []float32, form GELUForm) {
	requireLanes(len(x))
	series := &geluSeries[form]
	if c.isa != Plain {
		geluVector(x, series)
		return
	}
	for i, v := range x {
		p := series[0]
		for _, coefficient := range series[1:] {
			p = fma(p, v*v, coefficient)
		}
		x[i] = v / (1 + exp(v*p))
	}
}

// SquaredReLU replaces x with the square of max(x, 0).
func (c *Core) SquaredReLU(x []float32) {
	requireLanes(len(x))
	if c.isa != Plain {
		squaredReLUVector(x)
		return
	}
	for i, v := range x {
		x[i] = max(v, 0) * max(v, 0)
	}
}

// Gate multiplies x by the sigmoid of gates.
func (c *Core) Gate(x, gates []float32) {
	requireLanes(len(x), gates)
	if c.isa != Plain {
		gateVector(x, gates)
		return
	}
	for i := range x {
		x[i] /= 1 + exp(-gates[i])
	}
}

// Softcap replaces x with limit * tanh(x / limit).
func (c *Core) Softcap(x []float32, limit float32) {
	requireLanes(len(x))
	factor := -2 / limit
	if c.isa != Plain {
		softcapVector(x, limit, factor)
		return
	}
	for i, v := range x {
		e := exp(v * factor)
		x[i] = (1 - e) * limit / (1 + e)
	}
}

// Rotate turns each pair of neighbouring values of x. angles holds a cosine and a sine for each pair.
func (c *Core) Rotate(x, angles []float32) {
	requireLanes(len(x), angles)
	if c.isa != Plain {
		rotateVector(x, angles)
		return
	}
	for i := 0; i < len(x); i += 2 {
		cos, sin := angles[i], angles[i+1]
		x[i], x[i+1] = fma(x[i], cos, -(x[i+1]*sin)), fma(x[i+1], cos, x[i]*sin)
	}
}

func softmaxTerm(exponent float32) float32 {
	if exponent < leastExponent {
		return 0
	}
	return exp(exponent)
}

// halves rounds x to half precision. It saturates, since an infinite value would turn a masked
// position's zero weight into NaN.
func (c *Core) halves(dst []uint16, x []float32) {
	if c.isa != Plain {
		halvesVector(dst, x)
		return
	}
	for i, v := range x {
		dst[i] = float16.Fromfloat32(max(-largestHalf, min(largestHalf, v))).Bits()
	}
}

// exp splits e^x into 2^n * e^r with |r| <= ln(2)/2, and sums the series of e^r to its r^6 term.
func exp(x float32) float32 {
	const ln2High = 0.693359375 // short, so that its product with n is exact
	x = max(-expLimit, min(expLimit, x))
	n := float32(math.RoundToEven(float64(x * math.Log2E)))
	r := fma(n, ln2High-math.Ln2, fma(n, -ln2High, x))
	series := float32(1.0 / 720)
	for _, coefficient := range [...]float32{1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1, 1} {
		series = fma(series, r, coefficient)
	}
	return float32(series * math.Float32frombits(uint32(int32(n)+127)<<23))
}
