package advice

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

// slowestPart is the finding on a split model, and is empty for any other.
func (c *inquiry) slowestPart() string {
	parts, totalMS := sumNewestSplit(c.jobs), 0.0
	for _, part := range parts {
		totalMS += busyMS(part)
	}
	if len(parts) < 2 || totalMS == 0 {
		return ""
	}
	slow := parts[slowestOf(parts)]
	return c.once(fmt.Sprintf("The slowest part is layers %s on %s, with %.0f%% of the work.", slow.Layers, slow.Replica,
		100*busyMS(slow)/totalMS))
}

func slowestOf(parts []metrics.Part) (slowest int) {
	for i, part := range parts {
		if busyMS(part) > busyMS(parts[slowest]) {
			slowest = i
		}
	}
	return slowest
}

// proposeLayers moves layers from the slowest part to its less busy neighbour, if passes queued for it. A pass that is alone in
// the ring goes through the parts one by one, and so gains nothing from their balance.
func (c *inquiry) proposeLayers() {
	parts := sumNewestSplit(c.jobs)
	hadCompany := func(job metrics.RecentRequest) bool { return job.Evidence.HadCompany }
	if len(parts) < 2 || c.hasSpentMemory || !slices.ContainsFunc(c.jobs, hadCompany) {
		return
	}
	i := slowestOf(parts)
	neighbour := i + 1
	if neighbour == len(parts) || i > 0 && busyMS(parts[i-1]) < busyMS(parts[neighbour]) {
		neighbour = i - 1
	}
	slow, fast := c.worker(parts[i].Replica), c.worker(parts[neighbour].Replica)
	if slow == nil || fast == nil || slow.row.AutoLayers || parts[i].QueueWaitMS < leastShare*busyMS(parts[i]) {
		return
	}
	held, _ := values.ParseLayers(parts[neighbour].Layers)
	offered, _ := values.ParseLayers(parts[i].Layers)
	var flags string
	fits := func(layers values.Layers) (fits bool) {
		flags, fits = fast.withLayers(layers, slow, float64(layers.Count()-held.Count())/float64(offered.Count()))
		return fits
	}
	if kept, grown, isBetter := moveBoundary(parts[i], parts[neighbour], slow.engine, fits); isBetter && fits(grown) {
		c.hasSpentMemory = true
		c.propose(MoveLayers, "Jobs queued for the slowest part, so move some of its layers. %s %s", c.give(slow, "--layers "+kept.String()), c.give(fast, flags))
	}
}

// withLayers returns the flags with which a part would hold layers, of which it takes a share of those of its neighbour.
func (w *worker) withLayers(layers values.Layers, from *worker, share float64) (flags string, fits bool) {
	bytes := float64(from.WeightBytes)
	if theirs := from.engine.ExpertCache; theirs != nil {
		cached := 1.0
		if own := w.engine.ExpertCache; own != nil && own.ModelBytes > 0 {
			cached = float64(w.CacheBytes) / float64(own.ModelBytes)
		}
		bytes += cached * float64(theirs.ModelBytes)
	}
	bytes += float64(from.KVTokenBytes * w.LeastKVTokens)
	if w.GPU != nil || from.GPU != nil { // whose weights are in VRAM
		if w.GPU == nil || from.GPU == nil || share*float64(from.engine.VRAMBytes) > float64(w.GPU.SlackBytes) {
			return "", false
		}
	}
	const margin = 1.25 // layers differ in size
	return w.withRoom("--layers "+layers.String(), int64(margin*share*bytes))
}

func busyMS(p metrics.Part) float64 {
	return p.ComputeMS + p.ExpertWaitMS + values.OrZero(p.TableWaitMS)
}

// sumNewestSplit adds up, over their stages, the jobs that ran on the same parts as the newest one that had any.
func sumNewestSplit(recent []metrics.RecentRequest) (sums []metrics.Part) {
	isOther := func(part metrics.Part) bool {
		return !slices.ContainsFunc(sums, func(sum metrics.Part) bool {
			return sum.Layers == part.Layers && sum.Replica == part.Replica
		})
	}
	for _, request := range recent {
		if sums != nil && slices.ContainsFunc(request.Parts, isOther) {
			continue
		}
		for _, part := range request.Parts {
			part.StageID = 0
			sums = part.AddTo(sums)
		}
	}
	return sums
}

// visitsTo counts how often a token passes through one of the layers.
func visitsTo(layers values.Layers, e *metrics.Engine) (count float64) {
	for layer := layers.First; layer <= layers.Last; layer++ {
		visits := 1
		if layer < len(e.LayerVisits) {
			visits = max(1, e.LayerVisits[layer])
		}
		count += float64(visits)
	}
	return count
}

// moveBoundary finds the split between two neighbours at which the slower is quickest, among those that the model of e allows and
// that fit the faster. It assumes that a visit to a moved layer costs as much as those to the other layers of its new part.
func moveBoundary(slow, fast metrics.Part, e *metrics.Engine, fits func(values.Layers) bool) (kept, grown values.Layers, isBetter bool) {
	from, _ := values.ParseLayers(slow.Layers)
	to, _ := values.ParseLayers(fast.Layers)
	slowVisitMS, fastVisitMS := busyMS(slow)/visitsTo(from, e), busyMS(fast)/visitsTo(to, e)
	bestMS := 0.95 * busyMS(slow)
	for from.Count() > 1 {
		if from.First < to.First {
			from.Last, to.First = from.Last-1, to.First-1
		} else {
			from.First, to.Last = from.First+1, to.Last+1
		}
		paceMS := max(slowVisitMS*visitsTo(from, e), fastVisitMS*visitsTo(to, e))
		if paceMS < bestMS && !slices.Contains(e.JoinedLayers, max(from.First, to.First)) && fits(to) {
			bestMS, kept, grown, isBetter = paceMS, from, to, true
		}
	}
	return kept, grown, isBetter
}
