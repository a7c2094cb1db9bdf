// Package experts keeps a model's experts in a cache of bounded size, and reads
// the rest from disk as the router asks for them. Every expert reaches the
// kernels this way: "in memory" only means a cache that is large enough. For a
// GPU, a second tier in VRAM is filled from the one in RAM by the same rules.
//
// The cache keeps residency, pins, reads and eviction. Four observers follow the
// routing with state of their own (observe.go): the trace recorder,
// [profile.Tracker], [hitcurve.Estimator] and each job's [predict.Predictor].
//
// One goroutine, the engine loop, calls the methods of [Cache] and [Fetch], for
// one layer at a time. NewJob, Snapshot, Err, Record and the methods of [Job] are
// safe from any goroutine.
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
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/experts/hitcurve"
	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/engine/experts/store"
	"github.com/sluice/sluice/internal/host/memory"
)

// Cache holds experts in the kernels' layout, off the Go heap.
type Cache struct {
	// Set by Open.
	shape      Shape
	layout     store.Layout    // with the prediction head
	layerOf    []int           // by the model's layer
	own        policy.KeyRange // of the layers that it serves
	drafts     policy.KeyRange // of the prediction head. They follow all the model's keys.
	opts       Options
	gpu        VRAM
	log        *slog.Logger
	model      *gguf.File
	files      Files
	classifier *profile.Classifier // may be nil
	recorder   *recorder
	endTrace   func() error // of Options.Trace; may be nil

	packTimeAtStart time.Time // of files.Pack

	releaseFiles func() // nil without experts
	ram          *tier
	vram         *tier   // nil if the CPU computes all experts
	tiers        []*tier // the one that is computed from comes first

	isClosed atomic.Bool

	// Only the engine loop uses these.
	needs    []need    // scratch
	isNeeded []bool    // scratch, by expert
	rates    []float64 // scratch, by expert
	lastUse  []uint64  // by key: the number of the look-up that wanted it last
	lookups  uint64
	isRaised bool // SetRAM has raised the limit, and Resize is yet to use and warm the new slots
	masked   int  // the layer whose decode rows are routed among present experts, or none

	// mu guards the fields below, the state of the tiers and of their open fetches, and each Job's usage and predictor.
	// It is not held while an expert is read, copied or moved, or while a trace or the profile is written.
	mu      sync.Mutex
	fault   error // see Err
	inRAM   ramStorage
	inVRAM  vramStorage
	nextJob jobID
	totals  Usage
	profile *profile.Tracker
	curve   *hitcurve.Estimator
}

// Open makes a cache of at most ramBytes for the experts in file, and starts to warm it. vram is zero without a GPU.
func Open(file *gguf.File, shape Shape, ramBytes int64, vram VRAM, opts Options, log *slog.Logger) (*Cache, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	log = cmp.Or(log, slog.New(slog.DiscardHandler))
	c := &Cache{shape: shape, layout: shape.slotLayout(), own: shape.own(), opts: opts, gpu: vram, log: log, model: file}
	c.drafts = shape.drafts()
	c.masked, c.nextJob.Origin = none, rand.Uint32()
	for layer := range len(shape.Layers) + 1 {
		c.layerOf = append(c.layerOf, shape.layersBefore(layer))
	}
	c.isNeeded, c.rates = make([]bool, shape.Experts), make([]float64, shape.Experts)
	c.lastUse = make([]uint64, c.layout.Keys())
	if err := c.openObservers(); err != nil {
		return nil, err
	}
	if c.own.Len() > 0 {
		c.releaseFiles = opts.UseFiles(file)
	}
	if err := c.openTiers(ramBytes); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	for _, t := range c.tiers {
		t.setSize(t.maxBytes)
		c.warm(t)
	}
	c.logOffloading()
	for _, t := range c.tiers {
		for loader := range t.storage.loaders() {
			t.running.Go(func() { t.runLoader(loader) })
		}
	}
	return c, nil
}

// openTiers acquires what Close releases.
func (c *Cache) openTiers(ramBytes int64) error {
	rates := append(c.profile.Counts.Rates(), make([]float64, c.drafts.Len())...)
	if c.gpu.Bytes > 0 && c.own.Len() > 0 {
		c.vram = c.addTier(&c.inVRAM, c.gpu.Bytes, rates)
		c.inVRAM = vramStorage{tier: c.vram, gpu: c.gpu.GPU}
		rates = slices.Clone(rates) // RAM will hardly be asked for those that VRAM keeps.
		for _, key := range c.own.Ranked(rates)[:min(c.vram.pools.slots(c.gpu.Bytes), c.own.Len())] {
			rates[key] = 0
		}
	}
	c.ram = c.addTier(&c.inRAM, ramBytes, rates)
	c.inRAM = ramStorage{tier: c.ram}
	if c.own.Len() == 0 {
		return nil
	}
	if err := c.inRAM.open(); err != nil || c.vram == nil {
		return err
	}
	c.inRAM.pin()
	return c.inVRAM.open()
}

func (c *Cache) top() *tier { return c.tiers[0] }

// fits tells whether no expert is read from disk twice.
func (c *Cache) fits() bool { return c.ram.fits || c.top().fits }

// HoldsAll tells whether there is a slot for every expert. None then moves or goes before the next Resize, SetRAM or
// Close, so handles stay valid until then.
func (c *Cache) HoldsAll() bool { return c.top().fits }

// holds tells whether an expert can be had without the disk.
func (c *Cache) holds(key int) bool { return c.ram.present[key] || c.top().present[key] }

// logOffloading says what was chosen, if experts will be read while jobs run.
func (c *Cache) logOffloading() {
	if c.fits() {
		return
	}
	reads, paths := "direct", []string{}
	for _, d := range c.inRAM.drives {
		paths = append(paths, d.source.Path)
		if !d.readers.All[0].Direct() {
			reads = "buffered"
		}
	}
	c.log.Info("offloading experts", "cached", c.ram.slots(), "of", c.own.Len()+c.drafts.Len(), "policy", c.opts.Policy,
		"reads", reads, "from", strings.Join(paths, " and "))
	if !c.inRAM.drives.arePacks() && c.opts.Pack != Off {
		c.log.Info("a pack would make misses cheaper: run 'sluice experts pack' once, with this --model, --cache-dir and --layers",
			"disk", memory.FormatSize(c.shape.packBytes()))
	}
}

// Close waits for loads under way, saves the use counts, and frees the memory. If a read hangs, it
// says so, and leaves the RAM mapped, since the read may yet write to it.
func (c *Cache) Close() (err error) {
	if c.isClosed.Swap(true) {
		return nil
	}
	c.mu.Lock()
	c.inVRAM.settle()
	c.mu.Unlock()
	var hung error
	for _, t := range c.tiers { // VRAM's loaders may need RAM's.
		hung = cmp.Or(t.stop(), hung)
	}
	c.profile.Close()
	if c.releaseFiles != nil {
		c.releaseFiles()
	}
	if c.endTrace != nil {
		err = c.endTrace()
	}
	if c.vram != nil {
		err = errors.Join(err, c.inVRAM.close())
	}
	if hung == nil {
		err = errors.Join(err, c.inRAM.close())
	}
	return errors.Join(err, hung)
}
