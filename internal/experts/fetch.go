package experts

import (
	"time"

	"github.com/sluice/sluice/internal/experts/store"
)

// Row is one token of a forward pass.
type Row struct {
	Job      *Job
	Decode   bool
	Token    int32
	Position int
}

// Routing is what the router of one layer chose.
type Routing struct {
	Layer   int // the model's, counting dense layers too
	Rows    []Row
	Experts []int32   // len(Rows) × TopK
	Weights []float32 // likewise
}

// Handle is a pinned expert. It is valid until the next call of Next or Close.
type Handle struct {
	Expert int
	slot   []byte
	spans  []store.Span
}

// Matrix returns the expert's matrix i, as [Shape] orders them, in the kernels' layout.
func (h Handle) Matrix(i int) []byte { return h.slot[h.spans[i].Start:h.spans[i].End] }

// Fetch hands out the experts of one layer, each once, in the order in which they are ready.
type Fetch struct {
	cache *Cache
	first int   // the key of the layer's expert 0
	keys  []int // all that it needs

	unstarted []int // absent, and waiting for a reader and a slot
	ready     []Handle
	given     []Handle
	remaining int // not given yet
	arriving  int // loads that it started and has not released
	err       error
	waited    time.Duration
}

// Fetch counts a layer's look-ups, pins the experts that are present, and starts
// to read the others. The caller must Close the result.
func (c *Cache) Fetch(r Routing) *Fetch {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := &c.fetch
	f.first = c.firstKey(r.Layer)
	for i, row := range r.Rows {
		for _, expert := range c.chosen(r, i) {
			if key := f.first + int(expert); !c.entries[key].pinned {
				f.pin(key, row.Job)
			}
		}
	}
	f.remaining = len(f.keys)
	c.observePrefill(r)
	if c.masked != r.Layer {
		c.observeDecode(r, false)
	}
	c.dropLookahead()
	if len(f.ready) < len(f.keys) {
		c.work.Broadcast()
	}
	return f
}

func (c *Cache) firstKey(modelLayer int) int { return c.layerOf[modelLayer] * c.shape.Experts }

func (c *Cache) chosen(r Routing, row int) []int32 {
	return r.Experts[row*c.shape.TopK:][:c.shape.TopK]
}

func (f *Fetch) pin(key int, job *Job) {
	c := f.cache
	e := &c.entries[key]
	e.pinned, f.keys = true, append(f.keys, key)
	if e.unused {
		e.unused = false
		c.charge(e.payer, Usage{PrefetchUsed: 1})
	}
	if c.present[key] {
		f.deliver(key)
	} else if !e.loading {
		e.payer, f.unstarted = job, append(f.unstarted, key)
	}
}

func (f *Fetch) deliver(key int) {
	c := f.cache
	layer := key / c.shape.Experts
	f.ready = append(f.ready, Handle{key - f.first, c.poolOf[layer].slot(c.entries[key].slot), c.layout.Layers[layer].Spans})
}

// Next releases the handles that it gave last, and gives all that are ready. It
// blocks only if none is, and gives none once it has given all.
func (f *Fetch) Next() ([]Handle, error) {
	c := f.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, h := range f.given {
		e := &c.entries[f.first+h.Expert]
		if e.pinned = false; e.cause == demanded {
			e.cause, f.arriving = none, f.arriving-1
		}
	}
	f.given = f.given[:0]
	if len(f.unstarted) > 0 {
		c.work.Broadcast() // They may have lacked slots.
	}
	if f.blocked() {
		start := time.Now()
		for f.blocked() {
			c.settled.Wait()
		}
		f.waited += time.Since(start)
	}
	if f.err != nil {
		return nil, f.err
	}
	f.given, f.ready = f.ready, f.given
	f.remaining -= len(f.given)
	return f.given, nil
}

func (f *Fetch) blocked() bool { return len(f.ready) == 0 && f.remaining > 0 && f.err == nil }

// Close releases every expert, also after an error, and returns how long Next blocked.
func (f *Fetch) Close() (waited time.Duration) {
	c := f.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range f.keys {
		e := &c.entries[key]
		if e.pinned = false; e.cause == demanded {
			e.cause = none
		}
		c.abandon(key)
	}
	waited = f.waited
	c.totals.WaitMS += waited.Seconds() * 1e3
	*f = Fetch{cache: c, keys: f.keys[:0], unstarted: f.unstarted[:0], ready: f.ready[:0], given: f.given[:0]}
	if c.loads.pending() {
		c.work.Signal()
	}
	return waited
}

// Mask fills in which of a layer's experts are absent, and returns true, if
// decode rows are to be routed among the others. The caller must then pass what
// it would have chosen to Skipped. A layer with fewer experts present than a
// token needs is not masked, and waits as usual.
func (c *Cache) Mask(layer int, absent []bool) bool {
	if c.opts.OnMiss != OnMissSkip {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	count := 0
	for expert, present := range c.present[c.firstKey(layer):][:c.shape.Experts] {
		if absent[expert] = !present; present {
			count++
		}
	}
	if c.masked = nobody; !c.fits && count >= c.shape.TopK {
		c.masked = layer
	}
	return c.masked == layer
}

// Skipped counts the look-ups that decode rows would have made without the mask,
// and loads the absent ones behind, if the policy would keep them.
func (c *Cache) Skipped(r Routing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.observeDecode(r, true)
}
