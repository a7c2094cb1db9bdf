package checkpoint

import (
	"context"
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/quant"
	"github.com/sluice/sluice/internal/host/progress"
)

// A worker holds a chunk three times, in at most 1 MiB each, so 64 workers need under 200 MB.
const (
	chunkValues = 1 << 18
	maxWorkers  = 64
)

// tensorCopy makes one GGUF tensor from rows of stored ones.
type tensorCopy struct {
	from      []stored // one, or one for each expert
	to        gguf.Tensor
	sourceRow func(row int) int // nil if the rows are the same
}

// chunk is a run of a GGUF tensor's rows that come from one stored tensor.
type chunk struct {
	*tensorCopy
	source         *stored
	firstRow, rows int   // among those that source gives
	offset         int64 // of the first row, from the tensor's start
}

// chunks divides the GGUF tensor's rows from first up to end.
func (c *tensorCopy) chunks(first, end int) (chunks []chunk) {
	cols := c.to.Shape[0]
	perSource, step := c.to.Values()/cols/len(c.from), max(1, chunkValues/cols)
	for row := first; row < end; {
		rows := min(step, end-row, perSource-row%perSource)
		chunks = append(chunks, chunk{c, &c.from[row/perSource], row % perSource, rows, int64(row) * int64(c.to.Type.RowBytes(cols))})
		row += rows
	}
	return chunks
}

func allChunks(copies []tensorCopy) (chunks []chunk) {
	for i, c := range copies {
		chunks = append(chunks, copies[i].chunks(0, c.to.Values()/c.to.Shape[0])...)
	}
	return chunks
}

// copyTensors converts chunks on all cores. The workers take turns to write, which keeps the
// output in order with no queue of finished chunks.
func copyTensors(ctx context.Context, out io.Writer, copies []tensorCopy, task *progress.Task) error {
	chunks := allChunks(copies)
	workers := min(runtime.GOMAXPROCS(0), maxWorkers)
	turns := make([]chan int64, workers) // carry the bytes written so far
	for i := range turns {
		turns[i] = make(chan int64, 1)
	}
	turns[0] <- 0
	group, ctx := errgroup.WithContext(ctx)
	for worker := range workers {
		group.Go(func() error {
			var b buffers
			for i := worker; i < len(chunks); i += workers {
				if err := ctx.Err(); err != nil {
					return err
				}
				if err := b.convert(chunks[i]); err != nil {
					return err
				}
				select {
				case <-ctx.Done():
					return ctx.Err()
				case written := <-turns[worker]:
					n, err := out.Write(b.encoded)
					if err != nil {
						return err
					}
					task.Set(written + int64(n))
					turns[(worker+1)%workers] <- written + int64(n)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// buffers hold one chunk as it was stored, as numbers, and as it is written.
type buffers struct {
	raw, encoded []byte
	values       []float32
}

func (b *buffers) convert(c chunk) error {
	n := c.rows * c.to.Shape[0]
	b.raw = resize(b.raw, c.source.kind.RowBytes(n))
	b.values = resize(b.values, n)
	b.encoded = resize(b.encoded, c.to.Type.RowBytes(n))
	if err := c.read(b.raw); err != nil {
		return fmt.Errorf("read the weights of %s: %s: %w", c.to.Name, c.source.shard, err)
	}
	if err := quant.Dequantize(c.source.kind, b.values, b.raw); err != nil {
		return err
	}
	for _, v := range b.values {
		const exponent = 0x7f800000 // all ones in infinities and NaNs
		if math.Float32bits(v)&exponent == exponent {
			return fmt.Errorf("the weights of %s hold %v, so the checkpoint is corrupt; delete it and download it again",
				c.to.Name, v)
		}
	}
	return quant.Quantize(c.to.Type, b.encoded, b.values)
}

// read fills dst with the chunk's stored rows.
func (c chunk) read(dst []byte) error {
	for _, span := range c.sourceSpans() {
		if _, err := c.source.file.ReadAt(dst[:span.End-span.Start], span.Start); err != nil {
			return err
		}
		dst = dst[span.End-span.Start:]
	}
	return nil
}

// sourceSpans returns where the chunk's rows are stored, in their order: a span for each run of neighbours.
func (c chunk) sourceSpans() (spans []checksum.Span) {
	sourceRow := c.sourceRow
	if sourceRow == nil {
		sourceRow = func(row int) int { return row }
	}
	rowBytes := int64(c.source.kind.RowBytes(c.to.Shape[0]))
	for i := 0; i < c.rows; {
		start, run := sourceRow(c.firstRow+i), 1
		for i+run < c.rows && sourceRow(c.firstRow+i+run) == start+run {
			run++
		}
		offset := c.source.offset + int64(start)*rowBytes
		spans = append(spans, checksum.Span{Start: offset, End: offset + int64(run)*rowBytes})
		i += run
	}
	return spans
}

func resize[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }
