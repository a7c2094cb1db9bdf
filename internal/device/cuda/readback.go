//go:build cuda

package cuda

import (
	"fmt"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
)

const (
	// readbackBytes is the most that one round trip brings: the logits of eight rows of the largest vocabularies.
	readbackBytes = 8 << 20
	// aheadBytes is the most that ReadAhead brings: 32 rows of the widest models.
	aheadBytes = 1 << 20
	// choicesBytes holds the routing of a chunk of 4,096 tokens.
	choicesBytes = 512 << 10
)

// readback is the pinned memory through which values come from the GPU. Kernels write the small parts themselves, which is
// sooner done than a copy after them.
type readback struct {
	heldRows
	ahead   heldRows
	choices []choice
}

type heldRows struct {
	host     []byte
	source   *buffer // whose rows from to to it holds, if not nil
	from, to int
}

func (r *readback) divide(pinned []byte) {
	r.host, r.ahead.host = pinned[:readbackBytes], pinned[readbackBytes:][:aheadBytes]
	r.choices = viewAs[choice](pinned[readbackBytes+aheadBytes:])
}

func (h *heldRows) has(b *buffer, row int) bool {
	return h.source == b.whole && row >= h.from && row < h.to
}

func (h *heldRows) row(b *buffer, row int) []float32 {
	return viewAs[float32](h.host)[(row-h.from)*b.stride+b.from:][:b.cols:b.cols]
}

// fetch waits for the stream, and returns at most readbackBytes. After a failure they are zeros.
func (d *Device) fetch(src driver.Memory) []byte {
	d.flush()
	d.readback.source = nil
	host := d.readback.host[:src.Len()]
	d.stream.ToHost(host, src)
	if d.stream.Sync() != nil {
		clear(host)
	}
	return host
}

// Read fetches the rows after the one that is asked for too. The next Read may overwrite what it returns.
func (d *Device) Read(src device.Buffer, row int) []float32 {
	b, r := src.(*buffer), &d.readback
	if r.ahead.has(b, row) && d.Finish() == nil {
		return r.ahead.row(b, row)
	}
	if !r.has(b, row) {
		to := min(max(b.whole.filled, row+1), row+d.RowsPerRead(b))
		d.fetch(b.slice(row, to))
		r.source, r.from, r.to = b.whole, row, to
	}
	return r.row(b, row)
}

func (d *Device) ReadAhead(src device.Buffer, rows int) {
	b, ahead := src.(*buffer).whole, &d.readback.ahead
	if 4*rows*b.stride > aheadBytes {
		return
	}
	launch(d, d.kernels.copyRows, overRows(rows, b.cols), &copyArgs{
		dst: rowsArg{driver.AddressOf(ahead.host), int64(b.stride)}, src: b.first(rows), rows: int32(rows), cols: int32(b.cols),
	})
	ahead.source, ahead.to = b, rows
}

func (d *Device) RowsPerRead(src device.Buffer) int {
	return readbackBytes / (4 * src.(*buffer).stride)
}

// Route, after a failure, chooses the first experts, with no weight.
func (d *Device) Route(experts []int32, weights []float32, logits device.Buffer, topK int, overAll bool) {
	if logits.Cols() > maxExperts {
		d.context.Fail(fmt.Errorf("a GPU routes among at most %d experts, and the model has %d", maxExperts, logits.Cols()))
	}
	forEachExpert := kernel{d.kernels.route.Kernel, min(logits.Cols(), maxRowThreads)}
	for first, step := 0, len(d.readback.choices)/topK; first < len(experts)/topK; first += step {
		rows := min(step, len(experts)/topK-first)
		choices := d.readback.choices[:topK*rows]
		launch(d, forEachExpert, driver.Dim{X: rows}, &routingArgs{
			choices: driver.AddressOf(viewAs[byte](choices)), logits: logits.(*buffer).between(first, first+rows),
			experts: int32(logits.Cols()), topK: int32(topK), overAll: flag(overAll),
		})
		_ = d.Finish() // Err has its failure
		for i, c := range choices {
			experts[first*topK+i], weights[first*topK+i] = c.expert, c.weight
		}
	}
	if d.Err() != nil {
		for i := range experts {
			experts[i], weights[i] = int32(i%topK), 0
		}
	}
}
