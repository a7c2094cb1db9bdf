package orchestrator

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/metrics"
)

// schedule starts waiting jobs in the wait queue's order, until the workers are full. It skips a job that waits for a reason that
// others need not share, such as its lease's worker, its model or memory.
func (o *Orchestrator) schedule() {
	defer o.changed.Broadcast()
	// So that a job which waits for memory does not starve, only small direct jobs overtake one that waits for a worker's memory,
	// and only streamed jobs overtake one that waits for output memory. A wait for workers holds up only the same choice of model.
	onlySmall, onlyStreamed := map[parse.Choice]bool{}, false
	slotsAreFull, nowNS := map[parse.Choice]metrics.Holdup{}, o.clock.Now()
	for i := 0; i < len(o.waiting.requests) && o.ctx.Err() == nil; {
		j := o.waiting.requests[i].waiting[0]
		if err := cmp.Or(o.checkModel(j.request), o.checkVectors(j)); err != nil {
			o.fail(j, err)
			continue
		}
		model := o.router.known(j.needs.choice)
		holdup := slotsAreFull[model]
		if j.needs.onlyTokenizes {
			holdup = metrics.Holdup{}
		}
		if onlySmall[model] && (j.needs.on(nil).isLarge() || j.request.origin.Queued) || onlyStreamed && !j.request.streaming {
			holdup.Cause = cmp.Or(holdup.Cause, metrics.HoldupMemory)
		}
		if holdup.Cause != "" || o.isSuspect(j) && o.suspectIsRunning() {
			j.request.holdups.note(holdup, nowNS)
			i++
			continue
		}
		route, outcome := o.router.routeJob(j)
		mayStart := outcome == routed && o.reserve(j)
		if !mayStart {
			holdup = o.holdupOf(j, outcome)
		}
		j.request.holdups.note(holdup, nowNS)
		switch {
		case mayStart:
			o.startAttempt(j, route)
		case outcome == routed:
			onlyStreamed = true
		case outcome == noRoom && !j.needs.isPinned():
			slotsAreFull[model] = holdup // the jobs behind it rank lower, and would find none either, unless they only tokenize
		case outcome == noMemory:
			o.failIfTooLarge(j)
			onlySmall[model] = !j.hasEnded() || onlySmall[model]
		case outcome == noWorker:
			o.failIfLeaseIsLost(j)
			o.failIfUndeliverable(j)
		}
		if j.attempt == nil && !j.hasEnded() {
			i++
		}
	}
}

// isSuspect reports whether a job may be what kills the workers. Suspects run one at a time, so that
// the others do not use up their last attempts beside the culprit.
func (o *Orchestrator) isSuspect(j *job) bool { return j.failures >= max(1, o.config.MaxAttempts-2) }

func (o *Orchestrator) suspectIsRunning() bool {
	for _, a := range o.attempts {
		if o.isSuspect(a.job) {
			return true
		}
	}
	return false
}

// bind takes an attempt's slots and memory on its workers.
func (o *Orchestrator) bind(a *attempt) {
	j, r := a.job, a.job.request
	j.attempt, o.attempts[a.id] = a, a
	a.held = make([]demand, len(a.route))
	for position, stage := range a.route {
		a.held[position] = j.needs.on(stage.worker)
	}
	o.countAttempt(a, +1)
	if r.fingerprint.isZero() {
		r.fingerprint = fullestFingerprint(a.route, j.needs.choice.Ability)
	}
}

// unbind frees an attempt's slots and memory on its workers.
func (o *Orchestrator) unbind(a *attempt) {
	j, r := a.job, a.job.request
	j.attempt = nil
	delete(o.attempts, a.id)
	o.countAttempt(a, -1)
	if r.bound == 0 && !r.hasOutput {
		r.fingerprint = fingerprint{}
	}
}

// countAttempt adds an attempt to the counts of its request, replicas and workers with a change of +1, and removes it with -1.
func (o *Orchestrator) countAttempt(a *attempt, change int) {
	r := a.job.request
	o.waiting.update(r, func() { r.bound += change })
	for position, stage := range a.route {
		stage.bound += change
		stage.attempts.add(a, change)
		stage.requests.add(r, change)
		if !slices.ContainsFunc(a.route[:position], func(earlier *replica) bool { return earlier.worker == stage.worker }) {
			stage.worker.held.count(a.held[position], change)
		}
	}
}

// counts has a count for each key, and leaves out those that are zero.
type counts[K comparable] map[K]int

func (c *counts[K]) add(key K, change int) {
	if *c == nil {
		*c = counts[K]{}
	}
	(*c)[key] += change
	if (*c)[key] == 0 {
		delete(*c, key)
	}
}
