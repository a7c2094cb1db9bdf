package advice

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

func (c *inquiry) explainExpertWait() string {
	job := c.slowest(metrics.LedgerExpertWait)
	w, bytesRead := c.workerThatRead(job)
	if w == nil {
		return "Experts were read from disk."
	}
	cache := w.engine.ExpertCache
	// A worker's figures are up to two seconds old, so the job's own reads count as evidence too.
	isFull := cache.UsedBytes >= cache.CapacityBytes*9/10 || bytesRead > cache.CapacityBytes
	if cache.CapacityBytes >= cache.ModelBytes || !isFull {
		return c.normal("Experts were read from disk for the first time.")
	}
	finding := fmt.Sprintf("The expert cache of %s has room for %s of the experts, so others were read from disk.",
		w.name, percent(cache.CapacityBytes, cache.ModelBytes))
	finding = sentences(finding, c.proposeCache(w))
	c.proposePack(w)
	return finding
}

func (c *inquiry) proposePack(w *worker) {
	cache, m := w.engine.ExpertCache, w.Model
	m.Name, m.ChatTemplate = "", ""
	switch {
	case cache.Packed || w.IsPackOff || m.Model == "":
	case cache.HasNewPack:
		c.propose(UsePack, "Restart %s, so that it reads its experts from the new pack.", w.name)
	default:
		command := sentences("sluice experts pack", modelFlag(m), flagIfSet("--cache-dir", m.CacheDir), flagIfSet("--layers", w.row.Layers))
		if c.URL == "" {
			c.propose(Pack, "To read experts faster, run `%s`.", command)
			return
		}
		c.propose(Pack, "To read experts faster, pack them, and then restart %s. On its host%s, run `%s`.", w.name, whereToRun(m), command)
	}
}

// workerThatRead returns the worker with the longest wait for a job's experts, and what that read for it.
func (c *inquiry) workerThatRead(job *metrics.RecentRequest) (w *worker, bytesRead int64) {
	replica, bytesRead := engineReplica(job), job.Evidence.ExpertBytesRead
	if parts := sumNewestSplit([]metrics.RecentRequest{*job}); len(parts) > 0 {
		part := slices.MaxFunc(parts, func(a, b metrics.Part) int { return cmp.Compare(a.ExpertWaitMS, b.ExpertWaitMS) })
		replica, bytesRead = part.Replica, cmp.Or(part.Experts, &metrics.Experts{}).BytesRead
	} else if first := job.Evidence.Replicas[prefill]; first != "" && first != replica {
		if job.Decoding.ExpertWaitMS < job.Ledger[metrics.LedgerExpertWait]/2 {
			replica = first
		}
		bytesRead /= 2 // a cold start reads each expert in both workers
	}
	if w = c.worker(replica); w == nil || w.engine.ExpertCache == nil || w.engine.ExpertCache.ModelBytes <= 0 {
		return nil, 0
	}
	return w, bytesRead
}

// proposeCache returns a finding if the host cannot hold a cache that would help.
func (c *inquiry) proposeCache(w *worker) string {
	cache := w.engine.ExpertCache
	if share := w.engine.Share; share != nil { // the flags apply to all the process's models
		if w.IsCacheSet {
			return c.proposeShares(w, share.AllCachedBytes, "--expert-cache auto")
		}
		return c.proposeShares(w, share.AllCachedBytes, "")
	}
	kvBytes := w.engine.KVBytes
	if w.GPU != nil {
		kvBytes = 0
	}
	budgetFor := func(cacheBytes int64) int64 { return w.budgetFor(max(cacheBytes-w.CacheBytes, 0) + kvBytes) }
	cacheBytes, missesLeft := largerCache(cache, func(bytes int64) bool { return w.canHold(budgetFor(bytes)) })
	if cacheBytes == 0 {
		return w.hostIsFull() + " A smaller quantization, or a faster disk, would help."
	}
	if !c.hasSpentMemory {
		c.hasSpentMemory = true
		flags := sentences(w.memoryFlag(budgetFor(cacheBytes)), "--expert-cache "+sizeValue(max(cacheBytes, w.CacheBytes)))
		c.propose(ExpertCache, "%s", sentences(c.giveMemory(w, flags), c.predict(w, missesLeft)))
	}
	return ""
}

// largerCache returns the smallest size that saves half of the misses, or else the one that saves most, among those that fit. It
// is zero if none saves a twentieth.
func largerCache(cache *metrics.ExpertCache, fits func(bytes int64) bool) (bytes int64, missesLeft float64) {
	curve := cache.Curve
	missesNow := 1 - hitRateAt(curve, cache.CapacityBytes)
	if missesNow <= 0 || len(curve) == 0 { // as when prompts alone have missed: they use all experts alike
		const points = 20
		curve, missesNow = make([]metrics.CurvePoint, points), 1-float64(cache.CapacityBytes)/float64(cache.ModelBytes)
		for i := range curve {
			curve[i] = metrics.CurvePoint{Bytes: cache.ModelBytes * int64(i+1) / points, HitRate: float64(i+1) / points}
		}
	}
	missesLeft = 0.95
	for _, point := range curve {
		ratio := max(0, 1-point.HitRate) / missesNow
		if point.Bytes > cache.CapacityBytes && ratio < missesLeft && missesLeft > 0.5 && fits(roundUp(point.Bytes)) {
			bytes, missesLeft = roundUp(point.Bytes), ratio
		}
	}
	return bytes, missesLeft
}

// hitRateAt interpolates the curve, which starts at no hits for no room.
func hitRateAt(curve []metrics.CurvePoint, bytes int64) float64 {
	var below metrics.CurvePoint
	for _, above := range curve {
		if above.Bytes > bytes && above.Bytes > below.Bytes {
			return below.HitRate + (above.HitRate-below.HitRate)*float64(bytes-below.Bytes)/float64(above.Bytes-below.Bytes)
		}
		below = above
	}
	return below.HitRate
}

// predict gives a job's speed of decoding if so many of its misses are left. It assumes that only the wait for experts shrinks, as
// the misses do. The curve gives only their ratio, because the measured rate also has prefetch and the cold start in it.
func (c *inquiry) predict(w *worker, missesLeft float64) string {
	var sum metrics.Decoding
	for _, job := range c.jobs {
		if job.Evidence.Replicas[decode] == w.row.Replica && job.Parts == nil {
			sum.Tokens += job.Decoding.Tokens
			sum.TimeMS += job.Decoding.TimeMS
			sum.ExpertHits += job.Decoding.ExpertHits
			sum.ExpertMisses += job.Decoding.ExpertMisses
			sum.ExpertWaitMS += job.Decoding.ExpertWaitMS
		}
	}
	hitRate, hasLookups := metrics.Experts{Hits: sum.ExpertHits, Misses: sum.ExpertMisses}.HitRate()
	if !hasLookups || sum.ExpertWaitMS >= sum.TimeMS || len(w.engine.ExpertCache.Curve) == 0 {
		return ""
	}
	tokens, savedMS := float64(sum.Tokens), sum.ExpertWaitMS*(1-missesLeft)
	return fmt.Sprintf("Expect cache hits to go from %.0f%% to %.0f%%, and tokens/s from %s to about %s.", 100*hitRate, 100*(1-(1-hitRate)*missesLeft),
		roughly(values.PerSecond(tokens, sum.TimeMS)), roughly(values.PerSecond(tokens, sum.TimeMS-savedMS)))
}
