package experts

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/engine/experts/store"
	"github.com/sluice/sluice/metrics"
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
	Visit   int // to a layer of [Shape.Loop], from 0
	Rows    []Row
	Experts []int32   // len(Rows) × TopK
	Weights []float32 // likewise
}

// Handle is a pinned expert. It is valid until the next call of Next, Ready or Close, and
// in VRAM also for the work that the device was given by then.
type Handle struct {
	Expert int
	key    int
	place  place
	spans  []store.Span
}

// place is a slot's memory, in RAM or in a block of VRAM.
type place struct {
	ram    []byte
	block  device.Block
	offset int
}

// Matrix returns matrix i of an expert in RAM, as [Shape] orders them, in the kernels' layout.
func (h Handle) Matrix(i int) []byte { return h.place.ram[h.spans[i].Start:h.spans[i].End] }

// InVRAM says where that matrix is, for an expert in VRAM.
func (h Handle) InVRAM(i int) (block device.Block, offset int) {
	return h.place.block, h.place.offset + h.spans[i].Start
}

// Fetch hands out experts of one layer from one tier, each once, in the order in which they are ready.
type Fetch struct {
	tier     *tier
	changed  sync.Cond
	isAsleep bool   // in await
	jobs     []*Job // that wait for it

	awaited []int // pinned, and not present yet
	ready   []Handle
	given   []Handle
	err     error

	unobserved Routing // for Close to observe, if it has rows

	waited, waitedForDisk time.Duration
	// waitingSince is zero unless it waits now. diskBefore is what the stopwatch of the tier in RAM then showed.
	waitingSince time.Time
	diskBefore   time.Duration
}

// need is an expert that a layer chose, and the first job that did.
type need struct {
	key int
	job *Job
}

// Fetch counts a layer's look-ups, pins the experts that are present, and starts to load the others. They are in VRAM
// if the cache has that tier. The caller must Close the result, and leave r alone until then.
func (c *Cache) Fetch(r Routing) *Fetch {
	c.recordFetch(r)
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.top().openFetch(r)
	for _, n := range c.needed(r) {
		f.pin(n.key, n.job)
	}
	if c.ram.fits && c.gpu.GPU == nil && len(f.awaited) == 0 { // Nothing depends on it, and by then the device has work to do meanwhile.
		f.unobserved = r
	} else {
		c.observe(r)
	}
	f.startLoads()
	return f
}

// leastToHideLookahead experts keep the CPU busy while the GPU applies the next router.
const leastToHideLookahead = 3

// fewRows for each expert cost the CPU hardly more than one, since it waits for the RAM. With more, a copy is cheaper.
const fewRows = 4

// Splits tells whether the GPU and the CPU should compute the experts of these rows together: in a decode step, or a short prompt.
func (c *Cache) Splits(rows []Row) bool {
	isShort := len(rows) <= min(c.gpu.SplitRows, fewRows*c.shape.Experts/c.shape.TopK)
	return c.gpu.Copies != nil && (rows[0].Decode || isShort)
}

// Split is Fetch for a pass that the GPU and the CPU compute together. Of the experts that
// VRAM lacks, as many as [VRAM.Copies] allows come from inVRAM, the most recently used first.
//
// The caller must not wait in inVRAM.Next before inRAM has given all: it may hold the slots that copies need.
func (c *Cache) Split(r Routing) (inVRAM, inRAM *Fetch) {
	c.recordFetch(r)
	c.mu.Lock()
	defer c.mu.Unlock()
	inVRAM, inRAM = c.vram.openFetch(r), c.ram.openFetch(r)
	misses := slices.DeleteFunc(c.needed(r), func(n need) bool {
		isHit := !c.vram.absent(n.key) // One that is loading needs no further copy.
		if isHit {
			inVRAM.pin(n.key, n.job)
		}
		return isHit
	})
	slices.SortStableFunc(misses, func(a, b need) int { return cmp.Compare(c.lastUse[b.key], c.lastUse[a.key]) })
	copies := c.gpu.Copies(len(misses))
	for i, n := range misses {
		if i < copies {
			inVRAM.pin(n.key, n.job)
		} else {
			inRAM.pin(n.key, n.job)
		}
	}
	if len(misses)-copies >= leastToHideLookahead && c.opts.prefetchesLayers() && !c.vram.fits {
		c.inVRAM.ahead = c.inVRAM.aheadCount(r.Layer)
	}
	c.observe(r)
	inRAM.startLoads()
	inVRAM.startLoads()
	return inVRAM, inRAM
}

