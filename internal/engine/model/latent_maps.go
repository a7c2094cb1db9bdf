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
	maps := transposedHeads{file: b.file, both: both, heads: s.heads, rows: ownDim, as: gguf.F16}
	if both.Type == gguf.F32 || both.Type == gguf.BF16 {
		maps.as = both.Type
	}
	format, _ := kernels.FormatOf(uint32(maps.as))
	keys = &matrix{source: device.Source{File: maps, Format: format, Rows: s.heads * rank, Cols: ownDim}, layer: b.layer}
	keys.scale = values.scale
	b.matrices = append(b.matrices, keys)
	return keys, values
}

// headMatrices returns a matrix for each head, one below the other.
func (b *binder) headMatrices(name string, heads, rows, cols int) *matrix {
	return b.pick(b.takeHeadMatrices(name, heads, rows, cols), heads*rows, nil)
}

// takeHeadMatrices lets a file give the heads an axis of their own.
func (b *binder) takeHeadMatrices(name string, heads, rows, cols int) fileMatrix {
	shape := []int{cols, rows, heads}
	if len(b.tensors[b.prefix+name+".weight"].Shape) == 2 {
		shape = []int{cols, heads * rows}
	}
	t := b.takeMatrix(name, shape...)
	t.rows = heads * rows
	return t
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
	raw := make([]byte, t.both.format.PackedBytes(t.rows, t.both.cols))
	if _, err := t.file.ReadAt(raw, t.both.Offset+head*t.both.Bytes/int64(t.heads)); err != nil {
		return err
	}
	weights := make([]float32, t.rows*t.both.cols)
	t.both.format.Decode(weights, make([]byte, len(raw)), raw, t.both.cols)
	transposed(t.both.cols)(weights)
	return quant.Quantize(t.as, dst, weights)
}
