package kernels

import (
	"iter"
	"unsafe"

	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels/internal/layout"
)

const (
	// PanelTokens is the most tokens that pass over the weights at once, so that their inputs stay in the
	// second-level cache. A MatMul with more reads the weights again.
	PanelTokens = 96
	// floatsAheadBytes is how far ahead of the arithmetic unquantized weights are asked for.
	floatsAheadBytes = 2048
)

// Matrix is a packed matrix.
type Matrix struct {
	Format     *Format
	Rows, Cols int
	Data       []byte
}

// Slice returns rows from to to. from must start a tile.
func (m Matrix) Slice(from, to int) Matrix {
	require(from%TileRows == 0 && from < to && to <= m.Rows, "rows are out of range")
	return Matrix{m.Format, to - from, m.Cols, m.Data[from*m.Format.rowBytes(m.Cols):]}
}

func (m Matrix) tileBytes() int { return TileRows * m.Format.rowBytes(m.Cols) }

// tile returns the data from a tile on.
func (m Matrix) tile(index int) []byte { return m.Data[index*m.tileBytes():] }

// Rows picks rows out of a buffer: the i-th starts at Data[Index[i]*Stride].
type Rows[T byte | float32] struct {
	Data   []T
	Stride int
	Index  []int32
}

func (r Rows[T]) row(i int) []T { return r.Data[int(r.Index[i])*r.Stride:] }

func (r Rows[T]) slice(from, to int) Rows[T] { return Rows[T]{r.Data, r.Stride, r.Index[from:to]} }

func (r Rows[T]) requireWidth(width int) {
	for _, i := range r.Index {
		require(i >= 0 && r.Stride >= 0 && int(i)*r.Stride+width <= len(r.Data), "row is out of range")
	}
}

// inputsOf returns the form in which each weight type wants its activations, by Format.index.
func inputsOf(isa ISA) (inputs []layout.Input) {
	dot := map[ISA]layout.Dot{AVX2: layout.Pairs, NEON: layout.SignedQuads}[isa] // the others have Quads
	for _, f := range formats() {
		var in layout.Input
		if f.isQuantized() {
			in = f.t.Input(dot)
		}
		inputs = append(inputs, in)
	}
	return inputs
}

func (c *Core) input(f *Format) *layout.Input { return &c.inputs[f.index] }

// InputBytes is the size of cols activations that are prepared for f. It is at most 4*cols.
func (c *Core) InputBytes(f *Format, cols int) int {
	if !f.isQuantized() {
		return 4 * cols
	}
	return cols / f.t.BlockCols * c.input(f).Bytes
}

// Prepare puts activations in the form that matrices of format f multiply: 8-bit for quantized weights,
// and unchanged for the others. A row can be prepared in pieces of f.InputCols.
func (c *Core) Prepare(f *Format, dst []byte, x []float32) {
	require(len(x) > 0 && len(x)%f.InputCols() == 0 && len(dst) >= c.InputBytes(f, len(x)), "input is not whole blocks")
	switch {
	case !f.isQuantized():
		copy(dst, asBytes(x))
	case c.isa == Plain:
		preparePlain(f, dst, x)
	default:
		c.call.in, c.call.out, c.call.blocks = &asBytes(x)[0], unsafe.Pointer(&dst[0]), len(x)/f.t.BlockCols
		c.routines[f.index].prepare(&c.call)
	}
}

// MatMul multiplies w with each row of in, which Prepare made, into the same row of out. It writes
// w.Rows values, rounded up to whole tiles. Go cannot interrupt assembly, so keep w to a few tiles when
// latency matters.
func (c *Core) MatMul(out Rows[float32], w Matrix, in Rows[byte]) {
	f := w.Format
	f.requireCols(w.Cols)
	require(w.Rows > 0 && len(w.Data) >= f.PackedBytes(w.Rows, w.Cols), "matrix is too short")
	require(len(in.Index) == len(out.Index), "inputs and outputs differ in number")
	in.requireWidth(c.InputBytes(f, w.Cols))
	out.requireWidth(tiles(w.Rows) * TileRows)

	for from := 0; from < len(in.Index); from += PanelTokens {
		to := min(from+PanelTokens, len(in.Index))
		c.multiply(out.slice(from, to), w, in.slice(from, to))
	}
}

// multiply picks the routines for a product.
func (c *Core) multiply(out Rows[float32], w Matrix, in Rows[byte]) {
	if c.isa == Plain {
		multiplyPlain(out, w, in)
		return
	}
	r := &c.routines[w.Format.index]
	if book := w.Format.t.Codebook; book != nil {
		c.call.codebook = &book.Entries[0]
	}
	c.call.inStride, c.call.outStride, c.call.tileBytes = in.Stride, 4*out.Stride, w.tileBytes()
	switch {
	case !w.Format.isQuantized():
		c.multiplyFloats(r, out, w, in)
	case r.many == nil || len(in.Index) < r.leastPanelTokens:
		c.multiplyFew(r, out, w, in)
	default:
		c.multiplyPanels(r, out, w, in)
	}
}

// evenRuns cuts tokens into runs of at most size. Runs of like length are faster than a full one and a nearly empty one.
func evenRuns(tokens, size int) iter.Seq2[int, int] {
	return func(yield func(first, count int) bool) {
		for first, left := 0, round.Pieces(tokens, size); left > 0; left-- {
			count := (tokens - first) / left
			if !yield(first, count) {
				return
			}
			first += count
		}
	}
}

func (c *Core) multiplyFloats(r *routines, out Rows[float32], w Matrix, in Rows[byte]) {
	call, tokens := &c.call, len(in.Index)
	call.blocks = w.Cols / w.Format.t.BlockCols
	if tokens <= len(r.twoTiles) && tiles(w.Rows)%2 == 0 {
		call.pointAt(out, in, 0, 0, 0)
		call.weights, call.tiles, call.ahead = &w.Data[0], tiles(w.Rows), address(w.Data, 2*w.tileBytes())
		r.twoTiles[tokens-1](call)
		return
	}
	for tile, step := 0, 0; tile < tiles(w.Rows); tile += step {
		byTokens := r.few
		step, call.ahead = 1, address(w.tile(tile), floatsAheadBytes)
		if len(r.twoTiles) >= len(r.few) && tile+2 <= tiles(w.Rows) { // each activation that is loaded then serves two tiles
			byTokens, step = r.twoTiles, 2
			call.ahead = address(w.tile(tile), 2*w.tileBytes())
		}
		for first, count := range evenRuns(tokens, len(byTokens)) {
			call.pointAt(out, in, first, tile, 0)
			call.weights, call.tiles = &w.tile(tile)[0], step
			byTokens[count-1](call)
		}
	}
}

func asBytes(x []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(x))), 4*len(x))
}
