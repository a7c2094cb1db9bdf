package model

import (
	"fmt"

	"github.com/x448/float16"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/portable"
	"github.com/sluice/sluice/kernels"
)

// editable is a mixer whose pages hold rotated keys and values, head by head, as package kernels lays them out.
type editable interface {
	editableKV() (heads int, dims kernels.HeadDims)
}

// LayerKV is where a layer keeps its heads in each page. Dim is the size of a key, and of a value.
type LayerKV struct {
	Offset, Heads, Dim int
	Type               kernels.KVType
}

// Bytes is what the layer has in a page.
func (l LayerKV) Bytes() int {
	return l.Heads * kernels.HeadDims{Key: l.Dim, Value: l.Dim, Type: l.Type}.Bytes()
}

// PageLayout lists the layers of the model's range whose keys and values a client can read and write.
func (m *Model) PageLayout() (layout []LayerKV) {
	for _, l := range m.placed {
		mixer, ok := l.memory.(editable)
		offset, size := l.inWidePage()
		if !ok || size == 0 {
			continue
		}
		if heads, dims := mixer.editableKV(); dims.Key == dims.Value {
			layout = append(layout, LayerKV{offset, heads, dims.Key, dims.Type})
		}
	}
	return layout
}

// WidePageBytes is the size of the pages of a sequence that is to be edited, if the model has ring buffers. Such a sequence keeps
// all positions of those layers in its pages, and has no state. It is 0 if ordinary pages will do, or if nothing can be edited.
func (m *Model) WidePageBytes() int {
	if m.end.unrolled == m.end.page || m.IsSplit() || m.CheckEditable() != nil {
		return 0
	}
	return m.end.unrolled
}

// ClearPositions zeroes the positions from first on, in a page of a sequence that is to be edited.
func (m *Model) ClearPositions(page device.Page, first int) {
	m.copyPositions(page, page, first, (*placedMemory).inWidePage)
}

// CheckEditable returns nil if PageLayout has every mixer, and one Shifter serves them all.
func (m *Model) CheckEditable() error {
	if len(m.PageLayout()) != len(m.placed) {
		return fmt.Errorf("some layers of %s keep something other than keys and values of one size", m.Architecture)
	}
	if len(m.rotations) != 1 {
		return fmt.Errorf("the layers of %s differ in how they rotate their keys", m.Architecture)
	}
	return nil
}

// Shifter turns stored keys into those of another position.
type Shifter struct {
	frequencies []float64
	distance    int
	turns       []complex128 // for distance; neighbours mostly move together
}

// NewShifter returns a shifter for one goroutine, which need not be the model's. The model must be
// loaded, and CheckEditable must pass.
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
			sin, cos := portable.Sincos(float64(distance) * frequency)
			s.turns[pair] = complex(cos, sin)
		}
	}
	for pair, turn := range s.turns {
		x, y, cos, sin := fromHalf(key[2*pair]), fromHalf(key[2*pair+1]), real(turn), imag(turn)
		key[2*pair], key[2*pair+1] = toHalf(float64(x*cos)-float64(y*sin)), toHalf(float64(x*sin)+float64(y*cos))
	}
}

func fromHalf(bits uint16) float64 { return float64(float16.Frombits(bits).Float32()) }

// toHalf saturates, since a rotation can take two finite numbers out of range.
func toHalf(value float64) uint16 {
	const largest = 65504
	return float16.Fromfloat32(float32(min(max(value, -largest), largest))).Bits()
}
