//go:build cuda

package cuda

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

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

// MatrixAt implements device.Card. The block is in use until the stream has done the next FeedForward.
func (d *Device) MatrixAt(format *kernels.Format, rows, cols int, in device.Block, offset int) device.Matrix {
	memory := in.(*block).at(offset, format.PackedBytes(rows, cols))
	d.borrowed = append(d.borrowed, d.newMatrix(format, rows, cols, memory))
	return &d.borrowed[len(d.borrowed)-1]
}

// Borrow implements device.Device by failing, since kernels cannot read the cache in RAM. See MatrixAt.
func (d *Device) Borrow(m kernels.Matrix) device.Matrix {
	d.fail(errors.New("the GPU was given an expert that is not in VRAM"))
	return &matrix{kernels: d.kernels.formats[m.Format.String()], rows: m.Rows, cols: m.Cols}
}

// Load implements device.Device. The matrices share one allocation.
func (d *Device) Load(ctx context.Context, sources []device.Source) ([]device.Matrix, error) {
	total := 0
	for _, s := range sources {
		if s.Rows > maxMatrixRows {
			return nil, fmt.Errorf("a matrix of %d rows is too large for a GPU, which takes %d", s.Rows, maxMatrixRows)
		}
		total += round.Up(s.Format.PackedBytes(s.Rows, s.Cols), alignment)
	}
	arena, err := d.allocate(total)
	if err != nil {
		return nil, fmt.Errorf("dense weights: %w", err)
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(min(loadThreads, runtime.GOMAXPROCS(0)))
	buffers := sync.Pool{newDevice: func() any { return new([]byte) }}
	matrices := make([]device.Matrix, len(sources))
	for i, s := range sources {
		m := d.newMatrix(s.Format, s.Rows, s.Cols, cut(&arena, s.Format.PackedBytes(s.Rows, s.Cols)))
		matrices[i] = &m
		step := kernels.TileRows * max(1, loadPieceBytes/s.Format.PackedBytes(kernels.TileRows, s.Cols))
		for from := 0; from < s.Rows && groupCtx.Err() == nil; from += step {
			group.Go(func() error {
				spare := buffers.Get().(*[]byte)
				defer buffers.Put(spare)
				return d.loadRows(m.memory, s, from, min(step, s.Rows-from), spare)
			})
		}
	}
	return matrices, errors.Join(group.Wait(), ctx.Err())
}

func (d *Device) loadRows(dst driver.Memory, s device.Source, from, rows int, spare *[]byte) error {
	rowBytes, size := s.Format.PackedBytes(kernels.TileRows, s.Cols)/kernels.TileRows, s.Format.PackedBytes(rows, s.Cols)
	*spare = slices.Grow((*spare)[:0], 2*size)
	packed, raw := (*spare)[:size], (*spare)[size:size+rows*rowBytes]
	if _, err := s.File.ReadAt(raw, s.Offset+int64(from)*int64(rowBytes)); err != nil {
		return fmt.Errorf("read weights: %w", err)
	}
	s.Format.Pack(packed, raw, rows, s.Cols)
	return d.send(dst.Slice(from*rowBytes, dst.Len()), packed)
}
