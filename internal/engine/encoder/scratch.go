package encoder

import (
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// chunkRows go through a layer's matrices together. That bounds the memory for what lies between the matrices.
const chunkRows = 8 * kernels.PanelTokens

// grid is rows of activations. A row has room for the padding that a matrix needs.
type grid struct {
	data         []float32
	cols, stride int
}

func (g grid) row(i int) []float32 { return g.data[i*g.stride:][:g.cols] }

// from returns the rows from one on.
func (g grid) from(row int) grid { return grid{g.data[row*g.stride:], g.cols, g.stride} }

// buffers are a pass's memory.
type buffers struct {
	// These have every row of the pass.
	x       grid
	queries grid // and then attention's results, in padded heads
	kv      []byte

	// These have the rows of one chunk.
	a, b, c  grid // as wide as x
	up, gate grid // as wide as the input or output of any matrix
	prepared []byte
}

// scratch is the mapping that buffers lie in. It grows to the largest pass.
type scratch struct{ mapping []byte }

// paddedBytes gives a row an odd number of cache lines, so that rows fall into different sets.
func paddedBytes(cols int) int { return 4*round.Up(cols, kernels.ColsMultiple) + cacheLineBytes }

// carve lays out the buffers for so many rows, and returns their size. With a nil mapping, only the size is of use.
func (t *transformer) carve(mapping []byte, rows int) (b buffers, bytes int) {
	next := func(size int) (part []byte) {
		if mapping != nil {
			part = mapping[bytes:][:size]
		}
		bytes += size
		return part
	}
	newGrid := func(rows, cols int) grid {
		return grid{asFloats(next(rows * paddedBytes(cols))), cols, paddedBytes(cols) / 4}
	}
	rows = round.Up(rows, kernels.TileRows)
	chunk, headCols := min(rows, chunkRows), t.heads*t.dims().Key
	b.x = newGrid(rows, t.hidden)
	b.queries = grid{asFloats(next(4 * rows * headCols)), headCols, headCols}
	b.kv = next(rows * t.heads * t.positionBytes())
	b.a, b.b, b.c = newGrid(chunk, t.hidden), newGrid(chunk, t.hidden), newGrid(chunk, t.hidden)
	b.up, b.gate = newGrid(chunk, t.widest), newGrid(chunk, t.widest)
	b.prepared = next(chunk * paddedBytes(t.widest))
	return b, bytes
}

func (t *transformer) scratchBytes(rows int) int64 {
	_, bytes := t.carve(nil, rows)
	return int64(bytes)
}

func (s *scratch) buffers(t *transformer, rows int) (buffers, error) {
	if bytes := int(t.scratchBytes(rows)); bytes > len(s.mapping) {
		if err := s.free(); err != nil {
			return buffers{}, err
		}
		mapping, err := memory.Map(bytes)
		if err != nil {
			return buffers{}, err
		}
		s.mapping = mapping
	}
	b, _ := t.carve(s.mapping, rows)
	return b, nil
}

func (s *scratch) free() error {
	mapping := s.mapping
	s.mapping = nil
	return memory.Unmap(mapping)
}
