package kernels

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestConvolveSeesTheLastPositions(t *testing.T) {
	const channels, positions = 24, 7
	rng := rand.New(rand.NewPCG(10, 10))
	x, weights := randomFloats(rng, positions*channels), randomFloats(rng, ConvolutionTaps*channels)
	for _, bias := range [][]float32{nil, randomFloats(rng, channels)} {
		convolve := func(isa ISA) []float32 {
			c, out := NewCore(isa), slices.Clone(x)
			history := append(make([]float32, (ConvolutionTaps-1)*channels), canary)
			for row := range slices.Chunk(out, channels) {
				c.Convolve(row, history[:len(history)-1], weights, bias)
			}
			return append(out, history...)
		}
		twin := convolve(Plain)
		for i := range x {
			sum := 0.0
			if bias != nil {
				sum = float64(bias[i%channels])
			}
			for age := 0; age < ConvolutionTaps && age*channels <= i; age++ {
				sum += float64(x[i-age*channels]) * float64(weights[(ConvolutionTaps-1-age)*channels+i%channels])
			}
			requireClose(t, twin[i], sum/(1+math.Exp(-sum)), 1e-6)
		}
		for _, isa := range Supported()[1:] {
			requireSameBits(t, string(isa), convolve(isa), twin)
		}
	}
}

func randomSteps(rng *rand.Rand, rows, cols, count int) []DeltaStep {
	steps, c := make([]DeltaStep, count), NewCore(Plain)
	for i := range steps {
		steps[i] = DeltaStep{
			Query: randomFloats(rng, rows), Key: randomFloats(rng, rows), Value: randomFloats(rng, cols), Out: make([]float32, cols),
			LogDecay: -rng.Float32(), Rate: float32(rng.NormFloat64()),
		}
		c.Normalize(steps[i].Key, 1, 0)
	}
	return steps
}

func giveKeyDecays(rng *rand.Rand, steps []DeltaStep) {
	for i := range steps {
		s := &steps[i]
		s.LogDecay = 0
		for _, key := range s.Key {
			decay := rng.Float32()
			s.KeyDecays, s.DecayedKey = append(s.KeyDecays, decay), append(s.DecayedKey, decay*key)
		}
	}
}

// deltaReference returns the outputs of steps from an empty state.
func deltaReference(steps []DeltaStep) (outs []float64) {
	rows := len(steps[0].Key)
	state := make([]float64, rows*len(steps[0].Value))
	for _, s := range steps {
		for col, value := range s.Value {
			column, miss, out := state[col*rows:][:rows], float64(value), 0.0
			for row := range column {
				column[row] *= math.Exp(float64(s.LogDecay))
				if s.KeyDecays != nil {
					column[row] *= float64(s.KeyDecays[row])
				}
				miss -= column[row] * float64(s.Key[row])
			}
			for row := range column {
				column[row] += float64(s.Key[row]) * miss / (1 + math.Exp(-float64(s.Rate)))
				out += column[row] * float64(s.Query[row])
			}
			outs = append(outs, out)
		}
	}
	return outs
}

// scanReference uses the scan's other form, attention without a softmax, which has no state.
func scanReference(steps []DeltaStep) (outs []float64) {
	for last, s := range steps {
		out, logDecay := make([]float64, len(s.Value)), 0.0
		for _, earlier := range slices.Backward(steps[:last+1]) {
			score := 0.0
			for i, key := range earlier.Key {
				score += float64(key) * float64(s.Query[i])
			}
			for i, value := range earlier.Value {
				out[i] += score * math.Exp(logDecay) * float64(earlier.Rate) * float64(value)
			}
			logDecay += float64(earlier.LogDecay)
		}
		outs = append(outs, out...)
	}
	return outs
}

func TestRecurrencesAreRightHoweverTheirStepsAreCut(t *testing.T) {
	for _, test := range []struct {
		advance      func(*Core, []float32, []DeltaStep)
		reference    func([]DeltaStep) []float64
		rows, cols   int
		hasKeyDecays bool
	}{
		{(*Core).DeltaRule, deltaReference, DeltaCols, DeltaCols, false},
		{(*Core).DeltaRule, deltaReference, 3 * DeltaCols, 3 * DeltaCols, false},
		{(*Core).DeltaRule, deltaReference, 2 * DeltaCols, 2 * DeltaCols, true},
		{(*Core).Scan, scanReference, lanes, DeltaCols, false},
		{(*Core).Scan, scanReference, 128, 2 * DeltaCols, false},
	} {
		rows, cols := test.rows, test.cols
		steps := randomSteps(rand.New(rand.NewPCG(11, 11)), rows, cols, MaxDeltaSteps+3)
		steps[5].LogDecay = -200 // forgets everything
		if test.hasKeyDecays {
			giveKeyDecays(rand.New(rand.NewPCG(12, 12)), steps)
		}
		run := func(isa ISA, atOnce int) []float32 {
			c, outs, state := NewCore(isa), make([]float32, len(steps)*cols), append(make([]float32, rows*cols), canary)
			for i := range steps {
				steps[i].Out = outs[i*cols:][:cols]
			}
			for some := range slices.Chunk(steps, atOnce) {
				test.advance(c, state[:rows*cols], some)
			}
			return append(outs, state...)
		}
		twin := run(Plain, MaxDeltaSteps)
		for i, want := range test.reference(steps) {
			requireClose(t, twin[i], want, 1e-5)
		}
		for _, isa := range Supported() {
			for _, atOnce := range []int{1, 7} {
				requireSameBits(t, fmt.Sprint(isa, " with ", atOnce, " steps at once"), run(isa, atOnce), twin)
			}
		}
	}
}
