package experts

import (
	"math"
	"slices"

	"github.com/sluice/sluice/metrics"
)

// Usage is what a job, or all jobs, cost the cache. Hits and misses are decode's
// look-ups, since a prompt needs nearly every expert whatever is cached. Bytes
// read include prefill's, and a read that jobs share is charged to one of them.
// A job's WaitMS is left to the engine, which knows who waited.
type Usage = metrics.Experts

func (c *Cache) charge(job *Job, usage Usage) {
	c.totals.Add(usage)
	if job != nil {
		job.usage.Add(usage)
	}
}

// recordFetch traces what observe will count. It is called without the lock.
func (c *Cache) recordFetch(r Routing) {
	c.recorder.observe(r, c.layerOf[r.Layer], true, c.masked != r.Layer) // Skipped gives a masked layer's decode rows.
}

// observe shows a layer's routing to the policies and the observers, once its experts are pinned.
func (c *Cache) observe(r Routing) {
	c.observePrefill(r)
	if c.masked != r.Layer {
		c.observeDecode(r, false)
	}
	c.dropLookahead()
}

// observeDecode counts the look-ups of decode rows, and lets the policy learn from them.
func (c *Cache) observeDecode(r Routing, skipping bool) {
	first := c.firstKey(r.Layer)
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

func (c *Cache) expect(first int, rates []float64, tokens int) {
	for _, t := range c.tiers {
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
		row.Job.predictor.ObservePrefill(layer, c.chosen(r, i))
		for _, expert := range c.chosen(r, i) {
			c.rates[expert]++
		}
	}
	if rows > 0 {
		for expert := range c.rates {
			c.rates[expert] /= float64(rows)
		}
		c.expect(first, c.rates, rows)
	}
}

// EndStep follows a forward pass over these rows.
func (c *Cache) EndStep(rows []Row) {
	if c.own.Len() == 0 {
		return
	}
	c.masked = none
	c.recorder.endStep(rows)
	tokens := 0
	for _, row := range rows {
		if row.Decode {
			tokens++
		}
	}
	if tokens == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.tiers {
		for _, swap := range t.policy.EndRound(t.present) {
			t.enqueue(swap.In, nil) // Its victim is swap.Out, which has the lowest score.
		}
	}
	c.curve.EndStep(c.ram.policy.Scores())
	c.profile.EndStep(tokens)
}

// Snapshot returns the cache's totals and present state.
func (c *Cache) Snapshot() metrics.ExpertCache {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := metrics.ExpertCache{
		Experts: c.totals, Policy: c.opts.Policy, Packed: c.inRAM.source != nil && c.inRAM.source.Packed(),
		UsedBytes: c.ram.usedBytes(), CapacityBytes: c.ram.capacityBytes(), ModelBytes: c.ram.pools.allBytes(),
		Warming: slices.ContainsFunc(c.tiers, (*tier).isWarming),
	}
	if c.gpu.GPU != nil {
		s.VRAM = new(c.gpu.Facts)
	}
	if c.vram != nil {
		s.VRAM.UsedBytes, s.VRAM.CapacityBytes = c.vram.usedBytes(), c.vram.capacityBytes()
	}
	s.Curve = c.curve.Curve(s.ModelBytes)
	for layer := range slices.Chunk(c.profile.Counts.Uses, max(c.shape.Experts, 1)) {
		heat := make([]uint32, len(layer))
		for expert, uses := range layer {
			heat[expert] = uint32(math.Round(uses))
		}
		s.Heat = append(s.Heat, heat)
	}
	return s
}
