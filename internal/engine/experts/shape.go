package experts

import (
	"math"
	"runtime"
	"slices"
	"sort"

	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/engine/experts/store"
	"github.com/sluice/sluice/internal/host/memory"
)

// Matrix locates one matrix of all the experts of a layer in the model file.
type Matrix = store.Matrix

// Loop is a range of layers that a token passes through several times.
type Loop = policy.Loop

type Shape struct {
	Experts, TopK int
	// Layers holds each layer's gate, up and down, or only the last two, and nothing for a dense layer.
	Layers [][]Matrix
	// Draft holds those of the prediction head, if it is in use. It counts as the layer after the last; see draft.go.
	Draft []Matrix
	// Loop counts dense layers too. A part holds all of it or none.
	Loop Loop
	// Hashed lists the layers whose experts follow from the token alone. Only there may a token choose an expert twice.
	Hashed []int

	before, after int // layers at each end that other parts of the model hold
}

// Part returns the shape for a cache that serves only the layers from one up to, and without, another.
// It still knows the rest, so that profiles and traces are those of the whole model, and a pack of that will do.
func (s Shape) Part(from, to int) Shape {
	s.before, s.after = from, len(s.Layers)-to
	return s
}

// Matrices returns those of a layer of the model, or of the prediction head.
func (s Shape) Matrices(layer int) []Matrix {
	if layer == len(s.Layers) {
		return s.Draft
	}
	return s.Layers[layer]
}

// layersBefore counts the layers with experts before one of the model's.
func (s Shape) layersBefore(layer int) (count int) {
	for _, matrices := range s.Layers[:layer] {
		count += min(len(matrices), 1)
	}
	return count
}

// loop is Loop among the layers that have experts.
func (s Shape) loop() Loop {
	return Loop{First: s.layersBefore(s.Loop.First), End: s.layersBefore(s.Loop.End), Visits: s.Loop.Visits}
}

func (s Shape) own() policy.KeyRange {
	return policy.KeyRange{First: s.layersBefore(s.before) * s.Experts, End: s.layersBefore(len(s.Layers)-s.after) * s.Experts}
}

// Typical returns the matrices of the first layer with experts that the cache serves, which must exist.
func (s Shape) Typical() []Matrix {
	layers := s.Layers[s.before:]
	return layers[slices.IndexFunc(layers, func(matrices []Matrix) bool { return len(matrices) > 0 })]
}

// Width is the size of an expert's input, and of its output. The cache must serve some experts.
func (s Shape) Width() int { return s.Typical()[0].Cols }

// packBytes is the size of the experts that the cache serves, without the prediction head's.
func (s Shape) packBytes() int64 {
	s.Draft = nil
	return s.Sizes(Options{}).All
}

// BytesOf returns the size of a cache with at least so many slots, or with all experts.
func (s Shape) BytesOf(slots int) int64 {
	pools, _ := newPools(s)
	floor, all := pools.floorBytes(), pools.allBytes()
	return floor + int64(sort.Search(int(all-floor), func(above int) bool { return pools.slots(floor+int64(above)) >= slots }))
}

// Slots returns how many experts a cache of so many bytes holds.
func (s Shape) Slots(bytes int64) int {
	pools, _ := newPools(s)
	return pools.slots(bytes)
}

// lookaheadTokens is for how many tokens a tier needs slots, in one layer, to have some to spare for prefetch.
const lookaheadTokens = 4

// StreamingBytes is the least cache through which experts stream at full speed: some are read, also for the next layer, while
// others are computed.
func (s Shape) StreamingBytes() int64 {
	if s.own().Len() == 0 {
		return 0
	}
	return s.BytesOf(lookaheadTokens * s.TopK)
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

// Readers is the number of goroutines that a cache reads one drive with. They block in
// system calls and must run the moment a read ends, so GOMAXPROCS should leave
// room for them beside the compute threads.
func Readers() int { return min(max(runtime.NumCPU(), 6), 16) }

func (s Shape) layout() store.Layout { return store.NewLayout(s.Experts, s.Layers) }

// WantedBytes is the cache that the options ask for, of experts that take allBytes. Zero leaves it to the budget.
func (o Options) WantedBytes(allBytes int64) int64 {
	if o.CacheShare > 0 {
		return int64(math.Ceil(o.CacheShare * float64(allBytes)))
	}
	return min(o.CacheBytes, allBytes)
}

// Sizes tells the budget what a cache of this shape needs.
func (s Shape) Sizes(opts Options) Sizes {
	if s.own().Len() == 0 {
		return Sizes{}
	}
	layout := s.slotLayout()
	pools, _ := newPools(s)
	sizes := Sizes{All: pools.allBytes(), Floor: pools.floorBytes()}
	if wanted := opts.WantedBytes(sizes.All); wanted > 0 {
		sizes.Wanted = min(max(wanted, sizes.Floor), sizes.All)
	}
	sizes.Overhead = int64(layout.ReadersBytes(Readers()) + layout.Keys()*bookkeepingBytes*(1+len(opts.PackCopies)))
	sizes.Overhead += min(sizes.All, int64(len(pools))*memory.HugePageBytes) // A pool may end inside a huge page.
	return sizes
}
