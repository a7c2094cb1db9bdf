package kernels

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func requireClose(t *testing.T, got float32, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(float64(got)-want) <= tolerance*max(1, math.Abs(want))) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestElementwiseKernels(t *testing.T) {
	rng := rand.New(rand.NewPCG(6, 6))
	x, y := randomFloats(rng, 1000), randomFloats(rng, 1000)
	copy(x, []float32{0, 200, -200, 30, -30})
	var meanSquare float64
	for _, v := range x {
		meanSquare += float64(v) * float64(v) / float64(len(x))
	}
	for name, test := range map[string]struct {
		run  func(c *Core, x []float32)
		want func(x, y float64) float64
	}{
		"RMSNorm": {func(c *Core, x []float32) { c.RMSNorm(x, x, y, 2) },
			func(x, y float64) float64 { return x * y / math.Sqrt(meanSquare+2) }},
		"AddScaled":  {func(c *Core, x []float32) { c.AddScaled(x, y, 0.3) }, func(x, y float64) float64 { return x + 0.3*y }},
		"Scale":      {func(c *Core, x []float32) { c.Scale(x, 0.3) }, func(x, _ float64) float64 { return 0.3 * x }},
		"AddProduct": {func(c *Core, x []float32) { c.AddProduct(x, y, y) }, func(x, y float64) float64 { return x + y*y }},
		"Multiply":   {func(c *Core, x []float32) { c.Multiply(x, y) }, func(x, y float64) float64 { return x * y }},
		"Clamp":      {func(c *Core, x []float32) { c.Clamp(x, -0.25, 0.5) }, func(x, _ float64) float64 { return max(-0.25, min(0.5, x)) }},
		"Exp":        {(*Core).Exp, func(x, _ float64) float64 { return math.Exp(min(x, expLimit)) }},
		"Dot": {func(c *Core, x []float32) { c.Scale(x, c.Dot(x[8:24], y)) }, func(v, _ float64) (sum float64) {
			for i, factor := range y[:16] {
				sum += v * float64(x[8+i]) * float64(factor)
			}
			return sum
		}},
		"SwiGLU": {func(c *Core, x []float32) { c.SwiGLU(x, y) },
			func(x, y float64) float64 { return x * y / (1 + math.Exp(-x)) }},
		"GeGLU": {func(c *Core, x []float32) { c.GeGLU(x, y) }, func(x, y float64) float64 {
			return y * x * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) / 2
		}},
		"SquaredReLU": {func(c *Core, x []float32) { c.SquaredReLU(x) }, func(x, _ float64) float64 { return x * max(x, 0) }},
		"Gate":        {func(c *Core, x []float32) { c.Gate(x, y) }, func(x, y float64) float64 { return x / (1 + math.Exp(-y)) }},
		"Softcap":     {func(c *Core, x []float32) { c.Softcap(x, 3) }, func(x, _ float64) float64 { return 3 * math.Tanh(x/3) }},
		"Normalize": {func(c *Core, x []float32) { c.Normalize(x, 50, 2000) },
			func(x, _ float64) float64 { return 50 * x / math.Sqrt(1000*meanSquare+2000) }},
	} {
		t.Run(name, func(t *testing.T) {
			twin := slices.Clone(x)
			test.run(NewCore(Plain), twin)
			for i, got := range twin {
				requireClose(t, got, test.want(float64(x[i]), float64(y[i])), 1e-6)
			}
			for _, isa := range Supported()[1:] {
				got := append(slices.Clone(x), canary)
				test.run(NewCore(isa), got[:len(x)])
				requireSameBits(t, string(isa), got, append(twin, canary))
			}
		})
	}
}

func TestGELU(t *testing.T) {
	x := []float32{0, 200, -200, 30, -30, 1e6, -1e6, 1e-20}
	for i := range 1600 {
		x = append(x, float32(i-800)/100)
	}
	for form, share := range map[GELUForm]func(x float64) float64{
		ErfGELU:  func(x float64) float64 { return math.Erf(x / math.Sqrt2) },
		TanhGELU: func(x float64) float64 { return math.Tanh(math.Sqrt(2/math.Pi) * (x + 0.044715*x*x*x)) },
	} {
		twin := slices.Clone(x)
		NewCore(Plain).GELU(twin, form)
		for i, got := range twin {
			requireClose(t, got, float64(x[i])*(1+share(float64(x[i])))/2, 4e-6)
		}
		for _, isa := range Supported()[1:] {
			got := append(slices.Clone(x), canary)
			NewCore(isa).GELU(got[:len(x)], form)
			requireSameBits(t, string(isa), got, append(twin, canary))
		}
	}
}

func TestRotateMultipliesComplexNumbers(t *testing.T) {
	rng := rand.New(rand.NewPCG(8, 8))
	x, angles := randomFloats(rng, 64), randomFloats(rng, 64)
	twin := slices.Clone(x)
	NewCore(Plain).Rotate(twin, angles)
	for i := 0; i < len(x); i += 2 {
		want := complex128(complex(x[i], x[i+1]) * complex(angles[i], angles[i+1]))
		requireClose(t, twin[i], real(want), 1e-6)
		requireClose(t, twin[i+1], imag(want), 1e-6)
	}
	for _, isa := range Supported()[1:] {
		got := slices.Clone(x)
		NewCore(isa).Rotate(got, angles)
		requireSameBits(t, string(isa), got, twin)
	}
}

func TestChooseISA(t *testing.T) {
	if isa, err := ChooseISA("auto"); err != nil || isa != Supported()[len(Supported())-1] {
		t.Errorf("auto gives %q, %v", isa, err)
	}
	if isa, err := ChooseISA("Plain"); err != nil || isa != Plain {
		t.Errorf("Plain gives %q, %v", isa, err)
	}
	if _, err := ChooseISA("sse2"); err == nil {
		t.Error("sse2 is accepted")
	}
}
