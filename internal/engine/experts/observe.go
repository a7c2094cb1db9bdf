package experts

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/metrics"
)

// Usage is what a job, or all jobs, cost the cache. Hits and misses are decode's
// look-ups, since a prompt needs nearly every expert whatever is cached. Bytes
// read include prefill's, and a read that jobs share is charged to one of them.
// A job's WaitMS is left to the engine, which knows who waited.
type Usage = metrics.Experts

// Snapshot is the state of a cache.
type Snapshot = metrics.ExpertCache

func (c *Cache) charge(job *Job, usage Usage) {
	c.totals.Add(usage)
	if job != nil {
		job.usage.Add(usage)
	}
}

// observe follows the pinning of a layer's experts.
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
		c.record(r, i)
		row.Job.beginDecode()
		var usage Usage
		if c.gpu.GPU != nil {
			usage.GPU = &metrics.GPUExperts{}
		}
		for _, expert := range c.chosen(r, i) {
			key := first + int(expert)
			c.lookups++
			c.lastUse[key] = c.lookups
			c.learned.counts.Uses[key]++
			row.Job.use(key)
			if usage.GPU != nil && c.lookUpInVRAM(key, usage.GPU) {
				c.curve.hit(0) // whatever the size of the tier in RAM
			} else {
				c.ram.policy.Use(key)
				c.curve.use(key)
			}
			if c.holds(key) {
				usage.Hits++
				continue
			}
			if usage.Misses++; skipping {
				usage.Skipped++
				c.ram.enqueue(key, row.Job)
			}
		}
		c.charge(row.Job, usage)
	}
}

// lookUpInVRAM tells whether the expert is there. If so the tier in RAM hears nothing of the
// look-up, and so comes to keep other experts than VRAM does.
func (c *Cache) lookUpInVRAM(key int, usage *metrics.GPUExperts) bool {
	if c.vram != nil {
		if c.vram.policy.Use(key); c.vram.present[key] {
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
	for i, row := range r.Rows {
		if row.Decode {
			continue
		}
		if rows++; rows == 1 {
			clear(c.rates)
		}
		c.record(r, i)
		row.Job.sawInPrompt(layer, c.chosen(r, i))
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
	if c.own.keys() == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.masked = nobody
	c.flushTrace(rows)
	tokens := 0
	for _, row := range rows {
		if row.Decode {
			tokens++
		}
	}
	if tokens == 0 {
		return
	}
	for _, t := range c.tiers {
		for _, swap := range t.policy.EndRound(t.present) {
			t.enqueue(swap.In, nil) // Its victim is swap.Out, which is now worth the least.
		}
	}
	c.curve.endRound(c.ram.policy.Worth())
	c.learn(tokens)
}

// Snapshot returns the cache's totals and present state.
func (c *Cache) Snapshot() Snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := Snapshot{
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
	s.Curve = c.curve.points(s.ModelBytes)
	for layer := range slices.Chunk(c.learned.counts.Uses, max(c.shape.Experts, 1)) {
		heat := make([]uint32, len(layer))
		for expert, uses := range layer {
			heat[expert] = uint32(math.Round(uses))
		}
		s.Heat = append(s.Heat, heat)
	}
	return s
}

const (
	curvePoints      = 20
	curveEveryRounds = 3       // Ranking costs a sort, so only some rounds are sampled.
	curveMemory      = 1 << 16 // sampled look-ups after which all count half
)

// curve estimates the hit rate of every size of cache at once: one with n slots
// holds about the n experts of most worth, so a look-up hits in all caches that
// are larger than its expert's rank.
type curve struct {
	order    []int
	smallest []uint8 // by key: the first point whose cache holds it
	hits     [curvePoints]float64
	lookups  float64
	rounds   int
	sampling bool
}

func newCurve(own keyRange, keys int) curve {
	return curve{order: own.ranked(make([]float64, keys)), smallest: make([]uint8, keys)}
}

func (v *curve) use(key int) { v.hit(v.smallest[key]) }

// hit counts a look-up that hits from that point on.
func (v *curve) hit(point uint8) {
	if v.sampling {
		v.hits[point]++
		v.lookups++
	}
}

func (v *curve) endRound(worth []float64) {
	v.rounds++
	if v.sampling = v.rounds%curveEveryRounds == 0; !v.sampling {
		return
	}
	policy.Rank(v.order, worth)
	for rank, key := range v.order {
		v.smallest[key] = uint8(((rank+1)*curvePoints - 1) / len(v.order))
	}
	if v.lookups > curveMemory {
		v.lookups /= 2
		for i := range v.hits {
			v.hits[i] /= 2
		}
	}
}

func (v *curve) points(allBytes int64) []metrics.CurvePoint {
	if v.lookups == 0 {
		return nil
	}
	points, hits := make([]metrics.CurvePoint, curvePoints), 0.0
	for i := range points {
		hits += v.hits[i]
		points[i] = metrics.CurvePoint{Bytes: allBytes * int64(i+1) / curvePoints, HitRate: min(hits/v.lookups, 1)}
	}
	return points
}
