package experts

import "github.com/sluice/sluice/internal/experts/policy"

// WantsLookahead tells whether applying the next layer's router early would pay.
func (c *Cache) WantsLookahead() bool {
	// Only the engine loop changes what is read here. A tiny cache has no slots to spare for guesses.
	return c.opts.prefetchesLayers() && !c.fits && c.slots() >= 4*c.shape.TopK
}

// Lookahead takes a guess at the next layer's routing. Those of its experts that
// are present stay so, and the others are read while the disk is idle, the
// likeliest first. The guess lapses at the next Fetch.
func (c *Cache) Lookahead(r Routing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropLookahead()
	l, first, weights := &c.loads, c.firstKey(r.Layer), c.rates
	clear(weights)
	for i, expert := range r.Experts {
		weights[expert] += float64(r.Weights[i])
		key := first + int(expert)
		if e := &c.entries[key]; !e.held {
			e.held, l.expected = true, append(l.expected, key)
			if c.absent(key) {
				e.payer, l.lookahead = r.Rows[i/c.shape.TopK].Job, append(l.lookahead, int(expert))
			}
		}
	}
	if len(l.lookahead) == 0 {
		return
	}
	policy.Rank(l.lookahead, weights)
	l.lookahead = l.lookahead[:min(len(l.lookahead), c.window(c.pool(first)))]
	for i := range l.lookahead {
		l.lookahead[i] += first
	}
	c.work.Signal()
}

// dropLookahead forgets the last guess, and stops reading what it got wrong.
func (c *Cache) dropLookahead() {
	l := &c.loads
	for _, key := range l.expected {
		e := &c.entries[key]
		if e.held = false; e.cause == lookedFor && !e.pinned {
			c.abandon(key)
		}
	}
	l.expected, l.lookahead = l.expected[:0], l.lookahead[:0]
}

// enqueue has an absent expert loaded when the disk is idle, if by then a slot is
// free or holds an expert of less worth. payer is nil if no job asked for it.
func (c *Cache) enqueue(key int, payer *Job) {
	if e := &c.entries[key]; c.absent(key) && !e.queued && !e.pinned {
		e.queued, e.payer = true, payer
		c.loads.background = append(c.loads.background, key)
		c.work.Signal()
	}
}

// warm loads every expert if all fit, in the order in which the first prompt
// needs them, and otherwise those that earlier runs used most.
func (c *Cache) warm() {
	if c.fits {
		for key := range c.entries {
			c.enqueue(key, nil)
		}
		return
	}
	uses := c.learned.counts.Uses
	for _, key := range policy.Ranked(uses)[:c.slots()] {
		if uses[key] > 0 {
			c.enqueue(key, nil)
		}
	}
}
