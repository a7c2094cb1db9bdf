package model

import (
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/portable"
)

// rope says how queries and keys are rotated by their position.
type rope struct {
	dims     int // the first values of each head, which turn
	base     float64
	yarn     yarn     // zero if there is none
	divisors presence // of the tensor rope_freqs, which slows each pair down
	sections gridSections

	turnsEnd  bool // the last values of each head turn instead
	hasNoGain bool // YaRN's is left to the scale of the scores
	lag       int  // a row turns as the position so many before its own
	isInverse bool
}

// readRope reads the settings whose names end in suffix.
func readRope(s *settings, suffix string, headDim int) rope {
	dims := s.count("rope.dimension_count"+suffix, headDim, headDim)
	if dims%2 != 0 {
		s.fail("setting %srope.dimension_count%s must be even", s.prefix, suffix)
	}
	return rope{dims: dims, base: float64(s.factor("rope.freq_base"+suffix, 10000))}
}

// pairedRow orders the rows of heads of that size so that the two halves of what turns in each are interleaved. A family that rotates
// halves then rotates neighbours like the others. The scores stay the same, since queries and keys are reordered alike.
func (r rope) pairedRow(row, headDim int) int {
	if i := row % headDim; i < r.dims {
		return row - i + i%2*(r.dims/2) + i/2
	}
	return row
}

// presence says whether a file has a tensor. The zero value is for one that is not looked for.
type presence int

const (
	mayBePresent presence = iota + 1
	mustBePresent
)

// yarn (YaRN) stretches a model's positions beyond the context that it was trained on. Pairs that turn more
// than fastTurns times in that context keep their frequency, those under slowTurns are slowed by factor,
// and those between are blended.
type yarn struct {
	factor, originalContext, fastTurns, slowTurns float64
	roundsOutward                                 bool // the blend starts and ends at whole pairs
}

// readYarn takes the family's usual rounding for a file that names none.
func readYarn(s *settings, roundsOutward bool) yarn {
	if s.ropeScaling() != "yarn" {
		return yarn{}
	}
	s.usesYarn = true
	return yarn{
		factor:          float64(s.factor("rope.scaling.factor", required)),
		originalContext: float64(s.count("rope.scaling.original_context_length", required, maxContext)),
		fastTurns:       float64(s.factor("rope.scaling.yarn_beta_fast", 32)),
		slowTurns:       float64(s.factor("rope.scaling.yarn_beta_slow", 1)),
		roundsOutward:   s.flag("rope.scaling.yarn_truncate", roundsOutward),
	}
}

// stoppingDivisor is how a file says that a pair does not turn.
const stoppingDivisor = 1e20

// rotation is a rope on heads of one size. Layers that have the same share one, and so their angles.
type rotation struct {
	rope
	headDim  int
	gain     float64  // on the pairs that turn
	slowdown *numbers // the divisors; may be nil
	// frequencies are radians per position for each pair of a head, or 0. They are known once slowdown is loaded.
	frequencies []float64
}

// rotation returns the index in Pass.angles for heads of that size.
func (b *binder) rotation(spec rope, headDim int) int {
	isSame := func(r *rotation) bool { return r.rope == spec && r.headDim == headDim }
	if i := slices.IndexFunc(b.rotations, isSame); i >= 0 {
		return i
	}
	r := &rotation{rope: spec, headDim: headDim, gain: 1 + float64(0.1*portable.Log(max(1, spec.yarn.factor)))}
	if spec.hasNoGain {
		r.gain = 1
	}
	defer b.outsideLayers()() // all layers have the same divisors
	if r.divisors == mustBePresent || r.divisors == mayBePresent && b.has("rope_freqs.weight") {
		r.slowdown = b.numbers("rope_freqs.weight", r.dims/2)
	}
	b.rotations = append(b.rotations, r)
	return len(b.rotations) - 1
}

func (r *rotation) computeFrequencies() error {
	dims := float64(r.dims)
	r.frequencies = make([]float64, r.headDim/2)
	turning := r.frequencies[:r.dims/2]
	if r.turnsEnd {
		turning = r.frequencies[(r.headDim-r.dims)/2:]
	}
	for pair := range turning {
		divisor := float64(r.slowdown.at(pair))
		if !(divisor > 0) {
			return fmt.Errorf("tensor %s must hold positive numbers, and has %v", r.slowdown.tensor.Name, divisor)
		}
		if divisor < stoppingDivisor {
			turning[pair] = portable.Pow(r.base, -2*float64(pair)/dims) / divisor
		}
	}
	y := r.yarn
	if y == (yarn{}) {
		return nil
	}
	pairThatTurns := func(turns float64) float64 {
		return dims * portable.Log(y.originalContext/(2*math.Pi*turns)) / (2 * portable.Log(r.base))
	}
	fast, slow := max(0, pairThatTurns(y.fastTurns)), min(dims-1, pairThatTurns(y.slowTurns))
	if y.roundsOutward {
		fast, slow = math.Floor(fast), math.Ceil(slow)
	}
	for pair := range turning {
		slowed := min(1, max(0, (float64(pair)-fast)/max(slow-fast, 0.001)))
		turning[pair] *= 1 - slowed + slowed/y.factor
	}
	return nil
}

// appendAngles appends a position's row for device.Device.Rotate. spans are those of its sequence.
func (r *rotation) appendAngles(angles []float32, position int, spans []Span) []float32 {
	at := r.sections.axesAt(position-r.lag, spans)
	if r.isInverse {
		at = axes{-at[0], -at[1], -at[2]}
	}
	for pair, frequency := range r.frequencies {
		if frequency == 0 {
			angles = append(angles, 1, 0)
			continue
		}
		sin, cos := portable.Sincos(float64(at[r.sections.axisOf(pair)]) * frequency)
		angles = append(angles, float32(cos*r.gain), float32(sin*r.gain))
	}
	return angles
}
