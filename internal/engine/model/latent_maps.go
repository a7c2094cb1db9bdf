package model

import (
	"io"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/quant"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// bindMaps returns each head's matrix that takes a query to the latent's space, and the one that takes a latent to a value.
//
// Files since April 2025 have them as attn_k_b and attn_v_b. Older ones have attn_kv_b, with a head's rows for its key and then
// those for its value. ik_llama.cpp's have all three.
func (s latentSpec) bindMaps(b *binder) (keys, values *matrix) {
	rank, ownDim := s.dims.Value, s.keyDim-s.rope.dims
	var both fileMatrix
	if b.has("attn_kv_b.weight") {
		both = b.takeMatrix("attn_kv_b", rank, s.heads*(ownDim+s.valueDim))
	}
	if !b.has("attn_kv_b.weight") || b.has("attn_k_b.weight") {
		return b.headMatrices("attn_k_b", s.heads, rank, ownDim), b.headMatrices("attn_v_b", s.heads, s.valueDim, rank)
	}
	if ownDim%kernels.ColsMultiple != 0 {
		b.fail("a key has %d values that do not turn, and only multiples of %d are supported", ownDim, kernels.ColsMultiple)
	}
	values = b.pick(both, s.heads*s.valueDim, func(row int) int { return row + (row/s.valueDim+1)*ownDim })

	// Blocks of quants cannot be transposed, and new ones would be a second rounding.
	transposed := transposedHeads{file: b.file, both: both, heads: s.heads, rows: ownDim, as: gguf.F16}
	if both.Type == gguf.F32 || both.Type == gguf.BF16 {
		transposed.as = both.Type
	}
	format, _ := kernels.FormatOf(uint32(transposed.as))
	keys = &matrix{source: device.Source{File: transposed, Format: format, Rows: s.heads * rank, Cols: ownDim}, layer: b.layer}
	keys.scale = values.scale
	b.matrices = append(b.matrices, keys)
	return keys, values
}

// headMatrices returns a matrix for each head, one below the other. A file may give the heads an axis of their own.
func (b *binder) headMatrices(name string, heads, rows, cols int) *matrix {
	shape := []int{cols, rows, heads}
	if len(b.tensors[b.prefix+name+".weight"].Shape) == 2 {
		shape = []int{cols, heads * rows}
	}
	return b.pick(b.takeMatrix(name, shape...), heads*rows, nil)
}

// transposedHeads reads like a tensor of floats that has, for each head of both, the transpose of its first rows.
type transposedHeads struct {
	file        io.ReaderAt
	both        fileMatrix
	heads, rows int
	as          gguf.Type
}

func (t transposedHeads) ReadAt(p []byte, offset int64) (n int, err error) {
	valueBytes := 2
	if t.as == gguf.F32 {
		valueBytes = 4
	}
	whole := make([]byte, t.rows*t.both.cols*valueBytes)
	for n < len(p) {
		at := offset + int64(n)
		if err := t.readHead(whole, at/int64(len(whole))); err != nil {
			return n, err
		}
		n += copy(p[n:], whole[at%int64(len(whole)):])
	}
	return n, nil
}

func (t transposedHeads) readHead(dst []byte, head int64) error {
	m := kernels.Matrix{Format: t.both.format, Rows: t.rows, Cols: t.both.cols}
	raw := make([]byte, m.Format.PackedBytes(m.Rows, m.Cols))
	if _, err := t.file.ReadAt(raw, t.both.Offset+head*t.both.Bytes/int64(t.heads)); err != nil {
		return err
	}
	m.Data = make([]byte, len(raw))
	m.Format.Pack(m.Data, raw, m.Rows, m.Cols)
	row, transposed := make([]float32, m.Cols), make([]float32, m.Rows*m.Cols)
	for i := range m.Rows {
		m.Row(row, i)
		for col, weight := range row {
			transposed[col*m.Rows+i] = weight
		}
	}
	return quant.Quantize(t.as, dst, transposed)
}
