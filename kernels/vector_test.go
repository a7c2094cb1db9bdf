package kernels

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"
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
		"AddScaled": {func(c *Core, x []float32) { c.AddScaled(x, y, 0.3) }, func(x, y float64) float64 { return x + 0.3*y }},
		"Scale":     {func(c *Core, x []float32) { c.Scale(x, 0.3) }, func(x, _ float64) float64 { return 0.3 * x }},
		"SwiGLU": {func(c *Core, x []float32) { c.SwiGLU(x, y) },
			func(x, y float64) float64 { return x * y / (1 + math.Exp(-x)) }},
		"GeGLU": {func(c *Core, x []float32) { c.GeGLU(x, y) }, func(x, y float64) float64 {
			return y * x * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) / 2
		}},
		"Gate":    {func(c *Core, x []float32) { c.Gate(x, y) }, func(x, y float64) float64 { return x / (1 + math.Exp(-y)) }},
		"Softcap": {func(c *Core, x []float32) { c.Softcap(x, 3) }, func(x, _ float64) float64 { return 3 * math.Tanh(x/3) }},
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

const sink = 5

// head is one KV head's cache.
type head struct {
	dims         HeadDims
	keys, values []float32
	window       int // with sinks
}

func randomHead(rng *rand.Rand, dims HeadDims, positions int) head {
	return head{dims: dims, keys: randomFloats(rng, positions*dims.Key), values: randomFloats(rng, positions*dims.Value)}
}

func (h head) pages(c *Core) (pages [][]byte) {
	for position := range len(h.keys) / h.dims.Key {
		if position%PagePositions == 0 {
			pages = append(pages, make([]byte, h.dims.Bytes()))
		}
		key, value := h.keys[position*h.dims.Key:][:h.dims.Key], h.values[position*h.dims.Value:][:h.dims.Value]
		c.StoreKV(pages[len(pages)-1], position%PagePositions, key, value)
	}
	return pages
}

func (h head) attend(c *Core, pages [][]byte, queries []float32, lengths []int32) []float32 {
	out := slices.Repeat([]float32{canary}, len(lengths)*h.dims.Value)
	var sinks []float32
	if h.window > 0 {
		sinks = slices.Repeat([]float32{sink}, len(lengths))
	}
	c.Attend(&Attention{
		Queries: Rows[float32]{queries, h.dims.Key, indexes(len(lengths))}, Out: out, Lengths: lengths,
		Window: h.window, Sinks: sinks, Pages: pages, Dims: h.dims, Scale: 0.4,
	})
	return out
}

func (h head) reference(query []float32, length int) []float64 {
	half := func(v float32) float64 { return float64(float16.Fromfloat32(v).Float32()) }
	out, sum := make([]float64, h.dims.Value), 0.0
	first := 0
	if h.window > 0 {
		first, sum = max(0, length-h.window), math.Exp(sink)
	}
	for position := first; position < length; position++ {
		score := 0.0
		for i, q := range query {
			score += float64(q) * half(h.keys[position*h.dims.Key+i])
		}
		term := math.Exp(0.4 * score)
		sum += term
		for i := range out {
			out[i] += term * half(h.values[position*h.dims.Value+i])
		}
	}
	for i := range out {
		out[i] /= sum
	}
	return out
}

func TestAttentionIsRightAndIgnoresItsNeighbours(t *testing.T) {
	lengths := []int32{1, 2, 15, 16, 17, 63, 64, 65, 511, 512, 513, 1024, 1100}
	windows := map[HeadDims]int{{16, 16}: 0, {32, 32}: 100, {48, 48}: 600, {64, 64}: 0, {48, 32}: 0, {16, 48}: 100}
	for dims, window := range windows {
		rng := rand.New(rand.NewPCG(7, 7))
		h := randomHead(rng, dims, 1100)
		h.window = window
		queries := randomFloats(rng, len(lengths)*dims.Key)
		pages := h.pages(NewCore(Plain))
		twin := h.attend(NewCore(Plain), pages, queries, lengths)
		for i, length := range lengths {
			for j, want := range h.reference(queries[i*dims.Key:][:dims.Key], int(length)) {
				requireClose(t, twin[i*dims.Value+j], want, 1e-5)
			}
		}
		for _, isa := range Supported() {
			c := NewCore(isa)
			for _, group := range []int{1, 2, 5, len(lengths)} {
				for i := 0; i+group <= len(lengths); i += group {
					got := h.attend(c, pages, queries[i*dims.Key:][:group*dims.Key], lengths[i:][:group])
					requireSameBits(t, fmt.Sprint(isa, " at lengths ", lengths[i:][:group]), got,
						twin[i*dims.Value:][:group*dims.Value])
				}
			}
		}
	}
}

func TestAttentionTakesTheLargestHeads(t *testing.T) {
	const positions = PagePositions + 3
	for _, dims := range []HeadDims{{512, 512}, {576, 512}} {
		rng := rand.New(rand.NewPCG(12, 12))
		h, query := randomHead(rng, dims, positions), randomFloats(rng, dims.Key)
		for _, isa := range Supported() {
			c := NewCore(isa)
			got := h.attend(c, h.pages(c), query, []int32{positions})
			for i, want := range h.reference(query, positions) {
				requireClose(t, got[i], want, 1e-4)
			}
		}
	}
}

func TestStoreKVGivesTheTwinsBytes(t *testing.T) {
	rng := rand.New(rand.NewPCG(9, 9))
	for _, dims := range []HeadDims{{16, 16}, {48, 48}, {64, 64}, {48, 16}} {
		h := randomHead(rng, dims, 200)
		h.values[0], h.values[1] = 1+1.0/2048, 1+3.0/2048 // halfway between two halves
		want := h.pages(NewCore(Plain))
		for _, isa := range Supported()[1:] {
			if !slices.EqualFunc(h.pages(NewCore(isa)), want, slices.Equal) {
				t.Errorf("%s stores other bytes for heads of %d", isa, dims)
			}
		}
	}
}

func TestAHugeLaterValueDoesNotSpoilEarlierQueries(t *testing.T) {
	h := head{HeadDims{16, 16}, make([]float32, 32),
		append(slices.Repeat([]float32{2}, 16), slices.Repeat([]float32{1e9}, 16)...), 0}
	for _, isa := range Supported() {
		c := NewCore(isa)
		if got := h.attend(c, h.pages(c), make([]float32, 16), []int32{1})[0]; got != 2 {
			t.Errorf("%s gives %v, want 2", isa, got)
		}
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