// needed lists each chosen expert once.
func (c *Cache) needed(r Routing) []need {
	first := c.firstKey(r.Layer)
	c.needs = c.needs[:0]
	clear(c.isNeeded)
	for i, expert := range r.Experts {
		if !c.isNeeded[expert] {
			c.isNeeded[expert] = true
			c.needs = append(c.needs, need{first + int(expert), r.Rows[i/c.shape.TopK].Job})
		}
	}
	return c.needs
}

func (c *Cache) firstKey(modelLayer int) int { return c.layerOf[modelLayer] * c.shape.Experts }

func (c *Cache) chosen(r Routing, row int) []int32 {
	return r.Experts[row*c.shape.TopK:][:c.shape.TopK]
}

// openFetch opens the engine loop's Fetch.
func (t *tier) openFetch(r Routing) *Fetch {
	f := &t.fetch
	f.err = t.storage.reclaim()
	f.open()
	if c := t.cache; t == c.vram {
		c.inVRAM.beginLayer()
		t.toCome = policy.KeyRange{}
		if !r.Rows[0].Decode && len(r.Experts) >= 2*c.shape.Experts {
			t.toCome = policy.KeyRange{First: c.firstKey(r.Layer) + c.shape.Experts, End: c.own.End}
		}
	}
	for i, row := range r.Rows {
		if i == 0 || row.Job != r.Rows[i-1].Job { // A job's rows are neighbours.
			f.jobs = append(f.jobs, row.Job)
		}
	}
	return f
}

func (f *Fetch) init(t *tier) { f.tier, f.changed.L = t, &t.cache.mu }

func (f *Fetch) open() {
	f.tier.fetches = append(f.tier.fetches, f)
	f.err = cmp.Or(f.err, f.tier.hung)
}

func (f *Fetch) pin(key int, job *Job) {
	t := f.tier
	e := &t.entries[key]
	t.pin(key)
	if t.present[key] {
		f.deliver(key)
		return
	}
	f.awaited = append(f.awaited, key)
	if !e.loading && !slices.Contains(t.loads.demanded, key) {
		e.requester, t.loads.demanded = job, append(t.loads.demanded, key)
	}
}

// startLoads follows the pins, once they are counted.
func (f *Fetch) startLoads() {
	t := f.tier
	if t == t.cache.vram {
		t.cache.inVRAM.copyDemanded()
	}
	if slices.ContainsFunc(f.awaited, t.isForLoaders) {
		t.work.Broadcast()
	}
}

func (f *Fetch) deliver(key int) {
	t, c := f.tier, f.tier.cache
	f.ready = append(f.ready, Handle{key % c.shape.Experts, key, t.place(key), c.layout.Layers[t.layer(key)].Spans})
}

// loadEnded delivers the expert, or its error, if this Fetch waits for it.
func (f *Fetch) loadEnded(key int, err error) {
	i := slices.Index(f.awaited, key)
	if i < 0 {
		return
	}
	if err != nil {
		f.err = err
	} else {
		f.awaited = slices.Delete(f.awaited, i, i+1)
		f.deliver(key)
	}
	f.changed.Signal()
}

func (t *tier) pin(key int) {
	e := &t.entries[key]
	e.pins++
	if e.unused {
		e.unused = false
		t.cache.charge(e.requester, Usage{PrefetchUsed: 1})
	}
}

// unpin releases a pin. The last one cancels a load that has not ended.
func (t *tier) unpin(key int) {
	e, l := &t.entries[key], &t.loads
	e.pins--
	if e.pinned() {
		return
	}
	t.endDemand(key)
	if !t.present[key] {
		l.demanded = remove(l.demanded, key)
		t.abandon(key)
	}
	if slices.ContainsFunc(l.demanded, t.isForLoaders) {
		t.work.Broadcast() // They may have lacked slots.
	} else if len(l.demanded) == 0 && l.pending() {
		t.work.Signal()
	}
}

