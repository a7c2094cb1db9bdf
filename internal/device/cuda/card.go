//go:build cuda

package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
)

// driverBytes is an allowance for the RAM that the driver takes for itself and for the kernels.
const driverBytes = 256 << 20

// Built returns nil, since this program can open a GPU.
func Built() error { return nil }

// card implements device.Card.
type card struct {
	*Device // nil until Start
	context *driver.Context
	events  chan *driver.Event // idle; each copy under way has one

	mu     sync.Mutex // keeps latest in the stream's order
	copies *driver.Stream
	latest chan struct{} // is closed once the last copy has ended

	idle []*batch // that StartCopies can use again
}

// Open starts using the GPU with that index or UUID. "" is the first. At most copiers goroutines copy at once.
func Open(which string, copiers int) (device.Card, error) {
	context, err := driver.Open(which)
	if err != nil {
		return nil, err
	}
	c := &card{context: context, events: make(chan *driver.Event, copiers), latest: make(chan struct{})}
	close(c.latest)
	c.copies, err = context.NewStream()
	for err == nil && len(c.events) < cap(c.events) {
		var event *driver.Event
		event, err = context.NewEvent()
		c.events <- event
	}
	if err != nil {
		return nil, errors.Join(err, context.Close())
	}
	return c, nil
}

func (c *card) Close() error { return c.context.Close() }

func (c *card) Name() string {
	info := c.context.Info()
	return fmt.Sprintf("%d: %s", info.Index, info.Name)
}

func (c *card) IsIntegrated() bool { return c.context.Info().IsIntegrated }

func (c *card) Needs(limits device.Limits) device.Needs {
	return device.Needs{Scratch: scratchBytes(limits), Slab: slabBytes, RAM: pinnedBytes + driverBytes}
}

func (c *card) Start(limits device.Limits) (device.Device, error) {
	d, err := newDevice(c.context, limits)
	if err != nil {
		return nil, err
	}
	c.Device = d
	return d, nil
}

func (c *card) FreeBytes() (int64, error) { return c.context.FreeBytes() }
func (c *card) HeldBytes() int64          { return c.context.HeldBytes() }

func (c *card) Pin(ram []byte) error   { return c.context.Pin(ram) }
func (c *card) Unpin(ram []byte) error { return c.released(c.context.Unpin(ram)) }

// copy waits for the copy that queue asks for, and not for later ones. A wait in the driver holds a thread, and
// the CPU may be computing experts, so only the copy at the head of the stream waits there.
func (c *card) copy(queue func(*driver.Stream)) error {
	event, ended := <-c.events, make(chan struct{})
	defer func() {
		close(ended)
		c.events <- event
	}()
	c.mu.Lock()
	queue(c.copies)
	c.copies.Record(event)
	earlier := c.latest
	c.latest = ended
	c.mu.Unlock()
	<-earlier
	return event.Sync()
}

// batch implements device.Copies.
type batch struct {
	card           *card
	started, ended *driver.Event
}

func (c *card) StartCopies(copies []device.Copy) (device.Copies, error) {
	if len(c.idle) == 0 {
		started, errStarted := c.context.NewTimedEvent()
		ended, errEnded := c.context.NewTimedEvent()
		if err := cmp.Or(errStarted, errEnded); err != nil {
			return nil, err
		}
		c.idle = append(c.idle, &batch{c, started, ended})
	}
	b := c.idle[len(c.idle)-1]
	c.idle = c.idle[:len(c.idle)-1]
	c.mu.Lock()
	defer c.mu.Unlock()
	c.copies.Record(b.started)
	for _, one := range copies {
		c.copies.ToDevice(one.To.(*block).at(one.Offset, len(one.From)), one.From)
	}
	c.copies.Record(b.ended)
	if err := c.context.Err(); err != nil {
		b.Await()
		return nil, err
	}
	return b, nil
}

func (b *batch) HoldDevice() { b.card.stream.Wait(b.ended) }

func (b *batch) Await() time.Duration {
	b.card.idle = append(b.card.idle, b)
	return b.ended.Since(b.started)
}

type block struct {
	card   *card
	memory driver.Memory
}

func (c *card) Allocate(bytes int) (device.Block, error) {
	memory, err := c.context.Alloc(bytes)
	if err != nil {
		return nil, err
	}
	return &block{c, memory}, nil
}

func (b *block) at(offset, bytes int) driver.Memory { return b.memory.Slice(offset, offset+bytes) }

func (b *block) Write(offset int, src []byte) error {
	return b.card.copy(func(s *driver.Stream) { s.ToDevice(b.at(offset, len(src)), src) })
}

func (b *block) CopyFrom(offset int, src device.Block, srcOffset, bytes int) error {
	return b.card.copy(func(s *driver.Stream) { s.Copy(b.at(offset, bytes), src.(*block).at(srcOffset, bytes)) })
}

func (b *block) Free() error { return b.card.released(b.card.context.Free(b.memory)) }

// released drops the error of a release after a fault. The driver refuses all then, and Close frees what is left.
func (c *card) released(err error) error {
	if c.context.Err() == nil {
		return err
	}
	return nil
}
