package orchestrator

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/metrics"
)

// holdups is why a request has had to wait, and for how long.
type holdups struct {
	byCause []timedHoldup
	cause   string // of the present wait, since sinceNS; empty if there is none
	sinceNS int64
}

type timedHoldup struct {
	metrics.Holdup
	ns int64
}

// note says why the request waits from now on. With no cause, it waits no longer.
func (h *holdups) note(holdup metrics.Holdup, nowNS int64) {
	if h.cause != "" {
		h.of(h.cause).ns += nowNS - h.sinceNS
	}
	h.cause, h.sinceNS = holdup.Cause, nowNS
	if h.cause == "" {
		return
	}
	held := h.of(h.cause)
	if holdup.Replica == held.Replica {
		holdup.Jobs = max(holdup.Jobs, held.Jobs) // the longest line, which is gone by its turn
	}
	held.Holdup = holdup
}

func (h *holdups) of(cause string) *timedHoldup {
	i := slices.IndexFunc(h.byCause, func(held timedHoldup) bool { return held.Cause == cause })
	if i < 0 {
		i, h.byCause = len(h.byCause), append(h.byCause, timedHoldup{Holdup: metrics.Holdup{Cause: cause}})
	}
	return &h.byCause[i]
}

// longest returns the holdup that has taken the most time.
func (h *holdups) longest() metrics.Holdup {
	if len(h.byCause) == 0 {
		return metrics.Holdup{}
	}
	return slices.MaxFunc(h.byCause, func(a, b timedHoldup) int { return cmp.Compare(a.ns, b.ns) }).Holdup
}

// holdupOf says why a job that has just been routed with this outcome must go on waiting.
func (o *Orchestrator) holdupOf(j *job, outcome routeOutcome) metrics.Holdup {
	holdup, n := metrics.Holdup{Cause: metrics.HoldupSlots}, j.needs
	switch outcome {
	case routed, noMemory: // one that was routed has found no memory for its output
		return metrics.Holdup{Cause: metrics.HoldupMemory}
	case noWorker:
		holdup.Cause = metrics.HoldupWorker
	case noRoom:
	}
	n.hasTimeout = j.timeoutSeconds != nil
	name := o.router.nameFor(n.choice)
	for _, stage := range o.router.stagesOf(n) {
		full, hasRoom := o.router.findRoom(stage.Name, name, n)
		switch {
		case hasRoom:
		case full == nil:
			holdup.Stage = stage.Name
			return holdup
		case outcome == noRoom:
			holdup.Stage, holdup.Replica, holdup.Slots = stage.Name, full.worker.Replica, n.capacityOf(full)
			holdup.Jobs = full.bound + full.foreign + len(o.jobs) - len(o.attempts)
			return holdup
		}
	}
	return holdup
}

// findRoom reports whether a stage has a free slot for a job of the named model. If not, it returns one of its replicas, if it has any.
func (rt *router) findRoom(stage, model string, n needs) (full *replica, hasRoom bool) {
	for _, p := range rt.pools {
		if p.key.stage != stage || !rt.mayServe(p.replicas[0], model) {
			continue
		}
		for _, r := range p.replicas {
			if !n.allows(r) || r.state() != "" {
				continue
			}
			if !r.full && rt.hasSlot(r, &n, r.bound) {
				return nil, true
			}
			full = r
		}
	}
	return full, false
}
