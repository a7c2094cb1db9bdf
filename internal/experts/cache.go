// Package experts keeps a model's experts in a cache of bounded size, and reads
// the rest from disk as the router asks for them. Every expert reaches the
// kernels this way: "in memory" only means a cache that is large enough.
//
// One goroutine, the engine loop, calls the methods of [Cache] and [Fetch], with
// one Fetch open at a time. NewJob, Snapshot, Record and the methods of [Job] are
// safe from any goroutine. See docs/offload.md.
//
// Inside, layers are numbered among those that have experts, and an expert is
// named by its key: layer × experts per layer + expert.
package experts

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"

	"github.com/sluice/sluice/internal/experts/policy"
	"github.com/sluice/sluice/internal/experts/store"
	"github.com/sluice/sluice/internal/gguf"
	"github.com/sluice/sluice/internal/memory"
)

// Cache holds experts in the kernels' layout, off the Go heap.
type Cache struct {
	shape    Shape
	layout   store.Layout
	layerOf  []int // by the model's layer
	opts     Options
	log      *slog.Logger
	model    *gguf.File
	source   *store.Source
	readers  *store.Readers
	maxBytes int64
	running  sync.WaitGroup

	mu      sync.Mutex // guards all below; never held during a read
	work    sync.Cond  // readers wait for a piece to read
	settled sync.Cond  // the engine loop waits for a load to end
	closed  bool

	pools   pools
	poolOf  []*pool // by layer
	fits    bool    // there is a slot for every expert
	entries []entry // by key
	present []bool  // by key: whole in its slot
	policy  policy.Policy

	fetch     Fetch
	loads     loads
	masked    int       // the layer whose decode rows are routed among present experts, or nobody
	rates     []float64 // scratch, by expert
	nextJob   jobID
	totals    Usage
	curve     curve
	learned   learned
	recorders []*recorder
	endTrace  func() error // of Options.Trace
}

// entry is the state of one expert. It is absent, loading, or present.
type entry struct {
	slot    int  // while loading or present
	loading bool // readers own the slot
	pinned  bool // the open Fetch needs it, and has not released it
	held    bool // lookahead expects it next, so it is evicted last
	queued  bool // waits in the background queue
	unused  bool // prefetched, and not needed since

	// Of the latest load:
	cause    cause
	payer    *Job // is charged for it; may be nil
	unissued int  // pieces that no reader has taken
	reading  int  // pieces being read
	err      error
}

