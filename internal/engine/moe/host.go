package moe

import (
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
)

// Sharer is a device whose caller is one of its threads, and can do other work while the rest compute.
type Sharer interface {
	device.Device
	StartFeedForward(dst, in device.Buffer, rows int, experts []device.Expert, activation device.Activation)
	EndFeedForward()
}

// Host is the CPU beside a GPU. It computes on copies of the GPU's rows.
type Host struct {
	device  Sharer
	experts int // in a layer
	in, out device.Buffer

	activation device.Activation               // of the current layer, with the biases on the CPU
	biases     map[device.Buffer]device.Buffer // by the GPU's
	staged     []float32                       // rows on their way to or from the GPU
	computed   []int32                         // rows of out
}

// HostBytes is what NewHost takes on the CPU's device and on the Go heap. Copies of the experts' biases come on top.
func HostBytes(shape experts.Shape, rows int) (onDevice, onHeap int64) {
	inBytes := 4 * int64(rows) * int64(shape.Width())
	return inBytes * int64(1+shape.TopK), inBytes
}

// NewHost prepares the CPU's device for batches of so many rows.
func NewHost(d Sharer, shape experts.Shape, rows int) (*Host, error) {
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

// compute sends the experts' rows to the GPU, and returns how long the CPU took for them. meanwhile runs beside the CPU's other
// threads, and may reuse ready.
func (h *Host) compute(gpu device.Card, l Layer, ready []device.Expert, meanwhile func()) time.Duration {
	if len(ready) == 0 {
		meanwhile()
		return 0
	}
	h.computed = h.computed[:0]
	for _, expert := range ready {
		h.computed = append(h.computed, expert.Out...)
	}
	start := time.Now()
	h.device.StartFeedForward(h.out, h.in, len(l.Routing.Rows), ready, h.activation)
	meanwhile()
	h.device.EndFeedForward()
	elapsed := time.Since(start)
	cols := h.out.Cols()
	for rows := range slices.Chunk(h.computed, len(h.staged)/cols) {
		for i, row := range rows {
			copy(h.staged[i*cols:], h.device.Read(h.out, int(row)))
		}
		gpu.WriteRows(l.Out, rows, h.staged[:len(rows)*cols])
	}
	return elapsed
}
