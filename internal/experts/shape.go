package experts

import (
	"math"
	"runtime"

	"github.com/sluice/sluice/internal/experts/store"
	"github.com/sluice/sluice/internal/memory"
)

// Matrix locates one matrix of all the experts of a layer in the model file.
type Matrix = store.Matrix

// Shape describes a model's experts.
type Shape struct {
	Experts, TopK int
	// Layers holds each layer's gate, up and down, and nothing for a dense layer.
	Layers [][]Matrix
}

// Sizes are amounts of memory in bytes.
type Sizes struct {
	All      int64 // the cache that holds every expert
	Floor    int64 // the least cache that works
	Wanted   int64 // the cache that the options ask for, from Floor to All; 0 leaves it to the budget
	Overhead int64 // held beside the cache
}

// bookkeepingBytes is a generous bound on the heap that one expert costs.
const bookkeepingBytes = 256

// Readers is the number of goroutines that a cache reads with. They block in
// system calls and must run the moment a read ends, so GOMAXPROCS should leave
// room for them beside the compute threads.
func Readers() int { return min(max(runtime.NumCPU(), 6), 16) }

func (s Shape) layout() store.Layout { return store.NewLayout(s.Experts, s.Layers) }

// Sizes tells the budget what a cache of this shape needs.
func (s Shape) Sizes(opts Options) Sizes {
	layout := s.layout()
	if layout.Keys() == 0 {
		return Sizes{}
	}
	pools, _ := newPools(layout)
	sizes := Sizes{All: pools.allBytes(), Floor: pools.floorBytes(), Wanted: opts.CacheBytes}
	if opts.CacheShare > 0 {
		sizes.Wanted = int64(math.Ceil(opts.CacheShare * float64(sizes.All)))
	}
	if sizes.Wanted > 0 {
		sizes.Wanted = min(max(sizes.Wanted, sizes.Floor), sizes.All)
	}
	sizes.Overhead = int64(layout.ReadersBytes(Readers()) + layout.Keys()*bookkeepingBytes)
	sizes.Overhead += min(sizes.All, int64(len(pools))*memory.HugePageBytes) // A pool may end inside a huge page.
	return sizes
}
