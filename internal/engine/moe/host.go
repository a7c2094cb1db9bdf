package moe

import (
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
)

// Host is the CPU beside a GPU. It computes on copies of the GPU's rows.
type Host struct {
	device  device.Device
	experts int // in a layer
	in, out device.Buffer

	activation device.Activation               // of the present layer, with the biases on the CPU
	biases     map[device.Buffer]device.Buffer // by the GPU's
	staged     []float32                       // rows on their way to or from the GPU
	stagedRows []int32
}

// HostBytes is what NewHost takes on the CPU's device and on the Go heap. Copies of the experts' biases come on top.
func HostBytes(shape experts.Shape, rows, hidden int) (onDevice, onHeap int64) {
	inBytes := 4 * int64(rows) * int64(hidden)
	return inBytes * int64(1+shape.TopK), inBytes
}

// NewHost prepares the CPU's device for batches of so many rows, of hidden values each.
func NewHost(d device.Device, shape experts.Shape, rows, hidden int) (h *Host, err error) {
	h = &Host{device: d, experts: shape.Experts, biases: map[device.Buffer]device.Buffer{}, staged: make([]float32, rows*hidden)}
	if h.in, err = d.NewBuffer(rows, hidden); err != nil {
		return nil, err
	}
	h.out, err = d.NewBuffer(rows*shape.TopK, hidden)
	return h, err
}

// begin brings over what a layer's experts read.
func (h *Host) begin(gpu device.Card, l Layer) (err error) {
	h.activation = l.Activation
	for _, bias := range []*device.Buffer{&h.activation.GateBias, &h.activation.UpBias, &h.activation.DownBias} {
		if *bias, err = h.copyOf(gpu, *bias); err != nil {
			return err
		}
	}
	rows := len(l.Routing.Rows)
	values := h.staged[:rows*h.in.Cols()]
	gpu.ReadRows(l.In, rows, values)
	h.device.Write(h.in, values)
	return nil
}

func (h *Host) copyOf(gpu device.Card, bias device.Buffer) (device.Buffer, error) {
	if known, ok := h.biases[bias]; ok || bias == nil {
		return known, nil
	}
	copied, err := h.device.NewBuffer(h.experts, bias.Cols())
	if err != nil {
		return nil, err
	}
	values := make([]float32, h.experts*bias.Cols())
	gpu.ReadRows(bias, h.experts, values)
	h.device.Write(copied, values)
	h.biases[bias] = copied
	return copied, nil
}

// compute sends the experts' rows to the GPU, and returns how long the CPU took for them.
func (h *Host) compute(gpu device.Card, l Layer, ready []device.Expert) time.Duration {
	start := time.Now()
	h.device.FeedForward(h.out, h.in, len(l.Routing.Rows), ready, h.activation)
	elapsed := time.Since(start)
	for _, expert := range ready {
		for _, row := range expert.Out {
			copy(h.staged[len(h.stagedRows)*h.out.Cols():], h.device.Read(h.out, int(row)))
			if h.stagedRows = append(h.stagedRows, row); len(h.stagedRows)*h.out.Cols() == len(h.staged) {
				h.send(gpu, l.Out)
			}
		}
	}
	h.send(gpu, l.Out)
	return elapsed
}

func (h *Host) send(gpu device.Card, dst device.Buffer) {
	if len(h.stagedRows) > 0 {
		gpu.WriteRows(dst, h.stagedRows, h.staged[:len(h.stagedRows)*h.out.Cols()])
		h.stagedRows = h.stagedRows[:0]
	}
}
