package experts

import "github.com/sluice/sluice/metrics"

// recordFetch traces what observe will count. It is called without the lock.
func (c *Cache) recordFetch(r Routing) {
	if c.isDraft(r.Layer) {
		return
	}
	c.recorder.observe(r, c.layerOf[r.Layer], true, c.masked != r.Layer) // Skipped gives a masked layer's decode rows.
}

// observe shows a layer's routing to the policies and the observers, once its experts are pinned.
func (c *Cache) observe(r Routing) {
	if c.isDraft(r.Layer) {
		c.observeDraft(r)
		return
	}
	c.observePrefill(r)
	if c.masked != r.Layer {
		c.observeDecode(r, false)
	}
	c.dropLookahead()
	c.dropForeseen(c.layerOf[r.Layer] + 1)
}

// observeDecode counts the look-ups of decode rows, and lets the policy learn from them.
func (c *Cache) observeDecode(r Routing, skipping bool) {
	first := c.firstKey(r.Layer)
	for _, t := range c.tiers {
		t.policy.Visit(r.Visit)
	}
	for i, row := range r.Rows {
		if !row.Decode {
			continue
		}
		if !row.Job.decoding { // The whole prompt has been seen, so this prediction is final.
			row.Job.decoding = true
			row.Job.prefetch()
		}
		var usage Usage
		if c.gpu.GPU != nil {
			usage.GPU = &metrics.GPUExperts{}
		}
		for _, expert := range c.chosen(r, i) {
			key := first + int(expert)
			c.lookups++
			c.lastUse[key] = c.lookups
			c.profile.Use(key)
			row.Job.predictor.ObserveDecode(key)
			if usage.GPU != nil && c.lookUpInVRAM(key, usage.GPU) {
				c.curve.HitAtAnySize()
			} else {
				c.ram.policy.Use(key)
				c.curve.Use(key)
			}
			if c.holds(key) {
				usage.Hits++
				continue
			}
			usage.Misses++
			if skipping {
				usage.Skipped++
				c.ram.enqueue(key, row.Job)
			}
		}
		c.charge(row.Job, usage)
	}
}

// lookUpInVRAM tells whether the expert is there. If so the tier in RAM is not told of the
// look-up, and so comes to keep other experts than VRAM does.
func (c *Cache) lookUpInVRAM(key int, usage *metrics.GPUExperts) bool {
	if c.vram != nil {
		c.vram.policy.Use(key)
		if c.vram.present[key] {
			usage.VRAMHits++
			return true
		}
	}
	usage.VRAMMisses++
	switch {
	case c.vram != nil && c.vram.entries[key].pinned():
		usage.MissesCopied++
	case c.ram.entries[key].pinned(): // and not skipped
		usage.MissesOnCPU++
	}
	return false
}

func (c *Cache) expect(first, visit int, rates []float64, tokens int) {
	for _, t := range c.tiers {
		t.policy.Visit(visit)
		t.policy.Expect(first, rates, tokens)
	}
}

// observePrefill takes the routing of prompt rows as a forecast of decode's.
func (c *Cache) observePrefill(r Routing) {
	layer, first, rows := c.layerOf[r.Layer], c.firstKey(r.Layer), 0
	clear(c.rates)
	for i, row := range r.Rows {
		if row.Decode {
			continue
		}
		rows++
		row.Job.predictor.ObservePrefill(layer, r.Visit, c.chosen(r, i))
		for _, expert := range c.chosen(r, i) {
			c.rates[expert]++
		}
	}
	if rows > 0 {
		for expert := range c.rates {
			c.rates[expert] /= float64(rows)
		}
		c.expect(first, r.Visit, c.rates, rows)
	}
}
