package model

import (
	"fmt"
	"math"
)

// Rope says how queries and keys are rotated by their position.
type Rope struct {
	Dims     int // the first values of each head, which turn
	Base     float64
	Yarn     Yarn     // zero if there is none
	Divisors presence // of the tensor rope_freqs, which slows each pair down
}

// presence says whether a file has a tensor. The zero value is for one that is not looked for.
type presence int

const (
	mayBePresent presence = iota + 1
	mustBePresent
)

// Yarn stretches a model's positions beyond the context that it was trained on. Pairs that turn more
// than FastTurns times in that context keep their frequency, those under SlowTurns are slowed by Factor,
// and those between are blended.
type Yarn struct {
	Factor, OriginalContext, FastTurns, SlowTurns float64
	RoundsOutward                                 bool // the blend starts and ends at whole pairs
}

func (y Yarn) gain() float64 { return 1 + 0.1*math.Log(max(1, y.Factor)) }

// stoppingDivisor is how a file says that a pair does not turn.
const stoppingDivisor = 1e20

// rotation is a Rope on heads of one size. Layers that have the same share one, and so their angles.
type rotation struct {
	Rope
	headDim  int
	gain     float64  // on the pairs that turn
	divisors *numbers // may be nil
	// frequencies are radians per position for each pair of a head, or 0. They are known once divisors is loaded.
	frequencies []float64
}

func (r *rotation) tune() error {
	dims := float64(r.Dims)
	r.frequencies = make([]float64, r.headDim/2)
	for pair := range r.Dims / 2 {
		divisor := float64(r.divisors.at(pair))
		if !(divisor > 0) {
			return fmt.Errorf("tensor %s must hold positive numbers, and has %v", r.divisors.tensor.Name, divisor)
		}
		if divisor < stoppingDivisor {
			r.frequencies[pair] = math.Pow(r.Base, -2*float64(pair)/dims) / divisor
		}
	}
	y := r.Yarn
	if y == (Yarn{}) {
		return nil
	}
	pairThatTurns := func(turns float64) float64 {
		return dims * math.Log(y.OriginalContext/(2*math.Pi*turns)) / (2 * math.Log(r.Base))
	}
	fast, slow := max(0, pairThatTurns(y.FastTurns)), min(dims-1, pairThatTurns(y.SlowTurns))
	if y.RoundsOutward {
		fast, slow = math.Floor(fast), math.Ceil(slow)
	}
	for pair := range r.frequencies {
		slowed := min(1, max(0, (float64(pair)-fast)/max(slow-fast, 0.001)))
		r.frequencies[pair] *= 1 - slowed + slowed/y.Factor
	}
	return nil
}

// appendAngles appends a position's row for device.Device.Rotate.
func (r *rotation) appendAngles(angles []float32, position int) []float32 {
	for _, frequency := range r.frequencies {
		if frequency == 0 {
			angles = append(angles, 1, 0)
			continue
		}
		sin, cos := math.Sincos(float64(position) * frequency)
		angles = append(angles, float32(cos*r.gain), float32(sin*r.gain))
	}
	return angles
}

// pairedRow orders the rows of queries or keys so that the two halves of what turns in each head are
// interleaved. A family that rotates value i with value i + Dims/2 then rotates neighbours like the
// others, and attention cannot tell, since it only multiplies queries with keys.
func (m Mixer) pairedRow(row int) int {
	if i := row % m.HeadDim; i < m.Rope.Dims {
		return row - i + i%2*(m.Rope.Dims/2) + i/2
	}
	return row
}
