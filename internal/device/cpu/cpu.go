// Package cpu is the device that runs package kernels on a pool of threads. Its memory is outside the Go
// heap, and its operations allocate nothing once they have seen their largest batch.
//
// Little should happen between two jobs of the pool, since only one thread works then. So a product returns while the
// helpers still compute it, and cheap operations on rows are queued until a job needs their results.
package cpu

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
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
	mappings    [][]byte
	counting    []int32 // 0, 1, 2, ...
	inputs      inputs
	hidden      hiddenRows
	lent        []matrix // for the next FeedForward
	isBorrowing bool     // one of them is valid only until that returns

	// The jobs are kept, so that running one allocates nothing. A product is set up while the one before is computed.
	queued         rowJob
	matMuls        alternating[matMulJob]
	feedForwards   alternating[feedForwardJob]
	headProducts   headProductJob
	attention      attentionJob
	storingKVs     storeKVJob
	delta          stateJob[deltaLayer]
	mamba          stateJob[mambaLayer]
	pooling        stateJob[poolingLayer]
	convolutions   convolutionJob
	storingEntries storeEntriesJob
	scoring        scoreJob
	gathering      gatherJob

	sparse      []byte // scratch, which the rows of a group share
	sparseSpans []span
	sparseRows  []sparseRow
}

// alternating is two values that are used in turn.
type alternating[T any] struct {
	values [2]T
	last   int
}

func (a *alternating[T]) current() *T { return &a.values[a.last] }

func (a *alternating[T]) next() *T {
	a.last ^= 1
	return &a.values[a.last]
}

// thread is what one thread of the pool owns.
type thread struct {
	*kernels.Core
	gate, up  [kernels.PanelTokens * kernels.MaxInputCols]float32
	attention attentionArguments
	steps     [kernels.MaxDeltaSteps]kernels.DeltaStep
}

// ScratchBytes is the memory that New sets aside.
func ScratchBytes(limits device.Limits, threads int) int64 {
	perThread := int(unsafe.Sizeof(thread{})+unsafe.Sizeof(kernels.Core{})) + loadPieceBytes + partialBytesPerThread
	return int64(len(inputs{}.slots)*inputBytes(limits) + hiddenBytes(limits) + 4*sharedFloats(limits) + sparseBytes(limits, threads) +
		threads*perThread)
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
	d.open(all)
	var errs [5]error
	d.inputs.slots[0].data, errs[0] = d.allocate(inputBytes(limits))
	d.inputs.slots[1].data, errs[1] = d.allocate(inputBytes(limits))
	d.hidden.prepared, errs[2] = d.allocate(hiddenBytes(limits))
	d.attention.partials, errs[3] = d.allocateFloats(threads * partialBytesPerThread / 4)
	if limits.SparseBytes > 0 {
		d.sparse, errs[4] = d.allocate(sparseBytes(limits, threads))
	}
	d.hidden.floats = make([]float32, sharedFloats(limits))
	d.hidden.counts = make([]atomic.Int32, sharedFloats(limits)/kernels.ColsMultiple)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Finish returns once all operations have run.
func (d *Device) Finish() {
	d.join()
	d.runQueued()
}

// run runs a job after all earlier operations, and returns once it has ended.
func (d *Device) run(j job, tasks int) {
	d.Finish()
	d.start(j, tasks)
	d.join()
}

// SpinLonger suits a device beside a GPU, which leaves it idle for a part of each layer, and for longer between two tokens.
func (d *Device) SpinLonger() { d.spinTime.Store(besideGPUSpins * d.spinTime.Load()) }

// Watch has report called with each job that the threads share, and the time from its start to the end of its last task.
// No operation may run meanwhile.
func (d *Device) Watch(report func(tasks int, elapsed time.Duration)) {
	d.Finish()
	d.watch = report
}

// Err is always nil, since the CPU's operations cannot fail.
func (d *Device) Err() error { return nil }

// Close stops the threads, and frees every buffer and matrix.
func (d *Device) Close() (err error) {
	d.close()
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

func (d *Device) allocateFloats(count int) ([]float32, error) {
	mapping, err := d.allocate(4 * count)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*float32)(unsafe.Pointer(&mapping[0])), count), nil
}

type buffer struct {
	data   []float32
	cols   int
	stride int // cols, rounded up to the whole tiles that a product writes

	whole *buffer   // of which this is a view, or itself
	from  int       // its first column there
	views []*buffer // of a whole one
}

func (b *buffer) Cols() int { return b.cols }

func (b *buffer) Columns(from, cols int) device.Buffer {
	_ = b.row(0)[from : from+cols : b.cols]
	whole, first := b.whole, b.from+from
	for _, view := range whole.views {
		if view.from == first && view.cols == cols {
			return view
		}
	}
	view := &buffer{data: whole.data[first:], cols: cols, stride: whole.stride, whole: whole, from: first}
	whole.views = append(whole.views, view)
	return view
}

func (b *buffer) row(i int) []float32 { return b.data[i*b.stride:][:b.cols] }

func (b *buffer) rows(fromCol int, index []int32) kernels.Rows[float32] {
	return kernels.Rows[float32]{Data: b.data[fromCol:], Stride: b.stride, Index: index}
}

func (d *Device) NewBuffer(rows, cols int) (device.Buffer, error) {
	stride := round.Up(cols, kernels.TileRows)
	data, err := d.allocateFloats(rows * stride)
	if err != nil {
		return nil, err
	}
	b := &buffer{data: data, cols: cols, stride: stride}
	b.whole = b
	return b, nil
}

// DiscardScratch implements device.Discarder.
func (d *Device) DiscardScratch(buffers []device.Buffer) {
	d.Finish()
	for _, b := range buffers {
		data := d.written(b).data
		memory.MakeSparse(unsafe.Slice((*byte)(unsafe.Pointer(&data[0])), 4*len(data)))
	}
	d.inputs.slots[0].source, d.inputs.slots[1].source = nil, nil
	for _, own := range [][]byte{d.inputs.slots[0].data, d.inputs.slots[1].data, d.hidden.prepared} {
		memory.MakeSparse(own)
	}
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
	d.isBorrowing = true
	return d.BorrowUntilFinish(m)
}

func (d *Device) BorrowUntilFinish(m kernels.Matrix) device.Matrix {
	d.lent = append(d.lent, matrix{m})
	return &d.lent[len(d.lent)-1]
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