// Open makes a cache of at most so many bytes for the experts in file, and starts to warm it.
func Open(file *gguf.File, shape Shape, bytes int64, opts Options, log *slog.Logger) (*Cache, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	c := &Cache{shape: shape, layout: shape.layout(), opts: opts, log: log, model: file, maxBytes: bytes, masked: nobody, readers: &store.Readers{}}
	c.work.L, c.settled.L, c.fetch.cache = &c.mu, &c.mu, c
	c.nextJob.origin = rand.Uint32()
	layers := 0
	for _, matrices := range shape.Layers {
		c.layerOf = append(c.layerOf, layers)
		layers += min(len(matrices), 1)
	}
	c.entries, c.present = make([]entry, c.layout.Keys()), make([]bool, c.layout.Keys())
	c.rates, c.curve = make([]float64, shape.Experts), newCurve(c.layout.Keys())
	c.pools, c.poolOf = newPools(c.layout)
	if err := c.acquire(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	c.setSize(bytes)
	c.warm()
	c.announce()
	for _, reader := range c.readers.All {
		c.running.Go(func() { c.read(reader) })
	}
	return c, nil
}

// acquire opens what Close releases.
func (c *Cache) acquire() (err error) {
	if err := c.loadProfile(); err != nil {
		return err
	}
	c.policy, err = policy.New(c.opts.Policy, policy.Config{
		Layers: len(c.layout.Layers), Experts: c.shape.Experts, Rates: c.learned.counts.Rates(), Adapt: policy.DefaultAdaptation(),
	})
	if err != nil {
		return err
	}
	if err := c.openTrace(); err != nil || len(c.entries) == 0 {
		return err
	}
	if c.source, err = c.findSource(); err != nil {
		return err
	}
	readers, err := c.source.NewReaders(Readers(), c.opts.WrapReader)
	if err != nil {
		return err
	}
	c.readers = readers
	for _, p := range c.pools {
		if p.memory, err = memory.Map(c.pools.share(p, c.maxBytes) * p.slotBytes); err != nil {
			return err
		}
	}
	return nil
}

// announce says what was chosen, if experts will be read while jobs run.
func (c *Cache) announce() {
	if c.fits {
		return
	}
	reads := "direct"
	if !c.readers.All[0].Direct() {
		reads = "buffered"
	}
	c.log.Info("offloading experts", "cached", c.slots(), "of", len(c.entries), "policy", c.opts.Policy,
		"reads", reads, "from", c.source.Path)
	if !c.source.Packed() && c.opts.Pack != Off {
		c.log.Info("a pack would make misses cheaper: run 'sluice experts pack' once for this model",
			"disk", memory.FormatSize(c.pools.allBytes()))
	}
}

// Close waits for reads under way, saves the use counts, and frees the memory.
func (c *Cache) Close() error {
	c.mu.Lock()
	wasClosed := c.closed
	c.closed = true
	c.work.Broadcast()
	c.mu.Unlock()
	if wasClosed {
		return nil
	}
	c.running.Wait()
	c.saveProfile()
	err := c.readers.Close()
	if c.endTrace != nil {
		err = errors.Join(err, c.endTrace())
	}
	for _, p := range c.pools {
		err = errors.Join(err, memory.Unmap(p.memory))
	}
	return err
}

// Resize changes the cache's size, between the floor and the size it was opened
// with. Memory that it gives up is back with the system when it returns. No
// Fetch may be open.
func (c *Cache) Resize(bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fitted := c.fits
	c.setSize(min(bytes, c.maxBytes))
	if c.fits && !fitted {
		c.warm()
	}
}

func (c *Cache) setSize(bytes int64) {
	for _, p := range c.pools {
		if slots := c.pools.share(p, bytes); slots < len(p.owners) {
			c.shrink(p, slots)
		} else if slots > len(p.owners) {
			p.setSlots(slots)
		}
	}
	c.fits = c.slots() == len(c.entries)
}

// shrink evicts the experts of least worth, and moves the others out of the slots that go.
func (c *Cache) shrink(p *pool, slots int) {
	c.awaitLoads()
	for len(p.owners)-len(p.free) > slots {
		c.vacate(c.victim(p, true))
	}
	hole := 0
	for from := slots; from < len(p.owners); from++ {
		if key := p.owners[from]; key != nobody {
			for p.owners[hole] != nobody {
				hole++
			}
			copy(p.slot(hole), p.slot(from))
			p.owners[hole], c.entries[key].slot = key, hole
		}
	}
	p.setSlots(slots)
	memory.Discard(p.memory[slots*p.slotBytes:])
}

func (c *Cache) slots() (total int) {
	for _, p := range c.pools {
		total += len(p.owners)
	}
	return total
}

func (c *Cache) pool(key int) *pool { return c.poolOf[key/c.shape.Experts] }

// victim returns the evictable expert of least worth in p, or nobody. A scan
// takes microseconds beside a read's hundreds, and unlike a heap costs a hit nothing.
func (c *Cache) victim(p *pool, evenHeld bool) int {
	worth, least := c.policy.Worth(), nobody
	for _, key := range p.owners {
		if key == nobody || least != nobody && worth[key] >= worth[least] {
			continue
		}
		if e := &c.entries[key]; !e.loading && !e.pinned && (evenHeld || !e.held) {
			least = key
		}
	}
	return least
}

// vacate frees the slot of an expert that no reader is writing to.
func (c *Cache) vacate(key int) {
	p, e := c.pool(key), &c.entries[key]
	p.owners[e.slot], p.free = nobody, append(p.free, e.slot)
	c.present[key], e.unused = false, false
}
