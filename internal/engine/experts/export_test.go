package experts

import (
	"io"
	"runtime"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// The tests of the tier in VRAM are outside the package, since their card imports it.

// Fixture returns the fixture's file and shape, an expert's bytes in layer 0, and each matrix by layer, expert and number.
func Fixture(t testing.TB) (*gguf.File, Shape, int64, map[[3]int][]byte) {
	f := newFixture(t, 1)
	return f.file, f.shape, f.slot, f.want
}

func Route(job *Job, decode bool, layer int, experts ...int32) Routing {
	return route(job, decode, layer, experts...)
}

func Intercept(read func(file io.ReaderAt, p []byte, offset int64) (int, error)) func(io.ReaderAt) io.ReaderAt {
	return intercept(read)
}

// Settle waits until the device and all loaders have finished, and returns the keys in VRAM and the pins that are left.
func (c *Cache) Settle() (inVRAM []int, pins int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.vram.storage.reclaim()
	for _, t := range c.tiers {
		for l := &t.loads; l.pending() || l.demandReads+l.prefetchReads > 0; {
			c.mu.Unlock()
			runtime.Gosched()
			c.mu.Lock()
		}
	}
	for key, present := range c.vram.present {
		pins += c.vram.entries[key].pins + c.ram.entries[key].pins
		if present {
			inVRAM = append(inVRAM, key)
		}
	}
	return inVRAM, pins + c.vram.loads.outstanding + c.ram.loads.outstanding
}
