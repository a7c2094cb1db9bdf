package kernels

import (
	"cmp"
	"iter"
	"time"
	"unsafe"

	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels/internal/layout"
)

const (
	// A panel is a piece of a tile, unpacked once for many tokens.
	// It must leave room in the first-level cache for the inputs, so weights that are widened get half the columns.
	panelCols  = 1024
	panelBytes = panelCols * TileRows * 3 / 2
	// PanelTokens is the most tokens that pass over the weights at once, so that their inputs stay in the
	// second-level cache. A MatMul with more reads the weights again.
	PanelTokens = 96
	// leastPanelTokens repay the unpacking.
	leastPanelTokens = 9
	// prefetchBytes is how far ahead of the arithmetic the weights are asked for.
	prefetchBytes = 2048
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

// call holds the arguments of a generated routine, which may change tiles.
//
//nolint:unused // the first four fields are the assembly's own scratch
type call struct {
	// Sums that get no register: those of a row so far, and those of a block's groups.
	totals [layout.MaxTokens][layout.MaxCursors][TileRows]float32
	scaled [layout.MaxTokens][layout.MaxCursors][TileRows]int32
	outs   [layout.MaxTokens]uintptr // each token's place in the output
	tile   uintptr                   // ends up behind the weights, where the collector allows no pointer

	weights         *byte
	tileBytes       int
	tiles, blocks   int
	ahead           uintptr // where prefetching starts; never read, so it may point anywhere
	aheadStep       int     // from one of a panel's prefetches to the next
	in              *byte
	out             unsafe.Pointer
	inRows, outRows *int32
	inStride        int // in bytes
	outStride       int
	add             bool // start from the output, and not from zero

	// The number of cursors, and the distance between two in the weights and in the output.
	cursors, cursorBytes, cursorOutBytes int

	// The delta rule has its state in weights, and that state's rows in blocks.
	query, key, value *float32
	decay, rate       float32
}

type routine func(*call)

// routines is the assembly for one weight type on one instruction set.
type routines struct {
	prepare  routine
	few      []routine // [n-1] multiplies packed tiles with n tokens
	twoTiles []routine // the same for an even number of tiles
	unpack   routine   // fills a panel
	many     []routine // [n-1] multiplies a panel with n tokens, from 4 on
}

func (c *Core) input(f *Format) layout.Input {
	switch c.isa {
	case AVX2:
		return f.t.Input(layout.Pairs)
	case NEON:
		return f.t.Input(layout.SignedQuads)
	}
	return f.t.Input(layout.Quads)
}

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

	s := strip{f, w.Data, TileRows * f.rowBytes(w.Cols), tiles(w.Rows), w.Cols, false}
	for from := 0; from < len(in.Index); from += PanelTokens {
		to := min(from+PanelTokens, len(in.Index))
		c.multiply(out.slice(from, to), s, in.slice(from, to), 0)
	}
}

// strip is the first cols columns of a run of tiles. Only floats may have more columns, or add.
type strip struct {
	format    *Format
	data      []byte
	tileBytes int
	tiles     int
	cols      int
	add       bool // to the output
}

