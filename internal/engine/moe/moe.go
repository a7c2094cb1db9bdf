// Package moe computes the routed experts of a layer: on the device that runs the forward pass, on the
// CPU beside a GPU, or on both at once. Each expert is computed into rows of its own, and both processors
// give the same bits, so a result does not depend on where or when an expert was computed.
package moe

import (
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/kernels"
)

// The back ends for a model on a GPU.
const (
	Auto    = "auto"    // one of the others, as Choose says
	Offload = "offload" // copies the experts that VRAM lacks
	CPU     = "cpu"     // computes all experts on the CPU
	Hybrid  = "hybrid"  // copies some of the misses of a decode step or a short prompt, and computes the others on the CPU
)

// Names lists the back ends, the default first.
func Names() []string { return []string{Auto, Offload, CPU, Hybrid} }

// Layer is the work of one layer: row i of In goes through its TopK experts, into the rows of Out from i × TopK on.
type Layer struct {
	Routing    experts.Routing
	In, Out    device.Buffer
	Activation device.Activation
	Scales     [3][]float32 // of gate, up and down, by expert; each may be nil
}

// Backend computes routed experts. Only the engine loop uses it.
type Backend struct {
	Cache  *experts.Cache
	shape  experts.Shape
	device device.Device
	gpu    device.Card // nil if the device is the CPU
	host   *Host       // nil if the device computes all experts
	name   string

	layer   Layer
	in, out [][]int32 // by chosen expert: its rows of layer.In and layer.Out
	ready   []device.Expert
}

// OnCPU returns the back end of a model that runs on the CPU alone.
func OnCPU(d device.Device, cache *experts.Cache, shape experts.Shape) *Backend {
	in, out := make([][]int32, shape.Experts), make([][]int32, shape.Experts)
	return &Backend{Cache: cache, shape: shape, device: d, in: in, out: out}
}

// OnGPU returns the named back end, which must not be Auto. Offload needs no host.
func OnGPU(name string, d device.Device, gpu device.Card, host *Host, cache *experts.Cache, shape experts.Shape) *Backend {
	b := OnCPU(d, cache, shape)
	b.name, b.gpu, b.host = name, gpu, host
	return b
}

// usesHost tells whether the CPU may compute experts beside a GPU.
func (b *Backend) usesHost(rows []experts.Row) bool {
	return b.name == CPU || b.Cache.Splits(rows)
}

// Expect announces a layer's input before it is routed, so that both can reach the host in one wait.
func (b *Backend) Expect(in device.Buffer, rows []experts.Row) {
	if b.usesHost(rows) {
		b.gpu.ReadAhead(in, len(rows))
	}
}

// Compute takes the layer's rows through their experts, each as soon as the cache has it, and returns how long it
// stood idle for them. meanwhile runs once the experts are asked for, and must leave the layer's work alone.
func (b *Backend) Compute(l Layer, meanwhile func()) (waited time.Duration, err error) {
	b.group(l)
	var forDevice, forHost *experts.Fetch
	switch {
	case b.name == CPU:
		forHost = b.Cache.Fetch(l.Routing)
	case b.usesHost(l.Routing.Rows):
		forDevice, forHost = b.Cache.Split(l.Routing)
	default:
		forDevice = b.Cache.Fetch(l.Routing)
	}
	if forDevice != nil {
		defer func() { waited += forDevice.Close() }()
	}
	if forHost == nil {
		meanwhile()
	} else {
		err = b.computeOnHost(forHost, forDevice, meanwhile)
		waited = forHost.Close()
	}
	for more := forDevice != nil; more && err == nil; {
		more, err = b.launch(forDevice.Next())
	}
	return waited, err
}

func (b *Backend) group(l Layer) {
	b.layer = l
	for _, expert := range l.Routing.Experts {
		b.in[expert], b.out[expert] = b.in[expert][:0], b.out[expert][:0]
	}
	for slot, expert := range l.Routing.Experts {
		b.in[expert] = append(b.in[expert], int32(slot/b.shape.TopK))
		b.out[expert] = append(b.out[expert], int32(slot))
	}
}

