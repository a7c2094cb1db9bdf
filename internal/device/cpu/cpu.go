// Package cpu is the device that runs package kernels on a pool of threads. Its memory is outside the Go
// heap, and its operations allocate nothing once they have seen their largest batch.
package cpu

import (
	"context"
	"errors"
	"unsafe"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// loadPieceBytes is read and packed at a time, which keeps it in the second-level cache between the two.
const loadPieceBytes = 256 << 10

// Device implements device.Device.
type Device struct {
	pool
	mappings [][]byte
	counting []int32 // 0, 1, 2, ...
	inputs   inputs
	borrowed []matrix

	// One of each job, so that running it allocates nothing.
	rowJob     rowJob
	matMul     matMulJob
	gateUp     gateUpJob
	down       downJob
	attention  attentionJob
	storingKVs storeKVJob
	delta      deltaJob
}

// thread is what one thread of the pool owns.
type thread struct {
	*kernels.Core
	sleeper
	taskRange
	gate, up         [kernels.PanelTokens * kernels.MaxInputCols]float32
	queries, lengths [kernels.MaxQueries]int32
	sinks            [kernels.MaxQueries]float32
	pages            [][]byte
	steps            [kernels.MaxDeltaSteps]kernels.DeltaStep
}

// ScratchBytes is the memory that New sets aside.
func ScratchBytes(limits device.Limits, threads int) int64 {
	perThread := int(unsafe.Sizeof(thread{})+unsafe.Sizeof(kernels.Core{})) + loadPieceBytes
	return int64(len(inputs{}.slots)*inputBytes(limits) + hiddenBytes(limits) + threads*perThread)
}

func inputBytes(l device.Limits) int  { return l.InputRows * (4*l.InputCols + rowPadding) }
func hiddenBytes(l device.Limits) int { return l.ExpertRows * (4*l.ExpertCols + rowPadding) }

// New starts a device. The caller's goroutine counts as one of its threads.
func New(isa kernels.ISA, threads int, limits device.Limits) (*Device, error) {
	d := &Device{counting: make([]int32, max(limits.InputRows, limits.ExpertRows, kernels.PanelTokens))}
	for i := range d.counting {
		d.counting[i] = int32(i)
	}
	all := make([]*thread, threads)
	for i := range all {
		all[i] = &thread{Core: kernels.NewCore(isa)}
	}
	d.start(all)
	var errs [3]error
	d.inputs.slots[0].data, errs[0] = d.allocate(inputBytes(limits))
	d.inputs.slots[1].data, errs[1] = d.allocate(inputBytes(limits))
	d.gateUp.hidden.Data, errs[2] = d.allocate(hiddenBytes(limits))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Err is always nil, since the CPU's operations cannot fail.
func (d *Device) Err() error { return nil }

// Close stops the threads, and frees every buffer and matrix.
func (d *Device) Close() (err error) {
	d.stop()
	for _, mapping := range d.mappings {
		err = errors.Join(err, memory.Unmap(mapping))
	}
	return err
}

func (d *Device) allocate(bytes int) ([]byte, error) {
	mapping, err := memory.Map(bytes)
	if err == nil {
		d.mappings = append(d.mappings, mapping)
	}
	return mapping, err
}

type buffer struct {
	data   []float32
	cols   int
	stride int // cols, rounded up to the whole tiles that a product writes
}

func (b *buffer) Cols() int { return b.cols }

func (b *buffer) row(i int) []float32 { return b.data[i*b.stride:][:b.cols] }

func (b *buffer) rows(fromCol int, index []int32) kernels.Rows[float32] {
	return kernels.Rows[float32]{Data: b.data[fromCol:], Stride: b.stride, Index: index}
}

func (d *Device) NewBuffer(rows, cols int) (device.Buffer, error) {
	stride := round.Up(cols, kernels.TileRows)
	mapping, err := d.allocate(4 * rows * stride)
	if err != nil {
		return nil, err
	}
	return &buffer{unsafe.Slice((*float32)(unsafe.Pointer(&mapping[0])), rows*stride), cols, stride}, nil
}

// written returns a buffer that is about to change.
func (d *Device) written(b device.Buffer) *buffer {
	d.inputs.forget(b.(*buffer))
	return b.(*buffer)
}

type matrix struct{ kernels.Matrix }

func (m *matrix) Bytes() int { return len(m.Data) }

// Borrow copies nothing: the CPU computes from the cache's own memory.
func (d *Device) Borrow(m kernels.Matrix) device.Matrix {
	d.borrowed = append(d.borrowed, matrix{m})
	return &d.borrowed[len(d.borrowed)-1]
}

// Load puts the matrices in one mapping, in their order.
func (d *Device) Load(ctx context.Context, sources []device.Source) ([]device.Matrix, error) {
	total := 0
	for _, s := range sources {
		total += s.Bytes()
	}
	arena, err := d.allocate(total)
	if err != nil {
		return nil, err
	}
	matrices := make([]device.Matrix, len(sources))
	for i, s := range sources {
		matrices[i] = &matrix{kernels.Matrix{Format: s.Format, Rows: s.Rows, Cols: s.Cols, Data: arena[:s.Bytes()]}}
		arena = arena[s.Bytes():]
	}
	pack := func(i, offset, rows int, raw []byte) error {
		m := matrices[i].(*matrix)
		m.Format.Pack(m.Data[offset:], raw, rows, m.Cols)
		return nil
	}
	return matrices, device.ReadSources(ctx, sources, len(d.threads), loadPieceBytes, pack)
}

// rowsWithin returns the rows of about bytes of m: an even number of tiles, which the kernels prefer.
func rowsWithin(m kernels.Matrix, bytes int) int {
	return 2 * kernels.TileRows * max(1, bytes/m.Format.PackedBytes(2*kernels.TileRows, m.Cols))
}
