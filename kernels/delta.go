package kernels

import (
	"math"
	"unsafe"

	"github.com/sluice/sluice/kernels/internal/layout"
)

const (
	// ConvolutionTaps is the number of positions that Convolve sees, the newest included.
	ConvolutionTaps = 4
	// DeltaCols is the width of the strips that a delta rule's state is cut into.
	DeltaCols = layout.DeltaCols
	// MaxDeltaSteps is the most that one DeltaRule or Scan takes.
	MaxDeltaSteps = 16
)

// Convolve takes one step of a causal convolution in each channel of x, and replaces x with its silu.
// weights has a run of len(x) for each tap, oldest first. history has one for each earlier position,
// and is moved on by one. bias may be nil.
func (c *Core) Convolve(x, history, weights, bias []float32) {
	n := len(x)
	requireLanes(n)
	require(len(history) == (ConvolutionTaps-1)*n && len(weights) == ConvolutionTaps*n, "convolution has a wrong size")
	require(bias == nil || len(bias) == n, "convolution's bias has a wrong size")
	if c.isa != Plain {
		convolveVector(x, history, weights, bias)
		return
	}
	for i, newest := range x {
		first, second, third := history[i], history[n+i], history[2*n+i]
		history[i], history[n+i], history[2*n+i] = second, third, newest
		var sum float32
		if bias != nil {
			sum = bias[i]
		}
		for tap, value := range [...]float32{first, second, third, newest} {
			sum = fma(value, weights[tap*n+i], sum)
		}
		x[i] = sum / (1 + exp(-sum))
	}
}

// Normalize scales x to the given Euclidean length. epsilon is added to the square of the length it has.
func (c *Core) Normalize(x []float32, length, epsilon float32) {
	requireLanes(len(x))
	c.Scale(x, length/float32(math.Sqrt(float64(c.Dot(x, x)+epsilon))))
}

// DeltaStep is one position of one head of a gated delta rule, or of a scan. Query has the size of Key, and Out that of Value.
type DeltaStep struct {
	Query, Key, Value, Out []float32
	LogDecay               float32 // the state is multiplied by e to this power
	Rate                   float32
	// KeyDecays, if not nil, multiply the state's rows in place of LogDecay, which must be 0. DecayedKey is their product with Key.
	KeyDecays, DecayedKey []float32
}

// recallKey reads the state as it is before it decays.
func (s *DeltaStep) recallKey() []float32 {
	if s.KeyDecays != nil {
		return s.DecayedKey
	}
	return s.Key
}

// deltaRoutines is the assembly for one step on one strip.
type deltaRoutines struct{ oneDecay, rowDecays routine }

// DeltaRule takes a head's state through steps. The state is a matrix S with a row for each number of a key and a
// column for each number of a value, stored as strips of DeltaCols columns, each row by row. A step is
//
//	S *= decay;  S += Key ⊗ sigmoid(Rate) * (Value - Key·S);  Out = Query·S
func (c *Core) DeltaRule(state []float32, steps []DeltaStep) { c.advance(state, steps, true) }

// Scan is Mamba-2's selective scan, whose C, B, x and Δ are Query, Key, Value and Rate. It is DeltaRule without the recall:
//
//	S *= decay;  S += Key ⊗ Rate * Value;  Out = Query·S
func (c *Core) Scan(state []float32, steps []DeltaStep) { c.advance(state, steps, false) }

// advance takes each strip through all steps while it is in the first-level cache, since columns do not depend on each other.
func (c *Core) advance(state []float32, steps []DeltaStep, recalls bool) {
	require(len(steps) > 0 && len(steps) <= MaxDeltaSteps, "too many steps")
	rows, cols := len(steps[0].Key), len(steps[0].Value)
	require(cols%DeltaCols == 0 && len(state) == rows*cols, "state has a wrong size")
	var decays, rates [MaxDeltaSteps]float32
	for i := range steps {
		s := &steps[i]
		requireLanes(rows, s.Query, s.Key, s.recallKey())
		require(s.KeyDecays == nil || len(s.KeyDecays) == rows && s.LogDecay == 0, "decays have a wrong size")
		requireLanes(cols, s.Value, s.Out)
		decays[i], rates[i] = softmaxTerm(s.LogDecay), s.Rate
		if recalls {
			rates[i] = 1 / (1 + exp(-s.Rate))
		}
	}
	for col := 0; col < cols; col += DeltaCols {
		strip := state[col*rows:][:DeltaCols*rows]
		for i := range steps {
			s, call := &steps[i], &c.call
			if c.isa == Plain {
				deltaPlain(strip, s, col, decays[i], rates[i], recalls)
				continue
			}
			call.weights, call.blocks, call.ahead = &asBytes(strip)[0], rows, address(asBytes(strip), 0)
			call.query, call.key, call.value, call.out = &s.Query[0], &s.Key[0], &s.Value[col], unsafe.Pointer(&s.Out[col])
			call.decay, call.rate, call.recalls, call.recallKey = decays[i], rates[i], recalls, &s.recallKey()[0]
			if i == len(steps)-1 {
				call.ahead += uintptr(4 * len(strip))
			}
			if s.KeyDecays == nil {
				c.delta.oneDecay(call)
			} else {
				call.rowDecays = &s.KeyDecays[0]
				c.delta.rowDecays(call)
			}
		}
	}
}

// deltaPlain recalls from even and odd rows in two sums, which halves the wait for each addition.
func deltaPlain(strip []float32, s *DeltaStep, firstCol int, decay, rate float32, recalls bool) {
	rows := len(strip) / DeltaCols
	for col := range DeltaCols {
		var recalled [2]float32
		for row := 0; recalls && row < rows; row++ {
			recalled[row%2] = fma(strip[row*DeltaCols+col], s.recallKey()[row], recalled[row%2])
		}
		change, out := fma(recalled[0]+recalled[1], -decay, s.Value[firstCol+col])*rate, float32(0)
		for row, key := range s.Key[:rows] {
			cell, rowDecay := &strip[row*DeltaCols+col], decay
			if s.KeyDecays != nil {
				rowDecay = s.KeyDecays[row]
			}
			*cell = fma(change, key, *cell*rowDecay)
			out = fma(*cell, s.Query[row], out)
		}
		s.Out[firstCol+col] = out
	}
}
