package device

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/kernels"
)

// Source says where a matrix lies in a model file.
type Source struct {
	File       io.ReaderAt
	Offset     int64
	Format     *kernels.Format
	Rows, Cols int
}

// Bytes is the size of the packed matrix.
func (s Source) Bytes() int { return s.Format.PackedBytes(s.Rows, s.Cols) }

// ReadSources reads matrices in pieces of whole tiles and about pieceBytes, on so many goroutines. For each
// piece, use gets the source's index, the piece's offset in the packed matrix, and its rows as the file has them.
func ReadSources(ctx context.Context, sources []Source, goroutines, pieceBytes int,
	use func(index, offset, rows int, raw []byte) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(goroutines)
	buffers := sync.Pool{New: func() any { return new([]byte) }}
	for i, s := range sources {
		tileBytes := s.Format.PackedBytes(kernels.TileRows, s.Cols)
		rowBytes, step := tileBytes/kernels.TileRows, kernels.TileRows*max(1, pieceBytes/tileBytes)
		for from := 0; from < s.Rows && groupCtx.Err() == nil; from += step {
			group.Go(func() error {
				rows, raw := min(step, s.Rows-from), buffers.Get().(*[]byte)
				defer buffers.Put(raw)
				*raw = slices.Grow((*raw)[:0], rows*rowBytes)[:rows*rowBytes]
				if _, err := s.File.ReadAt(*raw, s.Offset+int64(from)*int64(rowBytes)); err != nil {
					return fmt.Errorf("read weights: %w", err)
				}
				return use(i, from*rowBytes, rows, *raw)
			})
		}
	}
	return errors.Join(group.Wait(), ctx.Err())
}
