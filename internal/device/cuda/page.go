//go:build cuda

package cuda

import (
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/round"
)

const (
	// slabBytes is the most VRAM that is taken for pages at a time, unless one page is larger.
	slabBytes = 32 << 20
	// granuleBytes is the unit in which the driver hands out large allocations.
	granuleBytes = 2 << 20
)

// slabs is the VRAM of pages. The driver would round each page up, and wait for the GPU to free one.
type slabs struct {
	mu  sync.Mutex
	all []*slab // oldest first, which is how they are filled, so that the newest run empty
}

// slab is pages of one size.
type slab struct {
	memory    driver.Memory
	pageBytes int
	free      []driver.Memory
	used      int
}

func (s *slabs) take(context *driver.Context, bytes int) (*slab, driver.Memory, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.all, func(from *slab) bool { return from.pageBytes == bytes && len(from.free) > 0 })
	if i < 0 {
		stride := round.Up(bytes, alignment)
		memory, err := context.Alloc(round.Up(max(1, slabBytes/stride)*stride, granuleBytes))
		if err != nil {
			return nil, driver.Memory{}, err
		}
		fresh := &slab{memory: memory, pageBytes: bytes}
		for memory.Len() >= stride {
			fresh.free = append(fresh.free, cut(&memory, bytes))
		}
		i, s.all = len(s.all), append(s.all, fresh)
	}
	from := s.all[i]
	memory := from.free[len(from.free)-1]
	from.free, from.used = from.free[:len(from.free)-1], from.used+1
	return from, memory, nil
}

// put frees a slab with its last page, so that experts can have the VRAM back.
func (s *slabs) put(context *driver.Context, to *slab, memory driver.Memory) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	to.free, to.used = append(to.free, memory), to.used-1
	if to.used > 0 {
		return nil
	}
	s.all = slices.DeleteFunc(s.all, func(other *slab) bool { return other == to })
	return context.Free(to.memory)
}

func (d *Device) PagesBytes() (total int64) {
	d.slabs.mu.Lock()
	defer d.slabs.mu.Unlock()
	for _, held := range d.slabs.all {
		total += int64(held.memory.Len())
	}
	return total
}

// page does all its work on the device's stream. That orders it with the operations, and with the page's
// next owner.
type page struct {
	device *Device
	slab   *slab
	memory driver.Memory
}

func (d *Device) NewPage(bytes int) (device.Page, error) {
	from, memory, err := d.slabs.take(d.context, bytes)
	if err != nil {
		return nil, fmt.Errorf("a page of %d bytes: %w", bytes, err)
	}
	d.stream.Fill(memory, 0)
	return &page{d, from, memory}, nil
}

func (p *page) Read(dst []byte, offset int) {
	defer runtime.KeepAlive(dst)
	p.device.stream.ToHost(dst, p.memory.Slice(offset, offset+len(dst)))
	_ = p.device.stream.Sync() // Err has its failure
}

func (p *page) Write(offset int, src []byte) {
	_ = p.device.send(p.memory.Slice(offset, offset+len(src)), src) // Err has its failure
}

func (p *page) CopyFrom(src device.Page) { p.device.stream.Copy(p.memory, src.(*page).memory) }

func (p *page) Free() {
	if p.slab == nil {
		panic("cuda: a page was freed twice")
	}
	p.device.context.Fail(p.device.slabs.put(p.device.context, p.slab, p.memory))
	p.slab, p.memory = nil, driver.Memory{}
}
