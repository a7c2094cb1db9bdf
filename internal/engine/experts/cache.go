// Package experts keeps a model's experts in a cache of bounded size, and reads
// the rest from disk as the router asks for them. Every expert reaches the
// kernels this way: "in memory" only means a cache that is large enough. For a
// GPU, a second tier in VRAM is filled from the one in RAM by the same rules.
//
// One goroutine, the engine loop, calls the methods of [Cache] and [Fetch], for
// one layer at a time. NewJob, Snapshot, Record and the methods of [Job] are
// safe from any goroutine. See docs/offload.md and docs/gpu.md.
//
// Inside, layers are numbered among those of the whole model that have experts,
// and an expert is named by its key: layer × experts per layer + expert.
package experts

import (
	"cmp"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/engine/experts/store"
	"github.com/sluice/sluice/internal/host/memory"
)

// Cache holds experts in the kernels' layout, off the Go heap.
type Cache struct {
	shape   Shape
	layout  store.Layout
	layerOf []int // by the model's layer
	own     keyRange
	opts    Options
	gpu     VRAM
	log     *slog.Logger
	model   *gguf.File
	saving  sync.WaitGroup

	mu      sync.Mutex // guards all below; never held during a load
	closed  bool
	changed error // see Err

	ram    *tier
	vram   *tier   // nil if the CPU computes all experts
	tiers  []*tier // the one that is computed from comes first
	inRAM  inRAM
	inVRAM inVRAM

	needs     []need    // scratch
	isNeeded  []bool    // scratch, by expert
	rates     []float64 // scratch, by expert
	lastUse   []uint64  // by key: the look-up that wanted it last
	lookups   uint64
	masked    int // the layer whose decode rows are routed among present experts, or nobody
	nextJob   jobID
	totals    Usage
	curve     curve
	learned   learned
	recorders []*recorder
	endTrace  func() error // of Options.Trace
}

// Open makes a cache of at most so many bytes for the experts in file, and starts to warm it.
func Open(file *gguf.File, shape Shape, bytes int64, opts Options, log *slog.Logger) (*Cache, error) {
	return OpenTiered(file, shape, bytes, VRAM{}, opts, log)
}

// OpenTiered is Open for a model that runs on a GPU.
func OpenTiered(file *gguf.File, shape Shape, ramBytes int64, vram VRAM, opts Options, log *slog.Logger) (*Cache, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	c := &Cache{shape: shape, layout: shape.layout(), own: shape.own(), opts: opts, gpu: vram, log: log, model: file, masked: nobody}
	c.nextJob.origin = rand.Uint32()
	for layer := range shape.Layers {
		c.layerOf = append(c.layerOf, shape.layersBefore(layer))
	}
	c.isNeeded, c.rates = make([]bool, shape.Experts), make([]float64, shape.Experts)
	c.lastUse, c.curve = make([]uint64, c.layout.Keys()), newCurve(c.own, c.layout.Keys())
	if err := c.acquire(ramBytes); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	for _, t := range c.tiers {
		t.setSize(t.maxBytes)
	}
	for _, t := range c.tiers {
		c.warm(t)
	}
	c.announce()
	for _, t := range c.tiers {
		t.startLoaders()
	}
	return c, nil
}

// acquire opens what Close releases.
func (c *Cache) acquire(ramBytes int64) (err error) {
	if err := c.loadProfile(); err != nil {
		return err
	}
	if err := c.openTrace(); err != nil {
		return err
	}
	rates := c.learned.counts.Rates()
	if c.gpu.Bytes > 0 && c.own.keys() > 0 {
		if c.vram, err = c.newTier(c.gpu.Bytes, rates); err != nil {
			return err
		}
		c.inVRAM = inVRAM{tier: c.vram, gpu: c.gpu.GPU}
		c.vram.medium, c.tiers = &c.inVRAM, append(c.tiers, c.vram)
		rates = slices.Clone(rates) // RAM will hardly be asked for those that VRAM keeps.
		for _, key := range c.own.ranked(rates)[:c.vram.pools.slots(c.gpu.Bytes)] {
			rates[key] = 0
		}
	}
	if c.ram, err = c.newTier(ramBytes, rates); err != nil {
		return err
	}
	c.inRAM = inRAM{tier: c.ram, readers: &store.Readers{}}
	c.ram.medium, c.tiers = &c.inRAM, append(c.tiers, c.ram)
	if c.own.keys() == 0 {
		return nil
	}
	if err := c.inRAM.open(); err != nil || c.vram == nil {
		return err
	}
	if err := c.inRAM.pin(c.gpu.GPU); err != nil {
		c.log.Warn("cannot pin the expert cache, so copies to VRAM will be slower; a smaller --expert-cache may help", "error", err)
	}
	return c.inVRAM.open()
}

func (c *Cache) top() *tier { return c.tiers[0] }

// fits tells whether no expert is read from disk twice.
func (c *Cache) fits() bool { return c.ram.fits || c.top().fits }

// holds tells whether an expert can be had without the disk.
func (c *Cache) holds(key int) bool { return c.ram.present[key] || c.top().present[key] }

// announce says what was chosen, if experts will be read while jobs run.
func (c *Cache) announce() {
	if c.fits() {
		return
	}
	reads, source := "direct", c.inRAM.source
	if !c.inRAM.readers.All[0].Direct() {
		reads = "buffered"
	}
	c.log.Info("offloading experts", "cached", c.ram.slots(), "of", c.own.keys(), "policy", c.opts.Policy,
		"reads", reads, "from", source.Path)
	if !source.Packed() && c.opts.Pack != Off {
		c.log.Info("a pack would make misses cheaper: run 'sluice experts pack' once for this model",
			"disk", memory.FormatSize(c.shape.packBytes()))
	}
}

// Close waits for loads under way, saves the use counts, and frees the memory. If a read hangs, it
// says so, and leaves the RAM mapped, since the read may yet write to it.
func (c *Cache) Close() (err error) {
	c.mu.Lock()
	wasClosed := c.closed
	c.closed = true
	c.mu.Unlock()
	if wasClosed {
		return nil
	}
	var hung error
	for _, t := range c.tiers { // VRAM's loaders may need RAM's.
		hung = cmp.Or(t.stop(), hung)
	}
	c.saving.Wait()
	c.saveProfile()
	if c.endTrace != nil {
		err = c.endTrace()
	}
	if c.inVRAM.tier != nil {
		err = errors.Join(err, c.inVRAM.close())
	}
	if c.inRAM.tier != nil && hung == nil {
		err = errors.Join(err, c.inRAM.close())
	}
	return errors.Join(err, hung)
}

// Resize changes the size of the tier that is computed from, between the floor and
// the size it was opened with. Memory that it gives up is back with the system when
// it returns. It fails to shrink while a read hangs. No Fetch may be open.
func (c *Cache) Resize(bytes int64) (isResized bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.top()
	fitted := t.fits
	isResized = t.setSize(min(bytes, t.maxBytes))
	if t.fits && !fitted {
		c.warm(t)
	}
	return isResized
}

// keyRange is the keys of the layers that a cache serves.
type keyRange struct{ first, end int }

func (r keyRange) keys() int        { return r.end - r.first }
func (r keyRange) has(key int) bool { return key >= r.first && key < r.end }

// ranked returns the keys, the greatest value first.
func (r keyRange) ranked(values []float64) []int {
	order := make([]int, r.keys())
	for i := range order {
		order[i] = r.first + i
	}
	policy.Rank(order, values)
	return order
}
