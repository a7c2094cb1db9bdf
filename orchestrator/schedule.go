package orchestrator

import "slices"

// schedule starts the waiting jobs in the wait queue's order. One that waits for something of its own holds up no other.
func (o *Orchestrator) schedule() {
	defer o.changed.Broadcast()
	// Only small jobs pass one that waits for a worker's memory. Only streamed jobs pass one that waits for output memory.
	onlySmall, onlyStreamed := false, false
	for i := 0; i < len(o.waiting.requests) && o.ctx.Err() == nil; {
		j := o.waiting.requests[i].waiting[0]
		if o.isSuspect(j) && o.suspectIsRunning() || onlySmall && j.needs.isLarge() || onlyStreamed && !j.request.streaming {
			i++
			continue
		}
		route, outcome := o.router.routeJob(j)
		switch {
		case outcome == routed && o.reserve(j):
			o.startAttempt(j, route)
		case outcome == routed:
			onlyStreamed = true
		case outcome == noRoom && !j.needs.isPinned():
			return // the jobs behind it rank lower, and would find no room either
		case outcome == noMemory:
			o.failIfTooLarge(j)
			onlySmall = onlySmall || j.answer == nil
		case outcome == noWorker:
			o.failIfLeaseIsLost(j)
		}
		if j.attempt == nil && j.answer == nil {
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
	o.countAttempt(a, +1)
	if r.fingerprint.isZero() {
		r.fingerprint = withFullestFingerprint(a.route).fingerprint
	}
}

// unbind frees them.
func (o *Orchestrator) unbind(a *attempt) {
	j, r := a.job, a.job.request
	j.attempt = nil
	delete(o.attempts, a.id)
	o.countAttempt(a, -1)
	if r.bound == 0 && !r.hasOutput {
		r.fingerprint = fingerprint{}
	}
}

// countAttempt enters an attempt in the counts of its request, replicas and workers, or with a change of -1 takes it out.
func (o *Orchestrator) countAttempt(a *attempt, change int) {
	r := a.job.request
	o.waiting.update(r, func() { r.bound += change })
	for position, stage := range a.route {
		stage.bound += change
		stage.requests.add(r, change)
		if !slices.ContainsFunc(a.route[:position], func(earlier *replica) bool { return earlier.worker == stage.worker }) {
			stage.worker.held.count(a.job.needs, change)
		}
	}
}

// jobCounts counts bound jobs by request.
type jobCounts map[*request]int

func (c *jobCounts) add(r *request, change int) {
	if *c == nil {
		*c = jobCounts{}
	}
	(*c)[r] += change
	if (*c)[r] == 0 {
		delete(*c, r)
	}
}
