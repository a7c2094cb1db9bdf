//go:build cuda

package cuda

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

const (
	// pinnedBytes is the host memory that newDevice sets aside.
	pinnedBytes = 2*stageBytes + readbackBytes
	// alignment starts each piece of a larger allocation on a cache line.
	alignment = 128
	// maxCols lets a row through the stage in one piece.
	maxCols = stageBytes / 4
)

// Device implements device.Device and device.Router.
type Device struct {
	context *driver.Context
	stream  *driver.Stream
	kernels kernelSet
	failure atomic.Pointer[error]
	frees   []func() error

	scratch  scratch
	stage    stage
	readback readback
	slabs    slabs
	prepared prepared
	borrowed []matrix

	// The tables of the operation in hand, kept for their capacity.
	products  []product
	lists     []int32
	places    []place
	pages     []uint64
	bundles   []bundle
	sequences []sequence
}

// scratch is the VRAM that operations use among themselves.
type scratch struct {
	stage, inputs          driver.Memory
	gate, up, hiddenInputs driver.Memory // between the products of a feed-forward network
	partials               driver.Memory // of attention, and the choices of routing
}

type scratchPart struct {
	memory *driver.Memory
	bytes  int
}

func (s *scratch) parts(l device.Limits) []scratchPart {
	hidden := l.ExpertRows * l.ExpertCols
	return []scratchPart{
		{&s.stage, 2 * stageBytes}, {&s.inputs, preparedBytes(l.InputRows * l.InputCols)},
		{&s.gate, 4 * hidden}, {&s.up, 4 * hidden}, {&s.hiddenInputs, preparedBytes(hidden)},
		{&s.partials, partialBytes},
	}
}

// scratchBytes is the VRAM that newDevice sets aside.
func scratchBytes(limits device.Limits) (total int64) {
	for _, part := range new(scratch).parts(limits) {
		total += int64(round.Up(part.bytes, alignment))
	}
	return total
}

// newDevice starts a device on a GPU. The context must stay open until the device is closed.
func newDevice(context *driver.Context, limits device.Limits) (*Device, error) {
	d := &Device{context: context}
	if err := d.open(limits); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Device) open(limits device.Limits) (err error) {
	if d.kernels, err = loadKernels(d.context); err != nil {
		return err
	}
	if d.stream, err = d.context.NewStream(); err != nil {
		return err
	}
	d.frees = append(d.frees, d.stream.Close)

	arena, err := d.allocate(int(scratchBytes(limits)))
	if err != nil {
		return fmt.Errorf("scratch memory: %w", err)
	}
	for _, part := range d.scratch.parts(limits) {
		*part.memory = cut(&arena, part.bytes)
	}

	pinned, err := d.context.AllocPinned(pinnedBytes)
	if err != nil {
		return err
	}
	d.frees = append(d.frees, func() error { return d.context.FreePinned(pinned) })
	d.readback.host = pinned[2*stageBytes:]
	for i := range d.stage.halves {
		half := &d.stage.halves[i]
		half.host, half.mirror = pinned[i*stageBytes:][:stageBytes], d.scratch.stage.Slice(i*stageBytes, (i+1)*stageBytes)
		if half.read, err = d.context.NewEvent(); err != nil {
			return err
		}
		d.frees = append(d.frees, half.read.Close)
	}
	return nil
}

// Close frees all that the device holds. After a fault the driver refuses that, and closing the context does it.
func (d *Device) Close() error {
	if d.stream != nil && d.frees != nil {
		d.fail(d.stream.Sync())
	}
	err := d.slabs.close(d.context)
	for _, free := range slices.Backward(d.frees) {
		err = errors.Join(err, free())
	}
	d.frees = nil
	if d.context.Err() != nil {
		return nil //nolint:nilerr // each refusal only repeats Err
	}
	return err
}

// Finish implements device.Card.
func (d *Device) Finish() error { return d.stream.Sync() }

// fail makes err, unless it is nil, what Err returns if nothing has failed yet. Any goroutine may call it.
func (d *Device) fail(err error) {
	if err != nil {
		failure := err // so that err stays off the heap when it is nil
		d.failure.CompareAndSwap(nil, &failure)
	}
}

// Err implements device.Device.
func (d *Device) Err() error {
	d.fail(d.context.Err())
	if failure := d.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (d *Device) allocate(bytes int) (driver.Memory, error) {
	memory, err := d.context.Alloc(bytes)
	if err == nil {
		d.frees = append(d.frees, func() error { return d.context.Free(memory) })
	}
	return memory, err
}

// cut takes an aligned piece off the start of arena.
func cut(arena *driver.Memory, bytes int) driver.Memory {
	piece := arena.Slice(0, bytes)
	*arena = arena.Slice(round.Up(bytes, alignment), arena.Len())
	return piece
}

type buffer struct {
	memory driver.Memory
	cols   int
	stride int // cols, rounded up to the whole tiles that a product writes
	filled int // the rows that were last written, which Read expects to be asked for
}

func (b *buffer) Cols() int { return b.cols }

func (b *buffer) rows() int { return b.memory.Len() / (4 * b.stride) }

func (b *buffer) slice(from, to int) driver.Memory {
	return b.memory.Slice(4*from*b.stride, 4*to*b.stride)
}

// first returns the first rows for a kernel. It panics if there are fewer, since the kernel would not.
func (b *buffer) first(rows int) rowsArg { return rowsArg{b.slice(0, rows).Address(), int64(b.stride)} }

// rowAddress returns where a row of a buffer lies, and null for no buffer.
func rowAddress(b device.Buffer, row int) uint64 {
	if b == nil {
		return 0
	}
	return b.(*buffer).slice(row, row+1).Address()
}

// NewBuffer implements device.Device.
func (d *Device) NewBuffer(rows, cols int) (device.Buffer, error) {
	if cols > maxCols {
		return nil, fmt.Errorf("rows of %d values are too long for a GPU, which takes %d", cols, maxCols)
	}
	stride := round.Up(cols, kernels.TileRows)
	memory, err := d.allocate(4 * rows * stride)
	if err != nil {
		return nil, err
	}
	d.stream.Fill(memory, 0)
	return &buffer{memory: memory, cols: cols, stride: stride}, nil
}

// written returns the first rows of a buffer, which are about to change.
func (d *Device) written(b device.Buffer, rows int) rowsArg {
	changed := b.(*buffer)
	changed.filled, d.readback.source = rows, nil
	if d.prepared.source == changed {
		d.prepared.source = nil
	}
	return changed.first(rows)
}

// viewAs returns the same memory as a slice of another type. Neither may hold pointers.
func viewAs[To, From any](s []From) []To {
	bytes := uintptr(len(s)) * unsafe.Sizeof(*new(From))
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), bytes/unsafe.Sizeof(*new(To)))
}
