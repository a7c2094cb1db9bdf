package experts

import (
	"slices"

	"github.com/sluice/sluice/internal/engine/experts/policy"
)

// WantsLookahead tells whether applying the next layer's router early would pay, for a batch of these rows.
func (c *Cache) WantsLookahead(rows []Row) bool {
	return c.inVRAM.ahead > 0 || c.lookaheadTier(rows) != nil
}

// lookaheadTier returns the tier that prefetches the next layer, or nil. Only the engine loop changes what is read here.
func (c *Cache) lookaheadTier(rows []Row) *tier {
	if !c.opts.prefetchesLayers() {
		return nil
	}
	for _, t := range c.tiers {
		if t.fits {
			return nil
		}
		isSplit := t == c.vram && c.Splits(rows) // Then Split alone decides what is copied.
		if !isSplit && t.slots() >= lookaheadTokens*c.shape.TopK {
			return t
		}
	}
	return nil
}

// Lookahead takes a prediction of the next layer's routing. Those of its experts that
// are present stay so, and the others are loaded as the drives have room, the
// likeliest first. The prediction lapses at the next Fetch.
func (c *Cache) Lookahead(r Routing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropLookahead()
	t, first, weights := c.lookaheadTier(r.Rows), c.firstKey(r.Layer), c.rates
	if !c.own.Has(first) {
		return
	}
	clear(weights)
	for i, expert := range r.Experts {
		weights[expert] += float64(r.Weights[i])
	}
	if c.inVRAM.ahead > 0 {
		c.inVRAM.copyAhead(likeliest(r, first, weights), r.Rows[0].Job)
	}
	if t == nil {
		return
	}
	l := &t.loads
	for i, expert := range r.Experts {
		key := first + int(expert)
		if e := &t.entries[key]; !e.reserved {
			e.reserved, l.reserved = true, append(l.reserved, key)
			if t.absent(key) && c.top().absent(key) {
				e.requester, l.lookahead = r.Rows[i/c.shape.TopK].Job, append(l.lookahead, int(expert))
			}
		}
	}
	if len(l.lookahead) == 0 {
		return
	}
	most := t.maxOutstanding(t.pool(first))
	if t == c.vram && !r.Rows[0].Decode { // The whole layer crosses the link while the GPU computes the one before.
		most = max(most, len(t.pool(first).keys)/2)
	}
	policy.Rank(l.lookahead, weights)
	l.lookahead = l.lookahead[:min(len(l.lookahead), most)]
	for i := range l.lookahead {
		l.lookahead[i] += first
	}
	t.work.Signal()
}

// likeliest returns the keys of the chosen experts, the heaviest first. They may repeat.
func likeliest(r Routing, firstKey int, weights []float64) []int {
	keys := make([]int, len(r.Experts))
	for i, expert := range r.Experts {
		keys[i] = int(expert)
	}
	policy.Rank(keys, weights)
	for i := range keys {
		keys[i] += firstKey
	}
	return keys
}

// dropLookahead forgets the last prediction, and stops reading what it got wrong.
func (c *Cache) dropLookahead() {
	for _, t := range c.tiers {
		l := &t.loads
		for _, key := range l.reserved {
			e := &t.entries[key]
			e.reserved = false
			if e.cause == layerPrefetch && !e.pinned() && !c.top().entries[key].pinned() {
				t.abandon(key)
			}
		}
		l.reserved, l.lookahead = l.reserved[:0], l.lookahead[:0]
	}
}

// enqueue has an absent expert loaded when the drives have room, if by then a slot is
// free or holds an expert with a lower score. requester is nil if no job asked for it.
func (t *tier) enqueue(key int, requester *Job) {
	if e := &t.entries[key]; t.absent(key) && !e.queued && !e.pinned() {
		e.queued, e.requester = true, requester
		t.loads.background = append(t.loads.background, key)
		t.work.Signal()
	}
}

// warm loads every expert if all fit, in the order in which the first prompt needs
// them, and otherwise those that earlier runs used most and no tier above takes.
func (c *Cache) warm(t *tier) {
	if t.fits {
		for _, key := range append(c.own.All(), c.drafts.All()...) {
			t.enqueue(key, nil)
		}
		return
	}
	uses := c.profile.Counts.Uses
	keys := c.own.Ranked(uses)
	if t != c.top() {
		keys = keys[min(c.top().slots(), len(keys)):]
	}
	for _, key := range keys[:min(t.slots(), len(keys))] {
		if uses[key] > 0 {
			t.enqueue(key, nil)
		}
	}
}

// isWarming tells whether the tier is being warmed. The swaps of a full one never end, so they do not count.
func (t *tier) isWarming() bool {
	if t.cache.ram.hung != nil || !t.fits && t.usedBytes() == t.capacityBytes() {
		return false
	}
	return slices.ContainsFunc(t.entries, func(e entry) bool {
		return e.queued && e.requester == nil || e.loading && e.cause == warmUp
	})
}