// multiply picks the routines for a product. next is the address of the strip that follows, or 0 if
// that is right behind this one.
func (c *Core) multiply(out Rows[float32], s strip, in Rows[byte], next uintptr) {
	if c.isa == Plain {
		multiplyPlain(out, s, in)
		return
	}
	r, tokens := &c.routines[s.format.index], len(in.Index)
	c.call.inStride, c.call.outStride, c.call.tileBytes = in.Stride, 4*out.Stride, s.tileBytes
	if !s.format.isQuantized() {
		c.multiplyFloats(r, out, s, in, next)
		return
	}
	leastTokens := leastPanelTokens
	if c.input(s.format).Dot == layout.Words {
		leastTokens = 16 // its panel is twice as large, and saves less
	}
	if r.many == nil || tokens < leastTokens {
		c.multiplyFew(r, out, s, in)
		return
	}
	for tile := range s.tiles {
		c.multiplyPanels(r, out, s, tile, in)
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

func (c *Core) multiplyFloats(r *routines, out Rows[float32], s strip, in Rows[byte], next uintptr) {
	call, tokens := &c.call, len(in.Index)
	call.blocks, call.add = s.cols/s.format.t.BlockCols, s.add
	if tokens <= len(r.twoTiles) && s.tiles%2 == 0 {
		c.pointAt(out, in, 0, 0, 0)
		call.weights, call.tiles, call.ahead = &s.data[0], s.tiles, cmp.Or(next, address(s.data, 2*s.tileBytes))
		r.twoTiles[tokens-1](call)
		return
	}
	for tile := range s.tiles {
		call.ahead = cmp.Or(next, address(s.data, prefetchBytes)) + uintptr(tile*s.tileBytes)
		for first, count := range evenRuns(tokens, len(r.few)) {
			c.pointAt(out, in, first, tile, 0)
			call.weights, call.tiles = &s.data[tile*s.tileBytes], 1
			r.few[count-1](call)
		}
	}
}

func (c *Core) multiplyFew(r *routines, out Rows[float32], s strip, in Rows[byte]) {
	tokens := len(in.Index)
	tuner := &c.tuners[min(tokens, len(c.tuners))-1]
	cursors, isTrial := tuner.next()
	if isTrial {
		defer func(start time.Time) { tuner.record(tokens*s.tiles*s.tileBytes, time.Since(start)) }(time.Now())
	}
	c.multiplyPacked(r, out, s, in, cursors)
}

// multiplyPacked divides the tiles among the cursors. Those that are left over get a cursor each.
func (c *Core) multiplyPacked(r *routines, out Rows[float32], s strip, in Rows[byte], cursors int) {
	call := &c.call
	call.blocks = s.cols / s.format.t.BlockCols
	run := func(firstTile, cursors, length int) {
		call.cursors, call.cursorBytes, call.cursorOutBytes = cursors, length*s.tileBytes, length*TileRows*4
		for tile := firstTile; cursors > 0 && tile < firstTile+length; tile++ {
			for first, count := range evenRuns(len(in.Index), len(r.few)) {
				c.pointAt(out, in, first, tile, 0)
				call.weights = &s.data[tile*s.tileBytes]
				r.few[count-1](call)
			}
		}
	}
	run(0, cursors, s.tiles/cursors)
	run(s.tiles-s.tiles%cursors, s.tiles%cursors, 1)
}

func (c *Core) multiplyPanels(r *routines, out Rows[float32], s strip, tile int, in Rows[byte]) {
	f, call, form := s.format, &c.call, c.input(s.format)
	width := panelCols
	if form.Dot == layout.Words {
		width /= 2
	}
	// The runs of tokens share the prefetching of the next panel's weights.
	call.aheadStep = round.Pieces(layout.PanelPrefetchBytes, round.Pieces(len(in.Index), len(r.many)))
	for col := 0; col < s.cols; col += width {
		cols := min(width, s.cols-col)
		packed := s.data[tile*s.tileBytes+TileRows*f.rowBytes(col):]
		call.weights, call.out, call.blocks = &packed[0], unsafe.Pointer(&c.panel), cols/f.t.BlockCols
		r.unpack(call)

		call.add, call.ahead = col > 0, address(packed, TileRows*f.rowBytes(cols))
		for first, count := range evenRuns(len(in.Index), len(r.many)) {
			c.pointAt(out, in, first, tile, col/f.t.BlockCols*form.Bytes)
			call.weights, call.tiles = &c.panel[0], 1
			r.many[count-1](call)
		}
	}
}

// pointAt points the call at the inputs and outputs from token on.
func (c *Core) pointAt(out Rows[float32], in Rows[byte], token, tile, inOffset int) {
	c.call.in, c.call.inRows = &in.Data[inOffset], &in.Index[token]
	c.call.out, c.call.outRows = unsafe.Pointer(&out.Data[tile*TileRows]), &out.Index[token]
}

// address returns a place to prefetch from, which may lie past the end of data.
func address(data []byte, offset int) uintptr {
	return uintptr(unsafe.Pointer(unsafe.SliceData(data))) + uintptr(offset)
}

func asBytes(x []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(x))), 4*len(x))
}
