package orchestrator

import "github.com/sluice/sluice/metrics"

// holdUp notes why a request waits. It keeps the longest line that the request has stood in, which is gone by its turn.
func (r *request) holdUp(holdup metrics.Holdup) {
	if holdup.Replica == r.holdup.Replica {
		holdup.Jobs = max(holdup.Jobs, r.holdup.Jobs)
	}
	r.holdup = holdup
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
	for _, w := range rt.workers {
		r := w.replica(stage)
		if r == nil || !n.allows(r) || r.state() != "" || !rt.mayServe(r, model) {
			continue
		}
		if !r.full && rt.hasSlot(r, n, r.bound) {
			return nil, true
		}
		full = r
	}
	return full, false
}
