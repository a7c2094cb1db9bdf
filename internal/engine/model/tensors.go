package model

import "github.com/sluice/sluice/internal/checkpoint/gguf"

// everyLayer stands for a layer that every part holds.
const everyLayer = -1

// boundTensor is a tensor of the file, or some rows of one, and the layer that reads it.
type boundTensor struct {
	gguf.Tensor
	layer int // 0 for the embedding and the head too
}

// Tensors returns all that a part with these layers may read of the file, whatever its settings.
func (m *Model) Tensors(layers Range) (tensors []gguf.Tensor) {
	if m.fileHead != nil && layers.has(0) {
		tensors = m.fileHead.layer.Tensors(m.fileHead.layer.Range)
	}
	for _, t := range m.bound {
		if t.layer == everyLayer || layers.has(t.layer) {
			tensors = append(tensors, t.Tensor)
		}
	}
	return tensors
}