// IsEmpty tells whether a Fetch that has given nothing yet has nothing to give.
func (f *Fetch) IsEmpty() bool {
	f.tier.cache.mu.Lock()
	defer f.tier.cache.mu.Unlock()
	return len(f.ready)+len(f.awaited) == 0
}

// Next releases the handles that it gave last, and gives all that are ready. It
// blocks only if none is, and gives none once it has given all.
func (f *Fetch) Next() ([]Handle, error) { return f.next(true) }

// Ready is Next without the wait for a load, so it may give none before it has given all.
func (f *Fetch) Ready() ([]Handle, error) { return f.next(false) }

func (f *Fetch) next(mayWait bool) ([]Handle, error) {
	t := f.tier
	t.cache.mu.Lock()
	defer t.cache.mu.Unlock()
	f.releaseGiven()
	if f.blocked() && (mayWait || len(t.loads.demanded) > 0) {
		f.makeRoom()
	}
	if mayWait {
		f.await()
	}
	if f.err != nil {
		return nil, f.err
	}
	if t == t.cache.vram && len(f.ready) > 0 {
		t.cache.inVRAM.holdDevice()
	}
	f.given, f.ready = f.ready, f.given
	return f.given, nil
}

// makeRoom waits for the link and the device, since loads may need the slots that those still read. The device's work must not
// count as a stall.
func (f *Fetch) makeRoom() {
	c := f.tier.cache
	c.inVRAM.endCopies(true)
	if f.tier != c.vram {
		return
	}
	f.startLoads() // The link goes on while the device finishes.
	err := c.inVRAM.reclaim()
	f.err = cmp.Or(f.err, err)
	if f.blocked() { // There was no slot before.
		f.startLoads()
	}
}

func (f *Fetch) releaseGiven() {
	for _, h := range f.given {
		f.tier.storage.release(h.key)
	}
	f.given = f.given[:0]
}

func (f *Fetch) blocked() bool { return len(f.ready) == 0 && len(f.awaited) > 0 && f.err == nil }

func (f *Fetch) await() {
	if !f.blocked() {
		return
	}
	f.tier.stalls.start()
	f.beginWait()
	f.isAsleep = true
	if f.tier == f.tier.cache.vram {
		f.tier.work.Broadcast() // See isForLoaders.
	}
	for f.blocked() {
		f.changed.Wait()
	}
	f.isAsleep = false
	f.endWait()
	f.tier.stalls.stop()
}

// ComputedOnCPU counts time that the CPU spent on these experts in a GPU's place.
func (f *Fetch) ComputedOnCPU(elapsed time.Duration) {
	f.tier.cache.mu.Lock()
	defer f.tier.cache.mu.Unlock()
	f.chargeAll(Usage{GPU: &metrics.GPUExperts{CPUMS: metrics.Milliseconds(elapsed)}})
}

// chargeAll charges time, which counts whole for each job in the batch.
func (f *Fetch) chargeAll(usage Usage) {
	f.tier.cache.totals.Add(usage)
	for _, job := range f.jobs {
		job.usage.Add(usage)
	}
}

// Close releases every expert, also after an error, and returns how long Next blocked.
func (f *Fetch) Close() (waited time.Duration) {
	c := f.tier.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(f.unobserved.Rows) > 0 {
		c.observe(f.unobserved)
		f.unobserved = Routing{}
	}
	if f.tier == c.vram {
		c.inVRAM.endLayer()
	}
	waited = f.waited
	c.totals.WaitMS += metrics.Milliseconds(waited)
	if f.tier == c.vram && waited > f.waitedForDisk {
		f.chargeAll(Usage{GPU: &metrics.GPUExperts{CopyWaitMS: metrics.Milliseconds(waited - f.waitedForDisk)}})
	}
	f.close()
	return waited
}

func (f *Fetch) close() {
	t := f.tier
	t.fetches = remove(t.fetches, f)
	f.releaseGiven()
	for _, h := range f.ready {
		t.unpin(h.key)
	}
	for _, key := range f.awaited {
		t.unpin(key)
	}
	clear(f.jobs)
	f.jobs, f.awaited, f.ready = f.jobs[:0], f.awaited[:0], f.ready[:0]
	f.err, f.waited, f.waitedForDisk = nil, 0, 0
}
