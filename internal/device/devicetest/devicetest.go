// Package devicetest is a card that computes with the CPU's device, so that the logic around a GPU is tested
// without CUDA. It fails the test when VRAM changes that the device may still be reading.
package devicetest

import (
	"bytes"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/kernels"
)

// ErrOutOfMemory is the error of an allocation beyond the card's size.
var ErrOutOfMemory = errors.New("the test's card is out of memory")

// Only blocks take its VRAM.
type Card struct {
	t            testing.TB
	device       *cpu.Device
	size, held   atomic.Int64 // bytes of VRAM
	isIntegrated bool

	mu        sync.Mutex
	pinned    map[*byte]int // sizes, by start
	lent      []span        // to the device, since it last finished
	copyErr   error
	arriving  []*batch // that the device has not been held for
	unawaited int
	isClosed  bool
}

// batch implements device.Copies.
type batch struct {
	card    *Card
	copies  []device.Copy
	sources [][]byte // as they were at the start
}

type span struct {
	block      *block
	start, end int
}

// New returns a card with so much VRAM. When the test ends, it must be closed and hold nothing.
func New(t testing.TB, vramBytes int64) *Card {
	c := &Card{t: t, pinned: map[*byte]int{}}
	c.SetSize(vramBytes)
	t.Cleanup(func() {
		if !c.isClosed || c.HeldBytes() != 0 || len(c.pinned) != 0 || c.unawaited != 0 {
			t.Errorf("the card ends with closed=%t, %d bytes, %d pinned ranges and %d batches of copies",
				c.isClosed, c.HeldBytes(), len(c.pinned), c.unawaited)
		}
	})
	return c
}

// NewIntegrated returns a card whose memory is the host's. Like the driver of such a card, it reports none as free while the
// system's page cache fills it.
func NewIntegrated(t testing.TB, hostBytes int64) *Card {
	c := New(t, hostBytes)
	c.isIntegrated = true
	return c
}

// Open suits the engine's options.
func (c *Card) Open() (device.Card, error) { return c, nil }

// FailCopies makes copies to VRAM fail with err, until it is nil again.
func (c *Card) FailCopies(err error) { c.locked(func() { c.copyErr = err }) }

// SetSize changes how much VRAM there is, as another program does.
func (c *Card) SetSize(bytes int64) { c.size.Store(bytes) }

func (c *Card) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

func (c *Card) Name() string { return "of a test" }

func (c *Card) IsIntegrated() bool { return c.isIntegrated }

func (c *Card) Needs(device.Limits) device.Needs { return device.Needs{} }

func (c *Card) Start(limits device.Limits) (device.Device, error) {
	isas := kernels.Supported()
	d, err := cpu.New(isas[len(isas)-1], 1, limits)
	if err != nil {
		return nil, err
	}
	c.device = d
	return d, nil
}

func (c *Card) FreeBytes() (int64, error) {
	if c.isIntegrated {
		return 0, nil
	}
	return c.size.Load() - c.held.Load(), nil
}

func (c *Card) HeldBytes() int64 { return c.held.Load() }

func (c *Card) PagesBytes() int64 { return 0 }

func (c *Card) Close() error {
	c.isClosed = true
	return nil
}

func (c *Card) Pin(ram []byte) error {
	c.locked(func() { c.pinned[&ram[0]] = len(ram) })
	return nil
}

func (c *Card) Unpin(ram []byte) error {
	c.locked(func() { delete(c.pinned, &ram[0]) })
	return nil
}

// PinnedBytes is the RAM that Pin holds.
func (c *Card) PinnedBytes() (total int64) {
	c.locked(func() {
		for _, bytes := range c.pinned {
			total += int64(bytes)
		}
	})
	return total
}

func (c *Card) Finish() error {
	c.locked(func() { c.lent = c.lent[:0] })
	return nil
}

// Read returns VRAM that the device may be reading from now until Finish.
func (c *Card) Read(in device.Block, offset, bytes int) []byte {
	b := in.(*block)
	isRead := func(one device.Copy) bool {
		return one.To == in && one.Offset <= offset && offset < one.Offset+len(one.From)
	}
	if slices.ContainsFunc(c.arriving, func(b *batch) bool { return slices.ContainsFunc(b.copies, isRead) }) {
		c.t.Error("the device reads VRAM, and has not waited for its copy")
	}
	c.locked(func() { c.lent = append(c.lent, span{b, offset, offset + bytes}) })
	return b.data[offset:][:bytes]
}

func (c *Card) MatrixAt(format *kernels.Format, rows, cols int, in device.Block, offset int) device.Matrix {
	data := c.Read(in, offset, format.PackedBytes(rows, cols))
	return c.device.Borrow(kernels.Matrix{Format: format, Rows: rows, Cols: cols, Data: data})
}

func (c *Card) StartCopies(copies []device.Copy) (device.Copies, error) {
	b := &batch{card: c, copies: copies}
	for _, one := range copies {
		b.sources = append(b.sources, slices.Clone(one.From))
		if err := one.To.Write(one.Offset, one.From); err != nil {
			return nil, err
		}
	}
	c.arriving = append(c.arriving, b)
	c.unawaited++
	return b, nil
}

func (b *batch) HoldDevice() { b.card.arriving = b.card.arriving[slices.Index(b.card.arriving, b)+1:] }

func (b *batch) Await() time.Duration {
	for i, one := range b.copies {
		if !bytes.Equal(one.From, b.sources[i]) {
			b.card.t.Error("the source of a copy changes before it is awaited")
		}
	}
	b.HoldDevice()
	b.card.unawaited--
	return time.Millisecond
}

func (c *Card) ReadAhead(device.Buffer, int) {}

// WriteRows writes through the CPU's Read, which returns the buffer's own memory.
func (c *Card) WriteRows(dst device.Buffer, rows []int32, values []float32) {
	for i, row := range rows {
		copy(c.device.Read(dst, int(row)), values[i*dst.Cols():])
	}
}

type block struct {
	card *Card
	data []byte
}

func (c *Card) Allocate(bytes int) (device.Block, error) {
	if c.held.Add(int64(bytes)) > c.size.Load() {
		c.held.Add(-int64(bytes))
		return nil, ErrOutOfMemory
	}
	return &block{c, make([]byte, bytes)}, nil
}

func (b *block) change(offset, bytes int) (err error) {
	overlaps := func(s span) bool { return s.block == b && s.start < offset+bytes && offset < s.end }
	b.card.locked(func() {
		if slices.ContainsFunc(b.card.lent, overlaps) {
			b.card.t.Error("VRAM changes while the device may be reading it")
		}
		err = b.card.copyErr
	})
	return err
}

func (b *block) Write(offset int, src []byte) error {
	if err := b.change(offset, len(src)); err != nil {
		return err
	}
	dst := b.data[offset:][:len(src)]
	copy(dst, src)
	runtime.Gosched()
	if !bytes.Equal(dst, src) {
		b.card.t.Error("the source or the target of a copy changes while it runs")
	}
	return nil
}

func (b *block) CopyFrom(offset int, src device.Block, srcOffset, bytes int) error {
	return b.Write(offset, src.(*block).data[srcOffset:][:bytes])
}

func (b *block) Free() error {
	_ = b.change(0, len(b.data))
	b.card.held.Add(-int64(len(b.data)))
	return nil
}
