package moe

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
)

// Host is the CPU beside a GPU. It computes on copies of the GPU's rows.
type Host struct {
	device  device.Device
	experts int // in a layer
	in, out device.Buffer

	activation device.Activation               // of the current layer, with the biases on the CPU
	biases     map[device.Buffer]device.Buffer // by the GPU's
	staged     []float32                       // rows on their way to or from the GPU
	computing  []int32                         // the rows of out that start has asked for
	started    time.Time
}

// HostBytes is what NewHost takes on the CPU's device and on the Go heap. Copies of the experts' biases come on top.
func HostBytes(shape experts.Shape, rows int) (onDevice, onHeap int64) {
	inBytes := 4 * int64(rows) * int64(shape.Width())
	return inBytes * int64(1+shape.TopK), inBytes
}

// NewHost prepares the CPU's device for batches of so many rows.
func NewHost(d device.Device, shape experts.Shape, rows int) (*Host, error) {
	width := shape.Width()
	in, errIn := d.NewBuffer(rows, width)
	out, errOut := d.NewBuffer(rows*shape.TopK, width)
	h := &Host{device: d, experts: shape.Experts, in: in, out: out, staged: make([]float32, rows*width)}
	h.biases = map[device.Buffer]device.Buffer{}
	return h, errors.Join(errIn, errOut)
}

// begin copies from the GPU what a layer's experts read.
func (h *Host) begin(gpu device.Device, l Layer) error {
	h.activation = l.Activation
	for _, bias := range []*device.Buffer{&h.activation.GateBias, &h.activation.UpBias, &h.activation.DownBias} {
		if *bias != nil && h.biases[*bias] == nil {
			copied, err := h.device.NewBuffer(h.experts, (*bias).Cols())
			if err != nil {
				return err
			}
			h.device.Write(copied, appendRows(nil, gpu, *bias, h.experts))
			h.biases[*bias] = copied
		}
		*bias = h.biases[*bias]
	}
	h.device.Write(h.in, appendRows(h.staged[:0], gpu, l.In, len(l.Routing.Rows)))
	return nil
}

func appendRows(values []float32, d device.Device, src device.Buffer, rows int) []float32 {
	for row := range rows {
		values = append(values, d.Read(src, row)...)
	}
	return values
}

// start may return before the CPU has computed the experts, which must stay where they are until finish.
func (h *Host) start(l Layer, ready []device.Expert) {
	h.started, h.computing = time.Now(), h.computing[:0]
	for _, expert := range ready {
		h.computing = append(h.computing, expert.Out...)
	}
	if len(ready) > 0 {
		h.device.FeedForward(h.out, h.in, len(l.Routing.Rows), ready, h.activation)
	}
}

// finish sends the experts' rows to the GPU, and returns how long the CPU took for them.
func (h *Host) finish(gpu device.Card, l Layer) (elapsed time.Duration) {
	cols := h.out.Cols()
	for rows := range slices.Chunk(h.computing, len(h.staged)/cols) {
		for i, row := range rows {
			copy(h.staged[i*cols:], h.device.Read(h.out, int(row)))
		}
		elapsed = cmp.Or(elapsed, time.Since(h.started)) // The first Read waits for all.
		gpu.WriteRows(l.Out, rows, h.staged[:len(rows)*cols])
	}
	return elapsed
}
