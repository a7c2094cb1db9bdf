package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/ring"
	"github.com/sluice/sluice/metrics"
)

// Usage is what a call cost. Its four durations add up to the call's time. While several parts of a split model work on the call
// at once, the time counts only for the earliest part.
type Usage struct {
	Compute    time.Duration // in passes that held the sequence; a shared pass counts whole
	ExpertWait time.Duration // in those passes, idle for an expert
	Transfer   time.Duration // between parts
	BatchWait  time.Duration // while other passes ran, or for memory or the prefix cache's disk

	BatchID, BatchSize            int // the first pass, and the most sequences in any
	DraftedTokens, AcceptedTokens int
	Experts                       experts.Usage // of all parts
	Lossy                         []string
	// Parts is nil unless the model is split, and is in the order of the layers. It counts every pass, even those that overlap.
	Parts []metrics.Part
}

// charge adds work of this engine that has just ended to the call's usage.
func (c *call) charge(elapsed, waited time.Duration, now time.Time) {
	c.usage.Compute += elapsed - waited
	c.usage.ExpertWait += waited
	c.chargedUntil = now
	if c.usage.Parts != nil {
		c.usage.Parts[0].ComputeMS += metrics.Milliseconds(elapsed - waited)
		c.usage.Parts[0].ExpertWaitMS += metrics.Milliseconds(waited)
	}
}

// chargeRound adds a pass's trip around the ring to the call with the given segment. Usage.Parts gets each part's whole time. The
// call's four durations get only what came after the call was last charged, so that no time counts twice.
func (c *call) chargeRound(m *ring.Message, segment int) {
	u := &c.usage
	left := max(0, m.ArrivedAt.Sub(c.chargedUntil))
	take := func(d time.Duration) time.Duration {
		d = min(max(d, 0), left)
		left -= d
		return d
	}
	for from := len(u.Parts) - 1; from >= 0; from-- {
		part := &u.Parts[from]
		part.Hop.Add(m.Pass.Hops[from])
		u.Transfer += take(time.Duration(m.Pass.Hops[from].TimeMS() * float64(time.Millisecond)))
		if from == 0 {
			part.QueueWaitMS += metrics.Milliseconds(time.Since(m.ArrivedAt))
			break
		}
		v := m.Pass.Costs[from-1]
		part.ComputeMS += metrics.Milliseconds(v.Compute)
		part.ExpertWaitMS += metrics.Milliseconds(v.ExpertWait)
		part.QueueWaitMS += metrics.Milliseconds(v.Wait)
		part.Experts.Add(v.Experts[segment])
		if worked := take(v.Compute + v.ExpertWait); worked > 0 {
			waited := time.Duration(float64(worked) * float64(v.ExpertWait) / float64(v.Compute+v.ExpertWait))
			u.Compute, u.ExpertWait = u.Compute+worked-waited, u.ExpertWait+waited
		}
		take(v.Wait)
	}
}

// total completes the usage of a call that has ended, given what this engine's expert cache did for it.
func (u Usage) total(elapsed time.Duration, own *experts.Job) Usage {
	u.BatchWait = elapsed - u.Compute - u.ExpertWait - u.Transfer
	if own != nil {
		u.Experts = own.TakeUsage()
	}
	for i := range u.Parts {
		part := &u.Parts[i]
		if i == 0 {
			*part.Experts = u.Experts
		} else {
			u.Experts.Add(*part.Experts)
		}
		part.Experts.WaitMS = part.ExpertWaitMS
		if *part.Experts == (metrics.Experts{}) { // a dense model has none
			part.Experts = nil
		}
	}
	u.Experts.WaitMS = metrics.Milliseconds(u.ExpertWait)
	return u
}
