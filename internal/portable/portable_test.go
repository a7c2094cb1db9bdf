package portable

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestAgreesWithPackageMath(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	between := func(low, high float64) float64 { return low + (high-low)*random.Float64() }
	expect := func(name string, x, got, want, tolerance float64) {
		if !(math.Abs(got-want) <= tolerance) {
			t.Fatalf("%s of %v is %v, want %v", name, x, got, want)
		}
	}
	const unit = 0x1p-52
	for range 20000 {
		x := between(-700, 700)
		expect("Exp", x, Exp(x), math.Exp(x), 4*unit*math.Exp(x))
		for _, x := range []float64{math.Exp(x), between(0.5, 2)} {
			expect("Log", x, Log(x), math.Log(x), 2*unit*math.Abs(math.Log(x)))
		}
		x = math.Exp(between(-50, 1))
		expect("Log1p", x, Log1p(x), math.Log1p(x), 4*unit*math.Log1p(x))
		base, y := math.Exp(between(0, 20)), between(-1, 1)
		expect("Pow", y, Pow(base, y), math.Pow(base, y), 32*unit*math.Pow(base, y))
		x = math.Copysign(math.Exp(between(-20, 20)), y)
		sin, cos := Sincos(x)
		expect("the sine", x, sin, math.Sin(x), 2*unit)
		expect("the cosine", x, cos, math.Cos(x), 2*unit)
	}
}

func TestEdges(t *testing.T) {
	inf, nan := math.Inf(1), math.NaN()
	for i, c := range [][2]float64{
		{Exp(0), 1}, {Exp(-inf), 0}, {Exp(-746), 0}, {Exp(-745), math.SmallestNonzeroFloat64}, {Exp(710), inf}, {Exp(inf), inf}, {Exp(nan), nan},
		{Log(1), 0}, {Log(0), -inf}, {Log(inf), inf}, {Log(-1), nan}, {Log(nan), nan}, {Log1p(0), 0}, {Log1p(1e-300), 1e-300}, {Log1p(nan), nan},
		{Pow(1e4, 0), 1}, {Pow(1e4, -0.5), 0.01}, {Pow(1e4, 1), 1e4}, {Pow(1, -0.3), 1}, {Sin(0), 0}, {Sin(inf), nan}, {Sin(math.Pi / 2), 1},
	} {
		if got, want := c[0], c[1]; got != want && (!math.IsNaN(got) || !math.IsNaN(want)) {
			t.Errorf("case %d gives %v, want %v", i, got, want)
		}
	}
}
