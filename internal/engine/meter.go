package engine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/metrics"
)

// Meter tells what a call has cost while it is still under way. A call that is cancelled returns only when its layer is
// done, which a slow disk can put off for long.
type Meter struct {
	engine *Engine
	// Engine.mu guards the rest.
	since time.Time
	call  *call  // nil before it begins
	total *Usage // nil until it has returned
}

// work is what the loop computes while it has given up the lock.
type work struct {
	calls []*call
	since time.Time
}

// Meter returns the meter of the sequence's next call that computes.
func (s *Sequence) Meter() *Meter {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	s.meter = &Meter{engine: s.engine, since: time.Now()}
	return s.meter
}

// Usage returns the call's usage so far.
func (m *Meter) Usage() Usage {
	e := m.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if m.total != nil {
		return *m.total
	}
	c := m.call
	if c == nil {
		return Usage{BatchWait: time.Since(m.since)}
	}
	usage, cache := c.usage, experts.Usage{}
	usage.Parts = cloneParts(usage.Parts)
	if c.table.Job != nil {
		cache = c.table.Job.PeekUsage()
	}
	switch {
	case slices.Contains(e.working.calls, c):
		waits := model.Waits{Table: e.model.TableWaiting()}
		if e.hardware.Experts != nil {
			var forCopies time.Duration
			waits.Experts, forCopies = e.hardware.Experts.LayerWait()
			if forCopies > 0 {
				cache.Add(experts.Usage{GPU: &metrics.GPUExperts{CopyWaitMS: metrics.Milliseconds(forCopies)}})
			}
		}
		usage.addWork(time.Since(e.working.since), waits)
	case !c.fetchingSince.IsZero():
		usage.Transfer += time.Since(c.fetchingSince)
	case e.split.addTimeAway(&usage, c, time.Now()):
	case !c.given.waitingSince.IsZero():
		usage.RowWait += time.Since(c.given.waitingSince)
	}
	return usage.total(time.Since(m.since), cache)
}

func cloneParts(parts []metrics.Part) []metrics.Part {
	parts = slices.Clone(parts)
	for i := range parts {
		part := &parts[i]
		part.Experts, part.Hop = new(*part.Experts), new(*part.Hop)
		if part.TableWaitMS != nil {
			part.TableWaitMS = new(*part.TableWaitMS)
		}
	}
	return parts
}

// workOn releases the lock while do computes for some calls, which have not been charged for the time from since.
func (e *Engine) workOn(calls []*call, since time.Time, do func()) {
	e.working = work{calls, since}
	e.unlocked(do)
	e.working = work{}
}

// startMeter gives a call the meter that was asked for, if any. The caller holds the lock.
func (s *Sequence) startMeter(c *call) {
	if s.meter != nil {
		c.meter, s.meter = s.meter, nil
		c.meter.call, c.table = c, s.table // it may be read before the call is submitted
	}
}

// totalUsage completes the usage of a call that has ended.
func (s *Sequence) totalUsage(c *call, elapsed time.Duration) Usage {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	var cache experts.Usage
	if s.table.Job != nil {
		cache = s.table.Job.TakeUsage()
	}
	usage := c.usage.total(elapsed, cache)
	if c.meter != nil {
		c.meter.total = &usage
	}
	return usage
}
