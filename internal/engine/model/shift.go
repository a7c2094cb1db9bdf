package model

import (
	"math"

	"github.com/x448/float16"
)

// Shifter turns stored keys into those of another position.
type Shifter struct {
	frequencies []float64
	distance    int
	turns       []complex128 // for distance; neighbours mostly move together
}

// CanShift reports whether one Shifter serves every layer that has keys.
func (m *Model) CanShift() bool { return len(m.rotations) == 1 }

// NewShifter returns a shifter for one goroutine, which need not be the model's. The model must be
// loaded, and CanShift must hold.
func (m *Model) NewShifter() *Shifter {
	frequencies := m.rotations[0].frequencies
	return &Shifter{frequencies: frequencies, turns: make([]complex128, len(frequencies))}
}

// Shift rotates a head's key, in half-precision bits, by distance positions. A distance of 0 keeps every bit.
func (s *Shifter) Shift(key []uint16, distance int) {
	if distance == 0 {
		return
	}
	if distance != s.distance {
		s.distance = distance
		for pair, frequency := range s.frequencies {
			sin, cos := math.Sincos(float64(distance) * frequency)
			s.turns[pair] = complex(cos, sin)
		}
	}
	for pair, turn := range s.turns {
		turned := complex(fromHalf(key[2*pair]), fromHalf(key[2*pair+1])) * turn
		key[2*pair], key[2*pair+1] = toHalf(real(turned)), toHalf(imag(turned))
	}
}

func fromHalf(bits uint16) float64 { return float64(float16.Frombits(bits).Float32()) }

// toHalf saturates, since a rotation can take two finite numbers out of range.
func toHalf(value float64) uint16 {
	const largest = 65504
	return float16.Fromfloat32(float32(min(max(value, -largest), largest))).Bits()
}
