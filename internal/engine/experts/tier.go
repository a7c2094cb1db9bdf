package experts

import (
	"cmp"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/engine/experts/policy"
)

// tier is one level of the cache: slots in one kind of memory, a policy that says which experts keep them, and
// loaders that fill them from the level below. The cache's lock guards it.
type tier struct {
	cache    *Cache
	storage  storage
	maxBytes int64

	running sync.WaitGroup
	work    sync.Cond // loaders wait for a piece to load
	idle    sync.Cond // the engine loop waits for all loads to end
	stopped bool
	hung    error // while a read hangs; see watchdog

	pools   pools
	poolOf  []*pool // by layer
	fits    bool    // there is a slot for every expert
	entries []entry // by key
	present []bool  // by key: whole in its slot
	policy  policy.Policy
	toCome  policy.KeyRange // the later layers of a prompt that needs most experts, which count as reserved

	fetch   Fetch     // the engine loop's
	fetches []*Fetch  // all that are open
	stalls  stopwatch // runs while one of them waits
	loads   loads
}

// storage is what differs between RAM, which is filled from disk, and VRAM, which is filled from RAM.
// Its methods are called with the cache's lock held.
type storage interface {
	loaders() int
	// links is the number of drives, or other ways in, that work side by side.
	links() int
	// pieces is the number of loads that bring one expert of a layer. They may run at once.
	pieces(layer int) int
	// load gives up the lock while it waits.
	load(loader, key, piece int) error
	place(p *pool, slot int) place
	// move is called without the lock, while no load runs.
	move(p *pool, to, from int) error
	// setSlots takes or gives back memory at the end of p, and returns how many slots then have some.
	setSlots(p *pool, slots int) int
	// release ends the engine loop's use of an expert, and reclaim waits until all such are unpinned.
	release(key int)
	reclaim() error
}

// entry is the state of one expert in a tier. It is absent, loading, or present.
type entry struct {
	slot     int  // while loading or present
	pins     int  // fetches that need it, and have not released it
	loading  bool // loaders own the slot
	reserved bool // lookahead expects it next, so it is evicted last
	foreseen bool // a later layer of the pass is known to need it, which counts the same
	queued   bool // waits in the background queue
	unused   bool // prefetched, and not needed since

	// Of the latest load:
	cause     cause
	requester *Job // is charged for it; may be nil
	unissued  int  // pieces that no loader has taken
	reading   int  // pieces being loaded
	err       error
}

func (e *entry) pinned() bool { return e.pins > 0 }

// addTier adds a tier without slots below the others. rates are the uses per token that it expects, by key.
func (c *Cache) addTier(storage storage, bytes int64, rates []float64) *tier {
	t := &tier{cache: c, storage: storage, maxBytes: bytes, entries: make([]entry, len(rates)), present: make([]bool, len(rates))}
	t.work.L, t.idle.L = &c.mu, &c.mu
	t.fetch.init(t)
	t.pools, t.poolOf = newPools(c.shape)
	t.policy = policy.New(c.opts.Policy, policy.Config{
		Layers: len(c.layout.Layers), Experts: c.shape.Experts, Rates: rates, Adapt: policy.DefaultAdaptation(),
		Drafts: c.drafts, Loop: c.shape.loop(),
	})
	c.tiers = append(c.tiers, t)
	return t
}

// stop waits for the loads under way. It fails if one hangs, and the tier's memory must then never be freed.
func (t *tier) stop() error {
	t.cache.mu.Lock()
	t.stopped = true
	hung := t.awaitLoads()
	t.cache.mu.Unlock()
	if hung == nil {
		t.running.Wait()
	}
	return hung
}

func (t *tier) setSize(bytes int64) (isSet bool) {
	isSet = true
	for _, p := range t.pools {
		if slots := p.wholeBlocks(t.pools.slotsOf(p, bytes)); slots < len(p.keys) {
			isSet = t.shrink(p, slots) && isSet
		} else if slots > len(p.keys) {
			p.setSlots(t.storage.setSlots(p, slots))
		}
	}
	t.fits = t.slots() == t.cache.own.Len()+t.cache.drafts.Len()
	return isSet
}

// shrink evicts the experts with the lowest scores, and moves the others out of the slots that go.
func (t *tier) shrink(p *pool, slots int) (hasShrunk bool) {
	_ = t.storage.reclaim() // A device that has failed tells the next pass so.
	if t.awaitLoads() != nil {
		return false // No pass can use the memory meanwhile, since every Fetch fails.
	}
	t.loads.paused = true
	defer func() {
		t.loads.paused = false
		t.work.Signal()
	}()
	t.keepBest(p, slots)
	hole := 0
	for from := slots; from < len(p.keys); from++ {
		key := p.keys[from]
		if key == none {
			continue
		}
		for p.keys[hole] != none {
			hole++
		}
		t.cache.mu.Unlock() // Moves can add up to seconds, and the worker's heartbeat needs the lock.
		err := t.storage.move(p, hole, from)
		t.cache.mu.Lock()
		if err != nil {
			t.evict(key)
			continue
		}
		p.keys[hole], t.entries[key].slot = key, hole
	}
	p.setSlots(t.storage.setSlots(p, slots))
	return true
}

// keepBest evicts all but so many of p's experts. None may be loading or pinned.
func (t *tier) keepBest(p *pool, count int) {
	scores := t.policy.Scores()
	keys := remove(slices.Clone(p.keys), none)
	slices.SortStableFunc(keys, func(a, b int) int { return cmp.Compare(scores[a], scores[b]) })
	for _, key := range keys[:max(0, len(keys)-count)] {
		t.evict(key)
	}
}

func (t *tier) slots() (total int) {
	for _, p := range t.pools {
		total += len(p.keys)
	}
	return total
}

func (t *tier) usedBytes() int64 {
	return t.pools.bytes(func(p *pool) int { return len(p.keys) - len(p.free) })
}

func (t *tier) capacityBytes() int64 {
	return t.pools.bytes(func(p *pool) int { return len(p.keys) })
}

func (t *tier) layer(key int) int  { return key / t.cache.shape.Experts }
func (t *tier) pool(key int) *pool { return t.poolOf[t.layer(key)] }

func (t *tier) place(key int) place { return t.storage.place(t.pool(key), t.entries[key].slot) }

// victim returns the evictable expert with the lowest score in p, or none. A scan takes
// microseconds where a read takes hundreds, and unlike a heap it adds no work to a hit.
func (t *tier) victim(p *pool, evenReserved bool) int {
	scores, least := t.policy.Scores(), none
	for _, key := range p.keys {
		if key == none || least != none && scores[key] >= scores[least] {
			continue
		}
		if e := &t.entries[key]; !e.loading && !e.pinned() && (evenReserved || !e.reserved && !e.foreseen && !t.toCome.Has(key)) {
			least = key
		}
	}
	return least
}

// evict frees the slot of an expert that no loader is writing to.
func (t *tier) evict(key int) {
	p, e := t.pool(key), &t.entries[key]
	p.keys[e.slot], p.free = none, append(p.free, e.slot)
	t.present[key], e.unused = false, false
}
