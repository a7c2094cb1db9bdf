package model

import "github.com/sluice/sluice/internal/engine/kv"

// IsFiniteState reports whether the piece of a sequence's state from offset on holds no infinity and no NaN. The
// rings of windowed layers are in half precision, and the states of recurrent ones in single.
func (m *Model) IsFiniteState(piece []byte, offset int) bool {
	within := func(layer int) int { return min(max(m.bytesBefore(layer, true)-offset, 0), len(piece)) }
	for layer := m.Range.First; layer < m.Range.End; layer++ {
		isFinite := kv.IsFinite
		if m.Mixers[layer].IsRecurrent {
			isFinite = kv.IsFinite32
		}
		if !isFinite(piece[within(layer):within(layer+1)]) {
			return false
		}
	}
	return true
}
