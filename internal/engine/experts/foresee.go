package experts

import "slices"

// Foresee takes the routing of layers that a pass is yet to come to, in their order, where that is known and not guessed. It needs no
// weights. As with Lookahead, those of its experts that are present stay so, and the others are loaded as the drives have room.
// That holds until the layer's Fetch, or the next Foresee, which may be for another pass.
func (c *Cache) Foresee(layers []Routing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropForeseen(len(c.layout.Layers))
	t := c.lookaheadTier(layers[0].Rows)
	if t == nil {
		return
	}
	l := &t.loads
	for _, r := range layers {
		// A prompt needs nearly every expert. These bounds leave slots for demand, and keep it from emptying the cache.
		pool := t.pool(c.firstKey(r.Layer))
		room := min(t.maxOutstanding(pool), len(pool.keys)/2/len(layers))
		for _, n := range c.needed(r) {
			e := &t.entries[n.key]
			if t.absent(n.key) {
				if room == 0 || !c.top().absent(n.key) {
					continue
				}
				room--
				e.requester, l.known = n.job, append(l.known, n.key)
			} else if e.unused { // An earlier call had it loaded.
				room = max(room-1, 0)
			}
			e.foreseen, l.foreseen = true, append(l.foreseen, n.key)
		}
	}
	t.work.Signal()
}

// dropForeseen forgets what was foreseen for the first so many layers. Loads under way go on.
func (c *Cache) dropForeseen(layers int) {
	for _, t := range c.tiers {
		l := &t.loads
		l.foreseen = slices.DeleteFunc(l.foreseen, func(key int) bool {
			t.entries[key].foreseen = t.layer(key) >= layers
			return !t.entries[key].foreseen
		})
		l.known = slices.DeleteFunc(l.known, func(key int) bool { return !t.entries[key].foreseen })
	}
}
