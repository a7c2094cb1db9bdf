package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/metrics"
)

// Usage is what a call cost. Its four durations add up to the call's time: where the parts of a split
// model work on a call at once, the earliest part counts.
type Usage struct {
	Compute    time.Duration // in passes that held the sequence; a shared pass counts whole
	ExpertWait time.Duration // in those passes, idle for an expert
	Transfer   time.Duration // between parts
	BatchWait  time.Duration // while other passes ran, or for memory or the prefix cache's disk

	BatchID, BatchSize int           // the first pass, and the most sequences in any
	Experts            experts.Usage // of all parts
	Lossy              []string
	Parts              []PartUsage // in the order of their layers; nil unless the model is split
}

// PartUsage is what one part of a split model did for a call, summed over its passes, overlapping or not.
type PartUsage struct {
	Name                string
	Layers              model.Range
	Passes              int
	Compute, ExpertWait time.Duration
	Wait                time.Duration // a pass had arrived, and another ran
	Experts             experts.Usage
	Hop                 Hop // to the next part, or from the last back to the first
}

// Hop is the way of messages from one part to the next.
type Hop struct {
	Transport               string
	Bytes                   int64
	Send, InFlight, Receive time.Duration
}

func (h Hop) total() time.Duration { return h.Send + h.InFlight + h.Receive }

func (h *Hop) add(other Hop) {
	*h = Hop{other.Transport, h.Bytes + other.Bytes, h.Send + other.Send, h.InFlight + other.InFlight, h.Receive + other.Receive}
}

// charge enters work of this engine that has just ended.
func (c *call) charge(elapsed, waited time.Duration, now time.Time) {
	c.usage.Compute += elapsed - waited
	c.usage.ExpertWait += waited
	if c.chargedUntil = now; c.usage.Parts != nil {
		c.usage.Parts[0].Compute += elapsed - waited
		c.usage.Parts[0].ExpertWait += waited
	}
}

// chargeRound enters the way of a pass around the ring, for the call in its given row of shares. Only the
// end of that way is new time, if the call had other work meanwhile.
func (c *call) chargeRound(m *message, share int) {
	u := &c.usage
	left := max(0, m.arrivedAt.Sub(c.chargedUntil))
	take := func(d time.Duration) time.Duration {
		d = min(max(d, 0), left)
		left -= d
		return d
	}
	for from := len(u.Parts) - 1; from >= 0; from-- {
		part := &u.Parts[from]
		part.Passes++
		part.Hop.add(m.Pass.Hops[from])
		u.Transfer += take(m.Pass.Hops[from].total())
		if from == 0 {
			part.Wait += time.Since(m.arrivedAt)
			break
		}
		v := m.Pass.Visits[from-1]
		part.Compute, part.ExpertWait, part.Wait = part.Compute+v.Compute, part.ExpertWait+v.ExpertWait, part.Wait+v.Wait
		part.Experts.Add(v.Experts[share])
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
	if own == nil {
		return u
	}
	u.Experts = own.TakeUsage()
	for i := range u.Parts {
		if i == 0 {
			u.Parts[i].Experts = u.Experts
		} else {
			u.Experts.Add(u.Parts[i].Experts)
		}
		u.Parts[i].Experts.WaitMS = metrics.Milliseconds(u.Parts[i].ExpertWait)
	}
	u.Experts.WaitMS = metrics.Milliseconds(u.ExpertWait)
	return u
}
