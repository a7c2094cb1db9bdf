package experts

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/experts/policy"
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
		for _, expert := range c.chosen(r, i) {
			key := first + int(expert)
			c.policy.Use(key)
			c.learned.counts.Uses[key]++
			c.curve.use(key)
			row.Job.use(key)
			if c.present[key] {
				usage.Hits++
				continue
			}
			if usage.Misses++; skipping {
				usage.Skipped++
				c.enqueue(key, row.Job)
			}
		}
		c.charge(row.Job, usage)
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
		c.policy.Expect(first, c.rates, rows)
	}
}

// EndStep follows a forward pass over these rows.
func (c *Cache) EndStep(rows []Row) {
	if len(c.entries) == 0 {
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
	for _, swap := range c.policy.EndRound(c.present) {
		c.enqueue(swap.In, nil) // Its victim is swap.Out, which is now worth the least.
	}
	c.curve.endRound(c.policy.Worth())
	c.learn(tokens)
}

// Snapshot returns the cache's totals and present state.
func (c *Cache) Snapshot() Snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := Snapshot{
		Experts: c.totals, Policy: c.opts.Policy, Packed: c.source != nil && c.source.Packed(),
		UsedBytes:     c.pools.bytes(func(p *pool) int { return len(p.owners) - len(p.free) }),
		CapacityBytes: c.pools.bytes(func(p *pool) int { return len(p.owners) }),
		ModelBytes:    c.pools.allBytes(),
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

func newCurve(keys int) curve {
	return curve{order: policy.Ranked(make([]float64, keys)), smallest: make([]uint8, keys)}
}

func (v *curve) use(key int) {
	if v.sampling {
		v.hits[v.smallest[key]]++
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