// launch gives the device what a fetch gave, and reports whether that was anything.
func (b *Backend) launch(handles []experts.Handle, err error) (bool, error) {
	if err != nil || len(handles) == 0 {
		return false, err
	}
	l := &b.layer
	b.device.FeedForward(l.Out, l.In, len(l.Routing.Rows), b.describe(b.device, handles, b.gpu != nil), l.Activation)
	return true, nil
}

// computeOnHost has the CPU compute all of forHost. In between it keeps the GPU busy with forDevice, if there is one.
func (b *Backend) computeOnHost(forHost, forDevice *experts.Fetch, meanwhile func()) error {
	if forHost.IsEmpty() {
		meanwhile()
		return nil
	}
	// Reading waits for the GPU, so it comes before the GPU is given more.
	if err := b.host.begin(b.device, b.layer); err != nil {
		return err
	}
	handles, err := forHost.Ready() // They may be none, and the GPU must not wait for the disk.
	if err == nil {
		err = b.computeBeside(forHost, handles, forDevice, meanwhile)
	}
	for err == nil {
		handles, err = forHost.Next()
		if err != nil || len(handles) == 0 {
			break
		}
		err = b.computeBeside(forHost, handles, forDevice, func() {})
	}
	return err
}

// computeBeside starts the CPU's threads on some experts of forHost, and gives the GPU its work while they run.
func (b *Backend) computeBeside(forHost *experts.Fetch, handles []experts.Handle, forDevice *experts.Fetch, meanwhile func()) (err error) {
	forHost.ComputedOnCPU(b.host.compute(b.gpu, b.layer, b.describe(b.host.device, handles, false), func() {
		meanwhile()
		if forDevice != nil {
			_, err = b.launch(forDevice.Ready())
		}
	}))
	return err
}

// describe turns handles into experts for the device that will compute them.
func (b *Backend) describe(d device.Device, handles []experts.Handle, inVRAM bool) []device.Expert {
	shapes := b.shape.Matrices(b.layer.Routing.Layer)
	overlapper, mayOverlap := d.(device.Overlapper)
	mayOverlap = mayOverlap && b.gpu == nil && b.Cache.HoldsAll()
	matrix := func(h experts.Handle, i int) device.Matrix {
		if inVRAM {
			block, offset := h.InVRAM(i)
			return b.gpu.MatrixAt(shapes[i].Format, shapes[i].Rows, shapes[i].Cols, block, offset)
		}
		if mayOverlap {
			return overlapper.BorrowUntilFinish(packed(shapes[i], h.Matrix(i)))
		}
		return d.Borrow(packed(shapes[i], h.Matrix(i)))
	}
	b.ready = b.ready[:0]
	for _, h := range handles {
		e := device.Expert{Index: h.Expert, In: b.in[h.Expert], Out: b.out[h.Expert]}
		for i, field := range []*float32{&e.GateScale, &e.UpScale, &e.DownScale} {
			if scales := b.layer.Scales[i]; scales != nil {
				*field = scales[h.Expert]
			}
		}
		for i, field := range matricesOf(&e, len(shapes)) {
			*field = matrix(h, i)
		}
		b.ready = append(b.ready, e)
	}
	return b.ready
}

// matricesOf returns the fields for an expert's matrices, in the order of experts.Shape. One that has only two lacks the gate.
func matricesOf(e *device.Expert, count int) []*device.Matrix {
	all := []*device.Matrix{&e.Gate, &e.Up, &e.Down}
	return all[len(all)-count:]
}

func packed(shape experts.Matrix, data []byte) kernels.Matrix {
	return kernels.Matrix{Format: shape.Format, Rows: shape.Rows, Cols: shape.Cols, Data: data}
}
