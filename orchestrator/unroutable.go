package orchestrator

import (
	"slices"

	"github.com/sluice/sluice/client"
)

// expireUnroutable ends the jobs that have waited too long for a stage to have any worker.
func (o *Orchestrator) expireUnroutable() {
	for _, r := range slices.Clone(o.line.requests) {
		j := r.waiting[0]
		_, outcome := o.route(j.needs)
		switch {
		case outcome != noWorker:
			j.noWorkerTicks = 0
		case r.origin.Queued:
			o.freeFromLostModel(j)
		default:
			j.noWorkerTicks++
			if j.noWorkerTicks >= ticksIn(o.config.NoWorkerTimeout) {
				o.end(j, client.ErrNoWorker.Withf("after %v, %s", o.config.NoWorkerTimeout, o.whyNoRoute(j.needs)))
			}
		}
	}
}

// freeFromLostModel starts a queued job afresh if only workers of another model are left. It would
// otherwise wait for ever, and nobody has seen its output so far.
func (o *Orchestrator) freeFromLostModel(j *job) {
	if _, outcome := o.route(needs{stages: j.needs.stages}); outcome != noWorker {
		o.config.Log.Info("starting a job afresh: no workers have the model that began it", "job", j.ID)
		j.dropOutput()
	}
}
