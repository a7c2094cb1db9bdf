package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/ring"
	"github.com/sluice/sluice/metrics"
)

// Usage is what a call cost. Its durations add up to the call's time. While several parts of a split model work on the call
// at once, the time counts only for the earliest part.
type Usage struct {
	Compute    time.Duration // in passes that held the sequence; a shared pass counts whole
	ExpertWait time.Duration // in those passes, idle for an expert
	TableWait  time.Duration // likewise for rows of the n-gram table
	Transfer   time.Duration // between parts, and of a prefix from another worker
	RowWait    time.Duration // for a RowSource, with nothing else to compute
	BatchWait  time.Duration // while other passes ran, or for memory or the prefix cache's disk

	HasTable                      bool // without one, TableWait is not a measurement
	BatchID, BatchSize            int  // the first pass, and the most sequences in any
	DraftedTokens, AcceptedTokens int
	KVWantedTokens                int           // see rank.Ticket.WantedPages
	Experts                       experts.Usage // of all parts
	Lossy                         []string
	// Parts is nil unless the model is split, and is in the order of the layers. It counts every pass, even those that overlap.
	Parts []metrics.Part
}

func (e *Engine) newPartMetrics() (parts []metrics.Part) {
	for _, p := range e.split.parts {
		part := metrics.Part{Replica: p.Name, Layers: p.Layers.String(), Experts: &metrics.Experts{}, Hop: &metrics.Edge{}}
		if e.model.HasTableIn(p.Layers) {
			part.TableWaitMS = new(0.0)
		}
		parts = append(parts, part)
	}
	return parts
}

// chargePart adds a part's work on a pass.
func chargePart(part *metrics.Part, compute time.Duration, waits model.Waits) {
	part.ComputeMS += metrics.Milliseconds(compute)
	part.ExpertWaitMS += metrics.Milliseconds(waits.Experts)
	if part.TableWaitMS != nil {
		*part.TableWaitMS += metrics.Milliseconds(waits.Table)
	}
}

// addWork adds time in a pass, of which waits is a part.
func (u *Usage) addWork(elapsed time.Duration, waits model.Waits) {
	u.Compute += elapsed - waits.Total()
	u.ExpertWait += waits.Experts
	u.TableWait += waits.Table
}

// charge adds work of this engine that has just ended to the call's usage.
func (c *call) charge(elapsed time.Duration, waits model.Waits, now time.Time) {
	c.usage.addWork(elapsed, waits)
	c.chargedUntil = now
	if c.usage.Parts != nil {
		chargePart(&c.usage.Parts[0], elapsed-waits.Total(), waits)
	}
}

// chargeRound adds a pass's trip around the ring to the call with the given segment. Usage.Parts gets each part's whole time. The
// call's durations get only what came after the call was last charged, so that no time counts twice.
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
		chargePart(part, v.Compute, model.Waits{Experts: v.ExpertWait, Table: v.TableWait})
		part.QueueWaitMS += metrics.Milliseconds(v.Wait)
		part.Experts.Add(v.Experts[segment])
		busy := v.Compute + v.ExpertWait + v.TableWait
		if worked := take(busy); worked > 0 {
			share := func(d time.Duration) time.Duration {
				return time.Duration(float64(worked) * float64(d) / float64(busy))
			}
			u.addWork(worked, model.Waits{Experts: share(v.ExpertWait), Table: share(v.TableWait)})
		}
		take(v.Wait)
	}
}

// total completes the usage of a call, given what this engine's expert cache did for it. It writes to u's parts.
func (u Usage) total(elapsed time.Duration, own experts.Usage) Usage {
	u.BatchWait = elapsed - u.Compute - u.ExpertWait - u.TableWait - u.Transfer - u.RowWait
	u.Experts = own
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
