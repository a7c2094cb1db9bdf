package model

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// Block is one layer, or several that must be in one part. The first block includes the embedding and the output head.
type Block struct {
	Range
	Bytes     int64 // of its weights and experts
	WorkBytes int64 // of those, how many one token is computed with, over all its visits
}

// Blocks is for a model that has all its layers.
func (m *Model) Blocks() (blocks []Block) {
	bytes, work := make([]int64, m.Layers), make([]int64, m.Layers)
	for _, w := range m.matrices {
		bytes[w.layer] += w.bytes()
		if w == m.head {
			work[0] += w.bytes()
		} else if w != m.embedding {
			work[w.layer] += w.bytes() * int64(m.Loop.VisitsTo(w.layer))
		}
	}
	for layer, matrices := range m.ExpertShape.Layers {
		for _, w := range matrices {
			bytes[layer] += int64(w.Bytes) * int64(m.Experts)
			work[layer] += int64(w.Bytes) * int64(m.TopK*m.Loop.VisitsTo(layer))
		}
	}
	cuts := m.cuts()
	for i, end := range cuts[1:] {
		b := Block{Range: Range{cuts[i], end}}
		for layer := b.First; layer < b.End; layer++ {
			b.Bytes, b.WorkBytes = b.Bytes+bytes[layer], b.WorkBytes+work[layer]
		}
		blocks = append(blocks, b)
	}
	return blocks
}

// TypicalMatrix returns the format and the shape that stand for the work of a model that has all its layers: those of an expert,
// or else of the largest matrix of a layer. It has no file.
func (m *Model) TypicalMatrix() device.Source {
	if m.Experts > 0 {
		w := m.ExpertShape.Typical()[0]
		return device.Source{Format: w.Format, Rows: w.Rows, Cols: w.Cols}
	}
	ofLayers := slices.DeleteFunc(slices.Clone(m.matrices), func(w *matrix) bool { return w == m.embedding || w == m.head })
	w := slices.MaxFunc(ofLayers, func(a, b *matrix) int { return cmp.Compare(a.bytes(), b.bytes()) }).source
	return device.Source{Format: w.Format, Rows: w.Rows, Cols: w.Cols}
}
