//go:build cuda

package cuda

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/round"
)

const (
	// pinnedBytes is the host memory that newDevice sets aside.
	pinnedBytes = 2*stagingBytes + readbackBytes + aheadBytes + choicesBytes
	// alignment starts each piece of a larger allocation on a cache line.
	alignment = 128
	// maxCols lets a row through the staging memory in one piece.
	maxCols = stagingBytes / 4
)

// Device implements device.Device and device.Router.
type Device struct {
	context  *driver.Context
	stream   *driver.Stream
	kernels  kernelSet
	fewSpans int // of attention, which leave multiprocessors idle

	chain    chain
	scratch  scratch
	staging  staging
	readback readback
	slabs    slabs
	prepared prepared
	borrowed []matrix

	// The tables of the current operation, kept for their capacity.
	products  []product
	lists     []int32
	places    []place
	pages     []uint64
	bundles   []bundle
	sequences []sequence
	usual     []device.Segment // see attendSparsely
	group     rowGroup
}

// scratch is the VRAM that operations use among themselves.
type scratch struct {
	staging, inputs        driver.Memory
	gate, up, hiddenInputs driver.Memory // between the products of a feed-forward network
	partials               driver.Memory // of attention
	sparse                 driver.Memory // see rowGroup
}

type scratchPiece struct {
	memory *driver.Memory
	bytes  int
}

func (s *scratch) pieces(l device.Limits) []scratchPiece {
	hidden := l.ExpertRows * l.ExpertCols
	return []scratchPiece{
		{&s.staging, 2 * stagingBytes}, {&s.inputs, preparedBytes(l.InputRows * l.InputCols)},
		{&s.gate, 4 * hidden}, {&s.up, 4 * hidden}, {&s.hiddenInputs, preparedBytes(hidden)},
		{&s.partials, partialBytes}, {&s.sparse, sparseBytes(l)},
	}
}

// scratchBytes is the VRAM that newDevice sets aside.
func scratchBytes(limits device.Limits) (total int64) {
	for _, piece := range new(scratch).pieces(limits) {
		total += int64(round.Up(piece.bytes, alignment))
	}
	return total
}

// newDevice starts a device on a GPU. Closing the device closes the context, which frees all that was made from it.
func newDevice(context *driver.Context, limits device.Limits) (*Device, error) {
	d := &Device{context: context, fewSpans: context.Info().Multiprocessors}
	d.chain.args = new(chainArgs)
	if err := d.open(limits); err != nil {
		return nil, errors.Join(err, context.Close())
	}
	return d, nil
}

func (d *Device) open(limits device.Limits) (err error) {
	d.kernels, err = loadKernels(d.context)
	if err != nil {
		return err
	}
	d.stream, err = d.context.NewStream()
	if err != nil {
		return err
	}
	arena, err := d.context.Alloc(int(scratchBytes(limits)))
	if err != nil {
		return fmt.Errorf("scratch memory: %w", err)
	}
	for _, piece := range d.scratch.pieces(limits) {
		*piece.memory = cut(&arena, piece.bytes)
	}
	pinned, err := d.context.AllocPinned(pinnedBytes)
	if err != nil {
		return err
	}
	d.readback.divide(pinned[2*stagingBytes:])
	for i := range d.staging.halves {
		read, err := d.context.NewEvent()
		if err != nil {
			return err
		}
		from, to := i*stagingBytes, (i+1)*stagingBytes
		d.staging.halves[i] = stagingHalf{host: pinned[from:to], mirror: d.scratch.staging.Slice(from, to), read: read}
	}
	return nil
}

func (d *Device) Close() error {
	_ = d.Finish() // so that Err has a fault of the last work
	return d.context.Close()
}

func (d *Device) Finish() error {
	d.flush()
	return d.stream.Sync()
}

func (d *Device) Err() error { return d.context.Err() }

// cut takes an aligned piece off the start of arena.
func cut(arena *driver.Memory, bytes int) driver.Memory {
	piece := arena.Slice(0, bytes)
	*arena = arena.Slice(round.Up(bytes, alignment), arena.Len())
	return piece
}

// viewAs returns the same memory as a slice of another type. Neither may hold pointers.
func viewAs[To, From any](s []From) []To {
	bytes := uintptr(len(s)) * unsafe.Sizeof(*new(From))
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), bytes/unsafe.Sizeof(*new(To)))
}
