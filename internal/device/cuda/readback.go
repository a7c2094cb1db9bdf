//go:build cuda

package cuda

import (
	"fmt"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
)

// readbackBytes is the most that one round trip brings: the logits of eight rows of the largest vocabularies.
const readbackBytes = 8 << 20

// readback is the pinned memory through which values come from the GPU.
type readback struct {
	host     []byte
	source   *buffer // whose rows from to to it holds, if not nil
	from, to int
}

// fetch waits for the stream, and returns at most readbackBytes. After a failure they are zeros.
func (d *Device) fetch(src driver.Memory) []byte {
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
	if r.source != b.whole || row < r.from || row >= r.to {
		to := min(max(b.whole.filled, row+1), row+d.RowsPerRead(b))
		d.fetch(b.slice(row, to))
		r.source, r.from, r.to = b.whole, row, to
	}
	return viewAs[float32](r.host)[(row-r.from)*b.stride+b.from:][:b.cols:b.cols]
}

func (d *Device) RowsPerRead(src device.Buffer) int {
	return readbackBytes / (4 * src.(*buffer).stride)
}

// Route, after a failure, chooses the first experts, with no weight.
func (d *Device) Route(experts []int32, weights []float32, logits device.Buffer, topK int, overAll bool) {
	const choiceBytes = 8
	if logits.Cols() > maxExperts {
		d.context.Fail(fmt.Errorf("a GPU routes among at most %d experts, and the model has %d", maxExperts, logits.Cols()))
	}
	for first, step := 0, readbackBytes/(choiceBytes*topK); first < len(experts)/topK; first += step {
		rows := min(step, len(experts)/topK-first)
		choices := d.scratch.partials.Slice(0, choiceBytes*topK*rows)
		launch(d, d.kernels.route, driver.Dim{X: rows}, &routingArgs{
			choices: choices.Address(), logits: logits.(*buffer).between(first, first+rows),
			experts: int32(logits.Cols()), topK: int32(topK), overAll: flag(overAll),
		})
		for i, c := range viewAs[choice](d.fetch(choices)) {
			experts[first*topK+i], weights[first*topK+i] = c.expert, c.weight
		}
	}
	if d.Err() != nil {
		for i := range experts {
			experts[i] = int32(i % topK)
		}
	}
}
