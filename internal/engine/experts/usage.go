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
	hasNewPack := c.packTime().After(c.packTimeAtStart)
	c.mu.Lock()
	defer c.mu.Unlock()
	s := metrics.ExpertCache{
		Experts: c.totals, Policy: c.opts.Policy, Packed: c.inRAM.drives.arePacks(),
		UsedBytes: c.ram.usedBytes(), CapacityBytes: c.ram.capacityBytes(), ModelBytes: c.ram.pools.allBytes(),
		Warming: slices.ContainsFunc(c.tiers, (*tier).isWarming), HasNewPack: hasNewPack,
	}
	for _, t := range c.tiers {
		for key := range t.entries {
			s.Pins += t.entries[key].pins
		}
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
