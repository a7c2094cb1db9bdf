//go:build cuda

package cuda

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

const (
	// maxMatrixRows is a tile for each place in a grid's y.
	maxMatrixRows = 65535 * kernels.TileRows
	// loadPieceBytes is read, packed and sent at a time, by each of at most loadThreads.
	loadPieceBytes = 1 << 20
	loadThreads    = 4
)

// matrix is a packed matrix in VRAM.
type matrix struct {
	kernels    *formatKernels
	rows, cols int
	memory     driver.Memory
}

func (m *matrix) Bytes() int { return m.memory.Len() }

func (d *Device) newMatrix(format *kernels.Format, rows, cols int, memory driver.Memory) matrix {
	return matrix{d.kernels.formats[format.String()], rows, cols, memory.Slice(0, format.PackedBytes(rows, cols))}
}

// MatrixAt leaves the block in use until the stream has done the next FeedForward.
func (d *Device) MatrixAt(format *kernels.Format, rows, cols int, in device.Block, offset int) device.Matrix {
	memory := in.(*block).at(offset, format.PackedBytes(rows, cols))
	d.borrowed = append(d.borrowed, d.newMatrix(format, rows, cols, memory))
	return &d.borrowed[len(d.borrowed)-1]
}

// Borrow fails, since kernels cannot read the cache in RAM. See MatrixAt.
func (d *Device) Borrow(m kernels.Matrix) device.Matrix {
	d.context.Fail(errors.New("the GPU was given an expert that is not in VRAM"))
	return &matrix{kernels: d.kernels.formats[m.Format.String()], rows: m.Rows, cols: m.Cols}
}

// Load puts the matrices in one allocation.
func (d *Device) Load(ctx context.Context, sources []device.Source) ([]device.Matrix, error) {
	total := 0
	for _, s := range sources {
		if s.Rows > maxMatrixRows {
			return nil, fmt.Errorf("a matrix of %d rows is too large for a GPU, which takes %d", s.Rows, maxMatrixRows)
		}
		total += round.Up(s.Bytes(), alignment)
	}
	arena, err := d.context.Alloc(total)
	if err != nil {
		return nil, fmt.Errorf("dense weights: %w", err)
	}
	matrices := make([]device.Matrix, len(sources))
	for i, s := range sources {
		matrices[i] = new(d.newMatrix(s.Format, s.Rows, s.Cols, cut(&arena, s.Bytes())))
	}
	buffers, threads := sync.Pool{New: func() any { return new([]byte) }}, min(loadThreads, runtime.GOMAXPROCS(0))
	return matrices, device.ReadSources(ctx, sources, threads, loadPieceBytes, func(i, offset, rows int, raw []byte) error {
		s, packed := sources[i], buffers.Get().(*[]byte)
		defer buffers.Put(packed)
		size := s.Format.PackedBytes(rows, s.Cols)
		*packed = slices.Grow((*packed)[:0], size)[:size]
		s.Format.Pack(*packed, raw, rows, s.Cols)
		return d.send(matrices[i].(*matrix).memory.Slice(offset, offset+size), *packed)
	})
}
